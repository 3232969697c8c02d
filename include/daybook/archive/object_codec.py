"""An archive object: a line of JSON with the report's key and a checksum, then `encode_content`'s bytes."""

import zlib

import msgspec

from daybook.archive.errors import CorruptArchiveError
from daybook.core.content import Content
from daybook.core.content_codec import decode_content, encode_content
from daybook.core.errors import DaybookError
from daybook.core.keys import Key


class _Header(msgspec.Struct):
    """The content hash covers only the e-mail. `crc32` also covers the figures and the data."""

    key: str
    crc32: int


def encode_object(key: Key, content: Content) -> bytes:
    payload = encode_content(content)
    return b"%b\n%b" % (msgspec.json.encode(_Header(str(key), zlib.crc32(payload))), payload)


def decode_object(data: bytes) -> tuple[str, Content]:
    """Return the key and the content. Raise CorruptArchiveError, or ContentDecodeError for a later format."""
    header_line, _, payload = data.partition(b"\n")
    try:
        header = msgspec.json.decode(header_line, type=_Header)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise CorruptArchiveError("its header is invalid") from None
    if header.crc32 != zlib.crc32(payload):
        raise CorruptArchiveError("its checksum differs")
    return header.key, decode_content(payload)


def list_object_parts(data: bytes) -> list[bytes]:
    """Return the texts and files of an object, for a search. An object that cannot be decoded is one part."""
    try:
        _, content = decode_object(data)
    except DaybookError:
        return [data]
    texts = [text.encode("utf-8", "replace") for text in (content.subject, content.text, content.html)]
    return [*texts, *(file.data for file in content.attachments), content.data or b""]
