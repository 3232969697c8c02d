"""Fetches the datasets of a batch of reports: ready.sql, then the queries, then report.py, then the guards.

No query runs until the isolation check has passed its report type in the tenant's database and schema.
"""

from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from contextlib import closing
from itertools import groupby
from typing import NamedTuple

from daybook.config.connections import ConnectionFields, Connections
from daybook.core.errors import BadInput, DaybookError
from daybook.reports.definition import SCRIPT_FILE, ReportType
from daybook.reports.model import Datasets, ReportError, ReportRejected, ReportRequest
from daybook.reports.routing import SourceLocation, is_tenant_dependent
from daybook.reports.tenant_template import TenantVariables, is_blank
from daybook.settings import Settings
from daybook.sources import row_guards
from daybook.sources.data_source import DataSource, JobOutcome
from daybook.sources.isolation_check import IsolationCheck
from daybook.sources.python_script import get_script
from daybook.sources.query_runner import QueryRunner, ZonedRequest, iter_parameter_values
from daybook.sources.script_host import ScriptCall
from daybook.sources.size_limiter import SizeLimiter
from daybook.sources.source_factory import build_data_source
from daybook.sources.source_pool import SourcePool
from daybook.sources.source_router import SourceRouter

type _Outcomes = Generator[tuple[ReportRequest, Datasets | ReportError]]


class SourceSession(NamedTuple):
    source: DataSource
    isolation_check: IsolationCheck


