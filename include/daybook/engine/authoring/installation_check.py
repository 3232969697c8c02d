"""`daybook check`: everything that can be known to be wrong before a report is due. It sends nothing."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import NamedTuple

from daybook.channels.email import unsubscribe_links
from daybook.channels.email.composer import Composer, MessageTooLargeError
from daybook.channels.outcomes import Outage
from daybook.channels.transport import open_transport
from daybook.config.connections import LEDGER, SMTP, SOURCE, Connections
from daybook.core.content import Content
from daybook.core.destinations import EMAIL
from daybook.core.errors import BadInput, DaybookError, Unreachable
from daybook.core.formatting import format_count, quote_value
from daybook.core.recipient import Recipient
from daybook.engine.authoring.archive_check import check_archive
from daybook.engine.authoring.destination_check import check_destinations, find_target_problems
from daybook.engine.authoring.tenant_check import SAMPLE_REQUEST_COUNT, TenantCheck
from daybook.engine.authoring.type_check import check_report_type
from daybook.engine.authoring.type_lint import CheckWarning
from daybook.engine.authoring.watermark_check import list_watermark_warnings
from daybook.engine.report_builder import (
    ReportBuilder,
    build_unplanned_request,
    create_file_fetcher,
    load_report_builder,
)
from daybook.reports import catalog
from daybook.reports.definition import ReportType, read_report_type
from daybook.settings import Settings
from daybook.sources.fetcher import DatasetFetcher
from daybook.sources.source_factory import build_data_source
from daybook.sql.postgres_connection import connect_database
from daybook.sql.statement_parser import parse_statement
from daybook.tenants import BadRow, Tenant, open_tenants, read_recipients

_PROBE_QUERIES = {"probe": parse_statement("select 1 as probe", "the connection check")}

_LEDGER_IS_WRITABLE = """
select not current_setting('transaction_read_only')::boolean and coalesce(
  has_schema_privilege(to_regnamespace('daybook'), 'usage'), has_database_privilege(current_database(), 'create'))
