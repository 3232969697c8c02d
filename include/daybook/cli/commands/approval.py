"""Deciding on held reports: approvals, approve, reject and rerender."""

from pathlib import Path
from typing import Annotated

import typer

from daybook.cli.context import open_cli_context
from daybook.cli.json_output import print_json
from daybook.cli.options import (
    DryRun,
    ExpectedDigest,
    First,
    Json,
    KeyArgument,
    Last,
    Reason,
    Recipient,
    SampleLimit,
    Tenants,
    Types,
    Yes,
    parse_delivery_filter,
    require_confirmation,
)
from daybook.core.decisions import Decision, DecisionEffect
from daybook.core.effects import SAMPLE_LIMIT
from daybook.core.errors import BadInput

app = typer.Typer()

# How long a listing keeps starting queries for the last period's figures.
_COMPARISON_SECONDS = 3.0
# The help, the question and the result.
_MESSAGES: dict[Decision, tuple[str, str, str]] = {
    "approve": (
        "Send the content that awaits approval, or override a failed check or an anomaly.",
        "approve {}",
        "Approved {}. The next sweep sends what is queued; to send now, run: daybook sweep",
    ),
    "reject": ("Skip reports that await approval, or that a check holds.", "reject {}", "Rejected {}, now skipped."),
    "rerender": (
        "Discard the content that awaits approval, and render it again.",
        "render {} again",
        "Queued {}. The next sweep renders what is queued; to render now, run: daybook sweep",
    ),
}


@app.command()
def approvals(
    key: KeyArgument = None,
    recipient: Recipient = None,
    first: First = None,
    last: Last = None,
    tenants: Tenants = None,
    types: Types = None,
    output_directory: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="Write the stored content of one report to DIR.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help="List at most N.")] = 50,
    json: Json = False,
) -> None:
    """List the reports that wait for a decision, with their headline numbers."""
    from daybook.cli.approval_view import print_held_reports, write_held_content
    from daybook.engine.approval import HeldFilter, count_held_reports, list_held_reports
    from daybook.engine.inspection.held_reports import describe_held_reports

    held_filter = HeldFilter(**vars(parse_delivery_filter(key, first, last, tenants, types, recipient)))
    with open_cli_context() as context:
        if output_directory:
            write_held_content(context, held_filter, output_directory)
            return
        total = count_held_reports(context, held_filter)
        entries = describe_held_reports(context, list_held_reports(context, held_filter, limit), _COMPARISON_SECONDS)
    if json:
        print_json({"total": total, "reports": [entry.build_json() for entry in entries]})
    else:
        print_held_reports(entries, total)


def _register_decision(decision: Decision) -> None:
    help_text, question, result = _MESSAGES[decision]

    @app.command(decision, help=help_text)
    def run_decision(
        reason: Reason,
        key: KeyArgument = None,
        recipient: Recipient = None,
        first: First = None,
        last: Last = None,
        tenants: Tenants = None,
        types: Types = None,
        dry_run: DryRun = False,
        expected_digest: ExpectedDigest = None,
        sample_limit: SampleLimit = SAMPLE_LIMIT,
        yes: Yes = False,
    ) -> None:
        from daybook.engine.approval import HeldFilter, apply_decision, preview_decision

        held_filter = HeldFilter(**vars(parse_delivery_filter(key, first, last, tenants, types, recipient)))
        if held_filter == HeldFilter():
            raise BadInput("Name a key, or at least one of --date, --tenant, --report and --recipient.")
        with open_cli_context() as context:
            needs_preview = dry_run or (key is None and not yes and expected_digest is None)
            if needs_preview:
                effect = preview_decision(context, decision, held_filter)
                if not _print_effect(effect, key, sample_limit):
                    return
                change = question.format(effect.format_summary())
                if dry_run:
                    print(f"Dry run: would {change}. Nothing was written.")
                    print(f"To do exactly this or nothing, replace --dry-run with: --expect {effect.digest}")
                    return
                require_confirmation(f"This would {change}.")
                expected_digest = effect.digest
            effect = apply_decision(context, decision, held_filter, reason, expected_digest)
        if needs_preview or _print_effect(effect, key, sample_limit):
            print(result.format(effect.format_summary()))


for _decision in _MESSAGES:
    _register_decision(_decision)


def _print_effect(effect: DecisionEffect, key: str | None, sample_limit: int) -> bool:
    """Return whether it changes anything. For a key, no change is an error."""
    from daybook.cli.terminal_output import print_lines

    print_lines(effect.format_lines(sample_limit))
    if effect.reports:
        return True
    if key:
        raise BadInput(f"Nothing of {key} waits for this decision. See: daybook explain {key}")
    print("Nothing that matches waits for this decision.")
    return False
