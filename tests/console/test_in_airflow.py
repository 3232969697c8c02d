"""The plugin in a real API server, under a base-URL prefix, and in Chromium inside Airflow's UI."""

import re
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from daybook.web.api import create_api
from demo.airflow_client import AirflowClient
from tests.console.client import Console, build_key, seed_mixed_states
from tests.installation import DAY, Installation
from tests.relay import TestRelay as Relay

pytestmark = pytest.mark.xdist_group("console")

PROJECT = Path(__file__).parents[2]
QUERY = {"key": build_key("t1"), "id": "t1", "address": "t1@x.example", "q": "t", "action": "drop", "reason": "Testing"}
OPERATOR_PATHS = {"/preview", "/act", "/plan", "/approval", "/approval-file", "/decide", "/sent", "/sent/file"}
PUBLIC_PATHS = {"/api/docs", "/api/openapi.json"}


@pytest.fixture(scope="module")
def deployment(open_airflow, open_database, cli, tmp_path_factory):
    home = tmp_path_factory.mktemp("include")
    with (
        open_database() as database,
        Relay() as relay,
        Installation(home, database, relay, cli) as site,
        open_airflow(PROJECT, {"DAYBOOK_HOME": str(home)}, components=()) as airflow,
    ):
        url = airflow.env["AIRFLOW__API__BASE_URL"] = f"{airflow.url}/flow"
        airflow.run_cli("dags", "reserialize")
        airflow.start("api-server")
        seed_mixed_states(site)
        admin, viewer = (
            AirflowClient(url, user, airflow.password, airflow.raise_if_exited) for user in ("admin", "viewer")
        )
        database_url = httpx.URL(database.uri)
        for name in ("daybook_ledger", "daybook_source"):
            fields = {
                "host": database_url.host,
                "port": database_url.port,
                "login": database_url.username,
                "password": database_url.password,
            }
            admin.post("/connections", connection_id=name, conn_type="postgres", schema=database.name, **fields)
        yield SimpleNamespace(site=site, url=url, admin=admin, viewer=viewer, password=airflow.password)


@pytest.fixture(scope="module")
def airflow_page(deployment):
    """Airflow's UI after its own login form."""
    with sync_playwright() as playwright:
        arguments = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=arguments)
        page = browser.new_context().new_page()
        page.context.set_default_timeout(90_000)
        page.goto(f"{deployment.url}/")
        submit_login(page, deployment)
        page.get_by_role("link", name="Daybook", exact=True).click()
        yield page


def submit_login(page, deployment):
    page.locator("[name=username]").fill("admin")
    page.locator("[name=password]").fill(deployment.password)
    page.keyboard.press("Enter")


@pytest.fixture
def frame(airflow_page):
    frame = airflow_page.frame_locator("iframe[title=Daybook]")
    frame.get_by_role("link", name="Overview", exact=True).click()
    frame.get_by_role("heading", name="Today").wait_for()
    return frame


def search_report(frame, search_text):
    frame.get_by_role("searchbox").fill(search_text)
    frame.get_by_role("searchbox").press("Enter")
    frame.get_by_role("heading", name="Timeline").wait_for()


def list_routes(app):
    app_routes = [(method, route.path) for route in app.routes for method in route.methods]
    assert app_routes
    return app_routes


def fetch_statuses(http, prefix, app):
    def fetch_status(method, path):
        fields = {"params": QUERY} if method == "GET" else {"data": QUERY}
        url = prefix + re.sub(r"\{.*?\}", "ses", path)
        return http.request(method, url, headers={"Sec-Fetch-Site": "same-origin"}, **fields).status_code

    return {(method, path): fetch_status(method, path) for method, path in list_routes(app)}


def test_every_route_requires_credentials(deployment):
    with httpx.Client(base_url=deployment.url, trust_env=False, timeout=60) as anonymous_client:
        assert set(fetch_statuses(anonymous_client, "/daybook-console", Console(None).http.app).values()) == {401}
        for http in (anonymous_client, deployment.viewer.http):
            for (_, path), status in fetch_statuses(http, "/daybook", create_api(None)).items():
                assert status == (200 if path in PUBLIC_PATHS else 404 if "{link}" in path else 401), path
        assert anonymous_client.get("/daybook-console/", headers={"Cookie": "_token=forged"}).status_code in (401, 403)


