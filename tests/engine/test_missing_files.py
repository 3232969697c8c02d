"""A file that a deploy lost holds its report type until it is restored, or its removal is confirmed."""

import pytest

from tests.engine.sending import deliver_due, plan_dates, retry_deliveries
from tests.installation import DAY

FILES = {
    "refunds.sql": "select :tenant_id || '-refund' as refund",
    "ready.sql": "select true",
    "report.py": "def datasets(report):\n    return {'notes': [{'note': 'from-python'}]}\n",
    "email.html.j2": "<p>Own template</p>",
}


def deploy_file(site, name):
    if name in FILES:
        site.write_file(f"reports/usage/{name}", FILES[name])
    site.write_tenants(1)
    return site.home / "reports/usage" / name


@pytest.mark.parametrize("name", [*FILES, "items.sql", "report.yaml"])
def test_a_missing_file_holds_its_type_until_it_is_restored(site, name):
    site.write_report("other")
    path = deploy_file(site, name)
    content = path.read_bytes()
    path.unlink()

    result = site.run_day(status=1)

    assert f"reports/usage no longer has {name}, so its reports wait" in result.stderr
    assert site.list_deliveries("report_type, state, attempts") == [("other", "sent", 1), ("usage", "queued", 0)]
    path.write_bytes(content)
    site.run_command("sweep")
    assert site.list_deliveries("state, attempts", f"report_date = '{DAY}'") == [("sent", 1)] * 2


def test_a_truncated_definition_is_missing_and_its_keys_are_kept(site):
    site.write_report("usage", tenants=["t1"], approval="required")
    site.write_tenants(2)
    site.write_file("reports/usage/report.yaml", "")

    assert "reports/usage no longer has report.yaml" in site.run_day(status=1).stderr

    assert site.list_deliveries("tenant_id, state, cause") == [("t1", "queued", "held")]
    assert site.sql("select approval from daybook.report_type") == [(True,)]


@pytest.mark.parametrize("new_name", ["_refunds.sql", "returns.sql"])
def test_a_renamed_file_is_not_missing(site, new_name):
    path = deploy_file(site, "refunds.sql")
    path.rename(path.with_name(new_name))

    site.run_day()

    assert site.count_states() == {"sent": 1}


def test_a_disabled_file_can_be_deleted_after_a_sync(site):
    path = deploy_file(site, "refunds.sql")
    path = path.rename(path.with_name("_refunds.sql"))
    site.run_command("sync")
    path.unlink()

    site.run_command("sync")


def test_sync_yes_confirms_a_removal_and_releases_the_reports(site):
    deploy_file(site, "refunds.sql").unlink()
    site.run_day(status=1)
    site.run_command("sync", status=1)

    site.run_command("sync", "--yes")
    site.run_day()

    assert site.count_states() == {"sent": 1}


def test_a_type_that_nobody_gets_may_lose_files(site):
    site.write_report("usage", tenants=[])
    deploy_file(site, "refunds.sql").unlink()

    site.run_command("sync")


def test_a_worker_whose_checkout_lacks_a_file_spends_no_attempt(site):
    path = deploy_file(site, "refunds.sql")
    plan_dates(site)
    path.unlink()

    deliver_due(site)

    assert site.list_deliveries("state, attempts, reason") == [
        ("retrying", 0, "This worker's reports/usage lacks refunds.sql.")
    ]


@pytest.mark.parametrize(("name", "content"), [("items.sql", ""), ("report.yaml", "title: [")])
def test_a_type_with_a_truncated_file_spends_no_attempt(site, name, content):
    site.write_settings(delivery={"attempts": 1})
    deploy_file(site, name).write_text(content)

    assert f"reports/usage/{name}" in site.run_day(status=1).stderr

    assert site.list_deliveries("state, cause, attempts") == [("retrying", "error", 0)]
    site.write_report("usage")
    retry_deliveries(site)
    assert site.count_states() == {"sent": 1}
