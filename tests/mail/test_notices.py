"""An operator's notice, which is sent outside the ledger."""

from daybook.channels.email.notices import send_notice
from daybook.config.connections import Connections
from daybook.core.addresses import Address
from daybook.settings import Settings


def test_the_fallback_sends_a_notice_if_the_first_connection_is_missing(relay, monkeypatch):
    monkeypatch.delenv("AIRFLOW_CONN_DAYBOOK_SMTP", raising=False)
    monkeypatch.setenv("AIRFLOW_CONN_DAYBOOK_FALLBACK_RELAY", relay.uri)
    settings = Settings.model_validate({"sender": "reports@acme.example", "fallback_relay": "postfix"})

    assert send_notice(settings, Connections(), Address("", "ops@acme.example"), "Outage", "The relay is out.") is None

    assert relay.list_recipients() == ["ops@acme.example"]
