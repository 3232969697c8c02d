"""Obtains and caches OAuth 2 access tokens, for SMTP and for the HTTP mail APIs."""

import json
import math
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any
from urllib.parse import urlencode, urlsplit

from daybook.channels.http_client import HttpClient, HttpRequest, HttpResponse
from daybook.channels.outcomes import Outage, sanitize_reply
from daybook.config.connections import parse_http_url
from daybook.config.oauth_credentials import OAuthCredentials, ServiceAccount, is_valid_token
from daybook.core.errors import BadInput

_REFRESH_MARGIN_SECONDS = 300
_REFRESH_RETRY_SECONDS = 30
_DEFAULT_LIFETIME_SECONDS = 3600


class TokenSource:
    """Thread-safe. Concurrent callers share one token request and its result."""

    def __init__(self, credentials: OAuthCredentials, clock: Callable[[], float] = time.monotonic) -> None:
        self._credentials = credentials
        self._clock = clock
        self._lock = threading.Lock()
        self._access_token = credentials.access_token
        self._refresh_token = credentials.refresh_token
        self._refresh_at = self._expires_at = math.inf
        self._last_outage: Outage | None = None

    def get_token(self, timeout: timedelta) -> str | Outage:
        """Return an access token. An Outage contains no secret, and applies to every message."""
        previous_outage = self._last_outage
        with self._lock:
            if self._access_token and self._clock() < self._refresh_at:
                return self._access_token
            if self._last_outage and self._last_outage is not previous_outage:
                return self._last_outage
            result = self._request_token(timeout)
            if isinstance(result, str):
                return result
            if self._access_token and self._clock() < self._expires_at:
                self._refresh_at = min(self._clock() + _REFRESH_RETRY_SECONDS, self._expires_at)
                return self._access_token
            self._last_outage = result
            return result

    def invalidate_token(self, rejected_token: str) -> bool:
        """Discard `rejected_token`. Return whether `get_token` can obtain another, for the caller's one retry."""
        if not self._credentials.is_renewable:
            return False
        with self._lock:
            if self._access_token == rejected_token:
                self._access_token = None
        return True

    def _request_token(self, timeout: timedelta) -> str | Outage:
        requested_at = self._clock()
        form = self._build_form()
        if isinstance(form, Outage):
            return form
        headers = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
        try:
            endpoint = parse_http_url(self._credentials.token_url, "token_url")
        except BadInput as error:
            return self._build_outage(str(error))
        with HttpClient(endpoint, timeout) as client:
            response = client.fetch_response(HttpRequest("POST", "", headers, urlencode(form).encode()))
        if not isinstance(response, HttpResponse):
            return self._build_outage(response.reason)
        try:
            document = json.loads(response.body)
        except (ValueError, RecursionError):
            document = None
        fields: dict[str, Any] = document if isinstance(document, dict) else {}
        if response.status != 200:
            detail = _redact_secrets(f"{fields.get('error', '')} {fields.get('error_description', '')}", form)
            return self._build_outage(f"HTTP {response.status} {detail}", response.retry_after)
        if not is_valid_token(fields.get("access_token")):
            return self._build_outage("the response has no valid access_token")
        lifetime = _parse_seconds(fields.get("expires_in")) or _DEFAULT_LIFETIME_SECONDS
        self._access_token = str(fields["access_token"])
        self._expires_at = requested_at + lifetime
        self._refresh_at = self._expires_at - min(_REFRESH_MARGIN_SECONDS, lifetime / 2)
        if self._refresh_token and is_valid_token(fields.get("refresh_token")):
            self._refresh_token = fields["refresh_token"]
        return self._access_token

    def _build_form(self) -> dict[str, str] | Outage:
        credentials = self._credentials
        if credentials.service_account:
            if assertion := _sign_assertion(credentials.service_account, credentials):
                return {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "assertion": assertion}
            return self._build_outage("the service account's private_key is not an RSA key in PEM format")
        form = {
            "grant_type": "refresh_token" if self._refresh_token else "client_credentials",
            "refresh_token": self._refresh_token,
            "client_id": credentials.client_id,
            "client_secret": credentials.client_secret,
            "scope": credentials.scope,
        }
        return {name: value for name, value in form.items() if value}

    def _build_outage(self, cause: str, retry_after: timedelta | None = None) -> Outage:
        host = urlsplit(self._credentials.token_url).hostname
        reply = sanitize_reply(f"Connection {self._credentials.conn_id}: no OAuth 2 token from {host}: {cause}")
        return Outage(reply, retry_after)


_token_sources: dict[OAuthCredentials, TokenSource] = {}


def get_token_source(credentials: OAuthCredentials) -> TokenSource:
    """Return the process's one TokenSource for `credentials`."""
    return _token_sources.setdefault(credentials, TokenSource(credentials))


def _sign_assertion(account: ServiceAccount, credentials: OAuthCredentials) -> str | None:
    """Return the JWT of RFC 7523, or None if the private key is invalid."""
    import jwt

    now = int(time.time())
    claims = {
        "iss": account.email,
        "sub": account.subject,
        "scope": credentials.scope,
        "aud": credentials.token_url,
        "iat": now,
        "exp": now + _DEFAULT_LIFETIME_SECONDS,
    }
    try:
        return jwt.encode(claims, account.private_key, "RS256", {"kid": str(account.key_id)} if account.key_id else {})
    except (jwt.PyJWTError, ValueError, TypeError, AttributeError):
        return None


def _redact_secrets(text: str, form: dict[str, str]) -> str:
    for name in ("client_secret", "refresh_token", "assertion"):
        if name in form:
            text = text.replace(form[name], "***")
    return text


def _parse_seconds(value: object) -> int | None:
    text = str(value)
    return int(text) if text.isdecimal() and len(text) < 10 else None
