import json
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from email import message_from_bytes, policy

import jwt
import pytest
import trustme
from hypothesis import given, settings
from hypothesis import strategies as st

from daybook.channels.email.composer import Message
from daybook.channels.email.http_api.api_transport import check_api_access
from daybook.channels.email.http_api.message_fields import parse_message_fields
from daybook.channels.email.http_api.message_lookup import MessageQuery, find_message, supports_lookup
from daybook.channels.outcomes import Accepted, Dropped, Outage, Refused, Unknown
from daybook.channels.transport import open_transport, send_once
from daybook.core.addresses import Address
from daybook.core.content import Content, File
from tests.conformance.mail_targets import TIMEOUT, compose_message, resolve_relay
from tests.conformance.test_transports import send_message
from tests.mail_api.providers import API_KEY, PROVIDERS, build_response
from tests.mail_api.server import TestApi
from tests.relay import Fault
from tests.token_endpoint import CLIENT_ID, CLIENT_SECRET, TokenEndpoint

SENDER = "reports@acme.example"
UNSUBSCRIBE_URL = f"https://acme.example/unsubscribe/{'a' * 900}"
RICH_CONTENT = Content(
    "Umsätze =?x?= " + "für März " * 20 + "✓",
    "Grüße\n.\n",
    '<html><body><p>Grüße</p><img src="cid:chart-1.png"></body></html>',
    images=[File("chart-1.png", "image/png", bytes(range(256)))],
    attachments=[
        File("Umsätze März.csv", "text/csv", "ä,b\r\n".encode()),
        File("r.pdf", "application/pdf", bytes(50_000)),
    ],
)


def parametrize_apis(*providers):
    return pytest.mark.parametrize("api", providers or PROVIDERS, indirect=True)


@pytest.fixture
def api(request):
    with TestApi(request.param) as server:
        yield server


def send_to_api(api, message=None, **extra):
    return send_once(
        resolve_relay(api.build_connection(**extra), api.name), TIMEOUT, message or compose_message(api.name)
    )


def describe_message(message):
    names = "From To Reply-To Subject Message-ID X-Daybook-Token X-Daybook-Intended-To List-Unsubscribe-Post"
    headers = {name: message[name] for name in (*names.split(), "Auto-Submitted", "X-Campaign")}
    parts = [
        (part.get_content_type(), part.get_filename(), part["Content-ID"], part.get_payload(decode=True))
        for part in message.walk()
        if not part.is_multipart()
    ]
    return headers, "".join((message["List-Unsubscribe"] or "").split()), parts


@parametrize_apis()
@pytest.mark.parametrize("redirect_to", [None, "QA <qa@acme.example>"])
def test_recipient_gets_everything_that_the_mime_message_has(api, redirect_to):
    message = compose_message(
        api.name,
        content=RICH_CONTENT,
        to=Address('Müller, "Jo"; Sales', "jo@x.example"),
        settings={"headers": {"X-Campaign": "März"}, "redirect_to": redirect_to},
        unsubscribe_url=None if redirect_to else UNSUBSCRIBE_URL,
        sender=Address("Äcme, Inc.", "billing@acme.example"),
        reply_to=Address("Help", "help@acme.example"),
    )
    outcome = send_to_api(api, message)
    [received] = api.received
    assert outcome.relay_id == (None if api.name == "microsoft365" else received.relay_id)
    expected_recipient = "qa@acme.example" if redirect_to else "jo@x.example"
    assert (received.sender, received.recipient, received.token) == (
        "billing@acme.example",
        expected_recipient,
        f"{1:032x}",
    )
    expected = message_from_bytes(message.head + message.body, policy=policy.default)
    assert describe_message(received.message) == describe_message(expected)


