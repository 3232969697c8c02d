"""What was sent, as far as a comparison with the source needs it, and the progress of `recheck_after`."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime, timedelta
from typing import Any, Literal, NamedTuple

import msgspec

from daybook.core.filters import DeliveryFilter
from daybook.core.keys import Key
from daybook.ledger import recovery_queries
from daybook.ledger.ledger_connection import Ledger
from daybook.ledger.statements import Statements

SQL = Statements("drift", shared=recovery_queries.SQL)

_PAGE_SIZE = 1000
_RECHECK_LOOKBACK = timedelta(days=35)
_RECHECK_LEASE = timedelta(minutes=15)


class PastOutcome(msgspec.Struct, array_like=True):
    """One address's latest delivery that was sent, or skipped for its data. `locale` and `columns` are today's."""

    delivery_id: str
    revision: int
    was_sent: bool
    variant: str
    data_hash: bytes | None
    content_hash: bytes | None
    locale: str | None
    columns: dict[str, Any]


class PastReport(msgspec.Struct, array_like=True):
    """The planned window, and the tenant as it is today."""

    tenant_id: str
    report_date: date
    report_type: str
    first_date: date
    window_start: datetime
    window_end: datetime
    timezone: str
    name: str
    locale: str | None
    columns: dict[str, Any]
    outcomes: list[PastOutcome]

    @property
    def key(self) -> Key:
        return Key(self.tenant_id, self.report_date, self.report_type)


class Recheck(NamedTuple):
    report_date: date
    checked_through: datetime
    due_through: datetime


class RecheckFinding(NamedTuple):
    tenant_id: str
    cause: Literal["changed", "not_compared"]
    detail: str


def iter_past_reports(ledger: Ledger, delivery_filter: DeliveryFilter) -> Iterator[list[PastReport]]:
    """Yield pages of the reports that have an outcome. Each page has one date."""
    for report_date in recovery_queries.list_filter_dates(ledger, delivery_filter):
        params = delivery_filter.build_params() | {"report_date": report_date, "limit": _PAGE_SIZE}
        after = {"after_tenant": "", "after_type": ""}
        while True:
            with ledger.begin_transaction():
                if not (keys := ledger.fetch_rows(SQL.list_reports, params | after)):
                    break
                tenants, types = map(list, zip(*keys, strict=True))
                text = ledger.fetch_value(SQL.list_outcomes, params | {"tenants": tenants, "types": types})
            yield msgspec.json.decode(text or "[]", type=list[PastReport])
            after = {"after_tenant": tenants[-1], "after_type": types[-1]}


def update_rechecks(ledger: Ledger) -> dict[str, timedelta]:
    """Track each recent date of the types that set `recheck_after`, and return its value by type."""
    delays: dict[str, timedelta] = dict(ledger.fetch_rows(SQL.list_recheck_types))
    ledger.execute_statement(SQL.delete_rechecks, {"types": list(delays)})
    for name, delay in delays.items():
        dates = recovery_queries.list_recent_dates(ledger, _RECHECK_LOOKBACK + delay)
        ledger.execute_statement(SQL.update_recheck_dates, {"type": name, "dates": dates, "delay": delay})
    return delays


def claim_recheck(ledger: Ledger, report_type: str, delay: timedelta, started_at: datetime) -> Recheck | None:
    """Return a date that was due at `started_at`. No other sweep gets it for a while."""
    params = {"type": report_type, "delay": delay, "lease": _RECHECK_LEASE, "started_at": started_at}
    return ledger.fetch_record(Recheck, SQL.claim_recheck, params)


def list_unchecked_tenants(ledger: Ledger, report_type: str, recheck: Recheck) -> list[tuple[str, datetime]]:
    """Return the first page of (tenant id, time of its last outcome), oldest first."""
    params = {"type": report_type, "report_date": recheck.report_date, "after": recheck.checked_through}
    with ledger.begin_transaction():
        return ledger.fetch_rows(SQL.list_due_tenants, params | {"limit": 5 * _PAGE_SIZE})


def record_recheck(
    ledger: Ledger, report_type: str, recheck: Recheck, next_at: datetime, findings: Sequence[RecheckFinding], run: str
) -> None:
    params = {"type": report_type, "report_date": recheck.report_date}
    columns = {name: [finding[i] for finding in findings] for i, name in enumerate(("tenants", "causes", "details"))}
    with ledger.begin_transaction():
        ledger.execute_statement(SQL.insert_recheck_events, params | columns | {"run": run})
        ledger.execute_statement(SQL.advance_recheck, params | {"through": recheck.checked_through, "next_at": next_at})
