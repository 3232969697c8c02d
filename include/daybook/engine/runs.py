"""The three steps of a run, from a DAG or the command line: plan, send and verify."""

import logging
import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from daybook.core.effects import Effect
from daybook.core.errors import BadInput, DaybookError
from daybook.core.filters import PlanFilter, ReportFilter
from daybook.core.formatting import format_count
from daybook.core.scheduling.periods import DAY
from daybook.engine import planner
from daybook.engine.actions import require_current_tenants, sync_temporarily
from daybook.engine.calendar import Calendar
from daybook.engine.context import AppContext
from daybook.engine.delivery import DeliveryStats, deliver_reports
from daybook.engine.delivery.processes import handle_stop_signals
from daybook.engine.planner import Plan
from daybook.engine.recovery.continuity import advance_mark, verify_continuity
from daybook.engine.sync import sync_or_keep_stored
from daybook.engine.verify import RunOutcome, verify_plan
from daybook.ledger import claim_queries, tenant_queries
from daybook.ledger.claim_queries import Scope
from daybook.ledger.planning_queries import Counts

# Starting a shard takes about as long as sending this many plain reports.
_MIN_DELIVERIES_PER_SHARD = 500
_TIME_SLICE_SECONDS = 120
_MAX_POLL_SECONDS = 5.0

log = logging.getLogger(__name__)


class TaskStoppedError(DaybookError):
    """The process received a stop signal."""


@dataclass(frozen=True)
class RunRequest:
    """`source` is schedule, backfill or manual."""

    selection: PlanFilter
    source: str
    dry_run: bool = False
    confirmed: bool = False
    expected_digest: str | None = None


def plan_run(context: AppContext, request: RunRequest, alarm: datetime | None) -> tuple[Plan, str]:
    """Return the plan and a summary of its effect. `alarm` is the scheduled time of the run's report date."""
    if request.dry_run:
        return _preview_run(context, request, alarm)
    # After an upgrade, a run may come before the next sweep.
    context.migrate_ledger()
    if request.source == "schedule":
        # If the list cannot be used, the stored copy is used, and verify fails the run.
        sync_or_keep_stored(context)
        return planner.plan_reports(context, request.selection, "schedule", automatic=True), ""
    require_current_tenants(context, request.selection.types)
    selection = _prepare_request(context, request, alarm)
    try:
        result = planner.plan_request(
            context, selection, request.source, confirmed=request.confirmed, expected_digest=request.expected_digest
        )
    except planner.NeedsConfirmation as error:
        _log_effect(planner.preview_request(context, selection))
        raise BadInput(f'{error} Nothing was planned. Trigger again with "Confirm a long range" on.') from None
    _log_effect(result.effect)
    return result.plan, result.effect.format_summary()


def _preview_run(context: AppContext, request: RunRequest, alarm: datetime | None) -> tuple[Plan, str]:
    with sync_temporarily(context, request.selection.types):
        selection = _prepare_request(context, request, alarm)
        effect = planner.preview_request(context, selection)
    _log_effect(effect)
    summary = effect.format_summary()
    if planner.should_confirm(context, selection) and not request.confirmed:
        summary = f'{len(selection.list_dates())} dates need "Confirm a long range"; {summary}'
    plan = Plan(selection, False, context.ledger.get_current_time(), Counts(planned=effect.report_count))
    return plan, summary


def _prepare_request(context: AppContext, request: RunRequest, alarm: datetime | None) -> PlanFilter:
    """Return the selection of an explicit run, after planning the scheduled work that the run displaces."""
    selection = _narrow_to_bucket(context, request.selection) if request.selection.bucket else request.selection
    if request.source == "backfill" and alarm and alarm > context.ledger.get_current_time() - DAY:
        # Airflow will schedule neither this date nor any before it now, so this run does the schedule's work too.
        bucket_selection = PlanFilter(selection.first, selection.last, bucket=selection.bucket)
        planned_count = planner.plan_reports(context, bucket_selection, "schedule", automatic=True).counts.planned
        log.info(
            "This backfill replaces a scheduled run, so it also plans its %s.", format_count(planned_count, "report")
        )
    return selection


