"""Per-request state of an authenticated user, and the response builders."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.responses import HTMLResponse, RedirectResponse

from daybook.core.errors import BadInput
from daybook.engine.actions import EffectChanged
from daybook.engine.context import AppContext
from daybook.ledger import approval_queries, queue_queries, tenant_queries
from daybook.ledger.ledger_connection import LedgerPrivilegeError
from daybook.web.console.guards import require_operator
from daybook.web.console.host import AirflowHost, ConsoleUser
from daybook.web.console.rendering import build_page_url, render_template
from daybook.web.console.request_params import ParsedParams, RequestParams

_EFFECT_CHANGED = (
    "Nothing was done: the request or its deliveries have changed since the preview. "
    "If you submitted the form twice, the first one counted. The preview below is current."
)


class NotConfiguredError(Exception):
    """The settings, the ledger's Connection or the ledger's format is wrong, whatever the request was."""


@dataclass(frozen=True)
class RequestContext:
    http_request: Request
    host: AirflowHost
    user: ConsoleUser
    context: AppContext
    params: RequestParams

    def render_page(
        self, template: str, *, embeds_email: bool = False, error: Exception | None = None, **values: Any
    ) -> HTMLResponse:
        """With `error`, the page shows the message above its form, which keeps its values."""
        if isinstance(error, LedgerPrivilegeError):
            raise error
        common_values = {
            "may_act": self.user.may_act,
            "params": self.params,
            "queue_sizes": self._count_queue_sizes(),
            "list_report_types": lambda: list(tenant_queries.get_schedules(self.context.ledger)),
            "error": _EFFECT_CHANGED if isinstance(error, EffectChanged) else error,
        }
        status = 200 if error is None else 400 if isinstance(error, BadInput) else 409
        return render_template(self.http_request, template, common_values | values, status, embeds_email=embeds_email)

    def redirect_to_page(self, page: str, **query: Any) -> RedirectResponse:
        return RedirectResponse(build_page_url(self.http_request, page, **query), 303)

    def _count_queue_sizes(self) -> dict[str, int]:
        """An empty queue is omitted."""
        held_count = approval_queries.count_held_reports(self.context.ledger, approval_queries.HeldFilter())
        return queue_queries.count_queue_sizes(self.context.ledger) | ({"approvals": held_count} if held_count else {})


def _open_request_context(request: Request, params: ParsedParams) -> Iterator[RequestContext]:
    host: AirflowHost = request.app.state.host
    user: ConsoleUser = request.state.user
    try:
        context = host.open_context(user.name)
        _ = context.ledger
    except BadInput as error:
        raise NotConfiguredError(str(error)) from None
    with context:
        yield RequestContext(request, host, user, context, params)


ViewerRequest = Annotated[RequestContext, Depends(_open_request_context)]


def _require_operator(request: ViewerRequest) -> RequestContext:
    require_operator(request.user)
    return request


OperatorRequest = Annotated[RequestContext, Depends(_require_operator)]
