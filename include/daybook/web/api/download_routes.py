"""Downloads of attachments that were too large for their message. The signed link is the credential."""

from typing import Annotated

from fastapi import APIRouter, Path, Request
from fastapi.responses import HTMLResponse, Response

from daybook.channels.email.download_links import is_well_formed
from daybook.channels.email.download_notice import get_phrases
from daybook.channels.email.unsubscribe_translations import get_translation
from daybook.engine.api_calls.downloads import DownloadRefusal, resolve_download_link
from daybook.engine.context import AppContext
from daybook.web.api.auth import RequestGuard
from daybook.web.api.http_errors import ApiError
from daybook.web.api.pages import list_browser_locales, render_page
from daybook.web.file_download import build_download_response

_STATUS_BY_CAUSE = {"unknown": 404, "expired": 410, "unavailable": 503}

Link = Annotated[str, Path(description="The last part of the link in a message.")]


def build_router(guard: RequestGuard) -> APIRouter:
    router = APIRouter(prefix="/files", default_response_class=Response)

    @router.get(
        "/{link}",
        name="download",
        summary="Download an attachment",
        response_description="The file, checked against the message's content hash.",
        responses={
            "4XX": {"description": "404: the link is damaged, or the file was deleted. 410: the link has expired."},
            503: {"description": "The ledger or the archive is down or busy."},
        },
    )
    async def download_file(request: Request, link: Link) -> Response:
        """Serves an attachment that was sent as a link, until `archive.link_lifetime` after its message."""
        locales = list_browser_locales(request)
        if not is_well_formed(link):
            return _render_error_page("unknown", locales)
        try:
            return await guard.run_with_context("recipient", lambda context: _handle_link(context, link, locales))
        except ApiError as error:
            response = _render_error_page("unavailable", locales)
            response.headers.update(error.headers or {})
            return response

    return router


def _handle_link(context: AppContext, link: str, browser_locales: list[str]) -> Response:
    result = resolve_download_link(context, link)
    if isinstance(result, DownloadRefusal):
        return _render_error_page(result.cause, [*filter(None, [result.locale]), *browser_locales])
    return build_download_response(result)


def _render_error_page(cause: str, locales: list[str]) -> HTMLResponse:
    translation, phrases = get_translation(*locales), get_phrases(*locales)
    return render_page("download", _STATUS_BY_CAUSE[cause], cause=cause, translation=translation, phrases=phrases)
