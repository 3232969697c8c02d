"""A held report with the headline numbers of its stored content, and those of the last period."""

import time
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from daybook.core.content import Figure
from daybook.core.content_codec import ContentDecodeError
from daybook.core.decisions import HeldReport
from daybook.core.errors import DaybookError
from daybook.core.filters import PlanFilter
from daybook.core.keys import Key
from daybook.core.scheduling.periods import DAY
from daybook.engine.approval import load_held_content
from daybook.engine.archive_access import open_archive
from daybook.engine.calendar import Calendar
from daybook.engine.context import AppContext
from daybook.engine.inspection.lookup import render_current_report
from daybook.ledger import approval_queries, lookup_queries

# The longest gap between two periods that is searched: holidays, or a schedule that skips weekends.
_MAX_GAP_DAYS = 14


@dataclass(frozen=True)
class HeldEntry:
    """`previous_figures` is by name, and `previous_source` says where they are from. `problem` says what is absent."""

    report: HeldReport
    figures: Sequence[Figure] = ()
    previous_figures: Mapping[str, Figure] = field(default_factory=dict)
    previous_source: str = ""
    problem: str | None = None

    def compute_change(self, figure: Figure) -> float | None:
        """Return the change since the last period as a fraction, or None unless the last value is positive."""
        previous = self.previous_figures.get(figure.name)
        if previous is None or previous.value is None or previous.value <= 0 or figure.value is None:
            return None
        return figure.value / previous.value - 1

    def build_json(self) -> dict[str, Any]:
        figures = [
            figure._asdict() | {"previous": previous._asdict() if previous else None}
            for figure in self.figures
            for previous in [self.previous_figures.get(figure.name)]
        ]
        report_fields = asdict(self.report) | {"id": self.report.id.hex}
        return {"key": str(self.report.key), **report_fields, "figures": figures, "problem": self.problem}


def describe_held_reports(
    context: AppContext, reports: Sequence[HeldReport], comparison_seconds: float = 0.0
) -> list[HeldEntry]:
    """Start reading the last period's figures only during the first `comparison_seconds`."""
    deadline, entries = time.monotonic() + comparison_seconds, []
    for report in reports:
        try:
            content = load_held_content(context, report)
        except ContentDecodeError as error:
            entries.append(HeldEntry(report, problem=str(error)))
            continue
        entry = HeldEntry(report, content.figures if content else ())
        if any(not figure.comparison for figure in entry.figures) and time.monotonic() < deadline:
            entry = _add_previous_figures(context, entry)
        entries.append(entry)
    return entries


def _add_previous_figures(context: AppContext, entry: HeldEntry) -> HeldEntry:
    report = entry.report
    if (key := _find_previous_key(context, report.key)) is None:
        return entry
    figures, source = _load_archived_figures(context, key, report.variant), f"{key.report_date}, as sent"
    if not figures:
        try:
            address = report.recipient if "@" in report.recipient else None
            figures = render_current_report(context, key, address).content.figures
        except DaybookError as error:
            return replace(entry, problem=f"The figures of {key.report_date} cannot be read. {error}")
        source = f"{key.report_date}, from today's data"
    return replace(entry, previous_figures={figure.name: figure for figure in figures}, previous_source=source)


def _find_previous_key(context: AppContext, key: Key) -> Key | None:
    if (window := lookup_queries.get_window(context.ledger, key)) is None:
        return None
    calendar = Calendar(context, PlanFilter(tenants=(key.tenant_id,), types=(key.report_type,)))
    dates = (window.first_date - days * DAY for days in range(1, _MAX_GAP_DAYS + 1))
    return next((key._replace(report_date=day) for day in dates if any(calendar.get_entries(day))), None)


def _load_archived_figures(context: AppContext, key: Key, variant: str) -> Sequence[Figure]:
    """Return no figures if the archive lacks the report or is out."""
    content_hash = approval_queries.find_sent_hash(context.ledger, key, variant) if context.settings.archive else None
    with suppress(DaybookError):
        if content_hash and (archive := open_archive(context)):
            with closing(archive):
                return archive.load_content(key, content_hash).figures
    return ()
