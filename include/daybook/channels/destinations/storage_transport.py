"""The transport that writes a report's attachments to a directory, an object store or an SFTP server."""

import posixpath
from collections.abc import Sequence
from datetime import timedelta

from daybook.channels.destinations.message import DestinationMessage
from daybook.channels.destinations.storage_paths import StoragePaths
from daybook.channels.outcomes import Accepted, Deferred, Dropped, Outage, Outcome, Refused, sanitize_reply
from daybook.config.connections import ConnectionFields
from daybook.config.storage_url import parse_storage_url
from daybook.core.content import Content, File, inline_images
from daybook.core.formatting import format_count
from daybook.storage import open_store
from daybook.storage.file_store import StorageError


class StorageTransport:
    """A repeat replaces the same files, so a write whose response is lost is an Outage like any other failure."""

    def __init__(self, url: str, fields: ConnectionFields | None, timeout: timedelta) -> None:
        self._paths = StoragePaths(parse_storage_url(url))
        self._store = open_store(url, fields, timeout)
        self._is_reused = False
        self._directory = ""
        self._outcome: Outcome | None = None
        self.is_usable = True

    def prepare_message(self, message: DestinationMessage) -> Outcome | None:
        """Create the directory, but no file."""
        try:
            self._directory = self._paths.build_directory(message)
        except ValueError as error:
            return Refused(sanitize_reply(f"url: {error}"))
        try:
            self._store.create_directory(self._directory)
        except StorageError as error:
            return self._handle_error(error)
        return None

    def send_message(self, message: DestinationMessage, next_message: DestinationMessage | None = None) -> None:
        files = _list_files(message.content)
        try:
            for file in files:
                path = posixpath.join(self._directory, self._paths.build_file_name(message, file.name))
                self._store.write_file(path, file.data, file.media_type)
        except StorageError as error:
            self._outcome = self._handle_error(error)
        else:
            self._is_reused = True
            directory_url = posixpath.join(str(self._store.url), self._directory)
            self._outcome = Accepted(sanitize_reply(f"Wrote {format_count(len(files), 'file')} to {directory_url}"))

    def read_outcome(self) -> Outcome:
        outcome, self._outcome = self._outcome, None
        assert outcome is not None
        return outcome

    def close_connection(self) -> None:
        self.is_usable = False
        self._store.close()

    def check_access(self) -> str:
        return self._store.check_access()

    def _handle_error(self, error: StorageError) -> Outage | Dropped:
        reply = sanitize_reply(str(error))
        if error.may_be_path_specific and self._store.is_connected:
            return Outage(reply, signature=error.cause, if_isolated=Deferred(reply))
        is_stale = self._is_reused and not self._store.is_connected
        self.close_connection()
        return Dropped(reply) if is_stale else Outage(reply)


def _list_files(content: Content) -> Sequence[File]:
    """A report without attachments is written as its HTML body, with the images embedded."""
    if content.attachments:
        return content.attachments
    return [File("report.html", "text/html", inline_images(content.html, content.images).encode(errors="replace"))]
