"""Atomic file access on a directory, an object store or an SFTP server, through fsspec."""

from datetime import timedelta

from daybook.config.connections import ConnectionFields
from daybook.config.storage_url import parse_storage_url
from daybook.core.errors import BadInput
from daybook.storage.file_store import FileStore, translate_errors

_EXTRAS = {"s3": "s3", "gs": "gcs", "az": "azure", "sftp": "sftp"}


def open_store(url: str, fields: ConnectionFields | None, timeout: timedelta) -> FileStore:
    """Open the constant part of `url`. Without `fields`, an object store uses its SDK's default credentials.

    Raise BadInput for an invalid Connection or a missing library, and StorageError if the server fails.
    """
    location, timeout_seconds = parse_storage_url(url), timeout.total_seconds()
    fields = fields or ConnectionFields()
    with translate_errors(f"Opening {location}"):
        try:
            if location.scheme == "file":
                from daybook.storage.local_store import LocalStore

                return LocalStore(location)
            if location.scheme == "sftp":
                from daybook.storage.sftp_store import SftpStore

                return SftpStore(location, fields, timeout_seconds)
            from daybook.storage.object_store import ObjectStore

            return ObjectStore(location, fields, timeout_seconds)
        except ModuleNotFoundError as error:
            extra = _EXTRAS.get(location.scheme)
            raise BadInput(
                f"{location.scheme}:// needs the module {error.name}. Install airflow-daybook[{extra}]."
            ) from None
