"""SendGrid's POST /v3/mail/send."""

import time
from email.utils import quote as escape_quotes
from typing import Any, Literal

import msgspec

from daybook.channels.email.composer import Message
from daybook.channels.email.http_api.adapter import Adapter, build_json_request
from daybook.channels.email.http_api.message_fields import (
    FilePart,
    decode_words,
    parse_message_fields,
    pop_header,
)
from daybook.channels.email.http_api.responses import ApiError, ErrorRule, Meaning
from daybook.channels.http_client import HttpRequest, HttpResponse, clamp_retry_after
from daybook.channels.outcomes import Outage
from daybook.config.relay_presets import TOKEN_FIELD
from daybook.core.addresses import Address

_TARGET = "/v3/mail/send"
_TRACKING_SETTINGS = {"clicktrack": "click_tracking", "opentrack": "open_tracking"}


class _Error(msgspec.Struct):
    message: str | None = None
    field: str | None = None


class _Errors(msgspec.Struct):
    errors: list[_Error]


class _FilterSettings(msgspec.Struct, forbid_unknown_fields=True):
    enable: bool


class _Filter(msgspec.Struct):
    settings: _FilterSettings


class _SmtpApiHeader(msgspec.Struct, forbid_unknown_fields=True):
    """The options of X-SMTPAPI that have a field in the API, which ignores the header."""

    unique_args: dict[str, Any] = {}
    category: str | list[str] = []
    asm_group_id: int | None = None
    ip_pool: str | None = None
    filters: dict[Literal["clicktrack", "opentrack"], _Filter] = {}


class SendGridAdapter(Adapter):
    success_status = 202
    has_relay_id = False
    error_rules = (
        ErrorRule(Meaning.THROTTLED, "40[13]", r"credits exceeded|messaging limits"),
        ErrorRule(Meaning.SENDER, "40[03]", r"^(from|reply_to)\b|sender identity"),
        ErrorRule(Meaning.MAILBOX, "400", r"^personalizations\.\d+\.to\b"),
    )

    def build_request(self, message: Message) -> HttpRequest | Outage:
        fields = parse_message_fields(message)
        try:
            header = decode_words(pop_header(fields.headers, "x-smtpapi")) or "{}"
            options = msgspec.json.decode(header, type=_SmtpApiHeader, strict=False)
        except msgspec.DecodeError as error:
            return Outage(f"daybook.yaml: headers: X-SMTPAPI has an option that cannot be sent over HTTP: {error}")
        bodies = (("text/plain", fields.text), ("text/html", fields.html))
        document = {
            "personalizations": [{"to": [_build_address(_quote_name(fields.recipient))]}],
            "from": _build_address(fields.sender),
            "reply_to": fields.reply_to and _build_address(fields.reply_to),
            "subject": fields.subject or " ",
            "content": [{"type": media_type, "value": value or " "} for media_type, value in bodies],
            "attachments": [_build_attachment(file) for file in fields.files],
            "headers": fields.headers,
            "custom_args": {name: str(value) for name, value in options.unique_args.items()}
            | {TOKEN_FIELD: fields.token},
            "categories": [options.category] if isinstance(options.category, str) else options.category,
            "asm": options.asm_group_id and {"group_id": options.asm_group_id},
            "ip_pool_name": options.ip_pool,
            "tracking_settings": {_TRACKING_SETTINGS[name]: value.settings for name, value in options.filters.items()},
        }
        return build_json_request(_TARGET, document)

    def build_probe_request(self, sender: str) -> HttpRequest:
        return build_json_request(_TARGET, {})

    def parse_relay_id(self, response: HttpResponse) -> str | None:
        return response.headers.get("x-message-id")

    def parse_error(self, response: HttpResponse) -> ApiError:
        error = next(iter(msgspec.json.decode(response.body, type=_Errors).errors), _Error())
        reset_at = response.headers.get("x-ratelimit-reset", "") if response.status == 429 else ""
        retry_after = clamp_retry_after(float(reset_at) - time.time()) if reset_at.isdecimal() else None
        return ApiError(error.field or "", error.message or "", retry_after)


def _build_address(address: Address) -> dict[str, str]:
    return {"email": address.email, "name": address.name} if address.name else {"email": address.email}


def _quote_name(recipient: Address) -> Address:
    """SendGrid splits a recipient at a comma or a semicolon in its name, unless the name is quoted."""
    needs_quotes = "," in recipient.name or ";" in recipient.name
    return Address(f'"{escape_quotes(recipient.name)}"', recipient.email) if needs_quotes else recipient


def _build_attachment(file: FilePart) -> dict[str, str]:
    # SendGrid refuses a semicolon in either field.
    name, media_type = file.name.replace(";", "_"), file.media_type.partition(";")[0]
    attachment = {"filename": name, "type": media_type, "content": file.base64_data, "disposition": "attachment"}
    return attachment | {"disposition": "inline", "content_id": file.content_id} if file.content_id else attachment
