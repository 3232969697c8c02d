import socket
import threading
import time
from contextlib import contextmanager, suppress
from datetime import timedelta

import pytest

from daybook.channels import http_client
from daybook.channels.http_client import HttpClient, HttpRequest, HttpResponse, NoResponse, NotReceived
from daybook.config.connections import parse_http_url
from tests.mail_api.providers import API_KEY, build_response
from tests.mail_api.server import TestApi
from tests.relay import Fault

HEADERS = {"X-Postmark-Server-Token": API_KEY}
SEARCH = HttpRequest("GET", "/messages/outbound?count=1&offset=0&metadata_daybook_token=a", HEADERS)
# More than the buffers of both loopback sockets hold.
LARGE_REQUEST = HttpRequest("POST", "/email", HEADERS, bytes(30_000_000))


def create_client(port, seconds=30, scheme="http", ca_file=None, **options):
    endpoint = parse_http_url(f"{scheme}://127.0.0.1:{port}", "test", ca_file)
    return HttpClient(endpoint, timedelta(seconds=seconds), **options)


@pytest.fixture(params=["plain", "tls"])
def api(request):
    with TestApi(security=request.param) as server:
        yield server


@pytest.fixture
def client(api):
    with create_client(api.port, scheme="https" if api.ca_file else "http", ca_file=api.ca_file) as client:
        yield client


@contextmanager
def serve_once(handle_connection):
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def accept_connection():
            with suppress(OSError), listener.accept()[0] as connection:
                handle_connection(connection)

        threading.Thread(target=accept_connection, daemon=True).start()
        yield listener.getsockname()[1]


def test_connection_is_reused_until_it_has_been_idle(api, client, monkeypatch):
    monkeypatch.setattr(http_client, "_MAX_IDLE_SECONDS", 600)
    assert [client.fetch_response(SEARCH).status for _ in range(3)] == [200] * 3
    assert api.total_connections == 1
    monkeypatch.setattr(http_client, "_MAX_IDLE_SECONDS", 0)
    assert client.fetch_response(SEARCH).status == 200
    assert api.total_connections == 2


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n1\r\nb\r\n0\r\n\r\n", (200, b"ab", True)),
        (b"HTTP/1.1 103 Early Hints\r\nLink: <a>\r\n\r\n" + build_response(202, b"ab"), (202, b"ab", True)),
        (b"HTTP/1.0 200 OK\r\n\r\nab", (200, b"ab", True)),
        (b"HTTP/1.1 204 No Content\r\n\r\n", (204, b"", True)),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nab", (200, b"ab", False)),
        (build_response(200, b"ab") + build_response(500), (200, b"ab", True)),
        (b"HTTP/1.1 200 OK\r\nContent-Le", None),
        (b"HTTP/1.1 100 Continue\r\n\r\n", None),
        (b"220 relay.example ESMTP\r\n", None),
        (b"HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n", None),
    ],
)
def test_response_framing(api, client, reply, expected):
    api.schedule_fault("end", Fault(reply, disconnect=True))
    result = client.fetch_response(SEARCH)
    assert (None if isinstance(result, NoResponse) else (result.status, result.body, result.is_complete)) == expected
    assert len(api.requests) == 1


def test_redirect_is_returned_and_not_followed(api, client):
    api.schedule_status(307, {"Location": "/email"})
    assert client.fetch_response(SEARCH).status == 307
    assert len(api.requests) == 1


def test_large_response_is_truncated_and_its_connection_is_not_reused(api, client):
    api.schedule_fault("end", Fault(build_response(200, bytes(3_000_000))))
    response = client.fetch_response(SEARCH)
    assert response.status == 200 and not response.is_complete and len(response.body) < 1_100_000
    assert client.fetch_response(SEARCH).is_complete


