"""Pauses. A tenant or type of None means all of them."""

from dataclasses import dataclass
from datetime import datetime

from daybook.ledger.ledger_connection import Ledger
from daybook.ledger.statements import Statements

SQL = Statements("pause")


@dataclass(frozen=True)
class Pause:
    """With `drain`, planning stops, but planned deliveries are still sent. With `destination`, planning goes on."""

    tenant_id: str | None
    report_type: str | None
    drain: bool
    actor: str
    reason: str
    at: datetime
    destination: str | None = None

    def is_applicable(self, tenant_id: str, report_type: str, destination: str | None = None) -> bool:
        """Without `destination`, only a pause of the whole report applies."""
        is_in_scope = self.tenant_id in (None, tenant_id) and self.report_type in (None, report_type)
        return is_in_scope and self.destination in (None, destination)


def upsert_pause(
    ledger: Ledger, tenant: str | None, report_type: str | None, drain: bool, destination: str | None = None
) -> bool:
    """Return False, and change nothing, if `drain` is set and the same scope has a full pause."""
    params = {"tenant": tenant, "type": report_type, "drain": drain, "destination": destination}
    return ledger.execute_statement(SQL.upsert_destination_pause if destination else SQL.upsert_pause, params) > 0


def delete_pause(ledger: Ledger, tenant: str | None, report_type: str | None, destination: str | None = None) -> bool:
    params = {"tenant": tenant, "type": report_type, "destination": destination}
    return ledger.execute_statement(SQL.delete_destination_pause if destination else SQL.delete_pause, params) > 0


def list_pauses(ledger: Ledger) -> list[Pause]:
    return ledger.fetch_records(Pause, SQL.list_pauses)


def get_restored_from(ledger: Ledger) -> datetime | None:
    """Set while the ledger is a restored copy whose gap has not been put in review."""
    restored_from: datetime | None = ledger.fetch_value(SQL.get_restored_from)
    return restored_from
