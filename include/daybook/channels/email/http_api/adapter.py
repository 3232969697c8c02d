"""What differs between the providers' APIs: requests, credentials and responses. An adapter does no I/O for a send."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, ClassVar

import msgspec

from daybook.channels.email.composer import Message
from daybook.channels.email.http_api.responses import ApiError, ErrorRule, classify_error
from daybook.channels.email.oauth import TokenSource, get_token_source
from daybook.channels.http_client import HttpRequest, HttpResponse
from daybook.channels.outcomes import Accepted, Outage, Refused, Unknown, sanitize_reply
from daybook.config.connections import Relay
from daybook.config.relay_presets import PRESETS

JSON_HEADERS = {"Content-Type": "application/json", "Accept": "application/json"}

type FetchBody = Callable[[str], bytes]
"""Sends an authorized GET request for a target, and returns the body of its 200 response."""


@dataclass(frozen=True, slots=True)
class MessageQuery:
    """`message_id` is the Message-ID header. An acceptance before `sent_after` belongs to an earlier attempt."""

    token: str
    recipient: str
    message_id: str
    sent_after: datetime


class Adapter(ABC):
    """Owned by one thread. The default credential is the Connection's password, as a bearer token."""

    success_status: ClassVar[int] = 200
    has_relay_id: ClassVar[bool] = True
    supports_lookup: ClassVar[bool] = False
    error_rules: ClassVar[tuple[ErrorRule, ...]] = ()

    def __init__(self, relay: Relay) -> None:
        assert relay.api
        self.account = relay.api
        preset = PRESETS[relay.api.provider]
        self.max_message_bytes = preset.api_max_message_size or preset.max_message_size or 0
        # A key that was read from a file often ends with a line break.
        self.secret = (relay.api.fields.password or "").strip()

    @abstractmethod
    def build_request(self, message: Message) -> HttpRequest | Outage:
        """Equal messages give equal requests. An Outage names a setting that the API cannot express."""

    @abstractmethod
    def build_probe_request(self, sender: str) -> HttpRequest:
        """Return a send request without a recipient or a message. It fails with 400 or 422 if it is authorized."""

    @abstractmethod
    def parse_error(self, response: HttpResponse) -> ApiError:
        """May raise msgspec.DecodeError."""

    def parse_relay_id(self, response: HttpResponse) -> str | None:
        """May raise msgspec.DecodeError."""
        return None

    def build_auth_headers(self, request: HttpRequest, timeout: timedelta) -> Mapping[str, str] | Outage:
        return {"Authorization": f"Bearer {self.secret}"}

    def invalidate_credentials(self, response: HttpResponse) -> bool:
        """Discard temporary credentials that `response` rejects. Return whether others can be obtained."""
        return False

    def find_message(self, query: MessageQuery, fetch_body: FetchBody) -> str | None:
        """Return the provider's id for an accepted message that matches `query`. May raise msgspec.DecodeError."""
        return None

    def authorize_request(self, request: HttpRequest, timeout: timedelta) -> HttpRequest | Outage:
        headers = self.build_auth_headers(request, timeout)
        if isinstance(headers, Outage):
            return headers
        return HttpRequest(request.method, request.target, {**request.headers, **headers}, request.body)

    def classify_response(self, response: HttpResponse) -> Accepted | Refused | Outage | Unknown:
        if response.status == self.success_status:
            relay_id = None
            with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                relay_id = sanitize_reply(self.parse_relay_id(response) or "") or None
            # A 200 without an id may come from a proxy's login page, or from another service on this host.
            if relay_id or not self.has_relay_id:
                return Accepted(sanitize_reply(f"HTTP {response.status} {relay_id or ''}"), relay_id)
        return classify_error(response.status, self.read_error(response), self.error_rules)

    def read_error(self, response: HttpResponse) -> ApiError:
        try:
            code, text, retry_after = self.parse_error(response)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            is_plain_text = response.headers.get("content-type", "").startswith("text/plain")
            code, text, retry_after = "", response.body[:2000].decode(errors="replace") if is_plain_text else "", None
        if 300 <= response.status < 400:
            text = "Redirects are not followed. Correct the Connection's host."
        elif response.status < 300 and not code:
            text = f"is not how {self.account.provider} confirms a message."
        return ApiError(
            code, text.replace(self.secret, "***") if self.secret else text, response.retry_after or retry_after
        )

    def get_extra(self, name: str) -> str:
        return str(self.account.fields.extra.get(name) or "")


class OAuthAdapter(Adapter):
    def __init__(self, relay: Relay) -> None:
        super().__init__(relay)
        assert relay.oauth
        self.credentials = relay.oauth
        self.token_source: TokenSource = get_token_source(relay.oauth)

    def build_auth_headers(self, request: HttpRequest, timeout: timedelta) -> Mapping[str, str] | Outage:
        token = self.token_source.get_token(timeout)
        if isinstance(token, Outage):
            return token
        self.secret = token
        return super().build_auth_headers(request, timeout)

    def invalidate_credentials(self, response: HttpResponse) -> bool:
        return response.status == 401 and self.token_source.invalidate_token(self.secret)


def build_json_request(target: str, document: Mapping[str, Any], **headers: str) -> HttpRequest:
    """Top-level fields without a value are omitted."""
    body = msgspec.json.encode({name: value for name, value in document.items() if value or value is False})
    return HttpRequest("POST", target, JSON_HEADERS | headers, body)
