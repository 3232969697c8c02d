from datetime import timedelta

import pytest

from daybook.web.console import ConsoleUser
from tests.approval.steps import AMOUNT, KEY, apply_decision, list_amounts, list_held, set_amount, write_invoice_type
from tests.console.client import Console
from tests.engine.sending import deliver_due, plan_and_deliver, plan_dates
from tests.installation import DAY


@pytest.fixture
def console(site):
    return Console(lambda actor: site.open_context(actor, "console"))


def test_an_operator_reads_the_stored_content_and_approves_it(site, console):
    plan_and_deliver(site)
    set_amount(site, 51)
    queue = console.get("/approvals")
    assert "Amount 100 ▲ 100.0% vs. 50 Compared with 2026-03-09, from today's data." in queue.text

    page = console.get(queue.links["Open"])
    assert "100" in page.get_attribute_values("srcdoc")[0]
    download = console.http.get(page.links["items.csv"])
    assert "100" in download.text and download.headers["content-disposition"].startswith("attachment;")
    result = console.submit(console.get(page.links["Approve"]), reason="Checked.")
    deliver_due(site)

    assert "Approved: 2 deliveries." in result.text and "1 waiting" in result.text
    assert list_amounts(site) == [("a@x.example", 100), ("b@x.example", 100)]
    [(content_hash,)] = set(site.list_deliveries("content_hash", "state = 'sent'"))
    assert f"Approved Revision 1, content {content_hash}. By olivia" in console.get("/report", key=KEY).text


def test_the_layouts_own_comparison_is_shown(site, console):
    blocks = [{"numbers": "items", "columns": [{"name": "amount", "previous": "before"}]}]
    write_invoice_type(site, AMOUNT.replace("as amount", "as amount, 80 as before"), blocks=blocks)
    plan_and_deliver(site)

    assert "Amount 100 ▲ 25.0% vs. 80 in " in console.get("/approvals").text


def test_a_bulk_approval_is_refused_if_a_content_changed_since_its_preview(site, console):
    plan_and_deliver(site)
    confirmation = console.get("/decide", decision="approve", all="1")
    set_amount(site, 200)
    apply_decision(site, "rerender", tenants=("t1",))
    deliver_due(site)

    refreshed = console.submit(confirmation, status=409, reason="Checked.")

    assert len(list_held(site)) == 2
    assert "Approved: 3 deliveries." in console.submit(refreshed, reason="Checked again.").text


def test_a_viewer_sees_the_queue_without_contents(site, console):
    plan_and_deliver(site)
    held_id = list_held(site)[0].id.hex
    confirmation = console.get("/decide", decision="approve", pick=held_id)
    console.user = ConsoleUser("victor", may_act=False)

    queue = console.get("/approvals")

    assert "2 waiting" in queue.text and "Amount" not in queue.text
    for path in ("/approval", "/approval-file"):
        console.get(path, status=403, key=KEY, pick=held_id)
    console.submit(confirmation, status=403, reason="Checked.")


def test_the_last_periods_figures_come_from_the_archive_if_it_has_them(site, console, tmp_path):
    site.write_settings(archive={"url": f"file://{tmp_path}/archive"})
    plan_dates(site, DAY - timedelta(days=1))
    deliver_due(site)
    apply_decision(site, "approve")
    deliver_due(site)
    set_amount(site, 198)
    plan_and_deliver(site)

    assert "Amount 198 ▲ 100.0% vs. 99 Compared with 2026-03-09, as sent." in console.get("/approvals").text


def test_a_failed_check_is_listed_and_can_be_rejected(site, console):
    site.write_file("reports/usage/excess.sql", "select amount from invoice_line where tenant_id = :tenant_id")
    write_invoice_type(site, checks=["excess"])
    plan_and_deliver(site)

    queue = console.get(console.get("/report", key=KEY).links["Open in Approvals"])

    assert "1 waiting" in queue.text and "The check excess returned 1 row." in queue.text
    console.get(queue.links["Preview"])
    confirmation = console.get("/decide", decision="reject", pick=queue.get_attribute_values("value", name="pick"))
    assert "Rejected: 2 deliveries." in console.submit(confirmation, reason="Bad load.").text
    assert site.count_states() == {"skipped": 2, "retrying": 1}
