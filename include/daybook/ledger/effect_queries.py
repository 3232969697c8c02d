"""Reading the effect of an action, and the eligibility of a report, from the ledger."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

import msgspec

from daybook.core.effects import CHANGE_OUTCOMES, SEND_OUTCOMES, Effect, OutcomeGroup, Sample, merge_effects
from daybook.core.errors import DaybookError
from daybook.core.filters import ReportFilter
from daybook.ledger import planning_queries
from daybook.ledger.ledger_connection import Ledger
from daybook.ledger.planning_queries import ExpectedReports
from daybook.ledger.statements import Statements

SQL = Statements("effect", shared=planning_queries.SQL)


@dataclass(frozen=True)
class CandidateReports:
    """Parameters of the `eligibility` fragment. `report_filter` has one date, or none for the latest due."""

    expected: ExpectedReports
    report_filter: ReportFilter
    clock_ids: list[int] | None
    now: datetime

    def build_params(self) -> dict[str, Any]:
        params = {"clock_ids": self.clock_ids, "now": self.now}
        return self.report_filter.build_params() | self.expected.build_params() | params


@dataclass(frozen=True)
class EligibilityRecord:
    """`code` is `eligible`, or the first rule that excludes the report. The other fields are the rules' inputs."""

    code: str
    automatic: bool
    bucket: str | None
    tenant_problem: str | None
    starts_on: date | None
    forgotten_through: date | None
    first_seen_at: datetime
    schedule: str | None
    type_problem: str | None


def fetch_eligibility(ledger: Ledger, candidates: CandidateReports) -> EligibilityRecord:
    """`candidates` names one tenant and one type that the ledger knows."""
    with ledger.begin_transaction():
        return ledger.fetch_records(EligibilityRecord, SQL.fetch_eligibility, candidates.build_params())[0]


def preview_plan(ledger: Ledger, candidates: CandidateReports, sample_limit: int) -> Effect:
    return fetch_effect(ledger, SQL.preview_plan, candidates.build_params(), sample_limit)


def preview_backlog(ledger: Ledger, report_filter: ReportFilter, sample_limit: int) -> Effect:
    """Return the deliveries of these tenants and types that are queued and due. The filter's dates are ignored."""
    return fetch_effect(ledger, SQL.preview_backlog, report_filter.build_params(), sample_limit)


def fetch_effect(ledger: Ledger, statement: str, params: Mapping[str, Any], sample_limit: int) -> Effect:
    """Run a statement that ends in `effect_summary`. Roll back if it wrote fewer rows than it reports."""
    with ledger.begin_transaction():
        # The enclosing transaction may be a sync's, which allows table scans.
        ledger.execute_statement("set local enable_seqscan = off")
        summary_params = {"changes": CHANGE_OUTCOMES, "outgoing": SEND_OUTCOMES, "sample_limit": sample_limit}
        rows = ledger.fetch_rows(statement, {**params, **summary_params})
        if not rows:
            return Effect()
        groups = tuple(
            OutcomeGroup(outcome, blocked_by, count, msgspec.json.decode(samples, type=list[Sample]), destination)
            for outcome, blocked_by, count, destination, samples, *_ in rows
        )
        *_, report_count, written_count = rows[0]
        effect = Effect(groups, report_count, sum(int(checksum) for *_, checksum, _, _ in rows))
        if written_count not in (None, effect.change_count):
            raise DaybookError(
                f"Only {written_count:,} of {effect.change_count:,} deliveries could be changed, because another "
                "process changed the others at the same time. Nothing was changed. Try again."
            )
    return merge_effects([effect], sample_limit)
