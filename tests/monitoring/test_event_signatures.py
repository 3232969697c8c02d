"""Signed webhooks, through the API. The SNS certificate comes from a server on loopback."""

import base64
import hmac
import json
import threading
import time
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trustme
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding

from daybook.channels.email.events import sns_signature
from daybook.channels.email.events.signatures import VERIFIERS
from daybook.channels.email.events.signed_request import SignatureError, SignedRequest
from daybook.config.connections import ConnectionFields, parse_http_url
from daybook.core.errors import DaybookError
from tests.monitoring.steps import deliver_due, request_reports

RECIPIENT = "t1@x.example"
TOPIC_ARN = "arn:aws:sns:eu-west-1:123456789012:reports"
CERTIFICATE_PATH = "/SimpleNotificationService-0a1b2c.pem"
CERTIFICATE_URL = f"https://sns.eu-west-1.amazonaws.com{CERTIFICATE_PATH}"
SENDGRID_KEY = ec.generate_private_key(ec.SECP256R1())
SNS_AUTHORITY = trustme.CA(key_type=trustme.KeyType.RSA)
SNS_KEY = serialization.load_pem_private_key(SNS_AUTHORITY.private_key_pem.bytes(), None)
HOUR = 3600


def encode_base64(data):
    return base64.b64encode(data).decode()


def encode_public_key(key):
    return encode_base64(
        key.public_key().public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    )


def sign_sendgrid(token, timestamp):
    body = json.dumps([{"event": "delivered", "email": RECIPIENT, "daybook_token": token}]).encode() + b"\r\n"
    signature = SENDGRID_KEY.sign(b"%d%b" % (timestamp, body), ec.ECDSA(hashes.SHA256()))
    prefix = "x-twilio-email-event-webhook"
    return {f"{prefix}-signature": encode_base64(signature), f"{prefix}-timestamp": str(timestamp)}, body


def sign_mailgun(token, timestamp, field="signature"):
    signature = hmac.digest(b"mailgun-key", b"%dnonce" % timestamp, "sha256").hex()
    event = {"event": "delivered", "recipient": RECIPIENT, "user-variables": {"daybook_token": token}}
    document = {"signature": {"timestamp": str(timestamp), "token": "nonce", field: signature}, "event-data": event}
    return {}, json.dumps(document).encode()


def sign_resend(token, timestamp):
    data = {"email_id": "e-1", "to": [RECIPIENT], "tags": {"daybook_token": token}}
    body = json.dumps({"type": "email.delivered", "data": data}).encode()
    signature = encode_base64(hmac.digest(b"resend-key", b"msg_1.%d.%b" % (timestamp, body), "sha256"))
    return {"svix-id": "msg_1", "svix-timestamp": str(timestamp), "svix-signature": f"v1,b2xk v1,{signature}"}, body


def build_ses_event(token):
    return json.dumps(
        {"eventType": "Delivery", "mail": {"destination": [RECIPIENT], "tags": {"daybook_token": [token]}}}
    )


def sign_ses(token, timestamp, version="1", url=CERTIFICATE_URL, **changes):
    fields = {
        "Type": "Notification",
        "MessageId": "m-1",
        "TopicArn": TOPIC_ARN,
        "Message": build_ses_event(token),
        "Timestamp": f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%dT%H:%M:%S}.000Z",
    } | changes
    content = "".join(f"{name}\n{fields[name]}\n" for name in sorted(fields)).encode()
    signature = SNS_KEY.sign(content, padding.PKCS1v15(), hashes.SHA1() if version == "1" else hashes.SHA256())
    envelope = {"SignatureVersion": version, "Signature": encode_base64(signature), "SigningCertURL": url}
    return {}, json.dumps(fields | envelope).encode()


SIGNERS = {"sendgrid": sign_sendgrid, "mailgun": sign_mailgun, "resend": sign_resend, "ses": sign_ses}
CONNECTIONS = {
    "sendgrid": {
        "password": f"{encode_public_key(ec.generate_private_key(ec.SECP256R1()))} {encode_public_key(SENDGRID_KEY)}"
    },
    "mailgun": {"password": "mailgun-key"},
    "resend": {"password": f"whsec_{encode_base64(b'resend-key')}"},
    "ses": {"extra": {"topic_arn": TOPIC_ARN}},
}


class CertificateHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = SNS_AUTHORITY.cert_pem.bytes()
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def certificate_server(monkeypatch):
    """Every certificate download goes to this server, whatever its URL. `urls` has the requested ones."""

    def redirect_url(url, location):
        server.urls.append(url)
        return parse_http_url(f"http://127.0.0.1:{server.server_port}{CERTIFICATE_PATH}", location)

    with HTTPServer(("127.0.0.1", 0), CertificateHandler) as server:
        server.status, server.urls = 200, []
        monkeypatch.setattr(sns_signature, "parse_http_url", redirect_url)
        sns_signature._get_public_key.cache_clear()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def verify_request(relay, request, received_at=1_800_000_000, **fields):
    signed_request = SignedRequest(*request, datetime.fromtimestamp(received_at, UTC))
    return VERIFIERS[relay](signed_request, ConnectionFields(**fields or CONNECTIONS[relay]))


def test_only_a_signed_event_settles_a_review(site, serve, token, monkeypatch):
    for relay, fields in CONNECTIONS.items():
        monkeypatch.setenv(f"AIRFLOW_CONN_DAYBOOK_EVENTS_{relay.upper()}", json.dumps(fields))
    site.write_tenants(*({"tenant_id": relay, "recipients": RECIPIENT} for relay in SIGNERS))
    site.write_settings(delivery={"connections": 1})
    request_reports(site)
    deliver_due(site)
    site.sql("update daybook.delivery set state = 'review', reason = 'The response was lost.'")
    api, other_token = serve(), "0" * 32
    api.auth = ("daybook", token("events"))

    def post_event(relay, headers, body, **options):
        return api.post(f"/api/v1/events/{relay}", headers=headers, content=body, **options)

    for relay, delivery_token in site.list_deliveries("tenant_id, token"):
        headers, body = SIGNERS[relay](other_token, int(time.time()) - 1)
        assert post_event(relay, headers, body).status_code == 200
        modified_body = body.replace(other_token.encode(), delivery_token.encode())
        assert post_event(relay, headers, modified_body).status_code == 403, relay
        assert post_event(relay, {}, build_ses_event(delivery_token)).status_code == 403, relay
        signed_request = SIGNERS[relay](delivery_token, int(time.time()) + 1)
        assert post_event(relay, *signed_request, auth=None).status_code == 401
        assert site.list_deliveries("state", f"tenant_id = '{relay}'") == [("review",)]

        for _ in range(2):
            assert post_event(relay, *signed_request).json() == {"events": 1}
        assert site.list_deliveries("state, evidence", f"tenant_id = '{relay}'") == [("sent", "delivered")]


@pytest.mark.parametrize("connection", ['{"password": "not base64"}', "{"])
def test_invalid_connection_refuses_events_with_a_retryable_status(site, api, bearer, monkeypatch, caplog, connection):
    monkeypatch.setenv("AIRFLOW_CONN_DAYBOOK_EVENTS_SENDGRID", connection)
    headers, body = sign_sendgrid("0" * 32, int(time.time()))
    assert api.post("/api/v1/events/sendgrid", headers=headers | bearer("events"), content=body).status_code == 503
    assert "daybook_events_sendgrid" in caplog.text.lower()


@pytest.mark.parametrize(
    ("relay", "retry_seconds", "window"),
    [
        ("sendgrid", 24 * HOUR, timedelta(hours=25, minutes=5)),
        ("mailgun", 8 * HOUR, timedelta(hours=9, minutes=5)),
        ("ses", HOUR, timedelta(hours=2, minutes=5)),
        ("resend", 0, timedelta(minutes=5)),
    ],
)
def test_replay_window_covers_the_last_retry(relay, retry_seconds, window):
    signed_at, window_seconds = 1_800_000_000, window.total_seconds()
    request = SIGNERS[relay]("0" * 32, signed_at)
    for age in (-300, retry_seconds, window_seconds):
        assert verify_request(relay, request, signed_at + age).body
    for age in (-301, window_seconds + 1):
        with pytest.raises(SignatureError, match="outside the replay window"):
            verify_request(relay, request, signed_at + age)


