"""Resolves Airflow Connections to libpq, SMTP and HTTP parameters, without importing Airflow."""

import configparser
import ipaddress
import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from daybook.config.oauth_credentials import OAuthCredentials, parse_oauth_credentials, parse_smtp_oauth
from daybook.config.relay_presets import PRESETS
from daybook.core.errors import BadInput
from daybook.core.formatting import find_closest_match

LEDGER = "daybook_ledger"
SOURCE = "daybook_source"
SMTP = "daybook_smtp"
FALLBACK_RELAY = "daybook_fallback_relay"

# With these, a lost connection is detected in about a minute rather than in hours.
_POSTGRES_DEFAULTS = {
    "application_name": "daybook",
    "connect_timeout": 10,
    "keepalives": 1,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
    "tcp_user_timeout": 60_000,
}
_STARTTLS_PORTS = (25, 587, 2525, 2587)
_DEFAULT_PORTS = {"http": 80, "https": 443}
# A relay Connection of one of these types selects the HTTP API. The value is the only preset that it fits, if any.
_API_CONNECTION_TYPES = {
    "http": None,
    "https": None,
    "aws": "ses",
    "msgraph": "microsoft365",
    "google_cloud_platform": "gmail",
}
_OAUTH_PRESETS = ("microsoft365", "gmail")
_GRAPH_SCOPE = "https://graph.microsoft.com/.default"
_GMAIL_SCOPE = "https://www.googleapis.com/auth/gmail.send"


@dataclass(frozen=True, slots=True)
class ConnectionFields:
    conn_type: str | None = None
    host: str | None = None
    port: int | None = None
    login: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)
    schema: str | None = None
    extra: Mapping[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, slots=True)
class HttpEndpoint:
    """The certificate of an https endpoint is always verified. `path` may contain a secret, and a query."""

    scheme: str
    host: str
    port: int
    path: str = field(default="", repr=False)
    ca_file: str | None = None

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _DEFAULT_PORTS[self.scheme] else f"{host}:{self.port}"


@dataclass(frozen=True, slots=True)
class ApiAccount:
    """An account of a provider's HTTP API. `provider` is the name of a relay preset."""

    provider: str
    conn_id: str
    endpoint: HttpEndpoint
    fields: ConnectionFields = field(repr=False, hash=False)


@dataclass(frozen=True, slots=True)
class Relay:
    """An SMTP server, or an HTTP API if `api` is set."""

    host: str
    port: int
    security: Literal["plain", "starttls", "tls"]
    # Postmark's login is its secret token.
    login: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)
    ca_file: str | None = None
    verify: bool = True
    oauth: OAuthCredentials | None = None
    api: ApiAccount | None = None


class Connections:
    """Each Connection is looked up once: in the secrets backend, `AIRFLOW_CONN_*`, then Airflow's database.

    That is Airflow's order, which `fallback` implements. It is slow, so it is skipped where the variable decides.
    """

    def __init__(self, fallback: Callable[[str], ConnectionFields | None] | None = None) -> None:
        self._fallback = fallback
        self._cache: dict[str, ConnectionFields] = {}

    def get_ledger_conninfo(self) -> str:
        return self.get_conninfo(LEDGER)

    def get_source_conninfo(self) -> str:
        return self.get_conninfo(SOURCE)

    def get_conninfo(self, conn_id: str) -> str:
        """Return a libpq connection string. It contains the password, so it is never logged."""
        from psycopg import pq
        from psycopg.conninfo import make_conninfo

        fields = self.get_fields(conn_id)
        if fields.extra.get("iam"):
            raise BadInput(f"Connection {conn_id}: iam needs the connection type postgres.")
        keywords = {option.keyword.decode() for option in pq.Conninfo.get_defaults()}
        for key in fields.extra.keys() - keywords:
            # Dropping this one like any other unknown extra would leave the connection unencrypted.
            if key.casefold() == "ssl" or find_closest_match(key, ["sslmode"], 0.8):
                raise BadInput(f"Connection {conn_id}: Postgres has no option {key}. Use sslmode, such as verify-full.")
        base_options = {"host": fields.host, "port": fields.port, "user": fields.login, "password": fields.password}
        options: dict[str, Any] = dict(_POSTGRES_DEFAULTS)
        for key, value in [*base_options.items(), ("dbname", fields.schema), *fields.extra.items()]:
            if key in keywords and value not in (None, ""):
                options[key] = int(value) if isinstance(value, bool) else value
        return make_conninfo(**options)

    def get_relay(self, preset: str | None = None, conn_id: str = SMTP) -> Relay:
        """`preset` is the `relay` setting. The Connection's type selects SMTP or the preset's HTTP API."""
        fields = self.get_fields(conn_id)
        if fields.conn_type in _API_CONNECTION_TYPES:
            return _build_api_relay(conn_id, fields, preset)
        return _build_smtp_relay(conn_id, fields)

    def get_fields(self, conn_id: str) -> ConnectionFields:
        if (fields := self.find_fields(conn_id)) is None:
            variable = f"AIRFLOW_CONN_{conn_id.upper()}"
            raise BadInput(f"The Airflow Connection {conn_id} was not found. Add it in Airflow, or set {variable}.")
        return fields

    def find_fields(self, conn_id: str) -> ConnectionFields | None:
        """Return None if the Connection does not exist. That result is not cached."""
        if conn_id in self._cache:
            return self._cache[conn_id]
        fields = _read_variable(f"AIRFLOW_CONN_{conn_id.upper()}")
        if self._fallback and (fields is None or needs_iam_token(fields) or _has_secrets_backend()):
            fields = self._fallback(conn_id) or fields
        if fields:
            self._cache[conn_id] = fields
        return fields


