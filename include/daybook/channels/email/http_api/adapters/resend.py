"""Resend's POST /emails, with an idempotency key."""

import msgspec

from daybook.channels.email.composer import Message
from daybook.channels.email.http_api.adapter import Adapter, build_json_request
from daybook.channels.email.http_api.message_fields import (
    FilePart,
    format_mailbox,
    parse_message_fields,
    pop_header,
)
from daybook.channels.email.http_api.responses import ApiError, ErrorRule, Meaning
from daybook.channels.http_client import HttpRequest, HttpResponse
from daybook.config.relay_presets import TOKEN_FIELD


class _Response(msgspec.Struct):
    id: str = ""
    name: str = ""
    message: str = ""


class ResendAdapter(Adapter):
    error_rules = (
        # An earlier request with this key is in progress, or was processed.
        ErrorRule(Meaning.UNKNOWN, "409"),
        ErrorRule(Meaning.OUTAGE, "40[013]", r"api.key"),
        ErrorRule(Meaning.SENDER, "4(00|03|22)", r"invalid_from_address|`from`|domain is not verified|testing emails"),
        ErrorRule(Meaning.MAILBOX, "4(00|22)", r"`to`"),
    )

    def build_request(self, message: Message) -> HttpRequest:
        fields = parse_message_fields(message)
        idempotency_key = pop_header(fields.headers, "resend-idempotency-key") or fields.token
        document = {
            "from": format_mailbox(fields.sender),
            "to": [format_mailbox(fields.recipient)],
            "reply_to": fields.reply_to and [format_mailbox(fields.reply_to)],
            "subject": fields.subject,
            "text": fields.text,
            "html": fields.html,
            "headers": fields.headers,
            "attachments": [_build_attachment(file) for file in fields.files],
            "tags": [{"name": TOKEN_FIELD, "value": fields.token}],
        }
        return build_json_request("/emails", document, **{"Idempotency-Key": idempotency_key})

    def build_probe_request(self, sender: str) -> HttpRequest:
        return build_json_request("/emails", {})

    def parse_relay_id(self, response: HttpResponse) -> str:
        return msgspec.json.decode(response.body, type=_Response).id

    def parse_error(self, response: HttpResponse) -> ApiError:
        error = msgspec.json.decode(response.body, type=_Response)
        return ApiError(error.name, error.message)


def _build_attachment(file: FilePart) -> dict[str, str]:
    attachment = {"filename": file.name, "content": file.base64_data, "content_type": file.media_type}
    return attachment | {"content_id": file.content_id} if file.content_id else attachment
