"""A rendered report: the output of `documents` and the input of `channels`."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True, slots=True)
class File:
    name: str
    media_type: str
    data: bytes


class Figure(NamedTuple):
    """A headline number. `name` is `<dataset>.<column>`, and `value` is None unless it is a finite number.

    `text`, `change` and `comparison` are as displayed. `is_in_body` is false if only an attachment displays it.
    """

    name: str
    label: str
    text: str
    value: float | None = None
    change: str = ""
    comparison: str = ""
    is_in_body: bool = True


@dataclass(frozen=True, slots=True)
class Content:
    """The HTML refers to each of `images` as `cid:<name>`. `warnings` tell the author what a PDF had to cut.

    `row_counts` and `data_hash` describe the datasets. `data` is the displayed part of them, as a JSON object that maps
    each dataset's name to its rows. It is set only for a type with a destination other than e-mail.
    """

    subject: str
    text: str
    html: str
    images: Sequence[File] = ()
    attachments: Sequence[File] = ()
    warnings: Sequence[str] = ()
    figures: Sequence[Figure] = ()
    row_counts: Mapping[str, int] = field(default_factory=dict)
    data_hash: bytes | None = None
    data: bytes | None = None


def inline_images(html: str, images: Sequence[File]) -> str:
    """Replace each `cid:` reference with a data URI, for display outside a mail client."""
    for image in images:
        html = html.replace(f'"cid:{image.name}"', f'"data:{image.media_type};base64,{b64encode(image.data).decode()}"')
    return html
