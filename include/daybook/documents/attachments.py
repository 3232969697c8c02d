"""The attachments of one message: their sanitized names, and the size limit that they share."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from daybook.core.content import File
from daybook.reports.model import ReportRejected

_MAX_STEM_BYTES = 150
_RESERVED_CHARACTERS = re.compile(r'[/\\:*?"<>|]')
_WINDOWS_DEVICE_NAME = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\.|$)")


@lru_cache(maxsize=256)
def sanitize_file_name(name: str, extension: str) -> str:
    """Return a name that every file system accepts, that has no directory, and that ends in `extension`."""
    stem = name.strip()
    if stem.lower().endswith(f".{extension}"):
        stem = stem[: -len(extension) - 1]
    if not stem.isprintable():
        # This drops direction overrides, which can disguise an extension.
        stem = "".join(character for character in " ".join(stem.split()) if unicodedata.category(character)[0] != "C")
    stem = _RESERVED_CHARACTERS.sub("_", stem).encode()[:_MAX_STEM_BYTES].decode(errors="ignore").strip(". ")
    return f"{'_' if _WINDOWS_DEVICE_NAME.match(stem) else ''}{stem or 'report'}.{extension}"


class AttachmentSet:
    """With `max_linked_size`, the files may exceed the message's limit, since the largest are then sent as links."""

    def __init__(self, max_message_size: int, max_linked_size: int = 0) -> None:
        self.files: list[File] = []
        self._reserved_names: set[str] = set()
        self._max_message_size = max_message_size
        # Base64 makes four bytes of every three.
        self._remaining_bytes = max(max_message_size * 3 // 4, max_linked_size)
        self._max_linked_size = max_linked_size if max_linked_size == self._remaining_bytes else 0

    def reserve_name(self, name: str, extension: str) -> str:
        """Sanitize `name`, and number it if another attachment has it."""
        unique_name = name = sanitize_file_name(name, extension)
        number = 1
        while unique_name.casefold() in self._reserved_names:
            number += 1
            unique_name = f"{name.removesuffix(f'.{extension}')}-{number}.{extension}"
        self._reserved_names.add(unique_name.casefold())
        return unique_name

    def add_file(self, name: str, media_type: str, chunks: Iterable[bytes]) -> None:
        """Stop at the first chunk that cannot fit, so that an oversized report costs no more than a full one."""
        accepted_chunks = []
        for chunk in chunks:
            self._remaining_bytes -= len(chunk)
            if self._remaining_bytes < 0:
                raise self._build_overflow_error(name)
            accepted_chunks.append(chunk)
        self.files.append(File(name, media_type, b"".join(accepted_chunks)))

    def _build_overflow_error(self, name: str) -> ReportRejected:
        if self._max_linked_size:
            return ReportRejected(
                f"{name} makes the attachments too large: the limit for links and destinations is"
                f" {self._max_linked_size:,} bytes. Return fewer rows, or for links raise archive.max_linked_size."
            )
        error = build_size_error(name, self._max_message_size)
        return ReportRejected(f"{error} With `archive` and `public_url`, a large attachment is sent as a link.")


def build_size_error(name: str, max_message_size: int) -> ReportRejected:
    return ReportRejected(
        f"{name} makes the message too large: the size limit is {max_message_size:,} bytes after encoding."
        " Return fewer rows, or raise delivery.max_message_size if the relay allows it."
    )
