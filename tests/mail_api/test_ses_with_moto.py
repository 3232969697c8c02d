"""SES's request and the role's credentials, against moto, which was written independently of Daybook."""

import json

import pytest

from daybook.channels.email.http_api.api_transport import create_adapter
from daybook.channels.outcomes import Accepted, Outage
from daybook.channels.transport import send_once
from tests.conformance.mail_targets import TIMEOUT, compose_message, resolve_relay

REGION, OTHER_ACCOUNT_ID = "eu-west-1", "111122223333"


@pytest.fixture(scope="module")
def moto_url():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


def send_to_moto(url, **extra):
    extra |= {"region_name": REGION, "service_config": {"sesv2": {"endpoint_url": url}, "sts": {"endpoint_url": url}}}
    relay = resolve_relay(json.dumps({"conn_type": "aws", "login": "id", "password": "key", "extra": extra}), "ses")
    return send_once(relay, TIMEOUT, compose_message("ses"))


def test_raw_message_is_accepted_from_a_verified_sender_of_the_roles_account(moto_url):
    from moto.ses.models import ses_backends

    ses_backends[OTHER_ACCOUNT_ID][REGION].verify_domain("acme.example")
    assert not isinstance(send_to_moto(moto_url), Accepted)
    outcome = send_to_moto(moto_url, role_arn=f"arn:aws:iam::{OTHER_ACCOUNT_ID}:role/reports")
    [message] = ses_backends[OTHER_ACCOUNT_ID][REGION].sent_messages
    assert outcome.relay_id == message.id and "r1@x.example" in message.destinations
    assert f"X-Daybook-Token: {1:032x}" in message.raw_data


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        ({"role_arn": "a"}, "RoleArn"),
        ({"role_arn": "a", "assume_role_method": "x"}, "assume_role"),
        ({"session_kwargs": {"profile_name": "reports"}}, "session_kwargs is not supported"),
    ],
)
def test_unusable_credentials_are_an_outage(moto_url, extra, expected):
    outcome = send_to_moto(moto_url, **extra)
    assert isinstance(outcome, Outage) and expected in outcome.reply


def test_a_key_id_without_its_secret_does_not_select_the_default_credentials():
    connection = {"conn_type": "aws", "extra": {"region_name": REGION, "aws_access_key_id": "id"}}
    outcome = create_adapter(resolve_relay(json.dumps(connection), "ses"))
    assert isinstance(outcome, Outage) and "set both the access key id" in outcome.reply
