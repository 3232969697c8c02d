"""Stopping and restarting mail."""

from itertools import product
from typing import Annotated

import typer

from daybook.cli.context import open_cli_context
from daybook.cli.options import Destination, OptionalReason, Tenants, Types

app = typer.Typer()


@app.command()
def pause(
    drain: Annotated[bool, typer.Option("--drain", help="Still send what is planned already.")] = False,
    tenant: Tenants = None,
    report: Types = None,
    destination: Destination = None,
    reason: OptionalReason = None,
) -> None:
    """Stop planning, and sending unless draining. With --destination, stop only sending to it."""
    from daybook.cli.terminal_output import format_scope, print_line, print_pauses
    from daybook.engine.recovery import pause_control
    from daybook.engine.validation import begin_audited_transaction

    scopes = _list_pause_scopes(tenant, report)
    with open_cli_context() as context:
        with begin_audited_transaction(context, reason):
            unchanged_scopes = [
                scope for scope in scopes if not pause_control.create_pause(context, *scope, drain, reason, destination)
            ]
        print_pauses(
            (
                entry
                for entry in pause_control.list_pauses(context)
                if (entry.tenant_id, entry.report_type) in scopes and entry.destination == destination
            ),
            "Paused",
        )
    for scope in unchanged_scopes:
        print_line(f"The full pause for {format_scope(*scope)} stands. Only daybook resume lifts it.")
    is_draining = drain and unchanged_scopes != scopes
    if destination:
        print(f"No further delivery to {destination} starts. Planning and the other destinations go on.", end=" ")
    else:
        print("What no full pause holds still goes out." if is_draining else "No further message starts.", end=" ")
    print("Reports that are not sent within catch_up expire.")


@app.command()
def resume(
    tenant: Tenants = None, report: Types = None, destination: Destination = None, reason: OptionalReason = None
) -> None:
    """Lift the pause that was set with the same options."""
    from daybook.cli.terminal_output import format_scope, print_line, print_pauses
    from daybook.engine.recovery import pause_control
    from daybook.engine.validation import begin_audited_transaction

    with open_cli_context() as context:
        with begin_audited_transaction(context, reason):
            lifted = {
                scope: pause_control.lift_pause(context, *scope, reason, destination)
                for scope in _list_pause_scopes(tenant, report)
            }
        remaining = pause_control.list_pauses(context)
    for scope, was_paused in lifted.items():
        print_line(
            f"{'Lifted the pause' if was_paused else 'No pause was set'} for {format_scope(*scope, destination)}."
        )
    if any(lifted.values()):
        print("The next sweep sends what was held or fell due within catch_up. For the rest, see: daybook missing")
    print_pauses(remaining, "Still paused")


def _list_pause_scopes(tenants: list[str] | None, types: list[str] | None) -> list[tuple[str | None, str | None]]:
    return list(dict.fromkeys(product(tenants or (None,), types or (None,))))
