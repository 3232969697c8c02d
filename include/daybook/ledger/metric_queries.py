"""Counts and times for the metrics."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import NamedTuple

from psycopg.types.json import Jsonb

from daybook.ledger import planning_queries
from daybook.ledger.ledger_connection import Ledger
from daybook.ledger.planning_queries import ExpectedReports
from daybook.ledger.statements import Statements

SQL = Statements("metric", shared=planning_queries.SQL)


class Measurement(NamedTuple):
    report_date: date
    measured_at: datetime | None
    lines: dict[str, str]


class Punctuality(NamedTuple):
    """Automatic reports. One is `judged` once it is accepted or its objective has elapsed."""

    report_type: str
    bucket: str
    judged: int
    on_time: int
    missing: int


class DestinationHealth(NamedTuple):
    """Each field after `destination` is the value of the metric `destination_<field>`."""

    destination: str
    queue_depth: int
    oldest_due_age_seconds: float
    dead_letters: int
    reviews: int
    breaker_open: bool


@dataclass(frozen=True)
class Timings:
    """Seconds, one value per requested quantile."""

    report_type: str
    bucket: str
    resent: int
    trigger_delay: list[float] | None
    queue_wait: list[float] | None
    render: list[float] | None
    send: list[float] | None


@dataclass(frozen=True)
class LedgerHealth:
    """`swept` and `synced` are Unix times, and 0 for never."""

    swept: float
    synced: float
    sync_failed: bool
    notifier_failed: bool
    bad_rows: int
    pauses: int
    refused: int
    breakers: dict[str, bool]
    broken_types: dict[str, bool]
    holds_expired: int
    holds_expired_late: int


def count_expiries(ledger: Ledger, expired: int, late: int) -> None:
    ledger.execute_statement(SQL.count_expiries, {"expired": expired, "late": late})


def is_small(ledger: Ledger, max_deliveries: int) -> bool:
    """Return whether the current subscriptions produce at most `max_deliveries` per day."""
    return bool(ledger.fetch_value(SQL.is_small, {"max_deliveries": max_deliveries}))


def get_stored_measurements(ledger: Ledger, dates: Sequence[date]) -> dict[date, Measurement]:
    return {
        row.report_date: row
        for row in ledger.fetch_records(Measurement, SQL.get_stored_measurements, {"dates": list(dates)})
    }


def begin_measuring(ledger: Ledger, day: date, max_age: timedelta) -> bool:
    """False if another process began within `max_age`."""
    return bool(ledger.execute_statement(SQL.begin_measuring, {"day": day, "max_age": max_age}))


def store_measurement(ledger: Ledger, measurement: Measurement) -> None:
    ledger.execute_statement(
        SQL.store_measurement,
        {"day": measurement.report_date, "at": measurement.measured_at, "lines": Jsonb(measurement.lines)},
    )


def measure_punctuality(
    ledger: Ledger, expected: ExpectedReports, objective: timedelta, grace: timedelta
) -> list[Punctuality]:
    return ledger.fetch_records(
        Punctuality, SQL.measure_punctuality, expected.build_params() | {"objective": objective, "grace": grace}
    )


def measure_timings(ledger: Ledger, day: date, quantiles: Sequence[float]) -> list[Timings]:
    return ledger.fetch_records(Timings, SQL.measure_timings, {"day": day, "quantiles": list(quantiles)})


def count_retries(ledger: Ledger, day: date) -> list[tuple[str, str, str, int]]:
    """Type, bucket, cause and count."""
    return ledger.fetch_rows(SQL.count_retries, {"day": day})


def count_triggers(ledger: Ledger, day: date) -> list[tuple[str, str, int, int]]:
    """Source, bucket, count, and how many of them found everything planned already."""
    return ledger.fetch_rows(SQL.count_triggers, {"day": day})


def measure_queues(ledger: Ledger) -> list[tuple[str, bool, int, float]]:
    """Type, whether explicit, the due deliveries that wait, and the longest wait in seconds."""
    return ledger.fetch_rows(SQL.measure_queues)


def count_unresolved(ledger: Ledger, lookback: timedelta) -> list[tuple[str, str, int]]:
    """Type, state and count of the reviews, and of the dead letters that failed within `lookback`."""
    return ledger.fetch_rows(SQL.count_unresolved, {"lookback": lookback})


def measure_destinations(ledger: Ledger, lookback: timedelta) -> list[DestinationHealth]:
    """Return nothing if e-mail is the only destination. `lookback` is that of `count_unresolved`."""
    return ledger.fetch_records(DestinationHealth, SQL.measure_destinations, {"lookback": lookback})


def get_ledger_health(ledger: Ledger) -> LedgerHealth:
    return ledger.fetch_records(LedgerHealth, SQL.get_ledger_health)[0]
