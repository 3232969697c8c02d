"""Asks for the approval of rendered content, in commits that several reports share."""

import threading
from concurrent.futures import Future
from functools import partial

from daybook.engine.delivery.recorder import Recorder
from daybook.engine.delivery.results import Released, Unapproved
from daybook.engine.delivery.tracker import Claim, DeliveryTracker
from daybook.ledger import approval_queries
from daybook.ledger.approval_queries import ApprovalRequest

_MAX_BATCH_BYTES = 4_000_000


class ApprovalRequester:
    """For one render thread. While a batch is being written, further requests form the next one."""

    def __init__(self, tracker: DeliveryTracker, recorder: Recorder) -> None:
        self._tracker = tracker
        self._recorder = recorder
        self._queued: dict[Claim, ApprovalRequest] = {}
        self._queued_bytes = 0
        self._is_writing = False
        self._condition = threading.Condition()

    def hold_claim(self, claim: Claim, content_hash: bytes, data: bytes) -> None:
        """Store `data` and end the claim. If the content proves to be approved, the next claim sends it."""
        delivery_ids = [task.delivery.id for task in self._tracker.list_unsent_tasks(claim)]
        request = ApprovalRequest(
            claim.report, claim.variant, delivery_ids, content_hash, data, claim.has_stored_content
        )
        with self._condition:
            self._condition.wait_for(lambda: self._queued_bytes < _MAX_BATCH_BYTES)
            self._queued[claim] = request
            self._queued_bytes += len(data)
            if self._is_writing:
                return
            self._is_writing = True
        self._write_batch()

    def _write_batch(self) -> None:
        with self._condition:
            batch, self._queued, self._queued_bytes = self._queued, {}, 0
            self._is_writing = bool(batch)
            self._condition.notify_all()
        if batch:
            requests = list(batch.values())
            future = self._recorder.submit_call(lambda lease: approval_queries.request_approvals(lease, requests))
            future.add_done_callback(partial(self._finish_batch, list(batch)))

    def _finish_batch(self, claims: list[Claim], future: Future[list[str | None]]) -> None:
        """If the ledger failed, the worker's main thread raises that error."""
        decisions = [None] * len(claims) if future.exception() else future.result()
        for claim, decision in zip(claims, decisions, strict=True):
            self._tracker.record_claim_outcome(
                claim, Unapproved() if decision in ("pending", "rejected") else Released()
            )
        self._write_batch()
