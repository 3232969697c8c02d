"""Options, confirmation and exit status that several commands share."""

import sys
from collections.abc import Sequence
from datetime import date
from typing import Annotated

import typer

from daybook.core.errors import BadInput
from daybook.core.filters import DeliveryFilter, PlanFilter
from daybook.core.keys import Key

Tenants = Annotated[list[str] | None, typer.Option("--tenant", metavar="T", help="Only this tenant. Repeatable.")]
Types = Annotated[list[str] | None, typer.Option("--report", metavar="R", help="Only this report type. Repeatable.")]
Last = Annotated[str | None, typer.Option("--to", metavar="D", help="The last report date of a range.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
First = Annotated[
    str | None, typer.Option("--date", metavar="D", help="A report date, a month (2026-06) or a quarter (2026-Q2).")
]
Recipient = Annotated[str | None, typer.Option("--recipient", metavar="A", help="Only this address.")]
Destination = Annotated[
    str | None, typer.Option("--destination", metavar="NAME", help="Only this destination, such as email or exports.")
]
KeyArgument = Annotated[str | None, typer.Argument(metavar="[KEY]", help="Such as school_42:2026-08-22:usage.")]
Reason = Annotated[str, typer.Option("--reason", metavar="TEXT", help="Why, for the history.")]
OptionalReason = Annotated[str | None, typer.Option("--reason", metavar="TEXT", help="Why, for the history.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show who would get mail and who not; write nothing.")]
ExpectedDigest = Annotated[
    str | None, typer.Option("--expect", metavar="DIGEST", help="Refuse unless the effect is that of this dry run.")
]
SampleLimit = Annotated[
    int, typer.Option("--limit", min=0, max=10_000, metavar="N", help="List at most N deliveries for each outcome.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def parse_selection(
    first: str | None, last: str | None, tenants: list[str] | None, types: list[str] | None
) -> PlanFilter:
    return PlanFilter(*parse_date_range(first, last), tuple(tenants or ()) or None, tuple(types or ()) or None)


def parse_delivery_filter(
    key: str | None,
    first: str | None,
    last: str | None,
    tenants: list[str] | None,
    types: list[str] | None,
    recipient: str | None = None,
    destination: str | None = None,
) -> DeliveryFilter:
    selection = parse_selection(first, last, tenants, types)
    if key is None:
        return DeliveryFilter(
            selection.first, selection.last, selection.tenants, selection.types, recipient, destination
        )
    if selection != PlanFilter():
        raise BadInput("Give a key or filters, not both.")
    return DeliveryFilter.build_from_key(Key.parse_key(key), recipient, destination)


def parse_date_option(option: str, text: str) -> date:
    """For --date and --to, a month or a quarter means its last date. For --before, it means its first."""
    first, last = _parse_span_option(option, text)
    return first if option == "--before" else last


def _parse_span_option(option: str, text: str) -> tuple[date, date]:
    from daybook.core.parsing import parse_date_span

    try:
        return parse_date_span(text)
    except ValueError as error:
        raise BadInput(f"{option} {error}") from None


def parse_date_range(first: str | None, last: str | None) -> tuple[date | None, date | None]:
    """Read --date and --to."""
    if first is None:
        if last is not None:
            raise BadInput("--to needs --date, the first date of the range.")
        return None, None
    return _parse_span_option("--date", first)[0], parse_date_option("--to", last or first)


def require_confirmation(question: str) -> None:
    """Ask on a terminal. Anywhere else only --yes confirms."""
    if not sys.stdin.isatty():
        raise BadInput(f"{question} Nothing was changed. To go ahead, add --yes.")
    if not typer.confirm(f"{question} Go ahead?"):
        raise BadInput("Nothing was changed.")


def exit_on_problems(problems: Sequence[str]) -> None:
    """Print what needs attention, and exit with 1 if anything does."""
    for problem in problems:
        print(problem, file=sys.stderr)
    if problems:
        raise typer.Exit(1)
