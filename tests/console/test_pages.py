import pytest

from daybook.config.connections import Connections
from daybook.engine.context import AppContext
from daybook.engine.sweep import expire_stale_deliveries
from daybook.settings import load_settings
from demo.service import find_free_port
from tests.console.client import Console, build_key, seed_mixed_states
from tests.engine.sending import deliver_due, plan_and_deliver, plan_dates
from tests.installation import DAY, get_past_date

LIST_PATHS = [
    "/",
    "/missing",
    "/problems",
    "/tenants",
    "/review",
    "/failed",
    "/buckets",
    "/pauses",
    "/suppressions",
    "/log",
]
# With this clock, yesterday's report is the latest that is due at any time of day.
MIDNIGHT_SETTINGS = {"send_at": "00:00"}


def test_an_empty_installation_says_what_to_do(console):
    assert "No tenants yet" in console.get("/").text
    for path in [*LIST_PATHS, "/plan", "/search?q=a", "/tenants?trouble=1"]:
        console.get(path)


def test_the_funnel_counts_against_what_was_expected(site, console):
    seed_mixed_states(site)
    site.write_tenants(5, {"tenant_id": "t6", "starts_on": DAY})
    text = console.get("/", date=DAY).text
    assert "Expected 6" in text
    assert "Run recorded 5 1 not in the ledger" in text
    assert "Reports accepted 1 5 not accepted" in text
    assert "2 in review 2 failed 1 not planned" in text
    assert "550 5.1.1 User unknown" in text


def test_the_overview_names_what_needs_attention(site, console):
    site.write_tenants(2, {"tenant_id": "bad", "timezone": "Europe/Berln"})
    site.relay.stop()
    plan_and_deliver(site)
    site.sql("update daybook.breaker set opened_at = now(), open_until = now(), reason = 'Down.' where name = 'relay'")
    console.submit(console.get("/pauses"), tenant="t1", reason="Wrong figures")
    text = console.get("/").text
    for expected in ("The relay is out Down.", "Sweep is silent", "“Wrong figures” by ", "Europe/Berln"):
        assert expected in text
    expire_stale_deliveries(site.open_context())
    assert "Sweep is" not in console.get("/").text
    console.paused_dags = {"daybook_sweep", "daybook_UTC_0700"}
    text = console.get("/", date=DAY).text
    assert "Sweep is off" in text
    assert "Only the sweep plans and sends the reports of daybook_UTC_0700" in text


def test_the_heat_map_shows_reports_with_and_without_a_row(site, console):
    site.write_settings(**MIDNIGHT_SETTINGS)
    site.write_report("extra")
    site.write_tenants(2)
    site.backdate_first_sync(2)
    site.relay.schedule_reply("rcpt", "550 5.1.1 User unknown", to="t2@x.example")
    plan_dates(site, get_past_date(1), types=("usage",))
    deliver_due(site)
    plan_dates(site, get_past_date(1), types=("extra",))
    deliver_due(site)
    page = console.get("/tenants", to=get_past_date(0))
    assert {
        build_key("t1", get_past_date(0), "extra"): "not_due",
        build_key("t1", get_past_date(1), "extra"): "sent",
        build_key("t2", get_past_date(1), "usage"): "failed",
        build_key("t1", get_past_date(2), "extra"): "missing",
        build_key("t1", get_past_date(5), "extra"): "uncovered",
    }.items() <= page.get_cell_states().items()
    assert f"{get_past_date(1)}, extra: Sent, usage: Failed" in page.get_attribute_values("aria-label")
    assert console.get("/tenant", id="t2").get_cell_states()[build_key("t2", get_past_date(1), "extra")] == "sent"


def test_tenants_with_problems_are_found_beyond_the_first_page(site, console):
    site.write_settings(**MIDNIGHT_SETTINGS)
    site.write_tenants(60, "x-failed", "x-missing", {"tenant_id": "x-bad", "timezone": "Mars"})
    site.backdate_first_sync(1)
    site.relay.schedule_reply("rcpt", "550 5.1.1 User unknown", to="x-failed@x.example")
    plan_dates(site, get_past_date(1), tenants=(*(f"t{n + 1}" for n in range(60)), "x-failed"))
    deliver_due(site)

    def list_tenant_ids(page):
        return [
            href.removeprefix("/tenant?id=")
            for href in page.get_attribute_values("href")
            if href.startswith("/tenant?")
        ]

    first = console.get("/tenants")
    second = console.get(first.links["Next"])
    assert (len(list_tenant_ids(first)), len({*list_tenant_ids(first), *list_tenant_ids(second)})) == (50, 63)
    assert "Next" not in second.links
    assert list_tenant_ids(console.get("/tenants", trouble=1)) == ["x-bad", "x-failed", "x-missing"]


def test_long_lists_are_paged_without_loss(site, console):
    site.write_tenants(60)
    plan_dates(site)
    site.sql("update daybook.delivery set state = 'failed', reason = 'Refused.'")
    for path in ("/failed", f"/missing?date={DAY}", "/search?q=x.example"):
        first = console.get(path)
        pages = [first, console.get(first.links["Next"])]
        assert sum(page.text.count("@x.example") for page in pages) == 60
        assert all(any(f" t{n + 1}@" in page.text for page in pages) for n in range(60))


