"""Composing the title and text of an alert."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from daybook.core.keys import Key
from daybook.ledger.alert_queries import Finding, IncidentKind

type Kind = IncidentKind | Literal["missing", "watermark"]

_MAX_CAUSES = 8
_MAX_DETAIL_LENGTH = 400
# Their findings are about a whole date, so the key is only an example for the next step.
_DATE_KINDS = ("anomaly", "approval")

# Singular title, plural title and next step.
_TEMPLATES: dict[Kind, tuple[str, str, str]] = {
    "missing": ("1 report is missing", "{:,} reports are missing", "daybook missing --date {first} --to {last}"),
    "watermark": (
        "1 watermark is late",
        "{:,} watermarks are late",
        "check the job that sets it. Its reports are sent once it moves. See: daybook watermark list",
    ),
    "check_failed": (
        "1 report is held by a check",
        "{:,} reports are held by a check",
        "see the rows with: daybook preview {report_type} --tenant {tenant_id} --date {report_date}\n"
        "Once the data is corrected, a sweep sends it. To send it as it is: daybook approve {key} --reason TEXT",
    ),
    "anomaly": (
        "1 date is held by the anomaly check",
        "{:,} dates are held by the anomaly check",
        "check the load, and see: daybook preview {report_type} --tenant {tenant_id} --date {report_date}\n"
        "Once the data is corrected, a sweep sends the reports. To send them as they are: "
        "daybook approve --date {report_date} --report {report_type} --reason TEXT",
    ),
    "approval": (
        "the reports of 1 date await approval",
        "the reports of {:,} dates await approval",
        "review them under Approvals in the console, or: "
        "daybook approve --date {report_date} --report {report_type} --reason TEXT",
    ),
    "recheck": (
        "the data of 1 sent report has changed or could not be compared",
        "the data of {:,} sent reports has changed or could not be compared",
        "daybook diff {key}, then if needed: daybook resend {key} --corrected --changed --reason TEXT",
    ),
    "stuck": ("1 send is stuck", "{:,} sends are stuck", "read that run's log, then: daybook explain {key}"),
    "review": (
        "1 delivery needs review",
        "{:,} deliveries need review",
        "look in the log of the relay or destination, then: daybook resolve {key} --sent|--resend|--drop --reason TEXT",
    ),
    "dead_letter": (
        "1 delivery has failed",
        "{:,} deliveries have failed",
        "fix the cause, then: daybook replay {key} --reason TEXT",
    ),
    "bad_row": (
        "1 tenant or recipient row is bad",
        "{:,} tenant or recipient rows are bad",
        "fix the list, then: daybook sync",
    ),
    "sync": (
        "a tenant or recipient list cannot be used",
        "{:,} tenant or recipient lists cannot be used",
        "the last good list stands. Fix the cause, then: daybook sync",
    ),
    "broken_type": ("1 report type is broken", "{:,} report types are broken", "daybook check"),
    "breaker": (
        "sending has stopped for an outage",
        "sending has stopped for {:,} outages",
        "bring it back, or fix its Connection. Sending resumes by itself, and no attempts are spent.",
    ),
    "restored": (
        "sending is paused after a restore of the ledger",
        "sending is paused after {:,} restores of the ledger",
        "daybook restored, then follow the steps that it prints. Sending does not resume by itself.",
    ),
    "refused": ("1 request was refused", "{:,} requests were refused", "correct the request and make it again."),
}


@dataclass(frozen=True)
class Alert:
    """`text` is plain text that may quote a tenant row or a relay. It must not be rendered as a template."""

    kind: Kind
    title: str
    text: str


def compose_alert(kind: Kind, findings: Sequence[Finding], found_by: str) -> Alert:
    singular_title, plural_title, next_step = _TEMPLATES[kind]
    findings = sorted(findings, key=lambda finding: -finding.count)
    total = sum(finding.count for finding in findings)
    lines = [finding.detail if kind in _DATE_KINDS else _format_finding(finding) for finding in findings[:_MAX_CAUSES]]
    if omitted := findings[_MAX_CAUSES:]:
        lines.append(f"And {sum(finding.count for finding in omitted):,} more.")
    dates = [day for finding in findings for day in (finding.first_date, finding.last_date) if day]
    key = findings[0].key or ""
    key_parts = dict(zip(Key._fields, map(shlex.quote, key.rsplit(":", 2)), strict=False))
    next_step = next_step.format(
        key=shlex.quote(key), first=min(dates, default=None), last=max(dates, default=None), **key_parts
    )
    lines += [f"Next step: {next_step}", f"Found by run {found_by}."]
    return Alert(kind, f"Daybook: {singular_title if total == 1 else plural_title.format(total)}", "\n".join(lines))


def _format_finding(finding: Finding) -> str:
    detail = finding.detail if len(finding.detail) <= _MAX_DETAIL_LENGTH else f"{finding.detail[:_MAX_DETAIL_LENGTH]}…"
    run = f" (run {finding.run})" if finding.run else ""
    others = f" and {finding.count - 1:,} more" if finding.count > 1 else ""
    if finding.key:
        return f"{finding.key}{run}{others}: {detail}"
    return f"{detail}{run}" + (f" …{others}." if others else "")
