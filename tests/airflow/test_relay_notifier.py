import pytest

from daybook.settings import Notifier
from tests.airflow import probes
from tests.mail_api.server import TestApi

pytestmark = pytest.mark.xdist_group("airflow-probes")

TEXT = "{{ 7 * 7 }} <b>"
NOTIFIER = Notifier(use="daybook.airflow.relay_notifier.RelayNotifier", args={"to": "ops@acme.example"})


def test_alert_uses_the_api_and_the_fallback_only_if_certainly_unsent(in_airflow, relay, tmp_path):
    (tmp_path / "daybook.yaml").write_text("sender: reports@acme.example\nrelay: postmark\nfallback_relay: postfix\n")
    with TestApi("postmark") as api:
        env = {
            "DAYBOOK_HOME": str(tmp_path),
            "AIRFLOW_CONN_DAYBOOK_SMTP": api.uri,
            "AIRFLOW_CONN_DAYBOOK_FALLBACK_RELAY": relay.uri,
        }
        assert in_airflow(probes.send_alert, [NOTIFIER], "Bad row", TEXT, env) == []
        [received] = api.received
        assert (received.recipient, received.message["Subject"]) == ("ops@acme.example", "Bad row")
        assert "{{ 7 * 7 }} &lt;b&gt;" in received.message.get_body().get_content()

        api.schedule_status(502)
        with pytest.raises(Exception, match="No notifier accepted"):
            in_airflow(probes.send_alert, [NOTIFIER], "Bad row", TEXT, env)
        assert relay.received == []

        api.schedule_error("account")
        assert in_airflow(probes.send_alert, [NOTIFIER], "Bad row", TEXT, env) == []
        assert (len(api.received), relay.list_recipients()) == (1, ["ops@acme.example"])
