"""Verifies a message of Amazon SNS. SNS signs for every AWS account, so the topic must be a configured one."""

import json
import re
from contextlib import suppress
from datetime import timedelta
from functools import lru_cache

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from daybook.channels.email.events.signed_request import SignatureError, SignedRequest, VerifiedPayload, decode_base64
from daybook.channels.http_client import HttpClient, HttpRequest, HttpResponse
from daybook.config.connections import ConnectionFields, parse_http_url
from daybook.core.errors import DaybookError

# A delivery policy for HTTP retries for at most an hour.
_RETRY_PERIOD = timedelta(hours=2)
_DOWNLOAD_TIMEOUT = timedelta(seconds=5)
_NOTIFICATION_FIELDS = ("Message", "MessageId", "Subject", "Timestamp", "TopicArn", "Type")
_CONFIRMATION_FIELDS = ("Message", "MessageId", "SubscribeURL", "Timestamp", "Token", "TopicArn", "Type")
_HASH_ALGORITHMS: dict[str, hashes.HashAlgorithm] = {"1": hashes.SHA1(), "2": hashes.SHA256()}
_TOPIC_ARN = re.compile(r"arn:aws(?:-cn|-us-gov)?:sns:[a-z]{2}(?:-[a-z]+)+-\d:\d{12}:[\w.-]+", re.ASCII)


def verify_sns_signature(request: SignedRequest, fields: ConnectionFields) -> VerifiedPayload:
    """Return the signed fields only."""
    topic_arns = _list_topic_arns(fields)
    message = {name: value for name, value in request.parse_body().items() if isinstance(value, str)}
    if not (algorithm := _HASH_ALGORITHMS.get(message.get("SignatureVersion", ""))):
        raise SignatureError("The body has no SignatureVersion 1 or 2. Turn off raw message delivery in SNS.")
    if message.get("TopicArn") not in topic_arns:
        raise SignatureError("TopicArn is not the topic_arn of the Connection daybook_events_ses.")
    request.check_timestamp(message.get("Timestamp", ""), _RETRY_PERIOD)
    key = _get_public_key(_validate_certificate_url(message.get("SigningCertURL", ""), message["TopicArn"]))
    names = _NOTIFICATION_FIELDS if message.get("Type") == "Notification" else _CONFIRMATION_FIELDS
    signed_fields = {name: message[name] for name in names if name in message}
    content = "".join(f"{name}\n{value}\n" for name, value in signed_fields.items()).encode(errors="surrogatepass")
    try:
        key.verify(decode_base64(message.get("Signature", "")), content, padding.PKCS1v15(), algorithm)
    except InvalidSignature:
        raise SignatureError("The signature does not match the certificate of Amazon SNS.") from None
    return VerifiedPayload(json.dumps(signed_fields).encode())


def _list_topic_arns(fields: ConnectionFields) -> list[str]:
    value = fields.extra.get("topic_arn") or ""
    topic_arns = [str(item) for item in value] if isinstance(value, list) else str(value).split()
    if not topic_arns or not all(map(_TOPIC_ARN.fullmatch, topic_arns)):
        raise ValueError("the extra topic_arn must be like arn:aws:sns:eu-west-1:123456789012:reports")
    return topic_arns


def _validate_certificate_url(url: str, topic_arn: str) -> str:
    """Allow only the SNS host of the topic's region. Other hosts of amazonaws.com serve customers' files."""
    _, partition, _, region, *_ = topic_arn.split(":")
    host = f"sns.{region}.amazonaws.com{'.cn' if partition == 'aws-cn' else ''}"
    if not re.fullmatch(rf"https://{re.escape(host)}/SimpleNotificationService-[0-9A-Za-z]{{1,64}}\.pem", url):
        raise SignatureError(f"SigningCertURL is not a certificate on https://{host}.")
    return url


@lru_cache(maxsize=32)
def _get_public_key(certificate_url: str) -> rsa.RSAPublicKey:
    """TLS authenticates the certificate. A failure is not cached."""
    with HttpClient(parse_http_url(certificate_url, "SigningCertURL"), _DOWNLOAD_TIMEOUT) as client:
        response = client.fetch_response(HttpRequest("GET"))
    if isinstance(response, HttpResponse) and response.status == 200:
        with suppress(ValueError):
            if isinstance(key := x509.load_pem_x509_certificate(response.body).public_key(), rsa.RSAPublicKey):
                return key
    cause = f"HTTP {response.status} with no certificate" if isinstance(response, HttpResponse) else response.reason
    raise DaybookError(f"The certificate {certificate_url} cannot be downloaded: {cause}")
