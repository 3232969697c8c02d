"""The transitions that operators make: resolve, dismiss, replay and resend."""

from datetime import date, timedelta
from typing import Any, Literal, NamedTuple

from daybook.core.effects import Effect
from daybook.core.filters import DeliveryFilter
from daybook.core.keys import Key
from daybook.ledger import effect_queries
from daybook.ledger.ledger_connection import Ledger
from daybook.ledger.statements import Statements
from daybook.settings import Settings

SQL = Statements("recovery", shared=effect_queries.SQL)

# Applies to a filter without dates.
_DEFAULT_LOOKBACK = timedelta(days=35)

type Operation = Literal[
    "replay", "resend", "correct", "resend_original", "resolve_sent", "resolve_resend", "resolve_drop", "dismiss"
]


class _OperationSql(NamedTuple):
    preview_statement: str
    apply_statement: str
    params: dict[str, Any]


def _define_state_change(apply_statement: str, from_state: str, outcome: str) -> _OperationSql:
    return _OperationSql(SQL.preview_state_change, apply_statement, {"from_state": from_state, "outcome": outcome})


_OPERATIONS: dict[Operation, _OperationSql] = {
    "replay": _OperationSql(SQL.preview_replay, SQL.apply_replay, {}),
    "resend": _OperationSql(SQL.preview_resend, SQL.apply_resend, {"corrected": False, "original": False}),
    "correct": _OperationSql(SQL.preview_resend, SQL.apply_resend, {"corrected": True, "original": False}),
    "resend_original": _OperationSql(SQL.preview_resend, SQL.apply_resend, {"corrected": False, "original": True}),
    "resolve_sent": _define_state_change(SQL.apply_resolve_sent, "review", "mark_sent"),
    "resolve_resend": _define_state_change(SQL.apply_resolve_resend, "review", "retry_review"),
    "resolve_drop": _define_state_change(SQL.apply_resolve_drop, "review", "drop"),
    "dismiss": _define_state_change(SQL.apply_dismiss, "failed", "dismiss"),
}


def preview_operation(
    ledger: Ledger, operation: Operation, delivery_filter: DeliveryFilter, settings: Settings, sample_limit: int
) -> Effect:
    """Return the effect that `apply_operation` would have. It writes nothing."""
    params = _build_params(ledger, operation, delivery_filter, settings)
    return effect_queries.fetch_effect(ledger, _OPERATIONS[operation].preview_statement, params, sample_limit)


def apply_operation(
    ledger: Ledger, operation: Operation, delivery_filter: DeliveryFilter, settings: Settings, sample_limit: int
) -> Effect:
    """Call it in a transaction. One statement classifies the deliveries, changes them and returns the effect."""
    ledger.acquire_lock("planning")
    params = _build_params(ledger, operation, delivery_filter, settings)
    return effect_queries.fetch_effect(ledger, _OPERATIONS[operation].apply_statement, params, sample_limit)


def _build_params(
    ledger: Ledger, operation: Operation, delivery_filter: DeliveryFilter, settings: Settings
) -> dict[str, Any]:
    common = {
        "dates": list_filter_dates(ledger, delivery_filter),
        "catch_up": settings.catch_up,
        "starts_on": settings.starts_on,
    }
    return delivery_filter.build_params() | common | _OPERATIONS[operation].params


def list_dates(ledger: Ledger, first: date | None = None, last: date | None = None) -> list[date]:
    """The report dates that have rows, oldest first."""
    return ledger.fetch_column(SQL.list_dates, {"first": first, "last": last})


def list_recent_dates(ledger: Ledger, lookback: timedelta) -> list[date]:
    return ledger.fetch_column(SQL.list_recent_dates, {"lookback": lookback})


def list_filter_dates(ledger: Ledger, delivery_filter: DeliveryFilter) -> list[date]:
    if delivery_filter.first:
        return list_dates(ledger, delivery_filter.first, delivery_filter.last)
    return list_recent_dates(ledger, _DEFAULT_LOOKBACK)


def is_recorded(ledger: Ledger, key: Key) -> bool:
    return bool(ledger.fetch_value(SQL.is_recorded, key._asdict()))


def insert_audit_event(
    ledger: Ledger,
    kind: str,
    detail: str,
    tenant: str | None = None,
    report_type: str | None = None,
    cause: str | None = None,
) -> None:
    """Insert an event that belongs to no single report. The `cause` of a destination's pause is its name."""
    ledger.execute_statement(
        SQL.insert_audit_event, {"kind": kind, "detail": detail, "tenant": tenant, "type": report_type, "cause": cause}
    )
