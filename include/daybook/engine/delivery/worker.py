"""A worker's main thread: it renews the lease, claims reports and supervises the other threads."""

import gc
import sys
import time
from collections.abc import Callable, Collection
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING
from uuid import UUID, uuid4

from daybook.channels.email.composer import Composer
from daybook.engine.context import AppContext
from daybook.engine.delivery.admission import AdmissionControl
from daybook.engine.delivery.archiver import create_archiver
from daybook.engine.delivery.channel_pool import ChannelPool
from daybook.engine.delivery.dispatcher import Dispatcher
from daybook.engine.delivery.interruption import Interrupter
from daybook.engine.delivery.recorder import Recorder, retry_ledger_call
from daybook.engine.delivery.render_pool import Exclusions, RenderPool
from daybook.engine.delivery.render_thread import RenderContext
from daybook.engine.delivery.router import Router
from daybook.engine.delivery.stats import DeliveryStats
from daybook.engine.delivery.tracker import DeliveryTracker
from daybook.engine.delivery.type_loader import TypeLoader, has_type_senders
from daybook.engine.report_builder import create_ledger_fetcher
from daybook.ledger import anomaly_queries, claim_queries, tenant_queries
from daybook.ledger.claim_queries import (
    Capacity,
    ClaimBatch,
    ClaimedReport,
    Demand,
    Lease,
    OpenBreaker,
    Scope,
    Service,
    Slots,
)

if TYPE_CHECKING:
    from daybook.engine.anomalies.monitor import AnomalyMonitor

_TICK_SECONDS = 0.02
_POLL_INTERVAL_SECONDS = 0.1
_HEARTBEAT_INTERVAL_SECONDS = 0.25
_SWITCH_INTERVAL_SECONDS = 0.001
_GC_THRESHOLD = 30_000
_DEMAND_TTL_SECONDS = 1.0
_SENDER_EXIT_TIMEOUT_SECONDS = 0.5
# The reports for one :tenant_ids query. A channel's `rate_per_second` can make it fewer.
_BATCH_REPORT_COUNT = 250
# The size of a claim that follows one whose reports were all postponed.
_SKIP_BATCH_SIZE = 50
_MAX_OUTAGE_MESSAGES = 10


def deliver_reports(
    context: AppContext,
    scope: Scope,
    *,
    stop: Callable[[], bool] = lambda: False,
    max_claim_seconds: float = float("inf"),
    progress: Callable[[int], None] = lambda _: None,
    worker: UUID | None = None,
) -> DeliveryStats:
    """Send what is due now, and return when nothing is. Call it from the main thread.

    When `stop` returns True, claims are released and only in-flight messages are awaited. After `max_claim_seconds`
    nothing more is claimed. `progress` is called with the number of deliveries finished so far.
    """
    previous_interval, previous_thresholds = sys.getswitchinterval(), gc.get_threshold()
    # A sender with a response must not wait the default 5 ms for a render thread to release the GIL.
    sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
    # A batch of claims allocates thousands of objects that reference counting frees soon.
    gc.set_threshold(_GC_THRESHOLD)
    try:
        return _Worker(context, scope, worker or uuid4()).run_loop(stop, time.monotonic() + max_claim_seconds, progress)
    finally:
        sys.setswitchinterval(previous_interval)
        gc.set_threshold(*previous_thresholds)


def _create_anomaly_monitor(
    context: AppContext, scope: Scope, worker: UUID, loader: TypeLoader
) -> "AnomalyMonitor | None":
    if not anomaly_queries.is_anomaly_check_used(context.ledger):
        return None
    from daybook.engine.anomalies.monitor import AnomalyMonitor

    return AnomalyMonitor(
        context, scope, worker, loader.connections, lambda name: loader.load_builder(name, Interrupter())
    )


