"""Starts the demo's services in one state directory, and stops them in reverse."""

import fcntl
import shlex
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from mailbox import Maildir
from pathlib import Path
from typing import NamedTuple

from demo import sample
from demo.airflow import COMPONENTS, Airflow
from demo.inbox import Inbox, serve_inbox
from demo.postgres import Postgres
from demo.project import write_demo_project
from demo.service import LOOPBACK, ServiceError, load_or_create_secret
from demo.sink import open_mail_sink

PROJECT = Path(__file__).resolve().parent.parent


class Stack(NamedTuple):
    airflow: Airflow
    inbox: Inbox
    inbox_url: str
    ledger: str
    source: str
    env_file: Path


@contextmanager
def open_stack(state_directory: Path) -> Iterator[Stack]:
    with ExitStack() as stack:
        stack.enter_context(_lock_state_directory(state_directory))
        print("Starting Postgres and the mail sink")
        postgres = stack.enter_context(
            Postgres(
                state_directory / "postgres", password=load_or_create_secret(state_directory / "postgres-password")
            )
        )
        for name in ("airflow", "ledger", "source"):
            postgres.create_database(name)
        smtp_port = stack.enter_context(open_mail_sink(Maildir(state_directory / "mail")))
        inbox = Inbox(state_directory / "mail")
        inbox_url = stack.enter_context(serve_inbox(inbox))

        project = state_directory / "project"
        write_demo_project(PROJECT, project)
        env = {
            "DAYBOOK_HOME": str(project / "include"),
            "AIRFLOW_CONN_DAYBOOK_LEDGER": postgres.get_uri("ledger"),
            "AIRFLOW_CONN_DAYBOOK_SOURCE": postgres.get_uri("source"),
            "AIRFLOW_CONN_DAYBOOK_HOLDS": postgres.get_uri("source"),
            "AIRFLOW_CONN_DAYBOOK_SMTP": f"smtp://{LOOPBACK}:{smtp_port}?disable_tls=true&disable_ssl=true",
            # What a killed demo had claimed is free again by the time the next one has started.
            "DAYBOOK_DELIVERY__LEASE": "30s",
            "DAYBOOK_DELIVERY__FIRST_RETRY": "5s",
            "DAYBOOK_ARCHIVE__URL": (state_directory / "archive").as_uri(),
            "AIRFLOW__API__INSTANCE_NAME": "Daybook demo",
        }
        airflow = stack.enter_context(Airflow(project, state_directory / "airflow", postgres.get_uri("airflow"), env))
        airflow.env["DAYBOOK_PUBLIC_URL"] = airflow.url
        _write_env(state_directory / "env", airflow.env)

        print("Loading sample data up to today, and preparing Airflow's database")
        with ThreadPoolExecutor() as pool:
            sample_future = pool.submit(sample.load_sample, postgres.get_conninfo("source"))
            airflow.migrate_database()
            sample_future.result()
        # After a killed demo, the scheduler would wait five minutes before it took over the dead one's tasks.
        postgres.execute("airflow", "update job set state = 'failed' where state = 'running'")
        # An import error of the last start may have been fixed since.
        postgres.execute("airflow", "delete from import_error")

        print("Starting Airflow")
        airflow.start(*COMPONENTS)
        stack.callback(print, "Stopping Airflow and Postgres")
        yield Stack(
            airflow,
            inbox,
            inbox_url,
            postgres.get_conninfo("ledger"),
            postgres.get_conninfo("source"),
            state_directory / "env",
        )


@contextmanager
def _lock_state_directory(state_directory: Path) -> Iterator[None]:
    """The kernel frees the lock when its holder ends, so a killed demo leaves none behind."""
    state_directory.mkdir(parents=True, exist_ok=True)
    with (state_directory / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ServiceError(
                f"The demo is already running in {state_directory}. Stop it with Ctrl-C first."
            ) from None
        yield


def _write_env(path: Path, env: Mapping[str, str]) -> None:
    lines = [f"export {name}={shlex.quote(value)}\n" for name, value in env.items()]
    path.touch(mode=0o600)
    path.write_text("".join(lines) + f'export PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH"\n')
