"""`checks`, `send_if` and `skip_if_empty` against a real source, ledger and relay."""

from contextlib import closing

import pytest

from daybook.core.keys import Key
from daybook.engine.inspection.explain import explain_report
from daybook.engine.monitoring.alerts import raise_alerts
from daybook.engine.verify import verify_plan
from daybook.reports.model import CheckFailed, ReportRejected
from tests.console.client import Console
from tests.engine.sending import deliver_due, plan_and_deliver, plan_dates, retry_deliveries
from tests.installation import DAY, ITEMS
from tests.reports.fetchers import create_postgres_fetcher
from tests.reports.homes import build_report_request, make_builder

DUPLICATES = "select invoice from duplicate where tenant_id = :tenant_id"


def create_duplicates(database):
    database.execute("create table duplicate (tenant_id text, invoice text)")
    database.execute("insert into duplicate values ('t1', 'INV-[b]1'), ('t1', 'INV-2')")


@pytest.fixture
def checked_site(site):
    create_duplicates(site.database)
    site.write_report("usage", checks=["duplicates"])
    site.write_file("reports/usage/duplicates.sql", DUPLICATES)
    site.write_tenants(2)
    return site


def test_failed_check_holds_its_report_until_the_data_is_corrected(checked_site):
    site, reason = checked_site, "The check duplicates returned 2 rows."
    site.write_settings(delivery={"attempts": 1})
    plan = plan_dates(site)
    deliver_due(site)
    assert retry_deliveries(site).list_problems()
    assert site.list_deliveries("state, cause, attempts, reason") == [
        ("retrying", "check_failed", 0, reason),
        ("sent", None, 1, None),
    ]
    context = site.open_context()
    assert reason in verify_plan(context, plan).problems[0]
    explanation = explain_report(context, Key("t1", DAY, "usage"))
    assert explanation.summary == reason
    assert f"daybook approve t1:{DAY}:usage" in explanation.next_step
    [alert] = raise_alerts(context, lambda _: None)
    assert (alert.kind, reason in alert.text, "INV" in alert.text) == ("check_failed", True, False)
    retry_deliveries(site)
    assert raise_alerts(context, lambda _: None) == []

    site.sql("delete from duplicate")
    retry_deliveries(site)
    assert site.count_states() == {"sent": 2}


def test_approve_overrides_a_failed_check(checked_site):
    checked_site.run_day(status=1)
    checked_site.run_command("approve", f"t1:{DAY}:usage", "--reason", "known duplicates")
    deliver_due(checked_site)
    assert checked_site.count_states() == {"sent": 2}


def test_console_preview_shows_the_rows_of_a_failed_check_as_text(checked_site):
    checked_site.sql("insert into duplicate values ('t1', '<i>INV-3</i>')")
    console = Console(lambda actor: checked_site.open_context(actor, "console"))
    page = console.get("/preview", key=f"t1:{DAY}:usage")
    assert "Held. The check duplicates returned 3 rows." in page.text
    assert "<i>INV-3</i>" in page.text
    [email] = page.get_attribute_values("srcdoc")
    assert ("t1-item" in email, "INV-" in email) == (True, False)


def test_send_if_and_skip_if_empty_record_their_causes(site):
    site.write_report(
        "usage",
        "select 120 as refunds, :tenant_id as name",
        send_if="items[0].refunds > tenant.threshold",
        skip_if_empty="exceptions",
    )
    site.write_file("reports/usage/exceptions.sql", "select 1 as code where :tenant_id <> 't3'")
    thresholds = {"t1": "99", "t2": "1000", "t3": "99", "t4": "1,000"}
    site.write_tenants(*({"tenant_id": name, "threshold": value} for name, value in thresholds.items()))
    plan_and_deliver(site)
    assert site.list_deliveries("state, cause") == [
        ("sent", None),
        ("skipped", "send_if"),
        ("skipped", "empty"),
        ("retrying", "error"),
    ]


def test_preview_shows_a_held_report_that_is_not_ready(checked_site, tmp_path):
    checked_site.write_file("reports/usage/ready.sql", "select false")
    output = checked_site.run_command("preview", "usage", "--date", DAY, "--out", tmp_path / "out").stdout
    assert "Not ready" in output
    assert "Held. The check duplicates returned 2 rows." in output
    assert "INV-[b]1" in output
    files = {path.name: path.read_text() for path in (tmp_path / "out").iterdir()}
    assert "t1-item" in files["email.txt"]
    assert not any("INV-" in text or "uplicates" in text for text in files.values())


def test_check_command_warns_of_a_failed_check(checked_site):
    output = checked_site.run_command("check", "usage").stdout
    assert "warning: The check duplicates returned 2 rows. The report would be held. (tenant t1" in output
    assert "uses dataset duplicates" not in output


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"email.html.j2": "{% for rows in datasets %}{% for row in rows %}{{ row[0] }}{% endfor %}{% endfor %}"},
        {"report.py": "def datasets(report):\n    return {'duplicates': [], 'copy': [{'n': str(report.rows)}]}"},
    ],
)
def test_overridden_check_leaves_no_trace_in_the_content(tmp_path, database, files):
    create_duplicates(database)
    definition = "title: Usage\nchecks: [duplicates]\nattachments: [items.csv]"
    files = files | {"report.yaml": definition, "items.sql": ITEMS, "duplicates.sql": DUPLICATES}
    builder, settings = make_builder(tmp_path, files)
    requests = [build_report_request("t1")]
    with closing(create_postgres_fetcher(lambda: database.conninfo, settings)) as fetcher:
        [held] = builder.build_reports(fetcher, requests)
        [overridden] = builder.build_reports(fetcher, requests, is_check_overridden=lambda *_: True)
        database.execute("delete from duplicate")
        [passed] = builder.build_reports(fetcher, requests)
    assert isinstance(held.result, CheckFailed)
    assert overridden.result == passed.result
    assert "uplicates" not in passed.result.html + str(passed.result.row_counts)


def test_check_without_a_tenant_filter_is_rejected_after_a_fetch_without_checks(tmp_path, database):
    create_duplicates(database)
    files = {"report.yaml": "title: x\nchecks: [leak]", "items.sql": ITEMS}
    builder, settings = make_builder(tmp_path, files | {"leak.sql": "select invoice from duplicate"})
    requests = [build_report_request("t2")]
    with closing(create_postgres_fetcher(lambda: database.conninfo, settings)) as fetcher:
        [(_, datasets)] = builder.fetch_shown_datasets(fetcher, requests)
        [report] = builder.build_reports(fetcher, requests)
    assert list(datasets) == ["items"]
    assert isinstance(report.result, ReportRejected)
