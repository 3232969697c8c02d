"""Comparing the states of planned reports with the expected reports."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime
from typing import NamedTuple

from daybook.core.destinations import EMAIL
from daybook.core.filters import DeliveryFilter
from daybook.core.keys import Key
from daybook.ledger import recovery_queries
from daybook.ledger.ledger_connection import Ledger
from daybook.ledger.planning_queries import ExpectedReports, narrow_to_unplanned
from daybook.ledger.statements import Statements

SQL = Statements("progress", shared=recovery_queries.SQL)

# The states of a report that is due and not sent, the most urgent first. `missing` has no row.
UNSENT = ["review", "failed", "missing", "expired", "retrying", "queued", "claimed", "sending"]
BY_URGENCY = [*UNSENT, "sent", "skipped"]


@dataclass(frozen=True)
class StateGroup:
    """The count of reports whose deliveries have `states`. A skipped delivery appears as `skipped <cause>`.

    An entry ends in `@<destination>` unless its destination is e-mail.
    """

    report_date: date
    report_type: str
    bucket: str
    states: list[str] | None
    recorded: bool
    triggered: bool
    reports: int

    def iter_deliveries(self) -> Iterator[tuple[str, str, str]]:
        """Yield the destination, the state and the cause of a skip, for each delivery of one of these reports."""
        for entry in self.states or ():
            state_and_cause, _, destination = entry.partition("@")
            state, _, cause = state_and_cause.partition(" ")
            yield destination or EMAIL, state, cause


@dataclass(frozen=True)
class Unsent:
    """`state`, `cause` and `reason` are those of its most urgent delivery, and `recipients` all who lack it."""

    key: Key
    state: str
    cause: str | None
    reason: str
    due_at: datetime
    recipients: list[str]


class Unplanned(NamedTuple):
    key: Key
    due_at: datetime
    automatic: bool


@dataclass(frozen=True)
class Breaker:
    name: str
    reason: str
    opened_at: datetime
    open_until: datetime


def count_state_groups(
    ledger: Ledger, expected: ExpectedReports, delivery_filter: DeliveryFilter, day: date | None
) -> list[StateGroup]:
    """`expected` is the calendar of `day`. Without one it is the latest due, and the transaction ends after it."""
    if day is None:
        ledger.execute_statement(SQL.force_hash_plans)
        return ledger.fetch_records(StateGroup, SQL.count_latest_state_groups, expected.build_params())
    recorded = ledger.fetch_records(
        StateGroup, SQL.count_recorded_state_groups, delivery_filter.build_params() | {"day": day}
    )
    return recorded + ledger.fetch_records(
        StateGroup, SQL.count_unplanned_state_groups, narrow_to_unplanned(ledger, expected).build_params()
    )


def find_unsent(
    ledger: Ledger, delivery_filter: DeliveryFilter, bucket: str | None, limit: int | None
) -> tuple[Counter[str], list[Unsent]]:
    """All the planned reports that are due and not sent, counted by state, and the most urgent of them."""
    dates = recovery_queries.list_filter_dates(ledger, delivery_filter)
    rows = ledger.fetch_rows(
        SQL.find_unsent,
        delivery_filter.build_params() | {"dates": dates, "bucket": bucket, "states": UNSENT, "limit": limit},
    )
    return Counter(rows[0][0] if rows else {}), [Unsent(Key(*row[1:4]), *row[4:]) for row in rows]


def find_unplanned(
    ledger: Ledger, expected: ExpectedReports, delivery_filter: DeliveryFilter, limit: int | None
) -> tuple[int, list[Unplanned]]:
    """How many of one date's expected reports have no row, and the first of them."""
    params = {"day": expected.calendar[0].report_date, "limit": limit}
    rows = ledger.fetch_rows(SQL.find_unplanned, delivery_filter.build_params() | expected.build_params() | params)
    return rows[0][0] if rows else 0, [Unplanned(Key(*row[1:4]), *row[4:]) for row in rows]


def list_open_breakers(ledger: Ledger) -> list[Breaker]:
    return ledger.fetch_records(Breaker, SQL.list_open_breakers)
