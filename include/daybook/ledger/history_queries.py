"""Reading the history of one report or one address."""

from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from daybook.core.filters import DeliveryFilter
from daybook.core.keys import Key
from daybook.ledger import recovery_queries
from daybook.ledger.ledger_connection import Ledger
from daybook.ledger.progress_queries import UNSENT
from daybook.ledger.statements import Statements

SQL = Statements("history", shared=recovery_queries.SQL)

# Display states, the most urgent first. A `bounced` delivery is `sent` in the ledger, with that evidence.
DISPLAY_STATES = [*UNSENT[:2], "bounced", *UNSENT[2:], "sent", "skipped"]
# Postgres 13 searches an array linearly, so a longer page is matched in Python.
_MAX_TOKEN_FILTER = 200
_TOKEN_INDEX = 11


@dataclass(frozen=True)
class ReportRecord:
    """`planned_by`, `run`, `actor` and `reason` are its trigger's, and None if a sweep or a sync planned it."""

    first_date: date
    window_start: datetime
    window_end: datetime
    due_at: datetime
    timezone: str
    bucket: str
    planned_at: datetime
    planned_by: str | None
    run: str | None
    actor: str | None
    reason: str | None


# Not frozen: a report can have 100,000, and a frozen dataclass is several times slower to create.
@dataclass
class DeliveryRecord:
    """`locale` and `columns` are the recipient's current values in the type's own list."""

    recipient: str
    revision: int
    state: str
    cause: str | None
    reason: str | None
    attempts: int
    next_attempt_at: datetime | None
    sent_at: datetime | None
    reply: str | None
    relay_id: str | None
    evidence: str | None
    token: str
    content_hash: str | None
    run: str | None
    destination: str
    corrected: bool
    locale: str | None
    columns: dict[str, Any]


@dataclass(frozen=True)
class Totals:
    """`differing_revisions` are those in which recipients of one variant were sent different content."""

    deliveries: int
    has_several_recipients: bool
    can_resend: bool
    differing_revisions: list[int]


@dataclass(frozen=True)
class LiftedPause:
    actor: str
    reason: str
    lifted_at: datetime


@dataclass
class EventRecord:
    """`actor` and `note` say who acted and why, if a person did."""

    at: datetime
    kind: str
    recipient: str | None = None
    revision: int | None = None
    cause: str | None = None
    detail: str | None = None
    attempt: int | None = None
    run: str | None = None
    actor: str | None = None
    note: str | None = None
    corrected: bool = False


@dataclass(frozen=True)
class SubscriptionRecord:
    listed: bool
    subscribed: bool
    destinations: list[str]


@dataclass(frozen=True)
class Listing:
    """A tenant that lists an address, or did until `removed_at`, and the types that the address gets from it."""

    tenant_id: str
    removed_at: datetime | None
    types: list[str]


def get_report(ledger: Ledger, key: Key) -> ReportRecord | None:
    return ledger.fetch_record(ReportRecord, SQL.get_report, key._asdict())


def fetch_deliveries(
    ledger: Ledger, key: Key, address: str | None, limit: int | None, offset: int = 0, *, latest_first: bool = False
) -> list[DeliveryRecord]:
    """Return the most urgent recipient first. `latest_first` reverses the order of a recipient's revisions."""
    params = key._asdict() | {"address": address, "states": DISPLAY_STATES, "limit": limit, "offset": offset}
    page = ledger.fetch_rows(SQL.fetch_delivery_page, params | {"latest_first": latest_first})
    tokens = [token for token, *_ in page] if len(page) <= _MAX_TOKEN_FILTER else None
    rows = {row[_TOKEN_INDEX]: row for row in ledger.fetch_rows(SQL.fetch_deliveries, params | {"tokens": tokens})}
    return [
        DeliveryRecord(*(*rows[token], corrected, locale, columns or {}))
        for token, corrected, locale, columns in page
        if token in rows
    ]


def fetch_totals(ledger: Ledger, key: Key, address: str | None) -> Totals:
    return ledger.fetch_records(Totals, SQL.fetch_totals, key._asdict() | {"address": address})[0]


def fetch_events(ledger: Ledger, key: Key, address: str | None, limit: int | None) -> list[EventRecord]:
    """Return the last `limit` events, oldest first."""
    rows = ledger.fetch_rows(SQL.fetch_events, key._asdict() | {"address": address, "limit": limit})
    return [EventRecord(*row) for row in rows]


def count_events(ledger: Ledger, key: Key, address: str | None) -> int:
    return int(ledger.fetch_value(SQL.count_events, key._asdict() | {"address": address}))


def has_new_recipient(ledger: Ledger, key: Key) -> bool:
    """Whether the tenant lists an address that has no delivery of this report."""
    return bool(ledger.fetch_value(SQL.has_new_recipient, key._asdict()))


def find_lifted_pause(ledger: Ledger, key: Key, at: datetime) -> LiftedPause | None:
    """Return a pause that covered the report at `at` and has been lifted since."""
    return ledger.fetch_record(LiftedPause, SQL.find_lifted_pause, key._asdict() | {"at": at})


def get_subscription(ledger: Ledger, key: Key) -> SubscriptionRecord:
    return ledger.fetch_records(SubscriptionRecord, SQL.get_subscription, key._asdict())[0]


def list_address_listings(ledger: Ledger, address: str, tenants: tuple[str, ...] | None, limit: int) -> list[Listing]:
    params = DeliveryFilter(tenants=tenants, recipient=address).build_params() | {"limit": limit}
    return ledger.fetch_records(Listing, SQL.list_address_listings, params)


def list_newest_keys(ledger: Ledger, delivery_filter: DeliveryFilter, limit: int) -> list[Key]:
    dates = recovery_queries.list_dates(ledger, delivery_filter.first, delivery_filter.last)[::-1]
    params = delivery_filter.build_params() | {"dates": dates, "limit": limit}
    return [Key(*row) for row in ledger.fetch_rows(SQL.list_newest_keys, params)]