def build_http_endpoint(conn_id: str, fields: ConnectionFields, default_url: str | None = None) -> HttpEndpoint:
    """Read host, schema and port as HttpHook does, except that the default scheme is https for a remote host."""
    ca_file = _get_text(fields, "ca_file")
    if not fields.host:
        if not default_url:
            raise BadInput(f"Connection {conn_id} has no host. Give it a URL, such as https://api.acme.example/hook.")
        return parse_http_url(default_url, f"Connection {conn_id}", ca_file)
    url, schema = fields.host, fields.schema or ""
    if "://" not in url:
        url = f"[{url}]" if url.count(":") > 1 and not url.startswith("[") else url
        if schema in _DEFAULT_PORTS:
            scheme = schema
        else:
            is_local = is_loopback_host(fields.host) or is_loopback_host(re.split("[:/]", url)[0])
            scheme = "http" if is_local and fields.conn_type != "https" else "https"
        url = f"{scheme}://{url}"
    if schema and schema not in _DEFAULT_PORTS:
        # In a Connection's URI, the path becomes the schema.
        url = f"{url.rstrip('/')}/{schema}"
    return parse_http_url(url, f"Connection {conn_id}", ca_file, fields.port)


def parse_http_url(url: str, location: str, ca_file: str | None = None, port: int | None = None) -> HttpEndpoint:
    """`port` applies if `url` has none. The error names `location` and not `url`, which may contain a secret."""
    with suppress(ValueError):
        parts = urlsplit(url.strip())
        host = (parts.hostname or "").encode("idna").decode()
        if parts.scheme in _DEFAULT_PORTS and re.fullmatch(r"[\w.:-]+", host) and parts.username is None:
            path = quote(f"{parts.path or '/'}?{parts.query}" if parts.query else parts.path, "%/:?@!$&'()*+,;=")
            return HttpEndpoint(parts.scheme, host, parts.port or port or _DEFAULT_PORTS[parts.scheme], path, ca_file)
    raise BadInput(f"{location}: the URL is not valid. Write it like https://api.acme.example/path, with no login.")


