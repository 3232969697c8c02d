"""Evaluates `anomaly_check` for one type and date."""

from datetime import datetime, timedelta

from daybook.core.errors import DaybookError
from daybook.core.filters import PlanFilter
from daybook.engine.anomalies.rule import MIN_DEVIATING_TENANTS, Anomaly, AnomalyRule
from daybook.engine.anomalies.sampler import Sample, Sampler
from daybook.engine.calendar import Calendar
from daybook.engine.context import AppContext
from daybook.engine.report_builder import ReportBuilder
from daybook.ledger import anomaly_queries
from daybook.ledger.anomaly_queries import Evaluation, Verdict
from daybook.reports.model import ReportError
from daybook.sources.fetcher import DatasetFetcher

# A pass must outlast the claim that follows it, whatever `first_retry` is.
_MIN_PASS_DURATION = timedelta(minutes=1)


def evaluate_date(
    context: AppContext, builder: ReportBuilder | ReportError, fetcher: DatasetFetcher, evaluation: Evaluation
) -> Verdict:
    """Only tenants whose report is due are sampled: the others' windows may not have ended, or not be loaded."""
    report_date, report_type = evaluation.report_date, evaluation.report_type
    calendar = Calendar(context, PlanFilter(report_date, report_date, types=(report_type,)))
    expected = calendar.build_expected(calendar.get_entries(report_date))
    population = anomaly_queries.fetch_population(context.ledger, expected, evaluation.due_through)
    sample = Sample()
    if len(population.candidates) >= MIN_DEVIATING_TENANTS:
        try:
            if isinstance(builder, ReportError):
                raise builder
            sample = Sampler(context.ledger, builder, fetcher, report_type).fetch_sample(
                population.candidates, report_date
            )
        except DaybookError as error:
            sample.add_failure(error)
        except Exception as error:
            # Its message could quote a value, and raising it would stop the worker's other types.
            sample.errors.append(f"Sampling raised {type(error).__name__}.")
    retry_at = context.ledger.get_current_time() + context.settings.delivery.first_retry
    return _decide_verdict(sample, evaluation, retry_at, population.doubles_at)


def _decide_verdict(sample: Sample, evaluation: Evaluation, retry_at: datetime, doubles_at: datetime | None) -> Verdict:
    if anomaly := AnomalyRule().find_anomaly(sample.tenants):
        return Verdict("anomalous", _describe_anomaly(anomaly), retry_at)
    if sample.is_incomplete and evaluation.held_reason:
        # A reload in progress is no evidence that the data is correct.
        return Verdict("anomalous", evaluation.held_reason, retry_at)
    if sample.is_incomplete and not sample.tenants:
        if sample.waiting_reasons:
            return Verdict("not_ready", f"The anomaly check waits for the data. {sample.waiting_reasons[0]}", retry_at)
        return Verdict("error", f"The anomaly check could not run. {sample.errors[0]}", retry_at)
    recheck_times = [doubles_at, retry_at + _MIN_PASS_DURATION if sample.is_incomplete else None]
    reason = f"Compared {sample.count_active_tenants()} tenants."
    return Verdict("passed", reason, min(filter(None, recheck_times), default=None))


def _describe_anomaly(anomaly: Anomaly) -> str:
    deviations = " or ".join(name for name, _ in anomaly.deviations.most_common())
    return (
        f"The anomaly check holds this date. {anomaly.measure} is {deviations} for {anomaly.deviations.total()} of "
        f"{anomaly.compared_count} sampled tenants, compared with their earlier periods."
    )
