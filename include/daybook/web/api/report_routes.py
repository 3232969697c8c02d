"""Routes that request a report, preview a request and return a report's state."""

from collections import Counter
from datetime import UTC, date, datetime
from typing import Annotated, Literal
from urllib.parse import quote

from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from daybook.core.effects import Effect, EffectChanged
from daybook.core.keys import Key
from daybook.core.parsing import parse_date
from daybook.engine.api_calls import report_requests
from daybook.engine.context import AppContext
from daybook.ledger import api_queries
from daybook.web.api.auth import RequestGuard, describe_security, read_body
from daybook.web.api.http_errors import ApiError, describe_error_responses
from daybook.web.api.json_body import Identifier, describe_json_body, parse_json_body

_EXAMPLE_ID = "school_42:2026-08-22:enrollment-summary"

ExpectedDigest = Annotated[str, Query(description="A preview's digest. Any other effect is refused.")]


class CreateReportRequest(BaseModel, title="Wanted"):
    __qualname__ = "Wanted"
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, str_strip_whitespace=True)

    tenant_id: Identifier = Field(description="As in the tenant list.", examples=["school_42"])
    report_date: Annotated[date, BeforeValidator(lambda value: parse_date(str(value)))] = Field(
        description="The tenant's local date. For a weekly or monthly type, the last date of the period.",
        examples=["2026-08-22"],
    )
    report_type: Identifier = Field(description="The name of its directory.", examples=["enrollment-summary"])


class ReportResponse(BaseModel, title="Report"):
    __qualname__ = "Report"
    id: str = Field(description="The report's key, the same for every request.", examples=[_EXAMPLE_ID])
    state: str = Field(
        description="The first that any delivery has of: review, failed, expired, retrying, queued, claimed, "
        "sending, sent, skipped."
    )
    deliveries: dict[str, int] = Field(description="How many deliveries, to any destination, are in each state.")
    destinations: dict[str, str] = Field(description="The state of each destination, such as email, by the same rule.")
    causes: list[str] = Field(description="Why any wait or were not sent, such as paused, watermark or refused.")
    window_start: datetime = Field(description="Where the reported time begins.")
    window_end: datetime = Field(description="Where it ends, that instant excluded.")
    due_at: datetime = Field(description="When the report fell due.")
    sent_at: datetime | None = Field(description="When one of its deliveries was last accepted.")


class OutcomeCount(BaseModel):
    outcome: str = Field(description="One word, such as first_delivery, retry_expired, sent, failed or suppressed.")
    destination: str = Field(description="Where these deliveries go: email, or a name from daybook.yaml.")
    count: int = Field(description="How many deliveries have this outcome, or 1 if it applies to the whole report.")
    is_mail: bool = Field(description="Whether the request queues an e-mail for them.")
    blocked_by: str | None = Field(description="paused, held, watermark, anomaly or approval, if they have to wait.")
    description: str = Field(description="The outcome, for people.")


class EffectResponse(BaseModel):
    mail_count: int = Field(description="How many e-mails the request queues.")
    outcomes: list[OutcomeCount] = Field(description="Who gets mail, who does not, and why. It has no addresses.")
    digest: str = Field(description="Pass it as expected_digest to get exactly this effect or none.")


class CreateReportResponse(ReportResponse, EffectResponse, title="Receipt"):
    __qualname__ = "Receipt"
    result: Literal["accepted", "duplicate"] = Field(description="Whether this request was the first.")


