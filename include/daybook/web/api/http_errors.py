"""The API's error responses."""

from typing import Any

from fastapi import Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

_ERRORS_BY_STATUS = {
    401: ("unauthorized", "The token is absent, unknown or revoked."),
    403: ("forbidden", "The token has another scope, or the signature of a relay's event is not valid."),
    404: ("not_found", "There is no such thing."),
    409: (
        "conflict",
        "Planning is paused (`paused`), the tenant list, a tenant row or a report type is unusable (`held`), "
        "or the effect is not the previewed one (`changed`).",
    ),
    413: ("too_large", "The body is over `api.max_body_size`."),
    422: ("invalid", "The request is wrong, and `detail` says how. Repeating it will not help."),
    429: ("too_many_requests", "The token is over its rate. Try again after `Retry-After` seconds."),
    503: ("unavailable", "The ledger is down or busy. Try again after `Retry-After` seconds."),
}


class ErrorResponse(BaseModel, title="Problem"):
    # OpenAPI schema names are public. Pydantic takes them from `__qualname__`, and titles from `title`.
    __qualname__ = "Problem"
    error: str = Field(description="One word, for programs.", examples=["invalid"])
    detail: str = Field(description="The cause and the next step, for people.")


class ApiError(Exception):
    def __init__(self, status: int, detail: str, headers: dict[str, str] | None = None, error: str = "") -> None:
        self.status, self.headers = status, headers
        self.body = ErrorResponse(error=error or _ERRORS_BY_STATUS[status][0], detail=detail)


async def handle_api_error(_: Request, error: ApiError) -> JSONResponse:
    return JSONResponse(error.body.model_dump(), error.status, error.headers)


def describe_error_responses(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI responses for `statuses` and for the errors of every authenticated route."""
    all_statuses = sorted({401, 403, 429, 503, *statuses})
    return {status: {"model": ErrorResponse, "description": _ERRORS_BY_STATUS[status][1]} for status in all_statuses}
