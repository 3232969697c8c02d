"""One keep-alive HTTP/1.1 connection that never retries a request and never follows a redirect.

General-purpose clients do not report whether a failed request was written completely. This one returns `NotReceived`
only if its last byte was never written, and `NoResponse` otherwise. httptools (llhttp) parses the responses.
"""

import http.client
import re
import select
import socket
import ssl
import time
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from email.utils import mktime_tz, parsedate_tz
from typing import Self
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from daybook.channels.outcomes import sanitize_reply
from daybook.channels.tls_context import describe_certificate_error, get_tls_context
from daybook.config.connections import HttpEndpoint, is_loopback_host

MAX_RESPONSE_BYTES = 1_000_000
MIN_RETRY_AFTER = timedelta(seconds=1)
MAX_RETRY_AFTER = timedelta(hours=6)

# Below the shortest common keep-alive timeout (gunicorn's 2 s), so that a server's close never races with a request.
_MAX_IDLE_SECONDS = 1.5
# The size of one TLS record, so that the final write either completes or is not attempted.
_FINAL_WRITE_BYTES = 16384
# More than a TLS record holds, so that no data stays in the TLS buffer, which poll cannot see.
_RECEIVE_BYTES = 65536
_WOULD_BLOCK_ERRORS = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_REQUEST_TARGET = re.compile(r"/[!-~]*")
_EARLY_SUCCESS = re.compile(rb"HTTP/1\.\d [12]")
_SECONDS = re.compile(r"\d+(\.\d+)?", re.ASCII)


