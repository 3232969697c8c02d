"""The Gmail API's users.messages.send, and its search of sent mail."""

import re
import time
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from email.utils import getaddresses
from urllib.parse import quote, urlencode

import msgspec

from daybook.channels.email.composer import Message
from daybook.channels.email.http_api.adapter import FetchBody, MessageQuery, OAuthAdapter, build_json_request
from daybook.channels.email.http_api.responses import ApiError, ErrorRule, Meaning
from daybook.channels.email.oauth import get_token_source
from daybook.channels.http_client import HttpRequest, HttpResponse, clamp_retry_after

_MESSAGES_PATH = "/gmail/v1/users/me/messages"
_READ_SCOPE = "https://www.googleapis.com/auth/gmail.readonly"
_MAX_CANDIDATE_COUNT = 25
# Sent mail is dated when Gmail handles the request.
_SEARCH_WINDOW = timedelta(hours=2)
_RETRY_AT = re.compile(r"Retry after (\d{4}-\d\d-\d\dT[\d:.]+Z)")


class _Header(msgspec.Struct):
    name: str
    value: str


class _Payload(msgspec.Struct):
    headers: list[_Header] = []


class _Message(msgspec.Struct, rename="camel"):
    id: str
    label_ids: list[str] = []
    internal_date: int = 0
    payload: _Payload | None = None


class _SearchResults(msgspec.Struct):
    messages: list[_Message] = []


class _ErrorDetail(msgspec.Struct):
    reason: str = ""


class _Error(msgspec.Struct):
    message: str = ""
    status: str = ""
    errors: list[_ErrorDetail] = []


class _ErrorResponse(msgspec.Struct):
    error: _Error


class GmailAdapter(OAuthAdapter):
    supports_lookup = True
    error_rules = (
        ErrorRule(Meaning.THROTTLED, "403", r"^\w*(LimitExceeded|quotaExceeded):"),
        ErrorRule(Meaning.MAILBOX, "400", r"invalid to header|recipient address"),
        ErrorRule(Meaning.SENDER, "40[03]", r"invalid (from|reply-to) header|delegation denied"),
        ErrorRule(Meaning.OUTAGE, "400", r"^failedPrecondition:"),
    )

    def build_request(self, message: Message) -> HttpRequest:
        target = f"/upload{_MESSAGES_PATH}/send?uploadType=media"
        return HttpRequest("POST", target, {"Content-Type": "message/rfc822"}, message.head + message.body)

    def build_probe_request(self, sender: str) -> HttpRequest:
        return build_json_request(f"{_MESSAGES_PATH}/send", {})

    def parse_relay_id(self, response: HttpResponse) -> str:
        return msgspec.json.decode(response.body, type=_Message, strict=False).id

    def parse_error(self, response: HttpResponse) -> ApiError:
        error = msgspec.json.decode(response.body, type=_ErrorResponse).error
        retry_after = None
        with suppress(ValueError):
            if match := _RETRY_AT.search(error.message):
                retry_after = clamp_retry_after(datetime.fromisoformat(match[1]).timestamp() - time.time())
        return ApiError(error.errors[0].reason if error.errors else error.status, error.message, retry_after)

    def find_message(self, query: MessageQuery, fetch_body: FetchBody) -> str | None:
        """Gmail may replace Message-ID and cannot search other headers, so each candidate's token is compared."""
        if self.credentials.service_account:
            # A separate token, so that sending works for a service account that may not read mail.
            self.token_source = get_token_source(replace(self.credentials, scope=_READ_SCOPE))
        since = query.sent_after.timestamp()
        search = f'to:"{query.recipient}" after:{int(since) - 1} before:{int(since + _SEARCH_WINDOW.total_seconds())}'
        parameters = urlencode({"q": search, "labelIds": "SENT", "maxResults": _MAX_CANDIDATE_COUNT})
        results = msgspec.json.decode(fetch_body(f"{_MESSAGES_PATH}?{parameters}"), type=_SearchResults)
        for candidate in reversed(results.messages[:_MAX_CANDIDATE_COUNT]):
            body = fetch_body(f"{_MESSAGES_PATH}/{quote(candidate.id, safe='')}?format=metadata")
            message = msgspec.json.decode(body, type=_Message, strict=False)
            headers = {header.name.lower(): header.value for header in (message.payload or _Payload()).headers}
            if (
                headers.get("x-daybook-token") == query.token
                and query.recipient.lower() in (email.lower() for _, email in getaddresses([headers.get("to", "")]))
                and "SENT" in message.label_ids
                and message.internal_date >= since * 1000
            ):
                return message.id
        return None
