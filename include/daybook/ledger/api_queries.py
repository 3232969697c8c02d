"""Queries for the HTTP API. They return no addresses and no failure reasons."""

from dataclasses import dataclass
from datetime import datetime

from daybook.core.keys import Key
from daybook.ledger.ledger_connection import Ledger
from daybook.ledger.progress_queries import BY_URGENCY
from daybook.ledger.statements import Statements

SQL = Statements("api")


@dataclass(frozen=True)
class Progress:
    """`states` has one entry for each recipient and each other destination, and `destinations` names that entry's."""

    window_start: datetime
    window_end: datetime
    due_at: datetime
    states: list[str]
    causes: list[str]
    sent_at: datetime | None
    destinations: list[str]

    @property
    def state(self) -> str:
        return min(self.states, key=BY_URGENCY.index, default="skipped")

    @property
    def destination_states(self) -> dict[str, str]:
        """The most urgent state of each destination."""
        states: dict[str, str] = {}
        for destination, state in zip(self.destinations, self.states, strict=True):
            states[destination] = min(state, states.get(destination, state), key=BY_URGENCY.index)
        return states


@dataclass(frozen=True)
class UnsubscribeTarget:
    """The delivery that an unsubscribe link refers to. `tenant` is the display name."""

    token: str
    tenant: str
    report_type: str
    unsubscribed: bool


def get_progress(ledger: Ledger, key: Key) -> Progress | None:
    with ledger.begin_transaction():
        return ledger.fetch_record(Progress, SQL.get_progress, key._asdict())


def has_recent_sync(ledger: Ledger) -> bool:
    """Return whether the last sync succeeded so recently that a burst of requests may share it."""
    return bool(ledger.fetch_value(SQL.has_recent_sync))


def mark_refused(ledger: Ledger, key: Key, source: str, since: datetime, refusal: str) -> None:
    """Store `refusal` on the row of a trigger that planned nothing."""
    ledger.execute_statement(SQL.mark_refused, key._asdict() | {"source": source, "since": since, "refusal": refusal})


def get_unsubscribe_target(ledger: Ledger, token: str) -> UnsubscribeTarget | None:
    with ledger.begin_transaction():
        return ledger.fetch_record(UnsubscribeTarget, SQL.get_unsubscribe_target, {"token": token})
