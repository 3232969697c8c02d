"""Recovery actions in two steps: GET previews the effect, and POST applies it."""

from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter
from fastapi.responses import Response

from daybook.core.effects import Effect
from daybook.core.errors import BadInput
from daybook.core.filters import DeliveryFilter
from daybook.core.formatting import format_suggestion, quote_value
from daybook.engine.actions import EffectChanged, Operation, apply_recovery, preview_recovery
from daybook.ledger import queue_queries
from daybook.web.console.queue_pages import parse_queue_filter
from daybook.web.console.request_context import OperatorRequest, RequestContext
from daybook.web.console.request_params import PAGE_SIZE
from daybook.web.console.template_filters import build_notice_query

router = APIRouter()


@dataclass(frozen=True)
class Action:
    """`queue` is the state whose page offers it as a bulk action. `may_duplicate` adds a warning."""

    title: str
    description: str
    operation: Operation
    queue: str | None = None
    may_duplicate: bool = False


ACTIONS = {
    "sent": Action(
        "Mark as sent",
        "Nothing is sent. Choose this when a log, the recipient or the destination confirms that the message arrived.",
        "resolve_sent",
        "review",
    ),
    "again": Action(
        "Resend",
        "If the relay or destination did accept the first message, it arrives twice. Look in its log first.",
        "resolve_resend",
        "review",
        may_duplicate=True,
    ),
    "drop": Action(
        "Drop",
        "Nothing is sent, and the delivery counts as skipped. The report may never arrive.",
        "resolve_drop",
        "review",
    ),
    "replay": Action(
        "Replay",
        "This cannot cause a duplicate. A failed revision is retried as it was, so a correction stays a correction.",
        "replay",
        "failed",
    ),
    "dismiss": Action(
        "Dismiss",
        "Nothing is sent. The delivery leaves the dead letters and counts as skipped.",
        "dismiss",
        "failed",
    ),
    "resend": Action(
        "Send a second copy",
        "Recipients and destinations that have this report get it again, made from today's data.",
        "resend",
        may_duplicate=True,
    ),
    "correct": Action(
        "Send a correction",
        "Recipients and destinations that have it get it again, made from today's data and marked as corrected.",
        "correct",
        may_duplicate=True,
    ),
}


@dataclass(frozen=True)
class ActionScope:
    """The deliveries that an action applies to. `return_page` and `query` identify the originating page."""

    filters: list[DeliveryFilter]
    return_page: str
    query: dict[str, Any]


@router.get("/act")
def preview_action(request: OperatorRequest) -> Response:
    action = _parse_action(request)
    return _render_confirmation(request, action, _parse_scope(request, action))


@router.post("/act")
def apply_action(request: OperatorRequest) -> Response:
    action, params = _parse_action(request), request.params
    scope = _parse_scope(request, action)
    reason, digest = params.get_text("reason"), params.get_text("digest")
    try:
        effect = apply_recovery(request.context, action.operation, scope.filters, reason, expected_digest=digest)
    except (EffectChanged, BadInput) as error:
        return _render_confirmation(request, action, scope, error)
    notice = build_notice_query(params.get_text("action"), effect)
    return request.redirect_to_page(scope.return_page, **scope.query, **notice)


def _render_confirmation(
    request: RequestContext, action: Action, scope: ActionScope, error: Exception | None = None
) -> Response:
    effect: Effect | None = None
    try:
        effect = preview_recovery(request.context, action.operation, scope.filters, sample_limit=PAGE_SIZE)
    except BadInput as preview_error:
        error = preview_error
    return request.render_page("action", error=error, action=action, scope=scope, effect=effect)


def _parse_action(request: RequestContext) -> Action:
    name = request.params.get_text("action")
    if name not in ACTIONS:
        raise BadInput(f"There is no action {quote_value(name)}. {format_suggestion(name, ACTIONS)}")
    return ACTIONS[name]


def _parse_scope(request: RequestContext, action: Action) -> ActionScope:
    context, params = request.context, request.params
    if params.get_text("key") or action.queue is None:
        key = params.get_key()
        return ActionScope(
            [DeliveryFilter.build_from_key(key, params.get_optional("recipient"))], "report", {"key": key}
        )
    queue_filter = parse_queue_filter(action.queue, params)
    query = {"date": queue_filter.first, "tenant": params.get_optional("tenant"), "type": params.get_optional("type")}
    if params.get_text("all"):
        summary = queue_queries.summarize_queue(context.ledger, queue_filter)
        delivery_filter = DeliveryFilter(
            queue_filter.first, queue_filter.last, queue_filter.tenants, tuple(summary.types)
        )
        return ActionScope([delivery_filter] if summary.total else [], action.queue, query)
    entries = queue_queries.get_queue_entries(context.ledger, params.get_ids("pick"))
    return ActionScope(
        [DeliveryFilter.build_from_key(entry.key, entry.recipient) for entry in entries], action.queue, query
    )
