"""One-click unsubscribe (RFC 8058). The signed link is the credential."""

import re
from typing import Annotated

from fastapi import APIRouter, Path, Request
from fastapi.responses import HTMLResponse

from daybook.channels.email.unsubscribe_translations import get_translation
from daybook.engine.api_calls import report_requests
from daybook.engine.api_calls.report_title import load_report_title
from daybook.engine.context import AppContext
from daybook.engine.recovery.suppression import get_recipient_locale, unsubscribe_recipient
from daybook.web.api.auth import RequestGuard
from daybook.web.api.http_errors import ApiError
from daybook.web.api.pages import list_browser_locales, render_page

_LINK_PATTERN = re.compile(r"[0-9a-f]{32}\.[0-9a-f]{32}")

Link = Annotated[str, Path(description="The last part of the link in a message's footer and headers.")]


def build_router(guard: RequestGuard) -> APIRouter:
    router = APIRouter(
        prefix="/unsubscribe",
        default_response_class=HTMLResponse,
        responses={
            "4XX": {"description": "404: the link is damaged, or its message is no longer in the ledger."},
            503: {"description": "The ledger is down or busy. Nothing was changed."},
        },
    )

    async def handle_request(request: Request, link: str, *, confirmed: bool) -> HTMLResponse:
        browser_locales = list_browser_locales(request)
        if not _LINK_PATTERN.fullmatch(link):
            return _render_error_page("unknown", 404, browser_locales)
        try:
            return await guard.run_with_context(
                "recipient", lambda context: _handle_link(context, link, confirmed, browser_locales)
            )
        except ApiError as error:
            response = _render_error_page("unavailable", error.status, browser_locales)
            response.headers.update(error.headers or {})
            return response

    @router.get("/{link}", name="offer", summary="Offer to unsubscribe", response_description="A page with a button.")
    async def show_unsubscribe_form(request: Request, link: Link) -> HTMLResponse:
        """Changes nothing, since mail scanners follow links."""
        return await handle_request(request, link, confirmed=False)

    @router.post("/{link}", name="one_click", summary="Unsubscribe", response_description="Done, now or earlier.")
    async def submit_unsubscribe(request: Request, link: Link) -> HTMLResponse:
        """Stops this tenant's reports of this type to this recipient. Mail programs post here for their own
        unsubscribe button. The body is not read.
        """
        return await handle_request(request, link, confirmed=True)

    return router


def _handle_link(context: AppContext, link: str, confirmed: bool, browser_locales: list[str]) -> HTMLResponse:
    subscription = report_requests.resolve_unsubscribe_link(context, link)
    if subscription is None or (confirmed and not unsubscribe_recipient(context, subscription.token)):
        return _render_error_page("unknown", 404, browser_locales)
    locale = get_recipient_locale(context, subscription.token)
    return render_page(
        "unsubscribe",
        step="done" if confirmed or subscription.unsubscribed else "offer",
        translation=get_translation(locale, *browser_locales),
        report_title=load_report_title(context.home, subscription.report_type, locale),
        tenant_name=subscription.tenant,
        sender=context.settings.sender,
    )


def _render_error_page(step: str, status: int, browser_locales: list[str]) -> HTMLResponse:
    return render_page("unsubscribe", status, step=step, translation=get_translation(*browser_locales))
