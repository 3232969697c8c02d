"""The runbook as rules: maps a report's state to a summary and a next step."""

import shlex
from typing import NamedTuple

from daybook.core.addresses import normalize_address
from daybook.core.destinations import EMAIL, get_destination
from daybook.core.filters import PlanFilter
from daybook.core.formatting import format_resume_command, format_timestamp
from daybook.core.keys import Key
from daybook.engine.calendar import Calendar
from daybook.engine.context import AppContext
from daybook.engine.eligibility import explain_eligibility
from daybook.engine.inspection.next_step import ActionName, Command, NextStep
from daybook.engine.inspection.watermark_status import describe_report_wait, format_set_command
from daybook.engine.recovery.suppression import format_unsuppress_command
from daybook.ledger import history_queries, pause_queries, suppression_queries, watermark_queries
from daybook.ledger.history_queries import DeliveryRecord, ReportRecord
from daybook.ledger.pause_queries import Pause
from daybook.ledger.suppression_queries import Suppression
from daybook.ledger.watermark_queries import ReportWatermark

_NO_ACTION = NextStep("Nothing needs doing.")
_SYNC_COMMAND = Command("sync", "daybook sync")


class Advice(NamedTuple):
    """`state` is a delivery's, or `missing` (due, and no row), `not_due` or `not_expected`."""

    state: str
    summary: str
    next_step: NextStep = _NO_ACTION


def get_delivery_advice(context: AppContext, key: Key, delivery: DeliveryRecord) -> Advice:
    """`delivery` is the recipient's latest revision. The step depends on today's list, suppressions and pauses."""
    match delivery.state, delivery.cause:
        case "sent", _:
            return _get_sent_advice(context, key, delivery)
        case "review", _ if delivery.destination != EMAIL:
            step = NextStep(
                f"Check whether the destination {delivery.destination} has the report, then ",
                _build_command("resolve", key, delivery.recipient, "--sent|--resend|--drop"),
            )
        case "review", _:
            step = NextStep(
                f"Look for {delivery.token} in the relay's log, or ",
                Command("reconcile", "daybook reconcile FILE"),
                ". Without evidence, ",
                _build_command("resolve", key, delivery.recipient, "--sent|--resend|--drop"),
            )
        case "failed", _:
            retry = _build_retry_step(context, key, delivery, "replay", "Fix the cause, then ")
            step = NextStep(*retry.parts, ". Otherwise, ", _build_command("dismiss", key, delivery.recipient))
        case "expired", _:
            step = _build_retry_step(context, key, delivery, "replay", "If it is still needed, ")
        case "skipped", "forgotten":
            step = _NO_ACTION
        case "skipped", "send_if":
            condition = f"{_NO_ACTION} If the data or send_if has changed since, "
            step = _build_retry_step(context, key, delivery, "resend", condition)
        case "skipped", cause:
            action: ActionName = "resend" if cause in ("empty", "dropped", "rejected", "redirected") else "replay"
            step = _build_retry_step(context, key, delivery, action, f"{_NO_ACTION} To send it after all, ")
        case "claimed" | "sending", _:
            step = NextStep("Wait. If the worker has died, the next sweep takes it back once its lease ends.")
            return Advice(delivery.state, f"A worker of {delivery.run} has it now.", step)
        case _:
            step = _get_waiting_step(context, key, delivery)
    return Advice(delivery.state, delivery.reason or "", step)


def get_watermark_advice(
    context: AppContext, key: Key, report: ReportRecord, delivery: DeliveryRecord, watermarks: list[ReportWatermark]
) -> Advice | None:
    """Return None unless a watermark is what `delivery` waits for, or waited for until it expired."""
    ledger = context.ledger
    pending = [watermark for watermark in watermarks if not watermark.is_reached]
    if not pending or report.due_at > ledger.get_current_time():
        return None
    command = Command("watermark", format_set_command(pending[0].name, report.window_end, key.tenant_id))
    if delivery.state == "expired":
        retry = _build_retry_step(context, key, delivery, "replay", "If it is still needed, ")
        step = NextStep(*retry.parts, f". It then waits for the watermark {pending[0].name}.")
        return Advice(delivery.state, delivery.reason or "", step)
    if not watermark_queries.is_delivery_waiting(ledger, delivery.token):
        return None
    step = NextStep("Check the job that sets the watermark. If the data is complete, ", command)
    return Advice(delivery.state, describe_report_wait(pending, report.window_end), step)


