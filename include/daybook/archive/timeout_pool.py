"""A thread pool whose calls end at a deadline, even if a system call on a hung mount never returns."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

_WATCHDOG_INTERVAL_SECONDS = 0.05
# How long a thread waits for its batch to fill.
_LINGER_SECONDS = 0.01
_MAX_BATCHES_PER_THREAD = 4
_MAX_PENDING_BYTES = 32_000_000

# Receives the result of the item's batch and None, or None and the exception.
type Callback = Callable[[Any, Exception | None], None]


@dataclass(eq=False, slots=True)
class _Call[T]:
    item: T
    callback: Callback
    deadline: float
    size_bytes: int


class TimeoutPool[T]:
    """Each thread passes up to `batch_size` waiting items to `process_batch`. Thread-safe.

    Threads start on demand, and are daemons, so a hung call never blocks the process's exit.
    """

    def __init__(self, process_batch: Callable[[Sequence[T]], Any], max_thread_count: int, batch_size: int = 1) -> None:
        self._process_batch = process_batch
        self._max_thread_count = max_thread_count
        self._batch_size = batch_size
        self._max_pending_count = max_thread_count * batch_size * _MAX_BATCHES_PER_THREAD
        self._thread_count = 0
        self._queue: SimpleQueue[_Call[T] | None] = SimpleQueue()
        self._pending_calls: set[_Call[T]] = set()
        self._pending_bytes = 0
        # Unlike `_pending_calls`, this includes the calls that timed out and still occupy a thread.
        self._unreturned_count = 0
        self._lock = threading.Lock()
        self._has_capacity = threading.Condition(self._lock)
        self._closed = threading.Event()

    def submit_item(self, item: T, callback: Callback, timeout_seconds: float, size_bytes: int = 0) -> None:
        """Block while the pool is full. `callback` is called once, with TimeoutError if the deadline passes."""
        with self._lock:
            while len(self._pending_calls) >= self._max_pending_count or self._pending_bytes > _MAX_PENDING_BYTES:
                self._has_capacity.wait()
            if self._closed.is_set():
                return
            call = _Call(item, callback, time.monotonic() + timeout_seconds, size_bytes)
            self._pending_calls.add(call)
            self._pending_bytes += size_bytes
            self._unreturned_count += 1
            if (
                self._thread_count < self._max_thread_count
                and self._unreturned_count > self._thread_count * self._batch_size
            ):
                if not self._thread_count:
                    threading.Thread(target=self._expire_calls, name="daybook-archive-watchdog", daemon=True).start()
                self._thread_count += 1
                threading.Thread(target=self._run_batches, name="daybook-archive", daemon=True).start()
        self._queue.put(call)

    def close(self) -> None:
        """Drop the pending items, and any later ones, without their callbacks."""
        with self._lock:
            self._closed.set()
            self._pending_calls.clear()
            self._pending_bytes = 0
            self._has_capacity.notify_all()
        self._queue.put(None)

    def _run_batches(self) -> None:
        while not self._closed.is_set():
            self._run_batch(self._take_batch())
        # This wakes the next thread, which then exits too.
        self._queue.put(None)

    def _take_batch(self) -> list[_Call[T]]:
        calls = [self._queue.get()]
        if self._queue.qsize() < self._batch_size - 1:
            time.sleep(_LINGER_SECONDS)
        with suppress(Empty):
            while len(calls) < self._batch_size:
                calls.append(self._queue.get_nowait())
        return [call for call in calls if call]

    def _run_batch(self, calls: Sequence[_Call[T]]) -> None:
        result = failure = None
        try:
            if items := [call.item for call in calls if call in self._pending_calls]:
                result = self._process_batch(items)
        except Exception as error:
            failure = error
        with self._lock:
            self._unreturned_count -= len(calls)
        self._finish_calls(calls, result, failure)

    def _expire_calls(self) -> None:
        while not self._closed.wait(_WATCHDOG_INTERVAL_SECONDS):
            with self._lock:
                now = time.monotonic()
                expired_calls = [call for call in self._pending_calls if call.deadline < now]
            self._finish_calls(expired_calls, None, TimeoutError())

    def _finish_calls(self, calls: Sequence[_Call[T]], result: Any, failure: Exception | None) -> None:
        with self._lock:
            calls = [call for call in calls if call in self._pending_calls]
            self._pending_calls.difference_update(calls)
            self._pending_bytes -= sum(call.size_bytes for call in calls)
            if calls:
                self._has_capacity.notify_all()
        for call in calls:
            call.callback(result, failure)
