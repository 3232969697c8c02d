"""Several destinations in one delivery loop: one render, and separate retries, breakers and limits."""

import os
import signal
from collections import Counter
from uuid import uuid4

import pytest

from daybook.channels.destinations.webhook_transport import WebhookTransport
from daybook.engine.delivery import outbox
from daybook.ledger.claim_queries import Lease, Scope, SendStart, Slots
from tests.channels.http_servers import SlackServer
from tests.channels.messages import format_connection
from tests.engine.sending import deliver_due, list_all_recipients, plan_and_deliver, plan_dates, retry_deliveries
from tests.engine.webhook_server import DISCONNECT, HANG, WebhookServer
from tests.installation import DAY, wait_until

RANDOM_ITEMS = "select :tenant_id as tenant, md5(random()::text) as item"
STOCK_ITEMS = "select :tenant_id as tenant, item from stock"


@pytest.fixture
def webhook(site):
    with WebhookServer() as server:
        site.env["AIRFLOW_CONN_HOOK"] = server.connection
        yield server


def configure_destinations(site, names, tenant_count, items=RANDOM_ITEMS, billing=None, **settings):
    destinations = {
        "exports": {"type": "storage", "url": f"file://{site.home}/out/{{{{ tenant.id }}}}"},
        "billing": {"type": "webhook", "connection": "hook"} | (billing or {}),
    }
    site.write_settings(destinations=destinations, **settings)
    site.write_report("usage", items=items, destinations=names)
    site.write_tenants(tenant_count)


def count_states(site):
    rows = site.sql("select destination, state, count(*) from daybook.delivery_status group by 1, 2")
    return {(destination, state): count for destination, state, count in rows}


def assert_one_render(site):
    assert not site.sql("""
        select from daybook.delivery group by tenant_id
        having count(distinct (content_hash, data_hash)) > 1 or bool_or(data_hash is null)
    """)
    assert site.sql("select count(*) from daybook.stored_content") == [(0,)]


def deliver_until(site, condition, release):
    """Deliver everything, and call `release` once `condition` holds. Fail if it never does."""
    is_reached = []

    def check_condition(_):
        if not is_reached and condition():
            is_reached.append(True)
            release()

    plan_dates(site)
    stats = deliver_due(site, progress=check_condition)
    assert is_reached
    return stats


def kill_worker(site, worker):
    os.killpg(worker.pid, signal.SIGKILL)
    worker.wait()
    site.sql("update daybook.worker set expires_at = now(), slots_until = now()")


def test_every_destination_gets_the_same_render(site, webhook):
    configure_destinations(site, ["email", "exports", "billing"], 5)

    assert plan_and_deliver(site).states == {"sent": 15}

    for message in site.relay.received:
        tenant_id = message.recipient.partition("@")[0]
        [path] = (site.home / "out" / tenant_id).rglob("*.csv")
        [request] = [request for request in webhook.requests if request.data["tenant_id"] == tenant_id]
        item = request.data["datasets"]["items"][0]["item"]
        assert item in path.read_text() and item in next(message.message.iter_attachments()).get_content()
    assert_one_render(site)
    assert site.sql("select distinct destination, relay from daybook.delivery order by 1") == [
        ("billing", None),
        ("email", "relay"),
        ("exports", None),
    ]


def test_an_open_relay_breaker_stops_no_other_destination(site, webhook):
    configure_destinations(site, ["email", "exports", "billing"], 60)
    site.relay.stop()

    stats = plan_and_deliver(site)

    assert stats.states["sent"] == 120 and stats.error_messages[0].startswith("The relay is out")
    assert site.sql("select max(attempts) from daybook.delivery where destination = 'email'") == [(0,)]
    site.relay.start()
    assert retry_deliveries(site).states == {"sent": 60}
    assert len(webhook.requests) == 60
    assert_one_render(site)


@pytest.mark.parametrize("status", [503, 500, 401])
def test_a_destination_outage_spends_no_attempt_and_stops_no_email(site, webhook, status):
    configure_destinations(site, ["email", "billing"], 60)
    webhook.action = status

    stats = plan_and_deliver(site)

    assert site.relay.list_recipients() == list_all_recipients(60) and len(webhook.requests) < 30
    assert stats.error_messages[0].startswith("The destination billing is out")
    assert site.sql("select max(attempts) from daybook.delivery where destination = 'billing'") == [(0,)]
    assert all(str(status) in reason for (reason,) in site.list_deliveries("reason", "state <> 'sent'"))
    webhook.action = 200
    assert retry_deliveries(site).states == {"sent": 60}
    assert_one_render(site)


@pytest.mark.parametrize("max_outbox_bytes", [32_000_000, 20_000])
def test_a_hanging_webhook_stalls_no_email(site, webhook, monkeypatch, max_outbox_bytes):
    monkeypatch.setattr(outbox, "_MAX_BYTES", max_outbox_bytes)
    configure_destinations(site, ["email", "billing"], 300)
    webhook.action = HANG

    stats = deliver_until(site, lambda: len(site.relay.received) == 300, webhook.released.set)

    assert stats.states == {"sent": 600} and len(webhook.requests) == 300
    assert_one_render(site)


