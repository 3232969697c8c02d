"""The delivery states of a plan's reports, and the problems that need an operator."""

from collections import Counter
from dataclasses import dataclass

from daybook.core.destinations import format_address
from daybook.core.formatting import truncate_messages
from daybook.engine.calendar import Calendar
from daybook.engine.context import AppContext
from daybook.engine.planner import Plan
from daybook.ledger import planning_queries, tenant_queries

_PROBLEM_STATES = ("failed", "review", "missing", "expired")
_PROBLEM_CAUSES = ("outage", "throttled", "error")
# A delivery that waits for one of these is not sent without a decision or a correction of the data.
_HOLD_CAUSES = ("check_failed", "anomaly")


@dataclass(frozen=True)
class RunOutcome:
    """`states` counts deliveries, and under `missing` the due reports that have no row.

    `sent_earlier` is the part of `states["sent"]` that was accepted before the run was planned.
    `awaiting_approval` is a part of `states["queued"]`.
    """

    states: dict[str, int]
    problems: list[str]
    sent_earlier: int = 0
    exclusions: str = ""
    awaiting_approval: int = 0

    @property
    def in_progress_count(self) -> int:
        return self.states.get("claimed", 0) + self.states.get("sending", 0)

    @property
    def waiting_count(self) -> int:
        return self.states.get("queued", 0) + self.states.get("retrying", 0)

    def format_summary(self) -> str:
        counts = dict(self.states)
        if self.sent_earlier:
            counts["sent"] -= self.sent_earlier
            counts["sent before this run"] = self.sent_earlier
        if self.awaiting_approval:
            if other_count := counts.pop("queued") - self.awaiting_approval:
                counts["queued"] = other_count
            counts["awaiting approval"] = self.awaiting_approval
        text = ", ".join(f"{count:,} {state}" for state, count in counts.items()) or "no reports"
        return f"{text}. Not planned: {self.exclusions}" if self.exclusions else text


def verify_plan(context: AppContext, plan: Plan) -> RunOutcome:
    """A deferred recipient, data that is not ready and a send time shortly after the alarm are not problems."""
    calendar = Calendar(context, plan.selection.select_by_run_date() if plan.automatic else plan.selection, plan.at)
    states: Counter[str] = Counter()
    problem_counts: Counter[tuple[str, str | None, str]] = Counter()
    examples = {}
    sent_earlier = awaiting_approval = 0
    for expected in calendar.iter_expected(
        lambda entry: plan.automatic or calendar.is_due(entry), automatic_only=plan.automatic
    ):
        for state, cause, report_type, count, example, earlier_count in planning_queries.count_states(
            context.ledger, expected, plan.at
        ):
            sent_earlier += earlier_count
            states[state] += count
            awaiting_approval += count * (state == "queued" and cause == "approval")
            if example and _is_problem(state, cause):
                problem_counts[state, cause, report_type] += count
                examples[state, cause, report_type] = example
    problems = truncate_messages(
        [_describe_problem(group[0], count, *examples[group]) for group, count in problem_counts.items()]
    )
    selection = plan.selection
    problems += truncate_messages(
        tenant_queries.list_sync_problems(context.ledger, selection.tenants, selection.types, selection.bucket)
    )
    sync_problem = tenant_queries.get_control_row(context.ledger).sync_problem
    if sync_problem and sync_problem not in problems:
        problems.append(sync_problem)
    return RunOutcome(dict(states.most_common()), problems, sent_earlier, plan.exclusions, awaiting_approval)


def _is_problem(state: str, cause: str | None) -> bool:
    if state in ("queued", "retrying"):
        return cause in _HOLD_CAUSES or (state == "retrying" and cause in _PROBLEM_CAUSES)
    return state in _PROBLEM_STATES


def _describe_problem(state: str, count: int, key: str | None, recipient: str | None, reason: str | None) -> str:
    subject = f"{key} to {format_address(recipient)}" if recipient else key
    others = f" (and {count - 1:,} more)" if count > 1 else ""
    explanation = reason or "It was never planned; planning may be paused."
    return f"{state}: {subject}{others}. {explanation.rstrip('.')}. Next step: daybook explain {key}"
