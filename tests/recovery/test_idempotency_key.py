"""Resend's idempotency key is the same for a retry, and new after `resolve --resend`."""

import json

import pytest

from daybook.channels.email.events import read_webhook
from daybook.engine.recovery.reconcile import reconcile_events
from tests.installation import DAY
from tests.mail_api.server import TestApi
from tests.monitoring.steps import deliver_due, request_reports
from tests.relay import TestRelay


@pytest.fixture(params=["smtp", "http"])
def relay(request):
    with TestRelay(idempotent=True) if request.param == "smtp" else TestApi("resend") as server:
        yield server


def deliver_until_review(site):
    for _ in range(2):
        site.skip_waits()
        deliver_due(site)
    assert site.count_states() == {"review": 1}


def test_resolved_resend_has_a_new_key_and_the_same_token(site, relay):
    site.write_settings(relay="resend", delivery={"attempts": 2, "rate_per_second": 1000})
    site.write_tenants(1)
    relay.schedule_lost_reply(times=None)
    request_reports(site)
    deliver_until_review(site)
    assert (len(relay.received), relay.repeats) == (1, 1)

    site.run_command("resolve", f"t1:{DAY}:usage", "--resend", "--reason", "It did not arrive")
    deliver_until_review(site)

    [(token,)] = site.list_deliveries("token")
    assert ([message.token for message in relay.received], relay.repeats) == ([token, token], 2)
    assert list(relay._keys) == [token, f"{token}-1"]
    headers = [{"name": name, "value": value} for name, value in relay.received[1].message.items()]
    event = {"type": "email.delivered", "data": {"email_id": "e-2", "to": ["t1@x.example"], "headers": headers}}
    reconcile_events(site.open_context(), read_webhook("resend", json.dumps(event).encode()))
    assert site.list_deliveries("state, evidence") == [("sent", "delivered")]


@pytest.mark.parametrize("is_in_doubt", [False, True])
@pytest.mark.parametrize("addresses", [(None, "qa@acme.example"), ("qa@acme.example", None)])
def test_a_stored_message_is_not_sent_after_redirect_to_has_changed(site, relay, addresses, is_in_doubt):
    site.write_tenants(1)
    if is_in_doubt:
        relay.schedule_lost_reply()
    else:
        relay.schedule_reply("end", "429 Slow down")
    for address in addresses:
        site.write_settings(relay="resend", **({"redirect_to": address} if address else {}))
        request_reports(site)
        site.skip_waits()
        deliver_due(site)

    assert site.count_states() == {"review" if is_in_doubt else "sent": 1}
    assert relay.list_recipients() == [addresses[0 if is_in_doubt else 1] or "t1@x.example"]
    assert relay.repeats == 0
