"""OpenSSH's sshd on loopback, one process for each connection. Under root it runs as `daemon`."""

import getpass
import os
import pwd
import shutil
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from daybook.config.connections import ConnectionFields

# Where scripts/require unpacks Debian's package.
_UNPACKED_PACKAGE = Path(sys.prefix, "tools/openssh-server")
# OpenSSH 9.8 and 10.0 moved parts of sshd to these programs.
_HELPER_OPTIONS = {"sshd-session": "SshdSessionPath", "sshd-auth": "SshdAuthPath"}


def generate_key_pair(key=None):
    """Return the private and the public key, in OpenSSH's formats."""
    key = key or Ed25519PrivateKey.generate()
    private_format = serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    public_format = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    return key.private_bytes(*private_format).decode(), key.public_key().public_bytes(*public_format).decode()


class SftpServer(socketserver.TCPServer):
    """`root` is the login directory. `sftp_options` go to the sftp-server of each later connection."""

    def __init__(self, host_key=None):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.sftp_options = self.server_address[1], ""
        self._directory = Path(tempfile.mkdtemp(prefix="sshd-")).resolve()
        self._account = pwd.getpwnam("daemon") if os.geteuid() == 0 else None
        self._sessions = []
        self.login = "daemon" if self._account else getpass.getuser()
        self.root, self.log = self._directory / "files", self._directory / "log"
        self.authorized_keys = self._directory / "authorized_keys"
        self.private_key, authorized_key = generate_key_pair()
        private_host_key, self.host_key = generate_key_pair(host_key)
        self.root.mkdir()
        for name, text in {"authorized_keys": authorized_key, "host_key": private_host_key, "log": ""}.items():
            (self._directory / name).write_text(text)
            (self._directory / name).chmod(0o600)
        if self._account:
            for path in (self._directory, *self._directory.iterdir()):
                os.chown(path, self._account.pw_uid, self._account.pw_gid)
        self._command, self._env = self._find_sshd()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        self.close_sessions()
        shutil.rmtree(self._directory)

    @property
    def url(self):
        return f"sftp://127.0.0.1:{self.port}{self.root}"

    def build_fields(self, **extra):
        extra = {"private_key": self.private_key, "host_key": self.host_key} | extra
        return ConnectionFields("sftp", "127.0.0.1", self.port, self.login, extra=extra)

    def close_sessions(self):
        while self._sessions:
            connection, process = self._sessions.pop()
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()
            process.kill()
            process.wait()

    def process_request(self, request, client_address):
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        options = {
            "HostKey": self._directory / "host_key",
            "AuthorizedKeysFile": self.authorized_keys,
            "StrictModes": "no",
            "Subsystem": f"sftp internal-sftp -d {self.root} {self.sftp_options}",
        }
        arguments = ["-i", "-f", os.devnull, "-E", self.log, *(f"-o{name}={value}" for name, value in options.items())]
        account = (
            {"user": self._account.pw_uid, "group": self._account.pw_gid, "extra_groups": []} if self._account else {}
        )
        process = subprocess.Popen(
            [*self._command, *arguments], stdin=request, stdout=request, env=self._env, cwd="/", **account
        )
        self._sessions.append((request, process))

    def _find_sshd(self):
        if not _UNPACKED_PACKAGE.exists():
            path = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
            assert path, "sshd is missing. Run scripts/require sshd."
            return [path], {}
        # `daemon` may be unable to read the checkout.
        package = shutil.copytree(
            _UNPACKED_PACKAGE, self._directory / "package", symlinks=True, ignore=shutil.ignore_patterns("share")
        )
        helpers = [f"-o{option}={path}" for name, option in _HELPER_OPTIONS.items() for path in package.rglob(name)]
        libraries = ":".join({str(path.parent) for path in package.rglob("lib*.so*")})
        return [package / "usr/sbin/sshd", *helpers], {"LD_LIBRARY_PATH": libraries}
