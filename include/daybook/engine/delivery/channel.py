"""A worker's state for one channel: the relay, the fallback relay or a destination."""

import threading
import time
from collections import deque
from collections.abc import Callable
from functools import cached_property
from typing import Any

from daybook.channels.transport import Transport
from daybook.engine.delivery.adapters import ChannelAdapter
from daybook.engine.delivery.breaker import Breaker
from daybook.engine.delivery.outbox import Outbox
from daybook.engine.delivery.tracker import DeliveryTracker
from daybook.ledger.claim_queries import MAX_CLAIMED_DELIVERIES, Capacity
from daybook.settings import Delivery

# Deliveries come with another channel's claim while fewer than this many wait here, or fewer than the claim limit.
_MIN_SIBLING_BACKLOG = 100
# Under `rate_per_second`, they and a :tenant_ids batch are limited to this many seconds of sending.
MAX_BACKLOG_SECONDS = 10


class Channel:
    """`slot_count` is the worker's share of `limits.connections`. `transports` are the open ones."""

    def __init__(
        self, breaker: Breaker, limits: Delivery, tracker: DeliveryTracker, create_adapter: Callable[[], ChannelAdapter]
    ) -> None:
        self.service = breaker.service
        self.breaker = breaker
        self.limits = limits
        self.outbox = Outbox()
        self.slot_count = 0
        self.blocked_count = 0
        self.senders: dict[int, threading.Thread] = {}
        self.transports: set[Transport[Any]] = set()
        self.first_connection_lock = threading.Lock()
        self._tracker = tracker
        self._create_adapter = create_adapter
        self._finished_history = deque([(time.monotonic(), 0)])

    @cached_property
    def adapter(self) -> ChannelAdapter:
        """The main thread reads it first, when it routes a delivery to the channel."""
        return self._create_adapter()

    def compute_capacity(self, query_slots: int, may_isolate: bool) -> Capacity:
        """`query_slots` is 0 if no report can be rendered now."""
        claim_limit = self._compute_claim_limit(query_slots)
        batch_size = max(1, claim_limit // max(2, query_slots))
        load = self._tracker.get_load(self.service, max(1, claim_limit // 4))
        can_work = query_slots > 0 and self.slot_count > 0 and not self.outbox.is_full
        if self.outbox.is_full:
            sibling_limit = 0
        elif rate := self.limits.rate_per_second:
            sibling_limit = max(0, max(claim_limit, int(rate * MAX_BACKLOG_SECONDS)) - load.task_count)
        else:
            has_backlog = load.rendered_count >= max(claim_limit, _MIN_SIBLING_BACKLOG)
            sibling_limit = 0 if has_backlog else MAX_CLAIMED_DELIVERIES
        return Capacity(
            batch_size=batch_size if can_work and load.weight + batch_size <= claim_limit else 0,
            sibling_limit=sibling_limit,
            # A stalled report must not delay the probe of an open breaker.
            may_probe=self.slot_count > 0 and not load.has_unstalled_claims,
            may_isolate=may_isolate and not load.task_count,
        )

    def _compute_claim_limit(self, query_slots: int) -> int:
        """Back pressure: hold as many deliveries as finished in the last second, but enough to keep the slots busy."""
        now, history = time.monotonic(), self._finished_history
        finished_count = self._tracker.finished_counts[self.service] + self.blocked_count
        history.append((now, finished_count))
        while history[0][0] < now - 1:
            history.popleft()
        limit = max(finished_count - history[0][1], 2 * self.slot_count + query_slots)
        if rate := self.limits.rate_per_second:
            limit = min(limit, max(2, int(2 * rate)))
        return min(limit, MAX_CLAIMED_DELIVERIES)
