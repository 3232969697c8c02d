"""Resolves the `source` and `schema` of report.yaml to a tenant's Connection id and schema name."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Literal, NamedTuple

from daybook.config.connections import FALLBACK_RELAY, LEDGER, SMTP, SOURCE
from daybook.core.formatting import quote_value
from daybook.reports.tenant_template import TenantTemplate, TenantVariables

# Airflow's own rule for a Connection id.
_CONN_ID = re.compile(r"[\w#!()\-.:/\\]{1,250}")
# Airflow's default Connections, which exist in many installations and are no tenant's shard.
_DEFAULT_CONN_ID = re.compile(r"AIRFLOW_DB|.*_DEFAULT")
_RESERVED_SCHEMA = re.compile(
    r"daybook|information_schema|performance_schema|mysql|sys|pg_(catalog|toast|temp)(_temp)?(_\d+)?|\$user"
)
# Postgres truncates a longer identifier, so two names could select one schema.
_MAX_SCHEMA_BYTES = 63

_compile_template = lru_cache(maxsize=256)(TenantTemplate)


class SourceLocation(NamedTuple):
    """Where a tenant's queries run. `exclusive` names the part of it that no other tenant resolves to."""

    conn_id: str
    schema: str = ""
    exclusive: Literal["database", "schema"] | None = None


def render_source_id(source: str | None, variables: TenantVariables, reserved_ids: Collection[str] = ()) -> str:
    """Raise ValueError. A template cannot select `reserved_ids`, the Connections that have another purpose."""
    if source is None:
        return SOURCE
    template = _compile_template(source)
    conn_id = template.render_text(variables)
    if not _CONN_ID.fullmatch(conn_id):
        raise ValueError(f"{quote_value(conn_id)} is not a Connection id. Use letters, digits, _, - and dots.")
    # AIRFLOW_CONN_* variables ignore the case of an id.
    upper_id = conn_id.upper()
    if not template.is_constant and (
        _DEFAULT_CONN_ID.fullmatch(upper_id)
        or any(upper_id == other.upper() for other in (LEDGER, SMTP, FALLBACK_RELAY, *reserved_ids))
    ):
        raise ValueError(
            f"the Connection {conn_id} has another purpose, so a tenant's column cannot select it. "
            "Give the tenant's database a Connection of its own."
        )
    return conn_id


def render_schema(schema: str | None, variables: TenantVariables) -> str:
    """Return "" if `schema` is not set. Raise ValueError."""
    if schema is None:
        return ""
    template = _compile_template(schema)
    name = template.render_text(variables)
    if not name.isprintable() or len(name.encode()) > _MAX_SCHEMA_BYTES:
        raise ValueError(
            f"{quote_value(name)} is not a schema name: it must be 1 to {_MAX_SCHEMA_BYTES} printable bytes."
        )
    if not template.is_constant and _RESERVED_SCHEMA.fullmatch(name.lower()):
        raise ValueError(f"{quote_value(name)} is a system schema, so a tenant's column cannot select it.")
    return name


def is_tenant_dependent(text: str | None) -> bool:
    return text is not None and not _compile_template(text).is_constant
