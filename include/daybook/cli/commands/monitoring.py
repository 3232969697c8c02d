"""API tokens and metrics."""

import sys
from typing import Annotated

import typer

from daybook.cli.context import open_cli_context
from daybook.core.formatting import format_timestamp

app = typer.Typer()
token = typer.Typer(help="Create, list and revoke the tokens of the HTTP API.", no_args_is_help=True)
app.add_typer(token, name="token")


@token.command()
def create(
    name: Annotated[str, typer.Argument(help="Who will hold it, such as billing-cron.")],
    scope: Annotated[
        str, typer.Option(metavar="S", help="All that it may do: trigger, watermarks, approvals, events or metrics.")
    ] = "trigger",
) -> None:
    """Print a new token, this once. To rotate, create another of the same name and revoke the old one."""
    from daybook.engine.api_calls import tokens

    with open_cli_context() as context:
        token_id, secret = tokens.create_token(context, name, scope)
    print(f"Token {token_id} ({name}) has the scope {scope}. Store it now: it cannot be shown again.", file=sys.stderr)
    print(secret)


@token.command("list")
def list_() -> None:
    """Show the tokens, and any link that confirms an Amazon SNS subscription."""
    from daybook.engine.api_calls import tokens

    with open_cli_context() as context:
        records = tokens.list_tokens(context)
    if not records:
        print("There are no tokens. To make one, run: daybook token create NAME --scope trigger")
    for record in records:
        usage = f"last used {format_timestamp(record.used_at)}" if record.used_at else "no use on record"
        status = f"revoked {format_timestamp(record.revoked_at)} by {record.revoked_by}" if record.revoked_at else usage
        created = f"created {format_timestamp(record.created_at)} by {record.created_by}"
        print(f"{record.id}  {record.name}  {record.scope}  {created}, {status}")
        if record.subscribe_url:
            print(f"   If you have not yet confirmed the Amazon SNS subscription, open: {record.subscribe_url}")


@token.command()
def revoke(
    identifier: Annotated[str, typer.Argument(metavar="ID", help="Its id, or a name that no other has.")],
) -> None:
    """Stop a token at once."""
    from daybook.engine.api_calls import tokens

    with open_cli_context() as context:
        revoked = tokens.revoke_token(context, identifier)
    print(f"Revoked token {revoked.id} ({revoked.name}).")


@app.command()
def metrics() -> None:
    """Print the metrics in Prometheus's text format."""
    from daybook.engine.monitoring.metrics import refresh_measurements, render_metrics

    with open_cli_context() as context:
        refresh_measurements(context)
        print(render_metrics(context), end="")
