"""What a report's recipients were sent: the ledger names the content hash, and the archive has the content."""

from collections.abc import Sequence
from dataclasses import dataclass

from daybook.core.addresses import normalize_address
from daybook.core.content import Content
from daybook.core.errors import DaybookError
from daybook.core.formatting import quote_value
from daybook.core.keys import Key
from daybook.engine.archive_access import require_archive
from daybook.engine.context import AppContext
from daybook.ledger import archive_queries
from daybook.ledger.archive_queries import SentContent


class NotSentError(DaybookError):
    """No delivery that matches the request has left."""


@dataclass(frozen=True)
class ContentSelection:
    """`variant` is "" for the tenant's own content. `content_hash` is a hexadecimal prefix. None matches any."""

    revision: int | None = None
    recipient: str | None = None
    variant: str | None = None
    content_hash: str | None = None

    def matches_content(self, sent: SentContent) -> bool:
        return (
            self.revision in (None, sent.revision)
            and self.variant in (None, sent.variant)
            and sent.content_hash.hex().startswith((self.content_hash or "").lower())
        )


@dataclass(frozen=True)
class SentReport:
    """`content` matches `sent.content_hash`. `versions` has every sent revision and variant of the report."""

    key: Key
    sent: SentContent
    content: Content
    versions: Sequence[SentContent]

    @property
    def subject(self) -> str:
        return f"[Corrected] {self.content.subject}" if self.sent.is_corrected else self.content.subject


def load_sent_report(context: AppContext, key: Key, selection: ContentSelection) -> SentReport:
    """Load the latest matching content that is known to be sent, or else the latest that may have been."""
    with require_archive(context) as archive:
        versions = archive_queries.list_sent_contents(context.ledger, key)
        if not versions:
            raise NotSentError(f"The ledger records no sent content for {key}. See: daybook explain {key}")
        candidates = versions
        if selection.recipient:
            candidates = archive_queries.list_sent_contents(context.ledger, key, normalize_address(selection.recipient))
        if not (candidates := list(filter(selection.matches_content, candidates))):
            revisions = ", ".join(map(str, sorted({sent.revision for sent in versions})))
            raise NotSentError(
                f"Nothing that was sent for {quote_value(key)} has that revision, variant or recipient. "
                f"Its sent revisions are: {revisions}."
            )
        sent = next((sent for sent in candidates if sent.is_confirmed), candidates[0])
        return SentReport(key, sent, archive.load_content(key, sent.content_hash), versions)
