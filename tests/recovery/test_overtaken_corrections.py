"""After `resend --corrected`, nobody is sent the content that it corrects."""

import pytest

from tests.approval.steps import apply_decision, count_stored, list_amounts, list_held, set_amount, write_invoice_type
from tests.engine.sending import deliver_due, plan_and_deliver, retry_deliveries
from tests.installation import DAY

KEY = f"t1:{DAY}:usage"


@pytest.fixture
def site(site):
    site.sql("create table invoice_line as select 't1' as tenant_id, 100 as amount")
    write_invoice_type(site)
    site.write_tenants({"tenant_id": "t1", "recipients": "a@x.example, b@x.example"})
    return site


def defer_recipient(site, name):
    site.relay.schedule_reply("rcpt", "450 4.2.0 Greylisted", to=f"{name}@x.example")


def approve_and_deliver(site):
    retry_deliveries(site)
    apply_decision(site, "approve")
    deliver_due(site)


@pytest.mark.parametrize("options", [(), ("--changed",)])
def test_a_waiting_recipient_gets_the_corrected_content_unmarked(site, daybook, options):
    defer_recipient(site, "b")
    plan_and_deliver(site)
    approve_and_deliver(site)
    set_amount(site, 200)

    daybook("resend", KEY, "--corrected", *options, "--reason", "Late orders", "--yes")
    approve_and_deliver(site)

    assert list_amounts(site) == [("a@x.example", 100), ("a@x.example", 200), ("b@x.example", 200)]
    marked = [item.recipient for item in site.relay.received if "[Corrected]" in item.message["Subject"]]
    assert marked == ["a@x.example"]
    assert site.list_deliveries("recipient, revision", "cause = 'superseded'") == [("b@x.example", 1)]


def test_a_correction_replaces_content_that_awaits_approval(site, daybook):
    plan_and_deliver(site)
    set_amount(site, 200)

    daybook("resend", KEY, "--corrected", "--reason", "Late orders", "--yes")
    approve_and_deliver(site)
    daybook("sweep")

    assert list_amounts(site) == [("a@x.example", 200), ("b@x.example", 200)] and count_stored(site) == 0


def test_repeating_a_correction_of_changed_reports_keeps_the_one_that_awaits_approval(site, daybook):
    plan_and_deliver(site)
    approve_and_deliver(site)
    set_amount(site, 200)

    for _ in range(2):
        daybook("resend", KEY, "--corrected", "--changed", "--reason", "Late orders", "--yes")
        deliver_due(site)

    assert [report.revision for report in list_held(site)] == [2]


def test_a_correction_shares_no_content_with_another_recipients_earlier_resend(site, daybook):
    plan_and_deliver(site)
    approve_and_deliver(site)
    daybook("resend", KEY, "--recipient", "b@x.example", "--reason", "Deleted", "--yes")
    defer_recipient(site, "b")
    approve_and_deliver(site)
    set_amount(site, 200)

    daybook("resend", KEY, "--corrected", "--recipient", "a@x.example", "--reason", "Late orders", "--yes")
    approve_and_deliver(site)

    assert [amount for to, amount in list_amounts(site) if to == "a@x.example"] == [100, 200]