@pytest.mark.parametrize(
    ("relay", "password"),
    [
        ("sendgrid", encode_public_key(ec.generate_private_key(ec.SECP256R1()))),
        ("mailgun", "other-key"),
        ("resend", "whsec_b3RoZXI="),
    ],
    ids=lambda value: value[:8] if value in SIGNERS else "",
)
def test_another_key_or_no_key_verifies_nothing(relay, password):
    request = SIGNERS[relay]("0" * 32, 1_800_000_000)
    with pytest.raises(SignatureError, match=f"does not match .* daybook_events_{relay}"):
        verify_request(relay, request, password=password)
    with pytest.raises(ValueError, match="the password is empty"):
        verify_request(relay, request, password="")


@pytest.mark.parametrize("relay", SIGNERS)
@pytest.mark.parametrize("value", ["", "é", "1800000000", "9" * 30, "0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z"])
def test_malformed_signature_fields_are_refused(relay, value):
    headers, body = SIGNERS[relay]("0" * 32, 1_800_000_000)
    if relay == "mailgun":
        body = json.dumps({"signature": dict.fromkeys(("timestamp", "token", "signature"), value)}).encode()
    elif relay == "ses":
        body = json.dumps(json.loads(body) | {"Signature": value, "Subject": "\ud800"}).encode()
    with pytest.raises(SignatureError):
        verify_request(relay, (dict.fromkeys(headers, value), body))


def test_mailgun_subaccount_is_verified_with_the_parent_key():
    assert verify_request("mailgun", sign_mailgun("0" * 32, 1_800_000_000, "parent-signature")).nonce


@pytest.mark.parametrize("relay", ["mailgun", "ses"])
def test_unsigned_fields_are_discarded(relay):
    document = json.loads(SIGNERS[relay]("0" * 32, 1_800_000_000)[1]) | {"body": build_ses_event("1" * 32)}
    assert b"1" * 32 not in verify_request(relay, ({}, json.dumps(document).encode())).body


@pytest.mark.parametrize(
    "changes",
    [
        {"version": "2", "Subject": "Amazon SES Email Event Notification"},
        {"Type": "SubscriptionConfirmation", "Token": "abc", "SubscribeURL": "https://sns.eu-west-1.amazonaws.com/?a"},
    ],
)
def test_sns_message_types_and_versions_share_one_download(certificate_server, changes):
    for _ in range(2):
        payload = json.loads(verify_request("ses", sign_ses("0" * 32, 1_800_000_000, **changes)).body)
        assert payload.get("SubscribeURL") == changes.get("SubscribeURL")
    assert certificate_server.urls == [CERTIFICATE_URL]


@pytest.mark.parametrize(
    "changes",
    [
        {"TopicArn": TOPIC_ARN.replace("123456789012", "210987654321")},
        {"url": CERTIFICATE_URL.replace("https", "http")},
        {"url": CERTIFICATE_URL.replace("eu-west-1", "s3-eu-west-1")},
        {"url": CERTIFICATE_URL.replace(".com", ".com.other.example")},
        {"url": CERTIFICATE_URL.replace(".com", ".com@other.example")},
        {"url": CERTIFICATE_URL.replace(".com/", ".com/?Action=Publish&Message=/")},
    ],
)
def test_sns_message_of_another_topic_or_host_causes_no_download(certificate_server, changes):
    with pytest.raises(SignatureError, match=r"^(TopicArn|SigningCertURL) is not"):
        verify_request("ses", sign_ses("0" * 32, 1_800_000_000, **changes))
    assert certificate_server.urls == []


def test_failed_certificate_download_is_retried(certificate_server):
    request = sign_ses("0" * 32, 1_800_000_000)
    certificate_server.status = 500
    with pytest.raises(DaybookError, match="cannot be downloaded: HTTP 500") as caught:
        verify_request("ses", request)
    assert not isinstance(caught.value, SignatureError)
    certificate_server.status = 200
    assert verify_request("ses", request).body
