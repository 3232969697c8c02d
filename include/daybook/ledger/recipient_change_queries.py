"""Adjusting the deliveries of planned reports to the current recipients, until their `catch_up` ends."""

from datetime import timedelta

from daybook.ledger.ledger_connection import Ledger
from daybook.ledger.statements import Statements
from daybook.ledger.suppression_queries import FORGOTTEN

SQL = Statements("recipient_change")


def add_returning_recipients(ledger: Ledger, catch_up: timedelta) -> None:
    """Queue the reports that were planned while a staged recipient was unlisted. Call it before `store_staged`."""
    ledger.execute_statement(SQL.add_returning_recipients, {"catch_up": catch_up})


def add_returning_type_recipients(ledger: Ledger, report_type: str, catch_up: timedelta) -> None:
    """Like `add_returning_recipients`, for the staged rows of a type's own list."""
    ledger.execute_statement(SQL.add_returning_type_recipients, {"type": report_type, "catch_up": catch_up})


def add_returning_destinations(ledger: Ledger, catch_up: timedelta) -> None:
    """Queue the reports that were planned while their type did not list a destination that it lists again."""
    ledger.execute_statement(SQL.add_returning_destinations, {"catch_up": catch_up})


def update_deliveries(ledger: Ledger, *, list_changed: bool) -> None:
    """Requeue what was skipped as `gone` and is listed again, and give unsent reports to replacement recipients."""
    for statement in (SQL.requeue_relisted, SQL.add_replacement_recipients):
        ledger.execute_statement(statement, {"list_changed": list_changed, "forgotten": FORGOTTEN})
