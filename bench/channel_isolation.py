"""The e-mail rate beside a destination that is healthy, hanging or out, and through the fallback relay."""

import json
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from bench.environment import BenchEnvironment
from bench.results import Results
from bench.workload import DATE, Installation, Workload
from demo.service import LOOPBACK

_TIMEOUT = "1s"


def measure_channel_isolation(environment: BenchEnvironment, results: Results, report_count: int) -> None:
    """A rate is timed by the ledger, from the first claim to the last e-mail, so it omits the wait for a timeout."""
    results.print_heading("E-mail beside other channels")

    def measure_rate(label: str, workload: Workload, **variables: str) -> None:
        installation = Installation(environment, workload)
        installation.env |= variables
        with environment.expect_messages(workload.tenant_count):
            installation.run_command("run", "--date", DATE, allowed_statuses=(0, 1))
        [(seconds,)] = environment.execute_sql(
            "select extract(epoch from max(sent_at) - min(claimed_at))"
            " from daybook.delivery where destination = 'email'"
        )
        results.print_result(label, f"{workload.tenant_count / float(seconds):,.0f} e-mails/s")

    def build_workload(destination: dict[str, str]) -> Workload:
        settings = {"destinations": {"other": destination}}
        return Workload(report_count, settings=settings, report={"destinations": ["email", "other"]})

    measure_rate("Alone", Workload(report_count))
    url = f"file://{environment.directory}/exports/{{{{ tenant.id }}}}"
    measure_rate("Beside a directory", build_workload({"type": "storage", "url": url}))
    webhook = build_workload({"type": "webhook", "connection": "hook", "timeout": _TIMEOUT})
    with _open_hanging_server() as port:
        measure_rate("Beside a hanging webhook", webhook, AIRFLOW_CONN_HOOK=_build_connection(port))
    with _reserve_closed_port() as port:
        measure_rate("Beside a webhook that is down", webhook, AIRFLOW_CONN_HOOK=_build_connection(port))
        measure_rate(
            "Through fallback_relay",
            Workload(report_count, settings={"fallback_relay": "postfix"}, relay_port=port),
            AIRFLOW_CONN_DAYBOOK_FALLBACK_RELAY=(
                f"smtp://{LOOPBACK}:{environment.sink_port}?disable_ssl=true&disable_tls=true"
            ),
        )


def _build_connection(port: int) -> str:
    return json.dumps({"conn_type": "http", "host": f"http://{LOOPBACK}:{port}", "password": "secret"})


@contextmanager
def _open_hanging_server() -> Iterator[int]:
    """The kernel completes the handshakes, and nothing reads the requests."""
    with socket.create_server((LOOPBACK, 0), backlog=128) as server:
        yield server.getsockname()[1]


@contextmanager
def _reserve_closed_port() -> Iterator[int]:
    with socket.socket() as reservation:
        reservation.bind((LOOPBACK, 0))
        yield reservation.getsockname()[1]