def get_excluded_address_advice(context: AppContext, key: Key, address: str) -> Advice | None:
    """Return why `address` would not get the report even if it were planned now."""
    if (destination := get_destination(address)) != EMAIL:
        if destination in history_queries.get_subscription(context.ledger, key).destinations:
            return None
        return Advice("not_expected", f"{key.report_type} does not list the destination {destination}.")
    listings = history_queries.list_address_listings(context.ledger, address, (key.tenant_id,), 1)
    if not listings or listings[0].removed_at:
        predicate = "is no longer" if listings else "is not"
        step = NextStep("If they should get it, add them to the tenant list and ", _SYNC_COMMAND)
        return Advice("not_expected", f"{address} {predicate} a recipient of {key.tenant_id}.", step)
    if suppression := _find_suppression(context, key, address):
        step = NextStep("If they ask for it, ", _build_unsuppress_command(suppression))
        return Advice("not_expected", f"{address} is suppressed. {suppression.reason}", step)
    return None


def get_new_recipient_advice(key: Key, address: str) -> Advice:
    if (destination := get_destination(address)) != EMAIL:
        summary = f"The destination {destination} was not listed when the report was planned."
        return Advice("not_expected", summary, NextStep("To send it there, ", _build_command("replay", key, address)))
    step = NextStep("To send it to them, ", _build_command("replay", key, address))
    return Advice("not_expected", f"{address} was not a recipient when the report was planned.", step)


def get_unplanned_advice(context: AppContext, key: Key) -> Advice:
    tenant_id, report_date, report_type = key
    diagnosis = explain_eligibility(context, key)
    line = f"daybook run --date {report_date} --tenant {shlex.quote(tenant_id)} --report {report_type}"
    plan = Command("plan", line, label="plan it")
    if diagnosis.pause:
        step = NextStep(_build_resume_command(context, diagnosis.pause), ", then ", plan)
        return Advice("missing", diagnosis.message, step)
    match diagnosis.code:
        case "eligible" if diagnosis.automatic:
            return Advice("missing", f"{diagnosis.message} {_describe_missed_run(context, key)}", NextStep(plan))
        case "eligible":
            summary = "It was never planned: it fell due before Daybook knew of it, and no backlog is sent unasked."
            return Advice("missing", summary, NextStep(plan))
        case "bad_row" | "broken_type":
            return Advice("missing", diagnosis.message, NextStep("Fix that, then ", _SYNC_COMMAND, ", then ", plan))
        case "not_due":
            return Advice("not_due", diagnosis.message)
        case "not_subscribed":
            step = NextStep(f"If it should, see its reports column, and tenants in reports/{report_type}/report.yaml.")
        case "before_start":
            step = NextStep("To send it, give the tenant an earlier starts_on and ", _SYNC_COMMAND, ", then ", plan)
        case _:
            step = _NO_ACTION
    return Advice("not_expected", diagnosis.message, step)


def _describe_missed_run(context: AppContext, key: Key) -> str:
    calendar = Calendar(context, PlanFilter(tenants=(key.tenant_id,), types=(key.report_type,)))
    entry = calendar.get_entries(key.report_date)[0]
    if pause := history_queries.find_lifted_pause(context.ledger, key, entry.due_at):
        lifted_at = format_timestamp(pause.lifted_at)
        return f"A pause by {pause.actor} was in force when it fell due, until {lifted_at}: {pause.reason}"
    return f"The scheduler may be down, or the DAG {entry.bucket} and the sweep paused."


def _get_sent_advice(context: AppContext, key: Key, delivery: DeliveryRecord) -> Advice:
    if delivery.destination != EMAIL and delivery.cause != "resolved":
        return Advice("sent", f"The destination {delivery.destination} accepted it.")
    accepted = f"The relay accepted it as {delivery.relay_id}" if delivery.relay_id else "The relay accepted it"
    match delivery.evidence:
        case "bounced":
            step = _build_retry_step(context, key, delivery, "resend", "If the address works again, ")
            return Advice("sent", f"{accepted}, and then it bounced.", step)
        case "complained":
            return Advice("sent", f"{accepted}, and the recipient marked it as spam.")
        case "delivered":
            step = NextStep(f"{_NO_ACTION} If they cannot find it, have them look in spam and quarantine.")
            return Advice("sent", f"{accepted}, and the recipient's server took it.", step)
        case None if delivery.cause == "resolved":
            return Advice("sent", delivery.reply or "")
    message_id = delivery.relay_id or delivery.token
    step = NextStep(f"{_NO_ACTION} If it has not arrived, look for {message_id} in the relay's log.")
    return Advice("sent", f"{accepted}.", step)


