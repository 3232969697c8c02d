"""A real SMTP server on loopback that records what it receives and injects scheduled faults.

    with TestRelay() as relay:                  # or TestRelay(security="starttls", login=("user", "secret"))
        env = {"AIRFLOW_CONN_DAYBOOK_SMTP": relay.uri}
        relay.schedule_reply("rcpt", "451 4.3.0 Try later", to="a@x.example", times=2)
        relay.schedule_disconnect("data")
        relay.schedule_lost_reply(to="b@x.example")
        barrier = relay.schedule_barrier("end")  # barrier.wait() until a client arrives, then barrier.release()
        relay.hook = lambda stage, recipient: Fault(disconnect=True) if rng.random() < 0.01 else None
        ...
        relay.wait_for_messages(3)
        assert relay.list_recipients() == [...]

The stages are connect, ehlo, starttls, auth, mail, rcpt, data, body (just after the 354) and end (after the last
byte). `to` is the sender at mail, and the recipient from rcpt on. A fault fires `times` times, or until
`clear_faults()` with `times=None`. The oldest match fires first, and `hook` is called if none matches. A 421
closes the connection. `stop()` and `start()` make an outage on the same port.

A message is in `received` from the moment its end mark arrives, if its answer is going to be 2xx or the fault has
`record`. So a message that is delayed or held at `end` is already there.
"""

import base64
import email
import email.policy
import re
import select
import socket
import ssl
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from urllib.parse import quote, urlencode

import trustme

STAGES = ("connect", "ehlo", "starttls", "auth", "mail", "rcpt", "data", "body", "end")


@dataclass
class Received:
    recipient: str
    token: str | None
    at: float
    relay_id: str
    sender: str = ""
    raw: bytes = field(default=b"", repr=False)

    @cached_property
    def message(self):
        return email.message_from_bytes(self.raw, policy=email.policy.default)


class Barrier:
    """Keeps clients waiting for their answer until it is released."""

    def __init__(self):
        self.reached = threading.Event()
        self.released = threading.Event()

    def wait(self, timeout=30):
        assert self.reached.wait(timeout), "no client reached the barrier"

    def release(self):
        self.released.set()


@dataclass(frozen=True)
class Fault:
    """Applies `delay` and `barrier`, then sends `reply`, or else the default reply, or none if `silent`.

    `disconnect` then closes the connection, and suppresses the default reply. `reset` does so with a TCP reset.
    `silent` lasts until the client disconnects. A `reply` in bytes is sent unchanged, without CRLF.
    """

    reply: str | bytes | None = None
    delay: float = 0
    barrier: Barrier | None = None
    silent: bool = False
    disconnect: bool = False
    reset: bool = False
    record: bool = False


@dataclass
class _ScheduledFault:
    stage: str
    to: str | None
    times: int | None
    fault: Fault


