"""Microsoft Graph's sendMail, with a MIME message."""

from urllib.parse import quote

import msgspec
import pybase64

from daybook.channels.email.composer import Message
from daybook.channels.email.http_api.adapter import OAuthAdapter, build_json_request
from daybook.channels.email.http_api.responses import ApiError, ErrorRule, Meaning
from daybook.channels.http_client import HttpRequest, HttpResponse


class _Error(msgspec.Struct):
    code: str = ""
    message: str = ""


class _Response(msgspec.Struct):
    error: _Error


class GraphAdapter(OAuthAdapter):
    success_status = 202
    has_relay_id = False
    error_rules = (
        ErrorRule(Meaning.THROTTLED, "4..", r"^Error(ExceededMessageLimit|SubmissionQuotaExceeded):"),
        ErrorRule(Meaning.THROTTLED, "4..|503", r"^(ApplicationThrottled|ErrorServerBusy):"),
        ErrorRule(Meaning.MESSAGE, "4..", r"^ErrorMessageSizeExceeded:"),
        ErrorRule(Meaning.MAILBOX, "400", r"^ErrorInvalidRecipients:"),
        # Each sender is a mailbox with its own permissions and storage.
        ErrorRule(Meaning.SENDER, "403|404"),
        ErrorRule(
            Meaning.SENDER, "4..|507", r"^Error(SendAsDenied|QuotaExceeded|MessageSubmissionBlocked|AccountSuspend)"
        ),
    )

    def build_request(self, message: Message) -> HttpRequest:
        body = pybase64.b64encode(message.head + message.body)
        return HttpRequest("POST", self._get_target(message.sender), {"Content-Type": "text/plain"}, body)

    def build_probe_request(self, sender: str) -> HttpRequest:
        return build_json_request(self._get_target(sender), {})

    def parse_error(self, response: HttpResponse) -> ApiError:
        error = msgspec.json.decode(response.body, type=_Response).error
        return ApiError(error.code, error.message)

    def _get_target(self, sender: str) -> str:
        return f"/v1.0/users/{quote(self.get_extra('mailbox') or sender, safe='@')}/sendMail"
