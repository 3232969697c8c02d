"""Resolves an entry of `destinations` to a factory of transports."""

from dataclasses import dataclass, field
from typing import Protocol

from daybook.channels.destinations.message import DestinationMessage
from daybook.channels.outcomes import Outage, sanitize_reply
from daybook.channels.transport import Transport
from daybook.config.connections import ConnectionFields, Connections
from daybook.config.destinations import DestinationSettings
from daybook.core.errors import BadInput, DaybookError
from daybook.core.formatting import format_suggestion, quote_value
from daybook.settings import Delivery, Settings

REDIRECTED_REASON = "redirect_to is set, so nothing was sent to this destination."


class DestinationTransport(Transport[DestinationMessage], Protocol):
    def check_access(self) -> str:
        """Test the destination without delivering, and return what was verified. Raise DaybookError."""


@dataclass(frozen=True, slots=True)
class Destination:
    """Thread-safe. `delivery` has its limits. `error` says why it cannot be opened, if that is known already.

    If `is_redirected`, record its deliveries as skipped, with REDIRECTED_REASON.
    """

    name: str
    settings: DestinationSettings
    delivery: Delivery
    is_redirected: bool
    fields: ConnectionFields | None = field(default=None, repr=False)
    error: str | None = None

    @property
    def is_idempotent(self) -> bool:
        return self.settings.is_idempotent

    def open_transport(self) -> DestinationTransport | Outage:
        """An invalid Connection is an Outage too, so that it spends no attempt."""
        if reason := REDIRECTED_REASON if self.is_redirected else self.error:
            return Outage(sanitize_reply(reason))
        try:
            return self._create_transport()
        except DaybookError as error:
            return Outage(sanitize_reply(str(error)))

    def _create_transport(self) -> DestinationTransport:
        settings, timeout = self.settings, self.delivery.timeout
        if settings.type == "storage":
            from daybook.channels.destinations.storage_transport import StorageTransport

            return StorageTransport(settings.url, self.fields, timeout)
        assert self.fields is not None
        if settings.type == "webhook":
            from daybook.channels.destinations.webhook_transport import WebhookTransport

            return WebhookTransport(settings.connection, self.fields, timeout)
        from daybook.channels.destinations.slack_transport import SlackTransport

        return SlackTransport(settings, self.fields, timeout)


def resolve_destination(name: str, settings: Settings, connections: Connections) -> Destination:
    """Look up the Connection, which a task may do only on its main thread. Raise BadInput for an unknown `name`."""
    if name not in settings.destinations:
        hint = format_suggestion(name, settings.destinations)
        raise BadInput(f"daybook.yaml has no destination {quote_value(name)}. {hint}")
    destination, is_redirected = settings.destinations[name], settings.redirect_to is not None
    fields = reason = None
    if destination.connection and not is_redirected:
        try:
            fields = connections.get_fields(destination.connection)
        except DaybookError as error:
            reason = str(error)
    return Destination(name, destination, settings.get_destination_delivery(name), is_redirected, fields, reason)


def check_destination(destination: Destination) -> str:
    """Return what was verified, without delivering anything. Raise DaybookError."""
    if destination.is_redirected:
        return "not contacted, since redirect_to is set"
    transport = destination.open_transport()
    if isinstance(transport, Outage):
        raise DaybookError(transport.reply)
    try:
        return transport.check_access()
    finally:
        transport.close_connection()
