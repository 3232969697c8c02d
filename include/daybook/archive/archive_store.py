"""Stores, loads, lists and deletes the archive's objects. Every operation ends within `archive.timeout`."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from datetime import date
from functools import partial
from typing import Any, Self
from uuid import uuid4

from daybook.archive.errors import ArchiveUnavailableError, CorruptArchiveError, NotArchivedError
from daybook.archive.local_writer import write_local_batch
from daybook.archive.object_codec import decode_object, encode_object
from daybook.archive.object_paths import build_object_path, is_shard_directory, parse_date_directory
from daybook.archive.timeout_pool import TimeoutPool
from daybook.channels.email.mime import MimeTree
from daybook.config.connections import Connections
from daybook.config.storage_url import parse_storage_url
from daybook.core.content import Content
from daybook.core.errors import DaybookError
from daybook.core.keys import Key
from daybook.settings import Archive
from daybook.storage import open_store
from daybook.storage.file_store import TEMPORARY_PREFIX, FileStore, MissingFileError

_THREAD_COUNT = 32
# A batch holds two descriptors open for each object.
_LOCAL_THREAD_COUNT = 4
_LOCAL_BATCH_SIZE = 32
# A write gets this rate's worth of time in addition to `archive.timeout`.
_MIN_BYTES_PER_SECOND = 1_000_000


class ArchiveStore:
    """Thread-safe. It connects on first use. Every method may raise ArchiveUnavailableError."""

    def __init__(self, settings: Archive, connections: Connections) -> None:
        """Raise BadInput if the Connection is missing. Only this method looks it up."""
        self._settings = settings
        self._fields = connections.get_fields(settings.connection) if settings.connection else None
        self._timeout_seconds = settings.timeout.total_seconds()
        self._pool = TimeoutPool[Callable[[], Any]](lambda functions: functions[0](), _THREAD_COUNT)
        self._is_local = parse_storage_url(settings.url).scheme == "file"
        thread_count, batch_size = (_LOCAL_THREAD_COUNT, _LOCAL_BATCH_SIZE) if self._is_local else (_THREAD_COUNT, 1)
        self._write_pool = TimeoutPool(self._write_objects, thread_count, batch_size)
        self._file_store: FileStore | None = None
        self._open_lock = threading.Lock()

    def submit_content(
        self, key: Key, content_hash: bytes, content: Content, callback: Callable[[str | None], None]
    ) -> None:
        """Start a durable write. Another thread calls `callback` with None, or with the reason for the failure."""
        path, data = build_object_path(key, content_hash), encode_object(key, content)
        self._write_pool.submit_item(
            (path, data),
            lambda _, error: callback(self._describe_failure(error) if error else None),
            self._timeout_seconds + len(data) / _MIN_BYTES_PER_SECOND,
            len(data),
        )

    def load_content(self, key: Key, content_hash: bytes) -> Content:
        """Return the content that has `content_hash`. Raise NotArchivedError or CorruptArchiveError."""
        path = build_object_path(key, content_hash)
        [data] = self.read_objects([path])
        if data is None:
            raise NotArchivedError(
                f"The archive has no content {content_hash.hex()[:12]} for {key}. It was sent before `archive` was "
                "set, or `retention`, `prune` or `forget` has deleted it."
            )
        try:
            stored_key, content = decode_object(data)
            if stored_key != str(key) or MimeTree(content).compute_digest(content.subject) != content_hash:
                raise CorruptArchiveError("its key or content hash differs from the ledger's")
        except CorruptArchiveError as error:
            raise CorruptArchiveError(
                f"The archived content of {key} does not match its hash: {error}. Restore {path} from a backup."
            ) from None
        return content

    def read_objects(self, paths: Sequence[str]) -> list[bytes | None]:
        """None stands for an object that does not exist."""
        return self._map_calls(_read_object, paths)

    def list_dates(self, is_root_required: bool = True) -> list[date]:
        """A missing root directory is an outage if `is_root_required`, since it may be an unmounted volume."""
        [names] = self._map_calls(_list_root if is_root_required else _list_directories, [""])
        return sorted(filter(None, map(parse_date_directory, names)))

    def list_shards(self, report_date: date) -> list[str]:
        [names] = self._map_calls(_list_directories, [str(report_date)])
        return [f"{report_date}/{name}" for name in names if is_shard_directory(name)]

    def list_objects(self, shards: Sequence[str]) -> list[str]:
        """Return the paths in `shards`, including temporary files that a crash left."""
        listings = self._map_calls(lambda store, shard: store.list_files(shard), shards)
        return [path for paths in listings for path in paths]

    def delete_objects(self, paths: Sequence[str]) -> None:
        self._map_calls(lambda store, path: store.delete_files([path]), paths)

    def delete_empty_directories(self, directories: Sequence[str]) -> None:
        self._map_calls(lambda store, directory: store.delete_empty_directory(directory), directories)

    def check_access(self) -> None:
        """Write, read, list and delete a probe file."""
        self._map_calls(_probe_store, [f"{TEMPORARY_PREFIX}check-{uuid4().hex}"])

    def close(self) -> None:
        self._pool.close()
        self._write_pool.close()
        if self._file_store:
            self._file_store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _get_file_store(self) -> FileStore:
        if self._file_store is None:
            with self._open_lock:
                if self._file_store is None:
                    self._file_store = open_store(self._settings.url, self._fields, self._settings.timeout)
        return self._file_store

    def _write_objects(self, objects: Sequence[tuple[str, bytes]]) -> None:
        if self._is_local:
            write_local_batch(self._get_file_store(), objects)
        else:
            [(path, data)] = objects
            self._get_file_store().write_file(path, data)

    def _map_calls[T](self, function: Callable[[FileStore, str], T], paths: Iterable[str]) -> list[T]:
        """Call `function` for all `paths` concurrently. Start no further call after a failure."""
        futures: list[Future[T]] = []
        failures: list[Exception] = []

        def call_function(path: str) -> T:
            return function(self._get_file_store(), path)

        def resolve_future(future: Future[T], result: Any, error: Exception | None) -> None:
            if error:
                failures.append(error)
            future.set_result(result)

        for path in paths:
            if failures:
                break
            futures.append(Future())
            callback = partial(resolve_future, futures[-1])
            self._pool.submit_item(partial(call_function, path), callback, self._timeout_seconds)
        results = [future.result() for future in futures]
        if failures:
            raise ArchiveUnavailableError(self._describe_failure(failures[0]))
        return results

    def _describe_failure(self, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            return f"{self._settings.url} did not respond within archive.timeout ({self._timeout_seconds:g} s)."
        return str(error) if isinstance(error, DaybookError) else f"{self._settings.url} raised {type(error).__name__}."


def _read_object(store: FileStore, path: str) -> bytes | None:
    try:
        return store.read_file(path)
    except MissingFileError:
        # A missing bucket or an unmounted volume also has no such file.
        _list_root(store, "")
        return None


def _list_root(store: FileStore, directory: str) -> list[str]:
    try:
        names = store.list_directories(directory)
    except MissingFileError:
        raise DaybookError(f"{store.url} does not exist. Mount or create that directory.") from None
    if not names:
        # A root that is a regular file also lists no directory.
        store.check_access()
    return names


def _list_directories(store: FileStore, directory: str) -> list[str]:
    with suppress(MissingFileError):
        return store.list_directories(directory)
    return []


def _probe_store(store: FileStore, path: str) -> None:
    store.write_file(path, path.encode())
    try:
        if store.read_file(path) != path.encode():
            raise DaybookError(f"{store.url} returned other bytes than were written.")
        store.list_directories()
    finally:
        store.delete_files([path])
