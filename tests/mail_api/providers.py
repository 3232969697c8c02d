"""The providers' send and search endpoints, written from their documentation. They share no code with the adapters."""

import base64
import email
import email.policy
import hashlib
import hmac
import json
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import parseaddr
from http import HTTPStatus
from typing import ClassVar
from urllib.parse import parse_qsl, unquote

API_KEY = "key-s3cret"
AWS_KEY_ID = "AKIATEST"
REGION = "eu-west-1"


def build_response(status, document=b"", headers=None):
    is_json = not isinstance(document, bytes)
    body = json.dumps(document).encode() if is_json else document
    headers = {"Content-Type": "application/json" if is_json else "text/plain", **(headers or {})}
    lines = "".join(f"{name}: {value}\r\n" for name, value in (headers | {"Content-Length": len(body)}).items())
    phrase = HTTPStatus(status).phrase if status in HTTPStatus else "Unknown"
    return f"HTTP/1.1 {status} {phrase}\r\n{lines}\r\n".encode() + body


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes = field(repr=False)

    @property
    def path(self):
        return self.target.partition("?")[0]

    @property
    def query(self):
        return dict(parse_qsl(self.target.partition("?")[2]))


@dataclass
class Submission:
    """`token` is what the provider's events would carry. `build_mime` returns what the recipient would get."""

    sender: str
    recipient: str
    token: str
    build_mime: object


def find_header(mime, name):
    match = re.search(rb"^%b: *(.*(?:\r\n .*)*)\r$" % name, mime[: mime.find(b"\r\n\r\n") + 2], re.M | re.I)
    return match[1].decode().strip() if match else ""


def _parse_mime(mime, recipient=None, token=None):
    sender, to = (find_header(mime, name).rpartition("<")[2].rstrip(">") for name in (b"From", b"To"))
    assert to, "no recipient"
    return Submission(sender, recipient or to, token or find_header(mime, b"X-Daybook-Token"), lambda: mime)


def _assemble_mime(addresses, subject, headers, text, html, files):
    """Each address is a name and an e-mail address. Each file is a name, a type, base64 data and a content id."""
    message = EmailMessage(email.policy.SMTPUTF8.clone(max_line_length=998))
    for header, (name, address) in addresses.items():
        if address:
            message[header] = Address(name, *address.rsplit("@", 1))
    for name, value in {"Subject": subject, **headers}.items():
        message[name] = value
    message.set_content(text.encode(), "text", "plain", params={"charset": "utf-8"})
    message.add_alternative(html.encode(), "text", "html", params={"charset": "utf-8"})
    html_part = message.get_payload(1)
    for name, media_type, data, content_id in files:
        arguments = base64.b64decode(data, validate=True), *media_type.partition(";")[0].split("/")
        if content_id:
            html_part.add_related(*arguments, filename=name, cid=f"<{content_id}>", disposition="inline")
        else:
            message.add_attachment(*arguments, filename=name)
    return message.as_bytes()


def _require_fields(document, allowed):
    assert set(document) <= set(allowed.split()), f"unknown fields {set(document) - set(allowed.split())}"


def _require_custom_headers(names):
    reserved = {"from", "to", "subject", "reply-to", "content-type", "content-transfer-encoding", "mime-version"}
    assert not reserved & {name.lower() for name in names}, "reserved header"


class Provider:
    """`errors` has the arguments of `build_error` for each kind of error. `parse_request` raises if invalid."""

    has_oauth = has_idempotency = False
    send_path = ""

    def is_authorized(self, request, valid_tokens):
        return request.headers.get("authorization", "").removeprefix("Bearer ") in valid_tokens

    def search_messages(self, request, messages):
        return build_response(404)


