"""Opens an SFTP session from the Connection fields of Airflow's sftp provider. The host key is always verified."""

import base64
import io
import logging
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import paramiko
from fsspec.implementations.sftp import SFTPFileSystem

from daybook.config.connections import ConnectionFields
from daybook.config.storage_url import StorageUrl
from daybook.core.errors import BadInput
from daybook.storage.file_store import StorageError

# paramiko logs a traceback for each error that it also raises.
_LOG_CHANNEL = "daybook.storage.paramiko"
logging.getLogger(_LOG_CHANNEL).setLevel(logging.CRITICAL)


class VerifiedSftpFileSystem(SFTPFileSystem):  # type: ignore[misc]
    """Uses a session that is already open, because the base class trusts any host key."""

    cachable = False

    def __init__(self, client: Any, session: Any) -> None:
        self.client, self.ftp = client, session
        super().__init__("")

    def _connect(self) -> None:
        pass

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path


class _RejectUnknownHost(paramiko.MissingHostKeyPolicy):  # type: ignore[misc]
    def missing_host_key(self, client: Any, hostname: str, key: Any) -> None:
        raise BadInput(
            f"The host key of {hostname} is not known, so no login was attempted. It offered {key.get_name()} "
            f"{key.fingerprint}. Confirm that with its operator, and put the key in the Connection's extra host_key."
        )


def open_sftp(url: StorageUrl, fields: ConnectionFields, timeout_seconds: float) -> VerifiedSftpFileSystem:
    host, port = _get_address(url, fields)
    if not fields.login:
        raise BadInput("The Connection has no login. Give it the SFTP user's name.")
    private_key = _load_private_key(fields)
    if not (private_key or fields.password):
        raise BadInput("The Connection has no password, and neither of the extras private_key and key_file.")
    client = paramiko.SSHClient()
    client.set_log_channel(_LOG_CHANNEL)
    client.set_missing_host_key_policy(_RejectUnknownHost())
    _load_host_keys(client, host if port == 22 else f"[{host}]:{port}", fields.extra)
    timeouts = dict.fromkeys(("timeout", "banner_timeout", "auth_timeout", "channel_timeout"), timeout_seconds)
    # paramiko has no timeout for starting the SFTP subsystem.
    watchdog = threading.Timer(timeout_seconds, client.close)
    try:
        try:
            client.connect(
                host,
                port,
                fields.login,
                fields.password,
                private_key,
                allow_agent=False,
                look_for_keys=False,
                **timeouts,
            )
            watchdog.start()
            session = client.open_sftp()
        except BaseException:
            client.close()
            raise
        finally:
            watchdog.cancel()
    except (paramiko.SSHException, paramiko.ssh_exception.NoValidConnectionsError, EOFError) as error:
        raise StorageError(f"Connecting to {host}:{port}", _describe_connect_error(error)) from None
    session.get_channel().settimeout(timeout_seconds)
    return VerifiedSftpFileSystem(client, session)


def _get_address(url: StorageUrl, fields: ConnectionFields) -> tuple[str, int]:
    """The credentials are sent only to the Connection's host."""
    if not fields.host:
        raise BadInput("The Connection has no host. Give it the SFTP server's name.")
    host, port = fields.host.lower().strip("[]"), fields.port or url.port or 22
    if url.host.strip("[]") not in ("", host) or url.port not in (None, port):
        raise BadInput(f"url names another server than the Connection's {host}:{port}. Write sftp:///<path>.")
    return host, port


def _load_host_keys(client: Any, host_name: str, extra: Mapping[str, Any]) -> None:
    """`host_key` excludes every other key. `no_host_key_check` and `allow_host_key_change` are ignored."""
    if text := str(extra.get("host_key") or "").strip():
        # The base64 word of a .pub or known_hosts line. It starts with the length and name of the key's type.
        encoded_key = next((word for word in text.split() if word.startswith("AAAA")), "")
        try:
            blob = base64.b64decode(encoded_key, validate=True)
            key = paramiko.PKey.from_type_string(paramiko.Message(blob).get_text(), blob)
        except Exception:
            raise BadInput('The extra host_key is not a public key. Write it like "ssh-ed25519 AAAA...".') from None
        client.get_host_keys().add(host_name, key.get_name(), key)
    elif path := extra.get("known_hosts"):
        try:
            client.load_system_host_keys(str(Path(path).expanduser()))
        except OSError:
            raise BadInput("The file in the extra known_hosts cannot be read. The host key must be verified.") from None
    else:
        client.load_system_host_keys()


def _load_private_key(fields: ConnectionFields) -> Any:
    text = fields.extra.get("private_key")
    if not text and (path := fields.extra.get("key_file")):
        try:
            text = Path(path).expanduser().read_text()
        except (OSError, ValueError):
            raise BadInput(f"The extra key_file names {path}, which cannot be read.") from None
    if not text:
        return None
    passphrase = fields.extra.get("private_key_passphrase") or fields.password or None
    for key_class in (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey):
        for password in (None, passphrase):
            with suppress(Exception):
                return key_class.from_private_key(io.StringIO(text), password)
    raise BadInput("The private key is not an Ed25519, ECDSA or RSA key, or private_key_passphrase is wrong.")


def _describe_connect_error(error: Exception) -> str:
    if isinstance(error, paramiko.BadHostKeyException):
        offered = f"{error.key.get_name()} {error.key.fingerprint}"
        return f"its host key {offered} is not the expected one, so no login was attempted"
    if isinstance(error, paramiko.AuthenticationException):
        return "the login was refused"
    if isinstance(error, paramiko.ssh_exception.NoValidConnectionsError):
        return "the connection was refused"
    return "the SSH handshake or the start of SFTP did not complete"