def test_a_viewer_can_read_but_not_act_or_preview(deployment):
    event_count = deployment.site.sql("select count(*) from daybook.event")
    for (method, path), status in fetch_statuses(
        deployment.viewer.http, "/daybook-console", Console(None).http.app
    ).items():
        assert status == (403 if method != "GET" or path in OPERATOR_PATHS else 200), path
    assert deployment.site.sql("select count(*) from daybook.event") == event_count


def test_a_bad_settings_file_breaks_only_daybooks_pages(deployment):
    deployment.site.write_file("daybook.yaml", "sendr: x")
    try:
        assert deployment.admin.http.get("/daybook-console/").status_code == 503
    finally:
        deployment.site.write_settings()
    assert "Sweep is off" in deployment.admin.http.get("/daybook-console/").text


def test_loading_the_plugin_builds_no_web_app(tmp_path):
    code = "import sys, daybook.airflow.web_apps; print([m for m in sys.modules if m.startswith('daybook.')])"
    env = {"AIRFLOW_HOME": str(tmp_path)}
    process = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, check=True)
    assert process.stdout.splitlines()[-1] == "['daybook.airflow', 'daybook.airflow.web_apps']"


def test_reviews_are_resolved_inside_airflows_frame(deployment, frame):
    frame.get_by_role("link", name="Review").click()
    frame.get_by_label("Tick this page").check()
    frame.get_by_role("button", name="Mark as sent").click()
    frame.get_by_label("Reason").fill("Both are in the log")
    frame.get_by_role("button", name="Mark as sent").click()
    expect(frame.get_by_role("status")).to_have_text("Marked as sent: 2 deliveries.", timeout=60_000)
    assert deployment.site.sql("select distinct actor from daybook.event where note = 'Both are in the log'") == [
        ("admin",)
    ]


def test_every_page_follows_airflows_mode_and_loads_nothing_else(deployment, airflow_page, frame):
    requested, errors = [], []
    airflow_page.on("request", lambda request: request.frame.parent_frame and requested.append(request.resource_type))
    airflow_page.on(
        "console", lambda message: "Content Security Policy" in message.text and errors.append(message.text)
    )
    colours = set()
    for mode in ("Dark", "Light"):
        airflow_page.get_by_role("button", name="User").click()
        airflow_page.get_by_text("Appearance").click()
        airflow_page.get_by_text(f"{mode} Mode").click()
        expect(frame.locator("html")).to_have_css("color-scheme", mode.lower(), timeout=60_000)
        colours.add(frame.locator("body").evaluate("body => getComputedStyle(body).backgroundColor"))
    for tab in frame.locator("nav a").all():
        tab.click()
        expect(tab).to_have_attribute("aria-current", "page", timeout=60_000)
    assert len(colours) == 2
    assert (set(requested), errors) == ({"document"}, [])


def test_a_preview_runs_no_script(deployment, frame):
    script = "<p>Static</p><script>document.querySelector('p').textContent = 'Ran'</script>"
    deployment.site.write_file("reports/usage/email.html.j2", script)
    search_report(frame, build_key("t5"))
    frame.get_by_role("link", name="Preview").click()
    mail = frame.frame_locator("iframe")
    expect(mail.locator("p")).to_have_text("Static", timeout=60_000)
    assert mail.locator("script").count() == 1
    assert mail.locator("p").evaluate("() => origin") == "null"


def test_a_link_to_a_run_leaves_the_frame_and_back_returns(deployment, airflow_page, frame):
    run = deployment.admin.trigger_dag("daybook_sweep")["dag_run_id"]
    deployment.site.sql("update daybook.trigger set run = %s", [f"daybook_sweep/{run}"])
    search_report(frame, build_key("t5"))
    frame.get_by_role("link", name="Airflow run").first.click()
    airflow_page.wait_for_url(f"{deployment.url}/dags/daybook_sweep/runs/*")
    airflow_page.get_by_role("heading", name=run).wait_for()
    airflow_page.go_back()
    frame.get_by_role("heading", name=f"usage of {DAY}").wait_for()


