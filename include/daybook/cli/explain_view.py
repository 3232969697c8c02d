"""Terminal output of `explain`."""

from rich.text import Text

from daybook.cli.terminal_output import format_scope, print_line, print_table, style_state
from daybook.core.destinations import format_address
from daybook.core.formatting import format_timestamp
from daybook.core.recipient import format_recipient_values
from daybook.engine.inspection.explain import AddressExplanation, Explanation, get_display_state
from daybook.engine.inspection.watermark_status import describe_report_watermark
from daybook.ledger.history_queries import DeliveryRecord, EventRecord


def print_explanation(explanation: Explanation) -> None:
    _print_summary(explanation)
    if report := explanation.report:
        start, end = format_timestamp(report.window_start), format_timestamp(report.window_end)
        print_line(f"Window: {start} to {end} ({report.timezone})")
        print_line(f"Due: {format_timestamp(report.due_at)}")
    for watermark in explanation.watermarks:
        progress = "reached" if watermark.is_reached else "not reached"
        print_line(f"Watermark: {watermark.name} {describe_report_watermark(watermark)} ({progress})")
    print_table(
        ["To", "State", "Attempts", "Details"],
        (
            [_format_recipient(row), style_state(get_display_state(row)), row.attempts, _format_details(row)]
            for row in explanation.deliveries
        ),
    )
    if hidden_count := explanation.totals.deliveries - len(explanation.deliveries):
        print_line(f"{hidden_count:,} more deliveries are not shown. Use --recipient, raise --limit, or use --json.")
    print_table(
        ["When", "What", "Details"],
        ([event.at, style_state(event.kind), _format_event(event)] for event in explanation.timeline),
    )
    if hidden_count := explanation.event_count - len(explanation.timeline):
        print_line(f"{hidden_count:,} earlier events are not shown.")
    print_line()
    print_line(Text("Next step: ", "bold"), explanation.next_step)


def print_address_explanation(explanation: AddressExplanation) -> None:
    if not explanation.listings:
        print_line(f"No tenant lists {explanation.address}, and the ledger knows of none that did.")
        print_line(
            Text("Next step: ", "bold"), "Check its spelling in the tenant list. If it is new, run: daybook sync"
        )
    for listing in explanation.listings:
        if listing.removed_at:
            removed_at = format_timestamp(listing.removed_at)
            print_line(f"{explanation.address} was a recipient of {listing.tenant_id} until {removed_at}.")
        else:
            types = ", ".join(listing.types) or "nothing"
            print_line(f"{explanation.address} is a recipient of {listing.tenant_id}, which gets {types}.")
    for suppression in explanation.suppressions:
        scope = format_scope(suppression.tenant_id, suppression.report_type)
        print_line(
            f"Suppressed for {scope} since {format_timestamp(suppression.at)}. {suppression.reason}", style="yellow"
        )
    for report in explanation.reports:
        print_line()
        _print_summary(report)
        print_line(f"Next step: {report.next_step}")
    if explanation.more:
        print_line()
        print_line("There are more. Choose with --date, --tenant or --report.")


def _print_summary(explanation: Explanation) -> None:
    print_line(str(explanation.key), "  ", style_state(get_display_state(explanation)), style="bold")
    print_line(explanation.summary)
    for warning in explanation.warnings:
        print_line(warning, style="yellow")


def _format_recipient(subject: DeliveryRecord | EventRecord) -> str:
    labels = [f"revision {subject.revision}"] * ((subject.revision or 1) > 1) + ["correction"] * subject.corrected
    address = format_address(subject.recipient or "")
    return f"{address} ({', '.join(labels)})" if labels else address


def _format_details(delivery: DeliveryRecord) -> str:
    evidence = delivery.evidence and f"Evidence: {delivery.evidence}."
    values = format_recipient_values(delivery.locale, delivery.columns)
    return " ".join(filter(None, [delivery.reason or delivery.reply, evidence, values and f"({values})"]))


def _format_event(event: EventRecord) -> str:
    parts = [
        event.recipient and f"{_format_recipient(event)}:",
        event.detail,
        event.actor and f"By {event.actor}" + (f": {event.note}" if event.note else "."),
        event.run and f"Run: {event.run}",
    ]
    return " ".join(filter(None, parts))
