"""The MIME tree of a report: mixed > alternative > related, each level only where it is needed.

Every leaf is base64. So no line is long or begins with a dot, and none can look like one of the fixed boundaries.
"""

import re
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple
from urllib.parse import quote

import pybase64

from daybook.channels.email.headers import encode_utf8, format_disposition_header
from daybook.core.content import Content, File

_MEDIA_TYPE = re.compile(r"[\w.+-]{1,127}/[\w.+-]{1,127}(; ?[\w-]{1,40}=[\w.-]{1,40}){0,4}", re.ASCII)
_BASE64_HEADER = "Content-Transfer-Encoding: base64\r\n\r\n"
_TEXT_HEADERS = f"Content-Type: text/plain; charset=utf-8\r\n{_BASE64_HEADER}".encode()
_HTML_HEADERS = f"Content-Type: text/html; charset=utf-8\r\n{_BASE64_HEADER}".encode()
_ENCODED_LINE_BYTES = 78
_HTML_TAIL_LINES = 8
_BODY_TAG = re.compile(rb"""<body(?=[\s>])(?:[^>"']|"[^"]*"|'[^']*')*+>""", re.IGNORECASE)
# The hidden text that an inbox shows beside the subject must stay first.
_PREHEADER = re.compile(rb"""\s*<div[^>]*display: ?none[^>]*>[^<]*</div>""", re.IGNORECASE)


class _Multipart(NamedTuple):
    opening: bytes
    separator: bytes
    closing: bytes


def _build_multipart(subtype: str, parameters: str = "") -> _Multipart:
    boundary = f"=_daybook_{subtype}"
    opening = f'Content-Type: multipart/{subtype}; boundary="{boundary}"{parameters}\r\n\r\n--{boundary}\r\n'
    return _Multipart(opening.encode(), f"\r\n--{boundary}\r\n".encode(), f"\r\n--{boundary}--\r\n".encode())


_MIXED = _build_multipart("mixed")
_ALTERNATIVE = _build_multipart("alternative")
_RELATED = _build_multipart("related", '; type="text/html"')


class MimeTree:
    """The parts in order, still unencoded: each is the structure and headers that precede it, and its data."""

    def __init__(self, content: Content) -> None:
        mixed = _MIXED.opening if content.attachments else b""
        related = _RELATED.opening if content.images else b""
        self._parts = [
            (mixed + _ALTERNATIVE.opening + _TEXT_HEADERS, encode_utf8(content.text)),
            (_ALTERNATIVE.separator + related + _HTML_HEADERS, encode_utf8(content.html)),
        ]
        self._parts += [_build_file_part(_RELATED, "inline", image) for image in content.images]
        self._parts.append(((_RELATED.closing if related else b"") + _ALTERNATIVE.closing, b""))
        if mixed:
            self._parts += [_build_file_part(_MIXED, "attachment", attachment) for attachment in content.attachments]
            self._parts.append((_MIXED.closing, b""))

    def compute_size(self) -> int:
        """The length of `encode_parts()`: 4 bytes for every 3, and a CRLF for every 57."""
        return sum(len(prefix) + (len(data) + 2) // 3 * 4 + (len(data) + 56) // 57 * 2 for prefix, data in self._parts)

    def compute_digest(self, subject: str) -> bytes:
        encoded_subject = encode_utf8(subject)
        digest = sha256(b"%d:%b" % (len(encoded_subject), encoded_subject))
        for prefix, data in self._parts:
            digest.update(b"%b%d:" % (prefix, len(data)))
            digest.update(data)
        return digest.digest()

    def encode_parts(self) -> bytes:
        chunks = []
        for prefix, data in self._parts:
            chunks.append(prefix)
            if data:
                chunks.append(_encode_base64(data))
        return b"".join(chunks)


def insert_footers(mime: bytes, text_footer: str, html_footer: str) -> bytes:
    """Return `mime`, a result of `MimeTree.encode_parts`, with a footer at the end of its text and of its HTML body.

    Every full base64 line decodes on its own, so only the last lines of the two parts are encoded again.
    """
    text_start, text_end = _find_tail(mime, _TEXT_HEADERS, line_count=1)
    html_start, html_end = _find_tail(mime, _HTML_HEADERS, _HTML_TAIL_LINES)
    text, html = pybase64.b64decode(mime[text_start:text_end]), pybase64.b64decode(mime[html_start:html_end])
    if (index := html.lower().rfind(b"</body")) < 0:
        # HTML parsers move content that follows </body> into the body.
        index = len(html)
    view = memoryview(mime)
    return b"".join(
        (
            view[:text_start],
            _encode_base64(text + encode_utf8(text_footer)),
            view[text_end:html_start],
            _encode_base64(html[:index] + encode_utf8(html_footer) + html[index:]),
            view[html_end:],
        )
    )


def insert_notices(mime: bytes, text_notice: str, html_notice: str) -> bytes:
    """Return `mime`, a result of `MimeTree.encode_parts`, with a notice at the start of its text and its HTML body."""
    text_start, text_end = _find_part(mime, _TEXT_HEADERS)
    html_start, html_end = _find_part(mime, _HTML_HEADERS)
    text, html = pybase64.b64decode(mime[text_start:text_end]), pybase64.b64decode(mime[html_start:html_end])
    index = body_tag.end() if (body_tag := _BODY_TAG.search(html)) else 0
    if preheader := _PREHEADER.match(html, index):
        index = preheader.end()
    return b"".join(
        (
            mime[:text_start],
            _encode_base64(encode_utf8(text_notice) + text),
            mime[text_end:html_start],
            _encode_base64(html[:index] + encode_utf8(html_notice) + html[index:]),
            mime[html_end:],
        )
    )


def _find_part(mime: bytes, headers: bytes) -> tuple[int, int]:
    """Return the offsets of the encoded data of the first part with `headers`."""
    start = mime.index(headers) + len(headers)
    # Base64 has no hyphen, so the next one starts the boundary, which follows a CRLF.
    return start, mime.index(b"-", start) - 2


def _find_tail(mime: bytes, headers: bytes, line_count: int) -> tuple[int, int]:
    """Return the offsets of the last `line_count` full lines, and any shorter one, of the first part with `headers`."""
    start, end = _find_part(mime, headers)
    return start + max(0, (end - start) // _ENCODED_LINE_BYTES - line_count) * _ENCODED_LINE_BYTES, end


def _encode_base64(data: bytes) -> bytes:
    return pybase64.encodebytes(data).replace(b"\n", b"\r\n")


def _build_file_part(parent: _Multipart, disposition: str, file: File) -> tuple[bytes, bytes]:
    return parent.separator + _format_file_headers(disposition, file.name, file.media_type), file.data


@lru_cache(maxsize=256)
def _format_file_headers(disposition: str, name: str, media_type: str) -> bytes:
    if not _MEDIA_TYPE.fullmatch(media_type):
        media_type = "application/octet-stream"
    elif media_type.startswith("text/") and "charset=" not in media_type:
        media_type += "; charset=utf-8"
    content_id = f"Content-ID: <{quote(encode_utf8(name), safe='@+/')[:900]}>\r\n" if disposition == "inline" else ""
    disposition_header = format_disposition_header(disposition, name)
    return f"Content-Type: {media_type}\r\n{disposition_header}{content_id}{_BASE64_HEADER}".encode()