@pytest.mark.parametrize("entry_point", ["airflow", "console"])
def test_a_deep_link_survives_the_login(deployment, airflow_page, frame, entry_point):
    text = "a&b=c, 100% é+#!"
    frame.get_by_role("searchbox").fill(text)
    frame.get_by_role("searchbox").press("Enter")
    frame.get_by_role("heading", name=text).wait_for()
    with airflow_page.context.browser.new_context() as context:
        context.set_default_timeout(90_000)
        page = context.new_page()
        if entry_point == "airflow":
            page.goto(airflow_page.url)
        else:
            page.goto(frame.locator("html").evaluate("() => location.href"))
            page.get_by_role("link", name="Log in").click()
        submit_login(page, deployment)
        expect(page.frame_locator("iframe[title=Daybook]").get_by_role("searchbox")).to_have_value(text, timeout=60_000)


@pytest.mark.parametrize("path", ["tenants?", "tenant?id=t1&"])
def test_the_heat_map_opens_on_the_latest_date_on_a_phone(deployment, airflow_page, path):
    with airflow_page.context.new_page() as page:
        page.set_viewport_size({"width": 390, "height": 844})
        page.goto(f"{deployment.url}/daybook-console/{path}to={DAY}")
        expect(page.get_by_title(str(DAY), exact=True)).to_be_in_viewport(ratio=1)
        expect(page.get_by_role("rowheader").first).to_be_in_viewport(ratio=0.9)
        assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_editing_a_field_after_count_plans_only_what_is_then_shown(deployment, frame):
    report_date = "2026-03-11"
    query = f"select tenant_id from daybook.delivery where report_date = '{report_date}'"
    frame.get_by_role("link", name="Missing", exact=True).click()
    frame.get_by_role("link", name="Plan a date").click()
    frame.get_by_role("heading", name="Plan reports").wait_for()
    frame.get_by_label("Report date").fill(report_date)
    frame.get_by_role("button", name="Count").click()
    frame.get_by_role("heading", name="This would queue 5 e-mails").wait_for()

    frame.get_by_label("Tenant id").fill("t2")
    frame.get_by_label("Reason").fill("One tenant asked")
    frame.get_by_role("button", name="Plan and queue").click()
    frame.get_by_role("heading", name="This would queue 1 e-mail").wait_for()
    assert deployment.site.sql(query) == []

    frame.get_by_label("Reason").press("Enter")
    expect(frame.get_by_role("status")).to_contain_text("Queued: 1 delivery.", timeout=60_000)
    assert deployment.site.sql(query) == [("t2",)]


def test_a_selected_dead_letter_is_dismissed(deployment, frame):
    frame.get_by_role("link", name="Dead letters").click()
    frame.get_by_label("to t3@x.example").check()
    frame.get_by_role("button", name="Dismiss").click()
    expect(frame.get_by_role("listitem")).to_have_text([f"{build_key('t3')} to t3@x.example"], timeout=60_000)
    frame.get_by_label("Reason").fill("Misspelt")
    frame.get_by_role("button", name="Dismiss").click()
    expect(frame.get_by_role("status")).to_have_text("Dismissed: 1 delivery.", timeout=60_000)
    assert deployment.site.list_deliveries("tenant_id", "state = 'failed'") == [("t4",)]


def test_a_form_on_a_sibling_port_changes_nothing(deployment, airflow_page, tmp_path):
    action_url = f"{deployment.url}/daybook-console/pause"
    form = f'<form method="post" action="{action_url}"><button name="reason" value="x">Go</button>'
    (tmp_path / "index.html").write_text(form)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as sibling:
        threading.Thread(target=sibling.serve_forever, daemon=True).start()
        page = airflow_page.context.new_page()
        page.goto(f"http://127.0.0.1:{sibling.server_port}/")
        page.get_by_role("button").click()
        expect(page.get_by_role("alert")).to_contain_text("did not come from", timeout=60_000)
        page.close()
        sibling.shutdown()
    assert not deployment.site.sql("select from daybook.pause")
