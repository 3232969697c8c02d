"""An HTTP server on loopback that records each POST and answers as its test decides."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

HANG, DISCONNECT = "hang", "disconnect"


class Request(NamedTuple):
    webhook_id: str
    body: bytes
    at: float

    @property
    def data(self):
        return json.loads(self.body)["data"]


class WebhookServer(ThreadingHTTPServer):
    """`action` is a status, DISCONNECT, or HANG, which answers 200 once `released` is set."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.action, self.delay_seconds = 200, 0
        self.requests = []
        self.released = threading.Event()
        self.active_count = self.peak_count = 0
        self.lock = threading.Lock()
        self.connection = json.dumps(
            {"conn_type": "http", "host": f"http://127.0.0.1:{self.server_port}/hook", "password": "secret"}
        )
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()

    def list_tenants(self):
        return sorted(request.data["tenant_id"] for request in self.requests)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        # A killed worker resets its connections.
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        with server.lock:
            action = server.action
            server.requests.append(Request(self.headers["webhook-id"], body, time.time()))
            server.active_count += 1
            server.peak_count = max(server.peak_count, server.active_count)
        time.sleep(server.delay_seconds)
        if action == HANG:
            server.released.wait()
        with server.lock:
            server.active_count -= 1
        if action == DISCONNECT:
            self.close_connection = True
            return
        self.send_response(200 if action == HANG else action)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass
