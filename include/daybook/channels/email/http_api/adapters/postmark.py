"""Postmark's POST /email, and its search of outbound messages."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Annotated, Any
from urllib.parse import urlencode

import msgspec

from daybook.channels.email.composer import Message
from daybook.channels.email.http_api.adapter import Adapter, FetchBody, MessageQuery, build_json_request
from daybook.channels.email.http_api.message_fields import (
    FilePart,
    decode_words,
    format_mailbox,
    parse_message_fields,
    pop_header,
)
from daybook.channels.email.http_api.responses import ApiError, ErrorRule, Meaning
from daybook.channels.http_client import HttpRequest, HttpResponse
from daybook.config.relay_presets import TOKEN_FIELD

_METADATA_PREFIX = "x-pm-metadata-"


class _Response(msgspec.Struct, rename="pascal"):
    error_code: int = 0
    message: str = ""
    message_id: str = msgspec.field(default="", name="MessageID")


class _OutboundMessage(msgspec.Struct, rename="pascal"):
    received_at: Annotated[datetime, msgspec.Meta(tz=True)]
    message_id: str = msgspec.field(name="MessageID")
    recipients: list[str] = []
    metadata: dict[str, Any] | None = None


class _SearchResults(msgspec.Struct, rename="pascal"):
    messages: list[_OutboundMessage]


class PostmarkAdapter(Adapter):
    supports_lookup = True
    # Postmark sends its own error codes with the status 422.
    error_rules = (
        ErrorRule(Meaning.OUTAGE, "422|503", r"^(10|100|405|413|1235|1236):"),
        ErrorRule(Meaning.ACCOUNT, "422", r"^412:"),
        ErrorRule(Meaning.SENDER, "422", r"^(400|401):|^300:.*'(From|Reply-?To)'"),
        ErrorRule(Meaning.MAILBOX, "422", r"^406:|^300:.*'To'"),
        ErrorRule(Meaning.MESSAGE, "422", r"^411:"),
    )

    def build_auth_headers(self, request: HttpRequest, timeout: timedelta) -> Mapping[str, str]:
        return {"X-Postmark-Server-Token": self.secret}

    def build_request(self, message: Message) -> HttpRequest:
        fields = parse_message_fields(message)
        headers = fields.headers
        # The API has fields for what SMTP takes as X-PM-* headers.
        metadata_names = [name for name in headers if name.lower().startswith(_METADATA_PREFIX)]
        metadata = {name[len(_METADATA_PREFIX) :]: decode_words(headers.pop(name)) for name in metadata_names}
        track_opens = pop_header(headers, "x-pm-trackopens")
        document = {
            "From": format_mailbox(fields.sender),
            "To": format_mailbox(fields.recipient),
            "ReplyTo": fields.reply_to and format_mailbox(fields.reply_to),
            "Subject": fields.subject,
            "TextBody": fields.text,
            "HtmlBody": fields.html,
            "MessageStream": pop_header(headers, "x-pm-message-stream") or self.get_extra("message_stream"),
            "Tag": decode_words(pop_header(headers, "x-pm-tag")),
            "TrackOpens": track_opens and track_opens.lower() == "true",
            "TrackLinks": pop_header(headers, "x-pm-tracklinks"),
            "Metadata": metadata | {TOKEN_FIELD: fields.token},
            "Headers": [{"Name": name, "Value": value} for name, value in headers.items()],
            "Attachments": [_build_attachment(file) for file in fields.files],
        }
        return build_json_request("/email", document)

    def build_probe_request(self, sender: str) -> HttpRequest:
        return build_json_request("/email", {})

    def parse_relay_id(self, response: HttpResponse) -> str | None:
        result = msgspec.json.decode(response.body, type=_Response)
        return None if result.error_code else result.message_id

    def parse_error(self, response: HttpResponse) -> ApiError:
        error = msgspec.json.decode(response.body, type=_Response)
        return ApiError(str(error.error_code or ""), error.message)

    def find_message(self, query: MessageQuery, fetch_body: FetchBody) -> str | None:
        parameters = {"count": 50, "offset": 0, f"metadata_{TOKEN_FIELD}": query.token}
        if stream := self.get_extra("message_stream"):
            parameters["messagestream"] = stream
        body = fetch_body(f"/messages/outbound?{urlencode(parameters)}")
        for message in msgspec.json.decode(body, type=_SearchResults).messages:
            if (
                (message.metadata or {}).get(TOKEN_FIELD) == query.token
                and query.recipient.lower() in map(str.lower, message.recipients)
                and message.received_at >= query.sent_after
            ):
                return message.message_id
        return None


def _build_attachment(file: FilePart) -> dict[str, str]:
    attachment = {"Name": file.name, "Content": file.base64_data, "ContentType": file.media_type}
    return attachment | {"ContentID": f"cid:{file.content_id}"} if file.content_id else attachment
