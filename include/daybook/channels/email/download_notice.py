"""The notice at the top of a message whose attachment is a link. All languages except English are model-translated."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache
from html import escape
from importlib.resources import files

import msgspec

from daybook.channels.email.download_links import LinkedFile
from daybook.channels.email.headers import encode_utf8
from daybook.channels.email.unsubscribe_translations import get_translation

# Both notices for one file after encoding, without its name and public_url.
_NOTICE_BYTES = 3000
# Every element sets both of its colors, so it is legible on any template's background.
_HTML_NOTICE = (
    "<style>@media(prefers-color-scheme:dark){{#daybook-download{{background:#1c2536!important;"
    "color:#e4e9f2!important}}}}</style>\n"
    '<div style="padding:16px 12px 12px"><div id="daybook-download" lang="{language_tag}" dir="{direction}" '
    'style="box-sizing:border-box;max-width:680px;margin:0 auto;padding:8px 28px;border-radius:10px;'
    "background:#dfe8fb;color:#1a2233;overflow-wrap:anywhere;"
    "font:14px/21px -apple-system,'Segoe UI',Roboto,Helvetica,Arial,sans-serif\">{paragraphs}</div></div>\n"
)
_HTML_PARAGRAPH = '<p style="margin:8px 0">{}</p>'
_HTML_BUTTON = (
    '<a href="{url}" target="_blank" rel="noopener" style="display:inline-block;padding:8px 16px;border-radius:6px;'
    'background:#2451b7;color:#ffffff;font-weight:600;text-decoration:none">{label}</a>'
)


class DownloadPhrases(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    too_large: str
    button: str
    valid_until: str
    expired_title: str
    expired_text: str
    unknown_title: str
    unknown_text: str
    unavailable_title: str
    unavailable_text: str


def get_phrases(*locales: str) -> DownloadPhrases:
    """Select the language as the unsubscribe footer does."""
    return _load_phrases()[get_translation(*locales).language_tag]


def estimate_notice_size(file_name: str, public_url: str) -> int:
    """Return an upper bound on the encoded bytes that one linked file adds to a message."""
    return _NOTICE_BYTES + 3 * len(encode_utf8(escape(file_name + public_url)))


def render_notices(
    linked_files: Sequence[LinkedFile], urls: Sequence[str | None], expires_at: int, locale: str
) -> tuple[str, str]:
    """Return the text and the HTML. A URL has its own line, so that right-to-left text cannot reorder it."""
    from babel.dates import format_date
    from babel.units import format_unit

    translation, phrases = get_translation(locale), get_phrases(locale)
    language = translation.language_tag.replace("-", "_")
    lines, paragraphs = [], []
    for file, url in zip(linked_files, urls, strict=True):
        divisor, unit = (10**6, "digital-megabyte") if file.size_bytes >= 10**6 else (10**3, "digital-kilobyte")
        size = format_unit(round(file.size_bytes / divisor, 1), unit, "short", locale=language)
        lines.append(phrases.too_large.format(file=file.name))
        paragraphs.append(escape(phrases.too_large).format(file=f"<b><bdi>{escape(file.name)}</bdi></b>"))
        if url:
            lines.append(f"{phrases.button} ({size}):\n{url}")
            paragraphs.append(_HTML_BUTTON.format(url=escape(url), label=escape(f"{phrases.button} ({size})")))
    expiry_date = format_date(datetime.fromtimestamp(expires_at, UTC), "long", locale=language)
    lines.append(phrases.valid_until.format(date=expiry_date))
    paragraphs.append(escape(lines[-1]))
    html = _HTML_NOTICE.format(
        language_tag=translation.language_tag,
        direction=translation.direction,
        paragraphs="".join(map(_HTML_PARAGRAPH.format, paragraphs)),
    )
    return "\n".join(lines) + "\n\n", html


@cache
def _load_phrases() -> dict[str, DownloadPhrases]:
    data = files(__package__).joinpath("download_translations.json").read_bytes()
    return msgspec.json.decode(data, type=dict[str, DownloadPhrases])
