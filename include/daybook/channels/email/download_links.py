"""Signed, expiring links to archived attachments. A link names a delivery, so it shows no address and no tenant."""

import hmac
import re
import struct
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import NamedTuple

PATH = "/daybook/files"

# Delivery token, content hash, attachment position and expiry time.
_PAYLOAD = struct.Struct(">16s32sHQ")
_SIGNATURE_BYTES = 17  # makes the total a multiple of 3, so the text has no padding and no alternative spelling
LINK_LENGTH = (_PAYLOAD.size + _SIGNATURE_BYTES) * 4 // 3
_LINK_PATTERN = re.compile(rf"[\w-]{{{LINK_LENGTH}}}", re.ASCII)


class LinkedFile(NamedTuple):
    """An attachment that is sent as a link. `position` is its index in `Content.attachments`."""

    position: int
    name: str
    size_bytes: int


class DownloadLink(NamedTuple):
    """`expires_at` is a Unix time."""

    token: str
    content_hash: bytes
    position: int
    expires_at: int


def build_download_url(public_url: str, secret: str, link: DownloadLink) -> str:
    payload = _PAYLOAD.pack(bytes.fromhex(link.token), link.content_hash, link.position, link.expires_at)
    return f"{public_url}{PATH}/{urlsafe_b64encode(payload + _sign_payload(secret, payload)).decode()}"


def is_well_formed(last_segment: str) -> bool:
    return bool(_LINK_PATTERN.fullmatch(last_segment))


def verify_download_link(last_segment: str, secret: str) -> DownloadLink | None:
    """Return None if the signature is invalid. The caller checks `expires_at`."""
    if not is_well_formed(last_segment):
        return None
    data = urlsafe_b64decode(last_segment)
    payload, signature = data[: _PAYLOAD.size], data[_PAYLOAD.size :]
    if not hmac.compare_digest(signature, _sign_payload(secret, payload)):
        return None
    token, content_hash, position, expires_at = _PAYLOAD.unpack(payload)
    return DownloadLink(token.hex(), content_hash, position, expires_at)


def _sign_payload(secret: str, payload: bytes) -> bytes:
    return hmac.digest(secret.encode(), b"download " + payload, "sha256")[:_SIGNATURE_BYTES]
