"""Only approved content is sent, and it is sent as it was approved."""

import pytest

from daybook.core.decisions import DecisionChangedError
from daybook.core.filters import DeliveryFilter
from daybook.engine.actions import apply_recovery
from daybook.engine.recovery.erasure import forget_tenant
from daybook.engine.recovery.pause_control import create_pause, lift_pause
from daybook.engine.recovery.restore import flag_restore_gap
from daybook.engine.sweep import expire_stale_deliveries
from daybook.engine.sync import sync_ledger
from tests.approval.steps import (
    AMOUNT,
    apply_decision,
    count_stored,
    list_amounts,
    list_held,
    preview_decision,
    set_amount,
    set_expiry,
    write_invoice_type,
)
from tests.engine.sending import deliver_due, plan_and_deliver, plan_dates, retry_deliveries
from tests.installation import DAY

T1 = {"tenants": ("t1",)}
SENT_TO_T1 = [("a@x.example", 100), ("b@x.example", 100)]


def recover_t1(site, operation):
    with site.open_context() as context:
        return apply_recovery(context, operation, [DeliveryFilter(DAY, DAY, ("t1",))], "Asked for.")


def run_with_context(site, function, **arguments):
    with site.open_context() as context:
        return function(context, **arguments)


def test_a_report_waits_without_an_attempt_and_is_sent_as_it_was_approved(site):
    plan_and_deliver(site)
    assert site.list_deliveries("state, cause, attempts, next_attempt_at") == [("queued", "approval", 0, None)] * 3
    set_amount(site, 200)
    run_with_context(site, expire_stale_deliveries)
    assert not retry_deliveries(site).states

    [approved] = apply_decision(site, "approve", **T1).reports
    deliver_due(site)

    assert list_amounts(site) == SENT_TO_T1
    assert site.list_deliveries("content_hash", "state = 'sent'") == [(approved.content_hash,)] * 2
    assert [report.tenant_id for report in list_held(site)] == ["t2"] and count_stored(site) == 1
    assert site.sql("select actor, note, detail from daybook.event where kind = 'approved'") == [
        ("olivia", "Checked.", f"Revision 1, content {approved.content_hash}.")
    ]


def test_a_rejected_report_is_skipped_and_a_resend_needs_its_own_approval(site):
    plan_and_deliver(site)

    apply_decision(site, "reject", **T1)

    skipped = ("skipped", "rejected", "Rejected by olivia: Checked.")
    assert site.list_deliveries("state, cause, reason", "tenant_id = 't1'") == [skipped] * 2 and count_stored(site) == 1
    assert recover_t1(site, "replay").change_count == 0
    set_amount(site, 200)
    recover_t1(site, "resend")
    deliver_due(site)
    assert [report.revision for report in list_held(site, **T1)] == [2] and not site.relay.received


def test_the_approval_of_one_revision_does_not_cover_the_next(site):
    plan_and_deliver(site)
    apply_decision(site, "approve", **T1)
    deliver_due(site)

    recover_t1(site, "resend")
    deliver_due(site)

    assert list_amounts(site) == SENT_TO_T1 and [report.revision for report in list_held(site, **T1)] == [2]


def test_a_rerender_invalidates_the_preview_of_the_earlier_content(site):
    plan_and_deliver(site)
    preview = preview_decision(site, "approve", **T1)
    set_amount(site, 200)

    apply_decision(site, "rerender", **T1)
    deliver_due(site)

    with pytest.raises(DecisionChangedError):
        apply_decision(site, "approve", preview.digest, **T1)
    assert not apply_decision(site, "approve", held_ids=(preview.reports[0].id,)).reports
    apply_decision(site, "approve", preview_decision(site, "approve", **T1).digest, **T1)
    deliver_due(site)
    assert list_amounts(site) == [("a@x.example", 200), ("b@x.example", 200)]


@pytest.mark.parametrize(("amount", "expected"), [(100, [("c@x.example", 100)]), (200, [])])
def test_a_later_recipient_needs_an_approval_only_for_other_content(site, amount, expected):
    plan_and_deliver(site)
    apply_decision(site, "approve", **T1)
    deliver_due(site)
    set_amount(site, amount)
    site.write_tenants({"tenant_id": "t1", "recipients": "a@x.example, b@x.example, c@x.example"}, "t2")

    recover_t1(site, "replay")
    deliver_due(site)

    assert list_amounts(site) == SENT_TO_T1 + expected and len(list_held(site, **T1)) == 1 - len(expected)


def test_each_variant_is_approved_by_itself_and_a_new_one_waits(site):
    write_invoice_type(site, AMOUNT.replace("- 10", "- 10 + :recipient.extra::int"), recipients="people.csv")
    header = "tenant_id,recipient,extra\n"
    site.write_file("reports/usage/people.csv", header + "t1,a@x.example,1\nt1,b@x.example,1\nt1,c@x.example,2\n")
    run_with_context(site, sync_ledger)
    plan_dates(site, **T1)
    deliver_due(site)

    assert apply_decision(site, "approve", recipient="b@x.example").change_count == 2
    site.write_file("reports/usage/people.csv", header + "t1,a@x.example,1\nt1,b@x.example,3\nt1,c@x.example,2\n")
    run_with_context(site, sync_ledger)
    deliver_due(site)

    assert list_amounts(site) == [("a@x.example", 101)]
    assert [report.recipient for report in list_held(site)] == ["b@x.example", "c@x.example"]


