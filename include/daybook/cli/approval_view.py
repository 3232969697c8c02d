"""The output of `daybook approvals`."""

from collections.abc import Sequence
from pathlib import Path

from daybook.cli.terminal_output import print_line, print_table
from daybook.core.errors import BadInput
from daybook.core.formatting import format_count
from daybook.engine.approval import HeldFilter, list_held_reports, load_held_content
from daybook.engine.content_files import write_content
from daybook.engine.context import AppContext
from daybook.engine.inspection.held_reports import HeldEntry


def print_held_reports(entries: Sequence[HeldEntry], total: int) -> None:
    if not entries:
        print("Nothing waits for a decision.")
        return
    print_line(f"Waiting for a decision: {total:,}{f'; the first {len(entries):,} follow' * (total > len(entries))}.")
    print_table(
        ["Key", "Revision", "To", "Content", "Headline numbers, or why it is held", "Expires"],
        (
            (
                str(entry.report.key),
                entry.report.revision,
                entry.report.format_recipients(),
                entry.report.short_hash,
                _format_figures(entry) if entry.report.content_hash else entry.report.reason,
                entry.report.expires_at,
            )
            for entry in entries
        ),
    )


def write_held_content(context: AppContext, held_filter: HeldFilter, output_directory: Path) -> None:
    reports = [report for report in list_held_reports(context, held_filter) if report.content_hash]
    if len(reports) > 1:
        raise BadInput(
            f"--out writes one content, and {format_count(len(reports), 'content')} match. "
            "Give a key, and --recipient if the report has several variants."
        )
    if not reports or (content := load_held_content(context, reports[0])) is None:
        raise BadInput("No content that matches awaits approval. See: daybook approvals")
    print_line(reports[0].format_line())
    for path in write_content(content, output_directory):
        print_line(f"  {path}")


def _format_figures(entry: HeldEntry) -> str:
    parts = []
    for figure in entry.figures:
        previous = entry.previous_figures.get(figure.name)
        comparison = figure.comparison or (previous and f"vs. {previous.text}")
        parts.append(f"{figure.label}: {figure.text}" + (f" ({comparison})" if comparison else ""))
    return "; ".join(filter(None, [*parts, entry.problem]))
