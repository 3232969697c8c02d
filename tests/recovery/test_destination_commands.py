"""The operator's commands, the console and the metrics, for a report that has a second destination."""

import json
import shlex

import pytest

from daybook.core.filters import DeliveryFilter, PlanFilter
from daybook.engine.actions import apply_recovery, preview_plan
from daybook.engine.monitoring.metrics import render_metrics
from daybook.engine.recovery.pause_control import create_pause, lift_pause
from daybook.engine.sync import sync_ledger
from daybook.ledger import api_queries, metric_queries
from tests.console.client import Console
from tests.installation import DAY
from tests.recovery.destination_steps import EXPORTS, define_destinations, list_states, set_destinations
from tests.recovery.steps import KEY, T1, expire_and_deliver, force_state, plan_day, send_day


@pytest.fixture
def site(site):
    define_destinations(site)
    set_destinations(site, "email", "exports", synced=False)
    site.write_tenants(1)
    return site


@pytest.fixture
def console(site):
    return Console(lambda actor: site.open_context(actor, "console"))


def parse_last_command(output):
    """Return the arguments of the command that ends `output`."""
    return shlex.split(output.rpartition(": daybook ")[2])


@pytest.mark.parametrize(("paused", "waiting", "sent"), [("exports", EXPORTS, T1), ("email", T1, EXPORTS)])
def test_a_destination_pause_holds_only_that_destination(site, daybook, paused, waiting, sent):
    output = daybook("pause", "--destination", paused, "--reason", "Migration")
    assert f"To lift it: daybook resume --destination {paused}" in output
    assert daybook("run", "--date", DAY, "--dry-run").count("waits until the pause is lifted") == 1

    send_day(site)

    assert list_states(site) == {waiting: "queued", sent: "sent"}
    [(reason,)] = site.list_deliveries("reason", "state = 'queued'")
    assert reason.startswith("Paused by ") and reason.endswith(": Migration")
    assert "No pause was set for everything." in daybook("resume")
    daybook(*parse_last_command(daybook("explain", KEY)))
    expire_and_deliver(site)
    assert site.count_states() == {"sent": 2}


def test_a_destination_pause_can_be_limited_to_a_tenant(site, daybook):
    site.write_tenants("t1", {"tenant_id": "t2", "starts_on": DAY})
    daybook("pause", "--destination", "exports", "--tenant", "t2")
    plan_day(site)

    assert site.sql("select tenant_id, address from daybook.delivery d, daybook.obstacle(d)") == [("t2", EXPORTS)]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("pause --destination exprts", 'There is no destination "exprts". Did you mean exports?'),
        ("pause --destination ''", 'There is no destination ""'),
        ("pause --destination exports --drain", "cannot be drained"),
        ("replay --destination exprts --reason R", "Did you mean exports?"),
        (f"replay --destination exports --recipient {T1} --reason R", "has no delivery to the destination exports"),
        (f"resend --date {DAY} --original --reason R", "--original needs `archive`"),
        (f"resend --date {DAY} --original --corrected --reason R", "cannot be combined"),
        (f"forget --recipient {EXPORTS} --yes", "is not an e-mail address"),
    ],
)
def test_a_bad_request_is_refused(daybook, command, expected):
    assert expected in daybook(*shlex.split(command), status=2)


@pytest.mark.parametrize(
    ("state", "command", "new_state"),
    [
        ("failed", "replay", "queued"),
        ("failed", "dismiss", "skipped"),
        ("review", "resolve --resend", "queued"),
        ("review", "resolve --sent", "sent"),
    ],
)
@pytest.mark.parametrize(("name", "selected", "other"), [("exports", EXPORTS, T1), ("email", T1, EXPORTS)])
def test_a_command_changes_only_the_selected_destination(
    site, daybook, state, command, new_state, name, selected, other
):
    plan_day(site)
    force_state(site, state, "refused")

    daybook(*command.split(), KEY, "--destination", name, "--reason", "Checked")

    assert list_states(site) == {selected: new_state, other: state}


def test_a_resend_covers_every_destination_unless_one_is_selected(site, daybook):
    send_day(site)
    output = daybook("resend", KEY, "--reason", "Again", "--dry-run")
    assert "To exports, 1 delivery: the destination was sent the report already" in output
    assert "would queue 2 deliveries" in output

    daybook("resend", KEY, "--destination", "exports", "--reason", "Again")

    assert site.list_deliveries("destination, state", "revision = 2") == [("exports", "queued")]


def test_an_original_is_that_of_the_latest_sent_revision(site, daybook):
    define_destinations(site, archive={"url": (site.home.parent / "archive").as_uri()})
    plan_day(site)
    force_state(site, "failed", "refused", "destination = 'email'")
    site.sql(
        "update daybook.delivery set state = 'sent', sent_at = now(), reply = 'ok', content_hash = 'hash', "
        "corrected = true where destination = 'exports'"
    )

    output = daybook("resend", KEY, "--original", "--reason", "Lost")

    assert "No mail, 1 delivery: never sent, so there is no original" in output
    assert site.sql("select destination, original_hash, corrected from daybook.delivery where revision = 2") == [
        ("exports", b"hash", True)
    ]


