"""`fallback_relay` takes what has certainly not been sent while the first relay's breaker is open."""

import os
import signal
from datetime import timedelta

import pytest

from tests.engine.sending import deliver_due, list_all_recipients, plan_and_deliver, plan_dates, retry_deliveries
from tests.installation import DAY
from tests.mail_api.server import TestApi
from tests.relay import TestRelay


@pytest.fixture
def fallback(site):
    with TestRelay() as server:
        site.env["AIRFLOW_CONN_DAYBOOK_FALLBACK_RELAY"] = server.uri
        site.write_settings(fallback_relay={"relay": "postmark", "connections": 2})
        yield server


def count_relays(site):
    return dict(site.sql("select relay, count(*) from daybook.delivery where state = 'sent' group by 1"))


def open_breaker(site, service="relay"):
    site.sql("insert into daybook.breaker (name) values (%s) on conflict do nothing", [service])
    site.sql(
        "update daybook.breaker set failures = 3, reason = 'Down.', opened_at = now(), open_until = now() + '1h' "
        "where name = %s",
        [service],
    )


def test_the_fallback_is_not_contacted_while_the_first_relay_works(site, fallback):
    site.write_tenants(5)

    plan_and_deliver(site)

    assert count_relays(site) == {"relay": 5} and fallback.total_connections == 0


@pytest.mark.parametrize("tenant_count", [1, 60])
def test_the_fallback_sends_during_an_outage_and_the_traffic_returns(site, fallback, tenant_count):
    site.write_tenants(tenant_count)
    site.relay.stop()

    stats = plan_and_deliver(site)

    assert stats.states == {"sent": tenant_count} and not stats.list_problems()
    assert fallback.list_recipients() == list_all_recipients(tenant_count) and fallback.peak_connections <= 2
    assert all(item.message["X-PM-Metadata-daybook_token"] == item.token for item in fallback.received)
    assert site.sql("select distinct attempts from daybook.delivery") == [(1,)]

    site.relay.start()
    plan_dates(site, DAY + timedelta(days=1))
    retry_deliveries(site)

    assert site.relay.list_recipients() == list_all_recipients(tenant_count)
    assert not any("X-PM-Metadata-daybook_token" in item.message for item in site.relay.received)
    assert count_relays(site) == {"relay": tenant_count, "fallback_relay": tenant_count}


def test_a_review_never_goes_to_the_fallback(site, fallback):
    site.write_settings(fallback_relay={"connections": 2}, delivery={"connections": 1})
    site.write_tenants(10)
    site.relay.schedule_lost_reply(times=None)

    assert plan_and_deliver(site).states == {"review": 3, "sent": 7}

    assert sorted(site.relay.list_recipients() + fallback.list_recipients()) == list_all_recipients(10)


def test_a_delivery_in_doubt_waits_for_its_own_relay(site, fallback):
    site.write_settings(relay="resend", fallback_relay={"connections": 2})
    site.write_tenants(1)
    site.relay.idempotent = True
    site.relay.schedule_lost_reply()
    assert plan_and_deliver(site).states == {"retrying": 1}
    site.skip_waits()
    open_breaker(site)

    assert not deliver_due(site).states

    assert retry_deliveries(site).states == {"sent": 1}
    assert (len(site.relay.received), site.relay.repeats, fallback.total_connections) == (1, 1, 0)


@pytest.mark.parametrize("is_fallback_out", [False, True])
def test_a_delivery_in_doubt_on_the_fallback_stays_there(site, fallback, is_fallback_out):
    site.write_settings(fallback_relay="resend")
    site.write_tenants(1)
    fallback.idempotent = True
    fallback.schedule_lost_reply()
    open_breaker(site)
    assert plan_and_deliver(site).states == {"retrying": 1}
    site.sql("update daybook.breaker set open_until = null, failures = 0 where name = 'relay'")
    if is_fallback_out:
        site.skip_waits()
        open_breaker(site, "fallback_relay")
        assert not deliver_due(site).states

    assert retry_deliveries(site).states == {"sent": 1}

    assert (len(fallback.received), fallback.repeats, site.relay.total_connections) == (1, 1, 0)


def test_the_first_relays_idempotency_key_does_not_cover_the_fallback(site, fallback):
    site.write_settings(relay="resend", fallback_relay={"connections": 2})
    site.write_tenants(1)
    site.relay.schedule_reply("rcpt", "451 4.3.0 Try later")
    assert plan_and_deliver(site).states == {"retrying": 1}
    site.skip_waits()
    open_breaker(site)
    barrier = fallback.schedule_barrier("end")
    worker = site.start_command("run", "--date", DAY, "--workers", 1)
    barrier.wait()
    os.killpg(worker.pid, signal.SIGKILL)
    worker.wait()
    site.sql("update daybook.worker set expires_at = now(), slots_until = now()")

    assert retry_deliveries(site).states == {"review": 1}

    assert "Resend-Idempotency-Key" not in fallback.received[0].message and not site.relay.received


def test_an_outage_of_both_relays_names_both_and_spends_no_attempt(site, fallback):
    site.write_tenants(10)
    site.relay.stop()
    fallback.stop()

    [message] = plan_and_deliver(site).error_messages

    assert "The relay is out" in message and "The fallback_relay is out" in message
    assert site.sql("select distinct state, attempts from daybook.delivery") == [("queued", 0)]
    fallback.start()
    assert retry_deliveries(site).states == {"sent": 10}


def test_a_message_too_large_for_the_fallback_waits_for_the_first_relay(site, fallback):
    items = "select :tenant_id as tenant, repeat(md5(n::text), 1000) as item from generate_series(1, 250) n"
    site.write_report("usage", items=items)
    site.write_tenants(1)
    open_breaker(site)

    plan_and_deliver(site)

    [(state, attempts, reason)] = site.list_deliveries("state, attempts, reason")
    assert (state, attempts) == ("retrying", 0) and "over the limit of fallback_relay" in reason
    assert retry_deliveries(site).states == {"sent": 1} and count_relays(site) == {"relay": 1}


def test_a_message_too_large_for_the_fallbacks_api_waits_for_the_first_relay(site):
    items = "select :tenant_id as tenant, repeat(md5(n::text), 1000) as item from generate_series(1, 100) n"
    site.write_report("usage", items=items)
    site.write_tenants(1)
    site.write_settings(fallback_relay="microsoft365")
    open_breaker(site)
    with TestApi("microsoft365") as api:
        site.env["AIRFLOW_CONN_DAYBOOK_FALLBACK_RELAY"] = api.uri
        assert plan_and_deliver(site).states == {"retrying": 1}

    assert retry_deliveries(site).states == {"sent": 1} and count_relays(site) == {"relay": 1}


def test_a_sender_that_the_fallback_has_not_verified_waits_for_the_first_relay(site):
    site.write_settings(fallback_relay={"relay": "postmark", "connections": 1})
    site.write_tenants(3)
    open_breaker(site)
    with TestApi("postmark") as api:
        site.env["AIRFLOW_CONN_DAYBOOK_FALLBACK_RELAY"] = api.uri
        api.schedule_error("sender", to="t1@x.example", times=None)
        plan_and_deliver(site)
        plan_dates(site, DAY + timedelta(days=1))
        deliver_due(site)
        site.sql("update daybook.delivery set ready_at = now() where state = 'retrying'")
        deliver_due(site)
    assert site.count_states() == {"sent": 4, "retrying": 2}

    retry_deliveries(site)

    assert count_relays(site) == {"fallback_relay": 4, "relay": 2}
