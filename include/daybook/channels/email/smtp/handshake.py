"""Opens a connection that is ready for MAIL: connect, TLS and login."""

import smtplib
import ssl
from base64 import b64encode
from datetime import timedelta

from daybook.channels.email.smtp.replies import Reply, Stage, classify_reply
from daybook.channels.email.smtp.smtp_connection import ReplyError, SmtpConnection
from daybook.channels.outcomes import Outage, sanitize_reply
from daybook.channels.tls_context import describe_certificate_error, get_tls_context
from daybook.config.connections import Relay


class _TokenRejectedError(smtplib.SMTPResponseException):
    """The relay refused the OAuth 2 token permanently."""


def open_smtp_connection(relay: Relay, timeout: timedelta) -> SmtpConnection | Outage:
    """With OAuth 2, a rejected token is replaced once, on a new connection."""
    return _connect_and_authenticate(relay, timeout, may_retry=True)


def _connect_and_authenticate(relay: Relay, timeout: timedelta, *, may_retry: bool) -> SmtpConnection | Outage:
    token_source = None
    if relay.oauth:
        from daybook.channels.email.oauth import get_token_source

        token_source = get_token_source(relay.oauth)
    token = token_source.get_token(timeout) if token_source else ""
    if isinstance(token, Outage):
        return token
    stage, connection = Stage.CONNECT, None
    try:
        connection = SmtpConnection(relay.host, relay.port, timeout.total_seconds())
        if relay.security == "tls":
            stage = Stage.TLS
            connection.start_tls(get_tls_context(relay.ca_file, relay.verify), relay.host)
        stage = Stage.CONNECT
        _expect_code(220, connection.getreply())
        _send_greeting(connection)
        if relay.security == "starttls":
            stage = Stage.TLS
            if not connection.has_extn("starttls"):
                raise ReplyError("does not offer STARTTLS. If plain text is meant, set disable_tls in the Connection")
            _expect_code(220, connection.docmd("STARTTLS"))
            connection.start_tls(get_tls_context(relay.ca_file, relay.verify), relay.host)
            _send_greeting(connection)
        if relay.oauth:
            stage = Stage.LOGIN
            _authenticate_with_token(connection, relay.oauth.mailbox or "", token)
        elif relay.login:
            stage = Stage.LOGIN
            _authenticate_client(connection, relay.login, relay.password or "")
    except (ReplyError, OSError, ValueError) as error:
        if connection:
            connection.close()
        is_token_rejected = isinstance(error, _TokenRejectedError)
        if is_token_rejected and may_retry and token_source and token_source.invalidate_token(token):
            return _connect_and_authenticate(relay, timeout, may_retry=False)
        return _build_outage(f"{relay.host}:{relay.port}, {stage}", stage, error)
    return connection


def _build_outage(location: str, stage: Stage, error: Exception) -> Outage:
    match error:
        case smtplib.SMTPResponseException(smtp_code=code, smtp_error=bytes(text)):
            outcome = classify_reply(stage, Reply(code, text.decode()))
            assert isinstance(outcome, Outage)
            return outcome
        case ReplyError():
            cause = f"the relay {error}"
        case ssl.SSLCertVerificationError():
            cause = f"the relay's {describe_certificate_error(error)}"
        case ssl.SSLError(reason="WRONG_VERSION_NUMBER"):
            cause = "the port does not speak implicit TLS. For STARTTLS, set disable_ssl in the Connection"
        case UnicodeError() if stage is Stage.LOGIN:
            cause = "the relay's login mechanisms take only an ASCII user name and password"
        case _:
            cause = str(error)
    return Outage(sanitize_reply(f"{location}: {cause}"))


def _expect_code(code: int, reply: tuple[int, bytes]) -> None:
    if reply[0] != code:
        raise smtplib.SMTPResponseException(*reply)


def _send_greeting(connection: SmtpConnection) -> None:
    reply = connection.ehlo()
    _expect_code(250, connection.helo() if reply[0] in (500, 502) else reply)


def _authenticate_client(connection: SmtpConnection, user: str, password: str) -> None:
    if not connection.has_extn("auth"):
        raise ReplyError("offers no login. Turn on TLS, or remove the login from the Connection")
    if "PLAIN" in connection.esmtp_features["auth"].upper().split():
        # smtplib takes only ASCII, and repeats a refused password with each mechanism, which gets accounts locked.
        _expect_code(235, connection.docmd("AUTH PLAIN", b64encode(f"\0{user}\0{password}".encode()).decode()))
    else:
        connection.login(user, password)


def _authenticate_with_token(connection: SmtpConnection, user: str, token: str) -> None:
    if "XOAUTH2" not in connection.esmtp_features.get("auth", "").upper().split():
        raise ReplyError("does not offer XOAUTH2. Turn on TLS, or set auth_type to basic in the Connection")
    initial_response = b64encode(f"user={user}\x01auth=Bearer {token}\x01\x01".encode())
    code, text = connection.docmd("AUTH XOAUTH2", initial_response.decode())
    if code == 334:
        # The challenge describes the error. The final reply follows an empty response.
        code, text = connection.docmd("")
    if code != 235:
        text = text.replace(initial_response, b"***").replace(token.encode(), b"***")
        raise (_TokenRejectedError if code >= 500 else smtplib.SMTPResponseException)(code, text)
    connection.has_expiring_login = True