def _log_effect(effect: Effect) -> None:
    for line in effect.format_lines():
        log.info("%s", line)
    log.info("Digest of this effect: %s", effect.digest)


def compute_worker_count(context: AppContext, job_count: int, *, is_local: bool = True) -> int:
    """Limit `job_count` by the connection settings and, if the workers share this machine, by its cores."""
    limits = [context.settings.delivery.connections, context.settings.source.queries]
    if is_local:
        limits.append(os.process_cpu_count() or 1)
    return max(1, min(job_count, *limits))


def count_shards(context: AppContext, plan: Plan, slot_count: int, is_local: bool) -> int:
    """`slot_count` is how many shards Airflow runs at once."""
    shard_count = math.ceil(claim_queries.count_due(context.ledger, plan.get_scope()) / _MIN_DELIVERIES_PER_SHARD)
    return compute_worker_count(context, min(shard_count, slot_count), is_local=is_local)


def deliver_in_task(context: AppContext, scope: Scope, timeout_seconds: float = math.inf) -> DeliveryStats:
    verify_continuity(context)
    with handle_stop_signals() as should_stop:
        stats = deliver_reports(context, scope, stop=should_stop, max_claim_seconds=timeout_seconds)
        if stats.states:
            advance_mark(context)
        if context.on_sent:
            context.on_sent(stats.sent_counts)
        if should_stop():
            raise TaskStoppedError(
                f"The task was told to stop, after: {stats.format_summary()}. What is left stays queued."
            )
    return stats


def send_shard(context: AppContext, plan: Plan) -> tuple[DeliveryStats, bool]:
    """Also return whether deliveries remain. Explicit work stops after a time slice, to release its task slot."""
    timeout_seconds, started_at = math.inf if plan.automatic else _TIME_SLICE_SECONDS, time.monotonic()
    stats = deliver_in_task(context, plan.get_scope(), timeout_seconds)
    has_timed_out = time.monotonic() - started_at > timeout_seconds
    return stats, has_timed_out and claim_queries.count_due(context.ledger, plan.get_scope()) > 0


def finish_run(context: AppContext, plan: Plan, shard_errors: Sequence[str]) -> RunOutcome:
    """Wait for other workers' claims, send what is still due, and verify. `shard_errors` come from the shards."""
    scope, poll_seconds = plan.get_scope(), 0.2
    while True:
        outcome = verify_plan(context, plan)
        if outcome.waiting_count and claim_queries.count_due(context.ledger, scope):
            shard_errors = deliver_in_task(context, scope).error_messages
            outcome = verify_plan(context, plan)
        if not outcome.in_progress_count:
            # An outage that delayed none of this run's reports is not this run's problem.
            return replace(outcome, problems=[*(shard_errors if outcome.waiting_count else ()), *outcome.problems])
        log.info("Waiting for %d deliveries that other workers hold.", outcome.in_progress_count)
        time.sleep(poll_seconds)
        poll_seconds = min(2 * poll_seconds, _MAX_POLL_SECONDS)
        claim_queries.reclaim_expired_leases(context.ledger, context.settings)


def send_and_verify(
    context: AppContext, plan: Plan, deliver: Callable[[Scope], DeliveryStats]
) -> tuple[DeliveryStats, RunOutcome]:
    """Finish a command-line run. It sends everything that is due for the plan's tenants and types, of any date."""
    any_date = ReportFilter(tenants=plan.selection.tenants, types=plan.selection.types)
    stats = deliver(Scope(any_date, any_date))
    outcome = verify_plan(context, plan)
    return stats, replace(outcome, problems=stats.error_messages + outcome.problems or stats.list_problems())


def _narrow_to_bucket(context: AppContext, selection: PlanFilter) -> PlanFilter:
    bucket_ids = {clock.bucket for clock in tenant_queries.list_clocks(context.ledger, selection.tenants or ())}
    if other_buckets := ", ".join(sorted(name for name in bucket_ids if name != selection.bucket)):
        raise BadInput(f"Some of these tenants are in {other_buckets}. Use daybook_recover, which covers every bucket.")
    if selection.first:
        return selection
    latest = max((entry.report_date for entry in Calendar(context, selection).get_entries(None)), default=None)
    return replace(selection, first=latest, last=latest)
