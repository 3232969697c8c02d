"""Terminal output of `status` and `missing`."""

from collections import Counter
from dataclasses import astuple, fields

from rich.text import Text

from daybook.cli.terminal_output import print_line, print_pauses, print_table, style_state
from daybook.core.destinations import EMAIL
from daybook.core.formatting import format_count, format_timestamp, truncate_messages
from daybook.engine.inspection.status import Funnel, Health, Missing, Stages
from daybook.engine.inspection.watermark_status import describe_watermark_wait

_STAGES = [field.name for field in fields(Stages)]
_MAX_LISTED_BUCKETS = 10


def print_status(funnel: Funnel, health: Health, unfinished: Missing) -> None:
    if funnel.dates:
        first, last = funnel.dates[0], funnel.dates[-1]
        print_line(f"Reports for {first}" + f" to {last}" * (last != first), style="bold")
        _print_funnel(funnel)
    else:
        print_line("No report has fallen due for this selection. For a past date, give --date.")
    print_line()
    if unfinished.total:
        print_line(f"Over all dates, {unfinished.format_summary()} See: daybook missing", style="yellow")
    print_pauses(health.pauses, "Paused")
    for line in truncate_messages(
        [
            f"The {breaker.name.replace(':', ' ', 1)} is out since {format_timestamp(breaker.opened_at)}: "
            f"{breaker.reason}"
            for breaker in health.breakers
        ]
    ):
        print_line(line, style="red")
    for summary in health.awaited_watermarks:
        print_line(describe_watermark_wait(summary), style="yellow")
    if health.held_count:
        print_line(f"Waiting for a decision: {health.held_count:,}. See: daybook approvals", style="yellow")
    for problem in truncate_messages(health.problems):
        print_line(problem, style="red")
    swept, synced = (format_timestamp(at) if at else "never" for at in (health.swept_at, health.synced_at))
    print_line(f"Last sweep: {swept}. Last sync: {synced}.")


def print_missing(missing: Missing) -> None:
    if not missing.total:
        print_line("Nothing is missing.", style="green")
        return
    print_line(missing.format_summary(), style="bold")
    print_table(
        ["Key", "State", "Reason"],
        ([report.key, style_state(report.state), report.reason] for report in missing.reports),
    )
    print_line()
    if hidden_count := missing.total - len(missing.reports):
        print_line(f"{hidden_count:,} more are not shown. Raise --limit, or use --json.")
    print_line("Next step: daybook explain KEY")


def _print_funnel(funnel: Funnel) -> None:
    headings = [name.title() for name in _STAGES]
    rows = [[name, *astuple(stages)] for name, stages in sorted(funnel.by_type.items())]
    total = [Text("all", "bold"), *(getattr(funnel, name) for name in _STAGES)]
    print_table(["Type", *headings], rows + [total] * (len(rows) > 1))
    causes = ", ".join(f"{count:,} {cause}" for cause, count in funnel.skipped_by_cause.items())
    if funnel.deliveries:
        print_line()
        print_line("Deliveries: ", _format_states(funnel.deliveries, causes), ".")
    if funnel.by_destination.keys() - {EMAIL}:
        for destination, states in sorted(funnel.by_destination.items()):
            print_line(f"  To {destination}: ", _format_states(states), ".")
    unsent = {name: stages.expected - stages.accepted - stages.skipped for name, stages in funnel.by_bucket.items()}
    if unsent_buckets := sorted((name for name in unsent if unsent[name]), key=lambda name: -unsent[name]):
        print_table(["Bucket", "Not sent"], ([name, unsent[name]] for name in unsent_buckets[:_MAX_LISTED_BUCKETS]))
        print_line()
        print_line(f"{format_count(sum(unsent.values()), 'report')} not sent. Next step: daybook missing")


def _format_states(states: Counter[str], skip_causes: str = "") -> Text:
    return Text(", ").join(
        Text.assemble(
            f"{count:,} ", style_state(name), f" ({skip_causes})" if skip_causes and name == "skipped" else ""
        )
        for name, count in states.most_common()
    )
