"""Deletes from the archive, for `forget`, `prune` and `archive.retention`. Without an archive it does nothing."""

import posixpath
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from itertools import batched
from typing import TYPE_CHECKING

from daybook.archive.errors import ArchiveUnavailableError
from daybook.archive.object_codec import list_object_parts
from daybook.archive.object_paths import (
    build_object_path,
    build_report_prefix,
    build_tenant_prefix,
    get_report_prefix,
    is_temporary_path,
)
from daybook.core.errors import DaybookError
from daybook.engine.archive_access import require_archive
from daybook.engine.context import AppContext
from daybook.ledger import archive_queries, erasure_queries, recovery_queries
from daybook.ledger.erasure_queries import PersonalData

if TYPE_CHECKING:
    from daybook.archive.archive_store import ArchiveStore

# After this long, the rest of the expired objects are left to the next sweep.
_MAX_RETENTION_SECONDS = 60.0
_SHARD_BATCH_SIZE = 16
_READ_BATCH_SIZE = 8
_LEDGER_UNCHANGED = "Nothing was erased. Repeat the command when the archive works."


def clean_archive(context: AppContext) -> int:
    """For the sweep: finish what `forget` could not, and apply `archive.retention`. Return the deleted count."""
    if not (settings := context.settings.archive):
        return 0
    with require_archive(context) as archive:
        deleted_count = _apply_deletions(context, archive)
        pinned_paths = archive_queries.list_pinned_paths(context.ledger)
        if not settings.retention:
            return deleted_count
        now, deadline = context.ledger.get_current_time(), time.monotonic() + _MAX_RETENTION_SECONDS
        for day in archive.list_dates(is_root_required=False):
            if now.date() - day <= settings.retention or time.monotonic() > deadline:
                break
            waiting_prefixes = set(map(build_report_prefix, archive_queries.list_waiting_keys(context.ledger, day)))
            deleted_count += _delete_date(archive, day, waiting_prefixes, pinned_paths, deadline)
        return deleted_count


def prune_archive(context: AppContext, before: date) -> int:
    """Delete the objects before `before` whose report the ledger no longer has. Return their count."""
    if not context.settings.archive:
        return 0
    with _open_archive(context, "The ledger is pruned, and the archive is not. Repeat the command.") as archive:
        deleted_count = 0
        for day in archive.list_dates():
            if day < before:
                kept_prefixes = set(map(build_report_prefix, archive_queries.list_recorded_keys(context.ledger, day)))
                deleted_count += _delete_date(archive, day, kept_prefixes, set(), float("inf"))
        return deleted_count


def list_archived_dates(context: AppContext) -> list[date]:
    if not context.settings.archive:
        return []
    with _open_archive(context, _LEDGER_UNCHANGED) as archive:
        return archive.list_dates()


def list_tenant_prefixes(context: AppContext, tenant_id: str, archived_dates: Sequence[date]) -> list[str]:
    """The archive may have dates that a restored ledger lacks, and may have gained one since it was listed."""
    if not context.settings.archive:
        return []
    dates = {*archived_dates, *recovery_queries.list_dates(context.ledger)}
    return [build_tenant_prefix(tenant_id, day) for day in dates]


def find_person_objects(context: AppContext, address: str) -> list[str]:
    """Return the objects of the person's tenants that quote `address`, and their unsent renders. Changes nothing."""
    if not context.settings.archive:
        return []
    tenant_ids = [record.tenant_id for record in erasure_queries.find_person_data(context.ledger, address)]
    reports = {
        build_report_prefix(report.key): report
        for report in archive_queries.list_person_reports(context.ledger, tenant_ids, address)
    }
    found_paths, other_paths = list[str](), list[str]()
    with _open_archive(context, _LEDGER_UNCHANGED) as archive:
        archive.list_dates()
        for path in _iter_objects(archive, list(reports)):
            if not (report := reports.get(get_report_prefix(path))):
                found_paths.append(path)
                continue
            is_shared = path in {build_object_path(report.key, digest) for digest in report.shared_hashes}
            is_own = report.is_recipient and not is_shared and not report.has_waiting_deliveries
            (found_paths if is_own else other_paths).append(path)
        quotes_address = _build_address_matcher(address)
        for paths in batched(other_paths, _READ_BATCH_SIZE, strict=False):
            for path, data in zip(paths, archive.read_objects(paths), strict=True):
                if data and any(map(quotes_address, list_object_parts(data))):
                    found_paths.append(path)
    return found_paths


def list_unshared_paths(context: AppContext, records: Sequence[PersonalData], address: str) -> list[str]:
    """Return the objects that only this person was sent, according to the ledger."""
    if not context.settings.archive:
        return []
    reports = archive_queries.list_person_reports(context.ledger, [record.tenant_id for record in records], address)
    return [
        build_object_path(report.key, content_hash)
        for report in reports
        for content_hash in {*report.own_hashes} - {*report.shared_hashes}
    ]


def finish_erasure(context: AppContext) -> int:
    """Delete what `forget` has recorded in the ledger. Return the number of objects."""
    if not context.settings.archive:
        return 0
    next_step = "The ledger is erased, and the archive is not. Each sweep tries again, and fails until it succeeds."
    with _open_archive(context, next_step) as archive:
        return _apply_deletions(context, archive)


@contextmanager
def _open_archive(context: AppContext, outage_advice: str) -> Iterator["ArchiveStore"]:
    try:
        with require_archive(context) as archive:
            yield archive
    except ArchiveUnavailableError as error:
        raise DaybookError(f"{error}\n{outage_advice}") from None


def _apply_deletions(context: AppContext, archive: "ArchiveStore") -> int:
    if not (prefixes := archive_queries.list_deletions(context.ledger)):
        return 0
    # An unmounted volume would list nothing, which would pass for success.
    archive.list_dates()
    paths = list(_iter_objects(archive, prefixes))
    archive.delete_objects(paths)
    archive_queries.finish_deletions(context.ledger, prefixes)
    return len(paths)


def _iter_objects(archive: "ArchiveStore", prefixes: Sequence[str]) -> Iterator[str]:
    """Yield the paths that start with one of `prefixes`, and the temporary files beside them, which may be copies."""
    prefix_set, prefix_lengths = set(prefixes), set(map(len, prefixes))
    for shards in batched(sorted(set(map(posixpath.dirname, prefixes))), _SHARD_BATCH_SIZE, strict=False):
        for path in archive.list_objects(shards):
            if is_temporary_path(path) or any(path[:length] in prefix_set for length in prefix_lengths):
                yield path


def _delete_date(
    archive: "ArchiveStore", day: date, kept_prefixes: set[str], kept_paths: set[str], deadline: float
) -> int:
    deleted_count = 0
    for shards in batched(archive.list_shards(day), _SHARD_BATCH_SIZE, strict=False):
        if time.monotonic() > deadline:
            break
        paths = [
            path
            for path in archive.list_objects(shards)
            if path not in kept_paths and get_report_prefix(path) not in kept_prefixes
        ]
        archive.delete_objects(paths)
        archive.delete_empty_directories(shards)
        deleted_count += len(paths)
    archive.delete_empty_directories([str(day)])
    return deleted_count


def _build_address_matcher(address: str) -> Callable[[bytes], object]:
    """Match the whole address only, so that ann@ does not match joann@."""
    return re.compile(rb"(?<![\w.+-])%b(?![\w@]|[.-]\w)" % re.escape(address.encode()), re.IGNORECASE).search
