"""Pausing and resuming mail globally, or for a tenant, report type or destination. None means all of them."""

from daybook.core.errors import BadInput
from daybook.core.filters import DeliveryFilter
from daybook.engine.context import AppContext
from daybook.engine.validation import begin_audited_transaction, validate_filter
from daybook.ledger import claim_queries, pause_queries, recovery_queries
from daybook.ledger.pause_queries import Pause


def create_pause(
    context: AppContext,
    tenant: str | None = None,
    report_type: str | None = None,
    drain: bool = False,
    reason: str | None = None,
    destination: str | None = None,
) -> bool:
    """Stop planning, and sending too unless `drain`. Return False if a full pause of the same scope is kept instead.

    With `destination`, only sending to it stops.
    """
    if drain and destination is not None:
        raise BadInput("A destination cannot be drained: draining stops planning, which all destinations share.")
    _validate_pause_change(context, tenant, report_type, destination, allows_sending=drain)
    with begin_audited_transaction(context, reason):
        if not pause_queries.upsert_pause(context.ledger, tenant, report_type, drain, destination):
            return False
        detail = "Planning is stopped." if drain else "Planning and sending are stopped."
        if destination:
            detail = f"Sending to the destination {destination} is stopped."
        recovery_queries.insert_audit_event(context.ledger, "paused", detail, tenant, report_type, destination)
    return True


def lift_pause(
    context: AppContext,
    tenant: str | None = None,
    report_type: str | None = None,
    reason: str | None = None,
    destination: str | None = None,
) -> bool:
    """Lift the pause of exactly this tenant, type and destination. Return whether there was one."""
    _validate_pause_change(context, tenant, report_type, destination, allows_sending=True)
    with begin_audited_transaction(context, reason):
        if lifted := pause_queries.delete_pause(context.ledger, tenant, report_type, destination):
            detail = f"The pause of the destination {destination} is lifted." if destination else "The pause is lifted."
            recovery_queries.insert_audit_event(context.ledger, "resumed", detail, tenant, report_type, destination)
            claim_queries.requeue_unblocked(context.ledger)
    return lifted


def list_pauses(context: AppContext) -> list[Pause]:
    return pause_queries.list_pauses(context.ledger)


def _validate_pause_change(
    context: AppContext, tenant: str | None, report_type: str | None, destination: str | None, allows_sending: bool
) -> None:
    tenants, types = (None if name is None else (name,) for name in (tenant, report_type))
    validate_filter(context, DeliveryFilter(tenants=tenants, types=types, destination=destination))
    if (
        allows_sending
        and tenant is report_type is destination is None
        and pause_queries.get_restored_from(context.ledger)
    ):
        raise BadInput(
            "The ledger was restored from a backup and would send reports a second time. First run: daybook restored"
        )
