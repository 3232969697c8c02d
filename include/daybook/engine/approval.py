"""An operator's decision on held reports. It has a preview, and either has the previewed effect or is refused."""

from dataclasses import replace

from daybook.core.content import Content
from daybook.core.content_codec import decode_content
from daybook.core.decisions import Decision, DecisionChangedError, DecisionEffect, HeldReport
from daybook.core.errors import BadInput
from daybook.engine.context import AppContext
from daybook.engine.validation import begin_audited_transaction, validate_filter
from daybook.ledger import approval_queries, recovery_queries
from daybook.ledger.approval_queries import HeldFilter

__all__ = [
    "HeldFilter",
    "apply_decision",
    "count_held_reports",
    "list_held_reports",
    "load_held_content",
    "preview_decision",
]


def list_held_reports(
    context: AppContext, held_filter: HeldFilter, limit: int | None = None, offset: int = 0
) -> list[HeldReport]:
    return approval_queries.list_held_reports(context.ledger, _validate_filter(context, held_filter), limit, offset)


def count_held_reports(context: AppContext, held_filter: HeldFilter) -> int:
    return approval_queries.count_held_reports(context.ledger, _validate_filter(context, held_filter))


def load_held_content(context: AppContext, report: HeldReport) -> Content | None:
    """Return None if a check or an anomaly holds `report`, or if its content was deleted since it was listed."""
    data = approval_queries.load_held_content(context.ledger, report) if report.content_hash else None
    return None if data is None else decode_content(data)


def preview_decision(context: AppContext, decision: Decision, held_filter: HeldFilter) -> DecisionEffect:
    """Return the effect that `apply_decision` would have. It writes nothing."""
    held_filter = _validate_filter(context, held_filter)
    if decision == "rerender":
        held_filter = replace(held_filter, subjects=tuple(name for name in held_filter.subjects if name != "anomaly"))
    reports = approval_queries.list_held_reports(context.ledger, held_filter)
    if held_filter.held_ids is not None:
        return DecisionEffect(decision, reports)
    covers_dates = decision == "approve" and held_filter.tenants is None and held_filter.recipient is None
    whole_dates = {
        (item.report_date, item.report_type) for item in reports if covers_dates and item.subject == "anomaly"
    }
    expired_keys = approval_queries.list_expired_keys(context.ledger, held_filter)
    return DecisionEffect(decision, reports, sorted(whole_dates), expired_keys)


def apply_decision(
    context: AppContext, decision: Decision, held_filter: HeldFilter, reason: str, expected_digest: str | None = None
) -> DecisionEffect:
    """It only queues: a sweep or a run sends.

    Raises DecisionChangedError, and changes nothing, if the digest is not `expected_digest`.
    """
    with begin_audited_transaction(context, reason):
        context.ledger.acquire_lock("approval")
        effect = preview_decision(context, decision, held_filter)
        if expected_digest not in (None, effect.digest):
            raise DecisionChangedError
        if effect.reports:
            approval_queries.apply_decision(context.ledger, effect, held_filter, context.settings.catch_up)
    return effect


def _validate_filter(context: AppContext, held_filter: HeldFilter) -> HeldFilter:
    validated = validate_filter(context, held_filter)
    if validated.key and not recovery_queries.is_recorded(context.ledger, validated.key):
        raise BadInput(f"{validated.key} is not in the ledger. To see why: daybook explain {validated.key}")
    return replace(held_filter, first=validated.first, last=validated.last, recipient=validated.recipient)
