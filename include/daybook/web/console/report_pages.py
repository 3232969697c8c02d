"""One report: its history and its rendered preview."""

from fastapi import APIRouter, HTTPException
from fastapi.responses import Response

from daybook.engine.authoring.report_preview import build_browser_html
from daybook.engine.inspection import lookup
from daybook.engine.inspection.explain import explain_report
from daybook.ledger import archive_queries
from daybook.reports.model import ReportError
from daybook.web.console.preview_slots import try_preview_slot
from daybook.web.console.request_context import OperatorRequest, ViewerRequest
from daybook.web.console.request_params import PAGE_SIZE

router = APIRouter()

_MAX_EVENTS = 200


@router.get("/report")
def show_report(request: ViewerRequest) -> Response:
    context, key, offset = request.context, request.params.get_key(), request.params.get_integer("skip")
    explanation = explain_report(
        context,
        key,
        request.params.get_optional("recipient"),
        limit=PAGE_SIZE + 1,
        offset=offset,
        event_limit=_MAX_EVENTS,
    )
    has_sent_content = bool(context.settings.archive and archive_queries.list_sent_contents(context.ledger, key))
    tenant = lookup.get_tenant(context, key.tenant_id)
    return request.render_page("report", explanation=explanation, tenant=tenant, has_sent_content=has_sent_content)


@router.get("/preview")
def show_preview(request: OperatorRequest) -> Response:
    key = request.params.get_key()
    with try_preview_slot() as has_slot:
        if not has_slot:
            raise HTTPException(429, "Two other previews are being made. Try again when one has finished.")
        try:
            report = lookup.render_current_report(request.context, key, request.params.get_optional("recipient"))
        except ReportError as error:
            raise ReportError(error.format_with_detail()) from None
    html = build_browser_html(report.content)
    return request.render_page("preview", embeds_email=True, key=key, report=report, content=report.content, html=html)