def test_search_leads_to_a_tenant_an_address_or_a_key(site, console):
    site.write_tenants({"tenant_id": "a", "name": "Lakeside 100%", "recipients": "Head@Lake.example"}, "b")
    plan_and_deliver(site)
    for search_text in ("LAKES", "0%", "lake.ex"):
        page = console.get("/search", q=search_text)
        assert "Lakeside 100%" in page.links
        assert "B" not in page.links
    assert "The relay accepted it" in console.get("/search", q=" head@lake.EXAMPLE ").text
    assert "Timeline" in console.get("/search", q=build_key("a")).text
    assert "Nothing was found" in console.get("/search", q="_").text


def test_a_report_and_its_bucket_link_to_their_airflow_run(site, console):
    site.write_settings(**MIDNIGHT_SETTINGS)
    site.write_tenants(1, {"tenant_id": "far", "timezone": "Asia/Kathmandu"})
    site.backdate_first_sync(3)
    site.sql(
        "insert into daybook.trigger (source, run, actor, bucket, first_date, last_date)"
        " values ('schedule', 'daybook_UTC_0000/scheduled__00:00+00:00', 'airflow', 'daybook_UTC_0000', %s, %s)",
        [get_past_date(1)] * 2,
    )
    plan_dates(site)
    site.sql("update daybook.report set trigger_id = 1")
    link = "/flow/dags/daybook_UTC_0000/runs/scheduled__00%3A00%2B00%3A00"
    assert console.get("/report", key=build_key("t1")).links["Airflow run"] == link
    buckets = console.get("/buckets")
    assert buckets.links["Airflow run"] == link
    assert "Asia/Kathmandu" in buckets.text
    assert f"{get_past_date(-1)} 00:00 UTC" in buckets.text


def test_a_preview_uses_the_frozen_window_and_sends_nothing(site, console):
    site.write_report(
        "usage", items="select :tenant_id as tenant, extract(epoch from :window_start)::bigint::text as opens"
    )
    site.write_tenants(1)
    plan_dates(site)
    site.write_tenants({"tenant_id": "t1", "timezone": "Asia/Tokyo"})
    (site.home / "tenants.csv").unlink()
    [(window_start,)] = site.list_deliveries("window_start", f"report_date = '{DAY}'")
    page = console.get("/preview", key=build_key("t1"))
    assert page.get_attribute_values("sandbox") == [""]
    assert f"{window_start.timestamp():.0f}" in page.get_attribute_values("srcdoc")[0]
    assert "items.csv" in page.text
    console.get("/preview", key=build_key("t1", "2026-01-05"))
    assert not site.relay.received


def test_a_preview_that_fails_says_why(site, console):
    site.write_report("usage", items="select nonsense, :tenant_id")
    site.write_report("week", schedule="weekly")
    site.write_tenants(1)
    assert "nonsense" in console.get("/preview", status=409, key=build_key("t1")).text
    assert "has no report for" in console.get("/preview", status=400, key=build_key("t1", DAY, "week")).text


def test_tenant_text_is_escaped(site, console):
    tenant, name = "<b>a&b=\"c'/#?", "<marquee>{{ 7 * 7 }}"
    site.write_tenants({"tenant_id": tenant, "name": name, "recipients": "a@x.example"})
    site.relay.schedule_reply("rcpt", "550 5.1.1 <marquee>")
    plan_and_deliver(site)
    console.submit(console.get("/pauses"), tenant=tenant, reason=name)
    pages = [console.get(path) for path in [*LIST_PATHS, "/recipient?address=a@x.example"]]
    pages += [console.get(path, key=build_key(tenant), action="replay") for path in ("/report", "/preview", "/act")]
    pages.append(console.get(console.get("/search", q="<marquee>").links[name]))
    assert name in pages[-1].text
    assert not [page.response.url for page in pages if "<marquee" in page.response.text or "<b>a" in page.response.text]


def test_a_bad_request_gets_a_page_that_names_the_cause(site, console):
    site.write_tenants(1)
    for path, cause in {
        "/report?key=nonsense": "is not a key",
        "/report?key=t1:9999-12-31:usage": "is not a date",
        f"/report?key={build_key('nobody')}": "no tenant",
        f"/report?key={build_key('t1', DAY, 'usag')}": "Did you mean usage?",
        f"/preview?key={build_key('t1', DAY, '../usage')}": "no report type",
        "/tenant?id=a%00": "NUL",
        "/tenants?to=soon": "is not a date",
        "/failed?skip=-1": "whole number",
        "/recipient?address=nobody": "nobody",
        "/act?action=explode": "no action",
        "/act?action=drop&pick=7": "token",
    }.items():
        assert cause in console.get(path, status=400).text
    assert "no such page" in console.get("/nowhere", status=404).text


@pytest.mark.parametrize("fault", ["daybook migrate", "cannot be reached", "daybook_ledger", "daybook.yaml"])
def test_a_broken_installation_gets_a_page_that_names_the_cause(tmp_path, database, monkeypatch, fault):
    (tmp_path / "daybook.yaml").write_text("sendr: x" if fault == "daybook.yaml" else "sender: a@x.example")
    uris = {"daybook migrate": database.uri, "cannot be reached": f"postgres://127.0.0.1:{find_free_port()}/ledger"}
    monkeypatch.delenv("AIRFLOW_CONN_DAYBOOK_LEDGER", raising=False)
    if fault in uris:
        monkeypatch.setenv("AIRFLOW_CONN_DAYBOOK_LEDGER", uris[fault])
    console = Console(lambda actor: AppContext(tmp_path, load_settings(tmp_path), Connections(), actor, "console"))
    assert fault in console.get("/", status=503).text
