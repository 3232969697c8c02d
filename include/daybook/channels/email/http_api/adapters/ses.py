"""Amazon SES's v2 SendEmail, with a raw message. botocore only signs the request, so it cannot retry it."""

from collections.abc import Mapping
from datetime import timedelta

import msgspec
import pybase64

from daybook.channels.aws_credentials import get_aws_signer
from daybook.channels.email.composer import Message
from daybook.channels.email.http_api.adapter import Adapter, build_json_request
from daybook.channels.email.http_api.message_fields import (
    parse_headers,
    pop_header,
)
from daybook.channels.email.http_api.responses import ApiError, ErrorRule, Meaning
from daybook.channels.http_client import HttpRequest, HttpResponse
from daybook.channels.outcomes import Outage
from daybook.config.connections import Relay
from daybook.config.relay_presets import TOKEN_FIELD

_TARGET = "/v2/email/outbound-emails"


class _Response(msgspec.Struct):
    message_id: str = msgspec.field(default="", name="MessageId")
    error_type: str = msgspec.field(default="", name="__type")
    message: str = ""
    capitalized_message: str = msgspec.field(default="", name="Message")


class SesAdapter(Adapter):
    error_rules = (
        ErrorRule(Meaning.THROTTLED, "400", r"^(Throttling|LimitExceeded|TooManyRequests)"),
        ErrorRule(Meaning.OUTAGE, "40[034]", r"^(AccountSuspended|SendingPaused|NotFound|ExpiredToken|RequestExpired)"),
        ErrorRule(
            Meaning.OUTAGE, "40[03]", r"^(UnrecognizedClient|InvalidClientTokenId|\w*Signature)|configuration set"
        ),
        ErrorRule(Meaning.SENDER, "40[03]", r"^(MailFromDomainNotVerified|AccessDenied)|not verified"),
        ErrorRule(Meaning.MESSAGE, "400", r"message length|virus"),
        ErrorRule(Meaning.MAILBOX, "400", r"illegal address|local address|domain (contains|starts|ends)"),
    )

    def __init__(self, relay: Relay) -> None:
        super().__init__(relay)
        self._signer = get_aws_signer(self.account.conn_id, self.account.fields, "ses")

    def build_auth_headers(self, request: HttpRequest, timeout: timedelta) -> Mapping[str, str] | Outage:
        return self._signer.sign_request(self.account.endpoint, request)

    def build_request(self, message: Message) -> HttpRequest:
        headers = parse_headers(message)
        # Parameters take precedence over the headers that SMTP uses, and repeat them.
        pairs = (tag.partition("=") for tag in pop_header(headers, "x-ses-message-tags").split(","))
        tags = {name.strip(): value.strip() for name, _, value in pairs if value}
        tags[TOKEN_FIELD] = headers["X-Daybook-Token"]
        document = {
            "Destination": {"ToAddresses": [message.recipient]},
            "Content": {"Raw": {"Data": pybase64.b64encode_as_string(message.head + message.body)}},
            "EmailTags": [{"Name": name, "Value": value} for name, value in tags.items()],
            "ConfigurationSetName": pop_header(headers, "x-ses-configuration-set"),
            "FromEmailAddressIdentityArn": pop_header(headers, "x-ses-from-arn"),
        }
        return build_json_request(_TARGET, document)

    def build_probe_request(self, sender: str) -> HttpRequest:
        return build_json_request(_TARGET, {"FromEmailAddress": sender})

    def parse_relay_id(self, response: HttpResponse) -> str:
        return msgspec.json.decode(response.body, type=_Response).message_id

    def parse_error(self, response: HttpResponse) -> ApiError:
        error = msgspec.json.decode(response.body or b"{}", type=_Response)
        # Either may be qualified: `Name:http://internal.amazon.com/...` or `namespace#Name`.
        code = (response.headers.get("x-amzn-errortype") or error.error_type).partition(":")[0].rpartition("#")[2]
        return ApiError(code, error.message or error.capitalized_message)
