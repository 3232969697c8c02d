"""Socket I/O for one SMTP connection.

smtplib's own reader accepts a partial line as a reply, has no limit on a reply's length, and restarts its timeout with
every byte. So this subclass does the reading and writing, and leaves EHLO and the login mechanisms to smtplib.
"""

import re
import select
import smtplib
import socket
import ssl
import time
from typing import Any

from daybook.channels.email.smtp.replies import Reply

MAX_REPLY_BYTES = 65536

_REPLY_LINE = re.compile(rb"([2-5]\d\d)(?:([ -])(.*?))?\r?")
_QUALIFIED_NAME = re.compile(r"(?!localhost\.)(?:[a-z0-9-]+\.)+[a-z][a-z0-9-]*", re.IGNORECASE | re.ASCII)
_WOULD_BLOCK_ERRORS = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class ReplyError(Exception):
    """No reply can be read. The text says what the relay did."""


class ConnectionClosedError(ReplyError):
    def __init__(self) -> None:
        super().__init__("closed the connection")


def get_ehlo_name(hostname: str, local_address: str) -> str:
    """Return `hostname` if it is fully qualified, else the socket's `local_address` as a literal (RFC 5321, 4.1.4).

    There is no DNS lookup, because one can block for seconds.
    """
    if _QUALIFIED_NAME.fullmatch(hostname):
        return hostname
    address = local_address.partition("%")[0]
    return f"[IPv6:{address}]" if ":" in address else f"[{address}]"


class SmtpConnection(smtplib.SMTP):
    def __init__(self, host: str, port: int, timeout: float) -> None:
        self._timeout_seconds = timeout
        self.has_expiring_login = False
        self._buffer = b""
        self._socket = socket.create_connection((host, port), timeout)
        super().__init__(local_hostname=get_ehlo_name(socket.gethostname(), self._socket.getsockname()[0]))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.setblocking(False)
        self._poll = select.poll()

    def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        """Start TLS, and discard all state from the plaintext session (RFC 3207)."""
        self._buffer, self.ehlo_resp, self.helo_resp, self.esmtp_features = b"", None, None, {}
        self._socket.settimeout(self._timeout_seconds)
        self._socket = context.wrap_socket(self._socket, server_hostname=host)
        self._socket.setblocking(False)

    def write_bytes(self, data: bytes | memoryview) -> None:
        """The timeout bounds each stall, so a large message on a slow network still completes."""
        while data:
            try:
                sent_bytes = self._socket.send(data)
            except _WOULD_BLOCK_ERRORS:
                self._wait_for_socket(select.POLLOUT, time.monotonic() + self._timeout_seconds)
            except OSError:
                raise ConnectionClosedError from None
            else:
                data = memoryview(data)[sent_bytes:]

    def read_reply(self) -> Reply:
        """Wait for one whole reply."""
        deadline = time.monotonic() + self._timeout_seconds
        remaining_bytes, code, texts = MAX_REPLY_BYTES, None, []
        while True:
            line, newline, rest = self._buffer.partition(b"\n")
            if len(line) >= remaining_bytes:
                raise ReplyError(f"sent a reply of over {MAX_REPLY_BYTES:,} bytes")
            if not newline:
                self._wait_for_socket(select.POLLIN, deadline)
                self._receive_bytes()
                continue
            self._buffer, remaining_bytes = rest, remaining_bytes - len(line) - 1
            match = _REPLY_LINE.fullmatch(line)
            if not match or code not in (None, match[1]):
                raise ReplyError(f"sent something that is not SMTP ({line[:60].decode(errors='replace').strip()})")
            code = match[1]
            texts.append(match[3] or b"")
            if match[2] != b"-":
                return Reply(int(code), b"\n".join(texts).decode(errors="replace"))

    def has_pending_data(self) -> bool:
        """Return whether data can be read without blocking. Raise ConnectionClosedError if the relay has closed."""
        if not self._buffer:
            self._receive_bytes()
        return bool(self._buffer)

    def send_quit(self) -> None:
        """Wait up to 1 s for the reply, so that the relay has freed this connection's slot before the next opens."""
        self._timeout_seconds = min(self._timeout_seconds, 1)
        self.write_bytes(b"QUIT\r\n")
        self.read_reply()

    def close(self) -> None:
        self._socket.close()

    def send(self, s: Any) -> None:
        self.write_bytes(s.encode())

    def getreply(self) -> tuple[int, bytes]:
        code, text = self.read_reply()
        return code, text.encode()

    def _receive_bytes(self) -> None:
        try:
            # More than a TLS record holds, so that no data stays in the TLS buffer, which poll cannot see.
            data = self._socket.recv(32768)
        except _WOULD_BLOCK_ERRORS:
            return
        except OSError:
            raise ConnectionClosedError from None
        if not data:
            raise ConnectionClosedError
        self._buffer += data

    def _wait_for_socket(self, event: int, deadline: float) -> None:
        self._poll.register(self._socket, event)
        remaining_seconds = deadline - time.monotonic()
        if remaining_seconds <= 0 or not self._poll.poll(remaining_seconds * 1000):
            raise ReplyError(f"did not answer within {self._timeout_seconds:g} s")