def is_loopback_host(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def needs_iam_token(fields: ConnectionFields) -> bool:
    return fields.conn_type == "postgres" and bool(fields.extra.get("iam"))


def _has_secrets_backend() -> bool:
    """Read Airflow's configuration as Airflow does: a variable, even an empty one, overrides airflow.cfg."""
    airflow_home = os.environ.get("AIRFLOW_HOME", "~/airflow")
    config_path = os.environ.get("AIRFLOW_CONFIG") or Path(airflow_home, "airflow.cfg")
    config = configparser.ConfigParser(interpolation=None, strict=False)
    with suppress(configparser.Error, UnicodeDecodeError):
        config.read(os.path.expanduser(os.path.expandvars(config_path)), encoding="utf-8")  # noqa: PTH111
    return any(
        os.environ.get(f"AIRFLOW__{section}__{key}".upper(), config.get(section, key, fallback="")).strip()
        for section, key in (("secrets", "backend"), ("workers", "secrets_backend"))
    )


def _read_variable(variable: str) -> ConnectionFields | None:
    if not (text := os.environ.get(variable, "").strip()):
        return None
    try:
        return _parse_json_connection(text) if text.startswith("{") else _parse_uri_connection(text)
    except (ValueError, TypeError):
        # The parser's message may quote a part of the password.
        raise BadInput(
            f"{variable} is not a Connection. Write Airflow's JSON, or a URI like "
            "scheme://login:password@host:port/database with / ? # @ in the password percent-encoded."
        ) from None


def _build_smtp_relay(conn_id: str, fields: ConnectionFields) -> Relay:
    if not fields.host:
        raise BadInput(f"Connection {conn_id} has no host. Give it the relay's host name.")
    ssl_context = fields.extra.get("ssl_context") or "default"
    if ssl_context not in ("default", "none"):
        raise BadInput(f"Connection {conn_id}: ssl_context must be default or none. For a private CA, set ca_file.")
    oauth = parse_smtp_oauth(conn_id, fields.host, fields.login, fields.extra)
    security = _get_security_mode(conn_id, fields)
    has_password = bool(fields.login and fields.password and not oauth)
    return Relay(
        host=fields.host,
        port=fields.port or (465 if security == "tls" else 25),
        security=security,
        login=fields.login if has_password else None,
        password=fields.password if has_password else None,
        ca_file=_get_text(fields, "ca_file"),
        verify=ssl_context == "default",
        oauth=oauth,
    )


def _build_api_relay(conn_id: str, fields: ConnectionFields, preset: str | None) -> Relay:
    setting = "relay" if conn_id == SMTP else "fallback_relay"
    only_preset = _API_CONNECTION_TYPES[fields.conn_type or ""]
    providers = [only_preset] if only_preset else [name for name in PRESETS if PRESETS[name].api_url]
    if preset is None or preset not in providers:
        raise BadInput(
            f"Connection {conn_id} has the type {fields.conn_type}, which selects an HTTP API. "
            f"Set {setting} in daybook.yaml to {' or '.join(providers)}, or give the Connection the type smtp."
        )
    default_url = PRESETS[preset].api_url or ""
    oauth = None
    if preset == "ses":
        endpoint = _build_ses_endpoint(conn_id, fields, default_url)
    else:
        endpoint = build_http_endpoint(conn_id, fields, default_url)
        if preset in _OAUTH_PRESETS:
            oauth = _parse_api_oauth(conn_id, fields, preset)
        elif not fields.password:
            raise BadInput(f"Connection {conn_id} has no password. Set it to the API key of {preset}.")
    security: Literal["plain", "tls"] = "tls" if endpoint.scheme == "https" else "plain"
    api = ApiAccount(preset, conn_id, endpoint, fields)
    return Relay(endpoint.host, endpoint.port, security, ca_file=endpoint.ca_file, oauth=oauth, api=api)


def get_aws_region(conn_id: str, fields: ConnectionFields) -> str:
    region = _get_text(fields, "region_name") or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if not region or not re.fullmatch(r"[a-z0-9-]+", region):
        raise BadInput(f"Connection {conn_id}: set the extra region_name to an AWS region, such as eu-west-1.")
    return region


def get_aws_endpoint_url(fields: ConnectionFields, *services: str) -> str | None:
    """The amazon provider prefers a service's own `endpoint_url` to the Connection's."""
    urls = (get_aws_service_endpoint_url(fields, service) for service in services)
    return next(filter(None, urls), None) or _get_text(fields, "endpoint_url")


def get_aws_service_endpoint_url(fields: ConnectionFields, service: str) -> str | None:
    service_config = fields.extra.get("service_config")
    config = service_config.get(service) if isinstance(service_config, dict) else None
    return str(config.get("endpoint_url") or "") or None if isinstance(config, dict) else None


def _build_ses_endpoint(conn_id: str, fields: ConnectionFields, url_template: str) -> HttpEndpoint:
    region = get_aws_region(conn_id, fields)
    default_url = get_aws_endpoint_url(fields, "sesv2", "ses") or url_template.format(region=region)
    if fields.conn_type != "aws":
        return build_http_endpoint(conn_id, fields, default_url)
    # The amazon provider ignores the host, and its `verify` is false or the path of a CA bundle.
    verify = fields.extra.get("verify")
    ca_file = _get_text(fields, "ca_file") or (verify if isinstance(verify, str) else None)
    return parse_http_url(default_url, f"Connection {conn_id}, endpoint_url", ca_file)


def _parse_api_oauth(conn_id: str, fields: ConnectionFields, preset: str) -> OAuthCredentials:
    extra = dict(fields.extra)
    if preset == "gmail":
        mailbox = fields.login or _get_text(fields, "from_email")
        return parse_oauth_credentials(conn_id, extra, issuer="google", default_scope=_GMAIL_SCOPE, mailbox=mailbox)
    if fields.login and fields.password:
        # The layout of the msgraph Connection type.
        extra = {"client_id": fields.login, "client_secret": fields.password, **{k: v for k, v in extra.items() if v}}
    return parse_oauth_credentials(conn_id, extra, issuer="microsoft", default_scope=_GRAPH_SCOPE)


def _get_text(fields: ConnectionFields, name: str) -> str | None:
    return str(fields.extra.get(name) or "") or None


def _get_security_mode(conn_id: str, fields: ConnectionFields) -> Literal["plain", "starttls", "tls"]:
    no_ssl, no_starttls = _parse_flag(conn_id, fields, "disable_ssl"), _parse_flag(conn_id, fields, "disable_tls")
    if no_ssl:
        return "plain" if no_starttls else "starttls"
    # With neither disabled the Connection allows both, and these ports never use implicit TLS.
    return "starttls" if not no_starttls and fields.port in _STARTTLS_PORTS else "tls"


def _parse_flag(conn_id: str, fields: ConnectionFields, name: str) -> bool:
    """The SMTP provider takes any text for true. Here "false" never turns encryption off."""
    text = str(fields.extra.get(name) or "false").casefold()
    if text not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise BadInput(f"Connection {conn_id}: {name} must be true or false.")
    return text in ("true", "yes", "on", "1")


def _parse_json_connection(text: str) -> ConnectionFields:
    document = json.loads(text)
    document.pop("description", None)
    extra, port = document.pop("extra", None) or {}, document.pop("port", None)
    texts = {key: None if value is None else str(value) for key, value in document.items()}
    return ConnectionFields(
        conn_type=_normalize_conn_type(texts.pop("conn_type", None) or ""),
        port=_validate_port(int(port)) if port else None,
        extra=dict(json.loads(extra) if isinstance(extra, str) else extra),
        **texts,
    )


def _parse_uri_connection(text: str) -> ConnectionFields:
    if match := re.match(r"https?://(https?)://", text):
        # Airflow's form for a host that includes its scheme.
        fields = _parse_uri_connection(text[match.start(1) :])
        host = f"[{fields.host}]" if ":" in (fields.host or "") else fields.host
        return replace(fields, conn_type="http", host=f"{match[1]}://{host}")
    uri = urlsplit(text)
    if "://" not in text or uri.path.startswith("//"):
        raise ValueError("no scheme, or two")
    if "@" in uri.fragment or (uri.username is None and "@" in uri.path):
        raise ValueError("unescaped delimiter in the password")
    host = unquote(uri.hostname or "")
    if "/" in host or uri.scheme in ("sqlite", "duckdb"):
        # A path, such as the directory of a Unix socket, keeps its case.
        host = unquote(uri.netloc.rpartition("@")[2].partition(":")[0])
    extra: dict[str, Any] = dict(parse_qsl(uri.query, keep_blank_values=True))
    if "__extra__" in extra:
        extra = dict(json.loads(extra["__extra__"]))
    else:
        for key, value in extra.items():
            with suppress(ValueError):
                extra[key] = json.loads(value)
    login, password = uri.username and unquote(uri.username), unquote(uri.password or "") or None
    return ConnectionFields(
        _normalize_conn_type(uri.scheme), host, uri.port, login, password, unquote(uri.path[1:]), extra
    )


def _normalize_conn_type(name: str) -> str | None:
    return "postgres" if name == "postgresql" else name.replace("-", "_") or None


def _validate_port(port: int) -> int:
    if not 0 < port < 2**16:
        raise ValueError("not a port")
    return port
