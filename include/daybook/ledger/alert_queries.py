"""Finding new incidents, and recording the alerts that were sent for them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Literal, NamedTuple

from daybook.ledger import planning_queries
from daybook.ledger.ledger_connection import Ledger, Params
from daybook.ledger.statements import Statements

SQL = Statements("alert", shared=planning_queries.SQL)

ALERT_RETENTION = timedelta(days=1)

# Each kind has a statement `find_<kind>_incidents`.
type IncidentKind = Literal[
    "check_failed",
    "anomaly",
    "approval",
    "recheck",
    "stuck",
    "review",
    "dead_letter",
    "bad_row",
    "sync",
    "broken_type",
    "breaker",
    "restored",
    "refused",
]


@dataclass(frozen=True)
class Finding:
    """New problems with one cause. `key`, `run` and `detail` are those of one of them."""

    cause: str
    count: int
    key: str | None
    run: str | None
    detail: str
    first_date: date | None = None
    last_date: date | None = None
    fingerprints: str = ""


class Incident(NamedTuple):
    """`identity` stays the same for as long as the problem lasts."""

    identity: str
    cause: str
    detail: str


class AlertCursor(NamedTuple):
    checked_through: datetime | None


@dataclass(frozen=True)
class PreviousAlert:
    causes: list[str]
    count: int
    age: timedelta


def acquire_alert_lease(ledger: Ledger) -> AlertCursor | None:
    """Return None if another sweep holds the lease."""
    return ledger.fetch_record(AlertCursor, SQL.acquire_alert_lease)


def release_alert_lease(ledger: Ledger, *, notifier_failed: bool) -> None:
    ledger.execute_statement(SQL.release_alert_lease, {"failed": notifier_failed, "retention": ALERT_RETENTION})


def mark_checked(ledger: Ledger, through: datetime) -> None:
    ledger.execute_statement(SQL.mark_checked, {"through": through})


def find_late_automatic(ledger: Ledger, expected: planning_queries.ExpectedReports) -> list[Finding]:
    return _fetch_findings(ledger, SQL.find_late_automatic, expected.build_params())


def find_late_requested(ledger: Ledger, after: datetime, through: datetime) -> list[Finding]:
    return _fetch_findings(ledger, SQL.find_late_requested, {"after": after, "through": through})


def find_new_incidents(ledger: Ledger, kind: IncidentKind, *, sending: timedelta, claimed: timedelta) -> list[Finding]:
    """A delivery is stuck when it has been `sending` or `claimed` for longer than the parameter of that name."""
    statement = getattr(SQL, f"find_{kind}_incidents")
    return _fetch_findings(ledger, statement, {"kind": kind, "sending": sending, "claimed": claimed})


def filter_new_incidents(ledger: Ledger, kind: str, incidents: Sequence[Incident]) -> list[Finding]:
    """`incidents` are all the active ones of `kind`."""
    params = {"kind": kind, "incidents": json.dumps([incident._asdict() for incident in incidents])}
    return _fetch_findings(ledger, SQL.filter_new_incidents, params)


def list_previous_alerts(ledger: Ledger, kind: str) -> list[PreviousAlert]:
    return ledger.fetch_records(PreviousAlert, SQL.list_previous_alerts, {"kind": kind, "retention": ALERT_RETENTION})


def record_alert(ledger: Ledger, kind: str, findings: Sequence[Finding]) -> None:
    fingerprints = ",".join(finding.fingerprints for finding in findings if finding.fingerprints)
    params = {
        "kind": kind,
        "fingerprints": f"{{{fingerprints}}}",
        "causes": [finding.cause for finding in findings],
        "count": sum(finding.count for finding in findings),
    }
    ledger.execute_statement(SQL.record_alert, params)


def _fetch_findings(ledger: Ledger, statement: str, params: Params) -> list[Finding]:
    with ledger.begin_transaction():
        return ledger.fetch_records(Finding, statement, params)
