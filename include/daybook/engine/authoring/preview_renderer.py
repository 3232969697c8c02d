"""Renders one report for a preview, also if a worker would not send it now."""

from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

from daybook.core.content import Content
from daybook.core.keys import Key
from daybook.engine.report_builder import ReportBuilder
from daybook.ledger import preview_queries
from daybook.ledger.ledger_connection import Ledger
from daybook.reports.model import CheckFailed, Datasets, NotReady, ReportError, ReportRequest, ReportSkipped
from daybook.sources.fetcher import DatasetFetcher

MAX_CHECK_ROWS = 50


class FailedCheck(NamedTuple):
    """`rows` has the first rows as text."""

    name: str
    row_count: int
    columns: Sequence[str]
    rows: list[list[str]]


class RenderedPreview(NamedTuple):
    """`notices` say why a worker would not send it. `content` is None if it fails a check and cannot be rendered."""

    content: Content | None
    notices: list[str]
    failed_checks: list[FailedCheck]


def render_preview(builder: ReportBuilder, fetcher: DatasetFetcher, request: ReportRequest) -> RenderedPreview:
    """Close `fetcher`. Raise ReportError."""
    notices = []
    with closing(fetcher):
        [report] = builder.build_reports(fetcher, [request], render_withheld=True)
        if isinstance(report.result, NotReady) and builder.report_type.ready:
            notices.append(f"Not ready, so the data may be incomplete. {report.result}")
            [report] = builder.ignore_readiness().build_reports(fetcher, [request], render_withheld=True)
    match result := report.result:
        case CheckFailed():
            notices.append(f"Held. {result}")
            if report.withheld_content is None:
                notices.append("The report cannot be rendered from this data.")
        case ReportSkipped() if report.withheld_content:
            notices.append(f"Would be skipped. {result}")
        case ReportSkipped():
            notices.append(f"This report would be skipped. {result}")
            raise ReportError(f"{' '.join(notices).removesuffix('.')}. Try another tenant or date.")
        case ReportError():
            error = ReportError(" ".join([*notices, str(result)]))
            error.detail = result.detail
            raise error if notices else result
    content = result if isinstance(result, Content) else report.withheld_content
    return RenderedPreview(content, notices, _format_checks(report.failed_checks))


def list_ledger_notices(ledger: Ledger, key: Key) -> list[str]:
    return [f"Held. {reason}" for reason in preview_queries.list_hold_reasons(ledger, key)]


def _format_checks(datasets: Datasets) -> list[FailedCheck]:
    return [
        FailedCheck(
            name,
            len(dataset.rows),
            dataset.columns,
            [["NULL" if value is None else str(value) for value in row] for row in dataset.rows[:MAX_CHECK_ROWS]],
        )
        for name, dataset in datasets.items()
    ]
