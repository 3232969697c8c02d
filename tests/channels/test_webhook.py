"""The webhook transport, against a receiver that verifies signatures."""

import base64
import time
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest

from daybook.channels.destinations.webhook_transport import compute_signature
from daybook.channels.outcomes import Accepted, Deferred, Outage, Refused, Unknown
from tests.channels.http_servers import WEBHOOK_SECRET, WebhookReceiver
from tests.channels.messages import build_destination, build_message, deliver_message


def test_payload_has_the_key_the_period_and_the_data(receiver):
    outcome = deliver_message(build_destination(receiver.build_fields(), type="webhook"))

    assert outcome == Accepted(f"127.0.0.1:{receiver.server_port} returned HTTP 200.")
    period = {
        "first_date": "2026-03-10",
        "last_date": "2026-03-10",
        "window_start": "2026-03-10T00:00:00Z",
        "window_end": "2026-03-11T00:00:00Z",
        "timezone": "UTC",
    }
    data = {
        "key": "t1:2026-03-10:usage",
        "tenant_id": "t1",
        "report_date": "2026-03-10",
        "report_type": "usage",
        "revision": 1,
        "corrected": False,
        "period": period,
        "subject": "Usage",
        "datasets": {"items": [{"item": "report-secret"}]},
    }
    payload = {"type": "report.ready", "timestamp": "2026-03-11T00:00:00Z", "data": data}
    assert receiver.events == [("msg_token1", payload)]


def test_signature_matches_the_vector_of_the_standard_webhooks_libraries():
    key = base64.b64decode("MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw")

    signature = compute_signature(key, "msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, b'{"test": 2432232314}')

    assert signature == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


def test_retry_has_the_same_id_and_body_and_a_new_timestamp(receiver, monkeypatch):
    destination = build_destination(receiver.build_fields(), type="webhook")
    receiver.faults["hook"] = ["lose_response"]

    clock = SimpleNamespace(time=iter([now := int(time.time()), now + 60]).__next__)
    monkeypatch.setattr("daybook.channels.destinations.webhook_transport.time", clock)

    first_outcome = deliver_message(destination)
    second_outcome = deliver_message(destination)

    first, second = receiver.requests
    assert (type(first_outcome), type(second_outcome)) == (Unknown, Accepted)
    assert (first.headers["webhook-id"], first.body) == (second.headers["webhook-id"], second.body)
    assert int(second.headers["webhook-timestamp"]) - int(first.headers["webhook-timestamp"]) == 60


@pytest.mark.parametrize(
    ("status", "expected", "if_isolated"),
    [
        (202, Accepted, None),
        (400, Refused, None),
        (401, Outage, Refused),
        (408, Deferred, None),
        (410, Outage, Refused),
        (413, Refused, None),
        (500, Outage, Deferred),
        (503, Outage, None),
    ],
)
def test_status_maps_to_an_outcome_without_the_response_body(receiver, status, expected, if_isolated):
    receiver.faults["hook"] = [(status, b"cannot parse report-secret")]

    outcome = deliver_message(build_destination(receiver.build_fields(), type="webhook"))

    assert outcome.reply == f"127.0.0.1:{receiver.server_port} returned HTTP {status}."
    assert type(outcome) is expected
    assert isinstance(getattr(outcome, "if_isolated", None), if_isolated or type(None))
    assert len(receiver.requests) == 1


def test_rate_limit_carries_retry_after(receiver):
    receiver.faults["hook"] = [(429, b"", {"Retry-After": "7"})]

    outcome = deliver_message(build_destination(receiver.build_fields(), type="webhook"))

    assert (outcome.throttled, outcome.retry_after) == (True, timedelta(seconds=7))


@pytest.mark.parametrize("status", [301, 307])
def test_redirect_is_not_followed(receiver, status):
    with WebhookReceiver() as other:
        receiver.faults["hook"] = [(status, b"", {"Location": f"{other.url}/hook"})]
        outcome = deliver_message(build_destination(receiver.build_fields(), type="webhook"))

    assert isinstance(outcome, Outage) and "Redirects are not followed" in outcome.reply
    assert other.requests == []


@pytest.mark.parametrize(
    ("password", "key"),
    [(f"whsec_bmV3 {WEBHOOK_SECRET}", None), ("whsec_bmV3IQ", b"new!"), ("plain text", b"plain text")],
)
def test_secret_forms_verify(receiver, password, key):
    receiver.key = key or receiver.key

    assert isinstance(deliver_message(build_destination(receiver.build_fields(password), type="webhook")), Accepted)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"password": None}, "has no password"),
        ({"password": "whsec_"}, "not base64"),
        ({"password": "whsec_s3cret*"}, "not base64"),
        ({"host": None}, "has no host"),
    ],
)
def test_invalid_connection_sends_nothing(receiver, changes, expected):
    outcome = deliver_message(build_destination(replace(receiver.build_fields(), **changes), type="webhook"))

    assert isinstance(outcome, Outage) and expected in outcome.reply and "s3cret" not in outcome.reply
    assert receiver.requests == []


def test_content_without_data_is_refused(receiver):
    outcome = deliver_message(build_destination(receiver.build_fields(), type="webhook"), build_message(data=None))

    assert isinstance(outcome, Refused) and receiver.requests == []
