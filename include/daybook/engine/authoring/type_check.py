"""Finds the errors of one report type: in its files, against the source, and in a few tenants' real reports."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from daybook.core.content import Content
from daybook.engine.authoring.type_lint import CheckWarning, lint_report_type
from daybook.engine.report_builder import BuiltReport, ReportBuilder
from daybook.reports.definition import ReportType
from daybook.reports.model import CheckFailed, NotReady, ReportError, ReportRejected, ReportRequest, ReportSkipped
from daybook.reports.routing import SourceLocation
from daybook.sources.data_source import DataSource
from daybook.sources.fetcher import DatasetFetcher
from daybook.sources.row_splitter import remove_tenant_id_column


def check_report_type(
    builder: ReportBuilder, fetcher: DatasetFetcher, requests: Sequence[ReportRequest]
) -> Iterator[str | CheckWarning | Content]:
    """Yield each problem, each warning and each report that could be built. A source outage raises Unreachable."""
    report_type = builder.report_type
    columns: dict[str, Sequence[str]] = {}
    source_problems: list[str] = []
    conflicts: dict[str, str] = {}
    for location, tenant_id in _list_locations(report_type, fetcher, requests).items():
        source, isolation_check = fetcher.open_session(location)
        location_problems = list(_describe_datasets(report_type, source, location.schema, columns))
        explanation = fetcher.router.explain_shared_location(report_type, tenant_id)
        location_problems += (
            f"{error} {explanation}".rstrip() if isinstance(error, ReportRejected) else str(error)
            for error in isolation_check.find_errors(report_type)
        )
        source_problems += (f"{text} (tenant {tenant_id})" if tenant_id else text for text in location_problems)
        conflicts |= {} if location_problems else isolation_check.find_id_conflicts(report_type, ())
    yield from lint_report_type(report_type, columns)
    # report.py may replace a dataset, so its columns are known only once it has run.
    problems = [] if report_type.has_script else _find_layout_problems(builder, columns, next(iter(requests), None))
    yield from (*source_problems, *problems)
    if source_problems or problems:
        return
    yield from conflicts.values()
    requests = [request for request in requests if request.tenant_id not in conflicts]
    # ready.sql runs separately, so that late data does not hide the errors in the datasets.
    readiness = fetcher.fetch_datasets(replace(report_type, queries={}, has_script=False), requests)
    ungated_builder = builder.ignore_readiness()
    reported_errors = set()
    for request, datasets, result, _, withheld_content in chain(
        (BuiltReport(request, {}, error) for request, error in readiness if isinstance(error, ReportError)),
        ungated_builder.build_reports(fetcher, requests, render_withheld=True),
    ):
        # A dataset from report.py has no columns until it has rows.
        columns = {name: dataset.columns for name, dataset in datasets.items() if dataset.columns}
        if datasets and (problems := _find_layout_problems(builder, columns, request)):
            yield from problems
            continue
        sample = f"(tenant {request.tenant_id}, {request.report_date})"
        if isinstance(result, CheckFailed):
            yield CheckWarning(f"{result} The report would be held. {sample}")
        result = withheld_content or result
        if isinstance(result, Content):
            yield result
            yield from (CheckWarning(f"{warning} {sample}") for warning in result.warnings)
        elif not isinstance(result, NotReady | CheckFailed | ReportSkipped) and str(result) not in reported_errors:
            reported_errors.add(str(result))
            yield f"{result.format_with_detail()} {sample}"


def _list_locations(
    report_type: ReportType, fetcher: DatasetFetcher, requests: Sequence[ReportRequest]
) -> dict[SourceLocation, str]:
    """Return a tenant id for each location of `requests`, or "" for the location of all tenants."""
    if not report_type.uses_source:
        return {}
    if report_type.constant_location:
        return {report_type.constant_location: ""}
    return {fetcher.router.locate_request(report_type, request): request.tenant_id for request in reversed(requests)}


def _describe_datasets(
    report_type: ReportType, source: DataSource, schema: str, columns: dict[str, Sequence[str]]
) -> Iterator[str]:
    """Add the columns of each query that the source accepts to `columns`, and yield the errors of the others."""
    for name, result in source.describe_queries(report_type.statements, schema).items():
        if isinstance(result, ReportError):
            yield str(result)
            continue
        query = report_type.queries.get(name)
        try:
            columns[name] = remove_tenant_id_column(result, query.file) if query and query.is_batched else result
        except ReportError as error:
            yield str(error)


def _find_layout_problems(
    builder: ReportBuilder, columns: Mapping[str, Sequence[str]], request: ReportRequest | None
) -> list[str]:
    format_location = builder.report_type.report_files.format_key_location
    problems = builder.renderer.find_problems(columns, request)
    messages = [f"{format_location(*path)}: {text}" if path else text for path, text in problems]
    return messages + (builder.condition.find_problems(columns) if builder.condition else [])
