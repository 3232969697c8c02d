"""Approval: workers' requests, the queue of held reports, and operators' decisions."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple
from uuid import UUID

from daybook.core.decisions import Decision, DecisionChangedError, DecisionEffect, HeldReport, Subject
from daybook.core.filters import DeliveryFilter
from daybook.core.keys import Key
from daybook.ledger.claim_queries import ClaimedReport, Lease
from daybook.ledger.ledger_connection import Ledger
from daybook.ledger.statements import Statements

SQL = Statements("approval")

_APPLY_STATEMENTS: dict[Decision, tuple[str, str]] = {
    "approve": (SQL.apply_approve, "approved"),
    "reject": (SQL.apply_reject, "rejected"),
    "rerender": (SQL.apply_rerender, "rerendered"),
}


@dataclass(frozen=True)
class HeldFilter(DeliveryFilter):
    """`held_ids` are ids of `HeldReport`. `recipient` selects what it waits for, with all the deliveries."""

    held_ids: tuple[UUID, ...] | None = None
    subjects: tuple[Subject, ...] = ("content", "check", "anomaly")

    def build_params(self) -> dict[str, Any]:
        held_ids = None if self.held_ids is None else list(self.held_ids)
        return super().build_params() | {"held_ids": held_ids, "subjects": list(self.subjects)}


class ApprovalRequest(NamedTuple):
    """`data` is the encoded content. If `is_stored`, it was loaded from the ledger, and is not stored again."""

    report: ClaimedReport
    variant: str
    delivery_ids: list[str]
    content_hash: bytes
    data: bytes
    is_stored: bool


def request_approvals(lease: Lease, requests: Sequence[ApprovalRequest]) -> list[str | None]:
    """Store each content, and return the decision on it: `pending`, `approved` or `rejected`.

    None means that the ledger has other content for the variant, or that the request has to be repeated.
    """
    with lease.ledger.begin_transaction():
        return [lease.ledger.fetch_value(SQL.request_approval, _build_request_params(lease, item)) for item in requests]


def _build_request_params(lease: Lease, request: ApprovalRequest) -> dict[str, Any]:
    return request.report.key._asdict() | {
        "revision": request.report.revision,
        "variant": request.variant,
        "worker": lease.worker,
        "delivery_ids": request.delivery_ids,
        "content_hash": request.content_hash,
        "storage_hash": hashlib.sha256(request.data).digest(),
        "data": None if request.is_stored else request.data,
    }


def is_check_overridden(ledger: Ledger, report: ClaimedReport, failure: str) -> bool:
    params = report.key._asdict() | {"revision": report.revision, "failure": failure}
    return bool(ledger.fetch_value(SQL.is_check_overridden, params))


def count_held_reports(ledger: Ledger, held_filter: HeldFilter) -> int:
    with ledger.begin_transaction():
        return int(ledger.fetch_value(SQL.count_held_reports, held_filter.build_params()))


def list_held_reports(
    ledger: Ledger, held_filter: HeldFilter, limit: int | None = None, offset: int = 0
) -> list[HeldReport]:
    """The oldest report date comes first."""
    params = held_filter.build_params() | {"limit": limit, "offset": offset}
    with ledger.begin_transaction():
        return ledger.fetch_records(HeldReport, SQL.list_held_reports, params)


def list_expired_keys(ledger: Ledger, held_filter: HeldFilter) -> Sequence[Key]:
    """Return the reports that expired while they awaited approval. Without dates, those of the last 35 days."""
    with ledger.begin_transaction():
        return ledger.fetch_records(Key, SQL.list_expired_keys, held_filter.build_params())


def load_held_content(ledger: Ledger, report: HeldReport) -> bytes | None:
    """Return None unless the stored content is the one that `report` names."""
    params = {"revision": report.revision, "variant": report.variant, "content_hash": report.content_hash}
    return next(iter(ledger.fetch_column(SQL.load_held_content, report.key._asdict() | params)), None)


def find_sent_hash(ledger: Ledger, key: Key, variant: str) -> bytes | None:
    return next(iter(ledger.fetch_column(SQL.find_sent_hash, key._asdict() | {"variant": variant})), None)


def apply_decision(ledger: Ledger, effect: DecisionEffect, held_filter: HeldFilter, catch_up: timedelta) -> None:
    """Call it in a transaction. Raises DecisionChangedError if a delivery of `effect` no longer waits for it."""
    statement, event_kind = _APPLY_STATEMENTS[effect.decision]
    params = held_filter.build_params() | {
        "held_ids": [report.id for report in effect.reports],
        "whole_dates": [report_date for report_date, _ in effect.whole_dates],
        "whole_types": [report_type for _, report_type in effect.whole_dates],
        "event_kind": event_kind,
        "catch_up": catch_up,
    }
    ledger.execute_statement(SQL.lock_contents, params)
    if ledger.fetch_value(statement, params) != effect.change_count:
        raise DecisionChangedError
