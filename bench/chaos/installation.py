"""The installation under test, and its expected deliveries, computed independently of the ledger.

`usage` has a variant for each store, and a check that fails for some tenants until their data is mended. `invoice`
needs approval, and goes to one address and to a directory. Both are archived.
"""

import os
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from itertools import count, cycle
from pathlib import Path
from typing import Any, Literal, NamedTuple

from psycopg.abc import Params, Query

from demo.postgres import Postgres

DAYBOOK_EXECUTABLE = Path(sys.executable).with_name("daybook")
CONNECTION_COUNT = 8
LEASE_SECONDS = 2.0
TIMEOUT_SECONDS = 5.0
ROW_PATTERN = rb"row_t\d+_[a-z]+_\d{8}_[a-z]"
STORAGE = "destination:exports"

_DATABASE = "chaos"
_MAX_DELIVERIES_PER_DATE = 25_000
_RECIPIENT_COUNTS = (1, 2, 1, 4, 2)
_STORES = ("north", "south")
_INVOICE_STORE = "billing"
_SETTINGS = f"""\
sender: Acme Reports <reports@acme.example>
delivery:
  connections: {CONNECTION_COUNT}
  lease: {LEASE_SECONDS}s
  timeout: {TIMEOUT_SECONDS}s
  first_retry: 0.3s
  attempts: 10
archive:
  url: "file://%s/reports"
destinations:
  exports:
    type: storage
    url: "file://%s/{{{{ report_date }}}}/{{{{ tenant.id }}}}"
"""
_ITEMS_QUERY = """
select item from facts where tenant = :tenant_id and store = %s and at >= :window_start and at < :window_end
"""
_REPORT_FILES = {
    "usage/report.yaml": "title: Usage\nattachments: [items.csv]\nrecipients: managers.csv\nchecks: [defects]\n",
    "usage/items.sql": _ITEMS_QUERY % ":recipient.store",
    "usage/defects.sql": "select day from defects where tenant = :tenant_id and day = :report_date",
    "invoice/report.yaml": (
        "title: Invoice\nattachments: [items.csv]\napproval: required\ndestinations: [email, exports]\n"
    ),
    "invoice/items.sql": _ITEMS_QUERY % f"'{_INVOICE_STORE}'",
}
_CREATE_FACTS = """
    create table facts as
    select tenant, store, (day + time '12:00') at time zone 'UTC' as at,
           concat_ws('_', 'row', tenant, store, to_char(day, 'YYYYMMDD'), part) as item
    from unnest(%s::date[]) day, unnest(%s::text[], %s::text[]) s (tenant, store), unnest('{a,b}'::text[]) part
"""
_CREATE_DEFECTS = "create table defects as select tenant, day from unnest(%s::text[]) tenant, unnest(%s::date[]) day"
_CHANGE_INVOICES = f"""
    update facts set item = left(item, -1) || 'z'
    where store = '{_INVOICE_STORE}' and (at at time zone 'UTC')::date = %s
"""


class Target(NamedTuple):
    """`address` is an e-mail address or STORAGE."""

    tenant: str
    address: str


class Expectation(NamedTuple):
    """`gate` is what holds the delivery until `release_held_reports`. A rejected one is never sent."""

    store: str
    gate: Literal["check", "approved", "rejected"] | None


