"""What awaits an operator's decision, and the effect of one."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal
from uuid import UUID

from daybook.core.destinations import format_address
from daybook.core.errors import DaybookError
from daybook.core.formatting import escape_unprintable, format_count
from daybook.core.keys import Key

type Decision = Literal["approve", "reject", "rerender"]
type Subject = Literal["content", "check", "anomaly"]

_SUBJECT_DESCRIPTIONS: dict[Subject, str] = {
    "content": "awaiting approval",
    "check": "held by a check",
    "anomaly": "held by the anomaly check",
}
_CONSEQUENCES: dict[tuple[Decision, Subject], str] = {
    ("approve", "content"): "the stored content is sent",
    ("approve", "check"): "this failure is ignored",
    ("approve", "anomaly"): "the anomaly is ignored",
    ("reject", "content"): "skipped, and the stored content is deleted",
    ("reject", "check"): "skipped",
    ("reject", "anomaly"): "skipped",
    ("rerender", "content"): "the stored content is replaced, and awaits approval again",
    ("rerender", "check"): "the check runs again",
}
_SHORT_HASH_LENGTH = 12


@dataclass(frozen=True, slots=True)
class HeldReport:
    """The deliveries of one revision that wait for one decision: on a variant's content, a check or an anomaly.

    `id` changes with the content or the check's failure. `recipient` is the first of the deliveries' addresses.
    `blocked_count` counts the deliveries that a pause, a watermark or invalid input would still hold.
    """

    id: UUID
    tenant_id: str
    report_date: date
    report_type: str
    revision: int
    subject: Subject
    variant: str
    content_hash: str | None
    reason: str
    recipient: str
    delivery_count: int
    blocked_count: int
    expires_at: datetime

    @property
    def key(self) -> Key:
        return Key(self.tenant_id, self.report_date, self.report_type)

    @property
    def short_hash(self) -> str:
        return (self.content_hash or "")[:_SHORT_HASH_LENGTH]

    def format_recipients(self) -> str:
        return format_address(self.recipient) + (
            f" and {self.delivery_count - 1:,} more" if self.delivery_count > 1 else ""
        )

    def format_line(self) -> str:
        revision = f", revision {self.revision}" if self.revision > 1 else ""
        detail = f"content {self.short_hash}" if self.content_hash else self.reason
        return f"{self.key}{revision} to {self.format_recipients()}: {detail}"


@dataclass(frozen=True)
class DecisionGroup:
    description: str
    reports: list[HeldReport]


@dataclass(frozen=True)
class DecisionEffect:
    """`whole_dates` are the dates and types whose anomaly is overridden for every tenant, planned or not.

    `expired_keys` match too, but have expired and lost their content, so they do not change.
    """

    decision: Decision
    reports: Sequence[HeldReport] = ()
    whole_dates: Sequence[tuple[date, str]] = ()
    expired_keys: Sequence[Key] = ()

    @property
    def report_count(self) -> int:
        return len({report.key for report in self.reports})

    @property
    def change_count(self) -> int:
        return sum(report.delivery_count for report in self.reports)

    @property
    def blocked_count(self) -> int:
        return 0 if self.decision == "reject" else sum(report.blocked_count for report in self.reports)

    @property
    def digest(self) -> str:
        """Equal for two effects that make the same decision on the same contents, for as many deliveries."""
        reports = sorted(f"{report.id.hex} {report.delivery_count}" for report in self.reports)
        return hashlib.sha256(repr((self.decision, reports, list(self.whole_dates))).encode()).hexdigest()[:16]

    def list_groups(self) -> list[DecisionGroup]:
        groups = []
        for subject, description in _SUBJECT_DESCRIPTIONS.items():
            if reports := [report for report in self.reports if report.subject == subject]:
                count = format_count(len({report.key for report in reports}), "report")
                groups.append(DecisionGroup(f"{count} {description}: {_CONSEQUENCES[self.decision, subject]}", reports))
        return groups

    def list_notes(self) -> list[str]:
        notes = [
            f"The anomaly of {report_type} on {report_date} is ignored for every tenant, also those that are due later."
            for report_date, report_type in self.whole_dates
        ]
        if self.blocked_count:
            count = format_count(self.blocked_count, "delivery", "deliveries")
            notes.append(f"Still held afterwards, by a pause, a watermark or invalid input: {count}.")
        if self.expired_keys:
            count = format_count(len(self.expired_keys), "report")
            notes.append(
                f"Unchanged: {count} that expired before a decision, such as {self.expired_keys[0]}. "
                "A replay renders an expired report again."
            )
        return notes

    def format_summary(self) -> str:
        return (
            f"{format_count(self.report_count, 'report')} ({format_count(self.change_count, 'delivery', 'deliveries')})"
        )

    def format_lines(self, sample_limit: int) -> list[str]:
        """Characters that are not printable are escaped."""
        lines = []
        for group in self.list_groups():
            lines.append(group.description)
            lines += [f"  {report.format_line()}" for report in group.reports[:sample_limit]]
            if 0 < sample_limit < len(group.reports):
                lines.append(f"  and {len(group.reports) - sample_limit:,} more")
        return [escape_unprintable(line) for line in lines + self.list_notes()]


class DecisionChangedError(DaybookError):
    """The decision would not apply to what its preview showed."""

    code = "changed"

    def __init__(self) -> None:
        super().__init__(
            "The reports or their contents have changed since the preview, so nothing was changed. "
            "If the decision was submitted twice, the first one counted. Preview it again."
        )
