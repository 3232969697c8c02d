"""Recording a relay's delivery events."""

from collections import Counter
from collections.abc import Sequence
from datetime import date, datetime, timedelta

import msgspec

from daybook.ledger import recovery_queries
from daybook.ledger.ledger_connection import Ledger
from daybook.ledger.statements import Statements
from daybook.ledger.suppression_queries import FORGOTTEN

SQL = Statements("relay_event")

# Postfix retries a message for up to five days.
_RELAY_ID_LIFETIME = timedelta(days=10)


class EventRow(msgspec.Struct):
    """`address_keys` are the possible values of `delivery.address`. It is empty if the event has no recipient."""

    position: int
    kind: str
    token: str | None
    relay_id: str | None
    address_keys: list[str]
    at: datetime | None
    detail: str
    hard: bool


def list_recent_dates(ledger: Ledger) -> list[date]:
    return recovery_queries.list_recent_dates(ledger, _RELAY_ID_LIFETIME)


def find_by_relay_id(ledger: Ledger, events: Sequence[EventRow], dates: list[date]) -> dict[int, str]:
    """Return the delivery tokens of the events that lack one, keyed by `position`."""
    return dict(
        ledger.fetch_rows(SQL.find_by_relay_id, {"events": msgspec.json.encode(events).decode(), "dates": dates})
    )


def register_nonce(ledger: Ledger, nonce: bytes, payload_digest: bytes, expires_at: datetime) -> bool:
    """Return False if `nonce` came with another payload before."""
    params = {"nonce": nonce, "payload_digest": payload_digest, "expires_at": expires_at}
    return bool(ledger.fetch_value(SQL.register_nonce, params))


def record_events(ledger: Ledger, events: Sequence[EventRow], redirect_to: str | None) -> Counter[str]:
    """Call it in a transaction."""
    ledger.acquire_lock("evidence")
    params = {"events": msgspec.json.encode(events).decode(), "redirect_to": redirect_to, "forgotten": FORGOTTEN}
    return ledger.fetch_records(Counter[str], SQL.record_events, params)[0]
