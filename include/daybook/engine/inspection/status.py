"""Progress of reports against the calendar's expected reports. It does not depend on the scheduler."""

from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta

from daybook.core.filters import DeliveryFilter, PlanFilter
from daybook.core.formatting import format_count
from daybook.engine.calendar import Calendar, get_accounted_through, get_longest_catch_up
from daybook.engine.context import AppContext
from daybook.engine.validation import validate_filter
from daybook.ledger import (
    approval_queries,
    pause_queries,
    planning_queries,
    progress_queries,
    tenant_queries,
    watermark_queries,
)
from daybook.ledger.pause_queries import Pause
from daybook.ledger.progress_queries import UNSENT, Breaker, StateGroup, Unplanned, Unsent
from daybook.ledger.watermark_queries import WatermarkSummary

_OPEN_STATES = {"queued", "retrying", "claimed", "sending"}
_MAX_LOOKBACK = timedelta(days=92)


@dataclass
class Stages:
    """Counts of reports. A completed one has no waiting or claimed delivery.

    It is `accepted` if everybody who was not skipped was sent it, and `skipped` if everybody was skipped.
    """

    expected: int = 0
    triggered: int = 0
    recorded: int = 0
    completed: int = 0
    accepted: int = 0
    skipped: int = 0

    def add_group(self, group: StateGroup) -> None:
        states = {state for _, state, _ in group.iter_deliveries()}
        self.expected += group.reports
        self.triggered += group.reports * group.triggered
        if group.recorded:
            self.recorded += group.reports
            self.completed += group.reports * (not states & _OPEN_STATES)
            self.accepted += group.reports * (states - {"skipped"} == {"sent"})
            self.skipped += group.reports * (states <= {"skipped"})


@dataclass
class Funnel(Stages):
    """`deliveries` counts them by state, and `skipped_by_cause` the skipped ones again. `dates` are those it covers.

    `by_destination` counts the deliveries by destination and state.
    """

    dates: list[date] = field(default_factory=list)
    deliveries: Counter[str] = field(default_factory=Counter)
    skipped_by_cause: Counter[str] = field(default_factory=Counter)
    by_type: dict[str, Stages] = field(default_factory=dict)
    by_bucket: dict[str, Stages] = field(default_factory=dict)
    by_destination: dict[str, Counter[str]] = field(default_factory=dict)

    def add_group(self, group: StateGroup) -> None:
        super().add_group(group)
        self.by_type.setdefault(group.report_type, Stages()).add_group(group)
        self.by_bucket.setdefault(group.bucket, Stages()).add_group(group)
        if group.report_date not in self.dates:
            self.dates.append(group.report_date)
        for destination, state, cause in group.iter_deliveries():
            self.by_destination.setdefault(destination, Counter())[state] += group.reports
            self.deliveries[state] += group.reports
            if cause:
                self.skipped_by_cause[cause] += group.reports


@dataclass(frozen=True)
class Missing:
    """`total` and `states` count every report, and `reports` lists the most urgent."""

    total: int
    states: dict[str, int]
    reports: list[Unsent]

    def format_summary(self) -> str:
        states = ", ".join(f"{count:,} {name}" for name, count in self.states.items())
        return f"{format_count(self.total, 'report')} due and not sent: {states}."


@dataclass(frozen=True)
class Health:
    """`problems` is what the last sync could not use: the list as a whole, report types, and rows.

    `held_count` is how many reports wait for an approval, or are held by a check or an anomaly.
    """

    pauses: list[Pause]
    breakers: list[Breaker]
    swept_at: datetime | None
    synced_at: datetime | None
    problems: list[str]
    awaited_watermarks: list[WatermarkSummary]
    held_count: int


def validate_plan_filter(context: AppContext, plan_filter: PlanFilter) -> DeliveryFilter:
    """Validate the dates, tenants and types of `plan_filter`, and return them as a delivery filter."""
    scope = DeliveryFilter(plan_filter.first, plan_filter.last, plan_filter.tenants, plan_filter.types)
    return validate_filter(context, scope)


