"""The sweep: sync, expire, plan and send what no run covers. A failed step does not stop the others."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from daybook.channels.email.relay_accounts import get_relay_accounts
from daybook.core.errors import DaybookError
from daybook.core.filters import PlanFilter
from daybook.engine.calendar import Calendar, get_longest_catch_up
from daybook.engine.context import AppContext
from daybook.engine.delivery import DeliveryStats
from daybook.engine.planner import record_expired, record_expired_for_type
from daybook.engine.recheck import recheck_type
from daybook.engine.recovery.archive_cleanup import clean_archive
from daybook.engine.recovery.continuity import advance_mark
from daybook.engine.recovery.review_lookup import settle_reviews
from daybook.engine.sync import sync_ledger
from daybook.ledger import calendar_queries, claim_queries, drift_queries, planning_queries, tenant_queries

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SweepResult:
    """`errors` fail the sweep. `warnings` are failed lookups, and bad tenant rows and types, which fail their runs."""

    stats: DeliveryStats
    errors: list[str]
    warnings: list[str]


def run_sweep(
    context: AppContext,
    send_due: Callable[[], DeliveryStats],
    *,
    publish_buckets: Callable[[], None] = lambda: None,
    send_alerts: Callable[[], None] = lambda: None,
) -> SweepResult:
    stats, errors, problems = DeliveryStats(), list[str](), list[str]()
    with collect_errors(errors):
        problems += sync_ledger(context).problems
    with collect_errors(errors):
        advance_mark(context)
        errors += tenant_queries.get_deployment_problems(context.ledger)
    with collect_errors(errors):
        publish_buckets()
    with collect_errors(errors):
        stats += expire_stale_deliveries(context)
    with collect_errors(errors):
        plan_due_reports(context)
    # Before the alerts, so that nobody is told about a review that the relay can settle.
    for service, account in get_relay_accounts(context.settings).items():
        with collect_errors(errors):
            problems += settle_reviews(context, service, account)
    with collect_errors(errors):
        send_alerts()
    with collect_errors(errors):
        stats += send_due()
    # The remaining steps come after sending, so that they delay no mail.
    with collect_errors(errors):
        clean_archive(context)
    with collect_errors(errors):
        for report_type, delay in drift_queries.update_rechecks(context.ledger).items():
            with collect_errors(errors):
                recheck_type(context, report_type, delay)
    errors = list(dict.fromkeys(errors + stats.list_problems()))
    return SweepResult(stats, errors, [problem for problem in problems if problem not in errors])


def expire_stale_deliveries(context: AppContext) -> DeliveryStats:
    """Reclaim lost claims, and record the reports that are past `catch_up` as expired."""
    ledger = context.ledger
    reclaimed = claim_queries.reclaim_expired_leases(ledger, context.settings)
    expired = claim_queries.expire_deliveries(ledger)
    after, now = tenant_queries.get_control_row(ledger).accounted_through, ledger.get_current_time()
    through, types = now - context.settings.catch_up, calendar_queries.list_type_schedules(ledger)
    if after and after < through:
        expired += record_expired(context, after, through, tuple(item.name for item in types if not item.catch_up))
    for item in types:
        if after and item.catch_up:
            # `after` is not later than the previous sweep, which accounted for this type up to its own catch_up.
            expired += record_expired_for_type(context, item.name, after - item.catch_up, now - item.catch_up)
    planning_queries.mark_swept(ledger, after, through)
    return DeliveryStats(reclaimed + Counter(expired=expired))


def plan_due_reports(context: AppContext) -> int:
    """Plan the automatic reports that fell due within `catch_up`, have no row and are not paused. Return how many."""
    ledger, catch_up = context.ledger, context.settings.catch_up
    now = ledger.get_current_time()
    calendar = Calendar(context, PlanFilter().cover_due_interval(now - get_longest_catch_up(context), now), now)
    planned_count = 0
    for expected in calendar.iter_expected(
        lambda entry: calendar.is_due(entry) and not calendar.is_past_catch_up(entry), automatic_only=True
    ):
        with ledger.begin_transaction():
            candidates = planning_queries.narrow_to_unplanned(ledger, expected)
        # Counting takes no lock, so an idle sweep delays no run and records no trigger.
        if planning_queries.count_plan(ledger, candidates).planned:
            with ledger.begin_transaction(actor=context.actor):
                trigger_id = planning_queries.insert_trigger(ledger, "sweep", context.run, context.actor, PlanFilter())
                counts = planning_queries.insert_or_find(
                    ledger, candidates, planning_queries.Purpose.SCHEDULE, catch_up, trigger_id
                )
                planning_queries.complete_trigger(ledger, trigger_id, counts)
            planned_count += counts.planned
    return planned_count


@contextmanager
def collect_errors(errors: list[str]) -> Iterator[None]:
    """Append the block's exception to `errors` instead of raising it."""
    try:
        yield
    except DaybookError as error:
        errors.append(str(error))
    except Exception as error:
        log.exception("A step of the sweep failed.")
        errors.append(f"A step failed with {type(error).__name__}. The log has its traceback.")