class _Worker:
    def __init__(self, context: AppContext, scope: Scope, worker: UUID) -> None:
        settings = context.settings
        if not settings.destinations and not settings.fallback_relay:
            # Nothing can be sent without this Connection, so an error in it ends the run.
            context.connections.get_relay(settings.relay)
        composer, secret = Composer(settings), tenant_queries.get_control_row(context.ledger).secret
        self._scope = scope
        self._lease = Lease(context.ledger, worker, context.run, settings)
        self._recorder = recorder = Recorder(Lease(context.open_ledger(), worker, context.run, settings))
        self._tracker = tracker = DeliveryTracker(recorder, settings, context.run)
        self._channel_pool = outbox = ChannelPool(context, tracker, recorder, secret)
        self._has_one_channel = len(outbox.channels) == 1
        self._archiver = create_archiver(context, tracker, recorder)
        loader = TypeLoader(context, tracker.wakeup)
        self._anomaly_monitor = _create_anomaly_monitor(context, scope, worker, loader)
        self._render_pool = RenderPool(
            RenderContext(tracker, outbox, composer, recorder, loader, {}, SimpleQueue(), self._archiver),
            settings,
            partial(create_ledger_fetcher, loader.connections, settings, context.connections.get_ledger_conninfo()),
        )
        self._admission = AdmissionControl(tracker, self._check_breakers)
        default_sender = settings.sender.email if has_type_senders(context.home) else None
        router = Router(tracker, recorder, outbox.channels, default_sender, has_archive=settings.archive is not None)
        self._dispatcher = Dispatcher(
            tracker, loader, router, self._admission, self._render_pool, outbox, self._fill_batch, _BATCH_REPORT_COUNT
        )
        self._idle_services: set[Service] = set()
        self._slots = Slots(0, 0)
        self._own_stats = DeliveryStats()
        self._blocked_count = 0
        self._has_more = True
        self._is_isolated = self._is_drained = self._is_skipping = self._is_past_deadline = False
        self._demand, self._demand_expires_at = Demand(), 0.0
        self._exclusions = Exclusions(set(), set())
        self._next_heartbeat_at = self._next_reclaim_at = self._next_claim_at = self._next_discovery_at = 0.0

    def run_loop(self, stop: Callable[[], bool], deadline: float, progress: Callable[[int], None]) -> DeliveryStats:
        try:
            claim_queries.requeue_unblocked(self._lease.ledger)
            while not stop():
                self._supervise_threads()
                progress(self._count_finished())
                if time.monotonic() > deadline:
                    self._has_more, self._is_past_deadline, self._channel_pool.due_services = False, True, ()
                    self._demand, self._demand_expires_at = Demand(), float("inf")
                    if not self._tracker:
                        break
                elif self._fill_claims():
                    continue
                elif self._is_drained:
                    if not (self._anomaly_monitor and self._anomaly_monitor.is_busy):
                        break
                    self._tracker.wakeup.wait(_POLL_INTERVAL_SECONDS)
                self._tracker.wakeup.wait(_TICK_SECONDS)
                self._tracker.wakeup.clear()
        finally:
            self._stop_threads()
        progress(self._count_finished())
        outages = self._call_ledger(self._lease.list_outages, self._scope)
        if (hidden_count := len(outages) - _MAX_OUTAGE_MESSAGES) > 0:
            outages[_MAX_OUTAGE_MESSAGES:] = [f"{hidden_count:,} more services are out."]
        anomalies = self._anomaly_monitor.error_messages if self._anomaly_monitor else []
        return self._tracker.stats + self._own_stats + DeliveryStats(error_messages=outages, anomaly_messages=anomalies)

    def _call_ledger[**P, T](self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return retry_ledger_call(self._lease, lambda _: function(*args, **kwargs))

    def _count_finished(self) -> int:
        return sum(list(self._tracker.stats.states.values())) + self._blocked_count

    def _supervise_threads(self) -> None:
        if failure := self._recorder.failure or self._channel_pool.sender_context.failure:
            raise failure
        self._channel_pool.remove_exited_senders()
        self._renew_lease()
        self._render_pool.supervise_threads(self._slots.queries)
        if self._anomaly_monitor and self._call_ledger(self._anomaly_monitor.poll_verdicts):
            self._has_more, self._next_claim_at = True, 0.0
        self._dispatcher.resume_claims()
        self._render_pool.start_threads()
        self._apply_fair_shares()
        self._channel_pool.apply_slots(self._slots)

    def _renew_lease(self) -> None:
        lease, now = self._lease, time.monotonic()
        lease_seconds = lease.settings.delivery.lease.total_seconds()
        idle_services = self._channel_pool.find_idle_services()
        if now >= self._next_heartbeat_at or self._idle_services - idle_services:
            self._idle_services = idle_services
            used_slots = self._channel_pool.count_senders(self._render_pool.count_used_slots())
            needs_slots = self._has_more or any(self._exclusions) or self._tracker.has_unstalled_claims()
            slots, self._recorder.outages = self._call_ledger(lease.renew_lease, used_slots, needs_slots, idle_services)
            self._slots = slots
            has_slots = slots.queries and all(
                map(slots.get_connection_count, lease.channel_limits.keys() - idle_services)
            )
            interval = _HEARTBEAT_INTERVAL_SECONDS if has_slots else _POLL_INTERVAL_SECONDS
            self._next_heartbeat_at = now + min(interval, lease_seconds / 4)
        if now >= self._next_reclaim_at:
            states = self._call_ledger(claim_queries.reclaim_expired_leases, lease.ledger, lease.settings)
            self._own_stats.states += states
            self._call_ledger(claim_queries.delete_unused_rows, lease.ledger)
            self._next_reclaim_at = now + lease_seconds / 2

    def _apply_fair_shares(self) -> None:
        if self._render_pool.has_slow_types and time.monotonic() >= self._demand_expires_at:
            self._demand = self._call_ledger(self._lease.get_demand, self._scope)
            self._demand_expires_at = time.monotonic() + _DEMAND_TTL_SECONDS
        self._exclusions = self._render_pool.apply_fair_shares(self._demand)
        self._exclusions.types.update(self._dispatcher.list_stalled_types())

    def _check_breakers(self, services: Collection[Service]) -> dict[Service, OpenBreaker]:
        self._recorder.flush_results()
        return self._call_ledger(self._lease.check_breakers, services)

    def _list_busy_services(self) -> list[Service]:
        return [*self._exclusions.services, *self._admission.list_probed_services()]

    def _fill_batch(self, report_type: str, batch_size: int) -> list[ClaimedReport]:
        if self._is_isolated or self._is_past_deadline:
            return []
        capacities = self._channel_pool.compute_fill_capacities(self._slots.queries, batch_size)
        claim_reports = partial(self._lease.claim_reports, self._scope, 0, False, capacities=capacities)
        batch = self._call_ledger(claim_reports, only_type=report_type, busy_services=self._list_busy_services())
        self._register_batch(batch)
        return batch.reports

    def _claim_batch(self, capacities: dict[Service, Capacity], is_idle: bool) -> ClaimBatch:
        # The deliveries to a destination that this worker does not know need no slot.
        default_size = _SKIP_BATCH_SIZE if self._render_pool.has_capacity else 0
        claim_reports = partial(self._lease.claim_reports, self._scope, default_size, is_idle, capacities=capacities)
        due_services = self._channel_pool.due_services
        if not is_idle and any(item.may_probe for service, item in capacities.items() if service in due_services):
            self._recorder.flush_results()
        busy_services = self._list_busy_services()
        unchecked_types = self._anomaly_monitor.excluded_types if self._anomaly_monitor else set()
        excluded_types = self._exclusions.types | unchecked_types
        batch = self._call_ledger(claim_reports, excluded_types=excluded_types, busy_services=busy_services)
        if (self._exclusions.types or busy_services) and is_idle and not batch.has_more:
            # The exclusions are out of date. The worker is drained only if there is no excluded work either.
            self._demand = Demand()
            batch = self._call_ledger(claim_reports, excluded_types=unchecked_types)
            if batch.reports and busy_services:
                time.sleep(_POLL_INTERVAL_SECONDS)
        self._register_batch(batch)
        return batch

    def _register_batch(self, batch: ClaimBatch) -> None:
        self._blocked_count += batch.blocked_count
        if batch.blocked_count and self._anomaly_monitor:
            self._anomaly_monitor.request_scan()
        if batch.service and (channel := self._channel_pool.channels.get(batch.service)):
            channel.blocked_count += batch.blocked_count
        if outages := self._recorder.outages:
            # The ledger returns deliveries only for a channel that is up, or that this worker may probe.
            services = {delivery.service for report in batch.reports for delivery in report.deliveries}
            self._recorder.outages = {service: outages[service] for service in outages.keys() - services}

    def _fill_claims(self) -> bool:
        """Claim a batch if a channel has capacity. Return whether any delivery was claimed or blocked."""
        now, is_idle, pool = time.monotonic(), not self._tracker, self._channel_pool
        # With several channels only the render is isolated, or a slow channel would stop the others.
        may_isolate = is_idle or not (self._has_one_channel or self._tracker.has_unrendered_claims())
        capacities = pool.compute_capacities(self._slots.queries if self._render_pool.has_capacity else 0, may_isolate)
        has_capacity = any(item.batch_size for service, item in capacities.items() if service in pool.due_services)
        is_saturated = self._has_more and not has_capacity
        # Work for another channel may fall due while the busy ones are saturated.
        needs_discovery = not self._has_one_channel and now >= self._next_discovery_at
        is_isolated = self._is_isolated and not may_isolate
        if is_idle:
            self._recorder.flush_results()
        elif is_isolated or now < self._next_claim_at or (is_saturated and not needs_discovery):
            return False

        if self._is_skipping:
            for item in capacities.values():
                item.batch_size = item.batch_size and max(item.batch_size, _SKIP_BATCH_SIZE)
        batch = self._claim_batch(capacities, is_idle)
        self._has_more, self._is_isolated = batch.has_more, batch.is_isolated
        self._is_drained = is_idle and not batch.has_more
        self._own_stats.error_messages = batch.outages
        if not self._has_one_channel:
            pool.due_services = batch.due_services
        if batch.reports:
            self._admission.has_open_breakers = batch.has_open_breakers
            postponed_count = self._render_pool.postponed_count
            is_admitted = self._dispatcher.dispatch_reports(batch.reports)
            self._render_pool.start_threads()
            self._is_skipping = not is_admitted or self._render_pool.postponed_count > postponed_count
        has_progress = bool(batch.reports or batch.blocked_count)
        self._next_discovery_at = time.monotonic() + _POLL_INTERVAL_SECONDS
        self._next_claim_at = 0.0 if has_progress or (is_saturated and not is_idle) else self._next_discovery_at
        if is_idle and batch.has_more and not has_progress and not self._idle_services & batch.due_services:
            time.sleep(_POLL_INTERVAL_SECONDS - _TICK_SECONDS)
        return has_progress

    def _stop_threads(self) -> None:
        if self._anomaly_monitor:
            self._anomaly_monitor.cancel_evaluation()
        self._channel_pool.stop_senders()
        self._tracker.release_claims()
        self._render_pool.close_threads()
        self._has_more, self._exclusions = False, Exclusions(set(), set())
        senders = self._channel_pool.list_senders()
        try:
            while self._tracker and not self._recorder.failure and any(sender.is_alive() for sender in senders):
                self._renew_lease()
                self._tracker.wakeup.wait(_TICK_SECONDS)
                self._tracker.release_claims()
        finally:
            if self._archiver:
                self._archiver.close()
            self._recorder.stop_thread()
        if self._recorder.failure:
            raise self._recorder.failure
        deadline = time.monotonic() + _SENDER_EXIT_TIMEOUT_SECONDS
        for sender in senders:
            sender.join(max(0, deadline - time.monotonic()))
        if failed_ids := list(self._tracker.refused_reports):
            self._tracker.count_requeued(self._call_ledger(self._lease.get_requeued_ids, failed_ids))
        self._call_ledger(claim_queries.end_lease, self._lease.ledger, self._lease.worker)
        self._call_ledger(claim_queries.delete_unused_rows, self._lease.ledger)
