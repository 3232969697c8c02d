"""A worker's claimed deliveries. Each gets exactly one outcome, from the first thread that records one."""

import logging
import threading
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from daybook.channels.email.composer import Body
from daybook.core.addresses import Address
from daybook.core.content import Content
from daybook.engine.delivery.breaker import Breaker
from daybook.engine.delivery.recorder import ContentWrite, Recorder
from daybook.engine.delivery.results import Outcome, Released, build_result
from daybook.engine.delivery.stats import DeliveryStats
from daybook.ledger.claim_queries import (
    RELAY,
    RELAYS,
    SOURCE,
    ClaimedDelivery,
    ClaimedReport,
    DeliveryResult,
    Service,
    get_channel_limits,
)
from daybook.reports.model import ReportRequest
from daybook.settings import Settings

log = logging.getLogger("daybook")

_LOG_LEVELS = {"sent": logging.DEBUG, "skipped": logging.DEBUG, "retrying": logging.WARNING}
_ERROR_CAUSES = ("error", "outage", "throttled", "check_failed")


@dataclass(eq=False, slots=True)
class Claim:
    """One variant of a report. `stalled` means that it is slow to render, and so is excluded from the worker's load.

    The router sets the fields from `request` on. `variant` is empty for the tenant's own content.
    `unstored_content` is set while several recipients share a render that the ledger does not have.
    `task_counts` counts `tasks` by channel. `content` is kept beside `body` only for destinations.
    `content_write` is set if another claim may have rendered the same variant.
    """

    report: ClaimedReport
    tasks: set["DeliveryTask"] = field(default_factory=set)
    task_counts: dict[Service, int] = field(default_factory=dict)
    body: Body | None = None
    content: Content | None = None
    data_hash: bytes | None = None
    unstored_content: Content | None = None
    content_write: ContentWrite | None = None
    render_ms: float | None = None
    stalled: bool = False
    request: ReportRequest | None = None
    variant: str = ""
    is_batched: bool = False
    is_shared: bool = False
    source_breaker: Breaker | None = None
    sender_breaker: Breaker | None = None
    sender: Address | None = None
    archive_breaker: Breaker | None = None
    reply_to: Address | None = None
    original_hash: str | None = None

    @property
    def source(self) -> Service:
        """The service whose slots the claim uses. It is empty until the claim is routed."""
        return self.source_breaker.service if self.source_breaker else SOURCE if self.request else ""

    @property
    def has_stored_content(self) -> bool:
        return self.variant in self.report.stored_variants

    @property
    def has_destinations(self) -> bool:
        return not RELAYS.issuperset(self.task_counts)

    def set_content(self, content: Content, body: Body) -> None:
        self.content = content if self.has_destinations else None
        self.data_hash, self.body = content.data_hash, body


@dataclass(eq=False, slots=True)
class DeliveryTask:
    """The router sets `is_idempotent` if the channel takes a repeat without harm.

    The sender sets `is_in_doubt` if the channel reported an error but may have processed the message.
    """

    claim: Claim
    delivery: ClaimedDelivery
    is_idempotent: bool = False
    is_in_flight: bool = False
    is_in_doubt: bool = False

    @property
    def is_finished(self) -> bool:
        return self not in self.claim.tasks

    @property
    def sender_breaker(self) -> Breaker | None:
        """It counts the first relay's refusals of the sender address, which say nothing about another channel."""
        return self.claim.sender_breaker if self.delivery.service == RELAY else None


class Load(NamedTuple):
    """The unfinished tasks of one channel. `weight` is the part of them that counts as back pressure."""

    task_count: int
    rendered_count: int
    weight: int
    has_unstalled_claims: bool


