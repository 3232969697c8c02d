"""Labels and Jinja filters for states, notices, numbers and times."""

from datetime import UTC, datetime

from markupsafe import Markup

from daybook.core import formatting
from daybook.core.effects import Effect
from daybook.core.scheduling.timezones import get_zone
from daybook.engine.inspection.next_step import Command, NextStep

STATE_LABELS = {
    "sent": "Sent",
    "queued": "Queued",
    "claimed": "Rendering",
    "sending": "Sending",
    "retrying": "Retrying",
    "review": "In review",
    "failed": "Failed",
    "bounced": "Bounced",
    "missing": "Not planned",
    "expired": "Expired",
    "skipped": "Skipped",
    "uncovered": "Before the schedule",
    "not_due": "Not due yet",
    "not_expected": "Not expected",
}
# The label and the style of the timeline's events that are not states.
EVENT_LABELS = {
    "planned": ("Planned", "queued"),
    "accepted": ("Accepted", "sent"),
    "delivered": ("Delivered", "sent"),
    "complained": ("Complained", "failed"),
    "approval_requested": ("Approval requested", "queued"),
    "approved": ("Approved", "sent"),
    "overridden": ("Overridden", "sent"),
    "rejected": ("Rejected", "failed"),
    "rerendered": ("Content discarded, to be rendered again", "retrying"),
}
# The URL only selects one of these, so a link cannot inject text into a page.
NOTICES = {
    "sent": "Marked as sent: {}.",
    "drop": "Dropped: {}.",
    "dismiss": "Dismissed: {}.",
    "queued": "Queued: {}. The next sweep sends what is queued.",
    "blocked": "Queued: {}. A pause, a watermark, bad input or a pending decision holds back some or all of that.",
    "recorded": "No e-mail was queued. Recorded as skipped: {}.",
    "approve": "Approved: {}. The next sweep sends what is queued.",
    "reject": "Rejected: {}.",
    "rerender": "Queued to be rendered again: {}. The next sweep does that.",
    "pause": "Paused.",
    "pause_stands": "The full pause stands: a drain does not replace it. Resume first.",
    "nothing": "Nothing was changed. It may have been done already.",
    "resume": "Resumed. The next sweep sends what was waiting.",
    "lift": "The suppression is lifted. Reports that were skipped go out only if you replay them.",
}
# A command without a phrase has no equivalent in the console, and is shown as it is typed.
_COMMAND_PHRASES = {
    "replay": "replay it",
    "resend": "resend it",
    "resolve": "mark it as sent, resend it or drop it",
    "dismiss": "dismiss it",
    "approve": "approve it",
    "reject": "reject it",
    "plan": "plan it",
    "resume": "resume sending",
    "unsuppress": "lift the suppression",
    "sync": "wait for the next sweep to load the change",
}
_TIME_UNITS = (("d", 86400), ("h", 3600), ("min", 60))


def build_notice_query(action_name: str, effect: Effect) -> dict[str, object]:
    """Return the query parameters that select the notice for an applied `effect`."""
    if effect.queued_count:
        is_blocked = any(group.is_queued and group.blocked_by for group in effect.groups)
        return {"done": "blocked" if is_blocked else "queued", "count": effect.queued_count}
    if not effect.change_count:
        return {"done": "nothing"}
    return {"done": action_name if action_name in NOTICES else "recorded", "count": effect.change_count}


def format_next_step(step: NextStep) -> Markup:
    text = Markup().join(map(_format_step_part, step.parts))
    return text[:1].upper() + text[1:] + ("" if isinstance(step.parts[-1], str) else ".")


def _format_step_part(part: str | Command) -> str:
    if isinstance(part, str):
        return part
    return _COMMAND_PHRASES.get(part.action) or Markup("run <code>{}</code>").format(part.line)


def format_number(value: int) -> str:
    return f"{value:,}"


def format_change(fraction: float) -> str:
    return f"{'▲' if fraction > 0 else '▼'}\xa0{abs(fraction):,.1%}" if fraction else "No change"


def format_time_element(at: datetime, timezone: str = "UTC", seconds: bool = False) -> Markup:
    local = at.astimezone(get_zone(timezone))
    label = f"{local:%Y-%m-%d %H:%M:%S %Z}" if seconds else f"{local:%Y-%m-%d %H:%M %Z}"
    return Markup('<time datetime="{}">{}</time>').format(at.isoformat(), label)


def format_relative_time(at: datetime) -> Markup:
    offset_seconds = (at - datetime.now(UTC)).total_seconds()
    duration = next(
        (
            f"{abs(offset_seconds) // unit_seconds:.0f} {unit}"
            for unit, unit_seconds in _TIME_UNITS
            if abs(offset_seconds) >= 2 * unit_seconds
        ),
        None,
    )
    duration = duration or f"{abs(offset_seconds):.0f} s"
    label = f"in {duration}" if offset_seconds > 0 else f"{duration} ago"
    return Markup('<time datetime="{}" title="{}">{}</time>').format(
        at.isoformat(), formatting.format_timestamp(at), label
    )
