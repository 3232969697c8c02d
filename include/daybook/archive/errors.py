"""The archive's failures. No message quotes a report's contents."""

from daybook.core.errors import DaybookError, Unreachable


class ArchiveUnavailableError(Unreachable):
    """The store failed or timed out. `reason` is the cause alone, as a breaker records it."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"The archive is out: {reason}")
        self.reason = reason


class NotArchivedError(DaybookError):
    """The store works, and has no object for the key and content hash."""


class CorruptArchiveError(DaybookError):
    """The object does not match the content hash that the ledger recorded."""
