"""`anomaly_check` against a real source, ledger and relay."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date, time, timedelta
from uuid import uuid4

import pytest

from daybook.core.filters import PlanFilter
from daybook.core.keys import Key
from daybook.core.scheduling.business_days import BusinessDays
from daybook.core.scheduling.calendars import ReportCalendar, ScheduleRule
from daybook.core.scheduling.periods import Clock
from daybook.engine.anomalies.sampler import list_compared_periods
from daybook.engine.calendar import Calendar
from daybook.engine.delivery import deliver_reports
from daybook.engine.inspection.explain import explain_report
from daybook.engine.monitoring.alerts import raise_alerts
from daybook.engine.verify import verify_plan
from daybook.ledger import anomaly_queries
from daybook.ledger.claim_queries import Scope
from tests.engine.sending import deliver_due, plan_and_deliver, plan_dates
from tests.installation import DAY

ITEMS = "select item, sum(amount) as amount from sale where tenant_id = :tenant_id and day = :report_date group by 1"
DOUBLE_LOAD = "insert into sale select * from sale where day = %s"
CHECKED_AT = "select checked_at from daybook.anomaly_verdict"


def create_sales(site, tenant_count, history_days=35, **keys):
    site.sql("create table sale (tenant_id text, day date, item text, amount numeric)")
    site.sql(
        "insert into sale select 't' || t, %s::date - d, 'item' || i, 7000 + 13 * t + d %% 5"
        " from generate_series(1, %s::int) t, generate_series(0, %s::int) d, generate_series(1, 3) i",
        [DAY, tenant_count, history_days],
    )
    site.write_report("usage", ITEMS, anomaly_check=True, **keys)
    site.write_tenants(tenant_count)


def evaluate_again(site):
    site.sql("update daybook.anomaly_verdict set recheck_at = now() where isfinite(recheck_at)")
    site.skip_waits()
    return deliver_due(site)


def list_causes(site):
    return sorted(set(site.list_deliveries("state, cause")), key=str)


def test_doubled_load_holds_the_date_until_it_is_corrected(site):
    create_sales(site, 6)
    site.sql(DOUBLE_LOAD, [DAY])
    site.write_report("other")
    site.write_tenants(6)
    plan = plan_dates(site)
    assert "far higher for 6 of 6 sampled tenants" in deliver_due(site).list_problems()[0]
    assert set(site.list_deliveries("report_type, state, cause, attempts")) == {
        ("usage", "queued", "anomaly", 0),
        ("other", "sent", None, 1),
    }
    context = site.open_context()
    assert "The sum of items.amount is far higher" in verify_plan(context, plan).problems[0]
    next_step = explain_report(context, Key("t1", DAY, "usage")).next_step
    assert f"daybook approve --date {DAY} --report usage" in next_step
    [alert] = raise_alerts(context, lambda _: None)
    assert (alert.kind, f"usage of {DAY}, 6 reports" in alert.text) == ("anomaly", True)

    checked_at = site.sql(CHECKED_AT)
    deliver_due(site)
    assert site.sql(CHECKED_AT) == checked_at
    evaluate_again(site)
    assert site.sql(CHECKED_AT) > checked_at
    assert raise_alerts(context, lambda _: None) == []

    site.sql("update sale set amount = amount / 2 where day = %s", [DAY])
    assert evaluate_again(site).list_problems() == []
    assert site.count_states() == {"sent": 12}


def test_run_prints_the_reason_once(site):
    create_sales(site, 3)
    site.sql(DOUBLE_LOAD, [DAY])
    result = site.run_day(status=1)
    assert (result.stdout + result.stderr).count("far higher for 3 of 3") == 1


def test_failed_load_is_held_and_not_skipped_as_empty(site):
    create_sales(site, 3, skip_if_empty=True)
    site.sql("delete from sale where day = %s", [DAY])
    result = site.run_day(status=1)
    assert "The row count of items is zero for 3 of 3 sampled tenants" in result.stdout + result.stderr
    assert list_causes(site) == [("queued", "anomaly")]
    preview = site.run_command("preview", "usage", "--date", DAY, "--out", site.home.parent / "out")
    assert "Held. The anomaly check holds this date." in preview.stdout


def test_approving_a_date_covers_reports_that_are_planned_later(site):
    create_sales(site, 3)
    site.sql(DOUBLE_LOAD, [DAY])
    plan_dates(site, tenants=("t1",))
    deliver_due(site)
    site.run_command("approve", "--date", DAY, "--report", "usage", "--reason", "a sale", "--yes")
    assert plan_and_deliver(site).list_problems() == []
    assert site.count_states() == {"sent": 3}


@pytest.mark.parametrize("tenant_count", [1, 2, 3])
def test_one_deviating_tenant_holds_nobody(site, tenant_count):
    create_sales(site, tenant_count)
    site.sql("delete from sale where day = %s and tenant_id = 't1'", [DAY])
    plan_and_deliver(site)
    assert site.count_states() == {"sent": tenant_count}


def test_type_without_history_is_not_held(site):
    create_sales(site, 4, history_days=8)
    site.sql(DOUBLE_LOAD, [DAY])
    plan_and_deliver(site)
    assert site.count_states() == {"sent": 4}


def test_run_for_one_tenant_is_judged_on_all(site):
    create_sales(site, 4, blocks=[{"table": "items"}, {"numbers": "totals"}])
    site.write_file("reports/usage/totals.sql", f"select sum(amount) as revenue from ({ITEMS}) i")
    site.sql(DOUBLE_LOAD, [DAY])
    plan_dates(site, tenants=("t1",))
    assert "totals.revenue is far higher for 4 of 4" in deliver_due(site).list_problems()[0]


def test_data_is_judged_only_once_it_is_ready(site):
    create_sales(site, 3)
    site.sql("create table load (is_done boolean); insert into load values (false)")
    site.write_file("reports/usage/ready.sql", "select is_done from load")
    assert plan_and_deliver(site).list_problems() == []
    assert list_causes(site) == [("queued", "anomaly_pending")]
    site.sql(DOUBLE_LOAD, [DAY])
    site.sql("update load set is_done = true")
    deliver_due(site)
    assert list_causes(site) == [("queued", "anomaly_pending")]
    evaluate_again(site)
    assert list_causes(site) == [("queued", "anomaly")]
    site.sql("update load set is_done = false")
    evaluate_again(site)
    assert list_causes(site) == [("queued", "anomaly")]


def test_query_error_is_no_pass(site):
    create_sales(site, 3)
    site.sql("alter table sale rename to loading")
    assert "could not run" in plan_and_deliver(site).list_problems()[0]
    assert list_causes(site) == [("queued", "anomaly")]
    site.sql("alter table loading rename to sale")
    evaluate_again(site)
    assert site.count_states() == {"sent": 3}


def test_concurrent_workers_evaluate_a_date_once(site):
    create_sales(site, 30)
    site.sql(
        "create table evaluation (state text);"
        "create function log_evaluation() returns trigger language plpgsql as"
        " $$ begin insert into public.evaluation values (new.state); return null; end $$;"
        "create trigger logged after insert or update on daybook.anomaly_verdict"
        " for each row execute function log_evaluation()"
    )
    plan_dates(site)
    contexts = [site.open_context() for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda context: deliver_reports(context, Scope()), contexts))
    assert site.sql("table evaluation") == [("pending",), ("passed",)]
    assert site.count_states() == {"sent": 30}
    assert site.sql(f"select bool_and(sending_at > ({CHECKED_AT})) from daybook.delivery") == [(True,)]


def test_evaluation_of_a_dead_worker_is_taken_over(site):
    create_sales(site, 3)
    ledger, item = site.open_context().ledger, anomaly_queries.TypeDate(DAY, "usage")
    assert anomaly_queries.claim_evaluation(ledger, item, uuid4(), ledger.get_current_time())
    plan_and_deliver(site)
    assert site.count_states() == {"sent": 3}


def test_only_due_tenants_are_sampled_and_a_larger_bucket_is_checked_again(site):
    site.write_report("usage", anomaly_check=True)
    zones = ["Asia/Tokyo"] * 2 + ["America/New_York"] * 6
    site.write_tenants(*({"tenant_id": f"t{index}", "timezone": zone} for index, zone in enumerate(zones)))
    context = site.open_context()
    calendar = Calendar(context, PlanFilter(DAY, DAY))
    entries = calendar.get_entries(DAY)
    early, late = sorted(entry.due_at for entry in entries)
    for due_through, expected_ids, expected_doubles_at in ((early, "01", late), (late, "234567", None)):
        population = anomaly_queries.fetch_population(context.ledger, calendar.build_expected(entries), due_through)
        assert sorted(item.tenant_id for item in population.candidates) == [f"t{digit}" for digit in expected_ids]
        assert population.doubles_at == expected_doubles_at


def test_lapsed_pass_is_evaluated_again(site):
    create_sales(site, 4)
    plan_dates(site, tenants=("t1",))
    deliver_due(site)
    site.sql(DOUBLE_LOAD, [DAY])
    site.sql("update daybook.anomaly_verdict set recheck_at = now()")
    plan_and_deliver(site)
    assert site.count_states() == {"sent": 1, "queued": 3}


@pytest.mark.parametrize(
    ("schedule", "report_date", "expected_offsets"),
    [
        ("daily", date(2026, 6, 1), [0, 14, 21, 28, 35]),
        ("daily", date(2026, 5, 25), [0]),
        ("weekly", date(2026, 5, 31), [0, 7, 14, 21, 28]),
        ("monthly", date(2026, 5, 31), [0, 31, 61, 92, 120]),
    ],
)
def test_compared_periods_leave_out_holidays(schedule, report_date, expected_offsets):
    """2026-05-25 is Memorial Day."""
    calendar = ReportCalendar(Clock("UTC", time(0), time(7)), ScheduleRule(schedule))
    periods = list_compared_periods(calendar, BusinessDays("US"), report_date)
    assert [item.report_date for item in periods] == [report_date - timedelta(days) for days in expected_offsets]
