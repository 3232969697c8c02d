"""SMTP and the mail APIs, as targets of the conformance suite."""

from contextlib import contextmanager
from datetime import timedelta
from functools import partial

import pytest

from daybook.channels.email.composer import Composer
from daybook.channels.transport import open_transport
from daybook.config.connections import Connections
from daybook.core.addresses import Address
from daybook.core.content import Content, File
from daybook.settings import Settings
from tests.mail_api.providers import API_KEY, PROVIDERS
from tests.mail_api.server import TestApi
from tests.relay import TestRelay

TIMEOUT = timedelta(seconds=30)
CONTENT = Content("Usage", "Text", "<p>HTML</p>", attachments=[File("items.csv", "text/csv", b"a,b\r\n")])


def resolve_relay(connection, preset=None):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AIRFLOW_CONN_DAYBOOK_SMTP", connection)
        return Connections().get_relay(preset)


def compose_message(preset=None, number=1, content=CONTENT, to=None, settings=None, **options):
    composer = Composer(Settings(**{"sender": "Acme <reports@acme.example>", "relay": preset, **(settings or {})}))
    recipient = to or Address("", f"r{number}@x.example")
    return composer.build_message(composer.build_body(content), recipient, f"{number:032x}", **options)


class _MailTarget:
    secret = API_KEY

    def __init__(self, server, preset):
        self.server, self.preset, self.relay = server, preset, resolve_relay(server.uri, preset)

    def open_transport(self, timeout=TIMEOUT):
        return open_transport(self.relay, timeout)

    def build_message(self, number):
        return compose_message(self.preset, number)

    def list_received(self):
        return [int(message.token, 16) for message in self.server.received]

    def stop(self):
        self.server.stop()

    def start(self):
        self.server.start()

    def close_connections(self):
        self.server.close_connections()

    def schedule_lost_response(self):
        self.server.schedule_lost_reply()

    def schedule_silence(self):
        self.server.schedule_silence("end")

    def use_invalid_certificate(self):
        self.server.use_certificate("other.example")


class SmtpTarget(_MailTarget):
    def schedule_throttling(self, seconds):
        self.server.schedule_reply("end", f"454 4.7.0 Throttled. Try again in {seconds} seconds")

    def revoke_credentials(self):
        self.server.login = ("user", "another")


class ApiTarget(_MailTarget):
    def schedule_throttling(self, seconds):
        self.server.schedule_status(429, {"Retry-After": seconds})

    def revoke_credentials(self):
        self.server.valid_tokens.clear()


@contextmanager
def _open_smtp_target():
    with TestRelay(security="tls", login=("user", API_KEY)) as server:
        yield SmtpTarget(server, None)


@contextmanager
def _open_api_target(provider):
    with TestApi(provider, security="tls") as server:
        yield ApiTarget(server, provider)


TARGETS = {"smtp": (SmtpTarget, _open_smtp_target)}
TARGETS |= {provider: (ApiTarget, partial(_open_api_target, provider)) for provider in PROVIDERS}