@dataclass(frozen=True, slots=True)
class HttpRequest:
    """`target` is the percent-encoded path and query. It is appended to the endpoint's path."""

    method: str
    target: str = field(default="", repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    body: bytes = field(default=b"", repr=False)


@dataclass(frozen=True, slots=True)
class HttpResponse:
    """Header names are in lower case. If `is_complete` is false, `body` is truncated and `status` is still valid."""

    status: int
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    body: bytes = field(default=b"", repr=False)
    is_complete: bool = True

    @property
    def retry_after(self) -> timedelta | None:
        """The Retry-After header, in seconds or as a date. A date is relative to the server's Date header."""
        text = self.headers.get("retry-after", "")
        if _SECONDS.fullmatch(text):
            return clamp_retry_after(float(text))
        if (retry_at := _parse_http_date(text)) is None:
            return None
        return clamp_retry_after(retry_at - (_parse_http_date(self.headers.get("date", "")) or time.time()))


@dataclass(frozen=True, slots=True)
class NotReceived:
    """The server certainly did not receive the whole request. `is_stale` means that a reused connection had closed."""

    reason: str
    is_stale: bool = False


@dataclass(frozen=True, slots=True)
class NoResponse:
    """The whole request may have reached the server, and no status came back."""

    reason: str


type HttpResult = HttpResponse | NotReceived | NoResponse


def clamp_retry_after(seconds: float) -> timedelta:
    return timedelta(seconds=min(max(seconds, MIN_RETRY_AFTER.total_seconds()), MAX_RETRY_AFTER.total_seconds()))


class _ExchangeError(Exception):
    """Its text completes the sentence "The server ..."."""


class _ConnectionClosedError(_ExchangeError):
    def __init__(self) -> None:
        super().__init__("closed the connection")


class _ResponseReader:
    """Collects one response through the parser's callbacks, skipping 1xx responses."""

    def __init__(self) -> None:
        self.status = self.size = 0
        self.is_complete = self.is_keep_alive = False
        self.headers: dict[str, str] = {}
        self.chunks: list[bytes] = []
        self._parser = HttpResponseParser(self)

    def feed_data(self, data: bytes) -> None:
        self.size += len(data)
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            self.is_keep_alive = False
            raise _ExchangeError("sent something that is not an HTTP response") from None

    def release_parser(self) -> None:
        """The parser refers to this object, and the cycle would wait for the garbage collector."""
        del self._parser

    def on_message_begin(self) -> None:
        if self.is_complete:
            raise _ExchangeError("sent a second response")
        self.headers = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status = status

    def on_body(self, chunk: bytes) -> None:
        self.chunks.append(chunk)

    def on_message_complete(self) -> None:
        self.is_complete = bool(self.status)
        self.is_keep_alive = self._parser.should_keep_alive()


class HttpClient:
    """Owned by one thread. It reconnects before a request if needed. `timeout` bounds a request and its response."""

    def __init__(
        self, endpoint: HttpEndpoint, timeout: timedelta, max_response_bytes: int = MAX_RESPONSE_BYTES
    ) -> None:
        self._endpoint = endpoint
        self._authority = endpoint.authority
        self._timeout_seconds = timeout.total_seconds()
        self._max_response_bytes = max_response_bytes
        self._socket: socket.socket | None = None
        self._poll = select.poll()
        self._is_reused = False
        self._idle_since = self._deadline = 0.0
        self._early_result: HttpResult | None = None
        self._unparsed_bytes = b""

    def open_connection(self) -> NotReceived | None:
        """Connect, unless the current connection is open and was used recently. Nothing is sent."""
        if self._socket and time.monotonic() - self._idle_since < _MAX_IDLE_SECONDS:
            with suppress(_ExchangeError):
                if not (self._poll.poll(0) and self._receive_available_bytes()):
                    return None
        self.close_connection()
        try:
            self._socket = _connect_socket(self._endpoint, self._timeout_seconds)
        except (OSError, ValueError, http.client.HTTPException) as error:
            return NotReceived(sanitize_reply(f"{self._authority}: {_describe_connect_error(error)}"))
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)
        self._is_reused, self._idle_since = False, time.monotonic()
        return None

    def send_request(self, request: HttpRequest) -> None:
        """Write `request` without waiting for the response. `read_response` returns the result, even a failure."""
        try:
            head = self._format_head(request)
        except ValueError as error:
            self._early_result = NotReceived(str(error))
            return
        self._early_result = self.open_connection()
        if self._early_result:
            return
        self._deadline = time.monotonic() + self._timeout_seconds
        data = memoryview(head + request.body)
        if len(data) > _FINAL_WRITE_BYTES:
            self._early_result = self._write_bulk(data[:-_FINAL_WRITE_BYTES])
            if self._early_result:
                return
        # After an error, the last byte may have been sent, and a response may be pending.
        with suppress(_ExchangeError):
            self._write_bytes(data[-_FINAL_WRITE_BYTES:])

    def read_response(self) -> HttpResult:
        result, self._early_result = self._early_result, None
        return result or self._read_response()

    def fetch_response(self, request: HttpRequest) -> HttpResult:
        self.send_request(request)
        return self.read_response()

    def close_connection(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket, self._unparsed_bytes = None, b""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close_connection()

    def _format_head(self, request: HttpRequest) -> bytes:
        path = self._endpoint.path
        target = (path.rstrip("/") if request.target.startswith("/") else path or "/") + request.target
        if not _REQUEST_TARGET.fullmatch(target):
            raise ValueError("The request's path has a character that is not percent-encoded.")
        lines = [f"{request.method} {target} HTTP/1.1\r\nHost: {self._authority}\r\nUser-Agent: Daybook\r\n"]
        for name, value in request.headers.items():
            line = f"{name}: {value}"
            if not (line.isascii() and line.isprintable()):
                raise ValueError(f"The HTTP header {name!a} has a line break or a non-ASCII character.")
            lines.append(f"{line}\r\n")
        lines.append("\r\n" if request.method == "GET" else f"Content-Length: {len(request.body)}\r\n\r\n")
        return "".join(lines).encode()

    def _write_bulk(self, bulk: memoryview) -> HttpResult | None:
        """Write the data before the final write. A result means that the request was not completed."""
        is_stale = False
        try:
            self._write_bytes(bulk)
            self._unparsed_bytes = self._receive_available_bytes()
            # A server that reports success early still gets the rest of the request.
            if not self._unparsed_bytes or _EARLY_SUCCESS.match(self._unparsed_bytes):
                return None
            cause = "answered with an error"
        except _ExchangeError as error:
            cause, is_stale = str(error), self._is_reused and isinstance(error, _ConnectionClosedError)
        self._deadline = 0.0
        result = self._read_response()
        self.close_connection()
        # A server may refuse a request by its headers, as with 401 or 413.
        if isinstance(result, HttpResponse) and 300 <= result.status < 500:
            return result
        return NotReceived(f"{self._authority} {cause} before the request was complete.", is_stale)

    def _read_response(self) -> HttpResponse | NoResponse:
        reader = _ResponseReader()
        unparsed_bytes, self._unparsed_bytes = self._unparsed_bytes, b""
        try:
            reader.feed_data(unparsed_bytes)
            while not reader.is_complete:
                self._wait_for_socket(select.POLLIN)
                reader.feed_data(self._receive_available_bytes())
                if reader.size > self._max_response_bytes and not reader.is_complete:
                    raise _ExchangeError(f"sent a response of over {self._max_response_bytes:,} bytes")
        except _ExchangeError as error:
            if not reader.status:
                self.close_connection()
                return NoResponse(f"The request went out, and {self._authority} {error}.")
            # Without either header, the end of the connection is the end of the body.
            has_framing = "content-length" in reader.headers or "transfer-encoding" in reader.headers
            reader.is_complete |= isinstance(error, _ConnectionClosedError) and not has_framing
        finally:
            reader.release_parser()
        if not (reader.is_complete and reader.is_keep_alive):
            self.close_connection()
        self._is_reused, self._idle_since = True, time.monotonic()
        return HttpResponse(reader.status, reader.headers, b"".join(reader.chunks), reader.is_complete)

    def _write_bytes(self, data: memoryview) -> None:
        assert self._socket
        while data:
            try:
                data = data[self._socket.send(data) :]
            except _WOULD_BLOCK_ERRORS:
                self._poll.modify(self._socket, select.POLLOUT)
                try:
                    self._wait_for_socket(select.POLLOUT)
                finally:
                    self._poll.modify(self._socket, select.POLLIN)
            except OSError:
                raise _ConnectionClosedError from None

    def _receive_available_bytes(self) -> bytes:
        assert self._socket
        try:
            data = self._socket.recv(_RECEIVE_BYTES)
        except _WOULD_BLOCK_ERRORS:
            return b""
        except OSError:
            raise _ConnectionClosedError from None
        if not data:
            raise _ConnectionClosedError
        return data

    def _wait_for_socket(self, event: int) -> None:
        """After the deadline, data that has already arrived is still read."""
        if not self._poll.poll(max(0.0, self._deadline - time.monotonic()) * 1000):
            verb = "answer" if event == select.POLLIN else "read"
            raise _ExchangeError(f"did not {verb} within {self._timeout_seconds:g} s")


def _connect_socket(endpoint: HttpEndpoint, timeout_seconds: float) -> socket.socket:
    """An https endpoint is reached through the proxy in HTTPS_PROXY, unless NO_PROXY exempts it."""
    tls_context = get_tls_context(endpoint.ca_file) if endpoint.scheme == "https" else None
    proxy_url = getproxies().get("https") if tls_context and not is_loopback_host(endpoint.host) else None
    if proxy_url and not proxy_bypass(endpoint.host):
        proxy = urlsplit(proxy_url if "://" in proxy_url else f"http://{proxy_url}")
        credentials = b64encode(f"{unquote(proxy.username or '')}:{unquote(proxy.password or '')}".encode()).decode()
        headers = {"Proxy-Authorization": f"Basic {credentials}"} if proxy.username else {}
        connection = http.client.HTTPConnection(proxy.hostname or "", proxy.port or 80, timeout_seconds)
        connection.set_tunnel(endpoint.host, endpoint.port, headers)
    else:
        connection = http.client.HTTPConnection(endpoint.host, endpoint.port, timeout_seconds)
    connection.connect()
    stream: socket.socket = connection.sock
    if tls_context:
        stream = tls_context.wrap_socket(stream, server_hostname=endpoint.host)
    stream.setblocking(False)
    return stream


def _describe_connect_error(error: Exception) -> str:
    match error:
        case ssl.SSLCertVerificationError():
            return f"the {describe_certificate_error(error)}"
        case ssl.SSLError(reason="WRONG_VERSION_NUMBER" | "RECORD_LAYER_FAILURE"):
            return "the port does not speak TLS. If plain text is meant, start the Connection's host with http://"
        case _:
            return str(error)


def _parse_http_date(text: str) -> float | None:
    with suppress(ValueError, OverflowError):
        if parsed_date := parsedate_tz(text):
            return mktime_tz(parsed_date)
    return None
