"""Runs the isolation analysis against a source, once per report type and distinct catalog in each process."""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal
from weakref import WeakKeyDictionary

from daybook.config.connections import SOURCE
from daybook.core.errors import BadInput
from daybook.reports.definition import READY, ReportType
from daybook.reports.model import ReportError, ReportRejected
from daybook.reports.routing import SourceLocation
from daybook.settings import Source as SourceSettings
from daybook.sources.data_source import DataSource
from daybook.sql.isolation.catalog_digest import compute_catalog_digest
from daybook.sql.isolation.exclusivity import resolve_exclusivity
from daybook.sql.statement_parser import Statement, format_for_analysis

_DEFAULT_LOCATION = SourceLocation(SOURCE)


@dataclass(frozen=True)
class _Verdict:
    violations: Sequence[str] = ()
    id_types: frozenset[str] = frozenset()
    has_indirect_reads: bool = False


@dataclass
class _LocationEntry:
    # Held while the catalog is read, so an unresponsive source blocks only the threads that use it.
    lock: threading.Lock = field(default_factory=threading.Lock)
    verdict: _Verdict | None = None


@dataclass
class _IdConflicts:
    lock: threading.Lock = field(default_factory=threading.Lock)
    tenant_ids: set[str] = field(default_factory=set)
    messages: dict[str, str] = field(default_factory=dict)


@dataclass
class _TypeCache:
    locations: dict[SourceLocation, _LocationEntry] = field(default_factory=dict)
    # By dialect, level of exclusivity and catalog digest.
    verdicts: dict[tuple[str, str | None, bytes], _Verdict] = field(default_factory=dict)
    # By dialect and column types.
    id_conflicts: dict[tuple[str, frozenset[str]], _IdConflicts] = field(default_factory=dict)


# A worker loads each type once, and all its threads share the entry. The key is the type's first query, which the
# copies that `check` makes of a type have in common, and then the names of the datasets: the verdict on a copy without
# its checks says nothing about them.
_caches: WeakKeyDictionary[Statement, dict[tuple[str, ...], _TypeCache]] = WeakKeyDictionary()


class IsolationCheck:
    def __init__(
        self,
        source: DataSource,
        settings: SourceSettings,
        fetch_tenant_ids: Callable[[], Collection[str]],
        location: SourceLocation = _DEFAULT_LOCATION,
    ) -> None:
        self._source = source
        self._settings = settings
        self._fetch_tenant_ids = fetch_tenant_ids
        self._location = location

    def find_errors(self, report_type: ReportType) -> list[ReportError]:
        """Return why no dataset of `report_type` may run at this location. Raises Unreachable."""
        if not report_type.queries:
            return []
        entry = self._get_entry(report_type)
        with entry.lock:
            if entry.verdict is None:
                try:
                    verdict = self._analyze_queries(report_type)
                except ReportError as error:
                    return [error.with_traceback(None)]
                # The engine's own error is more precise, and is not cached: a missing table may be about to be created.
                if verdict.violations:
                    descriptions = self._source.describe_queries(report_type.queries, self._location.schema)
                    if errors := [result for result in descriptions.values() if isinstance(result, ReportError)]:
                        return errors
                entry.verdict = verdict
            return [ReportRejected(violation) for violation in entry.verdict.violations]

    def find_id_conflicts(self, report_type: ReportType, tenant_ids: Collection[str]) -> Mapping[str, str]:
        """Return an error message by tenant id, for `tenant_ids` and all listed tenants. Call `find_errors` first."""
        id_types = self._get_verdict(report_type).id_types
        if not id_types or not self._source.can_conflate_ids(id_types):
            return {}
        entry = _get_cache(report_type).id_conflicts.setdefault((self._source.dialect, id_types), _IdConflicts())
        with entry.lock:
            # An unknown id means that the tenant list has changed since it was last read.
            if not entry.tenant_ids or not entry.tenant_ids.issuperset(tenant_ids):
                all_ids = {*self._fetch_tenant_ids(), *tenant_ids}
                conflicts = self._source.find_id_conflicts(all_ids, id_types)
                directory = report_type.report_files.name
                entry.messages = {tenant_id: f"{directory}: {text}" for tenant_id, text in conflicts.items()}
                entry.tenant_ids = all_ids
            return entry.messages

    def has_indirect_reads(self, report_type: ReportType) -> bool:
        """Whether the queries reach partitions, or tables through functions. Call `find_errors` first."""
        return self._get_verdict(report_type).has_indirect_reads

    def _get_entry(self, report_type: ReportType) -> _LocationEntry:
        return _get_cache(report_type).locations.setdefault(self._location, _LocationEntry())

    def _get_verdict(self, report_type: ReportType) -> _Verdict:
        return self._get_entry(report_type).verdict or _Verdict()

    def _analyze_queries(self, report_type: ReportType) -> _Verdict:
        # This imports sqlglot, which `--help` and DAG parsing do not need.
        from daybook.sql.isolation.analysis import Query, analyze_queries

        location, dialect = self._location, self._source.dialect
        tenant_columns, shared_tables = self._settings.tenant_columns, self._settings.shared_tables
        try:
            queries = [
                Query(dataset, statement.file, format_for_analysis(statement), mode)
                for dataset, statement, mode in _list_statements(report_type, dialect)
            ]
        except BadInput as error:
            return _Verdict([str(error)])
        texts = [query.text for query in queries]
        catalog = self._source.read_catalog(texts, location.schema)
        exclusivity = resolve_exclusivity(location.exclusive, location.schema, catalog, dialect)
        digest = compute_catalog_digest(catalog, exclusivity.schema, [*texts, *tenant_columns, *shared_tables])
        verdicts, key = _get_cache(report_type).verdicts, (dialect, exclusivity.level, digest)
        if verdict := verdicts.get(key):
            return verdict
        analysis = analyze_queries(queries, catalog, dialect, tenant_columns, shared_tables, exclusivity)
        has_indirect_reads = any(table.has_children for table in catalog.tables.values()) or any(
            function.may_read_tables for function in catalog.functions.values()
        )
        verdict = _Verdict(analysis.violations, analysis.id_types, has_indirect_reads)
        if not exclusivity.schema or not any(f"{exclusivity.schema}." in text for text in verdict.violations):
            verdicts[key] = verdict
        return verdict


def _get_cache(report_type: ReportType) -> _TypeCache:
    first_query = next(iter(report_type.queries.values()), None)
    caches = _caches.setdefault(first_query, {}) if first_query else {}
    return caches.setdefault(tuple(report_type.queries), _TypeCache())


def _list_statements(
    report_type: ReportType, dialect: str
) -> Iterator[tuple[str, Statement, Literal["tenant", "shared", "batch", "exempt"]]]:
    definition = report_type.definition
    for dataset, query in report_type.queries.items():
        statement = query.resolve_dialect(dialect)
        if statement.is_batched:
            yield dataset, statement, "batch"
        elif dataset in definition.cross_tenant:
            yield dataset, statement, "exempt"
        else:
            yield dataset, statement, "shared" if dataset in definition.shared else "tenant"
    if report_type.ready:
        # Its result is one boolean that no recipient sees.
        yield READY, report_type.ready.resolve_dialect(dialect), "exempt"
