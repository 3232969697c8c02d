"""Limits concurrent previews. They share their threads and memory with Airflow's own API, which tasks depend on."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import BoundedSemaphore

_preview_slots = BoundedSemaphore(2)


@contextmanager
def try_preview_slot() -> Iterator[bool]:
    """Yield whether a slot was free. It never waits."""
    has_slot = _preview_slots.acquire(blocking=False)
    try:
        yield has_slot
    finally:
        if has_slot:
            _preview_slots.release()