def test_a_hanging_relay_stalls_no_destination(site, webhook):
    configure_destinations(site, ["email", "billing"], 300)
    barrier = site.relay.schedule_barrier("connect")

    assert deliver_until(site, lambda: len(webhook.requests) == 300, barrier.release).states == {"sent": 600}

    assert site.relay.list_recipients() == list_all_recipients(300)
    assert_one_render(site)


def test_a_report_without_email_needs_no_relay(site):
    configure_destinations(site, ["exports"], 3)
    del site.env["AIRFLOW_CONN_DAYBOOK_SMTP"]

    site.run_day()

    assert count_states(site) == {("exports", "sent"): 3}


def test_a_message_over_the_relays_limit_fails_only_the_email(site):
    items = "select :tenant_id as tenant, md5(n::text) as item from generate_series(1, 2000) n"
    configure_destinations(site, ["email", "exports"], 1, items, delivery={"max_message_size": "20kB"})

    plan_and_deliver(site)

    assert count_states(site) == {("email", "failed"): 1, ("exports", "sent"): 1}


def test_a_sender_outage_stops_no_destination(site, webhook):
    configure_destinations(site, ["email", "billing"], 40)
    site.write_report("usage", items=RANDOM_ITEMS, destinations=["email", "billing"], sender="usage@acme.example")
    site.relay.schedule_reply("mail", "550 5.7.1 Sender address is not verified", times=None)

    plan_and_deliver(site)

    assert len(webhook.requests) == 40 and not site.relay.received
    site.relay.clear_faults()
    assert retry_deliveries(site).states == {"sent": 40}
    assert_one_render(site)


def test_redirect_to_skips_every_destination(site, webhook):
    configure_destinations(site, ["email", "exports", "billing"], 1, redirect_to="staging@acme.example")

    plan_and_deliver(site)

    assert site.list_deliveries("state, cause") == [("skipped", "redirected")] * 2 + [("sent", None)]
    assert not webhook.requests and not (site.home / "out").exists()


def test_a_destination_that_the_worker_does_not_know_waits(site):
    configure_destinations(site, ["email", "exports"], 2)
    plan_dates(site)
    site.write_settings()

    deliver_due(site)

    assert site.list_deliveries("state, attempts", "destination = 'exports'") == [("retrying", 0)] * 2


def test_an_unanswered_webhook_is_repeated_with_the_same_id_and_content(site, webhook):
    configure_destinations(site, ["billing"], 1)
    webhook.action = DISCONNECT

    assert plan_and_deliver(site).states == {"retrying": 1}
    for _ in range(6):
        retry_deliveries(site)

    # From the third failure on, the breaker is open and no attempt is spent.
    assert site.list_deliveries("state, attempts") == [("retrying", 2)]
    webhook.action = 200
    assert retry_deliveries(site).states == {"sent": 1}
    assert list(Counter(request[:2] for request in webhook.requests).values()) == [8]


@pytest.mark.parametrize(("item", "state", "request_count"), [("old", "sent", 2), ("new", "review", 1)])
def test_a_lost_worker_repeats_a_webhook_only_with_the_same_content(site, webhook, item, state, request_count):
    site.sql("create table stock as select 'old' as item")
    configure_destinations(site, ["billing"], 1, STOCK_ITEMS, source={"shared_tables": ["stock"]})
    webhook.action = HANG
    worker = site.start_command("run", "--date", DAY, "--workers", 1)
    wait_until(lambda: webhook.requests)
    kill_worker(site, worker)
    site.sql("update stock set item = %s", [item])
    webhook.action = 200

    deliver_due(site)

    assert site.count_states() == {state: 1}
    assert list(Counter(request[:2] for request in webhook.requests).values()) == [request_count]


def test_a_destinations_limits_are_totals_over_all_workers(site, webhook):
    configure_destinations(site, ["email", "billing"], 60, billing={"connections": 2, "rate_per_second": 20})
    webhook.delay_seconds = 0.06

    site.run_day("--workers", 3)

    times = sorted(request.at for request in webhook.requests)
    assert len(times) == 60 and webhook.peak_count <= 2
    for first, start in enumerate(times):
        for last in range(first, len(times)):
            assert last - first + 1 <= 20 + 20 * (times[last] - start)
    assert_one_render(site)


def test_a_worker_leaves_a_destination_that_it_has_no_work_for_to_its_peers(site, webhook):
    configure_destinations(site, ["billing"], 2, billing={"connections": 1})
    site.write_report("letters")
    site.write_tenants(2)
    barrier = site.relay.schedule_barrier("connect")
    site.start_command("run", "--date", DAY, "--report", "letters", "--workers", 1)
    barrier.wait()

    site.run_day("--report", "usage")

    assert webhook.list_tenants() == ["t1", "t2"]


