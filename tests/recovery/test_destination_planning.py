"""Destinations in the ledger: which deliveries are planned, and what a later change of the list does."""

import pytest

from daybook.core.errors import BadInput
from daybook.core.filters import DeliveryFilter, PlanFilter
from daybook.core.keys import Key
from daybook.engine.actions import apply_plan, apply_recovery, preview_plan
from daybook.engine.inspection.status import find_missing
from daybook.engine.recovery.suppression import unsubscribe_recipient
from daybook.engine.sync import sync_ledger
from daybook.engine.verify import verify_plan
from daybook.ledger import api_queries
from tests.engine.sending import plan_dates
from tests.installation import DAY, get_past_date
from tests.recovery.destination_steps import EXPORTS, define_destinations, list_states, set_destinations
from tests.recovery.steps import KEY, T1, expire_and_deliver, force_state, get_token, plan_day, write_recipients

WITHOUT_RECIPIENTS = {"tenant_id": "t2", "recipients": "", "starts_on": DAY}


@pytest.fixture
def site(site):
    define_destinations(site)
    set_destinations(site, "email", "exports", synced=False)
    site.write_tenants(1)
    return site


def list_obstacles(site):
    return site.sql("select d.address, o.* from daybook.delivery d, daybook.obstacle(d) o order by 1")


@pytest.mark.parametrize("automatic", [False, True])
def test_each_destination_gets_one_delivery_with_a_deterministic_id(site, automatic):
    site.backdate_first_sync(10_000)
    plan = plan_dates(site, automatic=automatic)
    rows = site.list_deliveries("destination, recipient, token", f"report_date = '{DAY}'")
    assert [row[:2] for row in rows] == [("exports", EXPORTS), ("email", T1)]
    assert sum(verify_plan(site.open_context(), plan).states.values()) == 2
    assert find_missing(site.open_context(), PlanFilter(DAY, DAY)).reports[0].recipients == [EXPORTS, T1]

    site.sql("truncate daybook.delivery, daybook.report")
    plan_dates(site, automatic=automatic)
    plan_dates(site, automatic=automatic)

    assert site.list_deliveries("destination, recipient, token", f"report_date = '{DAY}'") == rows


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("destinations:\n  - email\n  - exprts", 'line 4: destination "exprts" is not defined'),
        ("destinations: [sftp]", "in daybook.yaml. Define it there."),
        ("destinations: []", "would go nowhere"),
        ("destinations:", "has no value"),
        ("destinations: [email, email]", 'lists "email" twice'),
        ("destinations: [ops@x.example]", "cannot name a destination"),
        ("destination: [billing]", "Did you mean destinations?"),
        ("recipients: managers.csv\ndestinations: [billing]", "`recipients` has no effect"),
    ],
)
def test_an_invalid_list_is_reported_and_changes_nothing(site, text, expected):
    site.write_file("reports/usage/report.yaml", f"title: Usage\n{text}\n")

    [problem] = sync_ledger(site.open_context()).problems

    assert problem.startswith("reports/usage/report.yaml line ") and expected in problem
    assert site.sql("select destinations from daybook.report_type") == [(["email", "exports"],)]


def test_a_type_without_email_needs_no_recipients(site):
    set_destinations(site, "exports")
    assert site.write_tenants("t1", WITHOUT_RECIPIENTS).problems == []

    plan_day(site)

    assert site.list_deliveries("tenant_id, destination") == [("t1", "exports"), ("t2", "exports")]
    expire_and_deliver(site)
    assert site.count_states() == {"sent": 2} and not site.relay.received
    assert len(list((site.home.parent / "exports" / "t2").rglob("*.csv"))) == 1


def test_only_the_email_of_a_tenant_without_recipients_waits(site):
    [problem] = site.write_tenants("t1", WITHOUT_RECIPIENTS).problems
    assert 'Tenant "t2" has no recipients, so its e-mail of usage waits' in problem
    plan_dates(site, tenants=("t2",))
    expire_and_deliver(site)
    assert site.list_deliveries("recipient, state, cause") == [
        ("(no recipient)", "queued", "held"),
        (EXPORTS, "sent", None),
    ]

    assert site.write_tenants(2).problems == []

    assert list_states(site)["t2@x.example"] == "queued"


def test_an_added_destination_gets_no_backlog_until_it_is_replayed(site):
    plan_day(site)
    set_destinations(site, "email", "exports", "billing")
    write_recipients(site, "new")
    assert set(list_states(site)) == {EXPORTS, T1, "new@x.example"}

    effect = apply_recovery(site.open_context(), "replay", [DeliveryFilter(DAY, DAY, destination="billing")], "New")

    assert effect.format_lines() == [
        "To billing, 1 delivery: the destination was added after the report was planned",
        f"  {KEY} to destination billing",
    ]
    assert site.list_deliveries("state", "destination = 'billing'") == [("queued",)]


