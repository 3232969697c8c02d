"""Each source has its own breaker and query limit, and a type that uses :tenant_ids gets large batches."""

import socket
import threading
from contextlib import closing

import pytest

from daybook.engine.delivery import deliver_reports
from daybook.ledger.claim_queries import Scope
from demo.service import LOOPBACK, find_free_port
from tests.engine.sending import deliver_due, plan_and_deliver, plan_dates, retry_deliveries
from tests.installation import wait_until

BATCHED_ITEMS = """
    select tenant as tenant_id, 'query-' || extract(epoch from statement_timestamp()) as item
    from sales where tenant in (:tenant_ids) and (select pg_sleep(1.3)) is not null
"""


def write_shards(site, bad_uri, bad_count=60):
    """The tenants on the shard `bad` are first in the queue."""
    site.env |= {"AIRFLOW_CONN_BAD": bad_uri, "AIRFLOW_CONN_GOOD": site.database.uri}
    site.write_report("usage", source="{{ tenant.shard }}")
    bad_tenants = [{"tenant_id": f"a{n}", "shard": "bad"} for n in range(bad_count)]
    site.write_tenants(*bad_tenants, *({"tenant_id": f"b{n}", "shard": "good"} for n in range(20)))
    plan_dates(site, tenants=tuple(row["tenant_id"] for row in bad_tenants))
    plan_dates(site)


def get_closed_port_uri():
    return f"postgres://reader@{LOOPBACK}:{find_free_port()}/shard"


def test_a_dead_shard_stops_no_other_and_spends_no_attempts(site):
    write_shards(site, get_closed_port_uri())

    stats = deliver_due(site)

    assert site.list_deliveries("state", "tenant_id like 'b%'") == [("sent",)] * 20
    waiting = site.list_deliveries("cause, attempts, reason like 'The source bad is out: %'", "tenant_id like 'a%'")
    assert waiting == [("outage", 0, True)] * 60
    assert site.sql("select name from daybook.breaker where open_until is not null") == [("source:bad",)]
    assert [message[:22] for message in stats.error_messages] == ["The source bad is out:"]


def test_an_open_breaker_is_probed_once_and_closes_when_the_shard_returns(site):
    write_shards(site, get_closed_port_uri())
    deliver_due(site)
    [(failure_count,)] = site.sql("select failures from daybook.breaker where name = 'source:bad'")

    retry_deliveries(site)
    assert site.sql("select failures from daybook.breaker where name = 'source:bad'") == [(failure_count + 1,)]

    site.env["AIRFLOW_CONN_BAD"] = site.database.uri
    assert retry_deliveries(site).list_problems() == []
    assert site.count_states() == {"sent": 80} and len(site.relay.received) == 80


def test_an_outage_of_the_default_source_stops_no_type_with_another_source(site):
    site.env |= {"AIRFLOW_CONN_DAYBOOK_SOURCE": get_closed_port_uri(), "AIRFLOW_CONN_WAREHOUSE": site.database.uri}
    site.write_report("billing", source="warehouse")
    site.write_tenants(30)
    plan_dates(site, types=("usage",))
    deliver_due(site)

    plan_and_deliver(site)

    assert site.list_deliveries("state", "report_type = 'billing'") == [("sent",)] * 30


def test_a_hanging_shard_delays_no_other_and_gets_at_most_its_query_limit(site):
    site.write_settings(source={"queries": 2})
    with closing(socket.create_server((LOOPBACK, 0), backlog=128)) as listener:
        write_shards(site, f"postgres://reader@{LOOPBACK}:{listener.getsockname()[1]}/shard?connect_timeout=300")

        deliver_due(site, stop=lambda: len(site.relay.received) == 20)

        listener.setblocking(False)
        connection_count = 0
        with pytest.raises(BlockingIOError):
            for connection_count in range(100):  # noqa: B007
                listener.accept()[0].close()
    assert connection_count == 2
    assert set(site.list_deliveries("state, attempts", "tenant_id like 'a%'")) == {("queued", 0)}
    assert site.list_deliveries("state", "reason like 'It is waiting for the source bad %'")


def test_many_databases_use_few_threads_and_are_resolved_in_the_main_thread(site):
    site.write_settings(source={"queries": 3})
    site.write_report("usage", source="db_{{ tenant.id }}")
    site.write_tenants(60)
    plan_dates(site)
    context, lookup_threads, fetcher_counts = site.open_context(), set(), []
    get_fields = context.connections.get_fields

    def get_shard_fields(conn_id):
        lookup_threads.add(threading.current_thread())
        fetcher_counts.append(sum(thread.name == "daybook-render" for thread in threading.enumerate()))
        return get_fields("daybook_source" if conn_id.startswith("db_") else conn_id)

    context.connections.get_fields = get_shard_fields
    wait_until(lambda: all(thread.name != "daybook-render" for thread in threading.enumerate()))

    assert deliver_reports(context, Scope()).states == {"sent": 60}
    assert lookup_threads == {threading.main_thread()} and max(fetcher_counts) <= 24
    assert site.sql("select name from daybook.breaker order by 1") == [("relay",), ("source",)]


def test_a_slow_batched_query_runs_once_for_all_tenants(site):
    site.sql("create table sales as select 't' || n as tenant from generate_series(1, 120) n")
    site.write_report("usage", items=BATCHED_ITEMS)
    site.write_tenants(120)

    assert plan_and_deliver(site).states == {"sent": 120}

    attachments = [next(item.message.iter_attachments()).get_content() for item in site.relay.received]
    assert len({text.partition("query-")[2] for text in attachments}) == 1
    assert site.sql("select max(fence) from daybook.delivery") == [(1,)]
