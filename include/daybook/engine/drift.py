"""Late data: runs the queries of past reports again, and compares the result with what was sent. It writes nothing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby

from daybook.core.content import Content
from daybook.core.errors import BadInput
from daybook.core.filters import DeliveryFilter
from daybook.core.keys import Key
from daybook.engine.context import AppContext
from daybook.engine.report_builder import ReportBuilder, build_request, create_ledger_fetcher, load_report_builder
from daybook.ledger import drift_queries
from daybook.ledger.drift_queries import PastOutcome, PastReport
from daybook.reports.data_hash import hash_datasets
from daybook.reports.model import ReportError, ReportRequest, ReportSkipped
from daybook.sources.fetcher import DatasetFetcher

type RenderCall = partial[Content] | Content


@dataclass
class Comparison:
    """The deliveries of one report that had the same data. `outcome` is the first of them.

    `problem` says why they could not be compared. If the data has changed, `current` is today's content or renders it.
    """

    key: Key
    outcome: PastOutcome
    request: ReportRequest | None
    delivery_ids: list[str] = field(default_factory=list)
    problem: str | None = None
    current: RenderCall | None = None


def iter_comparisons(context: AppContext, delivery_filter: DeliveryFilter) -> Iterator[Comparison]:
    """Yield at least one comparison for each report that was sent or skipped for its data. Raise Unreachable."""
    builders: dict[str, ReportBuilder | BadInput] = {}
    fetcher = create_ledger_fetcher(context.connections, context.settings, context.connections.get_ledger_conninfo())
    with closing(fetcher):
        for page in drift_queries.iter_past_reports(context.ledger, delivery_filter):
            for name, reports in groupby(sorted(page, key=_get_report_type), _get_report_type):
                if name not in builders:
                    builders[name] = _load_builder(context, name)
                if isinstance(builder := builders[name], BadInput):
                    yield from (Comparison(item.key, item.outcomes[0], None, problem=str(builder)) for item in reports)
                else:
                    comparisons = [comparison for report in reports for comparison in _group_outcomes(builder, report)]
                    yield from _compare_outcomes(builder, fetcher, comparisons)


def _get_report_type(report: PastReport) -> str:
    return report.report_type


def _load_builder(context: AppContext, name: str) -> ReportBuilder | BadInput:
    try:
        return load_report_builder(context.home, name, context.settings).ignore_readiness()
    except BadInput as error:
        return error


def _group_outcomes(builder: ReportBuilder, report: PastReport) -> list[Comparison]:
    """The ledger has only a hash of each variant's columns, so they are taken from a recipient who still has them."""
    if report.locale is None:
        return [Comparison(report.key, report.outcomes[0], None, problem="The tenant's row is invalid.")]
    own_request = build_request(report.tenant_id, report.report_date, report, report.timezone, report)
    requests, groups = {"": own_request}, defaultdict[tuple[str, bool, bytes | None], list[PastOutcome]](list)
    for outcome in report.outcomes:
        variant_key = ""
        if outcome.locale or outcome.columns:
            variant = builder.get_variant(outcome.locale or report.locale, outcome.columns)
            requests[variant_key := variant.key] = builder.apply_variant(own_request, variant)
        # A skipped delivery records no variant.
        groups[outcome.variant if outcome.was_sent else variant_key, outcome.was_sent, outcome.data_hash].append(
            outcome
        )

    comparisons = []
    for (variant_key, was_sent, data_hash), outcomes in groups.items():
        delivery_ids = [outcome.delivery_id for outcome in outcomes]
        comparison = Comparison(report.key, outcomes[0], requests.get(variant_key), delivery_ids)
        if was_sent and data_hash is None:
            comparison.problem = (
                "The ledger has no data hash of it, as for every report that release 0.2 or earlier sent."
            )
        elif comparison.request is None:
            comparison.problem = "No recipient has the columns that it was sent for any more."
        comparisons.append(comparison)
    return comparisons


def _compare_outcomes(
    builder: ReportBuilder, fetcher: DatasetFetcher, comparisons: Sequence[Comparison]
) -> Iterator[Comparison]:
    yield from (comparison for comparison in comparisons if comparison.problem)
    pending = [(item, item.request) for item in comparisons if item.request and not item.problem]
    if builder.report_type.is_batched:
        pending.sort(key=lambda pair: builder.get_batch_key(pair[1]))

    if sent := [(comparison, request) for comparison, request in pending if comparison.outcome.was_sent]:
        results = builder.fetch_shown_datasets(fetcher, [request for _, request in sent])
        for (comparison, _), (request, datasets) in zip(sent, results, strict=True):
            if isinstance(datasets, ReportError):
                yield replace(comparison, problem=str(datasets))
            elif hash_datasets(datasets) != comparison.outcome.data_hash:
                yield replace(comparison, current=partial(builder.renderer.render_content, request, datasets))
            else:
                yield comparison

    if skipped := [(comparison, request) for comparison, request in pending if not comparison.outcome.was_sent]:
        reports = builder.build_reports(
            fetcher, [request for _, request in skipped], is_check_overridden=lambda *_: True
        )
        for (comparison, _), report in zip(skipped, reports, strict=True):
            if isinstance(report.result, Content):
                yield replace(comparison, current=report.result)
            elif isinstance(report.result, ReportSkipped):
                yield comparison
            else:
                yield replace(comparison, problem=str(report.result))
