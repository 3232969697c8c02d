"""One installation, as seen by one command, task or request."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Protocol, Self

from daybook.channels.email.relay_accounts import RelayAccount
from daybook.config.connections import SMTP, ConnectionFields, Connections
from daybook.ledger import schema
from daybook.ledger.ledger_connection import Ledger
from daybook.settings import Settings, load_settings


class MarkStore(Protocol):
    """Storage outside the ledger for its high-water mark. A read-only store is slow to read."""

    is_read_only: bool

    def read_mark(self) -> str | None: ...

    def write_mark(self, mark: str) -> None: ...


@dataclass(frozen=True)
class AppContext:
    """Not thread-safe. `actor` is the user. `run` is `<dag id>/<run id>` in a task, else `cli`, `api` or `console`."""

    home: Path
    settings: Settings
    connections: Connections
    actor: str
    run: str
    mark_store: MarkStore | None = None
    # A task calls it after sending, with the number of deliveries for each report type and date.
    on_sent: Callable[[Mapping[tuple[str, date], int]], None] | None = None

    @cached_property
    def ledger(self) -> Ledger:
        """Refuses a ledger that is older or newer than this code."""
        ledger = self.open_ledger()
        schema.require_current(ledger)
        return ledger

    def open_ledger(self) -> Ledger:
        """Open a separate connection, for another thread."""
        return Ledger(self.connections.get_ledger_conninfo())

    def migrate_ledger(self) -> list[str]:
        ledger = self.open_ledger()
        try:
            return schema.apply_migrations(ledger)
        finally:
            ledger.close()

    def close_ledger(self) -> None:
        """The ledger opens again when it is next used."""
        if "ledger" in vars(self):
            self.ledger.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close_ledger()


def open_context(
    home: Path,
    resolve_connection: Callable[[str], ConnectionFields | None],
    actor: str,
    run: str,
    mark_store: MarkStore | None = None,
) -> AppContext:
    """Settings and Connections are not cached between calls, so a correction needs no restart."""
    connections = Connections(resolve_connection)
    return AppContext(home, load_resolved_settings(home, connections), connections, actor, run, mark_store)


def load_resolved_settings(home: Path, connections: Connections) -> Settings:
    """Return the settings with the limits that depend on the relay's Connection."""
    return RelayAccount(SMTP, load_settings(home)).resolve_settings(connections)
