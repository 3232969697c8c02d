"""The `Transport` for every HTTP mail API. A request is built before the ledger's commit, and written after it."""

from datetime import timedelta

from daybook.channels.email.composer import Message
from daybook.channels.email.http_api.adapter import Adapter
from daybook.channels.email.http_api.adapters import load_adapter_class
from daybook.channels.email.http_api.responses import format_reply
from daybook.channels.http_client import HttpClient, HttpRequest, HttpResponse, NoResponse, NotReceived
from daybook.channels.outcomes import Dropped, Outage, Outcome, Refused, Unknown, sanitize_reply
from daybook.config.connections import Relay
from daybook.core.errors import BadInput


class ApiTransport:
    def __init__(self, adapter: Adapter, client: HttpClient, timeout: timedelta) -> None:
        self.is_usable = True
        self._adapter = adapter
        self._client = client
        self._timeout = timeout
        self._prepared: tuple[Message, HttpRequest] | None = None
        self._next_message: Message | None = None
        self._prebuilt: tuple[Message, HttpRequest | Refused | Outage] | None = None
        self._has_renewed_credentials = False

    def prepare_message(self, message: Message) -> Outcome | None:
        """Build and authorize the request, and connect. No byte of it is written."""
        prebuilt, self._prebuilt, self._prepared = self._prebuilt, None, None
        if not self.is_usable:
            return Dropped("The connection was closed before the message was sent.")
        request = prebuilt[1] if prebuilt and prebuilt[0] is message else self._build_request(message)
        if isinstance(request, HttpRequest):
            request = self._adapter.authorize_request(request, self._timeout)
        if not isinstance(request, HttpRequest):
            return request
        if failure := self._client.open_connection():
            self.close_connection()
            return Outage(failure.reason)
        self._prepared = message, request
        return None

    def send_message(self, message: Message, next_message: Message | None = None) -> None:
        prepared, self._prepared = self._prepared, None
        if not prepared or prepared[0] != message:
            raise ValueError("send_message requires the message that was passed to prepare_message.")
        self._client.send_request(prepared[1])
        self._next_message = next_message

    def read_outcome(self) -> Outcome:
        next_message, self._next_message = self._next_message, None
        if next_message:
            # This runs while the provider handles the request, and the ledger commits for `next_message`.
            self._prebuilt = next_message, self._build_request(next_message)
        match self._client.read_response():
            case NotReceived(reason, is_stale):
                self.close_connection()
                return Dropped(reason) if is_stale else Outage(reason)
            case NoResponse(reason):
                self.close_connection()
                return Unknown(sanitize_reply(reason))
            case HttpResponse() as response:
                return self._classify_response(response)

    def close_connection(self) -> None:
        self.is_usable = False
        self._prepared = self._prebuilt = None
        self._client.close_connection()

    def _classify_response(self, response: HttpResponse) -> Outcome:
        outcome = self._adapter.classify_response(response)
        is_renewable = self._adapter.invalidate_credentials(response)
        has_renewed, self._has_renewed_credentials = self._has_renewed_credentials, is_renewable
        # The request was rejected unprocessed. The engine commits again and repeats it, once, with new credentials.
        return Dropped(outcome.reply) if is_renewable and not has_renewed else outcome

    def _build_request(self, message: Message) -> HttpRequest | Refused | Outage:
        size, limit = len(message.head) + len(message.body), self._adapter.max_message_bytes
        if size > limit:
            provider = self._adapter.account.provider
            return Refused(f"The message has {size:,} bytes, and the API of {provider} takes at most {limit:,}.")
        if not (message.sender + message.recipient).isprintable():
            return Refused("An address has a control character in it.")
        return self._adapter.build_request(message)


def create_adapter(relay: Relay) -> Adapter | Outage:
    assert relay.api
    try:
        return load_adapter_class(relay.api.provider)(relay)
    except BadInput as error:
        return Outage(sanitize_reply(str(error)))


def open_api_transport(relay: Relay, timeout: timedelta) -> ApiTransport | Outage:
    """Connect, with TLS. The provider sees the credentials with the first message."""
    adapter = create_adapter(relay)
    if isinstance(adapter, Outage):
        return adapter
    client = HttpClient(adapter.account.endpoint, timeout)
    if failure := client.open_connection():
        return Outage(failure.reason)
    return ApiTransport(adapter, client, timeout)


def check_api_access(relay: Relay, timeout: timedelta, sender: str) -> Outage | None:
    """Return None if the API accepts the credentials for sending. The request has no recipient, so nothing is sent."""
    adapter = create_adapter(relay)
    if isinstance(adapter, Outage):
        return adapter
    with HttpClient(adapter.account.endpoint, timeout) as client:
        response = fetch_read_only(adapter, client, adapter.build_probe_request(sender), timeout)
    if isinstance(response, Outage):
        return response
    outcome = adapter.classify_response(response)
    if response.status in (400, 422) and (not isinstance(outcome, Outage) or outcome.is_about_sender):
        return None
    return Outage(format_reply(response.status, adapter.read_error(response)))


def fetch_read_only(
    adapter: Adapter, client: HttpClient, request: HttpRequest, timeout: timedelta, can_retry: bool = True
) -> HttpResponse | Outage:
    """Authorize and send a request that cannot deliver a message. It is repeated once if its token has expired."""
    authorized_request = adapter.authorize_request(request, timeout)
    if isinstance(authorized_request, Outage):
        return authorized_request
    response = client.fetch_response(authorized_request)
    if not isinstance(response, HttpResponse):
        return Outage(response.reason)
    if adapter.invalidate_credentials(response) and can_retry:
        return fetch_read_only(adapter, client, request, timeout, can_retry=False)
    return response