def test_explain_names_the_destination_and_its_next_step_works(site, daybook):
    send_day(site)
    output = daybook("explain", KEY, "--recipient", EXPORTS)
    assert "The destination exports accepted it." in output and "relay" not in output
    site.sql("update daybook.delivery set state = 'review', reason = 'Unknown.' where destination = 'exports'")

    output = daybook("explain", KEY)

    assert "destination exports: Unknown." in output
    assert f"daybook resolve {KEY} --destination exports --sent|--resend|--drop" in output


def test_an_outage_is_the_reason_of_its_own_destination_only(site, daybook):
    plan_day(site)
    site.sql(
        "insert into daybook.breaker (name, reason, opened_at, open_until) values (%s, 'Down.', now(), 'tomorrow')",
        [EXPORTS],
    )

    assert site.list_deliveries("destination, reason") == [
        ("exports", "The destination exports is out: Down."),
        ("email", "It is waiting for a worker."),
    ]
    assert "The destination exports is out since" in daybook("status", "--date", DAY)
    metrics = render_metrics(site.open_context())
    assert 'daybook_destination_breaker_open{destination="exports"} 1.0' in metrics
    assert 'daybook_destination_breaker_open{destination="email"} 0.0' in metrics
    assert 'daybook_destination_queue_depth{destination="exports"} 1.0' in metrics


def test_check_refuses_a_tenant_without_recipients_only_for_an_emailed_type(site, daybook):
    site.write_tenants({"tenant_id": "t1", "recipients": ""}, synced=False)
    assert 'tenants.csv row 2: tenant "t1" has no recipients' in daybook("check", status=1)

    set_destinations(site, "exports")

    daybook("check")


def test_status_and_the_api_count_each_destination(site, daybook):
    plan_day(site)
    force_state(site, "failed", "refused", "destination = 'exports'")
    expire_and_deliver(site)

    status = json.loads(daybook("status", "--date", DAY, "--json"))

    assert (status["accepted"], status["deliveries"]) == (0, {"sent": 1, "failed": 1})
    assert status["by_destination"] == {"email": {"sent": 1}, "exports": {"failed": 1}}
    assert "To exports: 1 failed." in daybook("status", "--date", DAY)
    assert "To exports: Forced." in daybook("missing", "--date", DAY, status=1)
    progress = api_queries.get_progress(site.open_context().ledger, KEY)
    assert (progress.state, progress.destination_states) == ("failed", {"email": "sent", "exports": "failed"})


def test_the_console_replays_pauses_and_resumes_a_destination(site, console):
    plan_day(site)
    force_state(site, "failed", "refused", "destination = 'exports'")
    queue = console.get("/failed")
    assert "destination exports" in queue.text and not [text for text in queue.links if "exports" in text]
    console.submit(console.get("/pauses"), destination="exports", reason="Migration")

    form = console.get("/act", action="replay", pick=queue.get_attribute_values("value", name="pick"))
    assert "Replay: 1 delivery to exports" in form.text and "waits until the pause is lifted" in form.text
    console.submit(form, reason="Fixed")

    pauses = console.get("/pauses")
    assert "All reports for all tenants to the destination exports" in pauses.text
    assert "Nothing is paused" in console.submit(pauses, reason="Done").text
    assert site.count_states() == {"queued": 2}


def test_no_destination_query_reads_the_history(site):
    plan_day(site)
    force_state(site, "failed", "refused", "destination = 'exports'")
    site.sql(
        """
        insert into daybook.delivery (
            id, report_date, tenant_id, report_type, address, email, destination, state, explicit, queued_at,
            ready_at, expires_at, sent_at, reply
        )
        select gen_random_uuid(), report_date - 1 - n % 100, 't' || n, report_type, address, email, destination, 'sent',
               false, now(), now(), now(), now(), 'ok'
        from daybook.delivery, generate_series(1, 5000) n;
        analyze daybook.delivery
        """
    )
    context = site.open_context()
    with context.ledger.begin_transaction():
        preview_plan(context, PlanFilter(DAY, DAY), with_backlog=True)
        apply_recovery(context, "replay", [DeliveryFilter(destination="exports")], "Fixed")
        create_pause(context, destination="exports")
        lift_pause(context, destination="exports")
        metric_queries.measure_destinations(context.ledger, context.settings.catch_up)
        site.write_report("usage", destinations=["email", "billing"])
        sync_ledger(context)
        row_count = context.ledger.fetch_value(
            "select sum(pg_stat_get_xact_tuples_returned(oid)) from pg_class where starts_with(relname, 'delivery')"
        )

    assert 0 < row_count < 1000
