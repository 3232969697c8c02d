"""Reading the ledger's copy of the tenants and report types."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import NamedTuple

from daybook.core.scheduling.buckets import Bucket
from daybook.core.scheduling.calendars import Schedule
from daybook.core.scheduling.periods import Clock
from daybook.ledger.ledger_connection import Ledger
from daybook.ledger.statements import Statements

SQL = Statements("tenant")


@dataclass(frozen=True)
class ControlRow:
    tenants_digest: str | None
    synced_at: datetime | None
    sync_problem: str | None
    swept_at: datetime | None
    accounted_through: datetime | None
    pruned_before: date | None
    secret: str = field(repr=False)


class StoredClock(NamedTuple):
    id: int
    clock: Clock
    bucket: str


def get_control_row(ledger: Ledger) -> ControlRow:
    return ledger.fetch_records(ControlRow, SQL.get_control_row)[0]


def list_clocks(ledger: Ledger, tenants: Sequence[str] | None = None) -> list[StoredClock]:
    """The clocks of these tenants, or of all that are listed."""
    with ledger.begin_transaction():
        rows = ledger.fetch_rows(SQL.list_clocks, {"tenants": convert_to_array(tenants)})
    return [StoredClock(id_, Clock(zone, cutoff, send_at), bucket) for id_, zone, cutoff, send_at, bucket in rows]


def list_buckets(ledger: Ledger) -> dict[Bucket, datetime]:
    """Return every bucket ever stored, with its creation time. One without tenants has no zones."""
    rows = ledger.fetch_rows(SQL.list_buckets)
    return {Bucket(id_, zone, at, lag, tuple(zones)): created_at for id_, zone, at, lag, zones, created_at in rows}


def get_schedules(ledger: Ledger) -> dict[str, Schedule | None]:
    """None for a type whose report.yaml has never been readable."""
    return dict(ledger.fetch_rows(SQL.get_schedules))


def get_type_names(ledger: Ledger) -> list[str]:
    """Every report type that was ever synced, including missing and retired ones."""
    return ledger.fetch_column(SQL.get_type_names)


def list_destination_names(ledger: Ledger) -> list[str]:
    """Every destination that a report type lists or has listed, or that is paused."""
    return ledger.fetch_column(SQL.list_destination_names)


def get_deployment_problems(ledger: Ledger) -> list[str]:
    """The subset of `list_sync_problems` that blocks whole report types: a restored ledger and missing directories."""
    return ledger.fetch_column(SQL.get_deployment_problems, {"types": None})


def find_unknown_tenants(ledger: Ledger, tenants: Sequence[str], *, include_removed: bool = False) -> list[str]:
    """With `include_removed`, a tenant that is no longer listed counts as known."""
    return ledger.fetch_column(SQL.find_unknown_tenants, {"tenants": list(tenants), "include_removed": include_removed})


def fetch_tenant_ids(conninfo: str) -> list[str]:
    """Return the ids of the listed tenants. It opens its own connection, so any thread can call it."""
    with closing(Ledger(conninfo)) as ledger:
        return ledger.fetch_column(SQL.fetch_tenant_ids)


def list_sync_problems(
    ledger: Ledger, tenants: Sequence[str] | None = None, types: Sequence[str] | None = None, bucket: str | None = None
) -> list[str]:
    """Return the errors of the last sync: for the whole tenant list, for report types and for rows."""
    params = {"tenants": convert_to_array(tenants), "types": convert_to_array(types), "bucket": bucket}
    return ledger.fetch_column(SQL.list_sync_problems, params)


def count_listed(ledger: Ledger) -> tuple[int, int]:
    """How many tenants and recipients are listed."""
    [(tenants, recipients)] = ledger.fetch_rows(SQL.count_listed)
    return tenants, recipients


def convert_to_array(values: Sequence[str] | None) -> list[str] | None:
    return None if values is None else list(values)
