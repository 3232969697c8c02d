"""Comparing sent reports with today's data: diff."""

from typing import TYPE_CHECKING, Annotated

import typer

from daybook.cli.context import open_cli_context
from daybook.cli.options import First, Json, KeyArgument, Last, Tenants, Types, parse_delivery_filter
from daybook.core.formatting import format_count

if TYPE_CHECKING:
    from daybook.engine.inspection.diff import ChangedReport

app = typer.Typer()


@app.command()
def diff(
    key: KeyArgument = None,
    first: First = None,
    last: Last = None,
    tenants: Tenants = None,
    types: Types = None,
    figure_limit: Annotated[
        int, typer.Option("--limit", min=0, metavar="N", help="Give the figures of the first N changed reports.")
    ] = 100,
    as_json: Json = False,
) -> None:
    """Run the queries again, and list the reports whose data has changed since sending. Exits with 1 if any has."""
    from daybook.cli.json_output import print_json
    from daybook.cli.terminal_output import print_lines
    from daybook.engine.inspection.diff import compute_diff

    with open_cli_context() as context:
        result = compute_diff(context, parse_delivery_filter(key, first, last, tenants, types), figure_limit)
    if as_json:
        print_json(result)
    else:
        changed_count = len({report.key for report in result.changed})
        lines = [line for report in result.changed for line in _format_change(report)]
        lines += (f"{report.key} was not compared. {report.reason}" for report in result.not_compared)
        not_compared = f", {len(result.not_compared):,} not compared" if result.not_compared else ""
        lines.append(
            f"{format_count(changed_count, 'report')} changed, {result.unchanged_count:,} unchanged{not_compared}."
        )
        if changed_count:
            lines.append("To correct just these, run `daybook resend --corrected --changed` with the same selection.")
        print_lines(lines)
    if result.changed or result.not_compared:
        raise typer.Exit(1)


def _format_change(report: "ChangedReport") -> list[str]:
    variant = "".join(f", {name} {value}" for name, value in report.variant.items())
    lines = [f"{report.key} has changed (revision {report.revision}{variant})."]
    for figure in report.figures:
        lines.append(f"  {figure.label}: {f'{figure.old} → ' if figure.old else 'now '}{figure.new or 'absent'}")
    return [*lines, f"  {report.note}"] if report.note else lines
