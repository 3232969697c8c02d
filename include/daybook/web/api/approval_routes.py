"""Routes that list held reports, return their stored content, and decide on them."""

import base64
from dataclasses import replace
from datetime import datetime
from typing import Annotated, Literal
from uuid import UUID

from fastapi import APIRouter, Path, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from daybook.core.content import File
from daybook.core.decisions import DecisionChangedError, DecisionEffect
from daybook.core.errors import BadInput
from daybook.core.parsing import parse_date_span
from daybook.engine import approval
from daybook.engine.approval import HeldFilter
from daybook.engine.authoring.report_preview import build_browser_html
from daybook.engine.context import AppContext
from daybook.engine.inspection.held_reports import HeldEntry, describe_held_reports
from daybook.web.api.auth import RequestGuard, describe_security, read_body
from daybook.web.api.http_errors import ApiError, describe_error_responses
from daybook.web.api.json_body import Identifier, describe_json_body, parse_json_body

_PAGE_SIZE = 200
_MAX_IDS = 10_000
# Any positive value lets the comparison of a single report start.
_COMPARISON_SECONDS = 30.0


class FigureResponse(BaseModel):
    name: str = Field(description="The dataset and the column, as dataset.column.")
    label: str = Field(description="As displayed.")
    text: str = Field(description="The value, as displayed.")
    value: float | None = Field(description="The value, if it is a finite number.")
    comparison: str = Field(description="The layout's comparison with the last period, or empty.")
    previous_value: float | None = Field(description="The last period's value. Only the route for one report sets it.")


class HeldReportResponse(BaseModel):
    id: str = Field(description="Names this content or this failure. A render that differs has another id.")
    key: str = Field(description="The report's key.")
    revision: int = Field(description="1, or higher after a resend.")
    subject: Literal["content", "check", "anomaly"] = Field(description="What the decision is about.")
    content_hash: str | None = Field(description="The SHA-256 of the stored content, if the subject is content.")
    reason: str = Field(description="Why it waits.")
    delivery_count: int = Field(description="How many recipients and destinations wait for it.")
    expires_at: datetime = Field(description="When it expires without a decision.")
    figures: list[FigureResponse] = Field(description="The headline numbers of the stored content.")


class HeldReportList(BaseModel):
    total: int = Field(description="How many match the filters.")
    reports: list[HeldReportResponse] = Field(description=f"At most {_PAGE_SIZE}, the oldest report date first.")


class AttachmentResponse(BaseModel):
    name: str = Field(description="The file name.")
    media_type: str = Field(description="Such as application/pdf.")
    data: str = Field(description="The bytes, in base64.")


class HeldContentResponse(HeldReportResponse):
    email_subject: str = Field(description="The e-mail's subject line.")
    text: str = Field(description="The plain text.")
    html: str = Field(description="The HTML, with its images as data URIs.")
    attachments: list[AttachmentResponse] = Field(description="The attached files.")


class DecisionRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, str_strip_whitespace=True)

    decision: Literal["approve", "reject", "rerender"] = Field(description="approve, reject or rerender.")
    reason: str = Field(description="Why, for the timeline.", examples=["Checked against the contract."])
    ids: list[UUID] | None = Field(None, max_length=_MAX_IDS, description="Ids from the list. Or give filters.")
    report_date: Identifier | None = Field(None, description="A date, a month (2026-06) or a quarter (2026-Q2).")
    tenant_id: Identifier | None = Field(None, description="Only this tenant.")
    report_type: Identifier | None = Field(None, description="Only this report type.")
    expected_digest: Identifier | None = Field(None, description="A preview's digest. Without ids it is required.")


class DecisionResponse(BaseModel):
    report_count: int = Field(description="How many reports the decision applies to.")
    delivery_count: int = Field(description="How many deliveries it changes.")
    ids: list[str] = Field(description=f"The first {_PAGE_SIZE} ids that it applies to.")
    notes: list[str] = Field(description="What else it does, and what it leaves.")
    digest: str = Field(description="Pass it as expected_digest to get exactly this effect or none.")


