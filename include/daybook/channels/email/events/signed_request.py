"""The types and checks that all webhook signature schemes share."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from daybook.channels.email.events.json_fields import parse_timestamp
from daybook.core.errors import DaybookError

_MAX_CLOCK_SKEW = timedelta(minutes=5)


class SignatureError(DaybookError):
    """The request's signature is missing, invalid or expired. The message may be shown to the caller."""


@dataclass(frozen=True, slots=True)
class SignedRequest:
    """Header names are in lower case."""

    headers: Mapping[str, str]
    body: bytes
    received_at: datetime

    def get_header(self, name: str) -> str:
        if not (value := self.headers.get(name)):
            raise SignatureError(f"The header {name} is missing. Turn on signing in the relay's webhook settings.")
        return value

    def parse_body(self) -> dict[str, Any]:
        try:
            document = json.loads(self.body)
        except (ValueError, RecursionError):
            document = None
        if not isinstance(document, dict):
            raise SignatureError("The body is not a JSON object, so it has no signature.")
        return document

    def check_timestamp(self, timestamp: str, retry_period: timedelta) -> datetime:
        """Return when the signature expires. The relay repeats one signature for up to `retry_period`."""
        if not (signed_at := parse_timestamp(timestamp)):
            raise SignatureError("The signature's timestamp is missing or not valid.")
        if not -_MAX_CLOCK_SKEW <= self.received_at - signed_at <= retry_period + _MAX_CLOCK_SKEW:
            raise SignatureError(
                f"The signature's timestamp is {signed_at:%Y-%m-%d %H:%M:%S} UTC, which is outside the replay window."
            )
        return signed_at + retry_period + _MAX_CLOCK_SKEW


@dataclass(frozen=True, slots=True)
class Nonce:
    """Identifies a signature that does not cover the payload, and so must not be accepted with a second payload."""

    value: str
    expires_at: datetime


@dataclass(frozen=True, slots=True)
class VerifiedPayload:
    """`body` is the part of the request that may be trusted."""

    body: bytes
    nonce: Nonce | None = None


def decode_base64(text: str) -> bytes:
    """Return no bytes if `text` is not base64."""
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        return b""
