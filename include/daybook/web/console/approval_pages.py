"""The Approvals queue, a held report's stored content, and decisions: GET previews the effect, and POST applies it."""

from dataclasses import replace
from typing import NamedTuple

from fastapi import APIRouter, HTTPException
from fastapi.responses import Response

from daybook.core.content import Content
from daybook.core.decisions import Decision, DecisionChangedError, DecisionEffect, HeldReport
from daybook.core.errors import BadInput
from daybook.core.formatting import format_suggestion, quote_value
from daybook.engine import approval
from daybook.engine.approval import HeldFilter
from daybook.engine.authoring.report_preview import build_browser_html
from daybook.engine.inspection.held_reports import HeldEntry, describe_held_reports
from daybook.web.console.preview_slots import try_preview_slot
from daybook.web.console.request_context import OperatorRequest, RequestContext, ViewerRequest
from daybook.web.console.request_params import PAGE_SIZE, RequestParams
from daybook.web.file_download import build_download_response

router = APIRouter()

# How long a page keeps starting queries for the last period's figures.
_COMPARISON_SECONDS = 3.0


class DecisionText(NamedTuple):
    title: str
    description: str


DECISIONS: dict[Decision, DecisionText] = {
    "approve": DecisionText("Approve", "The next sweep sends these, unless something else holds them."),
    "reject": DecisionText("Reject", "Nothing is sent, and the deliveries count as skipped. A resend starts over."),
    "rerender": DecisionText("Render again", "The next sweep renders these from the data as it is then."),
}


@router.get("/approvals")
def show_approvals(request: ViewerRequest) -> Response:
    context, offset = request.context, request.params.get_integer("skip")
    try:
        held_filter = _parse_filter(request.params)
        total = approval.count_held_reports(context, held_filter)
    except BadInput as error:
        return request.render_page("approvals", error=error, reports=None)
    reports = approval.list_held_reports(context, held_filter, PAGE_SIZE + 1, offset)
    entries = _describe_reports(request, reports[:PAGE_SIZE])
    return request.render_page("approvals", total=total, reports=reports, entries=entries, decisions=DECISIONS)


@router.get("/approval")
def show_held_content(request: OperatorRequest) -> Response:
    report, content = _load_content(request)
    [entry] = _describe_reports(request, [report])
    html = build_browser_html(content)
    return request.render_page(
        "approval", embeds_email=True, entry=entry, content=content, html=html, decisions=DECISIONS
    )


@router.get("/approval-file")
def download_held_attachment(request: OperatorRequest) -> Response:
    attachments, index = _load_content(request)[1].attachments, request.params.get_integer("index")
    if index >= len(attachments):
        raise HTTPException(404, f"This report has no attachment with index {index}.")
    return build_download_response(attachments[index])


@router.get("/decide")
def preview_decision(request: OperatorRequest) -> Response:
    return _render_confirmation(request)


@router.post("/decide")
def apply_decision(request: OperatorRequest) -> Response:
    params = request.params
    decision, reason, digest = _parse_decision(params), params.get_text("reason"), params.get_text("digest")
    try:
        effect = approval.apply_decision(request.context, decision, _parse_scope(params), reason, digest)
    except (DecisionChangedError, BadInput) as error:
        return _render_confirmation(request, error)
    page, query = _get_return_page(params)
    notice = "nothing" if not effect.reports else "blocked" if effect.blocked_count else decision
    return request.redirect_to_page(page, **query, done=notice, count=effect.change_count)


def _describe_reports(request: RequestContext, reports: list[HeldReport]) -> list[HeldEntry]:
    """Figures are report contents, so a user who may not preview gets none."""
    if not request.user.may_act:
        return [HeldEntry(report) for report in reports]
    with try_preview_slot() as has_slot:
        return describe_held_reports(request.context, reports, _COMPARISON_SECONDS if has_slot else 0)


def _load_content(request: RequestContext) -> tuple[HeldReport, Content]:
    params = request.params
    held_filter = replace(HeldFilter.build_from_key(params.get_key()), held_ids=tuple(params.get_ids("pick")))
    for report in approval.list_held_reports(request.context, held_filter, limit=1):
        if content := approval.load_held_content(request.context, report):
            return report, content
    raise HTTPException(404, "This content no longer awaits approval. It was decided, rendered again or has expired.")


def _render_confirmation(request: RequestContext, error: Exception | None = None) -> Response:
    decision, effect = _parse_decision(request.params), None
    try:
        effect = approval.preview_decision(request.context, decision, _parse_scope(request.params))
    except BadInput as preview_error:
        error = preview_error
    page, query = _get_return_page(request.params)
    return request.render_page(
        "decision",
        error=error,
        text=DECISIONS[decision],
        effect=effect or DecisionEffect(decision),
        return_page=page,
        return_query=query,
    )


def _parse_decision(params: RequestParams) -> Decision:
    name = params.get_text("decision")
    for decision in DECISIONS:
        if decision == name:
            return decision
    raise BadInput(f"There is no decision {quote_value(name)}. {format_suggestion(name, DECISIONS)}")


def _parse_filter(params: RequestParams) -> HeldFilter:
    if params.get_text("key"):
        return HeldFilter.build_from_key(params.get_key(), params.get_optional("recipient"))
    report_date = params.get_date("date")
    return HeldFilter(report_date, report_date, params.get_filter("tenant"), params.get_filter("type"))


def _parse_scope(params: RequestParams) -> HeldFilter:
    """Without `all`, only the picked reports are selected."""
    held_filter = _parse_filter(params)
    return held_filter if params.get_text("all") else replace(held_filter, held_ids=tuple(params.get_ids("pick")))


def _get_return_page(params: RequestParams) -> tuple[str, dict[str, str]]:
    if params.get_text("key"):
        return "report", {"key": params.get_text("key")}
    return "approvals", {name: params.get_text(name) for name in ("date", "tenant", "type")}
