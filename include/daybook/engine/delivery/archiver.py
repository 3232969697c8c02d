"""Holds each rendered claim back from the senders until the archive has its content."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING

from daybook.archive.errors import ArchiveUnavailableError
from daybook.archive.object_paths import build_object_path
from daybook.core.content import Content
from daybook.core.errors import DaybookError
from daybook.engine.archive_access import require_archive
from daybook.engine.context import AppContext
from daybook.engine.delivery.recorder import Recorder
from daybook.engine.delivery.results import Released, SourceOutage
from daybook.engine.delivery.tracker import Claim, DeliveryTracker
from daybook.ledger import archive_queries
from daybook.ledger.claim_queries import Service
from daybook.reports.model import ReportRejected

if TYPE_CHECKING:
    from daybook.archive.archive_store import ArchiveStore

ARCHIVE: Service = "archive"
# A link's lifetime starts when its message is composed, which may be some time after the content is archived.
_PIN_MARGIN = timedelta(days=1)


class Archiver:
    """Create it in the worker's main thread, which alone can look up a Connection. It is thread-safe."""

    def __init__(self, context: AppContext, tracker: DeliveryTracker, recorder: Recorder) -> None:
        assert context.settings.archive
        self._pin_lifetime = context.settings.archive.link_lifetime + _PIN_MARGIN
        self._tracker = tracker
        self._recorder = recorder
        self._store: ArchiveStore | None = None
        self._connection_problem = ""
        try:
            self._store = require_archive(context)
        except DaybookError as error:
            self._connection_problem = str(error)

    def store_content(self, claim: Claim, content: Content, on_stored: Callable[[], None]) -> None:
        """Return once the write has started. If it fails, the claim waits for the archive and spends no attempt."""
        if not (body := claim.body):
            return
        key = claim.report.key
        if body.linked_files:
            path = build_object_path(key, body.digest)
            self._recorder.submit_call(lambda lease: archive_queries.pin_object(lease.ledger, path, self._pin_lifetime))
        if claim.original_hash:
            on_stored()
        elif claim.archive_breaker and claim.archive_breaker.is_open:
            self._tracker.record_claim_outcome(claim, Released())
        elif self._store:
            self._store.submit_content(key, body.digest, content, partial(self._finish_write, claim, on_stored))
        else:
            self._finish_write(claim, on_stored, self._connection_problem)

    def load_original(self, claim: Claim) -> Content | SourceOutage | ReportRejected:
        assert claim.original_hash
        if not self._store:
            return self._record_failure(claim, self._connection_problem)
        try:
            content = self._store.load_content(claim.report.key, bytes.fromhex(claim.original_hash))
        except ArchiveUnavailableError as error:
            return self._record_failure(claim, error.reason)
        except DaybookError as error:
            self._record_success(claim)
            return ReportRejected(str(error))
        self._record_success(claim)
        return content

    def close(self) -> None:
        if self._store:
            self._store.close()

    def _finish_write(self, claim: Claim, on_stored: Callable[[], None], failure_reason: str | None) -> None:
        if not claim.tasks:
            return
        if failure_reason is None:
            self._record_success(claim)
            on_stored()
        else:
            self._tracker.record_claim_outcome(claim, self._record_failure(claim, failure_reason))

    def _record_success(self, claim: Claim) -> None:
        if claim.archive_breaker:
            claim.archive_breaker.record_success()

    def _record_failure(self, claim: Claim, reason: str) -> SourceOutage:
        # If the ledger fails too, the worker's main thread raises that error.
        with suppress(DaybookError):
            if claim.archive_breaker and claim.tasks:
                claim.archive_breaker.record_failure(reason)
        return SourceOutage(str(ArchiveUnavailableError(reason)), ARCHIVE)


def create_archiver(context: AppContext, tracker: DeliveryTracker, recorder: Recorder) -> Archiver | None:
    return Archiver(context, tracker, recorder) if context.settings.archive else None
