"""The stored form of `Content`: one version byte, then MessagePack. A released version stays readable."""

import msgspec

from daybook.core.content import Content, Figure, File
from daybook.core.errors import DaybookError

_VERSION = 2

type _FileV1 = tuple[bytes, bytes, bytes]
# Subject, text, HTML, images and attachments. Text is UTF-8 that may contain surrogates, as a Python string may.
type _ContentV1 = tuple[bytes, bytes, bytes, list[_FileV1], list[_FileV1]]
# Name, label, text, change, comparison, value and is_in_body.
type _FigureV2 = tuple[bytes, bytes, bytes, bytes, bytes, float | None, bool]
# Figures, row counts, data hash and data.
type _SummaryV2 = tuple[list[_FigureV2], dict[bytes, int], bytes | None, bytes | None]
type _ContentV2 = tuple[_ContentV1, _SummaryV2]

_DECODER_V1 = msgspec.msgpack.Decoder(_ContentV1)
_DECODER_V2 = msgspec.msgpack.Decoder(_ContentV2)


class ContentDecodeError(DaybookError):
    """The stored bytes are corrupt, or a later release wrote them."""


def encode_content(content: Content) -> bytes:
    texts = [_encode_text(text) for text in (content.subject, content.text, content.html)]
    file_lists = [
        [(_encode_text(file.name), _encode_text(file.media_type), file.data) for file in files]
        for files in (content.images, content.attachments)
    ]
    figures = [
        (*map(_encode_text, (name, label, text, change, comparison)), value, is_in_body)
        for name, label, text, value, change, comparison, is_in_body in content.figures
    ]
    row_counts = {_encode_text(name): row_count for name, row_count in content.row_counts.items()}
    summary = figures, row_counts, content.data_hash, content.data
    return bytes([_VERSION]) + msgspec.msgpack.encode([[*texts, *file_lists], summary])


def decode_content(data: bytes) -> Content:
    if data and not 1 <= data[0] <= _VERSION:
        raise ContentDecodeError(
            f"The stored content has format version {data[0]}, and this release reads up to version {_VERSION}. "
            "Upgrade airflow-daybook."
        )
    try:
        if data[:1] == b"\x01":
            return _build_content(_DECODER_V1.decode(memoryview(data)[1:]), ([], {}, None, None))
        return _build_content(*_DECODER_V2.decode(memoryview(data)[1:]))
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise ContentDecodeError("The stored content is corrupt. Use daybook resend for a new revision.") from None


def _build_content(message: _ContentV1, summary: _SummaryV2) -> Content:
    subject, text, html, *file_lists = message
    figures, row_counts, data_hash, data = summary
    images, attachments = (
        [File(_decode_text(name), _decode_text(media_type), payload) for name, media_type, payload in files]
        for files in file_lists
    )
    return Content(
        *(_decode_text(subject), _decode_text(text), _decode_text(html), images, attachments),
        figures=tuple(map(_build_figure, figures)),
        row_counts={_decode_text(name): row_count for name, row_count in row_counts.items()},
        data_hash=data_hash,
        data=data,
    )


def _build_figure(stored: _FigureV2) -> Figure:
    name, label, text, change, comparison = map(_decode_text, stored[:5])
    return Figure(name, label, text, stored[5], change, comparison, stored[6])


def _encode_text(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _decode_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")
