"""The effect of an operator's action: which deliveries it changes, which it leaves, and why."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date
from enum import Enum, auto
from typing import NamedTuple

from daybook.core.destinations import EMAIL, format_address
from daybook.core.errors import DaybookError
from daybook.core.formatting import escape_unprintable, format_count

SAMPLE_LIMIT = 20


class OutcomeKind(Enum):
    MAIL = auto()  # queues a delivery
    DUE = auto()  # changes nothing, but the delivery is sent with those that are queued
    STATE_CHANGE = auto()  # writes a delivery that is not sent
    UNCHANGED_DELIVERY = auto()
    EXCLUDED_REPORT = auto()


# The codes are those of the SQL in ledger/sql/effects.sql and recovery.sql. Groups are shown in this order.
_DESCRIPTIONS = {
    OutcomeKind.MAIL: {
        "first_delivery": "not planned before",
        "another_copy": "to a recipient who was sent the report already",
        "retry_failed": "failed before",
        "retry_expired": "expired before",
        "retry_skipped": "skipped while the recipient was unlisted or suppressed",
        "retry_review": "in review, so possibly a duplicate",
        "new_recipient": "to a recipient who was added after the report was planned",
        "resend_empty": "skipped before because the report was empty",
        "resend_send_if": "skipped before because send_if was false",
        "resend_dropped": "dropped from review before",
        "resend_rejected": "rejected before",
        "resend_redirected": "skipped before because of redirect_to",
        "resend_outdated": "in place of one that waits with the earlier content",
        "original_copy": "the archived report, as it was sent",
    },
    OutcomeKind.DUE: {"queued_due": "queued earlier, and due now"},
    OutcomeKind.STATE_CHANGE: {
        "mark_sent": "in review, to be marked as sent",
        "drop": "in review, to be dropped",
        "dismiss": "failed, to be dismissed",
        "replaced": "failed for an address that is no longer listed, to be closed",
        "planned_suppressed": "suppressed, to be recorded as skipped",
        "expired_unwanted": "expired, and unlisted or suppressed, to be recorded as skipped",
        "review_unwanted": "in review, but unlisted or suppressed, to be recorded as skipped",
    },
    OutcomeKind.UNCHANGED_DELIVERY: {
        "waiting": "queued already, and sent when due",
        "sent": "sent already",
        "failed": "failed; replay retries it",
        "expired": "expired; replay retries it",
        "review": "in review; resolve it first",
        "paused": "expired and paused; resume first",
        "suppressed": "suppressed",
        "recipient_removed": "the recipient is no longer listed",
        "subscription_ended": "the tenant no longer gets this report type",
        "not_a_recipient_then": "the recipient was added after the report was planned; replay sends it",
        "empty": "skipped because the report was empty; resend builds it again",
        "send_if": "skipped because send_if was false; resend builds it again",
        "dropped": "dropped from review; resend sends it",
        "rejected": "rejected; resend builds it again",
        "redirected": "skipped because of redirect_to; resend sends it",
        "no_original": "never sent, so there is no original",
        "dismissed": "dismissed; a replay that names the recipient retries it",
        "skipped": "skipped while the recipient was unlisted or suppressed",
        "forgotten": "the recipient was forgotten",
    },
    OutcomeKind.EXCLUDED_REPORT: {
        "planning_paused": "paused",
        "not_due": "not due yet",
        "off_schedule": "the date is not on the type's schedule",
        "not_subscribed": "the tenant does not get this report type",
        "before_start": "before the tenant's first day",
        "bad_row": "the tenant's row is invalid",
        "broken_type": "the report type cannot be read",
        "tenant_removed": "the tenant is no longer listed",
        "erased": "the tenant's history was erased",
        "pruned": "the history was pruned",
    },
}
# Replacements of `_DESCRIPTIONS` for a destination other than e-mail.
_DESTINATION_DESCRIPTIONS = {
    "another_copy": "the destination was sent the report already",
    "retry_skipped": "skipped while the destination was unlisted",
    "new_recipient": "the destination was added after the report was planned",
    "expired_unwanted": "expired and unlisted, to be recorded as skipped",
    "review_unwanted": "in review but unlisted, to be recorded as skipped",
    "recipient_removed": "the report type no longer lists the destination",
    "not_a_recipient_then": "the destination was added after the report was planned; replay sends it",
    "skipped": "skipped while the destination was unlisted",
}
_KINDS = {outcome: kind for kind, outcomes in _DESCRIPTIONS.items() for outcome in outcomes}
_ORDER = list(_KINDS)
_BLOCKERS = {
    "paused": "waits until the pause is lifted",
    "watermark": "waits until its watermarks reach the end of its window",
    "held": "waits until the tenant's row, the recipient's row or the type is fixed",
    "anomaly": "waits until the anomaly of its date is approved or gone",
    "approval": "is rendered, and then waits for approval",
}

SEND_OUTCOMES = [*_DESCRIPTIONS[OutcomeKind.MAIL], *_DESCRIPTIONS[OutcomeKind.DUE]]
CHANGE_OUTCOMES = [*_DESCRIPTIONS[OutcomeKind.MAIL], *_DESCRIPTIONS[OutcomeKind.STATE_CHANGE]]


class Sample(NamedTuple):
    """One delivery, or a whole report if `recipient` is None."""

    tenant_id: str
    report_date: date | None
    report_type: str
    recipient: str | None
    revision: int | None
    corrected: bool

    def format_key(self) -> str:
        return f"{self.tenant_id}:{self.report_date or 'latest'}:{self.report_type}"

    def format_line(self) -> str:
        recipient = f" to {format_address(self.recipient)}" if self.recipient else ""
        revision = f", revision {self.revision}" if self.revision and self.revision > 1 else ""
        return f"{self.format_key()}{recipient}{revision}{', a correction' if self.corrected else ''}"


@dataclass(frozen=True)
class OutcomeGroup:
    """All that share one outcome and destination. `blocked_by` is a key of `_BLOCKERS` if they have to wait."""

    outcome: str
    blocked_by: str | None
    count: int
    samples: list[Sample]
    destination: str = EMAIL

    @property
    def kind(self) -> OutcomeKind:
        return _KINDS[self.outcome]

    @property
    def is_queued(self) -> bool:
        """Whether the action queues these deliveries."""
        return self.kind is OutcomeKind.MAIL

    @property
    def is_mail(self) -> bool:
        return self.is_queued and self.destination == EMAIL

    @property
    def is_outgoing(self) -> bool:
        """Whether these deliveries go out, whoever queued them."""
        return self.outcome in SEND_OUTCOMES

    @property
    def heading(self) -> str:
        if self.destination == EMAIL:
            return "Mail" if self.is_outgoing else "No mail"
        return f"To {self.destination}" if self.is_outgoing else f"Not to {self.destination}"

    @property
    def is_change(self) -> bool:
        return self.outcome in CHANGE_OUTCOMES

    @property
    def omitted_count(self) -> int:
        return self.count - len(self.samples)

    @property
    def description(self) -> str:
        text = _DESCRIPTIONS[self.kind][self.outcome]
        if self.destination != EMAIL:
            text = _DESTINATION_DESCRIPTIONS.get(self.outcome, text)
        return f"{text}; {_BLOCKERS[self.blocked_by]}" if self.blocked_by else text

    def format_count(self) -> str:
        if self.kind is OutcomeKind.EXCLUDED_REPORT:
            return format_count(self.count, "report")
        if self.is_outgoing and self.destination == EMAIL:
            return format_count(self.count, "e-mail")
        return format_count(self.count, "delivery", "deliveries")


@dataclass(frozen=True)
class Effect:
    """Counts are exact and samples are limited. `report_count` and `checksum` cover the changed deliveries only."""

    groups: tuple[OutcomeGroup, ...] = ()
    report_count: int = 0
    checksum: int = 0

    @property
    def mail_count(self) -> int:
        return sum(group.count for group in self.groups if group.is_mail)

    @property
    def queued_count(self) -> int:
        """The deliveries that the action queues, to any destination."""
        return sum(group.count for group in self.groups if group.is_queued)

    @property
    def due_count(self) -> int:
        """The deliveries that were queued earlier and go out with them."""
        return sum(group.count for group in self.groups if group.kind is OutcomeKind.DUE)

    @property
    def change_count(self) -> int:
        return sum(group.count for group in self.groups if group.is_change)

    @property
    def digest(self) -> str:
        """Equal for two effects that make the same changes to the same deliveries."""
        return hashlib.sha256(f"{self.change_count}:{self.checksum}".encode()).hexdigest()[:16]

    def require_digest(self, expected_digest: str | None) -> None:
        if expected_digest is not None and expected_digest != self.digest:
            raise EffectChanged(self)

    def replace_due(self, backlog: "Effect", sample_limit: int) -> "Effect":
        """Return a copy whose deliveries that were queued earlier and are due are those of `backlog`."""
        others = tuple(group for group in self.groups if group.kind is not OutcomeKind.DUE)
        return merge_effects([replace(self, groups=others), backlog], sample_limit)

    def format_queued(self) -> str:
        """Return what the action queues, such as `3 e-mails and 2 deliveries to exports`."""
        counts = Counter[str]()
        for group in self.groups:
            if group.is_queued and not group.is_mail:
                counts[group.destination] += group.count
        parts = [format_count(self.mail_count, "e-mail")] if self.mail_count or not counts else []
        parts += [f"{format_count(counts[name], 'delivery', 'deliveries')} to {name}" for name in sorted(counts)]
        return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))

    def format_summary(self) -> str:
        """Return one line without tenants or addresses, which is safe for an XCom."""
        if not self.groups:
            return "no e-mail: no report or delivery matches"
        mail = self.format_queued() if self.queued_count else "no new e-mail" if self.due_count else "no e-mail"
        others = _format_groups(group for group in self.groups if group.blocked_by or not group.is_queued)
        return f"{mail}; {others}" if others else mail

    def format_exclusions(self) -> str:
        """Return why selected reports get no row, without tenants or addresses. Empty if all of them get one."""
        if not self.groups:
            return "no tenant gets any report type"
        return _format_groups(group for group in self.groups if group.kind is OutcomeKind.EXCLUDED_REPORT)

    def format_lines(self) -> list[str]:
        """Return every group with its samples. Characters that are not printable are escaped."""
        lines = []
        for group in self.groups:
            lines.append(f"{group.heading}, {group.format_count()}: {group.description}")
            lines += [f"  {escape_unprintable(sample.format_line())}" for sample in group.samples]
            if group.omitted_count and group.samples:
                lines.append(f"  and {group.omitted_count:,} more")
        return lines


class EffectChanged(DaybookError):
    """The action would not do what its preview showed. `effect` is what it would do now."""

    code = "changed"

    def __init__(self, effect: Effect) -> None:
        super().__init__(
            "The request or its deliveries have changed since the preview, so nothing was changed. "
            f"If it was submitted twice, the first one counted. Its effect is now: {effect.format_summary()}."
        )
        self.effect = effect


def merge_effects(effects: Iterable[Effect], sample_limit: int) -> Effect:
    """Add up effects on disjoint sets of deliveries."""
    groups: dict[tuple[int, bool, str, str], OutcomeGroup] = {}
    report_count = checksum = 0
    for effect in effects:
        report_count += effect.report_count
        checksum += effect.checksum
        for group in effect.groups:
            key = _ORDER.index(group.outcome), group.destination != EMAIL, group.destination, group.blocked_by or ""
            merged = groups.get(key, replace(group, count=0, samples=[]))
            samples = [*merged.samples, *group.samples][:sample_limit]
            groups[key] = replace(group, count=merged.count + group.count, samples=samples)
    return Effect(tuple(groups[key] for key in sorted(groups)), report_count, checksum)


def _format_groups(groups: Iterable[OutcomeGroup]) -> str:
    return ", ".join(
        f"{group.format_count()}{f' to {group.destination}' * (group.destination != EMAIL)} ({group.description})"
        for group in groups
    )
