"""OAuth 2 tokens, and XOAUTH2 against an SMTP server and a token endpoint on loopback."""

import json
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from urllib.parse import urlencode

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from daybook.channels.email.composer import Message
from daybook.channels.email.oauth import TokenSource
from daybook.channels.outcomes import Accepted, Outage
from daybook.channels.transport import send_once
from daybook.config.connections import Connections
from daybook.config.oauth_credentials import parse_smtp_oauth
from daybook.core.errors import BadInput
from tests.monitoring.steps import deliver_due, request_reports
from tests.relay import TestRelay
from tests.token_endpoint import CLIENT_ID, CLIENT_SECRET, TokenEndpoint

MAILBOX = "reports@acme.example"
MESSAGE = Message(MAILBOX, "a@school.example", b"Subject: Usage\r\n\r\n", b"Hello\r\n")
TIMEOUT = timedelta(seconds=30)
CLIENT = {"auth_type": "oauth2", "client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}


@pytest.fixture
def endpoint(monkeypatch):
    # A later endpoint can get the same port, and so the same credentials.
    monkeypatch.setattr("daybook.channels.email.oauth._token_sources", {})
    with TokenEndpoint() as server:
        yield server


@pytest.fixture
def relay(endpoint):
    with TestRelay(security="starttls", login=(MAILBOX, "unused"), mechanisms="LOGIN XOAUTH2") as server:
        server.valid_tokens = endpoint.valid_tokens
        yield server


@pytest.fixture
def send_message(relay, endpoint, monkeypatch):
    def send_with_extras(**extra):
        monkeypatch.setenv("AIRFLOW_CONN_DAYBOOK_SMTP", build_uri(relay, endpoint, **extra))
        return send_once(Connections().get_relay(), TIMEOUT, MESSAGE)

    return send_with_extras


def build_uri(relay, endpoint, **extra):
    return f"{relay.uri}&{urlencode(CLIENT | {'token_url': endpoint.url} | extra)}"


def build_source(endpoint, clock=time.monotonic, **extra):
    extra = CLIENT | {"token_url": endpoint.url} | extra
    return TokenSource(parse_smtp_oauth("daybook_smtp", "relay.example", MAILBOX, extra), clock)


def test_token_is_refreshed_before_expiry_and_outlasts_a_failed_refresh(endpoint):
    now = 0
    source = build_source(endpoint, lambda: now)
    assert source.get_token(TIMEOUT) == "access-1"
    now = 3299
    assert source.get_token(TIMEOUT) == "access-1"
    now = 3300
    assert source.get_token(TIMEOUT) == "access-2"

    endpoint.fault = 503, b"Unavailable", {"Retry-After": "120"}
    now = 6700
    assert [source.get_token(TIMEOUT), source.get_token(TIMEOUT)] == ["access-2", "access-2"]
    assert len(endpoint.requests) == 3
    now = 6900
    expected_reply = "Connection daybook_smtp: no OAuth 2 token from 127.0.0.1: HTTP 503"
    assert source.get_token(TIMEOUT) == Outage(expected_reply, timedelta(seconds=120))


def test_concurrent_callers_share_one_refresh(endpoint):
    source, barrier = build_source(endpoint), threading.Barrier(8)

    def replace_token(_):
        rejected_token = source.get_token(TIMEOUT)
        barrier.wait()
        assert source.invalidate_token(rejected_token)
        return rejected_token, source.get_token(TIMEOUT)

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(replace_token, range(8))) == {("access-1", "access-2")}
    expected_form = {
        "grant_type": "client_credentials",
        "client_id": CLIENT_ID,
        "client_secret": CLIENT_SECRET,
        "scope": "https://outlook.office.com/.default",
    }
    assert endpoint.requests == [expected_form] * 2


def test_rotated_refresh_token_is_used_next(endpoint):
    source = build_source(endpoint, refresh_token="refresh-0")
    source.invalidate_token(source.get_token(TIMEOUT))
    source.get_token(TIMEOUT)
    assert [(form["grant_type"], form["refresh_token"]) for form in endpoint.requests] == [
        ("refresh_token", "refresh-0"),
        ("refresh_token", "refresh-1"),
    ]


def test_service_account_signs_an_assertion_for_the_mailbox(endpoint, send_message, tmp_path):
    key = rsa.generate_private_key(65537, 2048)
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    keyfile = {"client_email": "daybook@project.example", "private_key": pem.decode(), "private_key_id": "k1"}
    (tmp_path / "key.json").write_text(json.dumps(keyfile))

    assert isinstance(send_message(key_path=tmp_path / "key.json"), Accepted)

    [form] = endpoint.requests
    assert form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer"
    claims = jwt.decode(form["assertion"], key.public_key(), ["RS256"], audience=endpoint.url)
    assert (claims["iss"], claims["sub"]) == ("daybook@project.example", MAILBOX)
    assert claims["scope"] == "https://mail.google.com/"
    assert "not an RSA key" in send_message(keyfile_dict=json.dumps(keyfile | {"private_key": "invalid"})).reply