class Installation:
    """One database is both ledger and source. Every row in the source names its tenant, store and date."""

    def __init__(self, home: Path, postgres: Postgres, delivery_count: int) -> None:
        self.postgres = postgres
        self.home, self.exports, self.archive = home, home.with_name("exports"), home.with_name("archive")
        date_count = max(2, -(-delivery_count // _MAX_DELIVERIES_PER_DATE))
        first_date = datetime.now(UTC).date() - timedelta(days=date_count + 2)
        self.dates = [first_date + timedelta(days=index) for index in range(date_count)]
        self.expectations = _build_expectations(-(-delivery_count // date_count))
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("DAYBOOK_", "AIRFLOW"))}
        self.env = inherited | {
            "DAYBOOK_HOME": str(home),
            "AIRFLOW_CONN_DAYBOOK_LEDGER": postgres.get_uri(_DATABASE),
            "AIRFLOW_CONN_DAYBOOK_SOURCE": postgres.get_uri(_DATABASE),
        }

    def create_home_and_ledger(self) -> None:
        for link in (self.exports, self.archive):
            link.with_suffix(".data").mkdir()
            link.symlink_to(link.with_suffix(".data"))
        invoiced = set(self._list_tenants("approved", "rejected"))
        tenants = "".join(
            f"{tenant},{tenant},UTC,billing@{tenant}.example,usage{';invoice' * (tenant in invoiced)}\n"
            for tenant in self._list_tenants(None, "check")
        )
        managers = "".join(
            f"{tenant},{address},{store}\n"
            for (tenant, address), (store, _) in self.expectations.items()
            if store != _INVOICE_STORE
        )
        files = {
            "daybook.yaml": _SETTINGS % (self.archive, self.exports),
            "tenants.csv": f"tenant_id,name,timezone,recipients,reports\n{tenants}",
            "reports/usage/managers.csv": f"tenant_id,recipient,store\n{managers}",
            **{f"reports/{name}": text for name, text in _REPORT_FILES.items()},
        }
        for name, text in files.items():
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            (self.home / name).write_text(text)

        self.postgres.create_database(_DATABASE)
        stores = {(tenant, store) for (tenant, _), (store, _) in self.expectations.items()}
        self.execute_sql(_CREATE_FACTS, [self.dates, *map(list, zip(*stores, strict=True))])
        self.execute_sql(_CREATE_DEFECTS, [self._list_tenants("check"), self.dates])
        self.execute_sql("create index on facts (tenant, at); create index on defects (tenant, day); analyze")
        self._run_command("migrate")
        self._run_command("sync")

    def release_held_reports(self, report_date: date) -> None:
        """The invoices' rows change first, so an invoice that is rendered again after its approval is detected."""
        self.execute_sql(_CHANGE_INVOICES, [report_date])
        selection = "--date", str(report_date), "--report", "invoice", "--reason", "Chaos", "--yes"
        self._run_command("reject", *selection, *(f"--tenant={tenant}" for tenant in self._list_tenants("rejected")))
        self._run_command("approve", *selection)
        self.execute_sql("delete from defects where day = %s", [report_date])

    def execute_sql(self, query: Query, params: Params | None = None) -> list[tuple[Any, ...]]:
        return self.postgres.execute(_DATABASE, query, params)

    def get_expected_rows(self, report_date: date, target: Target) -> set[bytes] | None:
        if not (expectation := self.expectations.get(target)):
            return None
        return {f"row_{target.tenant}_{expectation.store}_{report_date:%Y%m%d}_{part}".encode() for part in "ab"}

    def _list_tenants(self, *gates: str | None) -> list[str]:
        return list(dict.fromkeys(tenant for (tenant, _), (_, gate) in self.expectations.items() if gate in gates))

    def _run_command(self, *arguments: str) -> None:
        subprocess.run([DAYBOOK_EXECUTABLE, *arguments], env=self.env, check=True, stdout=subprocess.DEVNULL)


def replace_link(link: Path, target: Path) -> None:
    """Atomically, since a worker would create a directory in place of a missing link."""
    temporary = link.with_suffix(".new")
    temporary.symlink_to(target)
    temporary.replace(link)


def _build_expectations(delivery_count: int) -> dict[Target, Expectation]:
    """Return one date's deliveries, of which at least `delivery_count` are not rejected."""
    expectations: dict[Target, Expectation] = {}
    stores, rejected_count = cycle(_STORES), 0
    for index in count():
        if len(expectations) - rejected_count >= delivery_count:
            break
        tenant = f"t{index}"
        for number in range(_RECIPIENT_COUNTS[index % len(_RECIPIENT_COUNTS)]):
            expectation = Expectation(next(stores), "check" if index % 23 == 3 else None)
            expectations[Target(tenant, f"r{number}@{tenant}.example")] = expectation
        if index % 2 == 0:
            is_rejected = index % 20 == 0
            rejected_count += 2 * is_rejected
            for address in (f"billing@{tenant}.example", STORAGE):
                expectations[Target(tenant, address)] = Expectation(
                    _INVOICE_STORE, "rejected" if is_rejected else "approved"
                )
    return expectations
