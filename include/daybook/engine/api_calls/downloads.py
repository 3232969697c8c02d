"""Resolves a signed download link to the archived attachment."""

from typing import Literal, NamedTuple

from daybook.archive.errors import NotArchivedError
from daybook.channels.email.download_links import verify_download_link
from daybook.core.content import File
from daybook.engine.archive_access import require_archive
from daybook.engine.context import AppContext
from daybook.ledger import archive_queries, tenant_queries


class DownloadRefusal(NamedTuple):
    """`locale` is the recipient's, if the link identifies one."""

    cause: Literal["unknown", "expired"]
    locale: str | None = None


def resolve_download_link(context: AppContext, last_segment: str) -> File | DownloadRefusal:
    """Raise DaybookError if the archive is out, or its object does not match the signed content hash."""
    ledger = context.ledger
    link = verify_download_link(last_segment, tenant_queries.get_control_row(ledger).secret)
    if not link or not context.settings.archive or not (target := archive_queries.find_link_target(ledger, link.token)):
        return DownloadRefusal("unknown")
    if ledger.get_current_time().timestamp() >= link.expires_at:
        return DownloadRefusal("expired", target.locale)
    try:
        with require_archive(context) as archive:
            return archive.load_content(target.key, link.content_hash).attachments[link.position]
    except NotArchivedError:
        return DownloadRefusal("unknown", target.locale)
