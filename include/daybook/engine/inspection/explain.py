"""One report's history and the next step, or the same for an address."""

from dataclasses import dataclass, replace

from daybook.core.destinations import format_address
from daybook.core.filters import DeliveryFilter, PlanFilter
from daybook.core.keys import Key
from daybook.engine.calendar import Calendar
from daybook.engine.context import AppContext
from daybook.engine.inspection import advice
from daybook.engine.inspection.advice import Advice
from daybook.engine.inspection.next_step import NextStep
from daybook.engine.inspection.status import validate_plan_filter
from daybook.engine.validation import parse_stored_address, validate_filter
from daybook.ledger import history_queries, suppression_queries, watermark_queries
from daybook.ledger.history_queries import DeliveryRecord, EventRecord, Listing, ReportRecord, Totals
from daybook.ledger.suppression_queries import Suppression
from daybook.ledger.watermark_queries import ReportWatermark

_MAX_REPORTS = 50
_DEFAULT_REPORTS = 10


@dataclass(frozen=True)
class Explanation:
    """`state`, `summary` and `next_step` are those of the delivery that most needs attention.

    Without one, `state` is `missing` (due, and no row), `not_due` or `not_expected`. `evidence` is that delivery's too.
    `deliveries` and `timeline` may be truncated: `totals.deliveries` and `event_count` count all.
    `watermarks` are those that the report type depends on, at their current values.
    """

    key: Key
    state: str
    summary: str
    next_step: NextStep
    report: ReportRecord | None
    deliveries: list[DeliveryRecord]
    timeline: list[EventRecord]
    evidence: str | None
    totals: Totals
    event_count: int
    warnings: list[str]
    watermarks: list[ReportWatermark]


@dataclass(frozen=True)
class AddressExplanation:
    """`reports` is newest first. `more` is True if `reports` or `listings` is truncated."""

    address: str
    listings: list[Listing]
    suppressions: list[Suppression]
    reports: list[Explanation]
    more: bool


def get_display_state(subject: Explanation | DeliveryRecord) -> str:
    """Return `bounced` for a message that the relay accepted and then returned, else the state."""
    return "bounced" if subject.evidence == "bounced" else subject.state


def explain_report(
    context: AppContext,
    key: Key,
    recipient: str | None = None,
    *,
    limit: int | None = None,
    offset: int = 0,
    event_limit: int | None = None,
) -> Explanation:
    """`limit` and `offset` page the deliveries, the most urgent first. `event_limit` keeps the latest events."""
    ledger = context.ledger
    with ledger.begin_transaction():
        address = validate_filter(context, DeliveryFilter.build_from_key(key, recipient)).recipient
        report = history_queries.get_report(ledger, key)
        totals = history_queries.fetch_totals(ledger, key, address)
        deliveries = history_queries.fetch_deliveries(ledger, key, address, limit, offset)
        most_urgent = next(iter(history_queries.fetch_deliveries(ledger, key, address, 1, latest_first=True)), None)
        timeline = history_queries.fetch_events(ledger, key, address, event_limit)
        is_truncated = len(timeline) == event_limit
        event_count = history_queries.count_events(ledger, key, address) if is_truncated else len(timeline)
        watermarks = watermark_queries.list_report_watermarks(ledger, key, report.window_end) if report else []
        report_advice = _get_advice(context, key, address, report, most_urgent)
        if report and most_urgent:
            report_advice = advice.get_watermark_advice(context, key, report, most_urgent, watermarks) or report_advice
    if report:
        planned_event = EventRecord(
            report.planned_at,
            "planned",
            cause=report.planned_by,
            run=report.run,
            actor=report.actor,
            note=report.reason,
        )
        timeline.insert(0, planned_event)
        event_count += 1
    if most_urgent and totals.has_several_recipients:
        report_advice = report_advice._replace(
            summary=f"{format_address(most_urgent.recipient)}: {report_advice.summary}"
        )
    warnings = [
        f"The recipients of revision {revision} did not all get the same content: it was rendered again "
        "for some of them, after the data or the layout had changed. A correction gives them all the same figures."
        for revision in totals.differing_revisions
    ]
    evidence = most_urgent.evidence if most_urgent else None
    return Explanation(
        key, *report_advice, report, deliveries, timeline, evidence, totals, event_count, warnings, watermarks
    )


def explain_address(context: AppContext, recipient: str, plan_filter: PlanFilter | None = None) -> AddressExplanation:
    """Explain the reports of the tenants that list or listed `recipient`. Without dates, only the latest ones."""
    plan_filter, address = plan_filter or PlanFilter(), parse_stored_address(recipient)
    with context.ledger.begin_transaction():
        scope = validate_plan_filter(context, plan_filter)
        listings = history_queries.list_address_listings(context.ledger, address, scope.tenants, _MAX_REPORTS + 1)
        limit = _MAX_REPORTS if scope.first else _DEFAULT_REPORTS
        keys = _list_keys(context, scope, listings, limit + 1) if listings else []
        reports = [explain_report(context, key, address) for key in keys[:limit]]
        suppressions = suppression_queries.list_suppressions(context.ledger, address)
    is_truncated = len(keys) > limit or len(listings) > _MAX_REPORTS
    return AddressExplanation(address, listings[:_MAX_REPORTS], suppressions, reports, is_truncated)


def _list_keys(context: AppContext, scope: DeliveryFilter, listings: list[Listing], limit: int) -> list[Key]:
    """Return the keys that have a ledger row or are on the calendar, newest first."""
    tenant_ids = tuple(listing.tenant_id for listing in listings)
    keys = set(history_queries.list_newest_keys(context.ledger, replace(scope, tenants=tenant_ids), limit))
    for listing in listings:
        types = scope.types or tuple(listing.types)
        plan_filter = PlanFilter(scope.first, scope.last, (listing.tenant_id,), types)
        if scope.first:
            keys |= {Key(listing.tenant_id, day, name) for day in plan_filter.list_dates()[-limit:] for name in types}
        else:
            entries = Calendar(context, plan_filter).get_entries(None)
            keys |= {Key(listing.tenant_id, entry.report_date, entry.report_type) for entry in entries}
    return sorted(keys, key=lambda key: (-key.report_date.toordinal(), key))


def _get_advice(
    context: AppContext, key: Key, address: str | None, report: ReportRecord | None, delivery: DeliveryRecord | None
) -> Advice:
    if delivery:
        return advice.get_delivery_advice(context, key, delivery)
    if address and (exclusion := advice.get_excluded_address_advice(context, key, address)):
        return exclusion
    if report is None:
        return advice.get_unplanned_advice(context, key)
    if address:
        return advice.get_new_recipient_advice(key, address)
    return Advice("skipped", "The tenant had no recipients when the report was planned.")
