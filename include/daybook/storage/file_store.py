"""The operations that every store has, and their errors."""

import errno
import os
import socket
import ssl
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

from daybook.config.storage_url import StorageUrl
from daybook.core.errors import DaybookError

TEMPORARY_PREFIX = ".daybook-"
MISSING_BUCKET_CODES = ("NoSuchBucket", "ContainerNotFound")
ACCESS_DENIED_CODES = ("AccessDenied", "403", "AuthorizationPermissionMismatch")
_PATH_ERRNOS = (errno.ENOENT, errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.EACCES, errno.EPERM, errno.ENAMETOOLONG)


class StorageError(DaybookError):
    """A store operation failed. `cause` has no path, contents or secret.

    `may_be_path_specific` means that other paths may still work, as after "Permission denied".
    """

    def __init__(self, action: str, cause: str, may_be_path_specific: bool = False) -> None:
        super().__init__(f"{action} failed: {cause}.")
        self.cause = cause
        self.may_be_path_specific = may_be_path_specific


class MissingFileError(StorageError):
    """The file to read does not exist."""


class FileStore(ABC):
    """Paths are relative to the URL, with / as the separator. Every method raises StorageError on failure.

    A local store and an object store are thread-safe. An SFTP store belongs to one thread.
    """

    def __init__(self, url: StorageUrl, filesystem: Any, root: str) -> None:
        self.url = url
        self._filesystem = filesystem
        self._root = root
        # Keyword arguments for every call on `filesystem`.
        self._call_options: dict[str, Any] = {}

    def write_file(self, path: str, data: bytes, media_type: str | None = None) -> None:
        """Create or replace `path` durably, with its directories. A reader sees all of `data` or none of it."""
        with translate_errors(f"Writing to {self.url}"):
            self._write_file(self._resolve_path(path), data, media_type)

    def read_file(self, path: str) -> bytes:
        """Raise MissingFileError if `path` does not exist."""
        with translate_errors(action := f"Reading from {self.url}"):
            try:
                return bytes(self._filesystem.cat_file(self._resolve_path(path), **self._call_options))
            except FileNotFoundError as error:
                if get_error_code(error) in MISSING_BUCKET_CODES:
                    raise
                raise MissingFileError(action, "the file does not exist", may_be_path_specific=True) from None

    def list_files(self, directory: str = "") -> list[str]:
        """Return the sorted paths of all files below `directory`, including temporary files that a crash left."""
        with translate_errors(f"Listing {self.url}"):
            paths = self._list_files(self._resolve_path(directory) if directory else self._root)
            return sorted(path.removeprefix(self._root).lstrip("/") for path in paths)

    def list_directories(self, directory: str = "") -> list[str]:
        """Return the sorted names of the immediate subdirectories.

        If `directory` does not exist, an object store returns [], and any other raises MissingFileError.
        """
        with translate_errors(action := f"Listing {self.url}"):
            full_path = self._resolve_path(directory) if directory else self._root
            try:
                entries = self._list_entries(full_path)
            except FileNotFoundError:
                raise MissingFileError(action, "the directory does not exist", may_be_path_specific=True) from None
        paths = {entry["name"].rstrip("/") for entry in entries if entry["type"] == "directory"} - {full_path}
        return sorted(path.rpartition("/")[2] for path in paths)

    def delete_empty_directory(self, directory: str) -> None:  # noqa: B027
        """Delete `directory` if it exists and is empty, where the store has directories."""

    def delete_files(self, paths: Iterable[str]) -> None:
        """A path that does not exist is ignored."""
        with translate_errors(f"Deleting from {self.url}"):
            for path in paths:
                with suppress(FileNotFoundError):
                    self._delete_file(self._resolve_path(path))

    @abstractmethod
    def check_access(self) -> str:
        """Verify as much of the credentials and the root as is possible without writing, and return what that was."""

    @property
    def is_connected(self) -> bool:
        """Once it is false, close the store and open another."""
        return True

    def create_directory(self, directory: str) -> None:  # noqa: B027
        """Create `directory`, where the store has directories. Fail if its name resolves to another directory."""

    def close(self) -> None:  # noqa: B027
        """Release the store's connections."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def _write_file(self, full_path: str, data: bytes, media_type: str | None) -> None: ...

    @abstractmethod
    def _list_files(self, full_path: str) -> Iterable[str]: ...

    def _list_entries(self, full_path: str) -> list[dict[str, Any]]:
        return list(self._filesystem.ls(full_path, detail=True, **self._call_options))

    def _delete_file(self, full_path: str) -> None:
        self._filesystem.rm_file(full_path, **self._call_options)

    def _resolve_path(self, path: str) -> str:
        if any(segment in ("", ".", "..") for segment in path.split("/")):
            raise ValueError("path must be relative, with no empty, . or .. segment.")
        return f"{self._root.rstrip('/')}/{path}"


@contextmanager
def translate_errors(action: str) -> Iterator[None]:
    """Raise StorageError for any library's exception. Their messages are dropped: they may quote a signed URL."""
    try:
        yield
    except DaybookError:
        raise
    except Exception as error:
        raise StorageError(action, _describe_error(error), _may_be_path_specific(error)) from None


def get_error_code(error: BaseException) -> str | None:
    """Return the server's code from an exception of botocore, the Azure SDK or gcsfs."""
    for candidate in (error.__cause__ or error.__context__, error):
        response = getattr(candidate, "response", None)
        code = response.get("Error", {}).get("Code") if isinstance(response, dict) else None
        code = code or getattr(candidate, "error_code", None) or getattr(candidate, "code", None)
        if code and (text := str(getattr(code, "value", code))).isalnum():
            return text[:60]
    # gcsfs has no code for this status.
    return "403" if type(error) is OSError and str(error).startswith("Forbidden") else None


def _may_be_path_specific(error: Exception) -> bool:
    if code := get_error_code(error):
        return code in (*ACCESS_DENIED_CODES, "KeyTooLongError")
    # Without an errno, it is SFTP's general "Failure".
    return isinstance(error, OSError) and (error.errno in _PATH_ERRNOS or (type(error) is OSError and not error.errno))


def _describe_error(error: Exception) -> str:
    if code := get_error_code(error):
        return f"the server returned {code}"
    if isinstance(error, TimeoutError):
        return "the timeout expired"
    if isinstance(error, ssl.SSLError):
        return f"TLS error {error.reason}"
    if isinstance(error, socket.gaierror):
        return "the host name does not resolve"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    return "the server reported a failure" if type(error) is OSError else type(error).__name__