def _build_retry_step(
    context: AppContext, key: Key, delivery: DeliveryRecord, action: ActionName, condition: str
) -> NextStep:
    """Return `action`, preceded by whichever of its prerequisites are unmet now."""
    address, retry = normalize_address(delivery.recipient), _build_command(action, key, delivery.recipient)
    subscription = history_queries.get_subscription(context.ledger, key)
    if not (subscription.listed and subscription.subscribed):
        restore = f"{key.tenant_id} no longer gets {key.report_type}. If it should, correct the tenant list and "
        return NextStep(restore, _SYNC_COMMAND, ", then ", retry)
    if delivery.destination not in subscription.destinations:
        relist = f"{key.report_type} no longer lists the destination {delivery.destination}. If it should, add it and "
        return NextStep(relist, _SYNC_COMMAND, ", then ", retry)
    if delivery.destination != EMAIL:
        return NextStep(condition, retry)
    listings = history_queries.list_address_listings(context.ledger, address, (key.tenant_id,), 1)
    if not listings or listings[0].removed_at:
        if history_queries.has_new_recipient(context.ledger, key):
            replay = _build_command("replay", key)
            return NextStep("The address is no longer listed. To send the report to the new recipients, ", replay)
        relist = "The address is no longer listed. If it should get the report, list it again and "
        return NextStep(relist, _SYNC_COMMAND, ", then ", retry)
    if suppression := _find_suppression(context, key, address):
        if suppression.cause != "bounced":
            condition = f"The recipient has {suppression.cause}. Only if they ask for the report, "
        return NextStep(condition, _build_unsuppress_command(suppression), ", then ", retry)
    return NextStep(condition, retry)


def _get_waiting_step(context: AppContext, key: Key, delivery: DeliveryRecord) -> NextStep:
    for pause in pause_queries.list_pauses(context.ledger):
        if pause.is_applicable(key.tenant_id, key.report_type, delivery.destination) and not pause.drain:
            return NextStep(_build_resume_command(context, pause))
    if delivery.cause == "held":
        return NextStep("Fix that, then ", _SYNC_COMMAND)
    if delivery.cause in ("check_failed", "anomaly", "approval"):
        return _build_decision_step(key, delivery.cause)
    next_attempt_at = delivery.next_attempt_at
    if next_attempt_at and next_attempt_at > context.ledger.get_current_time():
        return NextStep(f"Wait. The first sweep after {format_timestamp(next_attempt_at)} tries it.")
    return NextStep("Wait for the next sweep, or ", Command("sweep", "daybook sweep"))


def _build_decision_step(key: Key, cause: str) -> NextStep:
    tenant_id, report_date, report_type = key
    approve = _build_command("approve", key)
    if cause == "approval":
        return NextStep("To send it, ", approve, ". Otherwise, ", _build_command("reject", key))
    line = f"daybook preview {report_type} --tenant {shlex.quote(tenant_id)} --date {report_date}"
    if cause == "anomaly":
        approve = Command("approve", f"daybook approve --date {report_date} --report {report_type} --reason TEXT")
    return NextStep(
        "To see the rows, " if cause == "check_failed" else "To see the figures, ",
        Command("preview", line),
        ". Once the data is corrected, a sweep sends it. To send it as it is, ",
        approve,
    )


def _find_suppression(context: AppContext, key: Key, address: str) -> Suppression | None:
    """A withdrawal of consent takes precedence over a bounce."""
    suppressions = suppression_queries.list_suppressions(context.ledger, address)
    applicable = [row for row in suppressions if row.is_applicable(key.tenant_id, key.report_type)]
    return min(applicable, key=lambda row: row.cause == "bounced") if applicable else None


def _build_command(action: ActionName, key: Key, recipient: str | None = None, *options: str) -> Command:
    selection = ["--recipient", recipient] if recipient else []
    if recipient and (destination := get_destination(recipient)) != EMAIL:
        selection = ["--destination", destination]
    arguments = shlex.join([str(key), *selection])
    return Command(action, " ".join(["daybook", action, arguments, *options, "--reason TEXT"]), recipient)


def _build_unsuppress_command(suppression: Suppression) -> Command:
    address, tenant_id, report_type = suppression.address, suppression.tenant_id, suppression.report_type
    line = format_unsuppress_command(address, suppression.cause, tenant_id, report_type)
    return Command("unsuppress", line, address, tenant_id, report_type, suppression.cause)


def _build_resume_command(context: AppContext, pause: Pause) -> Command:
    if pause.tenant_id is pause.report_type is pause.destination is None and pause_queries.get_restored_from(
        context.ledger
    ):
        return Command("restored", "daybook restored")
    scope = pause.tenant_id, pause.report_type
    return Command(
        "resume", format_resume_command(*scope, pause.destination), None, *scope, destination=pause.destination
    )
