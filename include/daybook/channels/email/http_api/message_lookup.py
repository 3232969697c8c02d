"""Asks a provider's API whether it accepted a message. Not finding the message proves nothing."""

from datetime import timedelta

import msgspec

from daybook.channels.email.http_api.adapter import Adapter, MessageQuery
from daybook.channels.email.http_api.adapters import load_adapter_class
from daybook.channels.email.http_api.api_transport import create_adapter, fetch_read_only
from daybook.channels.http_client import HttpClient, HttpRequest
from daybook.channels.outcomes import Accepted, Outage, sanitize_reply
from daybook.config.connections import Relay

__all__ = ["MessageQuery", "find_message", "supports_lookup"]


class _LookupFailedError(Exception):
    def __init__(self, outage: Outage) -> None:
        self.outage = outage


def supports_lookup(relay: Relay) -> bool:
    return relay.api is not None and load_adapter_class(relay.api.provider).supports_lookup


def find_message(relay: Relay, query: MessageQuery, timeout: timedelta) -> Accepted | Outage | None:
    """Return Accepted only for a message with the token and the recipient of `query`, from `sent_after` on."""
    adapter = create_adapter(relay)
    if isinstance(adapter, Outage):
        return adapter
    provider = adapter.account.provider
    with HttpClient(adapter.account.endpoint, timeout) as client:
        try:
            relay_id = adapter.find_message(query, lambda target: _fetch_body(adapter, client, target, timeout))
        except _LookupFailedError as error:
            return error.outage
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return Outage(f"The search results of {provider} do not have the documented format.")
    if not relay_id:
        return None
    return Accepted(sanitize_reply(f"The API of {provider} lists it as {relay_id}"), sanitize_reply(relay_id))


def _fetch_body(adapter: Adapter, client: HttpClient, target: str, timeout: timedelta) -> bytes:
    response = fetch_read_only(adapter, client, HttpRequest("GET", target, {"Accept": "application/json"}), timeout)
    if isinstance(response, Outage):
        raise _LookupFailedError(response)
    if response.status == 200:
        return response.body
    outcome = adapter.classify_response(response)
    raise _LookupFailedError(outcome if isinstance(outcome, Outage) else Outage(outcome.reply, response.retry_after))
