"""Runs one test file: its rows go through the real source and the real renderer."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from daybook.config.connections import Connections
from daybook.config.home import read_text
from daybook.config.yaml_loader import find_line_number, load_model
from daybook.core.content import Content
from daybook.core.errors import DaybookError
from daybook.core.formatting import format_suggestion, quote_value
from daybook.core.scheduling.periods import Clock
from daybook.engine.report_builder import build_unplanned_request, load_report_builder
from daybook.pytest_plugin.case import Case, Outcome
from daybook.pytest_plugin.comparison import iter_differences
from daybook.pytest_plugin.scratch_database import create_test_source
from daybook.reports.model import CheckFailed, Dataset, Datasets, NotReady, ReportError, ReportRejected, ReportSkipped
from daybook.reports.tenant_template import get_tenant_variables
from daybook.settings import Settings, load_settings
from daybook.sources.fetcher import DatasetFetcher
from daybook.sources.source_factory import build_data_source
from daybook.sources.source_router import resolve_location
from daybook.tenants import Tenant


def collect_failures(report_directory: Path, test_file: Path, get_postgres_conninfo: Callable[[], str]) -> list[str]:
    try:
        return list(_run_case(report_directory, test_file, get_postgres_conninfo))
    except DaybookError as error:
        return [error.format_with_detail() if isinstance(error, ReportError) else str(error)]


def _run_case(report_directory: Path, test_file: Path, get_postgres_conninfo: Callable[[], str]) -> Iterator[str]:
    home = report_directory.parent.parent
    filename = test_file.relative_to(home).as_posix()
    text = read_text(home, filename)
    case = load_model(text, filename, Case)

    def locate_key(*path: str | int) -> str:
        return f"{filename} line {find_line_number(text, path)}"

    settings = load_settings(home)
    builder = load_report_builder(home, report_directory.name, settings)
    request = build_unplanned_request(_build_tenant(case, settings), builder, case.date)
    variant = builder.get_variant(case.recipient.locale or request.locale, case.recipient.model_extra or {})
    request = builder.apply_variant(request, variant)
    schema_file = f"reports/{report_directory.name}/tests/schema.sql"
    schema_sql = (schema_file, read_text(home, schema_file)) if (home / schema_file).exists() else None
    schema = resolve_location(builder.report_type, get_tenant_variables(request)).schema
    with create_test_source(
        case.engine, get_postgres_conninfo, schema_sql, case.tables, locate_key, request.timezone, schema
    ) as fields:
        source = build_data_source("report-test", Connections(lambda _: fields), settings)
        # The test's tenant is the only one, and every Connection id selects the scratch database.
        with closing(DatasetFetcher(Connections(), settings, tuple, dict, lambda _: source)) as fetcher:
            [(_, datasets, result, failed_checks, _)] = builder.build_reports(fetcher, [request])
    outcome = _classify_outcome(result)
    if outcome != case.outcome:
        reason = f" {result}" if isinstance(result, ReportError) else ""
        yield f"{locate_key('outcome')}: expected the outcome {case.outcome}, but it is {outcome}.{reason}"
        return
    passed_checks = dict.fromkeys(builder.report_type.definition.checks, Dataset((), ()))
    yield from _check_rows(case, {**datasets, **passed_checks, **failed_checks}, locate_key)
    if isinstance(result, Content):
        yield from _check_email(case, result, locate_key)


def _build_tenant(case: Case, settings: Settings) -> Tenant:
    tenant = case.tenant
    clock = Clock(tenant.timezone, tenant.cutoff or settings.cutoff, settings.send_at)
    locale = tenant.locale or settings.locale
    return Tenant(tenant.id, tenant.name or tenant.id, clock, locale, (), None, None, tenant.columns, "")


def _classify_outcome(result: Content | ReportError) -> Outcome:
    match result:
        case ReportSkipped():
            return "skipped"
        case CheckFailed():
            return "held"
        case NotReady():
            return "not_ready"
        case ReportRejected():
            return "rejected"
        case ReportError():
            raise result
    return "sent"


def _check_rows(case: Case, datasets: Datasets, locate_key: Callable[..., str]) -> Iterator[str]:
    for name, expected in case.expect.items():
        if name in datasets:
            yield from iter_differences(datasets[name], expected, partial(locate_key, "expect", name))
        else:
            yield f"{locate_key('expect', name)}: there is no dataset {name}. {format_suggestion(name, datasets)}"


def _check_email(case: Case, content: Content, locate_key: Callable[..., str]) -> Iterator[str]:
    email_text = f"{content.subject}\n\n{content.text}"
    normalized_text = _normalize_whitespace(email_text)
    for index, text in enumerate(case.shows):
        if _normalize_whitespace(text) not in normalized_text:
            yield f"{locate_key('shows', index)}: the e-mail does not show {quote_value(text)}:\n{email_text}"
    for index, text in enumerate(case.hides):
        if _normalize_whitespace(text) in normalized_text:
            yield f"{locate_key('hides', index)}: the e-mail shows {quote_value(text)}."


def _normalize_whitespace(text: str) -> str:
    """Line breaks, padding and the no-break spaces of number formats all count as one space."""
    return " ".join(text.split())