@pytest.mark.parametrize("body", [b"<html>", b"[]", b'{"access_token": 5}', b'{"access_token": "a\\r\\nRSET"}'])
def test_malformed_token_response_is_an_outage(endpoint, body):
    endpoint.fault = 200, body
    assert "no valid access_token" in build_source(endpoint).get_token(TIMEOUT).reply


@pytest.mark.parametrize(
    ("host", "extra", "expected"),
    [
        ("smtp.office365.com", {"tenant_id": "t-1"}, "https://login.microsoftonline.com/t-1/oauth2/v2.0/token"),
        ("smtp.gmail.com", {"refresh_token": "r"}, "https://oauth2.googleapis.com/token"),
    ],
)
def test_host_selects_the_token_url(host, extra, expected):
    credentials = parse_smtp_oauth("daybook_smtp", host, None, CLIENT | extra | {"from_email": MAILBOX})
    assert (credentials.token_url, credentials.mailbox) == (expected, MAILBOX)
    assert CLIENT_SECRET not in repr(credentials)


@pytest.mark.parametrize(
    ("login", "extra", "expected"),
    [
        (None, {}, "needs the login"),
        (MAILBOX, {"auth_type": "oauth"}, "auth_type must be basic or oauth2"),
        (MAILBOX, {"client_secret": ""}, "client_id with client_secret"),
        (MAILBOX, {"token_url": "http://login.example/token"}, "token_url must be an https URL"),
        (MAILBOX, {"keyfile_dict": "{"}, "keyfile_dict must be a service account's JSON key"),
        (MAILBOX, {"key_path": "/nonexistent/key.json"}, "key_path cannot be read"),
        (MAILBOX, {"access_token": "a\x01b"}, "access_token has"),
    ],
)
def test_invalid_connection_names_the_field(login, extra, expected):
    with pytest.raises(BadInput, match=f"Connection daybook_smtp: .*{expected}"):
        parse_smtp_oauth("daybook_smtp", "relay.example", login, CLIENT | extra)


def test_rejected_token_is_replaced_once(relay, endpoint, send_message):
    assert isinstance(send_message(access_token="expired"), Accepted)
    assert relay.presented_tokens == ["expired", "access-1"]

    relay.valid_tokens = set()
    assert send_message(access_token="expired") == Outage("535 5.7.8 Authentication failed")
    assert relay.presented_tokens[2:] == ["access-1", "access-2"]


def test_static_token_is_not_retried_or_quoted(relay, endpoint, send_message):
    relay.schedule_reply("auth", "535 5.7.8 Invalid token static-1")
    assert send_message(access_token="static-1", client_id="") == Outage("535 5.7.8 Invalid token ***")
    assert (relay.presented_tokens, endpoint.requests) == (["static-1"], [])


def test_relay_without_xoauth2_gets_no_token(relay, send_message):
    relay.mechanisms = "PLAIN"
    assert "does not offer XOAUTH2" in send_message().reply
    assert relay.presented_tokens == []


def test_token_that_expires_in_mid_run_is_refreshed(site, relay, endpoint):
    site.env["AIRFLOW_CONN_DAYBOOK_SMTP"] = build_uri(relay, endpoint)
    site.write_settings(delivery={"connections": 1})
    site.write_tenants(6)
    relay.hook = lambda stage, _: endpoint.valid_tokens.clear() if (stage, len(relay.received)) == ("end", 2) else None
    request_reports(site)

    deliver_due(site)

    assert site.list_deliveries("state, attempts") == [("sent", 1)] * 6
    assert relay.list_recipients() == [f"t{n}@x.example" for n in range(1, 7)]
    assert relay.presented_tokens == ["access-1", "access-1", "access-2"]


def test_token_endpoint_failure_is_an_outage_that_spends_no_attempt(site, relay, endpoint, caplog):
    caplog.set_level(logging.DEBUG)
    site.env["AIRFLOW_CONN_DAYBOOK_SMTP"] = build_uri(relay, endpoint, client_secret="wrong-s3cret")
    site.write_tenants(2)
    request_reports(site)

    problems = deliver_due(site).list_problems()

    reason = "The relay is out: Connection daybook_smtp: no OAuth 2 token from 127.0.0.1: HTTP 401 invalid_client"
    assert site.list_deliveries("reason") == [(f"{reason} Wrong secret ***.",)] * 2
    assert site.sql("select sum(attempts), bool_and(state in ('queued', 'retrying')) from daybook.delivery") == [
        (0, True)
    ]
    stored_rows = [site.sql(f"select t::text from daybook.{table} t") for table in ("delivery", "event", "breaker")]
    assert "s3cret" not in f"{stored_rows} {problems} {caplog.text}"
    assert relay.total_connections == 0

    site.env["AIRFLOW_CONN_DAYBOOK_SMTP"] = build_uri(relay, endpoint)
    site.skip_waits()
    deliver_due(site)
    assert site.list_deliveries("state, attempts") == [("sent", 1)] * 2