class Ses(Provider):
    send_path = "/v2/email/outbound-emails"
    errors: ClassVar = {
        "invalid": (400, "BadRequestException", "1 validation error detected: Value at 'content' must not be null"),
        "credentials": (403, "UnrecognizedClientException", "The security token included in the request is invalid."),
        "mailbox": (400, "BadRequestException", "Local address contains illegal character"),
        "sender": (400, "MessageRejected", "Email address is not verified. The following identities failed the check"),
        "quota": (429, "TooManyRequestsException", "Daily message quota exceeded."),
        "account": (400, "SendingPausedException", "Sending paused for this account."),
    }

    def is_authorized(self, request, valid_tokens):
        """Signature Version 4."""
        pattern = rf"AWS4-HMAC-SHA256 Credential={AWS_KEY_ID}/(\d+/{REGION}/ses/aws4_request), SignedHeaders=(\S+), "
        if not (match := re.fullmatch(pattern + r"Signature=(\w+)", request.headers.get("authorization", ""))):
            return False
        scope, names, signature = match.groups()
        headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
        canonical = "\n".join(
            (request.method, request.path, "", headers, names, hashlib.sha256(request.body).hexdigest())
        )
        lines = "AWS4-HMAC-SHA256", request.headers["x-amz-date"], scope, hashlib.sha256(canonical.encode()).hexdigest()
        key = f"AWS4{API_KEY}".encode()
        for part in (*scope.split("/"), "\n".join(lines)):
            key = hmac.digest(key, part.encode(), "sha256")
        return key.hex() == signature and API_KEY in valid_tokens

    def parse_request(self, request):
        document = json.loads(request.body)
        [recipient] = document["Destination"]["ToAddresses"]
        tags = {tag["Name"]: tag["Value"] for tag in document["EmailTags"]}
        mime = base64.b64decode(document["Content"]["Raw"]["Data"], validate=True)
        return _parse_mime(mime, recipient, tags["daybook_token"])

    def build_success(self, relay_id):
        return build_response(200, {"MessageId": relay_id})

    def build_error(self, status, code, text, headers=None):
        error_type = {"x-amzn-ErrorType": f"{code}:http://internal.amazon.com/coral/com.amazonaws.ses/"}
        return build_response(status, {"message": text}, error_type | (headers or {}))


class SendGrid(Provider):
    send_path = "/v3/mail/send"
    errors: ClassVar = {
        "invalid": (400, "from.email", "The from object must be provided for every email send."),
        "credentials": (401, None, "The provided authorization grant is invalid, expired, or revoked"),
        "mailbox": (400, "personalizations.0.to.0.email", "Does not contain a valid address."),
        "sender": (403, "from", "The from address does not match a verified Sender Identity."),
        "quota": (401, None, "Maximum credits exceeded"),
        "account": (403, None, "access forbidden"),
    }

    def parse_request(self, request):
        document = json.loads(request.body)
        allowed = "personalizations from reply_to subject content attachments headers custom_args categories asm"
        _require_fields(document, f"{allowed} ip_pool_name tracking_settings")
        _require_custom_headers(document["headers"])
        [to] = document["personalizations"][0]["to"]
        name = to.get("name", "")
        is_quoted = name.startswith('"') and name.endswith('"')
        assert is_quoted or not re.search("[,;]", name)
        to = to | {"name": email.utils.unquote(name) if is_quoted else name}
        text, html = document["content"]
        assert (text["type"], html["type"]) == ("text/plain", "text/html") and text["value"] and html["value"]
        assert all(isinstance(value, str) for value in document["custom_args"].values())
        files = [
            (file["filename"], file["type"], file["content"], file["disposition"] == "inline" and file["content_id"])
            for file in document.get("attachments", [])
        ]
        assert not any(";" in name + media_type for name, media_type, *_ in files)
        addresses = {"From": document["from"], "To": to, "Reply-To": document.get("reply_to", {})}
        addresses = {header: (value.get("name", ""), value.get("email")) for header, value in addresses.items()}
        fields = addresses, document["subject"], document["headers"], text["value"], html["value"], files
        token = document["custom_args"]["daybook_token"]
        return Submission(document["from"]["email"], to["email"], token, lambda: _assemble_mime(*fields))

    def build_success(self, relay_id):
        return build_response(202, headers={"X-Message-Id": relay_id})

    def build_error(self, status, code, text, headers=None):
        return build_response(status, {"errors": [{"message": text, "field": code, "help": None}]}, headers)


