"""Turns an exception in a destination's library into an outcome, so that it stops no other channel."""

from collections.abc import Callable
from contextlib import suppress

from daybook.channels.outcomes import Deferred, Outage, Outcome, Unknown
from daybook.channels.transport import Transport


class GuardedTransport[M]:
    """It is unusable after an exception."""

    def __init__(self, transport: Transport[M]) -> None:
        self.is_usable = transport.is_usable
        self._transport = transport
        self._send_failure: Unknown | None = None

    def prepare_message(self, message: M) -> Outcome | None:
        try:
            outcome = self._transport.prepare_message(message)
        except Exception as error:
            self.is_usable = False
            return Deferred(_describe_error("Preparing the message", error), signature=type(error).__name__)
        self.is_usable = self._transport.is_usable
        return outcome

    def send_message(self, message: M, next_message: M | None = None) -> None:
        try:
            self._transport.send_message(message, next_message)
        except Exception as error:
            self._send_failure = Unknown(_describe_error("Sending the message", error))

    def read_outcome(self) -> Outcome:
        self.is_usable = False
        if self._send_failure:
            return self._send_failure
        try:
            outcome = self._transport.read_outcome()
        except Exception as error:
            return Unknown(_describe_error("Reading the response", error))
        self.is_usable = self._transport.is_usable
        return outcome

    def close_connection(self) -> None:
        self.is_usable = False
        with suppress(Exception):
            self._transport.close_connection()


def open_guarded_transport[M](open_transport: Callable[[], Transport[M] | Outage]) -> Transport[M] | Outage:
    try:
        transport = open_transport()
    except Exception as error:
        return Outage(_describe_error("Connecting", error))
    return transport if isinstance(transport, Outage) else GuardedTransport(transport)


def _describe_error(step: str, error: Exception) -> str:
    # The exception's message could quote a secret or the report's contents.
    return f"{step} raised {type(error).__name__}."
