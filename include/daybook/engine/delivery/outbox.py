"""The queue of rendered reports that wait for a sender."""

import threading
from collections import deque
from collections.abc import Sequence

from daybook.engine.delivery.tracker import DeliveryTask

_MAX_BYTES = 32_000_000


class Outbox:
    """Serves the reports round-robin, so that one with thousands of recipients delays no other."""

    def __init__(self) -> None:
        self._reports: deque[tuple[deque[DeliveryTask], int]] = deque()
        self._size_bytes = 0
        self._sender_count = 0
        self._idle_sender_count = 0
        lock = threading.Lock()
        self._not_empty = threading.Condition(lock)
        self._not_full = threading.Condition(lock)

    def put_tasks(self, tasks: Sequence[DeliveryTask], size_bytes: int) -> None:
        if tasks:
            with self._not_empty:
                self._reports.append((deque(tasks), size_bytes))
                self._size_bytes += size_bytes
                if self._idle_sender_count:
                    self._not_empty.notify(len(tasks))

    @property
    def is_full(self) -> bool:
        return self._size_bytes > _MAX_BYTES

    def wait_for_capacity(self, timeout_seconds: float) -> None:
        with self._not_full:
            self._not_full.wait_for(lambda: not self.is_full, timeout_seconds)

    def set_sender_count(self, sender_count: int) -> None:
        """A sender whose index is `sender_count` or more gets no further task, and exits."""
        with self._not_empty:
            if sender_count < self._sender_count:
                self._not_empty.notify_all()
            self._sender_count = sender_count

    def take_task(self, sender_index: int) -> DeliveryTask | None:
        with self._not_empty:
            self._idle_sender_count += 1
            while sender_index < self._sender_count and not self._reports:
                self._not_empty.wait()
            self._idle_sender_count -= 1
            return self._pop_task() if sender_index < self._sender_count else None

    def take_extra_task(self, sender_index: int) -> DeliveryTask | None:
        """Return a second task for a busy sender, unless an idle sender could take it."""
        with self._not_empty:
            is_available = self._reports and not self._idle_sender_count
            return self._pop_task() if is_available and sender_index < self._sender_count else None

    def _pop_task(self) -> DeliveryTask:
        tasks, size_bytes = report = self._reports.popleft()
        task = tasks.popleft()
        if tasks:
            self._reports.append(report)
        else:
            if self._size_bytes > _MAX_BYTES:
                self._not_full.notify_all()
            self._size_bytes -= size_bytes
        return task
