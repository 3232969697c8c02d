"""Verifies the webhook signatures of SendGrid, Mailgun, Resend and Amazon SNS. Postmark has none.

Each verifier raises SignatureError for a bad request, and ValueError for a bad Connection.
"""

import hmac
import json
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from daybook.channels.email.events.json_fields import get_text
from daybook.channels.email.events.signed_request import (
    Nonce,
    SignatureError,
    SignedRequest,
    VerifiedPayload,
    decode_base64,
)
from daybook.channels.email.events.sns_signature import verify_sns_signature
from daybook.config.connections import ConnectionFields

# SendGrid retries for 24 hours and Mailgun for 8. Resend signs each attempt with a new timestamp.
_SENDGRID_RETRY_PERIOD = timedelta(hours=25)
_MAILGUN_RETRY_PERIOD = timedelta(hours=9)
_RESEND_RETRY_PERIOD = timedelta(0)
_MISMATCH = "The signature does not match the password of the Connection daybook_events_{relay}."


def _verify_sendgrid_signature(request: SignedRequest, fields: ConnectionFields) -> VerifiedPayload:
    keys = [_load_sendgrid_key(text) for text in _list_secrets(fields)]
    signature = decode_base64(request.get_header("x-twilio-email-event-webhook-signature"))
    timestamp = request.get_header("x-twilio-email-event-webhook-timestamp")
    request.check_timestamp(timestamp, _SENDGRID_RETRY_PERIOD)
    for key in keys:
        with suppress(InvalidSignature):
            key.verify(signature, timestamp.encode() + request.body, ec.ECDSA(hashes.SHA256()))
            return VerifiedPayload(request.body)
    raise SignatureError(_MISMATCH.format(relay="sendgrid"))


def _load_sendgrid_key(text: str) -> ec.EllipticCurvePublicKey:
    with suppress(ValueError, UnsupportedAlgorithm):
        if isinstance(key := serialization.load_der_public_key(decode_base64(text)), ec.EllipticCurvePublicKey):
            return key
    raise ValueError("the password must be the webhook's verification key, in base64 as SendGrid shows it")


def _verify_mailgun_signature(request: SignedRequest, fields: ConnectionFields) -> VerifiedPayload:
    keys, document = _list_secrets(fields), request.parse_body()
    timestamp, token = (get_text(document, "signature", name) for name in ("timestamp", "token"))
    expires_at = request.check_timestamp(timestamp, _MAILGUN_RETRY_PERIOD)
    # The events of a subaccount are also signed with the key of its parent.
    signatures = [get_text(document, "signature", name).encode() for name in ("signature", "parent-signature")]
    expected = [hmac.digest(key.encode(), (timestamp + token).encode(), "sha256").hex().encode() for key in keys]
    if not _has_match(signatures, expected):
        raise SignatureError(_MISMATCH.format(relay="mailgun"))
    payload = json.dumps(document.get("event-data"), sort_keys=True).encode()
    return VerifiedPayload(payload, Nonce(timestamp + token, expires_at))


def _verify_resend_signature(request: SignedRequest, fields: ConnectionFields) -> VerifiedPayload:
    keys = [decode_base64(text.removeprefix("whsec_")) for text in _list_secrets(fields)]
    if not all(keys):
        raise ValueError("the password must be the webhook's signing secret, which starts with whsec_")
    message_id, timestamp, entries = (request.get_header(f"svix-{name}") for name in ("id", "timestamp", "signature"))
    request.check_timestamp(timestamp, _RESEND_RETRY_PERIOD)
    signatures = [decode_base64(entry[3:]) for entry in entries.split() if entry.startswith("v1,")]
    content = f"{message_id}.{timestamp}.".encode() + request.body
    if not _has_match(signatures, [hmac.digest(key, content, "sha256") for key in keys]):
        raise SignatureError(_MISMATCH.format(relay="resend"))
    return VerifiedPayload(request.body)


def _list_secrets(fields: ConnectionFields) -> list[str]:
    """The password holds several secrets, separated by whitespace, while one is rotated."""
    if not (secrets := (fields.password or "").split()):
        raise ValueError("the password is empty. Set it to the key that verifies the webhook's signatures")
    return secrets


def _has_match(signatures: list[bytes], expected_signatures: list[bytes]) -> bool:
    return any(hmac.compare_digest(actual, expected) for actual in signatures for expected in expected_signatures)


VERIFIERS: dict[str, Callable[[SignedRequest, ConnectionFields], VerifiedPayload]] = {
    "ses": verify_sns_signature,
    "sendgrid": _verify_sendgrid_signature,
    "mailgun": _verify_mailgun_signature,
    "resend": _verify_resend_signature,
}
