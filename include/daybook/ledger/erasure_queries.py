"""The only statements that delete or rewrite history. Call them in a transaction, after `allow_erasure`."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any, NamedTuple
from uuid import uuid4

from daybook.ledger import planning_queries, recovery_queries
from daybook.ledger.ledger_connection import Ledger
from daybook.ledger.statements import Statements
from daybook.ledger.suppression_queries import FORGOTTEN

SQL = Statements("erasure", shared=planning_queries.SQL)

# Every free-text column, with the condition for the rows to redact. In the largest tables, those are the rows that
# quote an operator or contain a search term.
_HAS_OPERATOR_TEXT = "cause in ('dropped', 'paused', 'held', 'expired', 'dismissed', 'rejected')"
_TEXT_COLUMNS = {
    "delivery.reason": f"{_HAS_OPERATOR_TEXT} or reason ilike any (%(patterns)s::text[])",
    "delivery.reply": "reply ilike any (%(patterns)s::text[])",
    "event.detail": f"{_HAS_OPERATOR_TEXT} or report_date is null or detail ilike any (%(patterns)s::text[])",
    **dict.fromkeys(("event.note", "event.actor", "trigger.refusal", "trigger.actor", "pause.reason"), "true"),
    **dict.fromkeys(("pause.actor", "suppression.reason", "breaker.reason", "control.sync_problem"), "true"),
    **dict.fromkeys(("bad_row.problem", "tenant.problem", "trigger.reason"), "true"),
    **dict.fromkeys(("type_recipient.problem", "recipient_list.problem"), "true"),
    **dict.fromkeys(("destination_pause.reason", "destination_pause.actor", "approval.decided_by"), "true"),
}


@dataclass(frozen=True)
class PersonalData:
    """The addresses and names to erase, as stored for one tenant."""

    tenant_id: str
    listed: bool
    addresses: list[str]
    names: list[str]


class PruneBatch(NamedTuple):
    """The last key of the batch, and its counts of deleted and retained reports."""

    tenant_id: str = ""
    report_type: str = ""
    dropped: int = 0
    kept: int = 0


def allow_erasure(ledger: Ledger) -> None:
    ledger.acquire_lock("planning")
    ledger.execute_statement(SQL.allow_erasure)


def find_person_data(ledger: Ledger, address: str) -> list[PersonalData]:
    return ledger.fetch_records(PersonalData, SQL.find_person_data, {"address": address})


def find_tenant_data(ledger: Ledger, tenant: str) -> list[PersonalData]:
    return ledger.fetch_records(PersonalData, SQL.find_tenant_data, {"tenant": tenant})


def lock_unsent_deliveries(ledger: Ledger, records: Sequence[PersonalData], address: str | None) -> int:
    """Lock the deliveries against claims, and return the count of those that are already claimed."""
    return int(
        ledger.fetch_value(SQL.lock_unsent_deliveries, _build_history_params(ledger, records) | {"address": address})
    )


def erase_person(ledger: Ledger, records: Sequence[PersonalData], address: str) -> int:
    label = FORGOTTEN.replace("%", uuid4().hex[:12])
    return ledger.execute_statement(
        SQL.erase_person, _build_history_params(ledger, records) | {"address": address, "label": label}
    )


def erase_tenant(ledger: Ledger, record: PersonalData) -> int:
    params = {"tenant": record.tenant_id, "addresses": record.addresses}
    return int(ledger.fetch_value(SQL.erase_tenant, _build_history_params(ledger, [record]) | params))


def rewrite_texts(ledger: Ledger, redact: Callable[[str], str], search_terms: Sequence[str]) -> None:
    for qualified_column, condition in _TEXT_COLUMNS.items():
        names = dict(zip(("table", "column"), qualified_column.split("."), strict=True), condition=condition)
        texts = ledger.fetch_column(SQL.list_texts.format(**names), {"patterns": _build_like_patterns(search_terms)})
        if changes := {text: redacted for text in texts if (redacted := redact(text)) != text}:
            ledger.execute_statement(SQL.rewrite_texts.format(**names), {"changes": json.dumps(changes)})
    # A refused request stores its tenant ids unvalidated.
    for trigger, tenants in ledger.fetch_rows(SQL.list_refused_triggers):
        if (redacted_ids := list(map(redact, tenants))) != tenants:
            ledger.execute_statement(SQL.rewrite_refused_trigger, {"id": trigger, "tenants": redacted_ids})


def rewrite_profiles(
    ledger: Ledger, redact: Callable[[str], str], tenants: Sequence[str], search_terms: Sequence[str]
) -> None:
    """Redact the name and columns of `tenants`, and any tenant's or recipient's columns that contain a search term."""

    def redact_json(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: redact_json(item) for name, item in value.items()}
        if isinstance(value, list):
            return [redact_json(item) for item in value]
        return redact(value) if isinstance(value, str) else value

    for tenant, name, columns in ledger.fetch_rows(
        SQL.list_profiles, {"tenants": list(tenants), "patterns": _build_like_patterns(search_terms)}
    ):
        if (redacted := redact_json([name, columns])) != [name, columns]:
            ledger.execute_statement(
                SQL.rewrite_profile, {"tenant": tenant, "name": redacted[0], "columns": json.dumps(redacted[1])}
            )
    for tenant, report_type, address, columns in ledger.fetch_rows(
        SQL.list_recipient_columns, {"patterns": _build_like_patterns(search_terms)}
    ):
        key = {"tenant": tenant, "type": report_type, "address": address}
        ledger.execute_statement(SQL.rewrite_recipient_columns, key | {"columns": json.dumps(redact_json(columns))})


def count_before(ledger: Ledger, before: date) -> int:
    return int(ledger.fetch_value(SQL.count_before, {"before": before}))


def mark_pruned(ledger: Ledger, before: date) -> None:
    """Prevent planning of dates before `before`, and delete the older triggers and audit events."""
    ledger.execute_statement(SQL.mark_pruned, {"before": before})
    ledger.execute_statement(SQL.prune_audit_rows, {"before": before})


def prune_date_rows(ledger: Ledger, before: date) -> None:
    """Delete the verdicts, rechecks and overrides of the dates before `before` that have no report left."""
    ledger.execute_statement(SQL.prune_date_rows, {"before": before})


def prune_batch(ledger: Ledger, day: date, after: PruneBatch, size: int, reviews: bool) -> PruneBatch | None:
    params = {"day": day, "tenant": after.tenant_id, "type": after.report_type, "size": size, "reviews": reviews}
    return next((PruneBatch(*row) for row in ledger.fetch_rows(SQL.prune_batch, params)), None)


def _build_history_params(ledger: Ledger, records: Sequence[PersonalData]) -> dict[str, Any]:
    return {"dates": recovery_queries.list_dates(ledger), "tenants": list({record.tenant_id for record in records})}


def _build_like_patterns(search_terms: Sequence[str]) -> list[str]:
    return ["%" + re.sub(r"[\\%]", "_", term) + "%" for term in search_terms]
