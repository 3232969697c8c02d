"""The real command and ledger, sending through an HTTP API."""

from contextlib import ExitStack

import pytest

from tests.installation import DAY, wait_until
from tests.mail_api.server import TestApi


@pytest.fixture
def use_api(site):
    with ExitStack() as stack:

        def configure_api(provider, **settings):
            api = stack.enter_context(TestApi(provider, security="tls"))
            site.env["AIRFLOW_CONN_DAYBOOK_SMTP"] = api.uri
            site.write_settings(relay=provider, **settings)
            return api

        yield configure_api


@pytest.mark.parametrize("provider", ["ses", "postmark", "microsoft365"])
def test_each_response_gives_its_state_and_a_second_run_sends_nothing(site, use_api, provider):
    api = use_api(provider, delivery={"connections": 1, "rate_per_second": 1000})
    site.write_tenants(6)
    api.schedule_lost_reply(to="t2@x.example")
    api.schedule_error("mailbox", to="t3@x.example")
    api.schedule_status(502, record=True, to="t5@x.example")
    site.run_day(status=None)
    site.skip_waits()
    site.run_day(status=None)
    states = [state for _, state in site.list_deliveries()]
    assert states == ["sent", "review", "failed", "sent", "review", "sent"]
    assert api.list_recipients() == [f"t{number}@x.example" for number in (1, 2, 4, 5, 6)]


def test_resend_repeats_an_unanswered_request_under_its_key(site, use_api):
    api = use_api("resend", delivery={"rate_per_second": 1000})
    site.write_tenants(2)
    api.schedule_lost_reply(to="t2@x.example")
    site.run_day(status=None)
    assert site.count_states() == {"sent": 1, "retrying": 1}
    site.skip_waits()
    site.run_day()
    assert site.count_states() == {"sent": 2}
    assert (api.list_recipients(), api.repeats) == (["t1@x.example", "t2@x.example"], 1)


def test_retry_after_stops_all_requests_and_spends_no_attempt(site, use_api):
    api = use_api("sendgrid", delivery={"connections": 1})
    site.write_tenants(5)
    api.schedule_status(429, {"Retry-After": 3600})
    site.run_day(status=None)
    site.run_day(status=None)
    assert len(api.requests) == 1
    assert site.sql("select count(*) from daybook.breaker where open_until > now() + '50 minutes'") == [(1,)]
    site.skip_waits()
    site.run_day()
    assert site.list_deliveries("state, attempts") == [("sent", 1)] * 5


def test_check_and_test_send_use_the_api(site, use_api):
    api = use_api("mailgun")
    site.write_tenants(1)
    site.run_command("check")
    assert api.received == []
    site.run_command("preview", "usage", "--tenant", "t1", "--date", DAY, "--send-to", "me@acme.example", cwd=site.home)
    [received] = api.received
    assert received.recipient == "me@acme.example" and received.message["Subject"].startswith("[TEST]")
    api.valid_tokens.clear()
    result = site.run_command("check", status=None)
    assert result.returncode != 0 and "HTTP 401 Forbidden" in result.stdout + result.stderr


def test_next_commit_overlaps_the_request_in_flight(site, use_api):
    api = use_api("postmark", delivery={"connections": 1})
    site.write_tenants(4)
    # The delay lets the other reports render, so that the second request has a successor.
    api.schedule_delay("end", 1)
    barrier = api.schedule_barrier("end")
    process = site.start_command("run", "--date", DAY)
    barrier.wait(60)
    wait_until(lambda: site.count_states().items() >= {"sent": 1, "sending": 2}.items(), "the third commit", 30)
    assert len(api.requests) == 2
    barrier.release()
    assert process.wait(60) == 0 and site.count_states() == {"sent": 4}


@pytest.mark.parametrize("command", [("check", "usage"), ("preview", "usage", "--tenant", "t1")])
def test_check_and_preview_apply_the_size_limit_of_graph(site, use_api, command):
    items = "select :tenant_id as tenant, repeat(md5(n::text), 1000) as item from generate_series(1, 100) n"
    site.write_report("usage", items=items)
    site.write_settings(relay="microsoft365")
    site.write_tenants(1)
    site.run_command(*command, "--date", DAY, cwd=site.home)
    use_api("microsoft365")

    result = site.run_command(*command, "--date", DAY, cwd=site.home, status=None)

    assert result.returncode != 0 and "3,000,000 bytes" in result.stdout + result.stderr
