"""Opens the archive that daybook.yaml names. Without one, nothing imports fsspec."""

from typing import TYPE_CHECKING

from daybook.core.errors import BadInput
from daybook.engine.context import AppContext

if TYPE_CHECKING:
    from daybook.archive.archive_store import ArchiveStore


def open_archive(context: AppContext) -> "ArchiveStore | None":
    """Return None without `archive`. The caller closes the store. Call it in the thread that owns `context`."""
    return require_archive(context) if context.settings.archive else None


def require_archive(context: AppContext) -> "ArchiveStore":
    if not (settings := context.settings.archive):
        raise BadInput("There is no archive. To keep what is sent from now on, set `archive` in daybook.yaml.")
    from daybook.archive.archive_store import ArchiveStore

    return ArchiveStore(settings, context.connections)
