"""Builds reports: fetches the datasets, applies `checks`, `skip_if_empty` and `send_if`, and renders."""

import operator
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from daybook.config.connections import Connections
from daybook.core.content import Content
from daybook.core.errors import BadInput
from daybook.core.scheduling.calendars import Schedule, get_previous_window
from daybook.core.scheduling.periods import Period
from daybook.core.tenant import BadRow, Tenant
from daybook.documents.renderer import Renderer
from daybook.ledger.routing_queries import fetch_tenant_variables
from daybook.ledger.tenant_queries import fetch_tenant_ids
from daybook.reports.calendar_resolver import CalendarResolver
from daybook.reports.definition import ReportType, build_key_error, read_report_type
from daybook.reports.model import CheckFailed, Datasets, ReportError, ReportRejected, ReportRequest, ReportSkipped
from daybook.reports.senders import Senders, render_address
from daybook.reports.tenant_template import (
    EmptyValueError,
    TenantVariables,
    build_tenant_variables,
    get_tenant_variables,
)
from daybook.reports.variants import Variant, build_variant
from daybook.settings import Settings
from daybook.sources.fetcher import DatasetFetcher
from daybook.sources.source_router import resolve_location

# The limit on the attachments of a report that has a destination other than e-mail.
_MAX_DESTINATION_BYTES = 100_000_000

if TYPE_CHECKING:
    from daybook.documents.conditions import Condition
    from daybook.ledger.claim_queries import ClaimedReport
    from daybook.ledger.drift_queries import PastReport
    from daybook.ledger.lookup_queries import TenantProfile, Window

_DATE_HINTS: dict[Schedule, str] = {
    "daily": "The tenant's zone skipped that day.",
    "weekdays": "Give a date from Monday to Friday.",
    "business_days": "Give the last date that a business day's report covers.",
    "weekly": "Give the {weekday} that ends the week.",
    "monthly": "Give the last day of the month.",
    "quarterly": "Give the last day of the quarter.",
    "yearly": "Give the last day of the year.",
}


class BuiltReport(NamedTuple):
    """`datasets` has no checks, and is empty if the fetch failed. `failed_checks` has the checks that returned rows."""

    request: ReportRequest
    datasets: Datasets
    result: Content | ReportError
    failed_checks: Datasets = MappingProxyType({})
    withheld_content: Content | None = None


