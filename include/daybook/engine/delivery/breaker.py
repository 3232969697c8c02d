"""A worker's updates to the shared circuit breaker of one service."""

import time
from collections.abc import Mapping
from datetime import timedelta

from daybook.engine.delivery.recorder import Recorder
from daybook.ledger.claim_queries import DeliveryResult, RefusalScope, Service

# The minimum interval between two recorded successes with no failure between them.
_SUCCESS_INTERVAL_SECONDS = 0.1


class Breaker:
    """Update it before recording the delivery's outcome, so that the worker's next claim sees the effect.

    `is_open` is set when this worker opens the breaker, and cleared when it next admits a report of the service.
    """

    def __init__(self, recorder: Recorder, service: Service) -> None:
        self.service = service
        self.is_open = False
        self._recorder = recorder
        self._next_success_at = 0.0

    def record_success(self, started_at: float | None = None) -> None:
        """`started_at` is the monotonic time at which the accepted message began."""
        if (now := time.monotonic()) > self._next_success_at:
            self._next_success_at = now + _SUCCESS_INTERVAL_SECONDS
            start_time = started_at or now
            self._recorder.submit_call(
                lambda lease: lease.count_success(self.service, timedelta(seconds=time.monotonic() - start_time))
            )

    def record_failure(self, reason: str, retry_after: timedelta | None = None) -> bool:
        """Return whether the breaker is open now."""
        self._next_success_at = 0.0
        future = self._recorder.submit_call(lambda lease: lease.count_failure(self.service, reason, retry_after))
        if is_open := future.result():
            self._stop_senders(reason)
        return is_open

    def record_response(self) -> None:
        self._recorder.submit_call(lambda lease: lease.count_response(self.service))

    def record_refusal(
        self, signature: str, reply: str, results: Mapping[RefusalScope, DeliveryResult]
    ) -> RefusalScope:
        """See `Lease.record_refusal`."""
        future = self._recorder.submit_call(lambda lease: lease.record_refusal(self.service, signature, reply, results))
        self._next_success_at = 0.0
        scope = future.result()
        if scope == "service":
            self._stop_senders(reply)
        else:
            self.record_response()
        return scope

    def _stop_senders(self, reason: str) -> None:
        self.is_open = True
        if self.service in self._recorder.connection_counts:
            self._recorder.outages = self._recorder.outages | {self.service: reason}