def build_router(guard: RequestGuard) -> APIRouter:
    router = APIRouter(prefix="/api/v1/approvals")
    security = describe_security("approvals")

    @router.get(
        "",
        summary="List the reports that wait for a decision",
        response_description="One page of them.",
        responses=describe_error_responses(422),
        openapi_extra=security,
    )
    async def list_approvals(
        request: Request,
        report_date: Annotated[str, Query(description="A date, a month or a quarter.")] = "",
        tenant_id: Annotated[str, Query(description="Only this tenant.")] = "",
        report_type: Annotated[str, Query(description="Only this report type.")] = "",
        offset: Annotated[str, Query(description="How many to skip.")] = "0",
    ) -> HeldReportList:
        """Each is one variant's stored content, a failed check or an anomaly. It shows no addresses."""
        caller = await guard.authorize_request(request, "approvals")
        return await guard.run_with_context(
            caller.actor,
            lambda context: _list_reports(context, _build_filter(report_date, tenant_id, report_type), offset),
        )

    @router.post(
        "",
        summary="Approve, reject or render again",
        response_description="The effect that the decision had.",
        responses=describe_error_responses(409, 413, 422),
        openapi_extra=security | describe_json_body(DecisionRequest),
    )
    async def decide_approvals(request: Request) -> DecisionResponse:
        """Applies to `ids`, or to what a preview of the same filters showed. The next sweep sends what is approved.

        If one of `ids` no longer waits, nothing is changed. So repeating a request is safe.
        """
        caller = await guard.authorize_request(request, "approvals")
        body = parse_json_body(DecisionRequest, await read_body(request, caller))
        return await guard.run_with_context(caller.actor, lambda context: _apply_decision(context, body))

    @router.post(
        "/preview",
        summary="Preview a decision",
        response_description="The effect that the decision would have now.",
        responses=describe_error_responses(413, 422),
        openapi_extra=security | describe_json_body(DecisionRequest),
    )
    async def preview_approvals(request: Request) -> DecisionResponse:
        """Takes the body of a decision, and writes nothing."""
        caller = await guard.authorize_request(request, "approvals")
        body = parse_json_body(DecisionRequest, await read_body(request, caller))
        return await guard.run_with_context(
            caller.actor,
            lambda context: _serialize_effect(approval.preview_decision(context, body.decision, _parse_scope(body))),
        )

    @router.get(
        "/{id}",
        summary="Read the content that awaits approval",
        response_description="The stored content, and its headline numbers beside the last period's.",
        responses=describe_error_responses(404, 422),
        openapi_extra=security,
    )
    async def read_approval(
        request: Request, id: Annotated[str, Path(description="An id from the list.")]
    ) -> HeldContentResponse:
        """Approving this id sends exactly this content."""
        caller = await guard.authorize_request(request, "approvals")
        return await guard.run_with_context(caller.actor, lambda context: _read_content(context, id))

    return router


def _build_filter(report_date: str | None, tenant_id: str | None, report_type: str | None) -> HeldFilter:
    try:
        first, last = parse_date_span(report_date) if report_date else (None, None)
    except ValueError as error:
        raise BadInput(f"report_date {error}") from None
    return HeldFilter(first, last, (tenant_id,) if tenant_id else None, (report_type,) if report_type else None)


def _parse_scope(body: DecisionRequest) -> HeldFilter:
    held_filter = _build_filter(body.report_date, body.tenant_id, body.report_type)
    if body.ids is None and held_filter == HeldFilter():
        raise BadInput("Give ids, or at least one of report_date, tenant_id and report_type.")
    return replace(held_filter, held_ids=None if body.ids is None else tuple(body.ids))


def _list_reports(context: AppContext, held_filter: HeldFilter, offset: str) -> HeldReportList:
    if not (offset.isdecimal() and len(offset) < 10):
        raise BadInput("offset must be a whole number.")
    reports = approval.list_held_reports(context, held_filter, _PAGE_SIZE, int(offset))
    return HeldReportList(
        total=approval.count_held_reports(context, held_filter),
        reports=[_serialize_entry(entry) for entry in describe_held_reports(context, reports)],
    )


def _read_content(context: AppContext, held_id: str) -> HeldContentResponse:
    try:
        held_filter = HeldFilter(held_ids=(UUID(held_id),))
    except ValueError:
        raise BadInput("id must be 32 hexadecimal digits, as in the list.") from None
    reports = approval.list_held_reports(context, held_filter)
    if not reports or (content := approval.load_held_content(context, reports[0])) is None:
        raise ApiError(404, "No content with this id awaits approval. It may have been decided or rendered again.")
    [entry] = describe_held_reports(context, reports, _COMPARISON_SECONDS)
    return HeldContentResponse(
        **dict(_serialize_entry(entry)),
        email_subject=content.subject,
        text=content.text,
        html=build_browser_html(content),
        attachments=[_serialize_file(file) for file in content.attachments],
    )


def _apply_decision(context: AppContext, body: DecisionRequest) -> DecisionResponse:
    held_filter, digest = _parse_scope(body), body.expected_digest
    try:
        if digest is None:
            if body.ids is None:
                raise BadInput("A decision by filters needs expected_digest. To get one, POST the body to /preview.")
            preview = approval.preview_decision(context, body.decision, held_filter)
            if len(preview.reports) != len(set(body.ids)):
                raise DecisionChangedError
            digest = preview.digest
        return _serialize_effect(approval.apply_decision(context, body.decision, held_filter, body.reason, digest))
    except DecisionChangedError as error:
        raise ApiError(409, str(error), error=error.code) from None


def _serialize_entry(entry: HeldEntry) -> HeldReportResponse:
    previous_values = {name: figure.value for name, figure in entry.previous_figures.items()}
    figures = [
        FigureResponse(**figure._asdict(), previous_value=previous_values.get(figure.name)) for figure in entry.figures
    ]
    return HeldReportResponse.model_validate(entry.build_json() | {"figures": figures})


def _serialize_file(file: File) -> AttachmentResponse:
    return AttachmentResponse(name=file.name, media_type=file.media_type, data=base64.b64encode(file.data).decode())


def _serialize_effect(effect: DecisionEffect) -> DecisionResponse:
    return DecisionResponse(
        report_count=effect.report_count,
        delivery_count=effect.change_count,
        ids=[report.id.hex for report in effect.reports[:_PAGE_SIZE]],
        notes=effect.list_notes(),
        digest=effect.digest,
    )