@dataclass(frozen=True)
class ReportBuilder:
    """One per report type. Thread-safe, given a fetcher per thread."""

    report_type: ReportType
    renderer: Renderer
    calendar_resolver: CalendarResolver
    condition: "Condition | None" = None

    def apply_schedule(self, request: ReportRequest) -> ReportRequest:
        """Set the fields that depend on the type's schedule, unless they are set."""
        if request.previous_window_start:
            return request
        rule = self.report_type.definition.rule
        period = request.first_date, request.report_date, request.window_start, request.window_end
        start, end = get_previous_window(rule.schedule, request.timezone, *period)
        return replace(
            request,
            previous_window_start=start,
            previous_window_end=end,
            schedule=rule.schedule,
            fiscal_year_start_month=rule.fiscal_start_month,
        )

    def get_variant(self, locale: str, recipient_columns: Mapping[str, Any]) -> Variant:
        return build_variant(locale, recipient_columns, self.report_type.recipient_columns)

    def apply_variant(self, request: ReportRequest, variant: Variant) -> ReportRequest:
        if variant.locale == request.locale and variant.columns == request.recipient == {}:
            return request
        tenant_locale = request.tenant_locale or request.locale
        return replace(request, locale=variant.locale, recipient=variant.columns, tenant_locale=tenant_locale)

    def apply_location(self, request: ReportRequest) -> ReportRequest:
        """Render a templated `source` and `schema` once, for `get_source_id` and `get_batch_key`."""
        if self.report_type.constant_location or not self.report_type.uses_source:
            return request
        return replace(request, location=self._resolve_location(request))

    def get_source_id(self, request: ReportRequest) -> str:
        """Return the id of the source's Connection, or "" if the type has no SQL. Raise ReportRejected."""
        return self._resolve_location(request)[0] if self.report_type.uses_source else ""

    def get_batch_key(self, request: ReportRequest) -> tuple[str, ...]:
        """Return the sort key that makes the requests of one :tenant_ids query adjacent."""
        try:
            conn_id, schema = self._resolve_location(request)
        except ReportRejected:
            conn_id = schema = ""
        return conn_id, schema, request.timezone, str(request.window_start), str(request.window_end)

    def render_senders(self, request: ReportRequest) -> Senders:
        """Raise ReportRejected. If a column of `reply_to` is empty, the setting applies."""
        definition, addresses = self.report_type.definition, {}
        for key, text in (("sender", definition.sender), ("reply_to", definition.reply_to)):
            try:
                addresses[key] = render_address(text, get_tenant_variables(request)) if text else None
            except ValueError as error:
                if key == "sender" or not isinstance(error, EmptyValueError):
                    raise build_key_error(self.report_type, key, error) from None
        return Senders(**addresses)

    def build_reports(
        self,
        fetcher: DatasetFetcher,
        requests: Sequence[ReportRequest],
        *,
        render_withheld: bool = False,
        on_fetched: Callable[[], None] = lambda: None,
        run_renderer: Callable[[Callable[[], Content]], Content] = operator.call,
        is_check_overridden: Callable[[ReportRequest, CheckFailed], bool] = lambda *_: False,
    ) -> Generator[BuiltReport]:
        """Yield one report per request, lazily and in order. A source outage raises Unreachable.

        With `render_withheld`, a report that is skipped or fails a check is rendered too if it can be: its template
        may assume that it has rows.
        """
        requests, check_names = list(map(self.apply_schedule, requests)), self.report_type.definition.checks
        with closing(fetcher.fetch_datasets(self.report_type, requests)) as results:
            for request, datasets in results:
                on_fetched()
                if isinstance(datasets, ReportError):
                    yield BuiltReport(request, {}, datasets)
                    continue
                failed_checks = {name: datasets[name] for name in check_names if datasets[name].rows}
                if check_names:
                    datasets = self._remove_checks(datasets)
                result: Content | ReportError
                withheld_content = None
                try:
                    # The checks come first, since a skip is final and must not rest on bad data.
                    if failed_checks:
                        failure = CheckFailed({name: len(dataset.rows) for name, dataset in failed_checks.items()})
                        if not is_check_overridden(request, failure):
                            raise failure
                    result = run_renderer(partial(self._render_unless_skipped, request, datasets))
                except ReportError as error:
                    result = error.with_traceback(None)
                if render_withheld and isinstance(result, CheckFailed | ReportSkipped):
                    with suppress(ReportError):
                        withheld_content = self.renderer.render_content(request, datasets)
                yield BuiltReport(request, datasets, result, failed_checks, withheld_content)

    def fetch_shown_datasets(
        self, fetcher: DatasetFetcher, requests: Sequence[ReportRequest], *, requires_readiness: bool = False
    ) -> Generator[tuple[ReportRequest, Datasets | ReportError]]:
        """Yield each request's datasets, without the checks, `send_if` or the renderer, and by default ready.sql."""
        report_type = replace(
            self.report_type.without_checks, ready=self.report_type.ready if requires_readiness else None
        )
        with closing(fetcher.fetch_datasets(report_type, list(map(self.apply_schedule, requests)))) as results:
            for request, datasets in results:
                yield request, datasets if isinstance(datasets, ReportError) else self._remove_checks(datasets)

    def ignore_readiness(self) -> "ReportBuilder":
        return replace(self, report_type=replace(self.report_type, ready=None))

    def _remove_checks(self, datasets: Datasets) -> Datasets:
        return {name: dataset for name, dataset in datasets.items() if name not in self.report_type.definition.checks}

    def _render_unless_skipped(self, request: ReportRequest, datasets: Datasets) -> Content:
        definition = self.report_type.definition
        if isinstance(name := definition.skip_if_empty, str):
            if name not in datasets:
                location = self.report_type.report_files.format_key_location("skip_if_empty")
                raise ReportError(f"{location}: skip_if_empty: report.py returned no dataset {name}.")
            if not datasets[name].rows:
                raise ReportSkipped("empty", f"The dataset {name} is empty.")
        elif definition.skip_if_empty and self.report_type.is_empty(datasets):
            raise ReportSkipped("empty", "The report is empty.")
        if self.condition and not self.condition.is_met(request, datasets):
            raise ReportSkipped("send_if", f"send_if is false: {definition.send_if}")
        return self.renderer.render_content(request, datasets)

    def _resolve_location(self, request: ReportRequest) -> tuple[str, str]:
        report_type = self.report_type
        location = request.location or report_type.constant_location
        return (location or resolve_location(report_type, get_tenant_variables(request)))[:2]


