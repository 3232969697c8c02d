"""A Standard Webhooks receiver, Slack, Cloud Storage and Azure Blob Storage on loopback."""

import base64
import email
import hashlib
import hmac
import html
import json
import re
import socket
import ssl
import threading
import time
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import trustme

from daybook.config.connections import ConnectionFields

WEBHOOK_KEY = b"0123456789abcdef0123456789abcdef"
WEBHOOK_SECRET = "whsec_" + base64.b64encode(WEBHOOK_KEY).decode()
SLACK_TOKEN = "xoxb-test-token"


class Request(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes


class LoopbackServer(ThreadingHTTPServer):
    """`faults[step]` has an item for each of the next requests to `step`, which is the last segment of the path.

    An item is None, a response (status, body, headers), "disconnect", "lose_response" or "stall". With the last two,
    the request takes effect. `default_fault` applies when there is no item.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self._tls_context = None
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.faults, self.default_fault = [], defaultdict(list), None
        self.connections, self.stopped, self.lock = [], threading.Event(), threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stopped.set()
        self.shutdown()
        self.server_close()
        self.close_connections()

    def use_untrusted_certificate(self):
        self._tls_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        trustme.CA().issue_cert("127.0.0.1").configure_cert(self._tls_context)
        self.url = self.url.replace("http:", "https:")

    def get_request(self):
        connection, address = super().get_request()
        return self._tls_context.wrap_socket(connection, server_side=True) if self._tls_context else connection, address

    def close_connections(self):
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.connections.append(self.connection)

    def handle(self):
        # A client disconnects from a response that is too long for it.
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        server, length = self.server, int(self.headers.get("Content-Length", 0))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, self.path, headers, self.rfile.read(length))
        with server.lock:
            server.requests.append(request)
            faults = server.faults[urlsplit(self.path).path.rpartition("/")[2]]
            response = fault = faults.pop(0) if faults else server.default_fault
            if fault in (None, "lose_response", "stall") and len(request.body) == length:
                response = server.build_response(request)
        if fault == "stall":
            server.stopped.wait()
        if isinstance(fault, str) or response is None:
            self.close_connection = True
            return
        status, body, *extra_headers = response
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | dict(*extra_headers)).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_PUT = do_DELETE = do_POST

    def log_message(self, *_):
        pass


class WebhookReceiver(LoopbackServer):
    """Verifies each request to /hook. `events` has the id and the payload of each verified request."""

    def __init__(self, key=WEBHOOK_KEY):
        super().__init__()
        self.key, self.events = key, []

    def build_fields(self, password=WEBHOOK_SECRET):
        return ConnectionFields("http", f"{self.url}/hook", password=password)

    def build_response(self, request):
        webhook_id, timestamp = request.headers["webhook-id"], request.headers["webhook-timestamp"]
        digest = hmac.new(self.key, b".".join((webhook_id.encode(), timestamp.encode(), request.body)), hashlib.sha256)
        signatures = request.headers["webhook-signature"].split(" ")
        if f"v1,{base64.b64encode(digest.digest()).decode()}" not in signatures:
            return 401, b"wrong signature"
        if "." in webhook_id or abs(time.time() - int(timestamp)) > 300 or request.path != "/hook":
            return 400, b"bad request"
        self.events.append((webhook_id, json.loads(request.body)))
        return 200, request.body


class SlackMessage(NamedTuple):
    channel_id: str
    blocks: list
    files: dict
    arguments: dict


class SlackServer(LoopbackServer):
    """`messages` has what a user would see. The app is in `channels`, which maps names to ids."""

    def __init__(self):
        super().__init__()
        self.channels = {"general": "C000000001", "sales": "C000000002"}
        self.messages, self._uploads = [], {}

    def build_fields(self, password=SLACK_TOKEN):
        return ConnectionFields("slack", password=password, extra={"base_url": f"{self.url}/api/"})

    def build_response(self, request):
        if match := re.fullmatch(r"/(\w+)/upload", request.path):
            self._uploads[match[1]]["data"] = request.body
            return 200, f"OK - {len(request.body)}".encode()
        if request.headers.get("authorization") != f"Bearer {SLACK_TOKEN}":
            return 200, {"ok": False, "error": "invalid_auth"}
        result = self._call_method(request.path.removeprefix("/api/"), dict(parse_qsl(request.body.decode())))
        return 200, {"ok": False, "error": result} if isinstance(result, str) else {"ok": True} | result

    def _call_method(self, method, arguments):
        """Return the result's fields, or an error code."""
        match method:
            case "auth.test":
                return {"team": "Acme"}
            case "users.conversations":
                # A page may have fewer items than `limit`.
                index = int(arguments.get("cursor", 0))
                name, channel_id = list(self.channels.items())[index]
                cursor = str(index + 1) if index + 1 < len(self.channels) else ""
                return {"channels": [{"id": channel_id, "name": name}], "response_metadata": {"next_cursor": cursor}}
            case "files.getUploadURLExternal":
                file_id = f"F{len(self._uploads):09}"
                self._uploads[file_id] = {"name": arguments["filename"], "length": int(arguments["length"])}
                return {"file_id": file_id, "upload_url": f"{self.url}/{file_id}/upload"}
            case "files.completeUploadExternal":
                if not re.fullmatch(r"[CGDZ][A-Z0-9]{8,}", arguments["channel_id"]):
                    return "invalid_arguments"
                uploads = [self._uploads[file["id"]] for file in json.loads(arguments["files"])]
                if any(len(upload.get("data", b"")) != upload.pop("length", None) for upload in uploads):
                    return "file_not_found"
                files = {upload["name"]: upload["data"] for upload in uploads}
                return self._post_message(arguments["channel_id"], arguments, files)
            case "chat.postMessage":
                channel = arguments["channel"]
                return self._post_message(self.channels.get(channel.removeprefix("#"), channel), arguments, {})
        return "unknown_method"

    def _post_message(self, channel_id, arguments, files):
        if channel_id not in self.channels.values():
            return "channel_not_found"
        blocks = json.loads(arguments["blocks"])
        for block in blocks:
            is_header_valid = block["type"] != "header" or 0 < len(block["text"]["text"]) <= 150
            if len(blocks) > 50 or len(block.get("fields", ())) > 10 or not is_header_valid:
                return "invalid_blocks"
        self.messages.append(SlackMessage(channel_id, blocks, files, arguments))
        return {}


class GcsServer(LoopbackServer):
    """The bucket `exports`, and the token endpoint of a service account. `objects` maps names to contents."""

    def __init__(self):
        super().__init__()
        self.objects = {}

    def build_response(self, request):
        url = urlsplit(request.path)
        if url.path == "/token":
            return 200, {"access_token": "gcs-token", "expires_in": 3600}
        if request.headers.get("authorization") != "Bearer gcs-token":
            return 401, {"error": {"code": 401, "message": "Invalid Credentials"}}
        if (request.method, url.path) == ("POST", "/upload/storage/v1/b/exports/o"):
            head = f"Content-Type: {request.headers['content-type']}\r\n\r\n".encode()
            metadata, media = email.message_from_bytes(head + request.body).get_payload()
            name = json.loads(metadata.get_payload(decode=True))["name"]
            self.objects[name] = media.get_payload(decode=True)
            return 200, {"name": name, "size": str(len(self.objects[name]))}
        if url.path == "/storage/v1/b/exports/o":
            prefix = dict(parse_qsl(url.query)).get("prefix", "")
            names = [name for name in self.objects if name.startswith(prefix)]
            return 200, {"items": [{"kind": "storage#object", "name": name, "size": "1"} for name in names]}
        name = unquote(url.path.partition("/b/exports/o/")[2])
        if name not in self.objects:
            message = "No such object" if name else "The specified bucket does not exist."
            return 404, {"error": {"code": 404, "message": message}}
        return (204, self.objects.pop(name)[:0]) if request.method == "DELETE" else (200, self.objects[name])


class AzureServer(LoopbackServer):
    """The container `exports` of the account `acme`. `objects` maps names to contents."""

    def __init__(self):
        super().__init__()
        self.objects = {}

    def build_fields(self):
        connection_string = f"AccountName=acme;AccountKey=c2VjcmV0;BlobEndpoint={self.url}/acme"
        return ConnectionFields("wasb", extra={"connection_string": connection_string})

    def build_response(self, request):
        url = urlsplit(request.path)
        name, query = unquote(url.path).removeprefix("/acme/exports").removeprefix("/"), dict(parse_qsl(url.query))
        if not request.headers.get("authorization", "").startswith("SharedKey acme:"):
            return 403, b"", {"x-ms-error-code": "AuthenticationFailed"}
        if query.get("comp") == "list":
            blobs = "".join(
                f"<Blob><Name>{html.escape(name)}</Name><Properties><BlobType>BlockBlob</BlobType></Properties></Blob>"
                for name in self.objects
                if name.startswith(query.get("prefix", ""))
            )
            listing = f'<EnumerationResults ContainerName="exports"><Blobs>{blobs}</Blobs></EnumerationResults>'
            return 200, listing.encode(), {"Content-Type": "application/xml"}
        if request.method == "PUT":
            self.objects[name] = request.body
            return 201, b""
        if name not in self.objects:
            return 404, b"", {"x-ms-error-code": "BlobNotFound"}
        if request.method == "DELETE":
            del self.objects[name]
            return 202, b""
        data = self.objects[name]
        return 200, data, {"Content-Range": f"bytes 0-{len(data) - 1}/{len(data)}"}
