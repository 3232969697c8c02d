"""Loading the stored contents of several claims at once."""

from collections.abc import Sequence
from typing import NamedTuple

from daybook.ledger.claim_queries import ClaimedReport
from daybook.ledger.ledger_connection import Ledger
from daybook.ledger.statements import Statements

SQL = Statements("stored_content")

_MAX_BATCH_BYTES = 4_000_000


class StoredContent(NamedTuple):
    """`data` is encoded content. It may be sent with any of `approved_hashes`."""

    data: bytes
    approved_hashes: Sequence[bytes] = ()


def load_contents(ledger: Ledger, variants: Sequence[tuple[ClaimedReport, str]]) -> list[StoredContent | None]:
    """Return the contents of the first of `variants`, at least one, up to a size limit. None means it is deleted."""
    params = {
        "dates": [report.report_date for report, _ in variants],
        "tenants": [report.tenant_id for report, _ in variants],
        "types": [report.report_type for report, _ in variants],
        "revisions": [report.revision for report, _ in variants],
        "variants": [variant for _, variant in variants],
        "max_bytes": _MAX_BATCH_BYTES,
    }
    with ledger.begin_transaction():
        rows = ledger.fetch_rows(SQL.load_contents, params)
    return [None if data is None else StoredContent(data, approved_hashes) for data, approved_hashes in rows]
