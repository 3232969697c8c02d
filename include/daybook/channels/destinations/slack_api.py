"""Calls Slack's Web API, and maps its errors to outcomes."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any
from urllib.parse import urlencode

from daybook.channels.http_client import HttpClient, HttpRequest, HttpResponse, HttpResult, NoResponse, NotReceived
from daybook.channels.outcomes import Deferred, Dropped, Outage, Refused, Unknown
from daybook.config.connections import ConnectionFields, HttpEndpoint, build_http_endpoint, parse_http_url
from daybook.core.content import File
from daybook.core.errors import BadInput

_DEFAULT_URL = "https://slack.com/api/"
# A page of 200 channels with long topics.
_MAX_RESPONSE_BYTES = 10_000_000
_DEFAULT_RETRY_AFTER = timedelta(seconds=30)
_ERROR_CODE = re.compile(r"[a-z_]{1,60}")
_RATE_ERRORS = {"ratelimited", "rate_limited", "message_limit_exceeded"}
# Slack documents that a part of the operation may have succeeded.
_AMBIGUOUS_ERRORS = {"internal_error", "fatal_error", "unknown_error"}
_WORKSPACE_ERRORS = {
    "accesslimited",
    "account_inactive",
    "file_uploads_disabled",
    "invalid_auth",
    "missing_scope",
    "not_allowed_token_type",
    "not_authed",
    "org_login_required",
    "request_timeout",
    "service_unavailable",
    "storage_limit_reached",
    "team_access_not_granted",
    "team_added_to_org",
    "token_expired",
    "token_revoked",
}
_CHANNEL_ERRORS = re.compile(
    r".*channel.*|invalid_arguments|is_archived|restricted_action.*|access_denied|no_permission"
)

type Failure = Refused | Deferred | Outage | Dropped | Unknown


class SlackError(Exception):
    """`code` is Slack's `error`, if it returned one."""

    def __init__(self, outcome: Failure, code: str | None = None) -> None:
        super().__init__(outcome.reply)
        self.outcome = outcome
        self.code = code


class SlackApi:
    """Owned by one thread. Every call raises SlackError unless Slack confirms it."""

    def __init__(self, conn_id: str, fields: ConnectionFields, timeout: timedelta) -> None:
        token = (fields.password or "").strip()
        if not re.fullmatch(r"[!-~]+", token):
            raise BadInput(f"Connection {conn_id} has no valid password. Set it to the bot token, xoxb-....")
        self._authorization = f"Bearer {token}"
        self._endpoint = build_http_endpoint(conn_id, fields, str(fields.extra.get("base_url") or _DEFAULT_URL))
        self._timeout = timeout
        self._client = HttpClient(self._endpoint, timeout, _MAX_RESPONSE_BYTES)
        self._method = ""

    def open_connection(self) -> None:
        if error := self._client.open_connection():
            raise SlackError(Outage(error.reason))

    def send_call(self, method: str, arguments: Mapping[str, Any]) -> None:
        form = {name: value if isinstance(value, str) else json.dumps(value) for name, value in arguments.items()}
        headers = {"Authorization": self._authorization, "Content-Type": "application/x-www-form-urlencoded"}
        self._method = method
        self._client.send_request(
            HttpRequest("POST", f"/{method}", headers, urlencode(form, errors="replace").encode())
        )

    def read_result(self) -> dict[str, Any]:
        response = _require_success(self._method, self._client.read_response())
        result = None
        with suppress(ValueError, RecursionError):
            result = json.loads(response.body)
        if not isinstance(result, dict) or not isinstance(result.get("ok"), bool):
            raise SlackError(Unknown(f"The response to {self._method} is not Slack's JSON."))
        if not result["ok"]:
            code = str(result.get("error"))
            code = code if _ERROR_CODE.fullmatch(code) else "unknown_error"
            raise SlackError(_classify_error(self._method, code, response.retry_after), code)
        return result

    def call_method(self, method: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        self.send_call(method, arguments)
        return self.read_result()

    def upload_file(self, file: File) -> str:
        """Return the file's id. Slack discards the file unless files.completeUploadExternal names that id."""
        result = self.call_method("files.getUploadURLExternal", {"filename": file.name, "length": len(file.data)})
        if not isinstance(file_id := result.get("file_id"), str):
            raise SlackError(Outage("files.getUploadURLExternal returned no file_id."))
        request = HttpRequest("POST", headers={"Content-Type": "application/octet-stream"}, body=file.data)
        with HttpClient(self._parse_upload_url(str(result.get("upload_url"))), self._timeout) as client:
            _require_success("the upload", client.fetch_response(request))
        return file_id

    def close_connection(self) -> None:
        self._client.close_connection()

    def _parse_upload_url(self, url: str) -> HttpEndpoint:
        """Accept only the API's own server, or https on a subdomain of it, such as files.slack.com."""
        api = self._endpoint
        with suppress(BadInput):
            upload = parse_http_url(url, "upload_url", api.ca_file)
            is_subdomain = upload.host.endswith("." + api.host.removeprefix("www.").removeprefix("api."))
            if (upload.scheme, upload.authority) == (api.scheme, api.authority) or (
                upload.scheme == "https" and is_subdomain
            ):
                return upload
        raise SlackError(Outage(f"files.getUploadURLExternal returned an upload_url that is not on {api.host}."))


def _require_success(step: str, result: HttpResult) -> HttpResponse:
    match result:
        case NotReceived(reason, is_stale):
            raise SlackError(Dropped(reason) if is_stale else Outage(reason))
        case NoResponse(reason):
            raise SlackError(Unknown(reason))
    reply = f"Slack returned HTTP {result.status} for {step}."
    if result.status < 300:
        return result
    if result.status == 429:
        raise SlackError(Outage(reply, result.retry_after or _DEFAULT_RETRY_AFTER, throttled=True))
    if result.status == 413:
        raise SlackError(Refused(reply))
    raise SlackError(Unknown(reply) if result.status >= 500 else Outage(reply, result.retry_after))


def _classify_error(method: str, code: str, retry_after: timedelta | None) -> Failure:
    reply = f"Slack returned {code} for {method}."
    if code in _RATE_ERRORS:
        return Outage(reply, retry_after or _DEFAULT_RETRY_AFTER, throttled=True)
    if code in _AMBIGUOUS_ERRORS:
        return Unknown(reply)
    if code in _WORKSPACE_ERRORS:
        return Outage(reply, retry_after)
    if _CHANNEL_ERRORS.fullmatch(code):
        # No signature: any number of tenants with a wrong channel is not an outage.
        return Refused(f"{reply} Check the channel, and invite the app to it.")
    return Refused(reply, signature=code)
