"""The sweep asks Postmark's search, on loopback, about the deliveries in review."""

import json
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from daybook.engine.delivery import DeliveryStats
from daybook.engine.recovery import review_lookup
from daybook.engine.sweep import run_sweep
from tests.monitoring.steps import request_reports


class SearchHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        [token] = parse_qs(urlsplit(self.path).query)["metadata_daybook_token"]
        self.server.lookups.append((self.headers["X-Postmark-Server-Token"], token))
        messages = [message for message in self.server.messages if message["Metadata"]["daybook_token"] == token]
        body = json.dumps({"TotalCount": len(messages), "Messages": messages}).encode()
        self.send_response(self.server.status)
        if self.server.status == 429:
            self.send_header("Retry-After", "1800")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def postmark(site):
    """t1 to t4 are in review since 10 minutes. `tokens` maps a tenant to its delivery's token."""
    with HTTPServer(("127.0.0.1", 0), SearchHandler) as server:
        server.status, server.messages, server.lookups = 200, [], []
        site.env["AIRFLOW_CONN_DAYBOOK_SMTP"] = f"http://:first-key@127.0.0.1:{server.server_port}"
        site.write_settings(relay="postmark")
        site.write_tenants(4)
        request_reports(site)
        site.sql(
            "update daybook.delivery set state = 'review', reason = 'The response was lost.', attempts = 1, "
            "sending_at = now() - interval '10 minutes' + right(tenant_id, 1)::integer * interval '1 second'"
        )
        server.tokens = dict(site.list_deliveries("tenant_id, token"))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def add_message(postmark, tenant, recipient=None, age=timedelta(minutes=9)):
    postmark.messages.append(
        {
            "MessageID": f"id-{tenant}",
            "Recipients": [recipient or f"{tenant}@x.example"],
            "ReceivedAt": (datetime.now(UTC) - age).isoformat(),
            "Metadata": {"daybook_token": postmark.tokens[tenant]},
        }
    )


def sweep_once(site, postmark):
    """Return the result and the tenants that were looked up. The later steps must run in every sweep."""
    steps = []
    postmark.lookups.clear()
    with site.open_context() as context:
        result = run_sweep(
            context, lambda: steps.append("send") or DeliveryStats(), send_alerts=lambda: steps.append("alert")
        )
    assert steps == ["alert", "send"]
    tenants_by_token = {token: tenant for tenant, token in postmark.tokens.items()}
    return result, [tenants_by_token[token] for _, token in postmark.lookups]


def test_only_a_message_of_this_attempt_and_recipient_settles_a_review(site, postmark):
    add_message(postmark, "t1")
    add_message(postmark, "t2", age=timedelta(hours=2))
    add_message(postmark, "t3", recipient="other@x.example")

    result, tenants = sweep_once(site, postmark)

    assert (result.errors, result.warnings, tenants) == ([], [], ["t1", "t2", "t3", "t4"])
    assert site.list_deliveries("state, evidence, relay_id") == [
        ("sent", "accepted", "id-t1"),
        *[("review", None, None)] * 3,
    ]
    assert site.sql("select detail from daybook.event where kind = 'accepted'") == [
        ("The API of postmark lists it as id-t1",)
    ]


def test_lookups_back_off_and_end_after_a_week(site, postmark):
    for tenant, age in (("t2", "1 minute"), ("t3", "6 days"), ("t4", "8 days")):
        site.sql("update daybook.delivery set sending_at = now() - %s::interval where tenant_id = %s", [age, tenant])
    assert sweep_once(site, postmark)[1] == ["t3", "t1", "t2"]
    delays = "select round(extract(epoch from next_lookup_at - now()) / 120) * 2 from daybook.review_lookup order by 1"
    assert site.sql(delays) == [(4,), (10,), (360,)]
    assert sweep_once(site, postmark)[1] == []

    add_message(postmark, "t1")
    site.sql("update daybook.review_lookup set next_lookup_at = now()")
    sweep_once(site, postmark)
    assert site.count_states() == {"sent": 1, "review": 3}

    site.sql("update daybook.delivery set sending_at = now() where tenant_id = 't3'")
    assert sweep_once(site, postmark)[1] == ["t3"]
    assert site.sql("select count(*) from daybook.review_lookup") == [(2,)]


@pytest.mark.parametrize(("limit", "value"), [("_MAX_LOOKUPS_PER_SWEEP", 1), ("_MAX_SECONDS_PER_SWEEP", 0)])
def test_each_sweep_is_bounded_and_the_next_continues(site, postmark, monkeypatch, limit, value):
    monkeypatch.setattr(review_lookup, limit, value)
    assert [sweep_once(site, postmark)[1] for _ in range(2)] == [["t1"], ["t2"]]


def test_failure_ends_the_lookups_of_this_sweep_and_retry_after_those_of_the_next(site, postmark):
    add_message(postmark, "t3")
    for status, tenant in ((500, "t1"), (429, "t2")):
        postmark.status = status
        result, tenants = sweep_once(site, postmark)
        assert (result.errors, tenants) == ([], [tenant])
        assert f"daybook_smtp failed: HTTP {status}" in result.warnings[0]

    postmark.status = 200
    assert sweep_once(site, postmark)[1] == []
    site.sql("update daybook.lookup_backoff set retry_at = retry_at - interval '30 minutes'")
    assert sweep_once(site, postmark)[1] == ["t3", "t4"]
    assert site.count_states() == {"sent": 1, "review": 3}


def test_each_review_is_looked_up_at_the_relay_that_got_it(site, postmark):
    site.env["AIRFLOW_CONN_SECOND"] = site.env["AIRFLOW_CONN_DAYBOOK_SMTP"].replace("first-key", "second-key")
    site.env["AIRFLOW_CONN_DAYBOOK_SMTP"] = site.env["AIRFLOW_CONN_DAYBOOK_SMTP"].replace(":first-key@", "")
    fallback_relay = {"relay": "postmark", "connection": "second"}
    site.write_settings(relay="postmark", fallback_relay=fallback_relay, redirect_to="staging@acme.example")
    site.sql("update daybook.delivery set relay = 'fallback_relay' where tenant_id = 't2'")
    add_message(postmark, "t2", recipient="staging@acme.example")

    result, _ = sweep_once(site, postmark)

    assert result.errors == ["Connection daybook_smtp has no password. Set it to the API key of postmark."]
    assert postmark.lookups == [("second-key", postmark.tokens["t2"])]
    assert site.list_deliveries("tenant_id", "state = 'sent'") == [("t2",)]