def build_funnel(
    context: AppContext,
    day: date | None = None,
    last: date | None = None,
    tenants: tuple[str, ...] | None = None,
    types: tuple[str, ...] | None = None,
) -> Funnel:
    """For the dates from `day` to `last`. Without them, each tenant's latest due reports that the schedule covers."""
    with context.ledger.begin_transaction():
        scope = validate_filter(context, DeliveryFilter(day, last, tenants, types))
        calendar = Calendar(context, PlanFilter(scope.first, scope.last, tenants, types))
        groups = [
            group
            for report_date in calendar.list_days()
            for group in progress_queries.count_state_groups(
                context.ledger, calendar.build_expected(calendar.get_entries(report_date)), scope, report_date
            )
        ]
    funnel = Funnel()
    for group in sorted(groups, key=lambda group: (group.report_date, group.report_type, group.bucket)):
        funnel.add_group(group)
    return funnel


def find_missing(context: AppContext, plan_filter: PlanFilter, limit: int | None = 100) -> Missing:
    """The reports that are due and neither sent nor skipped.

    With dates, it is all that an explicit run would send. Without, it is the automatic reports that have no row, and
    whatever is waiting, claimed, in review, failed or recently expired.
    """
    query_limit = None if limit is None else max(limit, 1)
    with context.ledger.begin_transaction():
        scope = validate_plan_filter(context, plan_filter)
        states, reports = progress_queries.find_unsent(context.ledger, scope, plan_filter.bucket, query_limit)
        pauses = pause_queries.list_pauses(context.ledger)
        dated_filter = replace(plan_filter, first=scope.first, last=scope.last)
        since = None if scope.first else _get_unaccounted_start(context)
        calendar = Calendar(
            context, plan_filter.cover_due_interval(since, context.ledger.get_current_time()) if since else dated_filter
        )
        for expected in calendar.iter_expected(
            lambda entry: calendar.is_due(entry) and (since is None or entry.due_at > since), automatic_only=bool(since)
        ):
            count, unplanned = progress_queries.find_unplanned(
                context.ledger, planning_queries.narrow_to_unplanned(context.ledger, expected), scope, query_limit
            )
            states["missing"] += count
            reports += [_describe_unplanned(report, pauses) for report in unplanned]
    reports.sort(key=lambda report: (UNSENT.index(report.state), -report.key.report_date.toordinal(), report.key))
    return Missing(states.total(), {state: states[state] for state in UNSENT if states[state]}, reports[:limit])


def count_unfinished(context: AppContext, tenants: tuple[str, ...] | None, types: tuple[str, ...] | None) -> Missing:
    """Count the unsent reports that have a ledger row, of any date. Cheaper than `find_missing`."""
    with context.ledger.begin_transaction():
        states, _ = progress_queries.find_unsent(context.ledger, DeliveryFilter(None, None, tenants, types), None, 1)
    return Missing(states.total(), dict(states), [])


def get_health(
    context: AppContext, tenants: tuple[str, ...] | None = None, types: tuple[str, ...] | None = None
) -> Health:
    ledger = context.ledger
    control = tenant_queries.get_control_row(ledger)
    problems = tenant_queries.list_sync_problems(ledger, tenants, types)
    if control.synced_at is None:
        problems.append("The tenants were never loaded. Run: daybook sync")
    pauses, breakers = pause_queries.list_pauses(ledger), progress_queries.list_open_breakers(ledger)
    awaited_watermarks = [
        summary
        for summary in watermark_queries.summarize_watermarks(ledger)
        if summary.waiting_count and (types is None or set(types) & set(summary.report_types))
    ]
    held_count = approval_queries.count_held_reports(ledger, approval_queries.HeldFilter(tenants=tenants, types=types))
    return Health(pauses, breakers, control.swept_at, control.synced_at, problems, awaited_watermarks, held_count)


def _get_unaccounted_start(context: AppContext) -> datetime:
    """Return the instant before which every automatic report has a ledger row."""
    now = context.ledger.get_current_time()
    accounted_through = get_accounted_through(context) or now
    return min(max(accounted_through, now - _MAX_LOOKBACK), now - get_longest_catch_up(context))


def _describe_unplanned(unplanned: Unplanned, pauses: list[Pause]) -> Unsent:
    key = unplanned.key
    if pause := next((pause for pause in pauses if pause.is_applicable(key.tenant_id, key.report_type)), None):
        cause, reason = "paused", f"It was never planned. Paused by {pause.actor}: {pause.reason}"
    elif unplanned.automatic:
        cause, reason = "unplanned", "It was never planned."
    else:
        cause, reason = "backlog", "It fell due before Daybook knew of it, so only an explicit run sends it."
    return Unsent(key, "missing", cause, reason, unplanned.due_at, [])
