"""Terminal output. Text from the ledger is shown as it is, never as markup or escape codes."""

import sys
from collections.abc import Iterable, Sequence
from datetime import datetime

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from daybook.core.effects import Effect
from daybook.core.formatting import format_resume_command, format_timestamp
from daybook.ledger.pause_queries import Pause

_STATE_STYLES = {
    **dict.fromkeys(("sent", "delivered"), "green"),
    **dict.fromkeys(("failed", "missing", "expired", "bounced", "complained"), "red"),
    **dict.fromkeys(("review", "retrying"), "yellow"),
    **dict.fromkeys(("skipped", "not_expected", "not_due"), "dim"),
}
_PIPE_WIDTH = 10_000  # so that grep finds a key on one line


def print_line(*parts: str | Text, style: str = "") -> None:
    Console().print(Text.assemble(*map(_sanitize_text, parts), style=style), soft_wrap=True)


def print_lines(lines: Iterable[str]) -> None:
    """Print unstyled lines. For many lines it is much faster than `print_line`."""
    for line in lines:
        print(line if line.isprintable() else _sanitize_text(line).plain)


def style_state(state: str) -> Text:
    return Text(state, _STATE_STYLES.get(state, ""))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Nothing is printed for no rows."""
    if not (rows := list(rows)):
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading, example in zip(headings, rows[0], strict=True):
        table.add_column(heading, justify="right" if isinstance(example, int) else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_sanitize_text, row))
    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    console.print()
    console.print(table)


def format_scope(tenant: str | None, report_type: str | None, destination: str | None = None) -> str:
    scope = (report_type or "everything") if tenant is None else f"{report_type or 'all reports'} of {tenant}"
    return f"{scope} to the destination {destination}" if destination else scope


def print_pauses(pauses: Iterable[Pause], heading: str) -> None:
    for pause in pauses:
        scope = format_scope(pause.tenant_id, pause.report_type, pause.destination) + ", draining" * pause.drain
        print_line(
            f"{heading}: {scope}. By {pause.actor} at {format_timestamp(pause.at)}: {pause.reason}", style="yellow"
        )
        print_line(f"  To lift it: {format_resume_command(pause.tenant_id, pause.report_type, pause.destination)}")


def print_effect(effect: Effect) -> None:
    print_lines(effect.format_lines())


def print_dry_run(effect: Effect, change: str) -> None:
    """`change` completes "would ...", such as "queue 3 e-mails"."""
    print_effect(effect)
    print(f"Dry run: would {change}. Nothing was written.")
    if effect.change_count:
        print(f"To do exactly this or nothing, replace --dry-run with: --expect {effect.digest}")


def _sanitize_text(value: object) -> Text:
    match value:
        case Text():
            return value
        case None:
            return Text()
        case int():
            return Text(f"{value:,}")
        case datetime():
            return Text(format_timestamp(value))
    return Text("".join(c if c.isprintable() else " " if c.isspace() else repr(c)[1:-1] for c in str(value)))
