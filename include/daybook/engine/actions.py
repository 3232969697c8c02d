"""An operator's actions. Each has a preview, and either has the previewed effect or is refused.

Whatever can queue mail syncs first, and is refused if the tenant list or a selected type's list cannot be used.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from daybook.core.effects import SAMPLE_LIMIT, Effect, EffectChanged, merge_effects
from daybook.core.errors import BadInput, DaybookError, Unreachable
from daybook.core.filters import DeliveryFilter, PlanFilter
from daybook.engine.context import AppContext
from daybook.engine.planner import PlanResult, plan_request, preview_request
from daybook.engine.sync import sync_ledger
from daybook.engine.validation import begin_audited_transaction, require_text, validate_filter, validate_reason
from daybook.ledger import effect_queries, recipient_list_queries, recovery_queries
from daybook.ledger.recovery_queries import Operation

__all__ = [
    "DeliveryFilter",
    "EffectChanged",
    "Operation",
    "TenantListError",
    "apply_plan",
    "apply_recovery",
    "preview_plan",
    "preview_recovery",
    "require_current_tenants",
    "sync_temporarily",
]

_RESEND_OPERATIONS = ("resend", "correct", "resend_original")
_MAIL_OPERATIONS = ("replay", *_RESEND_OPERATIONS, "resolve_resend")


class TenantListError(BadInput):
    """The tenant list cannot be used, so the stored copy may name recipients who were removed."""


def preview_plan(
    context: AppContext, selection: PlanFilter, *, sample_limit: int = SAMPLE_LIMIT, with_backlog: bool = False
) -> Effect:
    """Return the effect that `apply_plan` would have. It writes nothing.

    `with_backlog` adds the due deliveries of other dates, for a caller that sends them too.
    """
    with sync_temporarily(context, selection.types):
        effect = preview_request(context, selection, sample_limit)
        if with_backlog:
            return effect.replace_due(
                effect_queries.preview_backlog(context.ledger, selection, sample_limit), sample_limit
            )
        return effect


def apply_plan(
    context: AppContext,
    selection: PlanFilter,
    source: str,
    *,
    reason: str | None = None,
    confirmed: bool = False,
    expected_digest: str | None = None,
    sample_limit: int = SAMPLE_LIMIT,
    with_backlog: bool = False,
) -> PlanResult:
    """Plan the selection. Raises EffectChanged, and plans nothing, if the digest is not `expected_digest`."""
    require_current_tenants(context, selection.types)
    require_text([*(selection.tenants or ()), *(selection.types or ())])
    backlog = effect_queries.preview_backlog(context.ledger, selection, sample_limit) if with_backlog else None
    result = plan_request(
        context,
        selection,
        source,
        reason=reason,
        confirmed=confirmed,
        expected_digest=expected_digest,
        sample_limit=sample_limit,
    )
    return result if backlog is None else PlanResult(result.plan, result.effect.replace_due(backlog, sample_limit))


def preview_recovery(
    context: AppContext, operation: Operation, filters: Sequence[DeliveryFilter], *, sample_limit: int = SAMPLE_LIMIT
) -> Effect:
    """Return the effect that `apply_recovery` would have. It writes nothing."""
    with sync_temporarily(context, _list_types(filters)) if operation in _MAIL_OPERATIONS else nullcontext():
        effects = (
            recovery_queries.preview_operation(
                context.ledger, operation, delivery_filter, context.settings, sample_limit
            )
            for delivery_filter in _validate_filters(context, operation, filters)
        )
        return merge_effects(effects, sample_limit)


def apply_recovery(
    context: AppContext,
    operation: Operation,
    filters: Sequence[DeliveryFilter],
    reason: str,
    *,
    expected_digest: str | None = None,
    sample_limit: int = SAMPLE_LIMIT,
) -> Effect:
    """Change disjoint `filters` in one transaction. It only queues: a sweep or a run sends.

    Raises EffectChanged, and changes nothing, if the digest is not `expected_digest`.
    """
    validate_reason(reason)
    if operation in _MAIL_OPERATIONS:
        require_current_tenants(context, _list_types(filters))
    with begin_audited_transaction(context, reason):
        effects = (
            recovery_queries.apply_operation(context.ledger, operation, delivery_filter, context.settings, sample_limit)
            for delivery_filter in _validate_filters(context, operation, filters)
        )
        effect = merge_effects(effects, sample_limit)
        effect.require_digest(expected_digest)
    return effect


def require_current_tenants(context: AppContext, types: Sequence[str] | None = None) -> None:
    """Sync. Raises TenantListError, or Unreachable if the list's database is down.

    The own recipient lists of `types`, or of all types if it is None, must be usable too.
    """
    context.ledger.get_current_time()  # An error of the ledger is not one of the tenant list.
    try:
        sync_ledger(context)
    except DaybookError as error:
        error_type = Unreachable if isinstance(error, Unreachable) else TenantListError
        raise error_type(
            f"Nothing was queued: the tenant list cannot be used, so a removed recipient could get mail. {error}"
        ) from None
    for stored in recipient_list_queries.get_lists(context.ledger).values():
        if stored.problem and (types is None or stored.report_type in types):
            raise TenantListError(
                f"Nothing was queued: the recipients of {stored.report_type} cannot be used, so a removed recipient "
                f"could get mail. {stored.problem}"
            )


@contextmanager
def sync_temporarily(context: AppContext, types: Sequence[str] | None = None) -> Iterator[None]:
    """Sync in a transaction that is rolled back when the block ends."""
    with context.ledger.begin_transaction(rollback=True, scans=True):
        require_current_tenants(context, types)
        yield


def _list_types(filters: Sequence[DeliveryFilter]) -> list[str] | None:
    """Return the types that `filters` name, or None if one of them matches every type."""
    if any(delivery_filter.types is None for delivery_filter in filters):
        return None
    return [name for delivery_filter in filters for name in delivery_filter.types or ()]


def _validate_filters(
    context: AppContext, operation: Operation, filters: Sequence[DeliveryFilter]
) -> list[DeliveryFilter]:
    if DeliveryFilter() in filters:
        raise BadInput("Name a key, or at least one of --date, --tenant, --report, --recipient and --destination.")
    if operation == "resend_original" and context.settings.archive is None:
        raise BadInput("--original needs `archive` in daybook.yaml, since only the archive has what was sent.")
    validated = list(dict.fromkeys(validate_filter(context, delivery_filter) for delivery_filter in filters))
    for delivery_filter in validated:
        if delivery_filter.key and not recovery_queries.is_recorded(context.ledger, delivery_filter.key):
            raise BadInput(
                f"{delivery_filter.key} is not in the ledger. To see why: daybook explain {delivery_filter.key}"
            )
        if operation in _RESEND_OPERATIONS and delivery_filter.first is None:
            raise BadInput("A resend needs a key or a date, or it would repeat the whole history.")
    return validated
