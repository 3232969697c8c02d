"""Writing the tenants and report types into the ledger. It writes only changes."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import msgspec

from daybook.core.addresses import normalize_address
from daybook.core.scheduling.buckets import Bucket
from daybook.core.scheduling.calendars import Schedule
from daybook.core.scheduling.periods import Clock
from daybook.core.tenant import BadRow, Tenant
from daybook.ledger.ledger_connection import Ledger
from daybook.ledger.statements import Statements
from daybook.ledger.tenant_queries import convert_to_array

SQL = Statements("sync")


class ReportTypeRow(msgspec.Struct):
    name: str
    schedule: Schedule | None
    tenants: Sequence[str] | None
    problem: str | None
    catch_up: timedelta | None
    has_own_calendar: bool
    destinations: Sequence[str]
    approval: bool
    anomaly_check: bool
    recheck_after: timedelta | None


class ClockChange(NamedTuple):
    """Tenants that left the same clock for the same new one."""

    old: Clock
    tenants: list[str]


def mark_missing_types(ledger: Ledger, present_types: Sequence[str], file_problems: Mapping[str, str]) -> None:
    """Set `is_missing` on exactly those stored types that are in `file_problems` or not in `present_types`."""
    params = {"present": list(present_types), "file_problems": msgspec.json.encode(file_problems).decode()}
    ledger.execute_statement(SQL.mark_missing_types, params)


def store_types(ledger: Ledger, types: Sequence[ReportTypeRow], retired_types: Sequence[str]) -> bool:
    """Return whether anything changed."""
    params = {"types": msgspec.json.encode(types).decode(), "retired": list(retired_types)}
    return bool(ledger.fetch_value(SQL.store_types, params))


def has_changed_delivery_keys(ledger: Ledger, types: Sequence[ReportTypeRow]) -> bool:
    """Whether `store_delivery_keys` would change anything."""
    return bool(ledger.fetch_value(SQL.has_changed_delivery_keys, {"types": msgspec.json.encode(types).decode()}))


def store_delivery_keys(ledger: Ledger, types: Sequence[ReportTypeRow]) -> None:
    """Update `destinations`, `approval` and `anomaly_check` of the stored types."""
    ledger.execute_statement(SQL.store_delivery_keys, {"types": msgspec.json.encode(types).decode()})


def store_omissions(ledger: Ledger) -> None:
    """Record a problem for each tenant that has no recipients and gets a type that is e-mailed to them."""
    ledger.execute_statement(SQL.store_omissions, {})


def stage_tenants(ledger: Ledger, rows: Iterable[Tenant | BadRow]) -> tuple[int, int]:
    """Copy `rows` into the staging table. Return how many tenants and recipients storing it would remove."""
    ledger.copy_rows(SQL.stage_tenants, map(_build_staged_row, rows))
    ledger.execute_statement(SQL.delete_conflicting_rows)
    [(tenants, recipients)] = ledger.fetch_rows(SQL.count_removals)
    return tenants, recipients


def has_staged_tenants(ledger: Ledger) -> bool:
    return bool(ledger.fetch_value(SQL.has_staged_tenants))


def list_staged_clocks(ledger: Ledger) -> list[Clock]:
    return [Clock(*row) for row in ledger.fetch_rows(SQL.list_staged_clocks)]


def list_clock_changes(ledger: Ledger) -> list[ClockChange]:
    return [
        ClockChange(Clock(zone, cutoff, send_at), tenants)
        for zone, cutoff, send_at, tenants in ledger.fetch_rows(SQL.list_clock_changes)
    ]


def store_clocks(ledger: Ledger, buckets: Mapping[Clock, Bucket]) -> None:
    ledger.execute_statement(SQL.store_buckets, {"buckets": msgspec.json.encode(set(buckets.values())).decode()})
    columns = {
        "zones": [clock.timezone for clock in buckets],
        "cutoffs": [clock.cutoff for clock in buckets],
        "send_ats": [clock.send_at for clock in buckets],
        "buckets": [bucket.id for bucket in buckets.values()],
    }
    ledger.execute_statement(SQL.store_clocks, columns)


def store_staged(ledger: Ledger) -> int:
    """Return the number of tenants and recipients that were added, changed or removed."""
    ledger.execute_statement(SQL.rewind_sweep_cursor)
    steps = (SQL.store_tenants, SQL.flag_bad_tenants, SQL.remove_tenants, SQL.store_recipients, SQL.remove_recipients)
    changes = sum(map(ledger.execute_statement, steps))
    ledger.execute_statement(SQL.store_bad_rows)
    return changes


def store_subscriptions(ledger: Ledger, catch_up: timedelta) -> None:
    ledger.execute_statement(SQL.store_subscriptions, {"catch_up": catch_up})
    ledger.execute_statement(SQL.analyze_tables)


def mark_synced(ledger: Ledger, digest: str) -> None:
    ledger.execute_statement(SQL.mark_synced, {"digest": digest})


def mark_refused(ledger: Ledger, problem: str) -> None:
    ledger.execute_statement(SQL.mark_refused, {"problem": problem})


def _build_staged_row(row: Tenant | BadRow) -> tuple[Any, ...]:
    if isinstance(row, BadRow):
        return row.tenant_id, row.problem, *[None] * 5, msgspec.json.encode(row.columns).decode(), *[None] * 5
    emails = [recipient.email for recipient in row.recipients]
    return (
        *(row.id, None, row.name, *row.clock, row.locale),
        *(msgspec.json.encode(row.columns).decode(), convert_to_array(row.reports), row.starts_on),
        *(list(map(normalize_address, emails)), emails, [recipient.name for recipient in row.recipients]),
    )