def load_report_builder(home: Path, name: str, settings: Settings) -> ReportBuilder:
    """Raise BadInput with one line per error in the type's files."""
    report_type, problems = read_report_type(home, name)
    files, max_size = report_type.report_files, settings.delivery.max_message_size
    definition, dataset_names, condition = report_type.definition, report_type.shown_dataset_names, None
    max_linked_size = settings.archive.max_linked_size if settings.archive and settings.has_download_links else 0
    if definition.other_destinations:
        # The relay's limit then fails only the e-mails.
        max_linked_size = max(max_linked_size, _MAX_DESTINATION_BYTES)
    try:
        renderer = Renderer(
            definition,
            files.name,
            files.files,
            dataset_names,
            max_size,
            include_data=bool(definition.other_destinations),
            max_linked_size=max_linked_size,
        )
    except BadInput as error:
        problems.append(str(error))
    if definition.send_if:
        from daybook.documents.conditions import Condition

        try:
            condition = Condition(definition.send_if, files.format_key_location("send_if"), dataset_names)
        except BadInput as error:
            problems.append(str(error))
    if problems:
        raise BadInput("\n".join(problems))
    return ReportBuilder(report_type, renderer, CalendarResolver(home, name, definition, settings), condition)


def build_request(
    tenant_id: str,
    report_date: date,
    tenant: "Tenant | TenantProfile | ClaimedReport | PastReport",
    timezone: str,
    window: "Period | Window | ClaimedReport | PastReport",
) -> ReportRequest:
    assert tenant.locale is not None
    period = window.first_date, report_date, window.window_start, window.window_end
    return ReportRequest(tenant_id, tenant.name, timezone, tenant.locale, tenant.columns, *period)


def build_unplanned_request(tenant: Tenant, builder: ReportBuilder, report_date: date | None = None) -> ReportRequest:
    """Compute the window from the tenant's calendar. `report_date` defaults to the latest due date."""
    calendar = builder.calendar_resolver.resolve_for_tenant(tenant)
    report_date = report_date or calendar.get_latest_due_period(datetime.now(UTC)).report_date
    period = calendar.get_period(report_date)
    if period is None:
        schedule, next_date = calendar.rule.schedule, calendar.get_next_report_date(report_date)
        hint = _DATE_HINTS[schedule].format(weekday=f"{next_date:%A}")
        raise BadInput(
            f"There is no {schedule} report for {report_date}, a {report_date:%A}. {hint} The next is {next_date}."
        )
    return builder.apply_schedule(build_request(tenant.id, report_date, tenant, tenant.clock.timezone, period))


def create_file_fetcher(
    connections: Connections, settings: Settings, rows: Sequence[Tenant | BadRow]
) -> DatasetFetcher:
    """For commands that read the tenant list and not the ledger."""
    tenants = [row for row in rows if isinstance(row, Tenant)]

    def get_variables() -> dict[str, TenantVariables]:
        invalid_rows = [(row.tenant_id, row.columns) for row in rows if isinstance(row, BadRow) and row.tenant_id]
        return {
            **{row_id: build_tenant_variables(row_id, row_id, None, None, columns) for row_id, columns in invalid_rows},
            **{
                tenant.id: build_tenant_variables(
                    tenant.id, tenant.name, tenant.clock.timezone, tenant.locale, tenant.columns
                )
                for tenant in tenants
            },
        }

    return DatasetFetcher(connections, settings, lambda: [tenant.id for tenant in tenants], get_variables)


def create_ledger_fetcher(connections: Connections, settings: Settings, ledger_conninfo: str) -> DatasetFetcher:
    fetch_variables = partial(fetch_tenant_variables, ledger_conninfo)
    return DatasetFetcher(connections, settings, partial(fetch_tenant_ids, ledger_conninfo), fetch_variables)
