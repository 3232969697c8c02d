"""The metrics of one report date. Measuring them reads all of that date's rows."""

from collections import Counter, defaultdict
from dataclasses import fields
from datetime import date, timedelta

from daybook.core.destinations import EMAIL
from daybook.core.filters import DeliveryFilter
from daybook.engine.calendar import Calendar
from daybook.engine.context import AppContext
from daybook.engine.inspection.status import Funnel, Stages
from daybook.engine.monitoring.metrics.definitions import Samples
from daybook.ledger import metric_queries, progress_queries
from daybook.ledger.metric_queries import Measurement
from daybook.ledger.planning_queries import ExpectedReports

OBJECTIVE = timedelta(minutes=10)

_QUANTILES = {"p50": 0.5, "p99": 0.99, "max": 1.0}
_TIMING_FIELDS = ("trigger_delay", "queue_wait", "render", "send")


def measure_date(context: AppContext, calendar: Calendar, day: date) -> Measurement:
    # What fell due before Daybook knew of a tenant is expected only if somebody asked for it.
    expected = calendar.build_expected(calendar.get_entries(day), automatic_only=True)
    samples = Samples()
    with context.ledger.begin_transaction():
        _add_funnel_samples(context, expected, day, samples)
        _add_punctuality_samples(context, expected, day, samples)
        _add_attempt_samples(context, day, samples)
        for source, bucket, count, duplicates in metric_queries.count_triggers(context.ledger, day):
            samples.add_sample("triggers", count, period=str(day), bucket=bucket, source=source)
            samples.add_sample("duplicate_triggers", duplicates, period=str(day), bucket=bucket, source=source)
    return Measurement(day, calendar.now, samples.format_lines())


def _add_funnel_samples(context: AppContext, expected: ExpectedReports, day: date, samples: Samples) -> None:
    funnels: dict[tuple[str, str], Funnel] = defaultdict(Funnel)
    for group in progress_queries.count_state_groups(context.ledger, expected, DeliveryFilter(day, day), day):
        funnels[group.report_type, group.bucket].add_group(group)
    for type_and_bucket, funnel in funnels.items():
        for stage in fields(Stages):
            samples.add_sample(
                f"reports_{stage.name}", getattr(funnel, stage.name), **_build_labels(day, *type_and_bucket)
            )
        for state, count in funnel.deliveries.items():
            samples.add_sample("deliveries", count, state=state, **_build_labels(day, *type_and_bucket))
        if funnel.by_destination.keys() - {EMAIL}:
            for destination, states in funnel.by_destination.items():
                labels = _build_labels(day, *type_and_bucket) | {"destination": destination}
                for state, count in states.items():
                    samples.add_sample("destination_deliveries", count, state=state, **labels)


def _add_punctuality_samples(context: AppContext, expected: ExpectedReports, day: date, samples: Samples) -> None:
    groups = metric_queries.measure_punctuality(context.ledger, expected, OBJECTIVE, context.settings.alerts.grace)
    for group in groups:
        labels = _build_labels(day, group.report_type, group.bucket)
        samples.add_sample("reports_missing", group.missing, **labels)
        samples.add_sample("objective_reports", group.judged, **labels)
        samples.add_sample("objective_on_time_reports", group.on_time, **labels)
    if judged := sum(group.judged for group in groups):
        samples.add_sample("on_time_ratio", sum(group.on_time for group in groups) / judged, period=str(day))


def _add_attempt_samples(context: AppContext, day: date, samples: Samples) -> None:
    retries: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for report_type, bucket, cause, count in metric_queries.count_retries(context.ledger, day):
        retries[report_type, bucket][cause] = count
        samples.add_sample("retries", count, cause=cause, **_build_labels(day, report_type, bucket))
    for group in metric_queries.measure_timings(context.ledger, day, list(_QUANTILES.values())):
        labels, causes = _build_labels(day, group.report_type, group.bucket), retries[group.report_type, group.bucket]
        samples.add_sample("throttles", causes["throttled"], **labels)
        samples.add_sample("redeliveries", causes["worker_lost"] + causes["unanswered"] + group.resent, **labels)
        for name in _TIMING_FIELDS:
            for stat, seconds in zip(_QUANTILES, getattr(group, name) or (), strict=False):
                samples.add_sample(f"{name}_seconds", round(seconds, 6), stat=stat, **labels)


def _build_labels(day: date, report_type: str, bucket: str) -> dict[str, str]:
    return {"period": str(day), "type": report_type, "bucket": bucket}
