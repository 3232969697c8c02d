"""What was sent, from the archive. Like a preview, it is only for operators."""

from threading import BoundedSemaphore

from fastapi import APIRouter, HTTPException
from fastapi.responses import Response

from daybook.core.content import inline_images
from daybook.engine.inspection.sent_reports import ContentSelection, NotSentError, SentReport, load_sent_report
from daybook.web.console.request_context import OperatorRequest, RequestContext
from daybook.web.file_download import build_download_response

router = APIRouter()

# Archived reports share their threads and memory with Airflow's own API, which running tasks depend on.
_load_slots = BoundedSemaphore(2)


@router.get("/sent")
def show_sent_report(request: OperatorRequest) -> Response:
    report = _load_report(request)
    html = inline_images(report.content.html, report.content.images)
    return request.render_page("sent", embeds_email=True, report=report, html=html)


@router.get("/sent/file")
def download_sent_file(request: OperatorRequest) -> Response:
    """`number` counts the attachments from 1."""
    attachments, number = _load_report(request).content.attachments, request.params.get_integer("number")
    if not 1 <= number <= len(attachments):
        raise HTTPException(404, f"This report has no attachment number {number}.")
    return build_download_response(attachments[number - 1])


def _load_report(request: RequestContext) -> SentReport:
    params = request.params
    selection = ContentSelection(
        params.get_integer("revision") or None, params.get_optional("recipient"), None, params.get_optional("hash")
    )
    if not _load_slots.acquire(blocking=False):
        raise HTTPException(429, "Two other archived reports are being read. Try again when one has finished.")
    try:
        return load_sent_report(request.context, params.get_key(), selection)
    except NotSentError as error:
        raise HTTPException(404, str(error)) from None
    finally:
        _load_slots.release()
