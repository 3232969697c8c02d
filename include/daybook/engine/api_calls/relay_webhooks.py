"""Authenticates the payload of a relay's webhook with the Connection `daybook_events_<relay>`."""

import hashlib
from collections.abc import Mapping

from daybook.channels.email.events.signatures import VERIFIERS
from daybook.channels.email.events.signed_request import SignatureError, SignedRequest
from daybook.core.errors import BadInput, DaybookError
from daybook.engine.context import AppContext
from daybook.ledger import relay_event_queries


def verify_webhook(context: AppContext, relay: str, headers: Mapping[str, str], body: bytes) -> bytes:
    """Return the part of `body` that the signature authenticates, or all of it if there is no Connection.

    A bad Connection raises DaybookError rather than BadInput, since the relay should retry the request.
    """
    conn_id = f"daybook_events_{relay}"
    try:
        if relay not in VERIFIERS or (fields := context.connections.find_fields(conn_id)) is None:
            return body
        payload = VERIFIERS[relay](SignedRequest(headers, body, context.ledger.get_current_time()), fields)
    except BadInput as error:
        raise DaybookError(str(error)) from None
    except ValueError as error:
        raise DaybookError(f"Connection {conn_id}: {error}.") from None
    if nonce := payload.nonce:
        nonce_digest, payload_digest = (hashlib.sha256(data).digest() for data in (nonce.value.encode(), payload.body))
        if not relay_event_queries.register_nonce(context.ledger, nonce_digest, payload_digest, nonce.expires_at):
            raise SignatureError("The signature was already used with another event.")
    return payload.body