"""


class Finding(NamedTuple):
    subject: str
    problems: Sequence[str]
    note: str = ""
    warnings: Sequence[str] = ()


@dataclass
class _Audience:
    """The tenants that receive one report type."""

    pilot_ids: frozenset[str] | None
    tenants: list[Tenant] = field(default_factory=list)

    def add_tenant(self, tenant: Tenant) -> None:
        if self.pilot_ids is None or tenant.id in self.pilot_ids:
            self.tenants.append(tenant)


def check_installation(home: Path, settings: Settings, connections: Connections) -> Iterator[Finding]:
    yield _run_check(LEDGER, lambda: _check_ledger(connections))
    source_finding = _check_source(home, settings, connections)
    yield source_finding
    yield _run_check(SMTP, lambda: _check_relay(connections, settings))
    if settings.fallback_relay:
        fallback_id = settings.fallback_relay.connection
        yield _run_check(fallback_id, lambda: _check_relay(connections, settings.get_fallback_settings(), fallback_id))
    yield _check_unsubscribe(settings)
    if archive := settings.archive:
        yield _run_check("archive", lambda: check_archive(archive, connections))
    yield from (Finding(*result) for result in check_destinations(settings, connections))
    if holds := settings.holds:
        conn_id = holds.connection
        yield _run_check(conn_id, lambda: connect_database(connections.get_conninfo(conn_id), "holds").close())
    yield from _check_types(home, settings, connections, source_finding)


def check_single_type(
    home: Path, settings: Settings, connections: Connections, name: str, report_date: date | None
) -> Iterator[Finding]:
    """Needs neither the ledger nor the relay. Raises BadInput if the type has no report for `report_date`."""
    catalog.require_type(home, name)
    source_finding = _check_source(home, settings, connections)
    yield source_finding
    yield from _check_types(home, settings, connections, source_finding, name, report_date)


def _check_types(
    home: Path,
    settings: Settings,
    connections: Connections,
    source_finding: Finding,
    only_type: str | None = None,
    report_date: date | None = None,
) -> Iterator[Finding]:
    composer = Composer(settings)
    headers = catalog.read_headers(home, settings.destinations)
    audiences = {
        header.name: _Audience(None if header.tenants is None else frozenset(header.tenants)) for header in headers
    }
    all_tenants = _Audience(None)
    bad_rows: list[BadRow] = []
    problems, unknown_ids = _scan_tenants(home, settings, connections, audiences, all_tenants, bad_rows)
    yield Finding("tenants", problems, format_count(len(all_tenants.tenants), "tenant"))
    if not audiences:
        yield Finding("reports", [f"{home / 'reports'} has no report types. Add one with `daybook new TYPE`."])
    with closing(create_file_fetcher(connections, settings, [*all_tenants.tenants, *bad_rows])) as fetcher:
        for name in [only_type] if only_type else audiences:
            try:
                builder = load_report_builder(home, name, settings)
            except BadInput as error:
                yield Finding(f"reports/{name}", str(error).splitlines())
                continue
            report_type, audience = builder.report_type, audiences[name]
            results: list[str | CheckWarning] = list(_find_missing_references(report_type, unknown_ids, connections))
            tenants = audience.tenants or all_tenants.tenants[:SAMPLE_REQUEST_COUNT]
            recipients, recipient_results = _check_recipients(home, settings, connections, name, report_type, tenants)
            results += recipient_results
            results += find_target_problems(settings, name, report_type.definition.other_destinations, audience.tenants)
            if recipients is not None and (missing_ids := [t.id for t in audience.tenants if t.id not in recipients]):
                results.append(
                    f"reports/{name}: {report_type.definition.recipients} has no valid recipient for tenant "
                    f"{quote_value(missing_ids[0])} ({format_count(len(missing_ids), 'tenant')} in all). "
                    f"Add one, or omit {name} from the tenant's `reports` column."
                )
            results += _find_missing_recipients(name, report_type, audience.tenants)
            if source_finding.problems and _uses_default_source(report_type):
                results.append(f"reports/{name} was not checked, since {SOURCE} does not work.")
            else:
                results += _check_reports(builder, fetcher, composer, tenants, recipients, report_date)
            note = f"{report_type.definition.schedule}, to {format_count(len(audience.tenants), 'tenant')}"
            problems = [result for result in dict.fromkeys(results) if isinstance(result, str)]
            warnings = [result.message for result in dict.fromkeys(results) if isinstance(result, CheckWarning)]
            warnings += list_watermark_warnings(report_type, connections)
            yield Finding(f"reports/{name}", problems, note, warnings)


def _run_check(subject: str, action: Callable[[], None]) -> Finding:
    try:
        action()
    except DaybookError as error:
        return Finding(subject, [str(error)])
    return Finding(subject, [])


def _check_source(home: Path, settings: Settings, connections: Connections) -> Finding:
    def probe_source() -> None:
        source = build_data_source(SOURCE, connections, settings)
        try:
            source.describe_queries(_PROBE_QUERIES)
        finally:
            source.close_connection()

    finding = _run_check(SOURCE, probe_source)
    return Finding(SOURCE, [], "not used") if finding.problems and _has_only_other_sources(home) else finding


def _has_only_other_sources(home: Path) -> bool:
    """Whether the tenants come from a CSV file, and every report type has a `source` other than the default."""
    try:
        report_types = [read_report_type(home, name)[0] for name in catalog.list_type_names(home)]
    except BadInput:
        return False
    has_own_source = any(report_type.definition.source for report_type in report_types)
    return has_own_source and not (home / "tenants.sql").exists() and not any(map(_uses_default_source, report_types))


def _uses_default_source(report_type: ReportType) -> bool:
    return report_type.uses_source and report_type.definition.source in (None, SOURCE)


def _check_ledger(connections: Connections) -> None:
    with connect_database(connections.get_ledger_conninfo(), "ledger") as ledger:
        if ledger.execute(_LEDGER_IS_WRITABLE).fetchone() != (True,):
            raise DaybookError(
                "The ledger's role cannot write to the schema daybook. Connect to the primary, and have an "
                "administrator run: create schema daybook authorization <role>;"
            )


def _check_relay(connections: Connections, settings: Settings, conn_id: str = SMTP) -> None:
    relay, timeout = connections.get_relay(settings.relay, conn_id), settings.delivery.timeout
    if relay.api:
        from daybook.channels.email.http_api.api_transport import check_api_access

        outage = check_api_access(relay, timeout, settings.sender.email)
    elif isinstance(transport := open_transport(relay, timeout), Outage):
        outage = transport
    else:
        outage = None
        transport.close_connection()
    if outage:
        raise DaybookError(f"The relay cannot be used: {outage.reply}")


def _check_unsubscribe(settings: Settings) -> Finding:
    if not settings.public_url:
        note = "off, so recipients get no link. Set public_url in daybook.yaml to turn it on"
    elif settings.redirect_to:
        note = "off while redirect_to is set"
    else:
        note = f"on, at {settings.public_url}{unsubscribe_links.PATH}/"
    return Finding("unsubscribe", [], note)


def _scan_tenants(
    home: Path,
    settings: Settings,
    connections: Connections,
    audiences: dict[str, _Audience],
    all_tenants: _Audience,
    bad_rows: list[BadRow],
) -> tuple[list[str], set[str]]:
    """Populate `audiences`, `all_tenants` and `bad_rows`. Return the problems, and the pilot ids that no row has."""
    problems = []
    unknown_ids = {tenant_id for audience in audiences.values() for tenant_id in audience.pilot_ids or ()}
    try:
        with open_tenants(home, settings, connections, [*audiences, *catalog.get_retired_names(home)]) as tenants:
            for row in tenants:
                unknown_ids.discard(row.id if isinstance(row, Tenant) else row.tenant_id or "")
                if isinstance(row, BadRow):
                    problems.append(row.problem)
                    bad_rows.append(row)
                    continue
                all_tenants.add_tenant(row)
                for name in audiences if row.reports is None else audiences.keys() & row.reports:
                    audiences[name].add_tenant(row)
    except DaybookError as error:
        return [*problems, str(error)], set()
    return problems, unknown_ids


def _find_missing_references(report_type: ReportType, unknown_ids: set[str], connections: Connections) -> Iterator[str]:
    format_location = report_type.report_files.format_key_location
    for index, tenant_id in enumerate(report_type.definition.tenants or ()):
        if tenant_id in unknown_ids:
            location = format_location("tenants", index)
            yield f"{location}: there is no tenant {quote_value(tenant_id)}. Correct the id, or remove it."
    for index, conn_id in enumerate(report_type.definition.connections):
        try:
            connections.get_fields(conn_id)
        except DaybookError as error:
            yield f"{format_location('connections', index)}: {error}"


def _find_missing_recipients(name: str, report_type: ReportType, tenants: list[Tenant]) -> Iterator[str]:
    """A tenant's row may list no address if daybook.yaml defines destinations, but an e-mailed type needs one."""
    definition = report_type.definition
    uses_tenant_list = EMAIL in definition.destinations and not definition.recipients
    if uses_tenant_list and (unreachable := [tenant for tenant in tenants if not tenant.recipients]):
        yield (
            f"{unreachable[0].location}: tenant {quote_value(unreachable[0].id)} has no recipients "
            f"({format_count(len(unreachable), 'tenant')} in all). "
            f"Add an address, or omit {name} from the tenant's `reports` column."
        )


