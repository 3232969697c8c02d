"""An OAuth 2 token endpoint on loopback (RFC 6749).

with TokenEndpoint() as endpoint:
    extra = {"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET, "token_url": endpoint.url}
    endpoint.valid_tokens.clear()                # revokes every token
    endpoint.fault = (503, {"error": "busy"})    # or with headers as a third item; None ends the outage
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

CLIENT_ID, CLIENT_SECRET = "daybook-client", "client-s3cret"


class TokenEndpoint(ThreadingHTTPServer):
    """`requests` has each form. The tokens are access-1, access-2 and so on. A refresh token is rotated on use."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/token"
        self.requests, self.valid_tokens = [], set()
        self.expires_in, self.fault = 3600, None
        self.hook = lambda: None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def build_response(self, form):
        self.requests.append(form)
        number = len(self.requests)
        self.hook()
        if self.fault:
            return self.fault
        if "assertion" not in form and (form.get("client_id"), form.get("client_secret")) != (CLIENT_ID, CLIENT_SECRET):
            return 401, {"error": "invalid_client", "error_description": f"Wrong secret {form.get('client_secret')}."}
        self.valid_tokens.add(token := f"access-{number}")
        rotation = {"refresh_token": f"refresh-{number}"} if "refresh_token" in form else {}
        return 200, {"access_token": token, "token_type": "Bearer", "expires_in": self.expires_in} | rotation


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        status, document, *headers = self.server.build_response(form)
        body = document if isinstance(document, bytes) else json.dumps(document).encode()
        self.send_response(status)
        for name, value in dict(*headers, **{"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