@pytest.mark.parametrize("is_still_defined", [True, False])
def test_a_removed_destination_is_skipped_and_requeued_when_listed_again(site, is_still_defined):
    plan_day(site)
    if not is_still_defined:
        site.write_settings()
    set_destinations(site, "email")
    expire_and_deliver(site)
    assert site.list_deliveries("state, cause, reason", "destination = 'exports'") == [
        ("skipped", "gone", "The report type no longer lists the destination exports.")
    ]

    define_destinations(site)
    set_destinations(site, "email", "exports")

    assert site.list_deliveries("state", "destination = 'exports'") == [("queued",)]


@pytest.mark.parametrize(("kept", "returning"), [("email", "exports"), ("exports", "email")])
def test_a_returning_destination_gets_the_reports_planned_meanwhile(site, kept, returning):
    set_destinations(site, kept)
    plan_day(site, get_past_date(2))

    set_destinations(site, kept, returning)

    assert site.list_deliveries("destination, state") == [("exports", "queued"), ("email", "queued")]


@pytest.mark.parametrize(("old", "new"), [("exports", "billing"), ("email", "exports"), ("exports", "email")])
def test_a_replacement_destination_inherits_the_unsent_reports(site, old, new):
    site.write_report("other", destinations=[old])
    sync_ledger(site.open_context())
    plan_dates(site, types=("other",))
    site.write_report("other", destinations=[new])

    sync_ledger(site.open_context())

    assert sorted(site.list_deliveries("destination")) == sorted([(old,), (new,)])
    assert [row[1:3] for row in list_obstacles(site)] == [("skipped", "gone")]


def test_removing_a_destination_gives_a_new_recipient_no_backlog(site):
    plan_day(site)
    write_recipients(site, "t1", "new")

    set_destinations(site, "email")

    assert set(list_states(site)) == {EXPORTS, T1}


def test_a_replacement_recipient_inherits_a_report_that_only_a_destination_has(site):
    write_recipients(site, "t1", "other")
    plan_day(site)
    force_state(site, "skipped", "gone", "destination = 'email'")
    site.sql("update daybook.delivery set state = 'sent', sent_at = now(), reply = 'ok' where destination = 'exports'")

    write_recipients(site, "new", "other")

    assert list_states(site)["new@x.example"] == "queued"


def test_holds_and_destinations_are_stored_although_the_tenant_list_is_broken(site):
    site.write_report("usage", destinations=["billing"], approval="required", anomaly_check=True)
    site.write_file("tenants.csv", "no,such,columns\n")

    with pytest.raises(BadInput, match=r"tenants\.csv"):
        sync_ledger(site.open_context())

    assert site.sql("select destinations, approval, anomaly_check from daybook.report_type") == [
        (["billing"], True, True)
    ]


def test_a_destination_is_never_unsubscribed_or_suppressed(site):
    plan_day(site)
    context, token = site.open_context(), get_token(site, EXPORTS)

    assert not unsubscribe_recipient(context, token)
    assert api_queries.get_unsubscribe_target(context.ledger, token) is None
    site.sql("insert into daybook.suppression select address, null, null, 'bounced', 'Gone.' from daybook.delivery")

    assert [row[:3] for row in list_obstacles(site)] == [(T1, "skipped", "bounced")]


def test_the_preview_of_a_plan_is_its_effect_for_each_destination(site):
    site.write_report("invoice", destinations=["billing"], approval="required")
    context, selection = site.open_context(), PlanFilter(DAY, DAY)

    effect = preview_plan(context, selection)

    assert effect.format_lines() == [
        "Mail, 1 e-mail: not planned before",
        f"  {KEY} to {T1}",
        "To billing, 1 delivery: not planned before; is rendered, and then waits for approval",
        f"  {Key('t1', DAY, 'invoice')} to destination billing",
        "To exports, 1 delivery: not planned before",
        f"  {KEY} to destination exports",
    ]
    assert effect.format_queued() == "1 e-mail, 1 delivery to billing and 1 delivery to exports"
    assert apply_plan(context, selection, "cli", expected_digest=effect.digest).effect == effect
    assert site.count_states() == {"queued": 3}


def test_a_listed_address_costs_no_lookup_of_the_placeholder(site):
    ledger = site.open_context().ledger
    with ledger.begin_transaction():
        ledger.execute_statement("set local track_functions = 'pl'")
        for call in (f"find_recipient('t1', 'usage', '{T1}')", "list_recipients('t1', 'usage')"):
            assert ledger.fetch_rows(f"select address from daybook.{call} where problem is null")

        assert ledger.fetch_rows("select funcname from pg_stat_xact_user_functions") == []
