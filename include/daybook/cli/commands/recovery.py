"""Changing deliveries: resolve, dismiss, replay and resend."""

from collections.abc import Callable
from functools import wraps
from inspect import Signature, signature
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from daybook.cli.context import open_cli_context
from daybook.cli.options import (
    Destination,
    DryRun,
    ExpectedDigest,
    First,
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
from daybook.core.effects import SAMPLE_LIMIT, Effect
from daybook.core.errors import BadInput
from daybook.core.filters import DeliveryFilter
from daybook.core.formatting import format_count

if TYPE_CHECKING:
    from daybook.engine.context import AppContext
    from daybook.ledger.recovery_queries import Operation

app = typer.Typer()

# The question and the result, for the operations that queue no mail.
_STATE_CHANGE_MESSAGES = {
    "resolve_sent": ("mark {} in review as sent", "Marked {} as sent."),
    "resolve_drop": ("drop {} in review", "Dropped {}, now skipped."),
    "dismiss": ("dismiss {} that failed", "Dismissed {}, now skipped."),
}
_QUEUE_MESSAGES = "queue {}", "Queued {}. The next sweep sends what is queued; to send now, run: daybook sweep"


class _RecoveryOptions(NamedTuple):
    """The arguments that all four commands take."""

    reason: Reason
    key: KeyArgument = None
    recipient: Recipient = None
    first: First = None
    last: Last = None
    tenants: Tenants = None
    types: Types = None
    destination: Destination = None
    dry_run: DryRun = False
    expected_digest: ExpectedDigest = None
    sample_limit: SampleLimit = SAMPLE_LIMIT
    yes: Yes = False


def _register_command(command: Callable[..., None]) -> None:
    """Typer cannot share options, so this expands the first parameter of `command` into those of _RecoveryOptions."""

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        command(_RecoveryOptions(*map(arguments.pop, _RecoveryOptions._fields)), **arguments)

    reason, key, recipient, *filters = signature(_RecoveryOptions).parameters.values()
    _, *flags = signature(command).parameters.values()
    vars(run_command)["__signature__"] = Signature([reason, key, recipient, *flags, *filters])
    app.command()(run_command)


@_register_command
def resolve(
    options: _RecoveryOptions,
    sent: Annotated[bool, typer.Option("--sent", help="The relay or destination has it.")] = False,
    resend: Annotated[bool, typer.Option("--resend", help="Queue it, though that may make a duplicate.")] = False,
    drop: Annotated[bool, typer.Option("--drop", help="Make it skipped.")] = False,
) -> None:
    """Settle deliveries that are in review."""
    flags: dict[Operation, bool] = {"resolve_sent": sent, "resolve_resend": resend, "resolve_drop": drop}
    if sum(flags.values()) != 1:
        raise BadInput("Choose one of --sent, --resend and --drop.")
    if not _run_operation(next(operation for operation in flags if flags[operation]), options):
        _print_no_match(options, "is in review")


@_register_command
def dismiss(options: _RecoveryOptions) -> None:
    """Close failed deliveries without sending them."""
    if not _run_operation("dismiss", options):
        _print_no_match(options, "has failed")


@_register_command
def replay(options: _RecoveryOptions) -> None:
    """Queue a report for today's recipients who lack its latest revision."""
    if not _run_operation("replay", options):
        print(
            "Nothing was queued. Replay leaves what is sent, in review, waiting, empty, dropped or suppressed, "
            f"and what was never planned. See: daybook {_format_next_command(options)}"
        )


@_register_command
def resend(
    options: _RecoveryOptions,
    corrected: Annotated[bool, typer.Option("--corrected", help="Mark the subject as corrected.")] = False,
    original: Annotated[bool, typer.Option("--original", help="Send the archived report, as it was.")] = False,
    changed: Annotated[bool, typer.Option("--changed", help="Only where the data has changed since sending.")] = False,
) -> None:
    """Send a deliberate second message, as a new revision."""
    if original and (corrected or changed):
        raise BadInput("--original sends a report as it was, so it cannot be combined with --corrected or --changed.")
    if not _run_operation("resend_original" if original else "correct" if corrected else "resend", options, changed):
        print(
            "Nothing was queued. A resend is for those who were sent the report, and waits until an earlier one is "
            f"out. For those who lack it, use daybook replay. See: daybook {_format_next_command(options)}"
        )


def _run_operation(operation: "Operation", options: _RecoveryOptions, only_changed: bool = False) -> int:
    """Print the effect, and return how many deliveries it changes. Filters need confirmation; a key does not."""
    from daybook.cli.terminal_output import print_dry_run, print_effect, print_pauses
    from daybook.engine.actions import apply_recovery, preview_recovery
    from daybook.engine.recovery.pause_control import list_pauses

    delivery_filter = parse_delivery_filter(
        options.key, options.first, options.last, options.tenants, options.types, options.recipient, options.destination
    )
    expected_digest = options.expected_digest
    question, result = _STATE_CHANGE_MESSAGES.get(operation, _QUEUE_MESSAGES)
    must_confirm = options.key is None and not options.yes and expected_digest is None
    with open_cli_context() as context:
        if only_changed:
            delivery_filter = _select_changed(context, delivery_filter)
        if options.dry_run or must_confirm:
            effect = preview_recovery(context, operation, [delivery_filter], sample_limit=options.sample_limit)
            change = question.format(_format_change_count(operation, effect))
            if options.dry_run:
                print_dry_run(effect, change)
                return effect.change_count
            print_effect(effect)
            if not effect.change_count:
                return 0
            require_confirmation(f"This would {change}.")
            expected_digest = effect.digest
        effect = apply_recovery(
            context,
            operation,
            [delivery_filter],
            options.reason,
            expected_digest=expected_digest,
            sample_limit=options.sample_limit,
        )
        if not must_confirm:
            print_effect(effect)
        if effect.change_count:
            print(result.format(_format_change_count(operation, effect)))
        if effect.queued_count:
            destinations = {None, *(group.destination for group in effect.groups if group.is_queued)}
            blocking = (
                pause
                for pause in list_pauses(context)
                if not pause.drain
                and pause.destination in destinations
                and delivery_filter.has_overlap(pause.tenant_id, pause.report_type)
            )
            print_pauses(blocking, "Held by a pause")
    return effect.change_count


def _select_changed(context: "AppContext", delivery_filter: DeliveryFilter) -> DeliveryFilter:
    """Narrow the filter to the deliveries whose data has changed, or exit if there are none."""
    from daybook.cli.terminal_output import print_lines
    from daybook.engine.inspection.diff import select_changed

    narrowed, not_compared = select_changed(context, delivery_filter)
    print_lines(f"{report.key} was not compared, and is left as it is. {report.reason}" for report in not_compared)
    if narrowed is None:
        print("No report's data has changed since it was sent. Nothing was queued.")
        raise typer.Exit(1 if not_compared else 0)
    return narrowed


def _format_change_count(operation: "Operation", effect: Effect) -> str:
    count = effect.change_count if operation in _STATE_CHANGE_MESSAGES else effect.queued_count
    return format_count(count, "delivery", "deliveries")


def _format_next_command(options: _RecoveryOptions) -> str:
    return f"explain {options.key}" if options.key else "missing"


def _print_no_match(options: _RecoveryOptions, condition: str) -> None:
    if options.key:
        recipient = f" for {options.recipient}" if options.recipient else ""
        recipient += f" for the destination {options.destination}" if options.destination else ""
        raise BadInput(f"Nothing of {options.key} {condition}{recipient}. See: daybook explain {options.key}")
    print(f"Nothing that matches {condition}.")
