"""Builds a report's Slack message. All text is `plain_text`, in which Slack parses no mention, link or markup."""

import html
import itertools
import re
from typing import Any

from daybook.channels.destinations.message import DestinationMessage
from daybook.core.content import Figure, File

MAX_FILES = 10
# Slack's limits.
_MAX_HEADER_LENGTH = 150
_MAX_FIELDS_PER_SECTION = 10
# These keep the whole message below Slack's limit of 50 blocks and about 12,000 characters.
_MAX_FIGURES = 30
_MAX_FIELD_LENGTH = 300
_CHART_NAME = re.compile(r"chart-\d+\.png")


def build_title(message: DestinationMessage) -> str:
    subject = message.content.subject.strip() or message.report_type
    return _escape_text(f"[Corrected] {subject}" if message.is_corrected else subject, _MAX_HEADER_LENGTH)


def build_blocks(message: DestinationMessage) -> list[dict[str, Any]]:
    """A figure that only an attachment displays is omitted, since that attachment may be encrypted."""
    figures = [figure for figure in message.content.figures if figure.is_in_body]
    fields = [_build_text_object(_format_figure(figure)) for figure in figures[:_MAX_FIGURES]]
    request = message.request
    period = " – ".join(dict.fromkeys((str(request.first_date), str(request.report_date))))
    footer = _escape_text(f"{period} · {request.name}", _MAX_FIELD_LENGTH)
    if len(figures) > _MAX_FIGURES:
        footer += f" · {_MAX_FIGURES}/{len(figures)}"
    return [
        {"type": "header", "text": _build_text_object(build_title(message))},
        *(
            {"type": "section", "fields": batch}
            for batch in itertools.batched(fields, _MAX_FIELDS_PER_SECTION, strict=False)
        ),
        {"type": "context", "elements": [_build_text_object(footer)]},
    ]


def select_files(message: DestinationMessage) -> list[File]:
    """Return every attachment, after as many charts as MAX_FILES leaves room for."""
    attachments = message.content.attachments
    charts = [image for image in message.content.images if _CHART_NAME.fullmatch(image.name)]
    return [*charts[: max(0, MAX_FILES - len(attachments))], *attachments]


def _format_figure(figure: Figure) -> str:
    lines = (figure.label, figure.text, f"{figure.change} {figure.comparison}".strip())
    return "\n".join(_escape_text(line, _MAX_FIELD_LENGTH // 3) for line in lines if line.strip()) or "–"


def _build_text_object(escaped_text: str) -> dict[str, Any]:
    return {"type": "plain_text", "text": escaped_text, "emoji": False}


def _escape_text(text: str, max_length: int) -> str:
    """Return one line of at most `max_length` UTF-16 code units, with Slack's control characters & < > escaped."""
    escaped = html.escape(" ".join(text.encode(errors="replace").decode().split()), quote=False)
    code_units = escaped.encode("utf-16-le")
    if len(code_units) <= 2 * max_length:
        return escaped
    return re.sub(r"&\w*\Z", "", code_units[: 2 * max_length - 2].decode("utf-16-le", errors="ignore")) + "…"
