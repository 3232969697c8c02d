"""Compares the due deliveries in the ledger with the messages in the mail sink."""

from collections import Counter
from typing import NamedTuple

from daybook.channels.email.composer import parse_token
from daybook.sql.postgres_connection import connect_database
from demo.inbox import Inbox

# An expired delivery was due while the demo was stopped. One that is skipped or awaits approval has no message.
_DUE_QUERY = """
    select token, lower(recipient), concat_ws(':', tenant_id, report_date, report_type), state, reason
    from daybook.delivery_status
    where due_at <= now() and state not in ('expired', 'skipped') and cause is distinct from 'approval'
"""
_HELD_QUERY = "select count(*) from daybook.delivery_status where state = 'queued' and cause = 'approval'"


class DeliverySummary(NamedTuple):
    sent_count: int
    expected_count: int
    problems: list[str]
    is_settled: bool
    """No delivery is `queued`, `claimed` or `sending`, apart from the `held_count` that await approval."""
    held_count: int

    @property
    def is_complete(self) -> bool:
        return self.expected_count > 0 and not self.problems

    def __str__(self) -> str:
        lines = self.problems[:10]
        if self.held_count:
            lines.append(
                f"Awaiting approval: {self.held_count}. In Airflow, open Daybook and then Approvals. "
                "What you approve is sent within 5 minutes, or at once by `daybook sweep`."
            )
        return "\n".join([*lines, f"sent {self.sent_count} of {self.expected_count}"])


def summarize_deliveries(ledger: str, inbox: Inbox) -> DeliverySummary:
    with connect_database(ledger, "ledger") as database:
        due = database.execute(_DUE_QUERY).fetchall()
        [(held_count,)] = database.execute(_HELD_QUERY).fetchall()
    headers = inbox.read_headers().values()
    copy_counts = Counter(
        (parse_token(header.get("Message-ID", "")), header["Delivered-To"].lower()) for header in headers
    )
    problems = [
        f"{key} to {recipient}: {copy_counts[token, recipient]} in the inbox, and {state} in the ledger. {reason or ''}"
        for token, recipient, key, state, reason in due
        if copy_counts[token, recipient] != 1
    ]
    sent_count = sum(copy_counts[token, recipient] for token, recipient, *_ in due)
    is_settled = not any(state in ("queued", "claimed", "sending") for *_, state, _ in due)
    return DeliverySummary(sent_count, len(due), problems, is_settled, held_count)
