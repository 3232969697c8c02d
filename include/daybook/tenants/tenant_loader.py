"""Loads the tenant list, computes its digest and detects duplicate ids."""

import hashlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from daybook.config.connections import Connections
from daybook.config.home import translate_read_errors
from daybook.core.addresses import Address, normalize_address
from daybook.core.errors import BadInput
from daybook.core.formatting import quote_value
from daybook.core.scheduling.timezones import get_zone_data_version
from daybook.core.tenant import BadRow, Tenant
from daybook.settings import Settings
from daybook.tenants import list_reader
from daybook.tenants.header_parser import OPTIONAL, REQUIRED
from daybook.tenants.row_parser import RowParser
from daybook.tenants.snapshot import Snapshot

_HASH_SLOT_COUNT = 2**21


class TenantList:
    """`digest` changes whenever the rows, or the settings that apply to them, do. Iterating validates the rows."""

    def __init__(
        self,
        snapshot: Snapshot,
        settings: Settings,
        known_types: Collection[str],
    ) -> None:
        self._snapshot = snapshot
        self._settings = settings
        self._known_types = known_types
        defaults = (settings.send_at, settings.cutoff, settings.locale, settings.starts_on, bool(settings.destinations))
        digest_inputs = (
            snapshot.filename,
            snapshot.digest,
            defaults,
            sorted(known_types),
            get_zone_data_version().split()[0],
        )
        self.digest = hashlib.sha256(repr(digest_inputs).encode()).hexdigest()

    def __iter__(self) -> Iterator[Tenant | BadRow]:
        """A problem with the whole file is raised before the first row."""
        names, records = list_reader.read_records(self._snapshot, REQUIRED, OPTIONAL)
        parser = RowParser(self._snapshot.filename, names, self._settings, self._known_types)
        candidate_ids = _find_possible_duplicates(map(parser.get_tenant_id, records))
        first_rows: dict[str, tuple[int, int | None]] = {}
        _, records = list_reader.read_records(self._snapshot, REQUIRED, OPTIONAL)
        for record in records:
            row = parser.parse_row(record)
            tenant_id = row.id if isinstance(row, Tenant) else row.tenant_id
            if tenant_id is None or tenant_id not in candidate_ids:
                yield row
                continue
            row_hash = _hash_tenant(row) if isinstance(row, Tenant) else None
            first_number, first_hash = first_rows.setdefault(tenant_id, (record.number, row_hash))
            if first_number == record.number or isinstance(row, BadRow):
                yield row
            elif row_hash != first_hash:
                yield BadRow(
                    tenant_id,
                    f"{row.location}: tenant {quote_value(tenant_id)} is also in row {first_number}, with other "
                    "values. It is held back until one row is left; list all its recipients in that row.",
                )


@contextmanager
def open_tenants(
    home: Path, settings: Settings, connections: Connections, known_types: Collection[str]
) -> Iterator[TenantList]:
    with translate_read_errors(str(home)):
        filenames = [name for name in ("tenants.csv", "tenants.sql") if (home / name).exists()]
    if len(filenames) > 1:
        raise BadInput(f"{home} has both tenants.csv and tenants.sql. Remove the one that is not meant.")
    if not filenames:
        raise BadInput(f"{home} has no tenants.csv or tenants.sql. Add one with tenant_id, name, timezone, recipients.")
    yield TenantList(list_reader.read_snapshot(home, filenames[0], settings, connections), settings, known_types)


def _find_possible_duplicates(tenant_ids: Iterator[str]) -> set[str]:
    """Return every repeated id and a few false positives. Tracking only these bounds the memory use."""
    seen, candidate_ids = bytearray(_HASH_SLOT_COUNT), set()
    for tenant_id in tenant_ids:
        slot = hash(tenant_id) % _HASH_SLOT_COUNT
        if seen[slot]:
            candidate_ids.add(tenant_id)
        seen[slot] = 1
    return candidate_ids


def _hash_tenant(tenant: Tenant) -> int:
    recipients = sorted(Address("", normalize_address(address.email)) for address in tenant.recipients)
    return hash(repr(replace(tenant, recipients=tuple(recipients), location="")))
