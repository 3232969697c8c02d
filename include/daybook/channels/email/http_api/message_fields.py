"""Splits a composed message into the fields that a JSON API takes.

The message's bytes are the only input, so a stored message gives the same request each time. Parts stay in base64.
"""

import re
from dataclasses import dataclass
from email.header import decode_header, make_header
from email.parser import BytesHeaderParser
from email.utils import quote, unquote
from functools import lru_cache
from typing import NamedTuple

import pybase64

from daybook.channels.email.composer import Message
from daybook.core.addresses import Address

_END_OF_HEAD = b"MIME-Version: 1.0\r\nContent-Type: multipart/"
_BOUNDARY_PREFIX = b"\r\n--=_daybook_"
_END_OF_PART_HEADERS = b"Content-Transfer-Encoding: base64\r\n\r\n"
_HEADER = re.compile(r"([^:\r\n]+): ?([^\r]*(?:\r\n [^\r]*)*)\r\n")
_NAMED_ADDRESS = re.compile(r'("(?:[^"\\]|\\.)*"|=\?\S+\?=) <(.+)>')
_OWN_FIELD_HEADERS = ("from", "to", "reply-to", "subject", "date")
# Postmark's limit for an address with its display name.
_MAX_MAILBOX_LENGTH = 255


class FilePart(NamedTuple):
    """`content_id` is set for an inline image, and has no angle brackets."""

    name: str
    media_type: str
    content_id: str | None
    base64_data: str


@dataclass(frozen=True, slots=True)
class MessageFields:
    """`headers` has the headers that are not one of the other fields, with their values unfolded."""

    sender: Address
    recipient: Address
    reply_to: Address | None
    subject: str
    token: str
    headers: dict[str, str]
    text: str
    html: str
    files: list[FilePart]


def parse_message_fields(message: Message) -> MessageFields:
    headers = parse_headers(message)
    sender, recipient, reply_to, subject, _ = (pop_header(headers, name) for name in _OWN_FIELD_HEADERS)
    parts = []
    for chunk in (message.body or message.head).split(_BOUNDARY_PREFIX)[1:]:
        part_headers, is_leaf, data = chunk.partition(_END_OF_PART_HEADERS)
        if is_leaf:
            parts.append((part_headers, data.replace(b"\r\n", b"")))
    text, html = (pybase64.b64decode(data).decode() for _, data in parts[:2])
    return MessageFields(
        sender=_parse_address(sender),
        recipient=_parse_address(recipient),
        reply_to=_parse_address(reply_to) if reply_to else None,
        subject=decode_words(subject),
        token=headers["X-Daybook-Token"],
        headers=headers,
        text=text,
        html=html,
        files=[FilePart(*_parse_file_headers(part_headers), data.decode()) for part_headers, data in parts[2:]],
    )


def parse_headers(message: Message) -> dict[str, str]:
    """Return the headers before MIME-Version. The value of a header is still RFC 2047-encoded."""
    end = message.head.rindex(b"MIME-Version:") if message.body else message.head.index(_END_OF_HEAD)
    return {
        # A URL is folded at any offset, so its continuation lines start with a space that is not part of it.
        name: value.replace("\r\n " if name == "List-Unsubscribe" else "\r\n", "")
        for name, value in _HEADER.findall(message.head[:end].decode())
    }


def pop_header(headers: dict[str, str], lowercase_name: str) -> str:
    """Remove a header and return its value, or an empty string."""
    for name in headers:
        if name.lower() == lowercase_name:
            return headers.pop(name)
    return ""


def format_mailbox(address: Address) -> str:
    """Return `"Name" <email>`, with the name in Unicode. A name that is too long is truncated."""
    name = address.name
    while name and len(mailbox := f'"{quote(name)}" <{address.email}>') > _MAX_MAILBOX_LENGTH:
        name = name[: -max(1, (len(mailbox) - _MAX_MAILBOX_LENGTH) // 2)]
    return mailbox if name else address.email


def _parse_address(value: str) -> Address:
    if not (match := _NAMED_ADDRESS.fullmatch(value)):
        return Address("", value)
    name, email = match.groups()
    return Address(unquote(name) if name.startswith('"') else decode_words(name), email)


def decode_words(value: str) -> str:
    return str(make_header(decode_header(value))) if value.startswith("=?") else value


@lru_cache(maxsize=256)
def _parse_file_headers(boundary_and_headers: bytes) -> tuple[str, str, str | None]:
    headers = BytesHeaderParser().parsebytes(boundary_and_headers.partition(b"\r\n")[2])
    content_id = headers["Content-ID"]
    return headers.get_filename(""), str(headers["Content-Type"]), content_id and content_id[1:-1]