@pytest.mark.parametrize("fault", [Fault(disconnect=True), Fault(reset=True), Fault("503 Busy", disconnect=True)])
def test_disconnect_during_the_upload_is_not_received(api, client, fault):
    api.schedule_fault("body", fault)
    assert isinstance(client.fetch_response(LARGE_REQUEST), NotReceived)
    assert api.requests == []


def test_upload_that_stalls_is_not_received():
    finished = threading.Event()
    with serve_once(lambda _: finished.wait(30)) as port:
        result = create_client(port, seconds=0.2).fetch_response(LARGE_REQUEST)
        finished.set()
    assert result == NotReceived(f"127.0.0.1:{port} did not read within 0.2 s before the request was complete.")


def test_refusal_during_the_upload_is_returned():
    def refuse_request(connection):
        connection.recv(1000)
        connection.sendall(build_response(413))

    with serve_once(refuse_request) as port:
        assert create_client(port).fetch_response(LARGE_REQUEST).status == 413


@pytest.mark.parametrize(("status", "expected_type"), [(503, NotReceived), (200, HttpResponse)])
def test_early_response_on_an_open_connection(status, expected_type):
    received, finished = bytearray(), threading.Event()

    def respond_early(connection):
        received.extend(connection.recv(1000))
        connection.sendall(build_response(status))
        while data := connection.recv(1_000_000):
            received.extend(data)
        finished.set()

    with serve_once(respond_early) as port, create_client(port) as client:
        assert isinstance(client.fetch_response(LARGE_REQUEST), expected_type)
    assert finished.wait(30) and received.endswith(b"\r\n\r\n" + LARGE_REQUEST.body) == (status == 200)


def test_timeout_bounds_a_response_that_keeps_trickling():
    def trickle_response(connection):
        connection.sendall(b"HTTP/1.1 200 OK\r\nX: ")
        while True:
            connection.sendall(b"a")
            time.sleep(0.01)

    with serve_once(trickle_response) as port:
        assert "did not answer within 0.2 s" in create_client(port, seconds=0.2).fetch_response(SEARCH).reason


@pytest.mark.parametrize(
    "request_", [HttpRequest("GET", "/", {"Authorization": "hush\r\nX: 1"}), HttpRequest("GET", "/hush a")]
)
def test_invalid_header_or_target_is_not_sent_or_quoted(api, client, request_):
    result = client.fetch_response(request_)
    assert isinstance(result, NotReceived) and "hush" not in result.reason
    assert api.total_connections == 0


def test_private_authority_needs_ca_file():
    with TestApi(security="tls") as api:
        assert "set ca_file" in create_client(api.port, scheme="https").fetch_response(SEARCH).reason


def test_https_proxy_gets_a_tunnel_request_for_a_remote_host(monkeypatch):
    requests = []

    def refuse_tunnel(connection):
        requests.append(connection.recv(1000))
        connection.sendall(build_response(407))

    with serve_once(refuse_tunnel) as port:
        monkeypatch.setenv("https_proxy", f"http://me:hush@127.0.0.1:{port}")
        monkeypatch.setenv("no_proxy", "other.invalid")
        result = HttpClient(parse_http_url("https://api.invalid", "test"), timedelta(seconds=30)).fetch_response(SEARCH)
    assert isinstance(result, NotReceived) and "407" in result.reason
    assert requests[0].startswith(b"CONNECT api.invalid:443 ") and b"Basic bWU6aHVzaA==" in requests[0]


@pytest.mark.parametrize(
    ("value", "expected_seconds"),
    [
        ("30", 30),
        ("0", 1),
        ("9" * 400, 6 * 3600),
        ("Wed, 21 Oct 2015 07:30:00 GMT", 120),
        ("Wed, 21 Oct 2015 07:00:00 GMT", 1),
        ("soon", None),
        ("-5", None),
    ],
)
def test_retry_after(value, expected_seconds):
    response = HttpResponse(429, {"retry-after": value, "date": "Wed, 21 Oct 2015 07:28:00 GMT"})
    assert response.retry_after == (expected_seconds and timedelta(seconds=expected_seconds))
