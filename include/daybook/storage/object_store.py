"""The store for s3://, gs:// and az:// URLs, where one upload is atomic and durable by itself."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from daybook.config.connections import ConnectionFields
from daybook.config.storage_url import StorageUrl
from daybook.storage.cloud_filesystems import build_media_type_options, open_azure, open_gcs, open_s3
from daybook.storage.file_store import (
    ACCESS_DENIED_CODES,
    MISSING_BUCKET_CODES,
    TEMPORARY_PREFIX,
    FileStore,
    StorageError,
    get_error_code,
    translate_errors,
)

_OPENERS = {"s3": open_s3, "gs": open_gcs, "az": open_azure}
# The slowest upload that is not a timeout.
_MIN_BYTES_PER_SECOND = 100_000


class ObjectStore(FileStore):
    def __init__(self, url: StorageUrl, fields: ConnectionFields, timeout_seconds: float) -> None:
        super().__init__(url, _OPENERS[url.scheme](fields, timeout_seconds), "/".join((url.host, *url.root)))
        self._timeout_seconds = timeout_seconds
        self._call_options = {"timeout": timeout_seconds}

    def check_access(self) -> str:
        # gcsfs distinguishes a missing bucket from a missing object only when it lists.
        is_gcs = self.url.scheme == "gs"
        probe_path = self._filesystem.find if is_gcs else self._filesystem.cat_file
        with translate_errors(action := f"Checking {self.url}"):
            try:
                probe_path(self._resolve_path(f"{TEMPORARY_PREFIX}check"), **self._call_options)
            except Exception as error:
                code = get_error_code(error)
                if code in ACCESS_DENIED_CODES:
                    return f"{self.url} accepts the credentials but denies reading; writing was not tested"
                if not isinstance(error, FileNotFoundError):
                    raise
                if is_gcs or code in MISSING_BUCKET_CODES:
                    raise StorageError(action, "the bucket does not exist") from None
        return f"{self.url} accepts the credentials; writing was not tested"

    def _write_file(self, full_path: str, data: bytes, media_type: str | None) -> None:
        options: dict[str, Any] = {"timeout": self._timeout_seconds + len(data) / _MIN_BYTES_PER_SECOND}
        if media_type:
            options |= build_media_type_options(self.url.scheme, media_type)
        self._filesystem.pipe_file(full_path, data, **options)

    def _delete_file(self, full_path: str) -> None:
        if self.url.scheme == "az":
            # adlfs does not implement `rm_file`.
            self._filesystem.rm(full_path, expand_path=False, **self._call_options)
        else:
            super()._delete_file(full_path)

    def _list_entries(self, full_path: str) -> list[dict[str, Any]]:
        try:
            return super()._list_entries(full_path)
        except FileNotFoundError:
            # The error is the same for a missing bucket.
            self.check_access()
            return []

    def _list_files(self, full_path: str) -> Iterable[str]:
        paths = []
        with suppress(FileNotFoundError):
            found_paths = self._filesystem.find(full_path, **self._call_options)
            paths = [path for path in found_paths if path.startswith(f"{full_path}/")]
        if not paths:
            # The result is the same for a missing bucket.
            self.check_access()
        return paths