def _check_recipients(
    home: Path, settings: Settings, connections: Connections, name: str, report_type: ReportType, tenants: list[Tenant]
) -> tuple[dict[str, list[Recipient]] | None, list[str]]:
    """Return the type's own recipients by tenant id, or None if it has none, and the problems of their list."""
    if not (source := report_type.definition.recipients):
        return None, []
    recipients: dict[str, list[Recipient]] = {}
    problems = []
    try:
        for row in read_recipients(home, settings, connections, name, source, tenants):
            if isinstance(row, Recipient):
                recipients.setdefault(row.tenant_id, []).append(row)
            else:
                problems.append(row.problem)
    except DaybookError as error:
        problems.append(str(error))
    return recipients, problems


def _check_reports(
    builder: ReportBuilder,
    fetcher: DatasetFetcher,
    composer: Composer,
    tenants: list[Tenant],
    recipients: dict[str, list[Recipient]] | None,
    report_date: date | None,
) -> Iterator[str | CheckWarning]:
    tenant_check = TenantCheck(builder, fetcher, lambda tenant: build_unplanned_request(tenant, builder, report_date))
    yield from tenant_check.check_tenants(tenants, recipients)
    for conn_id, requests in (tenant_check.samples or {"": []}).items():
        try:
            for outcome in check_report_type(builder, fetcher, requests):
                if isinstance(outcome, Content):
                    composer.build_body(outcome)
                else:
                    yield outcome
        except (MessageTooLargeError, Unreachable, BadInput) as error:
            connection = f" (Connection {conn_id})" if conn_id not in ("", SOURCE) else ""
            yield f"{builder.report_type.report_files.name}: {error}{connection}"
