"""`daybook diff`, `resend --changed` and `recheck_after`."""

import json
from datetime import timedelta

import pytest

from daybook.core.filters import DeliveryFilter
from daybook.engine.actions import apply_recovery
from daybook.engine.inspection.diff import compute_diff
from daybook.engine.monitoring.alerts import raise_alerts
from daybook.ledger import drift_queries
from tests.engine.sending import deliver_due, plan_and_deliver
from tests.installation import DAY, get_past_date

ORDERS = "select id, amount from orders where tenant = :tenant_id"
TOTALS = "select coalesce(sum(amount), 0) as total from orders where tenant = :tenant_id"
BLOCKS = [{"numbers": "totals"}, {"table": "items"}]


@pytest.fixture
def shop(site):
    site.sql("create table orders (id int, tenant text, store text, amount numeric)")
    site.sql("insert into orders select n, 't' || n, 'north', 100 * n from generate_series(1, 3) n")
    site.write_report("usage", ORDERS, blocks=BLOCKS)
    site.write_file("reports/usage/totals.sql", TOTALS)
    site.write_tenants(3)
    return site


def add_order(shop, tenant, store="north"):
    shop.sql("insert into orders values (9, %s, %s, 50)", [tenant, store])


def get_diff(shop):
    return compute_diff(shop.open_context(), DeliveryFilter(DAY, DAY), 100)


def correct_changed(shop, *args):
    received_count = len(shop.relay.received)
    result = shop.run_command("resend", "--corrected", "--changed", "--date", DAY, "--reason", "late", "--yes", *args)
    shop.run_command("sweep")
    return result, sorted(received.recipient for received in shop.relay.received[received_count:])


def test_diff_gives_the_old_and_new_figures_and_only_changed_reports_are_corrected(shop, tmp_path):
    shop.write_settings(archive={"url": f"file://{tmp_path}/archive"})
    shop.run_day()
    assert shop.run_command("diff", "--date", DAY).stdout == "0 reports changed, 3 unchanged.\n"
    add_order(shop, "t2")

    assert shop.run_command("diff", "--date", DAY, status=1).stdout.splitlines()[:4] == [
        f"t2:{DAY}:usage has changed (revision 1).",
        "  Total: 200 → 250",
        "  Rows of items: 1 → 2",
        "1 report changed, 2 unchanged.",
    ]
    assert correct_changed(shop)[1] == ["t2@x.example"]
    assert b"Subject: [Corrected]" in shop.relay.received[-1].raw
    assert get_diff(shop).unchanged_count == 3
    result, recipients = correct_changed(shop)
    assert "Nothing was queued" in result.stdout and recipients == []


def test_without_an_archive_diff_gives_the_new_figures(shop):
    shop.run_day()
    add_order(shop, "t1")

    [report] = json.loads(shop.run_command("diff", f"t1:{DAY}:usage", "--json", status=1).stdout)["changed"]

    assert report["key"] == f"t1:{DAY}:usage" and "archive" in report["note"]
    assert report["figures"][0] == {"label": "Total", "old": None, "new": "150"}


def test_a_new_layout_or_row_order_is_no_change(shop, monkeypatch):
    add_order(shop, "t1")
    shop.run_day()
    shop.write_report("usage", f"{ORDERS} order by id desc", title="Another title")
    monkeypatch.setattr(drift_queries, "_PAGE_SIZE", 2)

    diff = get_diff(shop)

    assert (diff.changed, diff.not_compared, diff.unchanged_count) == ([], [], 3)


@pytest.mark.parametrize("rule", [{"skip_if_empty": "items"}, {"send_if": "totals[0].total > 0"}])
def test_a_skipped_report_has_changed_once_it_would_be_sent(shop, rule):
    shop.sql("delete from orders where tenant <> 't1'")
    shop.write_report("usage", ORDERS, blocks=BLOCKS, **rule)
    shop.run_day()
    add_order(shop, "t3")

    diff = get_diff(shop)

    assert [report.key.tenant_id for report in diff.changed] == ["t3"] and diff.unchanged_count == 2
    assert correct_changed(shop)[1] == ["t3@x.example"]


def test_a_skipped_correction_leaves_its_report_changed_and_a_failed_check_hides_no_change(shop):
    shop.write_report("usage", ORDERS, blocks=BLOCKS, send_if="totals[0].total > 150", checks=["late"])
    shop.write_file("reports/usage/late.sql", "select id from orders where tenant = :tenant_id and id = 9")
    plan_and_deliver(shop)
    shop.sql("update orders set amount = 0 where tenant = 't2'")
    apply_recovery(shop.open_context(), "correct", [DeliveryFilter(DAY, DAY, ("t2",))], "Refunded.")
    deliver_due(shop)
    assert shop.list_deliveries("revision, cause", "tenant_id = 't2'") == [(1, None), (2, "send_if")]
    shop.sql("insert into orders values (9, 't1', 'north', 500)")

    diff = get_diff(shop)

    assert sorted((report.key.tenant_id, report.revision) for report in diff.changed) == [("t1", 1), ("t2", 1)]
    assert (diff.not_compared, diff.unchanged_count) == ([], 1)