class TestRelay:
    """With `keep_raw=False`, messages' bytes are not kept. With `idempotent`, a repeated Resend-Idempotency-Key gets
    the first answer if the message is identical (counted in `repeats`) and a 550 if not; neither is recorded again.
    XOAUTH2 takes the user of `login` with one of `valid_tokens`, and the session lasts while its token is valid.
    """

    __test__ = False
    host = "127.0.0.1"

    def __init__(
        self,
        *,
        pipelining=True,
        security="plain",
        login=None,
        mechanisms="PLAIN LOGIN",
        smtputf8=True,
        size=None,
        keep_raw=True,
        idempotent=False,
        certificate_for="127.0.0.1",
        port=0,
    ):
        self.pipelining, self.security, self.login, self.mechanisms = pipelining, security, login, mechanisms
        self.smtputf8, self.size, self.keep_raw, self.idempotent = smtputf8, size, keep_raw, idempotent
        self.port = port
        self.hook = None
        self.valid_tokens, self.presented_tokens = set(), []
        self.received: list[Received] = []
        self.rcpt_attempts: Counter[str] = Counter()
        self.total_connections = self.peak_connections = self.repeats = 0
        self.round_trips = 0
        self.ca_file = None
        self._changed = threading.Condition()
        self._scheduled_faults, self._barriers, self._sessions, self._keys = [], [], set(), {}
        self._listener = None
        if security != "plain":
            self._directory = tempfile.TemporaryDirectory()
            self._ca = trustme.CA()
            self.ca_file = str(Path(self._directory.name, "ca.pem"))
            self._ca.cert_pem.write_to_path(self.ca_file)
            self.use_certificate(certificate_for)

    def use_certificate(self, name):
        """Show new connections a certificate for `name`. Any name but 127.0.0.1 is a bad certificate."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._ca.issue_cert(name).configure_cert(context)
        self._tls = context

    @property
    def uri(self):
        """The value for AIRFLOW_CONN_DAYBOOK_SMTP."""
        user = "{}:{}@".format(*(quote(part, safe="") for part in self.login)) if self.login else ""
        extra = {"disable_ssl": self.security != "tls", "disable_tls": self.security != "starttls"}
        query = {name: str(value).lower() for name, value in extra.items()}
        if self.ca_file:
            query["ca_file"] = self.ca_file
        return f"smtp://{user}{self.host}:{self.port}?{urlencode(query)}"

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
        if self.ca_file:
            self._directory.cleanup()

    def start(self):
        self._listener = socket.create_server((self.host, self.port), backlog=256)
        self.port = self._listener.getsockname()[1]
        self._acceptor = threading.Thread(target=self._accept_connections, args=[self._listener], daemon=True)
        self._acceptor.start()
        return self

    def stop(self):
        """Refuse new connections and close the open ones."""
        if self._listener is None:
            return
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        self._listener = None
        self.close_connections()
        for barrier in self._barriers:
            barrier.release()

    def close_connections(self):
        with self._changed:
            for session in self._sessions:
                session.abort_connection()

    def schedule_fault(self, stage, fault, *, to=None, times=1):
        assert stage in STAGES, f"{stage} is not one of {STAGES}"
        with self._changed:
            self._scheduled_faults.append(_ScheduledFault(stage, to and to.lower(), times, fault))

    def clear_faults(self):
        with self._changed:
            self._scheduled_faults.clear()

    def schedule_reply(self, stage, line, *, disconnect=False, **options):
        self.schedule_fault(stage, Fault(reply=line, disconnect=disconnect), **options)

    def schedule_disconnect(self, stage, **options):
        self.schedule_fault(stage, Fault(disconnect=True), **options)

    def schedule_silence(self, stage, *, record=True, **options):
        self.schedule_fault(stage, Fault(silent=True, record=record), **options)

    def schedule_delay(self, stage, seconds, **options):
        self.schedule_fault(stage, Fault(delay=seconds), **options)

    def schedule_barrier(self, stage, **options):
        self._barriers.append(barrier := Barrier())
        self.schedule_fault(stage, Fault(barrier=barrier), **options)
        return barrier

    def schedule_disconnect_after_accept(self, **options):
        self.schedule_fault("end", Fault(reply="250 2.0.0 Ok", disconnect=True), **options)

    def schedule_lost_reply(self, **options):
        self.schedule_fault("end", Fault(record=True, disconnect=True), **options)

    def list_recipients(self):
        """The recipient of every message, sorted, with repeats."""
        return sorted(message.recipient for message in self.received)

    def wait_for_messages(self, count, timeout=30):
        with self._changed:
            arrived = self._changed.wait_for(lambda: len(self.received) >= count, timeout)
            assert arrived, f"the relay has {len(self.received)} messages after {timeout} s, not {count}"
            return list(self.received)

    @property
    def open_connections(self):
        with self._changed:
            return sum(session.is_open() for session in self._sessions)

    def _accept_connections(self, listener):
        with suppress(OSError):
            while True:
                session = _Session(self, listener.accept()[0])
                with self._changed:
                    self._sessions.add(session)
                    self.total_connections += 1
                    self.peak_connections = max(self.peak_connections, self.open_connections)
                threading.Thread(target=session.run, daemon=True).start()

    def _find_fault(self, stage, recipient):
        with self._changed:
            for scheduled in self._scheduled_faults:
                if (
                    scheduled.stage == stage
                    and scheduled.times != 0
                    and scheduled.to in (None, recipient and recipient.lower())
                ):
                    if scheduled.times:
                        scheduled.times -= 1
                    return scheduled.fault
        return self.hook(stage, recipient) if self.hook else None

    def _record_message(self, sender, recipients, raw):
        """Keep a message, and return the answer to it."""
        head = raw[: raw.find(b"\r\n\r\n") + 2]
        key = _get_header(head, b"Resend-Idempotency-Key") if self.idempotent else None
        with self._changed:
            if key in self._keys:
                digest, reply = self._keys[key]
                if digest != hash(raw):
                    return "550 This idempotency key was used for a different message"
                self.repeats += 1
                return reply
            relay_id, token = f"Q{len(self.received) + 1:09X}", _get_header(head, b"X-Daybook-Token")
            stored_fields = (sender, raw) if self.keep_raw else ()
            self.received.extend(Received(to, token, time.time(), relay_id, *stored_fields) for to in recipients)
            reply = f"250 2.0.0 Ok: queued as {relay_id}"
            if key:
                self._keys[key] = hash(raw), reply
            self._changed.notify_all()
            return reply


def _get_header(head, name):
    match = re.search(rb"^%b: *(\S+)" % name, head, re.MULTILINE | re.IGNORECASE)
    return match and match[1].decode()


class _SessionEndedError(Exception):
    """The conversation has ended."""


class _Session:
    def __init__(self, relay, sock):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.relay, self.sock = relay, sock
        # Wrapping a socket in TLS detaches it, so other threads use this handle.
        self.handle = sock.dup()
        self.read_buffer, self.write_buffer = bytearray(), bytearray()
        self.sender, self.recipients, self.token = None, [], None
        self.logged_in = self.utf8 = self.is_closing = False

    def is_open(self):
        """Ask the kernel, since this session's thread may not have noticed yet that the client is gone."""
        poll = select.poll()
        poll.register(self.handle, select.POLLRDHUP)
        return not self.is_closing and not poll.poll(0)

    def abort_connection(self):
        self.is_closing = True
        with suppress(OSError):
            self.handle.shutdown(socket.SHUT_RDWR)

    def run(self):
        try:
            if self.relay.security == "tls":
                self.start_tls()
            self.send_reply("connect", "220 relay.example ESMTP")
            while True:
                verb, _, rest = self.read_until(b"\r\n").decode().partition(" ")
                if handler := getattr(self, f"on_{verb.strip().lower()}", None):
                    handler(rest.strip())
                else:
                    self.queue_reply("500 5.5.2 Unknown command")
        except (_SessionEndedError, OSError):
            pass
        finally:
            with self.relay._changed:
                self.relay._sessions.discard(self)
            self.sock.close()
            self.handle.close()

    def start_tls(self):
        self.sock = self.relay._tls.wrap_socket(self.sock, server_side=True)

    def read_until(self, delimiter):
        start = 0
        while (end := self.read_buffer.find(delimiter, start)) < 0:
            start = max(0, len(self.read_buffer) - len(delimiter))
            if self.write_buffer:
                self.relay.round_trips += 1
                self.flush_replies()
            if not (data := self.sock.recv(262144)):
                raise _SessionEndedError
            self.read_buffer += data
        match = bytes(self.read_buffer[: end + len(delimiter)])
        del self.read_buffer[: end + len(delimiter)]
        return match

    def queue_reply(self, line):
        self.write_buffer += line if isinstance(line, bytes) else line.encode() + b"\r\n"

    def flush_replies(self):
        self.sock.sendall(self.write_buffer)
        self.write_buffer.clear()

    def send_reply(self, stage, default_reply, recipient=None):
        """Send `default_reply` unless a fault matches. Return whether the reply was 2xx or 3xx."""
        return self.apply_fault(self.relay._find_fault(stage, recipient), default_reply)

    def apply_fault(self, fault, default_reply):
        if fault is None:
            self.queue_reply(default_reply)
            return default_reply[:1] in ("2", "3")
        self.flush_replies()
        time.sleep(fault.delay)
        if fault.barrier:
            fault.barrier.reached.set()
            fault.barrier.released.wait()
        if fault.silent:
            while self.sock.recv(65536):
                pass
            raise _SessionEndedError
        line = fault.reply or (b"" if fault.disconnect or fault.reset else default_reply)
        self.queue_reply(line)
        if fault.disconnect or fault.reset or line[:3] == "421":
            self.is_closing = True
            self.flush_replies()
            if fault.reset:
                self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, b"\1\0\0\0\0\0\0\0")
            raise _SessionEndedError
        return line[:1] in ("2", "3")

    @property
    def needs_tls(self):
        return self.relay.security == "starttls" and not isinstance(self.sock, ssl.SSLSocket)

    def on_ehlo(self, _):
        relay = self.relay
        extensions = {
            "PIPELINING": relay.pipelining,
            "SMTPUTF8": relay.smtputf8,
            f"SIZE {relay.size}": relay.size,
            "STARTTLS": self.needs_tls,
            f"AUTH {relay.mechanisms}": relay.login and not self.needs_tls,
        }
        lines = "".join(f"250-{name}\r\n" for name, offered in extensions.items() if offered)
        self.send_reply("ehlo", f"250-relay.example\r\n{lines}250 8BITMIME")

    def on_helo(self, _):
        self.queue_reply("250 relay.example")

    def on_starttls(self, _):
        if self.send_reply("starttls", "220 2.0.0 Ready" if self.needs_tls else "502 5.5.1 Not offered"):
            self.flush_replies()
            self.start_tls()

    def on_auth(self, rest):
        mechanism, _, first = rest.partition(" ")
        if mechanism.upper() == "XOAUTH2":
            user, self.token = re.fullmatch(
                "user=(.*)\x01auth=Bearer (.*)\x01\x01", self.read_credential("", first)
            ).groups()
            self.relay.presented_tokens.append(self.token)
            credentials = [user, self.relay.login[1] if self.token in self.relay.valid_tokens else None]
            if tuple(credentials) != self.relay.login:
                assert self.read_credential(base64.b64encode(b'{"status":"401"}').decode()) == ""
        elif mechanism.upper() == "PLAIN":
            credentials = self.read_credential("", first).split("\0")[1:]
        else:
            credentials = [self.read_credential("VXNlcm5hbWU6", first), self.read_credential("UGFzc3dvcmQ6")]
        is_valid = tuple(credentials) == self.relay.login
        self.logged_in = self.send_reply("auth", "235 2.7.0 Welcome" if is_valid else "535 5.7.8 Authentication failed")

    def read_credential(self, challenge, initial_response=""):
        if not initial_response:
            self.queue_reply(f"334 {challenge}")
        return base64.b64decode(initial_response or self.read_until(b"\r\n")).decode()

    def on_mail(self, rest):
        sender, _, options = rest.partition("<")[2].rpartition(">")
        self.utf8 = self.relay.smtputf8 and "SMTPUTF8" in options
        if self.read_buffer and not self.relay.pipelining:
            default_reply = "554 5.5.0 Improper use of command pipelining"
        elif self.needs_tls:
            default_reply = "530 5.7.0 Must issue a STARTTLS command first"
        elif self.token and self.token not in self.relay.valid_tokens:
            default_reply = "535 5.7.3 Access token expired"
        elif self.relay.login and not self.logged_in:
            default_reply = "530 5.7.0 Authentication required"
        else:
            default_reply = "250 2.1.0 Ok" if self.sender is None else "503 5.5.1 Nested MAIL command"
        if self.send_reply("mail", default_reply, sender):
            self.sender = sender

    def on_rcpt(self, rest):
        if self.sender is None:
            self.queue_reply("503 5.5.1 Need MAIL command")
            return
        recipient = rest.partition("<")[2].rpartition(">")[0]
        with self.relay._changed:
            self.relay.rcpt_attempts[recipient] += 1
        default_reply = "250 2.1.5 Ok" if recipient.isascii() or self.utf8 else "553 5.6.7 Must declare SMTPUTF8"
        if self.send_reply("rcpt", default_reply, recipient):
            self.recipients.append(recipient)

    def on_data(self, _):
        """With no recipient accepted, only faults without `to` apply, and a message is recorded for the address ''."""
        recipients = self.recipients or [""]
        if not self.send_reply("data", "354 Go ahead" if self.recipients else "554 5.5.1 No recipients", recipients[0]):
            return
        self.send_reply("body", b"", recipients[0])
        self.read_buffer[:0] = b"\r\n"
        raw = self.read_until(b"\r\n.\r\n")[:-3].replace(b"\r\n.", b"\r\n")[2:]
        fault = self.relay._find_fault("end", recipients[0])
        is_accepted = fault is None or fault.record or _is_accepting(fault)
        default_reply = self.relay._record_message(self.sender, recipients, raw) if is_accepted else ""
        self.sender, self.recipients = None, []
        self.apply_fault(fault, default_reply)

    def on_rset(self, _):
        self.sender, self.recipients = None, []
        self.queue_reply("250 2.0.0 Ok")

    def on_noop(self, _):
        self.queue_reply("250 2.0.0 Ok")

    def on_quit(self, _):
        self.apply_fault(Fault(reply="221 2.0.0 Bye", disconnect=True), "")


def _is_accepting(fault):
    if fault.reply:
        return fault.reply[:1] in ("2", b"2")
    return not (fault.silent or fault.disconnect or fault.reset)
