"""Queries the source for a sample of tenants' reports, on one date and in the periods before it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import date
from itertools import batched, islice

from daybook.core.errors import BadInput, DaybookError
from daybook.core.filters import list_dates_between
from daybook.core.recipient import Recipient
from daybook.core.scheduling.business_days import BusinessDays
from daybook.core.scheduling.calendars import ReportCalendar
from daybook.core.scheduling.periods import DAY, Clock, Period
from daybook.engine.anomalies.measures import compute_measures
from daybook.engine.anomalies.rule import HISTORY_LENGTH, SAMPLE_SIZE, Measures, TenantSample
from daybook.engine.report_builder import ReportBuilder, build_request
from daybook.ledger import lookup_queries, recipient_list_queries
from daybook.ledger.anomaly_queries import Candidate
from daybook.ledger.ledger_connection import Ledger
from daybook.reports.model import NotReady, ReportError, ReportRequest
from daybook.reports.tenant_template import build_tenant_variables
from daybook.sources.fetcher import DatasetFetcher

_CHUNK_SIZE = 5
# After this time no further chunk is started, so that a slow type is judged on a smaller sample.
_TIME_BUDGET_SECONDS = 60
_MAX_LOOKBACK_WEEKS = 6
_DAY_SCHEDULES = ("daily", "weekdays", "business_days")


@dataclass
class Sample:
    """`tenants` have their data. The others were not ready, or met one of `errors`."""

    tenants: list[TenantSample] = field(default_factory=list)
    waiting_reasons: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    @property
    def is_incomplete(self) -> bool:
        return len(self.waiting_reasons) + len(self.errors) > len(self.tenants)

    def count_active_tenants(self) -> int:
        return sum(bool(tenant.get_baselines()) for tenant in self.tenants)

    def add_failure(self, error: DaybookError) -> None:
        (self.waiting_reasons if isinstance(error, NotReady) else self.errors).append(str(error))


class Sampler:
    """For one evaluation, in one thread."""

    def __init__(self, ledger: Ledger, builder: ReportBuilder, fetcher: DatasetFetcher, report_type: str) -> None:
        self._ledger, self._builder, self._fetcher, self._report_type = ledger, builder, fetcher, report_type
        self._outages: dict[str, DaybookError] = {}

    def fetch_sample(self, candidates: Sequence[Candidate], report_date: date) -> Sample:
        sample, deadline = Sample(), time.monotonic() + _TIME_BUDGET_SECONDS
        for chunk in batched(candidates, _CHUNK_SIZE, strict=False):
            requests_by_tenant = []
            for candidate in chunk:
                try:
                    requests_by_tenant.append(self._build_requests(candidate, report_date))
                except (BadInput, ReportError) as error:
                    sample.add_failure(error)
            self._fetch_chunk(list(filter(None, requests_by_tenant)), sample)
            if sample.count_active_tenants() >= SAMPLE_SIZE or time.monotonic() > deadline:
                break
        return sample

    def _fetch_chunk(self, requests_by_tenant: list[list[ReportRequest]], sample: Sample) -> None:
        histories: dict[str, list[Measures]] = {}
        for request, result in self._fetch_measures([requests[0] for requests in requests_by_tenant], True):
            if isinstance(result, DaybookError):
                sample.add_failure(result)
            else:
                sample.tenants.append(TenantSample(result, histories.setdefault(request.tenant_id, [])))
        earlier = [item for requests in requests_by_tenant for item in requests[1:] if item.tenant_id in histories]
        results = sorted(self._fetch_measures(earlier, False), key=lambda item: item[0].report_date, reverse=True)
        for request, result in results:
            if not isinstance(result, DaybookError):
                histories[request.tenant_id].append(result)
            elif not isinstance(result, ReportError):
                # Without its history, an outage would pass as a new type.
                raise result

    def _fetch_measures(
        self, requests: list[ReportRequest], requires_readiness: bool
    ) -> Iterator[tuple[ReportRequest, Measures | DaybookError]]:
        builder = self._builder
        for source_id in dict.fromkeys(map(builder.get_source_id, requests)):
            pending = [request for request in requests if builder.get_source_id(request) == source_id]
            pending.sort(key=builder.get_batch_key)
            if source_id not in self._outages:
                results = builder.fetch_shown_datasets(self._fetcher, pending, requires_readiness=requires_readiness)
                try:
                    with closing(results):
                        for request, datasets in results:
                            pending = pending[1:]
                            if isinstance(datasets, ReportError):
                                yield request, datasets
                            else:
                                yield request, compute_measures(builder.report_type.definition, datasets)
                except DaybookError as error:
                    self._outages[source_id] = error
            yield from ((request, self._outages[source_id]) for request in pending)

    def _build_requests(self, candidate: Candidate, report_date: date) -> list[ReportRequest]:
        """Return the request of `report_date`, then those to compare it with. Return none without a recipient."""
        if candidate.waiting_reason:
            raise NotReady(candidate.waiting_reason)
        builder, tenant = self._builder, lookup_queries.get_tenant(self._ledger, candidate.tenant_id)
        if not (
            tenant and tenant.timezone and tenant.locale and tenant.cutoff is not None and tenant.send_at is not None
        ):
            return []
        variant = None
        if builder.report_type.definition.recipients:
            rows = recipient_list_queries.list_recipients(self._ledger, tenant.id, self._report_type, limit=_CHUNK_SIZE)
            recipients = [row for row in rows if isinstance(row, Recipient)]
            if not recipients:
                return []
            recipient = min(recipients, key=lambda row: None in row.columns.values())
            variant = builder.get_variant(tenant.locale, recipient.columns)
        variables = build_tenant_variables(tenant.id, tenant.name, tenant.timezone, tenant.locale, tenant.columns)
        clock = Clock(tenant.timezone, tenant.cutoff, tenant.send_at)
        calendar = builder.calendar_resolver.resolve_calendar(clock, variables)
        business_days = calendar.business_days
        # A type that does not send by business day may have a `holidays` column with another meaning.
        with suppress(BadInput):
            business_days = builder.calendar_resolver.resolve_business_days(variables)
        periods = list_compared_periods(calendar, business_days, report_date)
        requests = [build_request(tenant.id, item.report_date, tenant, tenant.timezone, item) for item in periods]
        return [builder.apply_location(builder.apply_variant(item, variant) if variant else item) for item in requests]


def list_compared_periods(calendar: ReportCalendar, business_days: BusinessDays, report_date: date) -> list[Period]:
    """Return the period of `report_date`, then the earlier ones of its kind, the latest first."""
    if calendar.rule.schedule not in _DAY_SCHEDULES:
        return list(islice(calendar.iter_periods(report_date, -1), HISTORY_LENGTH + 1))

    def list_day_kinds(period: Period) -> list[bool]:
        return [day in business_days for day in list_dates_between(period.first_date, period.report_date)]

    periods = [calendar.get_period(report_date - 7 * week * DAY) for week in range(_MAX_LOOKBACK_WEEKS + 1)]
    if (current := periods[0]) is None:
        return []
    return [item for item in periods if item and list_day_kinds(item) == list_day_kinds(current)][: HISTORY_LENGTH + 1]
