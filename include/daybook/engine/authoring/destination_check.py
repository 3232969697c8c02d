"""The part of `daybook check` that tests destinations. It delivers nothing."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime

from daybook.channels.destinations.destination import check_destination, resolve_destination
from daybook.channels.destinations.message import DestinationMessage
from daybook.channels.destinations.slack_channel import ChannelTemplate
from daybook.channels.destinations.storage_paths import StoragePaths
from daybook.config.connections import Connections
from daybook.config.destinations import DestinationSettings
from daybook.config.storage_url import parse_storage_url
from daybook.core.content import Content
from daybook.core.errors import DaybookError
from daybook.core.formatting import format_count, quote_value
from daybook.core.tenant import Tenant
from daybook.reports.model import ReportRequest
from daybook.settings import Settings


def check_destinations(settings: Settings, connections: Connections) -> Iterator[tuple[str, list[str], str]]:
    """Yield the subject, the problems and the note of each destination."""
    for name in settings.destinations:
        subject = f"destination {name}"
        try:
            yield subject, [], check_destination(resolve_destination(name, settings, connections))
        except DaybookError as error:
            yield subject, [str(error)], ""


def find_target_problems(
    settings: Settings, report_type: str, names: Sequence[str], tenants: Sequence[Tenant]
) -> Iterator[str]:
    """Yield a problem for each of the destinations `names` whose `url` or `channel` fails for one of `tenants`."""
    now = datetime.now(UTC)
    period = now.date(), now.date(), now, now
    for name in names:
        if not (destination := settings.destinations.get(name)):
            # The catalog reports it.
            continue
        render_target = _compile_target(destination)
        failures = []
        for tenant in tenants:
            request = ReportRequest(
                tenant.id, tenant.name, tenant.clock.timezone, tenant.locale, tenant.columns, *period
            )
            try:
                render_target(DestinationMessage("", report_type, 1, request, Content("", "", "")))
            except ValueError as error:
                failures.append((tenant.id, str(error)))
        if failures:
            tenant_id, reason = failures[0]
            yield (
                f"{_format_location(name, destination)} fails for tenant {quote_value(tenant_id)} "
                f"({format_count(len(failures), 'tenant')} in all): {reason}"
            )


def _compile_target(destination: DestinationSettings) -> Callable[[DestinationMessage], str]:
    if destination.type == "storage":
        return StoragePaths(parse_storage_url(destination.url)).build_directory
    if destination.type == "slack":
        return ChannelTemplate(destination.channel).render_channel
    return lambda _: ""


def _format_location(name: str, destination: DestinationSettings) -> str:
    return f"daybook.yaml: destinations.{name}.{'channel' if destination.type == 'slack' else 'url'}"
