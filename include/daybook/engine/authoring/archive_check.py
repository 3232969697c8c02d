"""The part of `daybook check` that tests the archive."""

from daybook.config.connections import Connections
from daybook.settings import Archive


def check_archive(settings: Archive, connections: Connections) -> None:
    """Write, read, list and delete a probe file. Raise DaybookError."""
    from daybook.archive.archive_store import ArchiveStore

    with ArchiveStore(settings, connections) as archive:
        archive.check_access()
