"""The `destinations`, `archive` and `fallback_relay` sections of daybook.yaml."""

from datetime import timedelta

import pytest

from daybook.core.errors import BadInput
from daybook.settings import load_settings


@pytest.fixture
def load(tmp_path):
    def load_text(text):
        (tmp_path / "daybook.yaml").write_text(f"sender: reports@acme.example\n{text}\n")
        return load_settings(tmp_path)

    return load_text


def test_destination_has_its_own_limits_and_none_of_the_relay(load):
    settings = load("""relay: resend
delivery: {attempts: 7}
destinations:
  exports: {type: storage, url: "s3://partner/{{ tenant.id }}/{{ report_date }}", connection: aws}
  billing: {type: webhook, connection: billing_hook, connections: 9, rate_per_second: 3, attempts: 2, timeout: 5s}
  sales:   {type: slack, connection: slack, channel: "{{ tenant.slack_channel }}"}""")

    deliveries = map(settings.get_destination_delivery, settings.destinations)

    assert [(item.connections, item.rate_per_second, item.attempts, item.timeout) for item in deliveries] == [
        (4, None, 7, timedelta(seconds=60)),
        (9, 3, 2, timedelta(seconds=5)),
        (1, None, 7, timedelta(seconds=60)),
    ]


def test_fallback_relay_has_the_limits_of_its_own_preset(load):
    fallback = load("relay: resend\nfallback_relay: Postmark").get_fallback_settings()

    assert (fallback.relay, fallback.delivery.rate_per_second) == ("postmark", None)
    assert (fallback.delivery.connections, fallback.delivery.max_message_size) == (8, 10_000_000)


@pytest.mark.parametrize(
    ("value", "variables"),
    [
        ("ses", {"DAYBOOK_FALLBACK_RELAY__CONNECTIONS": "2"}),
        ("ses", {"DAYBOOK_FALLBACK_RELAY": "{connections: 2}"}),
        ("{relay: postmark, connections: 2}", {"DAYBOOK_FALLBACK_RELAY": "ses"}),
        ("null", {"DAYBOOK_FALLBACK_RELAY": "ses", "DAYBOOK_FALLBACK_RELAY__CONNECTIONS": "2"}),
    ],
)
def test_variable_keeps_the_other_keys_of_a_fallback_relay_in_short_form(load, monkeypatch, value, variables):
    for name, text in variables.items():
        monkeypatch.setenv(name, text)

    fallback_relay = load(f"fallback_relay: {value}").fallback_relay

    assert (fallback_relay.relay, fallback_relay.connections) == ("ses", 2)


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("a: {type: webhok}", '"webhok" is not a type. Did you mean webhook?'),
        ("a: {url: 's3://b'}", "type is required"),
        ("a: s3://b", "expected key: value pairs"),
        ("a: {type: webhook}", "connection is required"),
        ("a: {type: webhook, connection: c, url: 'https://x.example'}", '"url" is not a known key'),
        ("a: {type: slack, connection: c}", "channel is required"),
        ("a: {type: slack, connection: c, channel: #sales\n  }", "has no value. Give it one, in quotes if it starts"),
        ("email: {type: webhook, connection: c}", "the name email is reserved"),
        ("A b: {type: webhook, connection: c}", "cannot name a destination"),
        ("a: {type: storage, url: 's3://{{ tenant.bucket }}/x'}", "the bucket or host cannot be a template"),
        ("a: {type: storage, url: 'sftp://u:s3cret@h/x', connection: c}", "contains a login"),
        ("a: {type: storage, url: 'sftp://h/x'}", "needs connection"),
        ("a: {type: storage, url: 'ftp://h/x'}", 'the scheme "ftp" is not supported'),
        ("a: {type: storage, url: 's3://b/{{ date }}'}", '"date" is not defined here'),
        ("a: {type: storage, url: 's3://b/{{ tenant.id }'}", "Correct the template"),
        ("a: {type: storage, url: 's3://b/{tenant.id}'}", "has a brace outside an expression"),
        ("a: {type: slack, connection: c, channel: '{{ channel }}'}", '"channel" is not defined here'),
        ("a: {type: storage, url: /srv/reports}", "is not a storage URL"),
        ("a: {type: storage, url: 'file://reports'}", "needs an absolute path"),
        ("a: {type: storage, url: 'file:///{{ tenant.id }}'}", "must start with a constant directory"),
        ("a: {type: storage, url: 's3://b/{{ tenant.id }}/../x'}", "a . or .. segment"),
    ],
)
def test_invalid_destination_names_its_line_and_cause(load, entry, expected):
    with pytest.raises(BadInput, match=r"^daybook\.yaml line [23]: destinations") as error:
        load(f"destinations:\n  {entry}")

    assert expected in str(error.value) and "s3cret" not in str(error.value)


@pytest.mark.parametrize(("url", "expected"), [("s3://b/{{ tenant.id }}", "template"), ("sftp://h/x", "sftp")])
def test_invalid_archive_url_is_refused(load, url, expected):
    with pytest.raises(BadInput, match=f"line 2: archive.url: .*{expected}"):
        load(f"archive: {{url: '{url}', connection: c}}")
