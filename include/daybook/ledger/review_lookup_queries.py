"""The schedule on which the sweep asks a relay about the deliveries in `review`."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from daybook.ledger.ledger_connection import Ledger
from daybook.ledger.statements import Statements
from daybook.ledger.suppression_queries import FORGOTTEN

SQL = Statements("review_lookup")

# Shorter than the interval between sweeps, so that the second lookup is in the next one.
_MIN_DELAY = timedelta(minutes=4)
_MAX_DELAY = timedelta(hours=6)
_MAX_AGE = timedelta(days=7)


@dataclass(frozen=True, slots=True)
class DueReview:
    """`sending_at` is the start of the attempt whose outcome is unknown."""

    token: str
    email: str
    sending_at: datetime


def list_due_reviews(ledger: Ledger, relay: str, limit: int) -> list[DueReview]:
    """`relay` is a value of `delivery.relay`. The review that has been due longest comes first."""
    params = {"relay": relay, "limit": limit, "max_age": _MAX_AGE, "forgotten": FORGOTTEN}
    return ledger.fetch_records(DueReview, SQL.list_due_reviews, params)


def postpone_lookup(ledger: Ledger, review: DueReview) -> None:
    params = {"token": review.token, "sending_at": review.sending_at, "min_delay": _MIN_DELAY, "max_delay": _MAX_DELAY}
    ledger.execute_statement(SQL.postpone_lookup, params)


def postpone_relay(ledger: Ledger, relay: str, delay: timedelta) -> None:
    ledger.execute_statement(SQL.postpone_relay, {"relay": relay, "delay": delay})


def delete_unused_lookups(ledger: Ledger) -> None:
    ledger.execute_statement(SQL.delete_unused_lookups, {"max_age": _MAX_AGE})
