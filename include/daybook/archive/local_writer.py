"""Writes a batch of objects to a local directory, with one journal commit for the batch and not two for each."""

import os
import posixpath
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from daybook.storage.file_store import FileStore, translate_errors

_CREATE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_EXCL


def write_local_batch(store: FileStore, objects: Sequence[tuple[str, bytes]]) -> None:
    """Return once every path and its data are durable. Raise StorageError.

    A new object needs no temporary name: nothing refers to it until this returns, and a retry replaces it atomically.
    """
    root, descriptors, directories = "/" + "/".join(store.url.root), [], set()
    with translate_errors(f"Writing to {store.url}"), ExitStack() as stack:
        for path, data in objects:
            try:
                descriptor = _create_file(f"{root}/{path}")
            except (FileExistsError, FileNotFoundError):
                store.write_file(path, data)
                continue
            stack.callback(os.close, descriptor)
            _write_data(descriptor, data)
            descriptors.append(descriptor)
            directories.add(posixpath.dirname(path))
        for descriptor in descriptors:
            os.fsync(descriptor)
        # A shard directory may be new, created by this batch or by one that has not synced its parent yet.
        for directory in [*directories, *set(map(posixpath.dirname, directories))]:
            descriptor = os.open(f"{root}/{directory}", os.O_RDONLY)
            stack.callback(os.close, descriptor)
            os.fsync(descriptor)


def _create_file(full_path: str) -> int:
    try:
        return os.open(full_path, _CREATE_FLAGS, 0o666)
    except FileNotFoundError:
        Path(full_path).parent.mkdir(exist_ok=True)
        return os.open(full_path, _CREATE_FLAGS, 0o666)


def _write_data(descriptor: int, data: bytes) -> None:
    remaining = memoryview(data)
    while remaining:
        remaining = remaining[os.write(descriptor, remaining) :]
    if hasattr(os, "posix_fadvise"):
        # On Linux this starts the writeback, so the disk writes the batch's files concurrently.
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