class DeliveryTracker:
    """`wakeup` ends the main thread's wait: no claim is left, or a render thread needs it."""

    def __init__(self, recorder: Recorder, settings: Settings, run_id: str) -> None:
        self.stats = DeliveryStats()
        self.refused_reports: dict[str, ClaimedReport] = {}
        self.wakeup = threading.Event()
        self.finished_counts: Counter[Service] = Counter()
        self._recorder = recorder
        self._channel_limits = get_channel_limits(settings)
        self._run_id = run_id
        self._claims: set[Claim] = set()
        self._lock = threading.RLock()

    def __bool__(self) -> bool:
        return bool(self._claims)

    def add_claim(self, report: ClaimedReport, deliveries: Iterable[ClaimedDelivery]) -> Claim:
        claim = Claim(report)
        for delivery in deliveries:
            claim.tasks.add(DeliveryTask(claim, delivery))
            claim.task_counts[delivery.service] = claim.task_counts.get(delivery.service, 0) + 1
        with self._lock:
            self._claims.add(claim)
        return claim

    def split_claim(self, claim: Claim, tasks: Iterable[DeliveryTask]) -> Claim:
        """Move `tasks`, which no other thread has seen yet, to a new claim."""
        with self._lock:
            moved_tasks = claim.tasks.intersection(tasks)
            if len(moved_tasks) == len(claim.tasks):
                return claim
            claim.tasks -= moved_tasks
            for task in moved_tasks:
                claim.task_counts[task.delivery.service] -= 1
            claim.task_counts = {service: count for service, count in claim.task_counts.items() if count}
            return self.add_claim(claim.report, [task.delivery for task in moved_tasks])

    def get_load(self, service: Service, max_per_report: int) -> Load:
        """At most `max_per_report` tasks of a report add weight, since the outbox is round-robin.

        A batched report adds weight only once it is rendered: the number of render threads bounds the others.
        """
        task_count = rendered_count = weight = 0
        has_unstalled_claims, variant_weights = False, Counter[int]()
        with self._lock:
            for claim in self._claims:
                count = claim.task_counts.get(service, 0)
                task_count += count
                if claim.stalled or not count:
                    continue
                has_unstalled_claims = True
                if count > max_per_report:
                    count = max_per_report
                if claim.body:
                    rendered_count += count
                elif claim.is_batched:
                    continue
                if claim.variant:
                    variant_weights[id(claim.report)] += count
                else:
                    weight += count
        weight += sum(min(count, max_per_report) for count in variant_weights.values())
        return Load(task_count, rendered_count, weight, has_unstalled_claims)

    def list_services(self) -> set[Service]:
        """Return the channels that have unfinished tasks."""
        with self._lock:
            return {service for claim in self._claims for service, count in claim.task_counts.items() if count}

    def has_unstalled_claims(self) -> bool:
        with self._lock:
            return any(not claim.stalled for claim in self._claims)

    def has_unrendered_claims(self) -> bool:
        with self._lock:
            return any(not claim.body for claim in self._claims)

    def list_unsent_tasks(self, claim: Claim) -> list[DeliveryTask]:
        with self._lock:
            return [task for task in claim.tasks if not task.is_in_flight]

    def mark_in_flight(self, task: DeliveryTask) -> bool:
        """Reserve the outcome of `task` for its sender. Return False if it is finished already."""
        with self._lock:
            task.is_in_flight = not task.is_finished
            return task.is_in_flight

    def store_content(self, claim: Claim) -> None:
        """Queue the write ahead of any result that lets another worker claim one of the recipients."""
        with self._lock:
            if content := claim.unstored_content:
                claim.unstored_content = None
                self._recorder.store_content(claim.report, claim.variant, content)

    def build_result(self, task: DeliveryTask, outcome: Outcome, send_ms: float | None) -> DeliveryResult:
        service = task.delivery.service
        limits = self._channel_limits.get(service) or self._channel_limits[RELAY]
        result = build_result(outcome, task.delivery, limits, task.is_idempotent, service)
        result.render_ms, result.send_ms = task.claim.render_ms, send_ms
        result.in_doubt |= task.is_in_doubt
        return result

    def count_requeued(self, delivery_ids: Iterable[str]) -> None:
        """Correct `stats` and the log for those of `refused_reports` whose failure an outage has reverted."""
        for delivery_id in delivery_ids:
            self.stats.states.update(failed=-1, retrying=1)
            self.stats.error_count += 1
            reason = "The refusal proved to be an outage."
            result = DeliveryResult(delivery_id, 0, "retrying", 0, reason=reason)
            self._log_result(self.refused_reports.pop(delivery_id), result)

    def record_outcome(self, task: DeliveryTask, outcome: Outcome, send_ms: float | None = None) -> None:
        """`send_ms` is set only for the response to a sent message."""
        claim = task.claim
        ledger_result = result = self.build_result(task, outcome, send_ms)
        if result.state in ("failed", "skipped") and (result.in_doubt or task.delivery.in_doubt):
            # The ledger's trigger doubt_ends_in_review makes the same change.
            result = msgspec.structs.replace(result, state="review", cause="unanswered")
        with self._lock:
            if task.is_finished or (task.is_in_flight and send_ms is None):
                return
            if result.state in ("queued", "retrying", "review"):
                self.store_content(claim)
            elif result.cause in ("refused", "deferred"):
                self.refused_reports[result.id] = claim.report
            self._recorder.add_result(ledger_result)
            claim.tasks.remove(task)
            claim.task_counts[task.delivery.service] -= 1
            if not claim.tasks:
                self._claims.remove(claim)
                # The render thread still refers to every claim of its batch.
                claim.body = claim.content = claim.unstored_content = None
                if not self._claims:
                    self.wakeup.set()
            self.finished_counts[task.delivery.service] += result.state != "queued" or result.cause == "approval"
            if result.state == "queued":
                return
            self.stats.states[result.state] += 1
            if result.state == "sent":
                self.stats.sent_counts[claim.report.report_type, claim.report.report_date] += 1
            self.stats.error_count += result.state == "retrying" and result.cause in _ERROR_CAUSES
        self._log_result(claim.report, result)

    def record_claim_outcome(self, claim: Claim, outcome: Outcome) -> None:
        for task in self.list_unsent_tasks(claim):
            self.record_outcome(task, outcome)

    def release_claims(self) -> None:
        """Release every task that is not in flight."""
        with self._lock:
            claims = list(self._claims)
        for claim in claims:
            self.record_claim_outcome(claim, Released())

    def _log_result(self, report: ClaimedReport, result: DeliveryResult) -> None:
        level = _LOG_LEVELS.get(result.state, logging.ERROR)
        if log.isEnabledFor(level):
            log.log(
                level,
                "event=%s key=%s zone=%s report_date=%s attempt=%d run_id=%s token=%s reason=%r",
                *(result.state, report.key, report.timezone, report.report_date, result.attempts, self._run_id),
                *(result.id, result.reason or result.reply),
            )
