"""The store for sftp:// URLs."""

import posixpath
import stat
from contextlib import suppress

from paramiko.sftp import CMD_EXTENDED

from daybook.config.connections import ConnectionFields
from daybook.config.storage_url import StorageUrl
from daybook.storage.directory_store import DirectoryStore
from daybook.storage.file_store import StorageError, translate_errors
from daybook.storage.sftp_connection import open_sftp


class SftpStore(DirectoryStore):
    """A path that starts with /~/ is relative to the login directory."""

    def __init__(self, url: StorageUrl, fields: ConnectionFields, timeout_seconds: float) -> None:
        filesystem = open_sftp(url, fields, timeout_seconds)
        self._session = filesystem.ftp
        try:
            root = (self._session.normalize("."), *url.root[1:]) if url.root[:1] == ("~",) else ("/", *url.root)
        except BaseException:
            filesystem.client.close()
            raise
        super().__init__(url, filesystem, posixpath.join(*root))

    @property
    def is_connected(self) -> bool:
        channel = self._session.get_channel()
        return not (channel.closed or channel.eof_received) and channel.get_transport().is_active()

    def check_access(self) -> str:
        with translate_errors(action := f"Checking {self.url}"):
            if self._has_path(self._root) and not stat.S_ISDIR(self._session.stat(self._root).st_mode):
                raise StorageError(action, "it is not a directory")
        return "the host key and the login are valid; writing was not tested"

    def close(self) -> None:
        self._filesystem.client.close()

    def _has_path(self, full_path: str) -> bool:
        if full_path == "/":
            return True
        try:
            self._session.stat(full_path)
        except (FileNotFoundError, PermissionError):
            return False
        return True

    def _create_leaf_directory(self, full_path: str) -> None:
        self._session.mkdir(full_path)

    def _write_durably(self, full_path: str, data: bytes) -> None:
        file = self._session.open(full_path, "wb", bufsize=0)
        try:
            # paramiko checks the status of pipelined writes only in a later write that is not pipelined.
            file.set_pipelined(True)
            file.write(data[:-1])
            file.set_pipelined(False)
            file.write(data[-1:])
            try:
                self._session._request(CMD_EXTENDED, "fsync@openssh.com", file.handle)
            except OSError as error:
                if not self._is_unsupported(error):
                    raise
        except TimeoutError:
            # Closing the file and deleting it would each wait for the timeout again.
            self.close()
            raise
        finally:
            with suppress(Exception):
                file.close()
        # `close` ignores errors, and some servers store the file only then.
        if self._session.stat(full_path).st_size != len(data):
            raise StorageError(f"Writing to {self.url}", "the server stored another size than was sent")

    def _replace_file(self, source: str, target: str) -> None:
        try:
            self._session.posix_rename(source, target)
        except OSError as error:
            if not self._is_unsupported(error):
                raise
            try:
                self._session.rename(source, target)
            except OSError as rename_error:
                # The rename of SFTP version 3 does not replace a file.
                if isinstance(rename_error, PermissionError) or not self._has_path(target):
                    raise
                self._session.remove(target)
                self._session.rename(source, target)

    def _is_unsupported(self, error: OSError) -> bool:
        """Return whether the server lacks or denies an extension. "Failure" is the error of a supported one."""
        if isinstance(error, PermissionError):
            return True
        return self.is_connected and type(error) is OSError and not error.errno and str(error) != "Failure"
