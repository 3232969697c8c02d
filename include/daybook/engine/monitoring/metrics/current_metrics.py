"""Metrics of the current state, which are fast to read at any ledger size."""

import logging
import queue
import threading
from collections.abc import Callable

from daybook import holds
from daybook.core.errors import DaybookError
from daybook.engine.context import AppContext
from daybook.engine.monitoring.metrics.definitions import Samples
from daybook.ledger import metric_queries, watermark_queries

HOLDS_TIMEOUT_SECONDS = 2.0

log = logging.getLogger(__name__)


def measure_current_state(context: AppContext) -> Samples:
    ledger, samples = context.ledger, Samples()
    with ledger.begin_transaction():
        health = metric_queries.get_ledger_health(ledger)
        queues = {
            (name, explicit): (depth, age) for name, explicit, depth, age in metric_queries.measure_queues(ledger)
        }
        counts = {
            (name, state): n for name, state, n in metric_queries.count_unresolved(ledger, context.settings.catch_up)
        }
        destinations = metric_queries.measure_destinations(ledger, context.settings.catch_up)
    for destination in destinations:
        for name in destination._fields[1:]:
            samples.add_sample(f"destination_{name}", getattr(destination, name), destination=destination.destination)
    for name in sorted({*health.broken_types, *(name for name, _ in (*queues, *counts))}):
        for explicit, queue_name in ((False, "automatic"), (True, "requested")):
            depth, age = queues.get((name, explicit), (0, 0))
            samples.add_sample("queue_depth", depth, type=name, queue=queue_name)
            samples.add_sample("oldest_due_age_seconds", age, type=name, queue=queue_name)
        samples.add_sample("dead_letters", counts.get((name, "failed"), 0), type=name)
        samples.add_sample("reviews", counts.get((name, "review"), 0), type=name)
        samples.add_sample("type_broken", health.broken_types.get(name, False), type=name)
    for name, is_open in health.breakers.items():
        samples.add_sample("breaker_open", is_open, breaker=name)
    _measure_watermarks(context, samples)
    samples.add_sample("bad_tenant_rows", health.bad_rows)
    samples.add_sample("sync_failed", health.sync_failed)
    samples.add_sample("notifier_failed", health.notifier_failed)
    samples.add_sample("pauses", health.pauses)
    samples.add_sample("refused_requests", health.refused)
    samples.add_sample("last_sweep_timestamp_seconds", health.swept)
    samples.add_sample("last_sync_timestamp_seconds", health.synced)
    if hold_settings := context.settings.holds:
        samples.add_sample("holds_expired_total", health.holds_expired)
        samples.add_sample("holds_expired_late_total", health.holds_expired_late)
        overdue = _call_with_timeout(
            lambda: holds.overdue(context.connections.get_conninfo(hold_settings.connection), hold_settings)
        )
        samples.add_sample("holds_up", overdue is not None)
        if overdue is not None:
            samples.add_sample("holds_overdue", overdue.count)
            samples.add_sample("holds_late", overdue.late)
            samples.add_sample("holds_oldest_overdue_seconds", overdue.oldest.total_seconds())
    return samples


def _measure_watermarks(context: AppContext, samples: Samples) -> None:
    """Only names in a `depends_on` are measured, so that API callers cannot create series."""
    now = context.ledger.get_current_time()
    for summary in watermark_queries.summarize_watermarks(context.ledger):
        if not summary.report_types:
            continue
        wait = summary.get_wait_duration(now)
        values = {
            "watermark_timestamp_seconds": summary.complete_through.timestamp() if summary.complete_through else 0,
            "watermark_waiting_deliveries": summary.waiting_count,
            "watermark_wait_seconds": wait.total_seconds(),
            "watermark_late": summary.waiting_count > 0 and wait >= context.settings.alerts.grace,
        }
        for metric_name, value in values.items():
            samples.add_sample(metric_name, value, watermark=summary.name)


def _call_with_timeout(read_overdue: Callable[[], holds.Overdue]) -> holds.Overdue | None:
    """Return None on an error or timeout, since a locked table or an unresponsive host would block the scrape."""
    results: queue.SimpleQueue[holds.Overdue | None] = queue.SimpleQueue()

    def store_result() -> None:
        try:
            results.put(read_overdue())
        except DaybookError as error:
            log.warning("%s", error)
            results.put(None)

    threading.Thread(target=store_result, daemon=True).start()
    try:
        return results.get(timeout=HOLDS_TIMEOUT_SECONDS)
    except queue.Empty:
        log.warning("The table of holds did not answer within %s s.", HOLDS_TIMEOUT_SECONDS)
        return None