class Postmark(Provider):
    send_path = "/email"
    errors: ClassVar = {
        "invalid": (422, 300, "Invalid 'From' value."),
        "credentials": (401, 10, "Request does not contain a valid Server token."),
        "mailbox": (422, 406, "You tried to send to recipient(s) that have been marked as inactive."),
        "sender": (422, 400, "The 'From' address you supplied is not a Sender Signature on your account."),
        "quota": (429, 429, "Rate limit exceeded"),
        "account": (422, 405, "Not allowed to send: your account has run out of credits."),
    }

    def is_authorized(self, request, valid_tokens):
        return request.headers.get("x-postmark-server-token") in valid_tokens

    def parse_request(self, request):
        assert request.headers["accept"] == request.headers["content-type"] == "application/json"
        document = json.loads(request.body)
        allowed = "From To ReplyTo Subject TextBody HtmlBody Headers Metadata Attachments MessageStream Tag"
        _require_fields(document, f"{allowed} TrackOpens TrackLinks")
        assert len(document["From"]) <= 255 and len(document["To"]) <= 255
        headers = {header["Name"]: header["Value"] for header in document["Headers"]}
        _require_custom_headers(headers)
        files = [
            (file["Name"], file["ContentType"], file["Content"], file.get("ContentID", "cid:").split("cid:", 1)[1])
            for file in document.get("Attachments", [])
        ]
        addresses = {name: parseaddr(document.get(name.replace("-", ""), "")) for name in ("From", "To", "Reply-To")}
        fields = addresses, document["Subject"], headers, document.get("TextBody", ""), document["HtmlBody"], files
        token = document["Metadata"]["daybook_token"]
        return Submission(addresses["From"][1], addresses["To"][1], token, lambda: _assemble_mime(*fields))

    def build_success(self, relay_id):
        return build_response(200, {"MessageID": relay_id, "ErrorCode": 0, "Message": "OK"})

    def build_error(self, status, code, text, headers=None):
        return build_response(status, {"ErrorCode": code or 0, "Message": text}, headers)

    def search_messages(self, request, messages):
        assert request.path == "/messages/outbound" and {"count", "offset"} <= set(request.query)
        results = [
            {
                "MessageID": message.relay_id,
                "Recipients": [message.recipient],
                "ReceivedAt": datetime.fromtimestamp(message.at, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f0-00:00"),
                "Status": "Sent",
                "Metadata": {"daybook_token": message.token},
            }
            for message in messages
            if message.token == request.query["metadata_daybook_token"]
        ]
        return build_response(200, {"TotalCount": len(results), "Messages": results})


class Mailgun(Provider):
    send_path = r"/v3/[\w.-]+/messages\.mime"
    errors: ClassVar = {
        "invalid": (400, None, "to parameter is missing"),
        "credentials": (401, None, "Forbidden"),
        "mailbox": (400, None, "to parameter is not a valid address. please check documentation"),
        "sender": (404, None, "Domain not found: acme.example"),
        "quota": (403, None, "Domain acme.example is not allowed to send: daily request limit (100) exceeded"),
        "account": (402, None, "Payment required"),
    }

    def is_authorized(self, request, valid_tokens):
        credentials = base64.b64decode(request.headers.get("authorization", "").removeprefix("Basic ")).decode()
        return credentials in {f"api:{key}" for key in valid_tokens}

    def parse_request(self, request):
        delimiter = b"\r\n--" + request.headers["content-type"].split("multipart/form-data; boundary=")[1].encode()
        _, *parts, end = (b"\r\n" + request.body).split(delimiter)
        assert end == b"--\r\n"
        form = {}
        for part in parts:
            headers, _, value = part.partition(b"\r\n\r\n")
            name = re.search(rb' name="([^"]+)"', headers)[1].decode()
            assert (name == "message") == (b"filename=" in headers)
            form[name] = value
        return _parse_mime(form["message"], form["to"].decode(), form["v:daybook_token"].decode())

    def build_success(self, relay_id):
        return build_response(200, {"id": f"<{relay_id}>", "message": "Queued. Thank you."})

    def build_error(self, status, code, text, headers=None):
        return build_response(status, text.encode() if status == 401 else {"message": text}, headers)

    def search_messages(self, request, messages):
        domain = re.fullmatch(r"/v3/([\w.-]+)/events", request.path)[1]
        assert request.query["ascending"] in ("yes", "no")
        events = [
            {
                "event": "accepted",
                "timestamp": message.at,
                "recipient": message.recipient,
                "message": {"headers": {"message-id": message_id}},
            }
            for message in messages
            if (message_id := find_header(message.raw, b"Message-ID").strip("<>")) == request.query["message-id"]
            and message.sender.endswith(f"@{domain}")
        ]
        return build_response(200, {"items": events, "paging": {}})


class Resend(Provider):
    has_idempotency = True
    send_path = "/emails"
    errors: ClassVar = {
        "invalid": (422, "missing_required_field", "Missing `to` field."),
        "credentials": (400, "validation_error", "API key is invalid"),
        "mailbox": (422, "validation_error", "Invalid `to` field. The email address needs to follow the format."),
        "sender": (403, "validation_error", "The acme.example domain is not verified. Please, add and verify it."),
        "quota": (429, "daily_quota_exceeded", "You have reached your daily email sending quota."),
        "account": (401, "restricted_api_key", "This API key is restricted."),
        "conflict": (409, "invalid_idempotent_request", "Same idempotency key used with a different request payload."),
    }

    def parse_request(self, request):
        assert request.headers["user-agent"]
        document = json.loads(request.body)
        _require_fields(document, "from to reply_to subject text html headers attachments tags")
        _require_custom_headers(document["headers"])
        assert "=?" not in document["from"]
        files = [
            (file["filename"], file["content_type"], file["content"], file.get("content_id"))
            for file in document.get("attachments", [])
        ]
        [to], [reply_to] = document["to"], document.get("reply_to", [""])
        addresses = {"From": parseaddr(document["from"]), "To": parseaddr(to), "Reply-To": parseaddr(reply_to)}
        fields = addresses, document["subject"], document["headers"], document.get("text", ""), document["html"], files
        token = {tag["name"]: tag["value"] for tag in document["tags"]}["daybook_token"]
        return Submission(addresses["From"][1], addresses["To"][1], token, lambda: _assemble_mime(*fields))

    def build_success(self, relay_id):
        return build_response(200, {"id": relay_id})

    def build_error(self, status, code, text, headers=None):
        return build_response(status, {"statusCode": status, "name": code or "", "message": text}, headers)


class Graph(Provider):
    has_oauth = True
    send_path = r"/v1\.0/users/[^/]+/sendMail"
    errors: ClassVar = {
        "invalid": (400, "ErrorInvalidParameter", "The value of the parameter 'Message' is empty."),
        "credentials": (401, "InvalidAuthenticationToken", "Lifetime validation failed, the token is expired."),
        "mailbox": (400, "ErrorInvalidRecipients", "At least one recipient is not valid."),
        "sender": (403, "ErrorSendAsDenied", "The user account does not have the right to send mail."),
        "quota": (429, "ApplicationThrottled", "Application is over its MailboxConcurrency limit."),
        "account": (401, "OrganizationFromTenantGuidNotFound", "The tenant does not exist."),
    }

    def parse_request(self, request):
        assert request.headers["content-type"] == "text/plain" and len(request.body) <= 4 * 2**20
        submission = _parse_mime(base64.b64decode(request.body, validate=True))
        submission.sender = unquote(request.path.split("/")[3])
        return submission

    def build_success(self, relay_id):
        return build_response(202)

    def build_error(self, status, code, text, headers=None):
        return build_response(status, {"error": {"code": code or "", "message": text}}, headers)


class Gmail(Provider):
    has_oauth = True
    send_path = "(/upload)?/gmail/v1/users/me/messages/send"
    errors: ClassVar = {
        "invalid": (400, "invalidArgument", "'raw' RFC822 payload message string or uploading message required"),
        "credentials": (401, "authError", "Invalid Credentials"),
        "mailbox": (400, "invalidArgument", "Invalid To header"),
        "sender": (403, "forbidden", "Delegation denied for reports@acme.example"),
        "quota": (403, "userRateLimitExceeded", "User Rate Limit Exceeded"),
        "account": (400, "failedPrecondition", "Precondition check failed."),
    }

    def parse_request(self, request):
        assert request.path.startswith("/upload/") and request.query == {"uploadType": "media"}
        assert request.headers["content-type"] == "message/rfc822"
        return _parse_mime(request.body)

    def build_success(self, relay_id):
        return build_response(200, {"id": relay_id, "threadId": relay_id, "labelIds": ["SENT"]})

    def build_error(self, status, code, text, headers=None):
        details = [{"domain": "global", "reason": code or "", "message": text}]
        return build_response(status, {"error": {"code": status, "message": text, "errors": details}}, headers)

    def search_messages(self, request, messages):
        if relay_id := request.path.removeprefix("/gmail/v1/users/me/messages").lstrip("/"):
            [message] = [message for message in messages if message.relay_id == relay_id]
            headers = [{"name": name, "value": str(value)} for name, value in message.message.items()]
            document = {"id": relay_id, "labelIds": ["SENT"], "internalDate": str(int(message.at * 1000))}
            return build_response(200, document | {"payload": {"headers": headers}})
        recipient = re.fullmatch(r'to:"(.+)" after:\d+ before:\d+', request.query["q"])[1]
        results = [{"id": message.relay_id} for message in reversed(messages) if recipient in message.recipient]
        return build_response(200, {"resultSizeEstimate": len(results)} | ({"messages": results} if results else {}))


PROVIDERS = {
    "ses": Ses(),
    "sendgrid": SendGrid(),
    "postmark": Postmark(),
    "mailgun": Mailgun(),
    "resend": Resend(),
    "microsoft365": Graph(),
    "gmail": Gmail(),
}
