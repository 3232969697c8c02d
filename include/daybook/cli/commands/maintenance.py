"""Ledger maintenance: forget, prune, and the step after a restore."""

from typing import Annotated

import typer

from daybook.cli.context import open_cli_context
from daybook.cli.options import (
    Last,
    OptionalReason,
    Yes,
    exit_on_problems,
    parse_date_option,
    parse_date_range,
    require_confirmation,
)
from daybook.core.errors import BadInput
from daybook.core.formatting import format_count, format_timestamp, quote_value, truncate_messages

app = typer.Typer()


@app.command()
def forget(
    recipient: Annotated[list[str] | None, typer.Option(metavar="A", help="The person's address.")] = None,
    tenant: Annotated[list[str] | None, typer.Option(metavar="T", help="The tenant's id.")] = None,
    reason: OptionalReason = None,
    yes: Yes = False,
) -> None:
    """Erase a person or a tenant from the ledger and the archive."""
    from daybook.engine.recovery import erasure

    # Lists, since a repeated option would otherwise silently drop all but the last.
    names = [*(recipient or ()), *(tenant or ())]
    if len(names) != 1:
        raise BadInput("Name one person with --recipient, or one tenant with --tenant.")
    with open_cli_context() as context:
        if not yes:
            stores = "the ledger and the archive" if context.settings.archive else "the ledger"
            require_confirmation(f"This erases {quote_value(names[0])} from {stores} for good.")
        result = (erasure.forget_person if recipient else erasure.forget_tenant)(context, names[0], reason)
    if not result.known:
        print("No tenant lists that address or did. It was erased from any text that quoted it.")
    else:
        print(f"Erased {quote_value(names[0])}, with {format_count(result.deliveries, 'delivery', 'deliveries')}.")
    if context.settings.archive:
        _print_deleted_count(result.deleted_object_count)
    if result.still_listed:
        rows = ", ".join(map(quote_value, result.still_listed[:10]))
        typer.echo(
            f"Warning: still listed at the last sync, under {rows}. Remove them from the tenant list, or the next "
            "sync brings them back, without any suppression or pause that they had.",
            err=True,
        )


@app.command()
def prune(
    before: Annotated[str, typer.Option(metavar="D", help="The first report date to keep.")],
    reviews: Annotated[bool, typer.Option("--reviews", help="Drop reports that are in review too.")] = False,
    reason: OptionalReason = None,
    yes: Yes = False,
) -> None:
    """Drop old history. Its dates can never be sent again."""
    from daybook.engine.recovery import erasure

    first_kept = parse_date_option("--before", before)
    with open_cli_context() as context:
        if not yes:
            count = format_count(erasure.count_prunable(context, first_kept), "report")
            subject = "history and the archived content" if context.settings.archive else "history"
            require_confirmation(
                f"This drops the {subject} of up to {count}, and no date before {first_kept} can be run again."
            )
        result = erasure.prune_history(context, first_kept, reason, reviews)
    print(f"Dropped {format_count(result.dropped, 'report')} from before {first_kept}.")
    if context.settings.archive:
        _print_deleted_count(result.deleted_object_count)
    if result.kept:
        print(f"Kept {result.kept:,} still waiting, in progress or in review. See: daybook missing")


@app.command()
def restored(
    first: Annotated[
        str | None, typer.Option("--date", metavar="D", help="A report date that was run by hand since the backup.")
    ] = None,
    last: Last = None,
    nothing_sent: Annotated[
        bool, typer.Option("--nothing-sent", help="The ledger was only moved, and nothing ran after the dump.")
    ] = False,
    reason: OptionalReason = None,
    yes: Yes = False,
) -> None:
    """After a restore, put what may have been sent in review."""
    from daybook.engine.recovery import restore

    dates = parse_date_range(first, last)
    if nothing_sent and first:
        raise BadInput("Give --nothing-sent or --date, not both.")
    with open_cli_context() as context:
        if nothing_sent:
            if not yes:
                require_confirmation("Whatever was sent after the backup would be sent again.")
            restore.accept_copy(context, reason)
            print("The copy is taken as complete. Next step: daybook resume")
            return
        if not yes:
            require_confirmation(
                "This pauses everything, and puts in review all that is waiting or fell due since the backup."
            )
        result = restore.flag_restore_gap(context, *dates, reason)
    count = format_count(result.in_review, "delivery", "deliveries")
    print(f"The backup is from {format_timestamp(result.since)} or later. Put {count} in review. Everything is paused.")
    print("Next steps: daybook reconcile FILE, daybook resolve for what remains, and daybook resume")
    exit_on_problems(truncate_messages(result.problems))


def _print_deleted_count(object_count: int) -> None:
    print(f"Deleted {format_count(object_count, 'object')} from the archive.")
