"""Claims and send authorizations, call by call."""

from uuid import uuid4

from daybook.ledger import claim_queries
from daybook.ledger.claim_queries import Lease, Scope, SendStart, Slots
from tests.engine.sending import plan_dates
from tests.installation import get_past_date


def create_lease(context):
    lease = Lease(context.ledger, uuid4(), "test", context.settings)
    lease.renew_lease(Slots(0, 0), needs_slots=True)
    return lease


def claim_report(lease, is_idle=True):
    return lease.claim_reports(Scope(), 1, is_idle).reports[0]


def reclaim_all_leases(context):
    context.ledger.execute_statement("delete from daybook.worker")
    claim_queries.reclaim_expired_leases(context.ledger, context.settings)


def test_a_lost_batch_is_isolated_only_after_its_second_loss(site):
    site.write_tenants(claim_queries.MAX_CLAIMED_DELIVERIES + 1)
    plan_dates(site)
    context = site.open_context()

    for is_isolated in (False, True):
        create_lease(context).claim_reports(Scope(), 1000, is_idle=True)
        reclaim_all_leases(context)
        assert site.sql("select distinct alone from daybook.delivery") == [(is_isolated,)]


def test_the_sweep_deletes_only_the_breakers_that_nothing_waits_for(site):
    site.write_tenants(1)
    plan_dates(site)
    site.sql("update daybook.delivery set blocked_by = 'source:used'")
    site.sql("""
        insert into daybook.breaker (name, failures, open_until)
        select unnest('{source:used,source:removed}'::text[]), 3, now() - interval '2 hours'
    """)
    site.sql("insert into daybook.breaker (name, failures) values ('sender:removed@acme.example', 1)")

    claim_queries.expire_deliveries(site.open_context().ledger)

    assert site.sql("select name from daybook.breaker order by 1") == [("relay",), ("source",), ("source:used",)]


def test_of_two_claims_by_one_worker_only_the_later_may_start(site):
    site.write_tenants(1)
    plan_dates(site)
    context = site.open_context()
    lease = create_lease(context)
    [old] = claim_report(lease).deliveries
    reclaim_all_leases(context)
    lease.renew_lease(Slots(0, 0), needs_slots=True)
    [new] = claim_report(lease).deliveries

    starts = [SendStart(delivery.id, delivery.fence, None) for delivery in (old, new)]

    assert lease.record_results([], starts) == (starts[1:], {})


def test_a_claim_whose_answer_was_lost_costs_no_attempt(site):
    site.write_tenants(1)
    plan_dates(site)
    lease = create_lease(site.open_context())
    claim_report(lease)

    assert claim_report(lease).deliveries[0].attempts == 0


def test_todays_lost_report_comes_before_a_recovery(site):
    site.write_tenants({"tenant_id": "t1", "send_at": "00:00"})
    site.backdate_first_sync(1)
    plan_dates(site, get_past_date(1), automatic=True)
    context = site.open_context()
    claim_report(create_lease(context))
    reclaim_all_leases(context)
    plan_dates(site)
    lease = create_lease(context)

    assert lease.claim_reports(Scope(), 1, is_idle=False).reports == []
    assert claim_report(lease).report_date == get_past_date(1)