@pytest.mark.parametrize("relay_name", ["postfix", "resend"])
def test_a_render_that_another_worker_stored_first_is_not_sent(site, webhook, relay_name):
    site.sql("create table gate as select 1 as lock_id")
    items = f"{RANDOM_ITEMS}, pg_advisory_xact_lock_shared(lock_id)::text as lock from gate"
    configure_destinations(site, ["email", "billing"], 1, items, relay=relay_name, source={"shared_tables": ["gate"]})
    plan_dates(site)
    site.sql("update daybook.delivery set ready_at = now() + '1h' where destination = 'billing'")
    with site.open_context() as context:
        context.ledger.execute_statement("select pg_advisory_lock(1)")
        worker = site.start_command("sweep")
        wait_until(lambda: site.sql("select from pg_locks where locktype = 'advisory' and objid = 1 and not granted"))
        site.sql("update gate set lock_id = 2")
        site.sql("update daybook.delivery set ready_at = now() where destination = 'billing'")
        wait_until(lambda: webhook.requests)
    worker.wait()

    item = webhook.requests[0].data["datasets"]["items"][0]["item"]
    [message] = site.relay.received
    assert item in next(message.message.iter_attachments()).get_content()
    assert_one_render(site)


def test_a_lost_worker_never_repeats_a_slack_message(site):
    with SlackServer() as slack:
        site.env["AIRFLOW_CONN_SLACK"] = format_connection(slack.build_fields())
        site.write_settings(destinations={"sales": {"type": "slack", "connection": "slack", "channel": "C000000001"}})
        site.write_report("usage", destinations=["sales"])
        site.write_tenants(1)
        slack.faults["files.completeUploadExternal"] = ["stall"]
        worker = site.start_command("run", "--date", DAY, "--workers", 1)
        wait_until(lambda: slack.messages)
        kill_worker(site, worker)

        assert deliver_due(site).states == {"review": 1}

        assert len(slack.messages) == 1


@pytest.mark.parametrize("method", ["__init__", "prepare_message", "send_message", "read_outcome"])
def test_an_exception_in_a_destination_stops_no_email(site, webhook, monkeypatch, method):
    def raise_error(*_):
        raise RuntimeError("secret")

    configure_destinations(site, ["email", "billing"], 2)
    monkeypatch.setattr(WebhookTransport, method, raise_error)

    assert plan_and_deliver(site).states == {"sent": 2, "retrying": 2}

    assert all(
        reason.endswith("raised RuntimeError.") for (reason,) in site.list_deliveries("reason", "state <> 'sent'")
    )


@pytest.mark.parametrize(
    ("destination", "service", "content_hash", "is_granted"),
    [
        ("email", "relay", "aa", True),
        ("email", "fallback_relay", "aa", False),
        ("billing", "destination:billing", "aa", True),
        ("billing", "destination:billing", "bb", False),
    ],
)
def test_the_ledger_repeats_a_delivery_in_doubt_only_as_it_was(site, destination, service, content_hash, is_granted):
    configure_destinations(site, [destination], 1)
    plan_dates(site)
    site.sql("update daybook.delivery set in_doubt = true, content_hash = decode('aa', 'hex')")
    with site.open_context() as context:
        lease = Lease(context.ledger, uuid4(), "test", context.settings)
        lease.renew_lease(Slots(0, 0), needs_slots=True)
        [delivery] = lease.claim_reports(Scope(), 1, is_idle=True).reports[0].deliveries

        granted, _ = lease.record_results([], [SendStart(delivery.id, delivery.fence, content_hash, service=service)])

    assert bool(granted) == is_granted


@pytest.mark.parametrize(("status", "state"), [(504, "review"), (503, "review"), (429, "sent")])
def test_replay_posts_under_a_new_id_only_what_was_certainly_not_processed(site, webhook, status, state):
    configure_destinations(site, ["billing"], 1)
    webhook.action = status
    plan_and_deliver(site)
    webhook.action = 200
    site.sql("update daybook.delivery set expires_at = now()")
    retry_deliveries(site)

    site.run_command("replay", "--date", DAY, "--reason", "The receiver is back", "--yes", status=None)
    retry_deliveries(site)

    assert site.count_states() == {state: 1}
    assert len(webhook.requests) == (1 if state == "review" else 2)


def test_a_webhook_that_is_added_during_a_retry_names_the_command_that_sends_it(site, webhook):
    configure_destinations(site, ["email"], {"tenant_id": "t1", "recipients": "a@x.example;b@x.example"})
    site.relay.schedule_reply("rcpt", "451 4.3.0 Try later", to="b@x.example")
    plan_and_deliver(site)
    site.write_report("usage", destinations=["email", "billing"])
    site.run_command("sync")
    replay = "replay", "--date", DAY, "--destination", "billing", "--reason", "It was added", "--yes"
    site.run_command(*replay)
    assert retry_deliveries(site).states == {"sent": 1, "failed": 1}
    [(reason,)] = site.list_deliveries("reason", "state = 'failed'")
    assert "Use daybook replay" in reason

    site.run_command(*replay)

    assert deliver_due(site).states == {"sent": 1} and len(webhook.requests) == 1
