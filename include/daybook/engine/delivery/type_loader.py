"""Loads report types in the render threads, so that a slow load never blocks the worker's main thread."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue

from daybook.config.connections import ConnectionFields, Connections
from daybook.config.yaml_loader import load_data
from daybook.core.errors import BadInput, DaybookError, Unreachable
from daybook.engine.context import AppContext
from daybook.engine.delivery.interruption import Interrupter
from daybook.engine.report_builder import ReportBuilder, load_report_builder
from daybook.ledger.required_file_queries import fetch_required_files
from daybook.reports import catalog
from daybook.reports.model import InvalidTypeError, NotReady, ReportError
from daybook.reports.required_files import find_missing_files, read_file_digests
from daybook.reports.routing import is_tenant_dependent


class _ForwardedConnections(Connections):
    def __init__(self, get_fields: Callable[[str], ConnectionFields]) -> None:
        super().__init__()
        self._forward_lookup = get_fields

    def get_fields(self, conn_id: str) -> ConnectionFields:
        return self._forward_lookup(conn_id)


class TypeLoader:
    """Loads each type once per worker, so a checkout that changes meanwhile does not mix two versions.

    Only the main thread can query Airflow, so `connections` forwards each first lookup to it, and sets `wakeup`.
    """

    def __init__(self, context: AppContext, wakeup: threading.Event) -> None:
        self.builders: dict[str, ReportBuilder | ReportError] = {}
        self.connections: Connections = _ForwardedConnections(self._request_connection)
        self._context = context
        self._wakeup = wakeup
        self._required_files = fetch_required_files(context.ledger)
        self._locks: dict[str, threading.Lock] = {}
        self._connection_fields: dict[str, ConnectionFields] = {}
        self._lookups: SimpleQueue[tuple[str, Future[ConnectionFields]]] = SimpleQueue()
        self._is_closed = False

    def load_builder(self, name: str, interrupter: Interrupter) -> ReportBuilder | ReportError:
        """For any thread but the main one. Add `name` to `builders`."""
        with self._locks.setdefault(name, threading.Lock()):
            if name not in self.builders:
                self.builders[name] = interrupter.run_interruptibly(partial(self._load_builder, name))
        return self.builders[name]

    def has_source_template(self, name: str) -> bool:
        builder = self.builders.get(name)
        return isinstance(builder, ReportBuilder) and is_tenant_dependent(builder.report_type.definition.source)

    def serve_lookups(self) -> None:
        """For the main thread."""
        while not self._lookups.empty():
            conn_id, future = self._lookups.get()
            try:
                if not self._is_closed:
                    future.set_result(self._context.connections.get_fields(conn_id))
            except DaybookError as error:
                future.set_exception(error)
            finally:
                if not future.done():
                    future.set_exception(_build_stopped_error(conn_id))

    def stop_lookups(self) -> None:
        self._is_closed = True
        self.serve_lookups()

    def _load_builder(self, name: str) -> ReportBuilder | ReportError:
        context = self._context
        if name not in catalog.list_type_names(context.home):
            return NotReady(f"This worker has no directory reports/{name}.")
        if missing := find_missing_files(self._required_files.get(name, {}), read_file_digests(context.home, name)):
            return NotReady(f"This worker's reports/{name} lacks {', '.join(missing)}.")
        try:
            return load_report_builder(context.home, name, context.settings)
        except BadInput as error:
            return InvalidTypeError(str(error))

    def _request_connection(self, conn_id: str) -> ConnectionFields:
        if conn_id not in self._connection_fields:
            future = Future[ConnectionFields]()
            self._lookups.put((conn_id, future))
            if self._is_closed:
                raise _build_stopped_error(conn_id)
            self._wakeup.set()
            self._connection_fields[conn_id] = future.result()
        return self._connection_fields[conn_id]


def has_type_senders(home: Path) -> bool:
    """Return whether any report.yaml sets `sender`, without loading the types."""
    for name in catalog.list_type_names(home):
        with suppress(OSError, UnicodeDecodeError, BadInput):
            text = (home / "reports" / name / "report.yaml").read_text(encoding="utf-8-sig")
            if "sender" in text and "sender" in (load_data(text, name) or ()):
                return True
    return False


def _build_stopped_error(conn_id: str) -> Unreachable:
    return Unreachable(f"The worker stopped before it resolved the Connection {conn_id}.")
