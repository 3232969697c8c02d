"""The commands that the DAGs automate: migrate, sync, run and sweep."""

from typing import TYPE_CHECKING, Annotated

import typer

from daybook.cli.context import open_cli_context
from daybook.cli.options import (
    DryRun,
    ExpectedDigest,
    Last,
    OptionalReason,
    SampleLimit,
    Tenants,
    Types,
    Yes,
    exit_on_problems,
    parse_selection,
    require_confirmation,
)
from daybook.core.effects import SAMPLE_LIMIT
from daybook.core.filters import PlanFilter
from daybook.core.formatting import format_count, truncate_messages

if TYPE_CHECKING:
    from daybook.engine.context import AppContext

app = typer.Typer()

Workers = Annotated[int | None, typer.Option(min=1, max=256, metavar="N", help="Processes. Default: one per core.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Log every delivery, also those that go well.")]


@app.command()
def migrate() -> None:
    """Create or upgrade the ledger."""

    applied = open_cli_context().migrate_ledger()
    print(f"Applied {', '.join(applied)}." if applied else "The ledger is up to date.")


@app.command()
def sync(
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Accept a mass removal, and missing report files and directories.")
    ] = False,
) -> None:
    """Load the tenants and report types into the ledger."""
    from daybook.engine.sync import sync_ledger

    with open_cli_context() as context:
        result = sync_ledger(context, allow_mass_removal=yes)
    print(
        f"{format_count(result.tenants, 'tenant')}, {format_count(result.recipients, 'recipient')},",
        f"{format_count(result.changes, 'change')}.",
    )
    if result.retired_types:
        print(f"Retired: {', '.join(result.retired_types)}.")
    exit_on_problems(result.problems)


@app.command()
def run(
    first: Annotated[
        str | None, typer.Option("--date", metavar="D", help="The report date. Default: each tenant's latest due.")
    ] = None,
    last: Last = None,
    tenant: Tenants = None,
    report: Types = None,
    workers: Workers = None,
    reason: OptionalReason = None,
    dry_run: DryRun = False,
    expected_digest: ExpectedDigest = None,
    sample_limit: SampleLimit = SAMPLE_LIMIT,
    yes: Yes = False,
    verbose: Verbose = False,
) -> None:
    """Sync, plan reports, then send what is due now."""
    from daybook.cli.sending import deliver_in_terminal
    from daybook.cli.terminal_output import print_dry_run, print_effect
    from daybook.engine.actions import apply_plan, preview_plan
    from daybook.engine.planner import should_confirm
    from daybook.engine.runs import send_and_verify

    selection = parse_selection(first, last, tenant, report)
    with open_cli_context() as context:
        must_confirm = not yes and expected_digest is None and should_confirm(context, selection)
        if not dry_run:
            _check_relay(context)
        if dry_run or must_confirm:
            effect = preview_plan(context, selection, sample_limit=sample_limit, with_backlog=True)
            change = f"plan {format_count(effect.report_count, 'report')} and queue {effect.format_queued()}"
            if effect.due_count:
                change += f", and send {format_count(effect.due_count, 'delivery', 'deliveries')} queued earlier"
            long_range = f"That is {len(selection.list_dates())} report dates."
            if dry_run:
                print_dry_run(effect, change)
                if must_confirm:
                    print(f"{long_range} The run asks for confirmation, unless it has --yes or --expect.")
                return
            print_effect(effect)
            require_confirmation(f"{long_range} This would {change}.")
            expected_digest = effect.digest
        result = apply_plan(
            context,
            selection,
            "cli",
            reason=reason,
            confirmed=True,
            expected_digest=expected_digest,
            sample_limit=sample_limit,
            with_backlog=True,
        )
        if not must_confirm:
            print_effect(result.effect)
        planned = format_count(result.effect.report_count, "report")
        print(f"Planned {planned} and queued {result.effect.format_queued()}.", flush=True)
        stats, outcome = send_and_verify(
            context, result.plan, lambda scope: deliver_in_terminal(context, scope, workers, verbose)
        )
    print(f"This run: {stats.format_summary()}. All deliveries of these reports: {outcome.format_summary()}.")
    if not outcome.states:
        print("For one report's details, run: daybook explain TENANT:DATE:TYPE")
    exit_on_problems(outcome.problems)


@app.command()
def sweep(workers: Workers = None, verbose: Verbose = False) -> None:
    """Sync, reclaim leases, expire, then plan and send what is due."""
    from daybook.cli.sending import deliver_in_terminal
    from daybook.engine.inspection.status import find_missing
    from daybook.engine.sweep import run_sweep
    from daybook.ledger.claim_queries import Scope

    with open_cli_context() as context:
        _check_relay(context)
        result = run_sweep(context, lambda: deliver_in_terminal(context, Scope(), workers, verbose))
        missing = find_missing(context, PlanFilter(), limit=0)
    print(f"Swept: {result.stats.format_summary()}.")
    if missing.total:
        print(f"{missing.format_summary()} See: daybook missing")
    exit_on_problems(result.errors + truncate_messages(result.warnings))


def _check_relay(context: "AppContext") -> None:
    """Refuse an unusable relay Connection before planning, unless another service can deliver without it."""
    settings = context.settings
    if not (settings.destinations or settings.fallback_relay):
        context.connections.get_relay(settings.relay)