class DatasetFetcher:
    """For one thread.

    `fetch_tenant_ids` returns the ids of all listed tenants, and is called only for a tenant column whose type can
    conflate ids. `fetch_tenant_variables` is for SourceRouter. `create_source` replaces the lookup of a Connection id.
    """

    def __init__(
        self,
        connections: Connections,
        settings: Settings,
        fetch_tenant_ids: Callable[[], Collection[str]] = tuple,
        fetch_tenant_variables: Callable[[], Mapping[str, TenantVariables]] | None = None,
        create_source: Callable[[str], DataSource] | None = None,
    ) -> None:
        self.router = SourceRouter(connections, settings, fetch_tenant_variables)
        self._pool = SourcePool(create_source or (lambda conn_id: build_data_source(conn_id, connections, settings)))
        self._connections = connections
        self._settings = settings
        self._fetch_tenant_ids = fetch_tenant_ids

    def fetch_datasets(self, report_type: ReportType, requests: Sequence[ReportRequest]) -> _Outcomes:
        """Yield each request's outcome, in order and as soon as it is available. An outage raises Unreachable."""
        self._pool.cancelled.clear()
        if not report_type.uses_source:
            yield from ((request, self._finish_datasets(report_type, request, [])) for request in requests)
            return
        for location, adjacent in groupby(requests, lambda request: self._locate_request(report_type, request)):
            if isinstance(location, ReportError):
                yield from ((request, location) for request in adjacent)
            else:
                yield from self._fetch_from_location(report_type, location, list(adjacent))

    def open_session(self, location: SourceLocation) -> SourceSession:
        """The result is valid until the fetcher's next call. Raise BadInput if the Connection cannot be used."""
        source = self._pool.acquire_source(location.conn_id)
        return SourceSession(source, IsolationCheck(source, self._settings.source, self._fetch_tenant_ids, location))

    def cancel_fetch(self) -> None:
        """From any thread: make the fetch in progress raise Unreachable instead of waiting for a query."""
        self._pool.cancel_query()

    def close(self) -> None:
        self._pool.close_sources()

    def _locate_request(self, report_type: ReportType, request: ReportRequest) -> SourceLocation | ReportError:
        try:
            return self.router.locate_request(report_type, request)
        except ReportError as error:
            return error.with_traceback(None)

    def _fetch_from_location(
        self, report_type: ReportType, location: SourceLocation, requests: Sequence[ReportRequest]
    ) -> _Outcomes:
        try:
            source, isolation_check = self.open_session(location)
        except BadInput as cause:
            # A Connection that all tenants need is an outage, which spends no attempts.
            if not is_tenant_dependent(report_type.definition.source):
                raise
            error = ReportError(f"{report_type.report_files.format_key_location('source')}: {cause}")
            yield from ((request, error) for request in requests)
            return
        type_error = next(iter(isolation_check.find_errors(report_type)), None)
        if isinstance(type_error, ReportRejected):
            for request in requests:
                explanation = self.router.explain_shared_location(report_type, request.tenant_id)
                yield request, ReportRejected(f"{type_error} {explanation}") if explanation else type_error
            return
        try:
            max_rows, has_indirect_reads = (
                self._settings.reports.max_rows,
                isolation_check.has_indirect_reads(report_type),
            )
            runner = QueryRunner(source, location.schema, report_type, max_rows, has_indirect_reads)
        except BadInput as cause:
            yield from ((request, ReportError(str(cause))) for request in requests)
            return
        if type_error and not report_type.ready:
            yield from ((request, type_error) for request in requests)
            return
        conflicts = isolation_check.find_id_conflicts(report_type, [request.tenant_id for request in requests])
        errors = [
            ReportRejected(conflicts[request.tenant_id])
            if request.tenant_id in conflicts
            else find_parameter_error(report_type, request)
            for request in requests
        ]
        valid_requests = [request for request, error in zip(requests, errors, strict=True) if not error]
        zoned_requests = list(map(ZonedRequest, valid_requests, source.resolve_timezones(valid_requests)))
        with closing(_run_when_ready(runner, zoned_requests, type_error)) as results:
            for request, request_error in zip(requests, errors, strict=True):
                yield request, request_error or self._finish_datasets(report_type, request, next(results))

    def _finish_datasets(
        self, report_type: ReportType, request: ReportRequest, outcomes: Sequence[JobOutcome]
    ) -> Datasets | ReportError:
        """Apply the size limit and the row guards, and run report.py."""
        files, limits = report_type.report_files, self._settings.reports
        size_limiter = SizeLimiter(limits.max_rows)
        fetched_datasets = {}
        try:
            for outcome in outcomes:
                if isinstance(outcome, ReportError):
                    return outcome
                size_limiter.add_usage(outcome.size_limiter.rows, outcome.size_limiter.size, files.name)
                fetched_datasets.update(outcome.datasets)
            datasets = {name: fetched_datasets[name] for name in report_type.queries}
            for name, query in report_type.queries.items():
                row_guards.check_rows(datasets[name], request.tenant_id, query.file)
            if report_type.has_script:
                # report.py must neither copy a check's rows into the report nor replace them.
                checks = {name: datasets.pop(name) for name in report_type.definition.checks if name in datasets}
                call = ScriptCall(request, datasets, self._get_script_connections(report_type), size_limiter)
                datasets |= get_script(files).run_script(call, limits.render_deadline, self._pool.cancelled)
                datasets |= checks
        except ReportError as error:
            return error.with_traceback(None)
        return datasets

    def _get_script_connections(self, report_type: ReportType) -> dict[str, ConnectionFields]:
        try:
            return {conn_id: self._connections.get_fields(conn_id) for conn_id in report_type.definition.connections}
        except DaybookError as error:
            raise ReportError(f"{report_type.report_files.get_path(SCRIPT_FILE)}: {error}") from None


def find_parameter_error(report_type: ReportType, request: ReportRequest) -> ReportError | None:
    """Return why a :tenant.<column> or :recipient.<column> parameter cannot be bound."""
    try:
        for query in report_type.statements.values():
            if not (query.tenant_columns or query.recipient_columns):
                continue
            for name, value in iter_parameter_values([query], request):
                # With NULL, a condition such as `:recipient.store is null or ...` would select every row.
                if name.startswith("recipient.") and is_blank(value):
                    return ReportRejected(
                        f"{query.file}: :{name} is empty for this recipient, so the query was not run. "
                        "Set the value in the recipients file."
                    )
    except ReportError as error:
        return error.with_traceback(None)
    return None


def _run_when_ready(
    runner: QueryRunner, requests: Sequence[ZonedRequest], type_error: ReportError | None
) -> Generator[Sequence[JobOutcome]]:
    """`type_error` applies only once ready.sql returns true, since a query may name a table that exists only then."""
    while requests:
        errors = [error or type_error for error in runner.check_readiness(requests)]
        prefix, requests = requests[: len(errors)], requests[len(errors) :]
        runnable = [item for item, error in zip(prefix, errors, strict=True) if not error]
        with closing(runner.run_queries(runnable)) as results:
            for error in errors:
                outcomes: Sequence[JobOutcome] = next(results) if error is None else (error,)
                yield outcomes
