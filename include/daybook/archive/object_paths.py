"""Object paths: `<report date>/<shard>/<tenant digest>-<type digest>-<content hash>`.

Everything after the date is lower-case hexadecimal, so no tenant's text can steer a path, and a file system that
ignores case cannot merge two. The shard keeps directories small, and lets `forget` list 1/256 of each date.
"""

from datetime import date
from hashlib import sha256

from daybook.core.keys import Key
from daybook.storage.file_store import TEMPORARY_PREFIX


def build_object_path(key: Key, content_hash: bytes) -> str:
    return build_report_prefix(key) + content_hash.hex()


def build_report_prefix(key: Key) -> str:
    return f"{build_tenant_prefix(key.tenant_id, key.report_date)}{_hash_name(key.report_type)[:16]}-"


def build_tenant_prefix(tenant_id: str, report_date: date) -> str:
    digest = _hash_name(tenant_id)
    return f"{report_date}/{digest[:2]}/{digest[:32]}-"


def get_report_prefix(path: str) -> str:
    return path[: path.rfind("-") + 1]


def is_temporary_path(path: str) -> bool:
    return path.rpartition("/")[2].startswith(TEMPORARY_PREFIX)


def parse_date_directory(name: str) -> date | None:
    """Return None for a directory that the archive did not create."""
    try:
        report_date = date.fromisoformat(name)
    except ValueError:
        return None
    return report_date if str(report_date) == name else None


def is_shard_directory(name: str) -> bool:
    return len(name) == 2 and not name.strip("0123456789abcdef")


def _hash_name(name: str) -> str:
    return sha256(name.encode("utf-8", "surrogatepass")).hexdigest()
