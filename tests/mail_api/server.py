"""A provider's HTTP API on loopback, with the interface of `TestRelay`: `received`, faults, `hook`, `stop` and `start`.

    with TestApi("postmark") as api:            # or security="tls", keep_raw=False
        env = {"AIRFLOW_CONN_DAYBOOK_SMTP": api.uri}    # and `relay: postmark` in daybook.yaml
        api.schedule_error("mailbox", to="a@x.example")  # or credentials, sender, quota, account
        api.schedule_status(429, {"Retry-After": 30})
        api.schedule_status(502, record=True)
        api.schedule_lost_reply()

The stages are connect, body (just after a request's headers) and end (after its last byte). A fault's `reply` is a
whole HTTP response in bytes, or `"<status> <text>"`, which is sent in the provider's error format.
"""

import json
import re
import threading
import time
from contextlib import suppress
from dataclasses import replace

from tests.mail_api.providers import API_KEY, AWS_KEY_ID, PROVIDERS, REGION, Request, build_response
from tests.relay import Fault, Received, TestRelay, _Session, _SessionEndedError


class TestApi(TestRelay):
    """`requests` has every complete request, if `keep_raw`. `valid_tokens` has the accepted keys or access tokens."""

    def __init__(self, provider="postmark", *, security="plain", keep_raw=True, port=0):
        super().__init__(security=security, keep_raw=keep_raw, port=port)
        self.name, self.provider = provider, PROVIDERS[provider]
        self.valid_tokens = {API_KEY}
        self.requests: list[Request] = []

    def build_connection(self, port=None, password=API_KEY, **extra):
        """Return the Connection's JSON. `port` is that of a proxy in front of this server."""
        url = f"{'https' if self.security == 'tls' else 'http'}://{self.host}:{port or self.port}"
        extra |= {"ca_file": self.ca_file} if self.ca_file else {}
        if self.name == "ses":
            extra |= {"region_name": REGION, "endpoint_url": url}
            return json.dumps({"conn_type": "aws", "login": AWS_KEY_ID, "password": password, "extra": extra})
        if not self.provider.has_oauth:
            return json.dumps({"conn_type": "http", "host": url, "password": password, "extra": extra})
        if "token_url" not in extra:
            extra |= {"access_token": password, "token_url": f"{url}/token"}
        return json.dumps({"conn_type": "http", "host": url, "extra": extra})

    @property
    def uri(self):
        return self.build_connection()

    def schedule_error(self, kind, **options):
        self.schedule_fault("end", Fault(reply=self.build_error(kind)), **options)

    def schedule_status(self, status, headers=None, *, record=False, **options):
        reply = self.provider.build_error(status, None, "Injected error", headers)
        self.schedule_fault("end", Fault(reply=reply, record=record), **options)

    def schedule_disconnect_after_accept(self, **options):
        self.schedule_fault("end", Fault(self.provider.build_success("Q0"), disconnect=True, record=True), **options)

    def build_error(self, kind):
        return self.provider.build_error(*self.provider.errors[kind])

    def _accept_connections(self, listener):
        with suppress(OSError):
            while True:
                session = _HttpSession(self, listener.accept()[0])
                with self._changed:
                    self._sessions.add(session)
                    self.total_connections += 1
                    self.peak_connections = max(self.peak_connections, self.open_connections)
                threading.Thread(target=session.run, daemon=True).start()

    def handle_request(self, request):
        """Return a fault or None, and the default response."""
        self.round_trips += 1
        if self.keep_raw:
            self.requests.append(request)
        if not self.provider.is_authorized(request, self.valid_tokens):
            return None, self.build_error("credentials")
        if request.method == "GET":
            return self._find_fault("end", None), self.provider.search_messages(request, list(self.received))
        if not re.fullmatch(self.provider.send_path, request.path):
            return None, build_response(404)
        try:
            submission = self.provider.parse_request(request)
        except (AssertionError, LookupError, ValueError):
            return None, self.build_error("invalid")
        fault = self._find_fault("end", submission.recipient)
        if fault and not fault.record and (fault.reply or fault.silent or fault.disconnect or fault.reset):
            return fault, b""
        return fault, self._record_submission(request, submission)

    def _record_submission(self, request, submission):
        key = request.headers.get("idempotency-key") if self.provider.has_idempotency else None
        stored_fields = (submission.sender, submission.build_mime()) if self.keep_raw else ()
        with self._changed:
            if key in self._keys:
                digest, response = self._keys[key]
                self.repeats += digest == hash(request.body)
                return response if digest == hash(request.body) else self.build_error("conflict")
            relay_id = f"Q{len(self.received) + 1:09X}"
            self.received.append(
                Received(submission.recipient, submission.token, time.time(), relay_id, *stored_fields)
            )
            response = self.provider.build_success(relay_id)
            if key:
                self._keys[key] = hash(request.body), response
            self._changed.notify_all()
            return response


class _HttpSession(_Session):
    def run(self):
        try:
            self.send_response(self.relay._find_fault("connect", None))
            if self.relay.security == "tls":
                self.start_tls()
            while True:
                request_line, *lines = self.read_until(b"\r\n\r\n")[:-4].decode("latin-1").split("\r\n")
                headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
                self.send_response(self.relay._find_fault("body", None))
                body = self.read_body(int(headers.get("content-length", 0)))
                method, target, _ = request_line.split(" ")
                self.send_response(*self.relay.handle_request(Request(method, target, headers, body)))
        except (_SessionEndedError, OSError, ValueError):
            pass
        finally:
            with self.relay._changed:
                self.relay._sessions.discard(self)
            self.sock.close()
            self.handle.close()

    def read_body(self, size):
        while len(self.read_buffer) < size:
            if not (data := self.sock.recv(262144)):
                raise _SessionEndedError
            self.read_buffer += data
        body = bytes(self.read_buffer[:size])
        del self.read_buffer[:size]
        return body

    def send_response(self, fault, default_response=b""):
        if fault and isinstance(fault.reply, str):
            fault = replace(fault, reply=self.relay.provider.build_error(int(fault.reply[:3]), None, fault.reply[4:]))
        self.apply_fault(fault, default_response)
        self.flush_replies()

    def flush_replies(self):
        if self.write_buffer:
            super().flush_replies()
