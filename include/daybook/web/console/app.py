"""The console's application: shared authorization for all routes, and HTML error pages."""

from collections.abc import Callable
from typing import Annotated

from fastapi import Depends, FastAPI, Request
from fastapi.responses import HTMLResponse
from starlette.exceptions import HTTPException

from daybook.core.errors import BadInput, DaybookError, Unreachable
from daybook.ledger.ledger_connection import LedgerPrivilegeError
from daybook.web.console import (
    action_pages,
    approval_pages,
    archive_pages,
    control_pages,
    overview_pages,
    queue_pages,
    report_pages,
    tenant_pages,
)
from daybook.web.console.guards import require_operator, require_same_origin
from daybook.web.console.host import AirflowHost, ConsoleUser
from daybook.web.console.rendering import render_template
from daybook.web.console.request_context import NotConfiguredError

_ERRORS_BY_TYPE: dict[type[Exception], tuple[int, str]] = {
    NotConfiguredError: (503, "Daybook is not set up"),
    Unreachable: (503, "A database is out of reach"),
    LedgerPrivilegeError: (503, "Daybook is not set up"),
    BadInput: (400, "That cannot be done"),
    DaybookError: (409, "That did not work"),
}
_TITLES_BY_STATUS = {401: "Log in to Airflow", 403: "Not allowed", 404: "There is no such page"}


def create_console(host: AirflowHost, authenticate_user: Callable[..., ConsoleUser]) -> FastAPI:
    """`authenticate_user` is a FastAPI dependency that raises 401 or 403 for users without read access."""

    def authorize_request(request: Request, user: Annotated[ConsoleUser, Depends(authenticate_user)]) -> None:
        request.state.user = user
        if request.method != "GET":
            require_operator(user)
            require_same_origin(request, host)

    app = FastAPI(openapi_url=None, redirect_slashes=False, dependencies=[Depends(authorize_request)])
    app.state.host = host
    for module in (
        overview_pages,
        tenant_pages,
        report_pages,
        archive_pages,
        queue_pages,
        approval_pages,
        action_pages,
        control_pages,
    ):
        app.include_router(module.router)
    app.add_exception_handler(HTTPException, _render_error_page)
    for error_type in _ERRORS_BY_TYPE:
        app.add_exception_handler(error_type, _render_error_page)
    return app


def _render_error_page(request: Request, error: Exception) -> HTMLResponse:
    if isinstance(error, HTTPException):
        status, title, text = error.status_code, _TITLES_BY_STATUS.get(error.status_code, "Refused"), error.detail
    else:
        status, title = next(
            response for error_type, response in _ERRORS_BY_TYPE.items() if isinstance(error, error_type)
        )
        text = str(error)
    return render_template(
        request, "error", {"status": status, "title": title, "text": text, "queue_sizes": {}}, status
    )
