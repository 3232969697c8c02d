"""The thread that writes a worker's results, in commits that all its connections share."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from daybook.core.content import Content
from daybook.core.content_codec import encode_content
from daybook.core.errors import Unreachable
from daybook.ledger.claim_queries import ClaimedReport, DeliveryResult, Lease, SendStart, Service, VariantContent

log = logging.getLogger("daybook")

# How long a commit waits for requests from the other connections. If rendering is the limit, some are idle, and
# this is the time in which several reports are rendered to share the commit.
_LINGER_SECONDS = 0.008
# Contents share a statement up to about this size.
_MAX_CONTENT_BYTES = 8_000_000


@dataclass(slots=True)
class ContentWrite:
    """A render to store for the variant's other recipients. `is_superseded` is set if another render came first."""

    report: ClaimedReport
    variant: str
    content: Content | None
    is_superseded: bool = False


class SendAuthorization:
    """Future that resolves to True once the ledger has committed `state='sending'` for one delivery."""

    __slots__ = ("_pending_lock", "content_write", "is_granted", "is_urgent", "requested_at", "resolved_at", "start")

    def __init__(self, start: SendStart, is_urgent: bool, content_write: ContentWrite | None) -> None:
        self.content_write = content_write
        self.start = start
        self.is_urgent = is_urgent
        self.is_granted = False
        self.requested_at = self.resolved_at = time.monotonic()
        self._pending_lock = threading.Lock()
        self._pending_lock.acquire()

    def set_result(self, is_granted: bool) -> None:
        self.is_granted, self.resolved_at = is_granted, time.monotonic()
        self._pending_lock.release()

    def wait_for_result(self) -> bool:
        with self._pending_lock:
            return self.is_granted


_BATCHED_TYPES = DeliveryResult, SendAuthorization, ContentWrite


class _Call(NamedTuple):
    function: Callable[[Lease], Any]
    future: Future[Any]


class Recorder:
    """Writes in submission order. Once `failure` is set, it writes nothing and denies every authorization.

    `outages` has the reason for each channel that the worker may not use. Replace it, since other threads read it.
    `connection_counts` has the open connections of each channel.
    """

    def __init__(self, lease: Lease) -> None:
        self.outages: dict[Service, str] = {}
        self.failure: BaseException | None = None
        self.connection_counts = dict.fromkeys(lease.channel_limits, 0)
        self._lease = lease
        self._queue: SimpleQueue[ContentWrite | DeliveryResult | SendAuthorization | _Call | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._process_queue, name="daybook-recorder", daemon=True)
        self._thread.start()

    def add_result(self, result: DeliveryResult) -> None:
        self._queue.put(result)

    def store_content(self, report: ClaimedReport, variant: str, content: Content) -> ContentWrite:
        content_write = ContentWrite(report, variant, content)
        self._queue.put(content_write)
        return content_write

    def request_authorization(
        self, start: SendStart, is_urgent: bool, content_write: ContentWrite | None = None
    ) -> SendAuthorization:
        """A commit starts without lingering once every connection of one channel has made an urgent request.

        The request is denied if `content_write` is superseded.
        """
        authorization = SendAuthorization(start, is_urgent, content_write)
        self._queue.put(authorization)
        return authorization

    def submit_call[T](self, function: Callable[[Lease], T]) -> Future[T]:
        future = Future[T]()
        self._queue.put(_Call(function, future))
        return future

    def flush_results(self) -> None:
        self.submit_call(lambda _: None).result()

    def stop_thread(self) -> None:
        self._queue.put(None)
        self._thread.join()
        self._lease.ledger.close()

    def _process_queue(self) -> None:
        while True:
            results: list[DeliveryResult] = []
            authorizations: list[SendAuthorization] = []
            content_writes: list[ContentWrite] = []
            item = self._queue.get()
            deadline, awaited_counts = time.monotonic() + _LINGER_SECONDS, self.connection_counts.copy()
            with suppress(Empty):
                while isinstance(item, _BATCHED_TYPES):
                    if isinstance(item, DeliveryResult):
                        results.append(item)
                    elif isinstance(item, ContentWrite):
                        content_writes.append(item)
                    else:
                        authorizations.append(item)
                        if item.is_urgent:
                            awaited_counts[item.start.service] -= 1
                            if awaited_counts[item.start.service] <= 0:
                                deadline = 0
                    item = self._queue.get(timeout=max(0, deadline - time.monotonic()))
            if content_writes:
                try:
                    self._commit_contents(content_writes)
                except Exception as error:
                    self.failure = error
            if results or authorizations:
                self._commit_batch(results, authorizations)
            if item is None:
                return
            if isinstance(item, _Call):
                try:
                    item.future.set_result(self._call_ledger(item.function))
                except Exception as error:
                    item.future.set_exception(error)

    def _commit_contents(self, content_writes: list[ContentWrite]) -> None:
        pending: list[tuple[ContentWrite, VariantContent]] = []
        size_bytes = 0
        for write in content_writes:
            assert write.content is not None
            data, write.content = encode_content(write.content), None
            pending.append((write, VariantContent(write.report, write.variant, data)))
            size_bytes += len(data)
            if size_bytes > _MAX_CONTENT_BYTES or write is content_writes[-1]:
                store = partial(Lease.store_contents, contents=[content for _, content in pending])
                for (stored_write, _), is_stored in zip(pending, self._call_ledger(store), strict=True):
                    stored_write.is_superseded = not is_stored
                pending, size_bytes = [], 0

    def _commit_batch(self, results: list[DeliveryResult], authorizations: list[SendAuthorization]) -> None:
        starts = [
            item.start for item in authorizations if not (item.content_write and item.content_write.is_superseded)
        ]
        granted_starts: list[SendStart] = []
        try:
            granted_starts, self.outages = self._call_ledger(lambda lease: lease.record_results(results, starts))
        except Exception:
            for result in results:
                if result.state == "sent":
                    log.error("event=unrecorded token=%s reply=%r", result.id, result.reply)
        for authorization in authorizations:
            authorization.set_result(authorization.start in granted_starts)

    def _call_ledger[T](self, function: Callable[[Lease], T]) -> T:
        if self.failure:
            raise self.failure
        try:
            return retry_ledger_call(self._lease, function)
        except Exception as error:
            self.failure = error
            raise


def retry_ledger_call[T](lease: Lease, function: Callable[[Lease], T]) -> T:
    """Retry through a ledger restart or failover, for `delivery.lease` but at least 30 seconds."""
    timeout_seconds, delay_seconds = max(30, lease.settings.delivery.lease.total_seconds()), 0.05
    deadline = None
    while True:
        try:
            return function(lease)
        except Unreachable as error:
            deadline = deadline or time.monotonic() + timeout_seconds
            if time.monotonic() > deadline:
                raise
            log.warning("event=ledger_unreachable reason=%r", str(error))
            time.sleep(delay_seconds)
            delay_seconds = min(delay_seconds * 2, 2)