def test_only_the_recipients_of_a_changed_variant_are_corrected(shop):
    shop.write_report("usage", f"{ORDERS} and store = :recipient.store", recipients="managers.csv")
    shop.write_file("reports/usage/totals.sql", f"{TOTALS} and store = :recipient.store")
    managers = "tenant_id,recipient,store\nt1,n@x.example,north\nt1,s@x.example,south\nt1,w@x.example,west\n"
    managers += "t2,t2@x.example,north\nt3,t3@x.example,north\n"
    shop.write_file("reports/usage/managers.csv", managers)
    shop.write_tenants("t1", "t2", "t3")
    shop.run_day("--tenant", "t1")
    add_order(shop, "t1", "south")

    assert [report.variant for report in get_diff(shop).changed] == [{"store": "south"}]
    assert correct_changed(shop)[1] == ["s@x.example"]

    shop.write_file("reports/usage/managers.csv", managers.replace("west", "east"))
    shop.run_command("sync")
    diff = get_diff(shop)
    assert diff.changed == [] and "No recipient has the columns" in diff.not_compared[0].reason


def test_a_report_that_cannot_be_compared_is_never_counted_as_unchanged(shop):
    shop.run_day()
    shop.sql("update daybook.delivery set data_hash = null where tenant_id = 't1'")
    shop.write_report("usage", ORDERS.replace("amount", "amount / (id - 2) as amount", 1), blocks=BLOCKS)

    result = shop.run_command("diff", "--date", DAY, status=1)

    assert f"t1:{DAY}:usage was not compared. The ledger has no data hash" in result.stdout
    assert f"t2:{DAY}:usage was not compared." in result.stdout
    assert "1 report changed, 0 unchanged, 2 not compared." in result.stdout


@pytest.mark.parametrize(
    ("args", "message"), [((), "Name a key or give --date"), ((f"t1:{DAY}:usage",), "has not been sent")]
)
def test_diff_refuses_a_selection_without_sent_reports(shop, args, message):
    assert message in shop.run_command("diff", *args, status=2).stderr


def advance_time(shop, **duration):
    age = [timedelta(**duration)] * 2
    shop.sql("update daybook.delivery set changed_at = changed_at - %s, sent_at = sent_at - %s", age)
    shop.sql("update daybook.recheck set checked_through = checked_through - %s, next_at = next_at - %s", age)


def sweep_and_alert(shop, status=0):
    shop.run_command("sweep", status=status)
    return [alert for alert in raise_alerts(shop.open_context(), lambda _: None) if alert.kind == "recheck"]


def test_recheck_after_alerts_once_and_mails_nothing(shop):
    report_date = get_past_date(3)
    shop.write_report("usage", ORDERS, blocks=BLOCKS, recheck_after="2d")
    shop.run_command("run", "--date", report_date)
    add_order(shop, "t2")
    assert sweep_and_alert(shop) == []
    advance_time(shop, hours=47)
    assert sweep_and_alert(shop) == []

    advance_time(shop, hours=2)
    [alert] = sweep_and_alert(shop)

    assert f"t2:{report_date}:usage" in alert.text and "250" not in alert.text
    assert "The data has changed since revision 1" in shop.run_command("explain", f"t2:{report_date}:usage").stdout
    add_order(shop, "t1")
    advance_time(shop, days=3)
    assert sweep_and_alert(shop) == []
    assert len(shop.relay.received) == 3


def test_a_recheck_during_a_source_outage_is_repeated(shop):
    shop.write_report("usage", ORDERS, blocks=BLOCKS, recheck_after="1h")
    shop.run_command("run", "--date", get_past_date(3))
    shop.run_command("sweep")
    add_order(shop, "t2")
    advance_time(shop, hours=2)
    source_uri = shop.env["AIRFLOW_CONN_DAYBOOK_SOURCE"]
    shop.env["AIRFLOW_CONN_DAYBOOK_SOURCE"] = source_uri.replace(shop.database.name, "absent")
    assert sweep_and_alert(shop, status=1) == []

    shop.env["AIRFLOW_CONN_DAYBOOK_SOURCE"] = source_uri
    advance_time(shop, minutes=16)

    assert len(sweep_and_alert(shop)) == 1
