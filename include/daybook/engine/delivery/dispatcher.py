"""Takes claimed reports through routing and admission, and hands them to the render threads in batches."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from daybook.engine.delivery.admission import AdmissionControl
from daybook.engine.delivery.channel_pool import ChannelPool
from daybook.engine.delivery.render_pool import RenderPool
from daybook.engine.delivery.results import Released
from daybook.engine.delivery.router import Router
from daybook.engine.delivery.tracker import Claim, DeliveryTracker
from daybook.engine.delivery.type_loader import TypeLoader
from daybook.ledger.claim_queries import ClaimedReport

# A report's variants are rendered this many at a time, so that thousands of them delay no other report.
_VARIANT_CHUNK_SIZE = 50
_MAX_BATCH_DELIVERIES = 2500

# Claims up to a number of further deliveries of a report type.
type BatchFiller = Callable[[str, int], Sequence[ClaimedReport]]


@dataclass
class _Backlog:
    """The variants of one report."""

    waiting: deque[Claim]
    started: list[Claim] = field(default_factory=list)

    def take_chunk(self) -> list[Claim]:
        self.started = [claim for claim in self.started if claim.tasks]
        if len(self.started) > _VARIANT_CHUNK_SIZE // 2:
            return []
        chunk = [self.waiting.popleft() for _ in range(min(_VARIANT_CHUNK_SIZE, len(self.waiting)))]
        self.started += chunk
        return chunk


@dataclass
class _TypeLoad:
    """A render thread loads a type for `first_claims`. Its `later_claims` wait here, to share one batch with them."""

    first_claims: list[Claim]
    later_claims: list[Claim] = field(default_factory=list)

    @property
    def is_stalled(self) -> bool:
        return any(claim.stalled for claim in self.first_claims)


@dataclass
class Dispatcher:
    """For the worker's main thread. `batch_size` is the number of reports that a :tenant_ids query should serve."""

    tracker: DeliveryTracker
    loader: TypeLoader
    router: Router
    admission: AdmissionControl
    render_pool: RenderPool
    outbox: ChannelPool
    fill_batch: BatchFiller
    batch_size: int
    _backlogs: list[_Backlog] = field(default_factory=list)
    _loads: dict[str, _TypeLoad] = field(default_factory=dict)

    def dispatch_reports(self, reports: Sequence[ClaimedReport]) -> bool:
        """Return False if all of `reports` were postponed or have failed."""
        claims, loaded = self._add_claims(reports), []
        new_loads: dict[str, _TypeLoad] = {}
        for claim in claims:
            name = claim.report.report_type
            if name in self._loads:
                self._loads[name].later_claims.append(claim)
            elif name in self.loader.builders:
                loaded.append(claim)
            else:
                new_loads.setdefault(name, _TypeLoad([])).first_claims.append(claim)
        self._loads |= new_loads
        self.render_pool.submit_batch([claim for load in new_loads.values() for claim in load.first_claims])
        return self._dispatch_claims(loaded) or len(loaded) < len(claims)

    def list_stalled_types(self) -> list[str]:
        """Return the types that are slow to load. No more of their reports should be claimed."""
        return [name for name, load in self._loads.items() if load.is_stalled]

    def resume_claims(self) -> None:
        """Continue with the claims whose type has loaded, and with the next variants of large reports."""
        while claims := self.render_pool.take_loaded_claims():
            load = self._loads.pop(claims[0].report.report_type, None)
            self._dispatch_claims(claims + (load.later_claims if load else []))
        for name, load in list(self._loads.items()):
            is_abandoned = not any(claim.tasks for claim in load.first_claims)
            if is_abandoned or load.is_stalled:
                for claim in load.later_claims:
                    self.tracker.record_claim_outcome(claim, Released())
                load.later_claims = []
            if is_abandoned:
                del self._loads[name]
        for backlog in self._backlogs:
            self._submit_claims(backlog.take_chunk())
        self._backlogs = [backlog for backlog in self._backlogs if backlog.waiting]

    def _add_claims(self, reports: Sequence[ClaimedReport]) -> list[Claim]:
        claims = [self.tracker.add_claim(report, report.deliveries) for report in reports]
        for claim in claims:
            self.router.screen_tasks(claim)
        return [claim for claim in claims if claim.tasks]

    def _dispatch_claims(self, claims: Sequence[Claim]) -> bool:
        routed = self._route_claims(claims)
        reports = {
            id(claim.report): claim.report
            for claim in routed
            if claim.is_batched and self.render_pool.has_free_slot(claim.source)
        }.values()
        for name, report_count in Counter(report.report_type for report in reports).items():
            # A claim's size counts the deliveries of one channel.
            services = Counter(
                item.service for report in reports if report.report_type == name for item in report.deliveries
            )
            delivery_count = max(services.values())
            target_count = min(self.batch_size * delivery_count // report_count, _MAX_BATCH_DELIVERIES)
            if target_count > delivery_count:
                routed += self._route_claims(self._add_claims(self.fill_batch(name, target_count - delivery_count)))
        return self._submit_claims(routed) or bool(self._backlogs)

    def _route_claims(self, claims: Sequence[Claim]) -> list[Claim]:
        routed = []
        for claim in claims:
            variants = self.router.route_claim(claim, self.loader.builders[claim.report.report_type])
            if len(variants) > _VARIANT_CHUNK_SIZE:
                self._backlogs.append(_Backlog(deque(variants)))
            else:
                routed += variants
        return routed

    def _submit_claims(self, claims: Sequence[Claim]) -> bool:
        """Submit one batch for each source, and a separate one for each type that uses :tenant_ids."""
        batches: defaultdict[object, list[Claim]] = defaultdict(list)
        admitted = self.admission.admit_claims(claims)
        for claim in admitted:
            tasks = self.tracker.list_unsent_tasks(claim)
            if tasks and (stored_message := tasks[0].delivery.stored_message):
                self.outbox.put_tasks(tasks, len(stored_message.message))
            elif tasks:
                batches[claim.source, claim.is_batched and claim.report.report_type].append(claim)
        for batch in batches.values():
            self.render_pool.submit_batch(batch)
        return bool(admitted)
