"""The webhook for a relay's delivery events."""

from collections.abc import Mapping
from typing import Annotated

from fastapi import APIRouter, Path, Request
from pydantic import BaseModel, Field, ValidationError

from daybook.channels.email.events import read_webhook
from daybook.channels.email.events.provider_parsers import READERS
from daybook.channels.email.events.signed_request import SignatureError
from daybook.engine.api_calls import tokens
from daybook.engine.api_calls.relay_webhooks import verify_webhook
from daybook.engine.context import AppContext
from daybook.engine.recovery.reconcile import reconcile_events
from daybook.web.api.auth import Caller, RequestGuard, describe_security, read_body
from daybook.web.api.http_errors import ApiError, describe_error_responses


class EventsResponse(BaseModel, title="Taken"):
    __qualname__ = "Taken"
    events: int = Field(description="How many said what became of a message. Opens and clicks are left out.")


class _SnsNotification(BaseModel):
    type: str = Field(alias="Type")
    subscribe_url: str = Field(alias="SubscribeURL")


def build_router(guard: RequestGuard) -> APIRouter:
    router = APIRouter()
    request_body = {
        "required": True,
        "description": "The relay's own JSON, unchanged.",
        "content": {"application/json": {}},
    }

    @router.post(
        "/api/v1/events/{relay}",
        name="take_events",
        summary="Take a relay's events",
        response_description="They are recorded.",
        responses=describe_error_responses(404, 413, 422),
        openapi_extra=describe_security("events") | {"requestBody": request_body},
    )
    async def receive_events(
        request: Request, relay: Annotated[str, Path(description=f"One of {', '.join(READERS)}.", examples=["ses"])]
    ) -> EventsResponse:
        """Does what `daybook reconcile` does: an event settles a review, and a hard bounce or a complaint suppresses
        its address. An event that comes twice, or is about other mail, changes nothing.

        If the Connection `daybook_events_<relay>` exists, the request must also have the relay's signature.

        Amazon SNS first sends a link that confirms the subscription. `daybook token list` then shows it.
        """
        caller = await guard.authorize_request(request, "events")
        if relay not in READERS:
            raise ApiError(404, f"There is no webhook for that relay. Choose from {', '.join(READERS)}.")
        body = await read_body(request, caller)
        return await guard.run_with_context(
            caller.actor, lambda context: _record_events(context, caller, relay, request.headers, body)
        )

    return router


def _record_events(
    context: AppContext, caller: Caller, relay: str, headers: Mapping[str, str], body: bytes
) -> EventsResponse:
    try:
        body = verify_webhook(context, relay, headers, body)
    except SignatureError as error:
        raise ApiError(403, str(error)) from None
    events = read_webhook(relay, body)
    if events:
        reconcile_events(context, events)
    elif url := _parse_subscribe_url(body):
        tokens.store_subscribe_url(context, caller.token, url)
    return EventsResponse(events=len(events))


def _parse_subscribe_url(body: bytes) -> str | None:
    try:
        notification = _SnsNotification.model_validate_json(body)
    except ValidationError:
        return None
    return notification.subscribe_url if notification.type == "SubscriptionConfirmation" else None
