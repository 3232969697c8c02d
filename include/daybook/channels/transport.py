"""The interface between the engine and a relay or a destination. Their errors are returned as outcomes."""

from datetime import timedelta
from typing import Protocol

from daybook.channels.email.composer import Message
from daybook.channels.email.smtp.handshake import open_smtp_connection
from daybook.channels.email.smtp.smtp_transport import SmtpTransport
from daybook.channels.outcomes import Dropped, Outage, Outcome
from daybook.config.connections import Relay


class Transport[M = Message](Protocol):
    """One connection for messages of type `M`, owned by one thread.

    Once `is_usable` is false, close it and open another. The ledger commits `sending` between `prepare_message` and
    `send_message`.
    """

    is_usable: bool

    def prepare_message(self, message: M) -> Outcome | None:
        """Run the steps that cannot deliver `message`. Return None if it can be sent now, and never Unknown."""

    def send_message(self, message: M, next_message: M | None = None) -> None:
        """Send the prepared `message`. The transport may start to prepare `next_message`."""

    def read_outcome(self) -> Outcome:
        """Wait for the response to the sent message. A lost response is Unknown, and is never retried here."""

    def close_connection(self) -> None:
        """A message that was prepared but not sent is not delivered."""


def open_transport(relay: Relay, timeout: timedelta, message_limit: int | None = None) -> Transport | Outage:
    """Connect and authenticate. The transport becomes unusable after `message_limit` messages."""
    if relay.api:
        from daybook.channels.email.http_api.api_transport import open_api_transport

        return open_api_transport(relay, timeout)
    connection = open_smtp_connection(relay, timeout)
    return connection if isinstance(connection, Outage) else SmtpTransport(connection, message_limit)


def send_once(relay: Relay, timeout: timedelta, message: Message) -> Outcome:
    """Send `message` on a new connection, outside the ledger."""
    transport = open_transport(relay, timeout)
    if isinstance(transport, Outage):
        return transport
    try:
        outcome = _send_message(transport, message)
        # A transport that is still usable has discarded an expired token.
        return _send_message(transport, message) if isinstance(outcome, Dropped) and transport.is_usable else outcome
    finally:
        transport.close_connection()


def _send_message(transport: Transport, message: Message) -> Outcome:
    if outcome := transport.prepare_message(message):
        return outcome
    transport.send_message(message)
    return transport.read_outcome()