_TEXT = st.text(st.characters(exclude_categories=("C", "Z"), include_characters=' "\\<>=?'), max_size=60)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    subject=_TEXT, name=_TEXT, file_name=_TEXT.filter(lambda text: text and text == text.strip(' "<>')), text=st.text()
)
def test_fields_equal_the_composers_inputs(subject, name, file_name, text):
    content = Content(subject, text, text, attachments=[File(file_name, "text/csv", b"")])
    message = compose_message(content=content, to=Address(name, "a@x.example"))
    fields = parse_message_fields(message)
    assert (fields.subject, fields.text, fields.html) == (subject.strip(" "), text, text)
    assert fields.recipient == Address(" ".join(name.split()), "a@x.example")
    assert [file.name for file in fields.files] == [file_name]
    assert parse_message_fields(Message(message.sender, message.recipient, message.head + message.body, b"")) == fields


@parametrize_apis("postmark", "resend")
def test_long_display_name_is_truncated(api):
    assert isinstance(send_to_api(api, compose_message(api.name, to=Address('"' * 400, "a@x.example"))), Accepted)
    assert api.list_recipients() == ["a@x.example"]


@pytest.mark.parametrize(
    ("api", "headers", "expected"),
    [
        (
            "ses",
            {"X-SES-CONFIGURATION-SET": "reports", "X-SES-MESSAGE-TAGS": "team=a"},
            {
                "ConfigurationSetName": "reports",
                "EmailTags": [{"Name": "team", "Value": "a"}, {"Name": "daybook_token", "Value": f"{1:032x}"}],
            },
        ),
        (
            "sendgrid",
            {
                "X-SMTPAPI": '{"category": "reports", "unique_args": {"n": 1}, '
                '"filters": {"clicktrack": {"settings": {"enable": 0}}}}'
            },
            {
                "categories": ["reports"],
                "custom_args": {"n": "1", "daybook_token": f"{1:032x}"},
                "tracking_settings": {"click_tracking": {"enable": False}},
            },
        ),
        (
            "postmark",
            {"X-PM-Message-Stream": "reports", "X-PM-Metadata-team": "Ä", "X-PM-TrackOpens": "false"},
            {"MessageStream": "reports", "Metadata": {"team": "Ä", "daybook_token": f"{1:032x}"}, "TrackOpens": False},
        ),
    ],
    indirect=["api"],
)
def test_smtp_option_headers_become_api_fields(api, headers, expected):
    assert isinstance(send_to_api(api, compose_message(api.name, settings={"headers": headers})), Accepted)
    assert json.loads(api.requests[0].body).items() >= expected.items()


@parametrize_apis("sendgrid")
def test_smtpapi_option_without_a_field_is_named(api):
    outcome = send_to_api(api, compose_message(api.name, settings={"headers": {"X-SMTPAPI": '{"send_at": 1}'}}))
    assert isinstance(outcome, Outage) and "send_at" in outcome.reply and api.requests == []


@parametrize_apis()
def test_documented_errors_have_their_scope(api):
    outcomes = {}
    for kind in ("mailbox", "sender", "quota", "account"):
        api.schedule_error(kind)
        outcomes[kind] = send_to_api(api)
    mailbox, sender, quota, account = outcomes.values()
    assert isinstance(mailbox, Refused) and mailbox.signature.startswith("mailbox ")
    assert isinstance(sender, Outage) and sender.is_about_sender and isinstance(sender.if_isolated, Refused)
    assert isinstance(quota, Outage) and quota.throttled and not quota.is_about_sender
    assert isinstance(account, Outage) and not account.throttled and not account.is_about_sender
    assert api.provider.errors["mailbox"][2] in mailbox.reply
    assert api.received == []


@parametrize_apis()
def test_statuses_without_a_documented_error(api):
    expected = {
        301: Outage,
        400: Refused,
        408: Outage,
        413: Refused,
        500: Unknown,
        502: Unknown,
        503: Unknown,
        504: Unknown,
    }
    outcome_types = {}
    for status in expected:
        api.schedule_fault("end", Fault(build_response(status, b"<html>\xff</html>", {"Content-Type": "text/html"})))
        outcome_types[status] = type(send_to_api(api))
    assert outcome_types == expected
    api.schedule_status(503, {"Retry-After": 20})
    assert send_to_api(api).retry_after == timedelta(seconds=20)
    api.schedule_status(504, {"Retry-After": 20})
    assert isinstance(send_to_api(api), Unknown)
    assert len(api.requests) == len(expected) + 2


