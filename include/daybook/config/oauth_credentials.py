"""Reads OAuth 2 credentials from a Connection's extras. The field names are those of Airflow's providers."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote, urlsplit

from daybook.core.errors import BadInput

GOOGLE_TOKEN_URL = "https://oauth2.googleapis.com/token"
MICROSOFT_TOKEN_URL = "https://login.microsoftonline.com/{tenant_id}/oauth2/v2.0/token"
_SMTP_SCOPES = {"google": "https://mail.google.com/", "microsoft": "https://outlook.office.com/.default"}
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")

type Issuer = Literal["microsoft", "google"]


@dataclass(frozen=True, slots=True)
class ServiceAccount:
    """A Google service account that acts for the mailbox `subject`, by domain-wide delegation."""

    email: str
    subject: str
    key_id: str | None
    private_key: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class OAuthCredentials:
    """The grant is the first that is set of `service_account`, `refresh_token` and `client_secret`.

    `access_token` is used until it is rejected.
    """

    conn_id: str
    token_url: str
    mailbox: str | None = None
    scope: str | None = None
    client_id: str | None = None
    client_secret: str | None = field(default=None, repr=False)
    refresh_token: str | None = field(default=None, repr=False)
    access_token: str | None = field(default=None, repr=False)
    service_account: ServiceAccount | None = None

    @property
    def is_renewable(self) -> bool:
        return bool(self.service_account or (self.client_id and (self.refresh_token or self.client_secret)))


def parse_oauth_credentials(
    conn_id: str, extra: Mapping[str, Any], *, issuer: Issuer, default_scope: str, mailbox: str | None = None
) -> OAuthCredentials:
    """`issuer` selects the default `token_url`. `mailbox` is the user that a service account acts for."""

    def get_text(name: str) -> str | None:
        return str(extra.get(name) or "").strip() or None

    keyfile = _read_keyfile(conn_id, extra)
    if keyfile and not mailbox:
        raise BadInput(f"Connection {conn_id}: a service account needs the login, which is the mailbox to send from.")
    if keyfile or issuer == "google":
        default_url = str(keyfile.get("token_uri") or GOOGLE_TOKEN_URL)
    else:
        default_url = MICROSOFT_TOKEN_URL.format(tenant_id=quote(get_text("tenant_id") or "common", safe=""))
    # Google fixes a refresh token's scopes at consent, and refuses a request for any other.
    has_fixed_scope = issuer == "google" and get_text("refresh_token") and not keyfile
    credentials = OAuthCredentials(
        conn_id=conn_id,
        token_url=_validate_token_url(conn_id, get_text("token_url") or default_url),
        mailbox=mailbox,
        scope=get_text("scope") or (None if has_fixed_scope else default_scope),
        client_id=get_text("client_id"),
        client_secret=get_text("client_secret"),
        refresh_token=get_text("refresh_token"),
        access_token=get_text("access_token"),
        service_account=ServiceAccount(
            keyfile["client_email"], mailbox, keyfile.get("private_key_id"), keyfile["private_key"]
        )
        if keyfile and mailbox
        else None,
    )
    if credentials.access_token and not is_valid_token(credentials.access_token):
        raise BadInput(f"Connection {conn_id}: access_token has whitespace or a character that is not ASCII.")
    if not (credentials.is_renewable or credentials.access_token):
        raise BadInput(
            f"Connection {conn_id}: OAuth 2 needs one of these extras: client_id with client_secret, client_id with "
            "refresh_token, a service account's keyfile_dict or key_path, or access_token."
        )
    return credentials


def parse_smtp_oauth(conn_id: str, host: str, login: str | None, extra: Mapping[str, Any]) -> OAuthCredentials | None:
    """Return None unless `auth_type` is oauth2. As in the SMTP provider, the user is `login`, or else `from_email`."""
    auth_type = extra.get("auth_type") or "basic"
    if auth_type not in ("basic", "oauth2"):
        raise BadInput(f"Connection {conn_id}: auth_type must be basic or oauth2.")
    if auth_type == "basic":
        return None
    mailbox = login or str(extra.get("from_email") or "")
    if not mailbox or not mailbox.isprintable():
        raise BadInput(f"Connection {conn_id}: auth_type oauth2 needs the login, which is the mailbox to send from.")
    is_google = (
        host.lower().endswith((".gmail.com", ".googlemail.com")) or extra.get("keyfile_dict") or extra.get("key_path")
    )
    issuer: Issuer = "google" if is_google else "microsoft"
    return parse_oauth_credentials(conn_id, extra, issuer=issuer, default_scope=_SMTP_SCOPES[issuer], mailbox=mailbox)


def is_valid_token(token: object) -> bool:
    """Return whether `token` is visible ASCII, and so cannot end an HTTP header or a SASL field."""
    return isinstance(token, str) and bool(token) and token.isascii() and token.isprintable() and " " not in token


def _read_keyfile(conn_id: str, extra: Mapping[str, Any]) -> dict[str, Any]:
    name = "keyfile_dict" if extra.get("keyfile_dict") else "key_path"
    if not (value := extra.get(name)):
        return {}
    try:
        if name == "key_path":
            value = Path(str(value)).read_bytes()
        keyfile = value if isinstance(value, dict) else json.loads(value)
    except OSError as error:
        raise BadInput(f"Connection {conn_id}: the file at key_path cannot be read: {error.strerror}.") from None
    except (ValueError, TypeError):
        keyfile = None
    if not isinstance(keyfile, dict) or not all(
        isinstance(keyfile.get(key), str) for key in ("client_email", "private_key")
    ):
        raise BadInput(f"Connection {conn_id}: {name} must be a service account's JSON key, with its private_key.")
    return keyfile


def _validate_token_url(conn_id: str, url: str) -> str:
    try:
        parts = urlsplit(url)
        is_encrypted = parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in _LOOPBACK_HOSTS)
        if is_encrypted and parts.hostname and parts.port != 0 and parts.username is None:
            return url
    except ValueError:
        pass
    raise BadInput(f"Connection {conn_id}: token_url must be an https URL without a login.")
