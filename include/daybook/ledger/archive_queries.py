"""What the ledger knows about the archive: which content was sent, which must stay, and which must be deleted."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from daybook.core.keys import Key
from daybook.ledger import recovery_queries
from daybook.ledger.ledger_connection import Ledger
from daybook.ledger.statements import Statements
from daybook.ledger.suppression_queries import FORGOTTEN

SQL = Statements("archive")
_MAX_LISTED_RECIPIENTS = 5


@dataclass(frozen=True)
class SentContent:
    """One content of one revision. Without `is_confirmed`, its outcome is unknown. `recipients` are the first few."""

    revision: int
    variant: str
    content_hash: bytes
    is_corrected: bool
    is_confirmed: bool
    sent_at: datetime
    recipient_count: int
    recipients: list[str]


@dataclass(frozen=True)
class _KeyedRow:
    tenant_id: str
    report_date: date
    report_type: str

    @property
    def key(self) -> Key:
        return Key(self.tenant_id, self.report_date, self.report_type)


@dataclass(frozen=True)
class LinkTarget(_KeyedRow):
    locale: str | None


@dataclass(frozen=True)
class PersonReport(_KeyedRow):
    """`own_hashes` are the person's. `shared_hashes` and `has_waiting_deliveries` describe the other recipients."""

    is_recipient: bool
    has_waiting_deliveries: bool
    own_hashes: list[bytes]
    shared_hashes: list[bytes]


def list_sent_contents(ledger: Ledger, key: Key, address: str | None = None) -> list[SentContent]:
    params = key._asdict() | {"address": address, "limit": _MAX_LISTED_RECIPIENTS}
    with ledger.begin_transaction():
        return ledger.fetch_records(SentContent, SQL.list_sent_contents, params)


def find_link_target(ledger: Ledger, token: str) -> LinkTarget | None:
    """Return None if the delivery was pruned, or its recipient was forgotten."""
    return ledger.fetch_record(LinkTarget, SQL.find_link_target, {"token": token, "forgotten": FORGOTTEN})


def pin_object(ledger: Ledger, path: str, lifetime: timedelta) -> None:
    ledger.execute_statement(SQL.pin_object, {"path": path, "lifetime": lifetime})


def list_pinned_paths(ledger: Ledger) -> set[str]:
    """Also deletes the expired pins."""
    return set(ledger.fetch_column(SQL.list_pinned_paths))


def list_waiting_keys(ledger: Ledger, day: date) -> list[Key]:
    with ledger.begin_transaction():
        return ledger.fetch_records(Key, SQL.list_waiting_keys, {"day": day})


def list_recorded_keys(ledger: Ledger, day: date) -> list[Key]:
    with ledger.begin_transaction():
        return ledger.fetch_records(Key, SQL.list_recorded_keys, {"day": day})


def list_person_reports(ledger: Ledger, tenants: Sequence[str], address: str) -> list[PersonReport]:
    with ledger.begin_transaction():
        dates = recovery_queries.list_dates(ledger)
        params = {"tenants": list(tenants), "dates": dates, "address": address, "forgotten": FORGOTTEN}
        return ledger.fetch_records(PersonReport, SQL.list_person_reports, params)


def insert_deletions(ledger: Ledger, prefixes: Sequence[str]) -> None:
    ledger.execute_statement(SQL.insert_deletions, {"prefixes": list(prefixes)})


def list_deletions(ledger: Ledger) -> list[str]:
    return ledger.fetch_column(SQL.list_deletions)


def finish_deletions(ledger: Ledger, prefixes: Sequence[str]) -> None:
    ledger.execute_statement(SQL.finish_deletions, {"prefixes": list(prefixes)})