def build_router(guard: RequestGuard) -> APIRouter:
    router = APIRouter(prefix="/api/v1/reports")

    @router.post(
        "",
        summary="Ask for a report",
        status_code=202,
        response_description="The report is new, and is queued.",
        responses={
            200: {"model": CreateReportResponse, "description": "It was planned before."},
            **describe_error_responses(409, 413, 422),
        },
        openapi_extra=describe_security("trigger") | describe_json_body(CreateReportRequest),
    )
    async def request_report(
        request: Request, response: Response, expected_digest: ExpectedDigest = ""
    ) -> CreateReportResponse:
        """Records the report in the ledger. The next sweep sends it, which is usually within five minutes.

        Repeating a request is always safe. It never sends a sent report again; it does queue an expired one.
        """
        caller = await guard.authorize_request(request, "trigger")
        key = _parse_key(await read_body(request, caller))
        result = await guard.run_with_context(
            caller.actor, lambda context: _request_report(context, key, expected_digest or None)
        )
        response.status_code = 202 if result.result == "accepted" else 200
        response.headers["Location"] = f"reports/{quote(result.id, safe=':')}"
        return result

    @router.post(
        "/preview",
        summary="Preview a request",
        response_description="The effect that the request would have now.",
        responses=describe_error_responses(409, 413, 422),
        openapi_extra=describe_security("trigger") | describe_json_body(CreateReportRequest),
    )
    async def preview_report(request: Request) -> EffectResponse:
        """Takes the body of a request for a report, and writes nothing."""
        caller = await guard.authorize_request(request, "trigger")
        key = _parse_key(await read_body(request, caller))
        return await guard.run_with_context(caller.actor, lambda context: _preview_report(context, key))

    @router.get(
        "/{id:path}",
        summary="See where a report stands",
        response_description="Its state.",
        responses=describe_error_responses(404, 422),
        openapi_extra=describe_security("trigger"),
    )
    async def read_report(
        request: Request, id: Annotated[str, Path(description="The key, percent-encoded.", examples=[_EXAMPLE_ID])]
    ) -> ReportResponse:
        """Works for any report in the ledger, whoever planned it. It shows no addresses and no contents."""
        caller = await guard.authorize_request(request, "trigger")
        if "\0" in id:
            raise ApiError(422, "A key cannot hold a NUL character.")
        return await guard.run_with_context(
            caller.actor, lambda context: _build_report_response(context, Key.parse_key(id))
        )

    return router


def _parse_key(body: bytes) -> Key:
    return Key(**parse_json_body(CreateReportRequest, body).model_dump())


def _request_report(context: AppContext, key: Key, expected_digest: str | None) -> CreateReportResponse:
    try:
        result = report_requests.request_report(context, key, expected_digest)
    except (report_requests.Paused, report_requests.Held, EffectChanged) as error:
        raise ApiError(409, str(error), error=error.code) from None
    return CreateReportResponse(
        result="accepted" if result.plan.counts.planned else "duplicate",
        **dict(_serialize_effect(result.effect)),
        **dict(_build_report_response(context, key)),
    )


def _preview_report(context: AppContext, key: Key) -> EffectResponse:
    try:
        return _serialize_effect(report_requests.preview_report(context, key))
    except report_requests.Held as error:
        raise ApiError(409, str(error), error=error.code) from None


def _serialize_effect(effect: Effect) -> EffectResponse:
    outcomes = [OutcomeCount.model_validate(group, from_attributes=True) for group in effect.groups]
    for outcome in outcomes:
        # A request sends nothing itself, so it does not distinguish the queued deliveries that are due.
        outcome.outcome = "waiting" if outcome.outcome == "queued_due" else outcome.outcome
    return EffectResponse(mail_count=effect.mail_count, outcomes=outcomes, digest=effect.digest)


def _build_report_response(context: AppContext, key: Key) -> ReportResponse:
    progress = api_queries.get_progress(context.ledger, key)
    if progress is None:
        raise ApiError(404, "The ledger has no report with this key. To plan it, POST it.")
    return ReportResponse(
        id=str(key),
        state=progress.state,
        deliveries=Counter(progress.states),
        destinations=progress.destination_states,
        causes=progress.causes,
        window_start=progress.window_start.astimezone(UTC),
        window_end=progress.window_end.astimezone(UTC),
        due_at=progress.due_at.astimezone(UTC),
        sent_at=progress.sent_at and progress.sent_at.astimezone(UTC),
    )
