"""Mailgun's POST /v3/<domain>/messages.mime, and its event log."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any
from urllib.parse import quote, urlencode

import msgspec
import pybase64

from daybook.channels.email.composer import Message
from daybook.channels.email.http_api.adapter import Adapter, FetchBody, MessageQuery
from daybook.channels.email.http_api.message_fields import (
    parse_headers,
)
from daybook.channels.email.http_api.responses import ApiError, ErrorRule, Meaning
from daybook.channels.http_client import HttpRequest, HttpResponse
from daybook.config.relay_presets import TOKEN_FIELD

# No line of a composed message starts with it: headers cannot, and every part is base64.
_BOUNDARY = "daybook-form-boundary"
_FORM_HEADERS = {"Content-Type": f"multipart/form-data; boundary={_BOUNDARY}"}
_FORM_END = f"--{_BOUNDARY}--\r\n".encode()


class _Response(msgspec.Struct):
    id: str = ""
    message: str = ""


class _EventMessage(msgspec.Struct):
    headers: dict[str, Any] = {}


class _Event(msgspec.Struct):
    event: str
    timestamp: float
    recipient: str = ""
    message: _EventMessage | None = None


class _Events(msgspec.Struct):
    items: list[_Event]


class MailgunAdapter(Adapter):
    supports_lookup = True
    error_rules = (
        ErrorRule(Meaning.THROTTLED, "40[023]|420", r"limit (\S+ )?exceeded|exceeded.*limit|probation|too fast"),
        ErrorRule(Meaning.MESSAGE, "400", r"too (large|big)|message size"),
        ErrorRule(Meaning.MAILBOX, "400", r"\bto'? parameter"),
        # A 401 also means that the key is not valid for the sender's domain.
        ErrorRule(Meaning.SENDER, "401"),
        ErrorRule(Meaning.SENDER, "40[034]", r"\bfrom'? parameter|domain|sandbox"),
    )

    def build_auth_headers(self, request: HttpRequest, timeout: timedelta) -> Mapping[str, str]:
        return {"Authorization": f"Basic {pybase64.b64encode_as_string(f'api:{self.secret}'.encode())}"}

    def build_request(self, message: Message) -> HttpRequest:
        fields = _format_field("to", message.recipient)
        fields += _format_field(f"v:{TOKEN_FIELD}", parse_headers(message)["X-Daybook-Token"])
        file_headers = (
            f'--{_BOUNDARY}\r\nContent-Disposition: form-data; name="message"; filename="message.eml"\r\n'
            "Content-Type: application/octet-stream\r\n\r\n"
        )
        body = b"".join(((fields + file_headers).encode(), message.head, message.body, b"\r\n", _FORM_END))
        return HttpRequest("POST", f"{self._get_domain_path(message.sender)}/messages.mime", _FORM_HEADERS, body)

    def build_probe_request(self, sender: str) -> HttpRequest:
        body = _format_field("o:testmode", "yes").encode() + _FORM_END
        return HttpRequest("POST", f"{self._get_domain_path(sender)}/messages.mime", _FORM_HEADERS, body)

    def parse_relay_id(self, response: HttpResponse) -> str:
        return msgspec.json.decode(response.body, type=_Response).id.strip("<>")

    def parse_error(self, response: HttpResponse) -> ApiError:
        return ApiError("", msgspec.json.decode(response.body, type=_Response).message)

    def find_message(self, query: MessageQuery, fetch_body: FetchBody) -> str | None:
        message_id, since = query.message_id.strip("<>"), query.sent_after.timestamp()
        parameters = {"event": "accepted", "message-id": message_id, "begin": int(since), "ascending": "yes"}
        body = fetch_body(f"{self._get_domain_path(message_id)}/events?{urlencode(parameters)}")
        for event in msgspec.json.decode(body, type=_Events).items:
            if (
                event.event == "accepted"
                and event.message
                and event.message.headers.get("message-id") == message_id
                and event.recipient.lower() == query.recipient.lower()
                and event.timestamp >= since
            ):
                return message_id
        return None

    def _get_domain_path(self, address: str) -> str:
        return f"/v3/{quote(self.get_extra('domain') or address.rpartition('@')[2], safe='')}"


def _format_field(name: str, value: str) -> str:
    return f'--{_BOUNDARY}\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n{value}\r\n'
