"""The verdicts of `anomaly_check`, and the tenants that it samples."""

from datetime import date, datetime
from typing import Literal, NamedTuple
from uuid import UUID

from daybook.ledger import planning_queries
from daybook.ledger.ledger_connection import Ledger
from daybook.ledger.statements import Statements

SQL = Statements("anomaly", shared=planning_queries.SQL)

# Tenants without history or data are replaced by further candidates, up to this number.
_MAX_CANDIDATES = 60
_MIN_POPULATION = 5


class TypeDate(NamedTuple):
    report_date: date
    report_type: str


class Evaluation(NamedTuple):
    """`held_reason` is set if the date is held as anomalous. `due_through` then selects the same sample again."""

    report_date: date
    report_type: str
    due_through: datetime
    held_reason: str | None


class Verdict(NamedTuple):
    """`recheck_at` is None if the verdict is final."""

    state: Literal["passed", "anomalous", "not_ready", "error"]
    reason: str
    recheck_at: datetime | None


class Candidate(NamedTuple):
    tenant_id: str
    waiting_reason: str | None


class Population(NamedTuple):
    """`doubles_at` is when twice as many tenants are due, or None if that never happens."""

    candidates: list[Candidate]
    doubles_at: datetime | None


def is_anomaly_check_used(ledger: Ledger) -> bool:
    return bool(ledger.fetch_value(SQL.is_anomaly_check_used))


def list_awaited_dates(ledger: Ledger, encoded_scope: str | None, worker_started_at: datetime) -> list[TypeDate]:
    """Return the dates that hold deliveries back and are due for an evaluation, the latest first."""
    with ledger.begin_transaction():
        params = {"scope": encoded_scope, "started_at": worker_started_at}
        return ledger.fetch_records(TypeDate, SQL.list_awaited_dates, params)


def requeue_decided(ledger: Ledger) -> int:
    """Update the deliveries that wait for a verdict which has changed. Return how many can be claimed again."""
    with ledger.begin_transaction():
        return int(ledger.fetch_value(SQL.requeue_decided))


def claim_evaluation(ledger: Ledger, item: TypeDate, worker: UUID, worker_started_at: datetime) -> Evaluation | None:
    """Return None if another worker with a lease evaluates the date, or has done so since the scan."""
    params = {**item._asdict(), "worker": worker, "started_at": worker_started_at}
    return ledger.fetch_record(Evaluation, SQL.claim_evaluation, params)


def fetch_population(ledger: Ledger, expected: planning_queries.ExpectedReports, due_through: datetime) -> Population:
    params = {"due_through": due_through, "limit": _MAX_CANDIDATES, "min_population": _MIN_POPULATION}
    with ledger.begin_transaction():
        [(candidates, doubles_at)] = ledger.fetch_rows(SQL.fetch_population, expected.build_params() | params)
    return Population([Candidate(*row) for row in candidates or ()], doubles_at)


def record_verdict(ledger: Ledger, evaluation: Evaluation, worker: UUID, verdict: Verdict) -> None:
    """Do nothing if another worker has taken over the evaluation."""
    ledger.execute_statement(SQL.record_verdict, {**evaluation._asdict(), **verdict._asdict(), "worker": worker})
