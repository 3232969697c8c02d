"""Pages for manual planning, buckets, pauses, suppressions and the audit log."""

from fastapi import APIRouter
from fastapi.responses import Response

from daybook.core.destinations import EMAIL
from daybook.core.errors import BadInput
from daybook.core.filters import PlanFilter
from daybook.core.keys import Key
from daybook.engine.actions import EffectChanged, apply_plan, preview_plan
from daybook.engine.inspection import overview
from daybook.engine.planner import MAX_UNCONFIRMED_DATES
from daybook.engine.recovery import pause_control, suppression
from daybook.ledger import overview_queries, pause_queries
from daybook.web.console.request_context import OperatorRequest, RequestContext, ViewerRequest
from daybook.web.console.request_params import PAGE_SIZE, RequestParams
from daybook.web.console.template_filters import build_notice_query

router = APIRouter()


@router.get("/plan")
def preview_dates(request: OperatorRequest) -> Response:
    return _render_plan(request)


@router.post("/plan")
def plan_dates(request: OperatorRequest) -> Response:
    params = request.params
    try:
        plan_filter = _parse_short_range(params)
        result = apply_plan(
            request.context,
            plan_filter,
            "console",
            reason=params.get_text("reason"),
            expected_digest=params.get_text("digest"),
        )
    except (EffectChanged, BadInput) as error:
        return _render_plan(request, error)
    notice = build_notice_query("plan", result.effect)
    match plan_filter.list_dates(), plan_filter.tenants, plan_filter.types:
        case [report_date], (tenant,), (report_type,):
            return request.redirect_to_page("report", key=Key(tenant, report_date, report_type), **notice)
    return request.redirect_to_page("missing", **notice)


def _render_plan(request: RequestContext, error: Exception | None = None) -> Response:
    effect = None
    if request.params.get_text("date"):
        try:
            effect = preview_plan(request.context, _parse_short_range(request.params), sample_limit=PAGE_SIZE)
        except BadInput as preview_error:
            error = preview_error
    return request.render_page("plan", error=error, effect=effect)


def _parse_short_range(params: RequestParams) -> PlanFilter:
    plan_filter = params.get_plan_filter()
    if not (plan_filter.first and plan_filter.last):
        raise BadInput("Give a report date.")
    if (plan_filter.last - plan_filter.first).days >= MAX_UNCONFIRMED_DATES:
        raise BadInput(
            f"This page plans up to {MAX_UNCONFIRMED_DATES} dates. For more, trigger the DAG daybook_recover."
        )
    return plan_filter


@router.get("/buckets")
def show_buckets(request: ViewerRequest) -> Response:
    paused_dags = request.host.list_paused_dags()
    statuses = overview.list_bucket_statuses(request.context)
    statuses.sort(key=lambda status: not (status.overdue or status.bucket.id in paused_dags))
    return request.render_page(
        "buckets", statuses=statuses[request.params.get_integer("skip") :], paused_dags=paused_dags
    )


@router.get("/pauses")
def show_pauses(request: ViewerRequest) -> Response:
    return _render_pauses(request)


def _render_pauses(request: RequestContext, error: BadInput | None = None) -> Response:
    pauses = pause_queries.list_pauses(request.context.ledger)[request.params.get_integer("skip") :]
    return request.render_page(
        "pauses", error=error, pauses=pauses, destinations=[EMAIL, *request.context.settings.destinations]
    )


@router.post("/pause")
def submit_pause(request: OperatorRequest) -> Response:
    params = request.params
    scope = params.get_optional("tenant"), params.get_optional("type")
    try:
        is_applied = pause_control.create_pause(
            request.context,
            *scope,
            bool(params.get_text("drain")),
            params.get_text("reason"),
            params.get_optional("destination"),
        )
    except BadInput as error:
        return _render_pauses(request, error)
    return request.redirect_to_page("pauses", done="pause" if is_applied else "pause_stands")


@router.post("/resume")
def submit_resume(request: OperatorRequest) -> Response:
    params = request.params
    is_lifted = pause_control.lift_pause(
        request.context,
        params.get_optional("tenant"),
        params.get_optional("type"),
        params.get_text("reason"),
        params.get_optional("destination"),
    )
    return _redirect_to_origin(request, "pauses", "resume" if is_lifted else "nothing")


@router.get("/suppressions")
def show_suppressions(request: ViewerRequest) -> Response:
    offset = request.params.get_integer("skip")
    try:
        suppressions = suppression.list_suppressions(
            request.context, request.params.get_optional("address"), offset + PAGE_SIZE + 1
        )
    except BadInput as error:
        return request.render_page("suppressions", error=error)
    return request.render_page("suppressions", suppressions=suppressions[offset:])


@router.post("/lift")
def submit_lift(request: OperatorRequest) -> Response:
    params = request.params
    filters = (params.get_optional(name) for name in ("tenant", "type", "cause"))
    is_lifted = suppression.lift_suppressions(
        request.context, params.get_text("address"), params.get_text("reason"), *filters
    )
    return _redirect_to_origin(request, "suppressions", "lift" if is_lifted else "nothing")


def _redirect_to_origin(request: RequestContext, default_page: str, notice: str) -> Response:
    """A form on a report's page carries `key`, and returns to that page."""
    if key := request.params.get_text("key"):
        return request.redirect_to_page("report", key=key, recipient=request.params.get_text("recipient"), done=notice)
    return request.redirect_to_page(default_page, done=notice)


@router.get("/log")
def show_audit_log(request: ViewerRequest) -> Response:
    events = overview_queries.list_audit_events(
        request.context.ledger, PAGE_SIZE + 1, request.params.get_integer("skip")
    )
    return request.render_page("log", events=events)
