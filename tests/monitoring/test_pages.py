"""Unsubscribe links from real messages, and the API's reference page."""

import shutil

import httpx
import pytest
from playwright.sync_api import sync_playwright

from tests.installation import DAY
from tests.monitoring.steps import deliver_due, request_reports

NEXT_DAY = DAY.replace(day=11)


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        arguments = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=arguments).new_page()


def send_and_get_link(site, api):
    """Return the unsubscribe link of the usage report to a@x.example from tenant t1."""
    site.write_settings(public_url=str(api.base_url).removesuffix("/daybook/"))
    request_reports(site)
    deliver_due(site)
    [(token,)] = site.list_deliveries("token", "(tenant_id, report_type, recipient) = ('t1', 'usage', 'a@x.example')")
    [message] = [item.message for item in site.relay.received if token in item.message["Message-ID"]]
    assert message["List-Unsubscribe-Post"] == "List-Unsubscribe=One-Click"
    return message["List-Unsubscribe"].strip(" <>")


def test_one_click_stops_that_report_to_that_recipient_and_a_get_changes_nothing(site, api):
    site.write_report("billing")
    site.write_tenants(*({"tenant_id": name, "recipients": "a@x.example; b@x.example"} for name in ("t1", "t2")))
    link = send_and_get_link(site, api)
    forged = link[:-1] + ("1" if link.endswith("0") else "0")

    assert api.get(link).status_code == 200
    assert [api.post(item).status_code for item in (forged, link[:-1], f"{link}é")] == [404] * 3
    assert site.sql("select from daybook.suppression") == []
    assert api.post(link, data={"List-Unsubscribe": "One-Click"}).status_code == 200
    assert api.post(link, files={"List-Unsubscribe": (None, "One-Click")}).status_code == 200

    request_reports(site, NEXT_DAY)
    deliver_due(site)
    unsent = site.list_deliveries("report_date, tenant_id, report_type, recipient, state, cause", "state <> 'sent'")
    assert unsent == [(NEXT_DAY, "t1", "usage", "a@x.example", "skipped", "unsubscribed")]
    assert len(site.relay.received) == 15


@pytest.mark.parametrize(
    ("locale", "link_text", "title", "button", "heading", "direction"),
    [
        (
            "de_AT",
            "Diesen Bericht abbestellen",
            "Nutzung <b>",
            "Abbestellen",
            "Sie haben den Bericht abbestellt",
            "ltr",
        ),
        ("he", "ביטול המינוי לדוח זה", "Daily usage", "ביטול המינוי", "המינוי בוטל", "rtl"),
    ],
)
def test_footer_link_opens_a_page_in_the_tenants_language_with_the_reports_title(
    site, api, page, locale, link_text, title, button, heading, direction
):
    site.write_report("usage", title="Daily usage", labels={"de": {"Daily usage": "Nutzung <b>"}})
    site.write_tenants({"tenant_id": "t1", "locale": locale, "recipients": "a@x.example; b@x.example"})
    link = send_and_get_link(site, api)
    [message] = [item.message for item in site.relay.received if item.message["To"] == "a@x.example"]
    assert message.get_body(("plain",)).get_content().endswith(f"{link_text}:\n{link}\n")

    page.set_content(message.get_body(("html",)).get_content())
    with page.expect_popup() as popup_info:
        page.get_by_role("link", name=link_text).click()
    popup = popup_info.value
    assert popup.locator("dd").first.inner_text() == title
    assert popup.get_attribute("html", "dir") == direction
    popup.get_by_role("button", name=button).click()
    popup.get_by_role("heading", name=heading).wait_for()

    assert site.sql("select address from daybook.suppression") == [("a@x.example",)]


def test_link_still_works_after_its_report_type_is_removed(site, api):
    site.write_tenants({"tenant_id": "t1", "recipients": "a@x.example"})
    link = send_and_get_link(site, api)
    shutil.rmtree(site.home / "reports" / "usage")

    assert "<bdi>Usage</bdi>" in api.post(link).text
    assert site.sql("select address from daybook.suppression") == [("a@x.example",)]


@pytest.mark.parametrize(("accepted", "expected"), [("sv, zh-TW;q=0.8, en;q=0.5", "zh-Hant"), ("*, xx-00, -", "en")])
def test_page_for_a_broken_link_uses_the_browsers_language(api, accepted, expected):
    response = api.get("/unsubscribe/broken", headers={"Accept-Language": accepted})
    assert response.status_code == 404 and f'<html lang="{expected}"' in response.text


def test_both_pages_work_in_a_browser_under_a_base_path_and_load_nothing(site, serve, page):
    api = serve(base="/airflow")
    site.write_tenants({"tenant_id": "t1", "name": "<b>Hill</b> & Dale", "recipients": "a@x.example"})
    link, docs, requested_urls = send_and_get_link(site, api), f"{api.base_url}api/docs", []
    page.on("request", lambda item: requested_urls.append(item.url))

    page.goto(link)
    assert "<b>Hill</b> & Dale" in page.inner_text("main") and "@" not in page.inner_text("main")
    page.get_by_role("button", name="Unsubscribe").click()
    page.get_by_role("heading", name="You are unsubscribed").wait_for()
    assert site.sql("select address from daybook.suppression") == [("a@x.example",)]

    page.goto(docs)
    schema = api.get(httpx.URL(docs).join(page.get_by_role("link", name="openapi.json").get_attribute("href"))).json()
    assert schema["servers"] == [{"url": "/airflow/daybook"}]
    assert len(schema["paths"]) == 11
    for path, methods in schema["paths"].items():
        for method in methods:
            assert f"{method.upper()} /airflow/daybook{path}" in page.inner_text("main")
    assert set(requested_urls) == {link, docs}