@pytest.mark.parametrize(("synced", "on_worker"), [("required", "none"), ("none", "required")])
def test_the_ledger_or_the_workers_file_can_require_approval(site, synced, on_worker):
    write_invoice_type(site, approval=synced)
    run_with_context(site, sync_ledger)
    plan_dates(site)
    write_invoice_type(site, approval=on_worker)

    deliver_due(site)

    assert not site.relay.received and len(list_held(site)) == 2


def test_adding_the_key_holds_the_recipients_who_still_wait(site):
    write_invoice_type(site, approval="none")
    run_with_context(site, sync_ledger)
    site.relay.schedule_reply("rcpt", "450 4.2.0 Greylisted", to="b@x.example")
    plan_dates(site, **T1)
    deliver_due(site)
    write_invoice_type(site)
    run_with_context(site, sync_ledger)
    set_amount(site, 200)

    retry_deliveries(site)

    assert list_amounts(site) == SENT_TO_T1[:1]
    apply_decision(site, "approve", **T1)
    deliver_due(site)
    assert list_amounts(site) == SENT_TO_T1


def test_removing_the_key_releases_nothing_that_awaits_approval(site):
    plan_and_deliver(site)
    write_invoice_type(site, approval="none")
    run_with_context(site, sync_ledger)

    apply_decision(site, "rerender", **T1)
    run_with_context(site, expire_stale_deliveries)
    deliver_due(site)

    assert not site.relay.received and len(list_held(site)) == 2


def test_an_approval_starts_catch_up_again(site):
    plan_and_deliver(site)
    set_expiry(site, -1)

    apply_decision(site, "approve", **T1)
    run_with_context(site, expire_stale_deliveries)
    deliver_due(site)

    assert list_amounts(site) == SENT_TO_T1 and site.count_states() == {"sent": 2, "expired": 1}


def test_an_expired_report_loses_its_content_and_a_replay_asks_again(site):
    plan_and_deliver(site)
    set_expiry(site, -1)
    run_with_context(site, expire_stale_deliveries)

    effect = apply_decision(site, "approve", **T1)

    assert count_stored(site) == 0 and not effect.reports
    assert f"1 report that expired before a decision, such as t1:{DAY}:usage" in effect.list_notes()[0]
    recover_t1(site, "replay")
    deliver_due(site)
    assert len(list_held(site)) == 1 and not site.relay.received


def test_an_approval_during_a_pause_keeps_its_content(site):
    plan_and_deliver(site)
    run_with_context(site, create_pause, tenant="t1", reason="Audit.")
    run_with_context(site, expire_stale_deliveries)
    deliver_due(site)

    assert apply_decision(site, "approve", **T1).blocked_count == 2
    deliver_due(site)
    assert not site.relay.received
    set_amount(site, 200)
    run_with_context(site, lift_pause, tenant="t1")
    deliver_due(site)

    assert list_amounts(site) == SENT_TO_T1


def test_a_restored_report_that_is_resent_awaits_approval_again(site):
    plan_and_deliver(site)
    site.sql("select daybook.hold_restored()")
    run_with_context(site, flag_restore_gap)
    assert not list_held(site)

    recover_t1(site, "resolve_resend")
    run_with_context(site, lift_pause)
    deliver_due(site)

    assert not site.relay.received and len(list_held(site, **T1)) == 1


def test_forgetting_a_tenant_deletes_its_content_and_approvals(site):
    plan_and_deliver(site)
    site.write_tenants("t2")

    run_with_context(site, forget_tenant, tenant="t1")

    assert site.sql("select tenant_id from daybook.approval") == [("t2",)] and count_stored(site) == 1


@pytest.mark.parametrize(("decision", "expected_state"), [("approve", "sent"), ("reject", "skipped")])
def test_a_decision_covers_a_destination_that_was_paused_during_the_render(site, tmp_path, decision, expected_state):
    url = f"file://{tmp_path}/exports/{{{{ tenant.id }}}}/{{{{ report_date }}}}"
    site.write_settings(destinations={"exports": {"type": "storage", "url": url}})
    write_invoice_type(site, destinations=["email", "exports"])
    run_with_context(site, sync_ledger)
    run_with_context(site, create_pause, destination="exports", reason="Maintenance.")
    plan_dates(site, **T1)
    deliver_due(site)
    set_amount(site, 200)

    assert apply_decision(site, decision, **T1).change_count == 3
    run_with_context(site, lift_pause, destination="exports")
    deliver_due(site)

    assert site.count_states() == {expected_state: 3}
    exported_amounts = [path.read_text("utf-8-sig").split()[1] for path in tmp_path.glob("exports/**/*.csv")]
    assert exported_amounts == ["100"] * (decision == "approve")


def test_an_override_covers_only_the_failure_that_was_shown_and_not_the_approval(site):
    site.write_file("reports/usage/excess.sql", "select amount from invoice_line where tenant_id = :tenant_id")
    write_invoice_type(site, checks=["excess"])
    plan_dates(site, **T1)
    deliver_due(site)
    apply_decision(site, "approve", **T1)
    site.sql("insert into invoice_line values ('t1', 5)")

    deliver_due(site)

    assert [(report.subject, report.reason) for report in list_held(site)] == [
        ("check", "The check excess returned 2 rows.")
    ]
    site.sql("delete from invoice_line where amount = 5")
    apply_decision(site, "rerender", **T1)
    deliver_due(site)
    assert [report.subject for report in list_held(site)] == ["content"] and not site.relay.received
