"""The logic that a local directory and an SFTP server share: real directories, and writes by rename."""

import posixpath
import unicodedata
import uuid
from abc import abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from daybook.config.storage_url import StorageUrl
from daybook.storage.file_store import TEMPORARY_PREFIX, FileStore, StorageError, translate_errors


class DirectoryStore(FileStore):
    def __init__(self, url: StorageUrl, filesystem: Any, root: str) -> None:
        super().__init__(url, filesystem, root)
        self._entry_names: dict[str, set[str]] = {}

    def create_directory(self, directory: str) -> None:
        with translate_errors(action := f"Creating a directory in {self.url}"):
            self._create_directories(self._resolve_path(directory) if directory else self._root)
            parent = self._root
            for name in directory.split("/") if directory else ():
                if self._is_alias(parent, name):
                    cause = "the file system ignores case or normalization, and has that name in another spelling"
                    raise StorageError(action, cause, may_be_path_specific=True)
                parent = posixpath.join(parent, name)

    def delete_empty_directory(self, directory: str) -> None:
        with translate_errors(f"Deleting from {self.url}"), suppress(FileNotFoundError):
            try:
                self._filesystem.rmdir(full_path := self._resolve_path(directory))
            except OSError:
                if not self._list_entries(full_path):
                    raise

    def _write_file(self, full_path: str, data: bytes, media_type: str | None) -> None:
        directory = posixpath.dirname(full_path)
        temporary_path = posixpath.join(directory, f"{TEMPORARY_PREFIX}{uuid.uuid4().hex}.tmp")
        try:
            try:
                self._write_durably(temporary_path, data)
            except FileNotFoundError:
                self._create_directories(directory)
                self._write_durably(temporary_path, data)
            self._replace_file(temporary_path, full_path)
        except BaseException:
            with suppress(Exception):
                self._delete_file(temporary_path)
            raise

    def _list_files(self, full_path: str) -> Iterable[str]:
        # The default of `find` omits a directory that it cannot read.
        try:
            entries = self._list_entries(full_path)
        except FileNotFoundError:
            return
        for entry in entries:
            yield from self._list_files(entry["name"]) if entry["type"] == "directory" else [entry["name"]]

    def _create_directories(self, full_path: str) -> None:
        """Safe against another writer that creates the same directories."""
        if self._has_path(full_path):
            return
        self._create_directories(posixpath.dirname(full_path))
        try:
            self._create_leaf_directory(full_path)
        except OSError:
            if not self._has_path(full_path):
                raise

    def _is_alias(self, parent: str, name: str) -> bool:
        """Return whether `name` opens an entry of `parent` that is spelled differently. Lists only if in doubt."""
        if name in self._entry_names.get(parent, ()):
            return False
        spellings = {name.swapcase(), unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)} - {name}
        if not any(self._has_path(posixpath.join(parent, spelling)) for spelling in spellings):
            return False
        names = {posixpath.basename(path) for path in self._filesystem.ls(parent, detail=False)}
        self._entry_names[parent] = names
        return name not in names

    @abstractmethod
    def _has_path(self, full_path: str) -> bool: ...

    @abstractmethod
    def _create_leaf_directory(self, full_path: str) -> None: ...

    @abstractmethod
    def _write_durably(self, full_path: str, data: bytes) -> None: ...

    @abstractmethod
    def _replace_file(self, source: str, target: str) -> None: ...
