"""The relay's delivery events: reconcile, and the suppressions that follow from it."""

from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from daybook.cli.context import open_cli_context
from daybook.cli.json_output import print_json
from daybook.cli.options import Json, Reason, Recipient, exit_on_problems
from daybook.core.errors import BadInput
from daybook.core.formatting import format_count

app = typer.Typer()


@app.command()
def reconcile(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Postfix logs or JSON event exports.")],
    relay: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="postfix, ses, sendgrid, postmark, mailgun or resend. Default: detected."),
    ] = None,
    json: Json = False,
) -> None:
    """Settle reviews, and record bounces, from a relay's log."""
    from daybook.channels.email.events import read_file
    from daybook.engine.recovery.reconcile import reconcile_events

    with open_cli_context() as context:
        counts = reconcile_events(
            context, chain.from_iterable(read_file(file, relay and relay.lower()) for file in files)
        )
    if json:
        print_json(counts)
    else:
        print(f"Read {format_count(counts.read, 'event')}, {counts.matched:,} of them about this ledger's deliveries.")
        print(f"Recorded {format_count(counts.recorded, 'new fact')}.", end=" ")
        print(f"Settled as sent: {counts.settled:,}. Addresses suppressed: {counts.suppressed:,}.")
    if counts.contradicted:
        deliveries = format_count(counts.contradicted, "delivery", "deliveries")
        exit_on_problems(
            [f"Ignored the evidence for {deliveries} that the relay refused or was never given. See: daybook missing"]
        )


@app.command()
def suppressions(recipient: Recipient = None, json: Json = False) -> None:
    """List the addresses that bounced, complained or unsubscribed."""
    from daybook.cli.terminal_output import format_scope, print_table
    from daybook.engine.recovery import suppression

    with open_cli_context() as context:
        entries = suppression.list_suppressions(context, recipient)
    if json:
        print_json({"suppressions": entries})
        return
    print(f"{format_count(len(entries), 'suppression')}.")
    print_table(
        ["Address", "For", "Since", "Reason"],
        (
            [entry.address, format_scope(entry.tenant_id, entry.report_type), entry.at, entry.reason]
            for entry in entries
        ),
    )


@app.command()
def unsuppress(
    address: Annotated[str, typer.Argument(metavar="ADDRESS")],
    reason: Reason,
    cause: Annotated[
        str | None,
        typer.Option(
            metavar="C",
            help="bounced, complained or unsubscribed. Default: bounced, or unsubscribed with --tenant or --report.",
        ),
    ] = None,
    tenant: Annotated[str | None, typer.Option(metavar="T", help="Lift the unsubscribes from this tenant.")] = None,
    report: Annotated[str | None, typer.Option(metavar="R", help="Lift the unsubscribes from this type.")] = None,
) -> None:
    """Lift an address's bounce. A complaint or an unsubscribe stays unless you select it."""
    from daybook.engine.recovery import suppression

    with open_cli_context() as context:
        lifted_count = suppression.lift_suppressions(context, address, reason, tenant, report, cause and cause.lower())
        remaining = [
            f"Still suppressed ({entry.cause}). If the recipient asks, run: "
            + suppression.format_unsuppress_command(entry.address, entry.cause, entry.tenant_id, entry.report_type)
            for entry in suppression.list_suppressions(context, address)
        ]
    if not lifted_count:
        raise BadInput("\n".join([f"{address} has no such suppression. See: daybook suppressions", *remaining]))
    print(
        f"Lifted {format_count(lifted_count, 'suppression')}. To send what was skipped meanwhile, use daybook replay."
    )
    for line in remaining:
        print(line)
