"""`recheck_after`: compares each report with the source once, and records what has changed. It mails nothing."""

import time
from datetime import timedelta

from daybook.core.filters import DeliveryFilter
from daybook.engine.context import AppContext
from daybook.engine.drift import iter_comparisons
from daybook.ledger import drift_queries
from daybook.ledger.drift_queries import Recheck, RecheckFinding

# No further page starts after this time. The next sweep continues.
_MAX_SECONDS_PER_TYPE = 60


def recheck_type(context: AppContext, report_type: str, delay: timedelta) -> None:
    """A source outage raises Unreachable, and a later sweep compares the same reports."""
    deadline, started_at = time.monotonic() + _MAX_SECONDS_PER_TYPE, context.ledger.get_current_time()
    while time.monotonic() < deadline:
        if not (recheck := drift_queries.claim_recheck(context.ledger, report_type, delay, started_at)):
            return
        unchecked = drift_queries.list_unchecked_tenants(context.ledger, report_type, recheck)
        due = [(tenant_id, ended_at) for tenant_id, ended_at in unchecked if ended_at <= recheck.due_through]
        findings = _compare_reports(context, report_type, recheck, [tenant_id for tenant_id, _ in due])
        if due and len(due) == len(unchecked):
            # The date may have a further page.
            checked_through, next_at = due[-1][1], started_at
        else:
            # A delivery that has not ended yet cannot be due before `delay` from now.
            first_ended_at = unchecked[len(due)][1] if unchecked else recheck.due_through + delay
            checked_through, next_at = max(recheck.checked_through, recheck.due_through), first_ended_at + delay
        recheck = recheck._replace(checked_through=checked_through)
        drift_queries.record_recheck(context.ledger, report_type, recheck, next_at, findings, context.run)


def _compare_reports(
    context: AppContext, report_type: str, recheck: Recheck, tenants: list[str]
) -> list[RecheckFinding]:
    if not tenants:
        return []
    findings: dict[str, RecheckFinding] = {}
    selection = DeliveryFilter(recheck.report_date, recheck.report_date, tuple(tenants), (report_type,))
    for comparison in iter_comparisons(context, selection):
        tenant_id, outcome = comparison.key.tenant_id, comparison.outcome
        if comparison.current:
            verb = "sent" if outcome.was_sent else "skipped"
            detail = f"The data has changed since revision {outcome.revision} was {verb}."
            findings[tenant_id] = RecheckFinding(tenant_id, "changed", detail)
        elif comparison.problem:
            detail = f"It could not be compared with the source. {comparison.problem}"
            findings.setdefault(tenant_id, RecheckFinding(tenant_id, "not_compared", detail))
    return list(findings.values())
