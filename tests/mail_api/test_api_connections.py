import json

import pytest

from daybook.config.connections import Connections, HttpEndpoint, build_http_endpoint
from daybook.core.errors import BadInput
from daybook.engine.context import open_context
from tests.conformance.mail_targets import resolve_relay

AWS = {"conn_type": "aws", "extra": {"region_name": "eu-west-1"}}


@pytest.mark.parametrize(
    ("connection", "expected"),
    [
        ("http://:hush@api.example/v1/hook", ("https", "api.example", 443, "/v1/hook")),
        ("http://127.0.0.1:8025", ("http", "127.0.0.1", 8025, "")),
        ("https://localhost:8025", ("https", "localhost", 8025, "")),
        ("http://[::1]:8025", ("http", "::1", 8025, "")),
        ("http://http://:hush@billing:8080/hook", ("http", "billing", 8080, "/hook")),
        ("http://api.example:8443/https", ("https", "api.example", 8443, "")),
        ({"host": "billing", "schema": "http", "port": 81}, ("http", "billing", 81, "")),
        (
            {"host": "https://bücher.example/a b?key=1", "port": 444},
            ("https", "xn--bcher-kva.example", 444, "/a%20b?key=1"),
        ),
    ],
)
def test_http_endpoint(monkeypatch, connection, expected):
    monkeypatch.setenv("AIRFLOW_CONN_HOOK", connection if isinstance(connection, str) else json.dumps(connection))
    assert build_http_endpoint("hook", Connections().get_fields("hook")) == HttpEndpoint(*expected)


@pytest.mark.parametrize(
    ("connection", "preset", "expected_host"),
    [
        ("http://:hush@", "sendgrid", "api.sendgrid.com"),
        ("http://:hush@api.eu.mailgun.net", "mailgun", "api.eu.mailgun.net"),
        (json.dumps(AWS), "ses", "email.eu-west-1.amazonaws.com"),
        ("msgraph://id:hush@?tenant_id=t", "microsoft365", "graph.microsoft.com"),
        ("google-cloud-platform://?access_token=hush", "gmail", "gmail.googleapis.com"),
    ],
)
def test_connection_type_selects_the_api(connection, preset, expected_host):
    relay = resolve_relay(connection, preset)
    assert (relay.api.provider, relay.api.endpoint) == (preset, HttpEndpoint("https", expected_host, 443))
    assert "hush" not in repr(relay)


@pytest.mark.parametrize(
    ("connection", "expected_size"),
    [("msgraph://id:hush@?tenant_id=t", 3_000_000), ("smtp://relay.example", 35_000_000), ("", 35_000_000)],
)
def test_graph_lowers_the_size_limit(tmp_path, monkeypatch, connection, expected_size):
    (tmp_path / "daybook.yaml").write_text("sender: reports@acme.example\nrelay: microsoft365\n")
    monkeypatch.setenv("AIRFLOW_CONN_DAYBOOK_SMTP", connection)
    assert open_context(tmp_path, lambda _: None, "tester", "test").settings.delivery.max_message_size == expected_size


def test_smtp_connection_stays_smtp_with_a_preset():
    assert resolve_relay("smtp://me:hush@relay.example:587", "ses").api is None


@pytest.mark.parametrize(
    ("connection", "preset", "expected"),
    [
        ("http://:hush@", None, "Set relay in daybook.yaml to ses or sendgrid"),
        ("http://:hush@", "postfix", "Set relay in daybook.yaml"),
        (json.dumps(AWS), "postmark", "to ses, or give"),
        ("http://hush@", "resend", "has no password"),
        ("http://:hush@", "gmail", "OAuth 2 needs"),
        ("aws://id:hush@?region_name=a.example/", "ses", "region_name"),
        ('{"conn_type": "http", "host": "ftp://hush", "password": "hush"}', "resend", "URL is not valid"),
        ('{"conn_type": "http", "host": "https://a:hush@h", "password": "hush"}', "resend", "URL is not valid"),
    ],
)
def test_invalid_api_connection_is_named_without_its_secret(connection, preset, expected):
    with pytest.raises(BadInput, match=f"daybook_smtp.*{expected}") as error_info:
        resolve_relay(connection, preset)
    assert "hush" not in str(error_info.value)