@parametrize_apis()
@pytest.mark.parametrize("body", [b"<html>Sign in</html>", {}, [1], b"[" * 100_000])
def test_200_that_is_not_the_providers_confirmation_is_unknown(api, body):
    api.schedule_fault("end", Fault(build_response(200, body)))
    assert isinstance(send_to_api(api), Unknown)


@parametrize_apis("postmark")
def test_reply_omits_a_key_that_the_server_echoes(api):
    api.schedule_fault("end", Fault(f"401 Bad token {API_KEY}\n"))
    assert send_to_api(api).reply == "HTTP 401 Bad token ***"


@parametrize_apis("sendgrid", "gmail")
def test_providers_own_retry_time_is_honoured(api):
    retry_at = datetime.now(UTC) + timedelta(hours=1)
    text = f"User-rate limit exceeded. Retry after {retry_at:%Y-%m-%dT%H:%M:%S}.000Z (Mail sending)"
    headers = {"X-RateLimit-Reset": int(retry_at.timestamp())}
    api.schedule_fault("end", Fault(api.provider.build_error(429, None, text, headers)))
    assert timedelta(minutes=50) < send_to_api(api).retry_after <= timedelta(hours=1)


@pytest.mark.parametrize(("api", "limit"), [("microsoft365", 3_000_000), ("postmark", 10_000_000)], indirect=["api"])
def test_message_over_the_providers_limit_is_refused_unsent(api, limit):
    def send_attachment(size):
        content = Content("s", "t", "h", attachments=[File("a.bin", "application/pdf", bytes(size))])
        return send_to_api(api, compose_message(content=content))

    assert f"at most {limit:,}" in send_attachment(limit * 3 // 4).reply
    assert api.requests == []
    assert isinstance(send_attachment(limit * 7 // 10), Accepted)


@parametrize_apis("resend")
def test_stored_message_repeats_byte_for_byte_under_its_key(api):
    message = compose_message("resend", content=RICH_CONTENT, unsubscribe_url=UNSUBSCRIBE_URL)
    api.schedule_lost_reply()
    assert isinstance(send_to_api(api, message), Unknown)
    stored = Message(message.sender, message.recipient, message.head + message.body, b"")
    assert isinstance(send_to_api(api, stored), Accepted)
    assert api.requests[0] == api.requests[1] and api.requests[0].headers["idempotency-key"] == f"{1:032x}"
    assert isinstance(send_to_api(api, compose_message("resend")), Unknown)
    assert len(api.received) == 1
    new_key = message.head.replace(f"Key: {1:032x}".encode(), f"Key: {1:032x}-1".encode())
    assert isinstance(send_to_api(api, replace(message, head=new_key)), Accepted)
    assert [received.token for received in api.received] == [f"{1:032x}"] * 2


@parametrize_apis("microsoft365", "gmail")
def test_rejected_token_is_replaced_once_in_mid_run(api):
    with TokenEndpoint() as endpoint:
        api.valid_tokens = endpoint.valid_tokens
        grant = {
            "client_id": CLIENT_ID,
            "client_secret": CLIENT_SECRET,
            "refresh_token": "r",
            "token_url": endpoint.url,
        }
        transport = open_transport(resolve_relay(api.build_connection(**grant), api.name), TIMEOUT)

        def send_numbers(*numbers):
            return [type(send_message(transport, compose_message(number=number))) for number in numbers]

        assert send_numbers(1, 2) == [Accepted, Accepted] and len(endpoint.requests) == 1
        endpoint.valid_tokens.clear()
        assert send_numbers(3, 3) == [Dropped, Accepted] and len(endpoint.requests) == 2
        api.valid_tokens = set()
        assert send_numbers(4, 4, 4) == [Dropped, Outage, Outage]
        endpoint.fault = 503, {"error": "busy"}
        assert "no OAuth 2 token" in transport.prepare_message(compose_message()).reply
        transport.close_connection()
    assert len(api.received) == 3


@parametrize_apis()
def test_access_check_sends_nothing_and_detects_a_wrong_key(api):
    assert check_api_access(resolve_relay(api.uri, api.name), TIMEOUT, SENDER) is None
    outage = check_api_access(resolve_relay(api.build_connection(password="wrong"), api.name), TIMEOUT, SENDER)
    assert api.provider.errors["credentials"][2] in outage.reply
    assert api.received == []


@parametrize_apis("microsoft365", "gmail")
def test_send_once_repeats_once_after_a_rejected_token(api):
    with TokenEndpoint() as endpoint:
        api.valid_tokens = endpoint.valid_tokens
        grant = {"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET, "refresh_token": "r"}
        relay = resolve_relay(api.build_connection(token_url=endpoint.url, access_token="expired", **grant), api.name)

        assert isinstance(send_once(relay, TIMEOUT, compose_message()), Accepted)
        assert (len(api.requests), len(api.received)) == (2, 1)

        api.valid_tokens = set()
        assert isinstance(send_once(relay, TIMEOUT, compose_message()), Outage)
        assert (len(api.requests), len(api.received)) == (4, 1)


@parametrize_apis("gmail")
def test_service_account_has_separate_tokens_for_sending_and_lookups(api):
    key = {
        "client_email": "sa@acme.example",
        "private_key": trustme.CA(key_type=trustme.KeyType.RSA).private_key_pem.bytes().decode(),
    }
    with TokenEndpoint() as endpoint:
        api.valid_tokens = endpoint.valid_tokens
        connection = api.build_connection(
            keyfile_dict=key, from_email=SENDER, token_url=endpoint.url, access_token="expired"
        )
        relay = resolve_relay(connection, "gmail")
        assert check_api_access(relay, TIMEOUT, SENDER) is None
        assert isinstance(send_once(relay, TIMEOUT, compose_message()), Accepted)
        query = MessageQuery(
            f"{1:032x}", "r1@x.example", "<replaced@gmail.example>", datetime.now(UTC) - timedelta(minutes=1)
        )
        assert isinstance(find_message(relay, query, TIMEOUT), Accepted)
    claims = [jwt.decode(form["assertion"], options={"verify_signature": False}) for form in endpoint.requests]
    assert [(claim["sub"], claim["scope"].rpartition("/")[2]) for claim in claims] == [
        (SENDER, "gmail.send"),
        (SENDER, "gmail.readonly"),
    ]


@parametrize_apis()
def test_lookup_is_supported_where_the_api_has_a_search(api):
    assert supports_lookup(resolve_relay(api.uri, api.name)) == (api.name in ("postmark", "mailgun", "gmail"))


@parametrize_apis("postmark", "mailgun", "gmail")
def test_lookup_needs_the_token_the_recipient_and_the_time(api):
    relay, to = resolve_relay(api.uri, api.name), Address("Jo", "jo@x.example")

    def find(number=2, recipient=to.email, offset_seconds=-60):
        sent_after = datetime.fromtimestamp(time.time() + offset_seconds, UTC)
        return find_message(
            relay, MessageQuery(f"{number:032x}", recipient, f"<{number:032x}@acme.example>", sent_after), TIMEOUT
        )

    assert find() is None
    for number in (1, 2, 3):
        send_to_api(api, compose_message(api.name, number, to=to))
    assert find().relay_id == (f"{2:032x}@acme.example" if api.name == "mailgun" else api.received[1].relay_id)
    assert [find(number=4), find(recipient="o@x.example"), find(offset_seconds=60)] == [None] * 3
    api.schedule_status(429, {"Retry-After": 9})
    assert find().retry_after == timedelta(seconds=9)
    for fault in (Fault("500 Error"), Fault(disconnect=True), Fault(build_response(200, b"<html>"))):
        api.schedule_fault("end", fault)
        assert isinstance(find(), Outage)
