"""The store for file:// URLs."""

import os
from pathlib import Path

from fsspec.implementations.local import LocalFileSystem

from daybook.config.storage_url import StorageUrl
from daybook.storage.directory_store import DirectoryStore
from daybook.storage.file_store import StorageError


class LocalStore(DirectoryStore):
    def __init__(self, url: StorageUrl) -> None:
        super().__init__(url, LocalFileSystem(), "/" + "/".join(url.root))

    def check_access(self) -> str:
        root = Path(self._root)
        existing = next(path for path in (root, *root.parents) if os.path.exists(path))  # noqa: PTH110
        if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
            raise StorageError(f"Checking {self.url}", f"{existing} is not a writable directory")
        return f"{existing} is writable"

    def _has_path(self, full_path: str) -> bool:
        return Path(full_path).exists()

    def _create_leaf_directory(self, full_path: str) -> None:
        Path(full_path).mkdir()
        _sync_directory(Path(full_path).parent)

    def _write_durably(self, full_path: str, data: bytes) -> None:
        with Path(full_path).open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())

    def _replace_file(self, source: str, target: str) -> None:
        _sync_directory(Path(source).replace(target).parent)


def _sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
