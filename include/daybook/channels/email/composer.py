"""A rendered report as an e-mail: one body for the report, and headers and an unsubscribe link for each recipient."""

import re
import time
from dataclasses import dataclass, replace
from email.utils import formatdate
from functools import lru_cache

from daybook.channels.email.download_links import DownloadLink, LinkedFile, build_download_url
from daybook.channels.email.download_notice import estimate_notice_size, render_notices
from daybook.channels.email.headers import encode_address, format_address_header, format_text_header, format_url_header
from daybook.channels.email.mime import MimeTree, insert_footers, insert_notices
from daybook.channels.email.unsubscribe_footer import render_html_footer, render_text_footer
from daybook.config.extra_headers import TOKEN, build_extra_headers
from daybook.core.addresses import Address
from daybook.core.content import Content
from daybook.core.errors import DaybookError
from daybook.settings import Settings

_MESSAGE_ID = re.compile(r"\s*<?([0-9a-f]{32})@")
_HEADER_RESERVE_BYTES = 1000  # for the headers that differ between recipients
_FOOTER_BYTES = 1500  # both unsubscribe footers after encoding, without public_url
_ONE_CLICK_HEADER = "List-Unsubscribe-Post: List-Unsubscribe=One-Click\r\n"


class MessageTooLargeError(DaybookError):
    """The message would be larger than `delivery.max_message_size`."""


@dataclass(frozen=True, slots=True)
class Body:
    """`digest` is a SHA-256 of the subject and every part. It does not depend on the recipient or the time.

    `mime` lacks the attachments in `linked_files`, and `digest` covers them, so it does not depend on the size limit.
    """

    subject: str
    mime: bytes
    digest: bytes
    linked_files: tuple[LinkedFile, ...] = ()

    @property
    def size(self) -> int:
        return len(self.mime)


@dataclass(frozen=True, slots=True)
class Message:
    """The envelope, and the message as `head + body`, with CRLF line endings."""

    sender: str
    recipient: str
    head: bytes
    body: bytes


class Composer:
    """Thread-safe."""

    def __init__(self, settings: Settings) -> None:
        self._sender = encode_address(settings.sender.email)
        self._domain = self._sender.rpartition("@")[2]
        self._redirect_to = settings.redirect_to
        self._max_size_bytes = settings.delivery.max_message_size
        self._default_locale = settings.locale
        # public_url is in one header and, as base64, in two footers.
        self._footer_size = _FOOTER_BYTES + 4 * len(settings.public_url) if settings.public_url else 0
        self._public_url = settings.public_url or ""
        self._link_lifetime = settings.archive.link_lifetime if settings.archive and settings.public_url else None
        self._from_header = format_address_header("From", settings.sender)
        self._reply_to_header = format_address_header("Reply-To", settings.reply_to) if settings.reply_to else ""
        self._static_headers = ""
        self._token_headers: list[tuple[str, str]] = []
        self._custom_unsubscribe_headers: list[tuple[str, str]] = []
        for name, value in build_extra_headers(settings.headers, settings.relay):
            if name.lower().startswith("list-unsubscribe"):
                self._custom_unsubscribe_headers.append((name, value))
            elif TOKEN in value:
                self._token_headers.append((name, value))
            else:
                self._static_headers += format_text_header(name, value)

    def build_body(self, content: Content) -> Body:
        tree = MimeTree(content)
        shared_headers = self._from_header, self._reply_to_header, self._static_headers
        header_size = sum(map(len, shared_headers)) + len(format_text_header("Subject", content.subject))
        reserved_size = header_size + _HEADER_RESERVE_BYTES + self._footer_size
        size, digest = reserved_size + tree.compute_size(), tree.compute_digest(content.subject)
        linked_files: list[LinkedFile] = []
        if size > self._max_size_bytes and self._link_lifetime:
            # The largest first, so that the fewest attachments become links.
            attached = dict(enumerate(content.attachments))
            while attached and size > self._max_size_bytes:
                index = max(attached, key=lambda index: len(attached[index].data))
                file = attached.pop(index)
                linked_files.append(LinkedFile(index, file.name, len(file.data)))
                reserved_size += estimate_notice_size(file.name, self._public_url)
                tree = MimeTree(replace(content, attachments=list(attached.values())))
                size = reserved_size + tree.compute_size()
        if size > self._max_size_bytes:
            raise MessageTooLargeError(
                f"The message would be {size:,} bytes after encoding, over the limit of {self._max_size_bytes:,}. "
                "Make the attachments smaller, or raise delivery.max_message_size if the relay allows it."
            )
        return Body(content.subject, tree.encode_parts(), digest, tuple(sorted(linked_files)))

    def build_message(
        self,
        body: Body,
        to: Address,
        token: str,
        unsubscribe_url: str | None = None,
        test: bool = False,
        locale: str | None = None,
        sender: Address | None = None,
        reply_to: Address | None = None,
        idempotency_key: str | None = None,
        secret: str | None = None,
    ) -> Message:
        """`unsubscribe_url` goes into the headers and, in the language of `locale`, into the text and HTML footers.

        `sender` and `reply_to` replace the settings. The Message-ID keeps the domain of the setting.
        `secret` signs the links to `body.linked_files`. Without it, as in a preview, the files are only named.
        """
        recipient, mime = self._redirect_to or to, body.mime
        lines = [
            format_address_header("From", sender) if sender else self._from_header,
            format_address_header("Reply-To", reply_to) if reply_to else self._reply_to_header,
            self._static_headers,
            format_address_header("To", recipient),
            format_text_header("Subject", f"[TEST] {body.subject}" if test else body.subject),
            f"Date: {_format_date(int(time.time()))}\r\n",
            f"Message-ID: <{token}@{self._domain}>\r\nX-Daybook-Token: {token}\r\n",
        ]
        if self._redirect_to:
            lines.append(format_text_header("X-Daybook-Intended-To", to.email))
        locale = locale or self._default_locale
        if body.linked_files:
            mime = insert_notices(mime, *self._render_link_notices(body, token, locale, secret))
        if unsubscribe_url:
            lines += format_url_header("List-Unsubscribe", unsubscribe_url), _ONE_CLICK_HEADER
            footers = render_text_footer(unsubscribe_url, locale), render_html_footer(unsubscribe_url, locale)
            mime = insert_footers(mime, *footers)
        for name, value in self._token_headers + ([] if unsubscribe_url else self._custom_unsubscribe_headers):
            replacement = idempotency_key if idempotency_key and name.lower().endswith("idempotency-key") else token
            lines.append(format_text_header(name, value.replace(TOKEN, replacement)))
        lines.append("MIME-Version: 1.0\r\n")
        envelope_sender = encode_address(sender.email) if sender else self._sender
        return Message(envelope_sender, encode_address(recipient.email), "".join(lines).encode(), mime)

    def _render_link_notices(self, body: Body, token: str, locale: str, secret: str | None) -> tuple[str, str]:
        assert self._link_lifetime
        expires_at = int(time.time() + self._link_lifetime.total_seconds())
        urls = [
            build_download_url(self._public_url, secret, DownloadLink(token, body.digest, file.position, expires_at))
            if secret
            else None
            for file in body.linked_files
        ]
        return render_notices(body.linked_files, urls, expires_at, locale)


def parse_token(message_id: str) -> str | None:
    """Return the delivery token in a Message-ID of Daybook's form."""
    match = _MESSAGE_ID.match(message_id)
    return match[1] if match else None


@lru_cache(maxsize=1)
def _format_date(timestamp: int) -> str:
    return formatdate(timestamp, usegmt=True).replace("GMT", "+0000")
