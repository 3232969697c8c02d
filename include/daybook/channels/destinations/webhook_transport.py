"""The transport that posts a report as JSON, signed as the Standard Webhooks specification defines."""

import base64
import hmac
import time
from datetime import UTC, timedelta

import msgspec

from daybook.channels.destinations.message import DestinationMessage
from daybook.channels.http_client import HttpClient, HttpRequest, HttpResponse, NoResponse, NotReceived
from daybook.channels.outcomes import Accepted, Deferred, Dropped, Outage, Outcome, Refused, Unknown
from daybook.config.connections import ConnectionFields, build_http_endpoint
from daybook.core.errors import BadInput, DaybookError

EVENT_TYPE = "report.ready"
_SECRET_PREFIX = "whsec_"
# The status of a wrong secret, a wrong URL or a retired endpoint.
_ENDPOINT_STATUSES = (401, 403, 404, 405, 410)


class WebhookTransport:
    """A response's body is never read into an outcome, because it may echo the report."""

    def __init__(self, conn_id: str, fields: ConnectionFields, timeout: timedelta) -> None:
        endpoint = build_http_endpoint(conn_id, fields)
        self._keys = _parse_secrets(conn_id, fields.password)
        self._authority = endpoint.authority
        self._client = HttpClient(endpoint, timeout)
        self._body = b""
        self.is_usable = True

    def prepare_message(self, message: DestinationMessage) -> Outcome | None:
        if message.content.data is None:
            return Refused(
                "The stored content was rendered before the type had this destination. "
                "Use daybook replay once the report's other deliveries have finished."
            )
        self._body = _build_body(message, message.content.data)
        error = self._client.open_connection()
        return Outage(error.reason) if error else None

    def send_message(self, message: DestinationMessage, next_message: DestinationMessage | None = None) -> None:
        body, self._body = self._body, b""
        webhook_id, timestamp = f"msg_{message.delivery_id}", int(time.time())
        headers = {
            "Content-Type": "application/json",
            "webhook-id": webhook_id,
            "webhook-timestamp": str(timestamp),
            "webhook-signature": " ".join(compute_signature(key, webhook_id, timestamp, body) for key in self._keys),
        }
        self._client.send_request(HttpRequest("POST", headers=headers, body=body))

    def read_outcome(self) -> Outcome:
        match self._client.read_response():
            case NotReceived(reason, is_stale):
                return Dropped(reason) if is_stale else Outage(reason)
            case NoResponse(reason):
                return Unknown(reason)
            case response:
                return self._classify_response(response)

    def close_connection(self) -> None:
        self.is_usable = False
        self._client.close_connection()

    def check_access(self) -> str:
        if error := self._client.open_connection():
            raise DaybookError(error.reason)
        return f"{self._authority} accepts connections; no request was sent"

    def _classify_response(self, response: HttpResponse) -> Outcome:
        status, retry_after = response.status, response.retry_after
        reply, signature = f"{self._authority} returned HTTP {status}.", f"HTTP {status}"
        if status < 300:
            return Accepted(reply)
        if status < 400:
            return Outage(f"{reply} Redirects are not followed. Put the final URL in the Connection.")
        if status == 429:
            return Outage(reply, retry_after, throttled=True)
        if status == 503:
            # A gateway sends a bare 503 when its backend fails in mid-request.
            return Outage(reply, retry_after, is_ambiguous=retry_after is None)
        if status in _ENDPOINT_STATUSES:
            return Outage(reply, signature=signature, if_isolated=Refused(reply))
        if status >= 500:
            # One payload may crash a receiver that handles all others.
            deferral = Deferred(reply, retry_after)
            return Outage(reply, retry_after, signature=signature, if_isolated=deferral, is_ambiguous=True)
        if status in (408, 409, 425):
            return Deferred(reply, retry_after, signature)
        return Refused(reply, signature)


def compute_signature(key: bytes, webhook_id: str, timestamp: int, body: bytes) -> str:
    digest = hmac.digest(key, f"{webhook_id}.{timestamp}.".encode() + body, "sha256")
    return f"v1,{base64.b64encode(digest).decode()}"


def _parse_secrets(conn_id: str, password: str | None) -> list[bytes]:
    """Several `whsec_` secrets, separated by spaces, allow a rotation. Other text is the key itself."""
    if not password or not password.strip():
        raise BadInput(f"Connection {conn_id} has no password. Set it to the signing secret, {_SECRET_PREFIX}<base64>.")
    if not password.lstrip().startswith(_SECRET_PREFIX):
        return [password.encode()]
    encoded_keys = [secret.removeprefix(_SECRET_PREFIX).rstrip("=") for secret in password.split()]
    try:
        keys = [base64.b64decode(text + "=" * (-len(text) % 4), validate=True) for text in encoded_keys]
    except ValueError:
        keys = [b""]
    if not all(keys):
        raise BadInput(f"Connection {conn_id}: the password is not base64 after {_SECRET_PREFIX}.")
    return keys


def _build_body(message: DestinationMessage, datasets: bytes) -> bytes:
    """Return the same bytes on every attempt."""
    request, content = message.request, message.content
    window_start, window_end = request.window_start.astimezone(UTC), request.window_end.astimezone(UTC)
    data = {
        "key": str(message.key),
        "tenant_id": request.tenant_id,
        "report_date": request.report_date,
        "report_type": message.report_type,
        "revision": message.revision,
        "corrected": message.is_corrected,
        "period": {
            "first_date": request.first_date,
            "last_date": request.report_date,
            "window_start": window_start,
            "window_end": window_end,
            "timezone": request.timezone,
        },
        "subject": content.subject.encode(errors="replace").decode(),
        "datasets": msgspec.Raw(datasets),
    }
    return msgspec.json.encode({"type": EVENT_TYPE, "timestamp": window_end, "data": data})
