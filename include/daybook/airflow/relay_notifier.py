"""An Airflow notifier that sends an alert through Daybook's own relay, over SMTP or an HTTP API."""

from collections.abc import Sequence
from typing import Any

from airflow.sdk import BaseNotifier

from daybook.airflow.connection_lookup import resolve_connection
from daybook.channels.email.notices import send_notice
from daybook.config.connections import Connections
from daybook.config.home import find_home
from daybook.core.addresses import parse_address
from daybook.core.errors import BadInput
from daybook.settings import load_settings


class RelayNotifier(BaseNotifier):
    """`to` is one address, or a list. It raises only if no recipient's message was accepted."""

    template_fields = ("subject", "text")

    def __init__(self, to: str | Sequence[str], subject: str, text: str) -> None:
        super().__init__()
        self.recipients = [parse_address(address) for address in ([to] if isinstance(to, str) else to)]
        if not self.recipients:
            raise ValueError("to has no address.")
        self.subject, self.text = subject, text

    def notify(self, context: Any) -> None:
        settings, connections = load_settings(find_home()), Connections(resolve_connection)
        errors = [send_notice(settings, connections, address, self.subject, self.text) for address in self.recipients]
        if all(errors):
            raise BadInput(f"RelayNotifier: the relay did not confirm the alert: {errors[0]}")
        for error in filter(None, errors):
            self.log.warning("The relay did not confirm the alert for one recipient: %s", error)
