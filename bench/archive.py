"""The archive's cost for sending, on a directory and on S3, and the time to read from it and to delete from it."""

import json
import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import httpx
from fastapi.testclient import TestClient

from bench.environment import BenchEnvironment
from bench.results import Results
from bench.workload import DATE, Installation, Workload
from daybook.channels.email.download_links import DownloadLink, build_download_url
from daybook.engine.context import open_context
from daybook.web.api import create_api
from daybook.web.console import AirflowHost, ConsoleUser, create_console
from demo.service import LOOPBACK, Service, find_free_port, is_listening, wait_until_ready

_KEY = f"1:{DATE}:usage"
_MAX_COST_PERCENT = 25
_S3_LATENCY_MS = 20
# moto handles about a hundred uploads a second, so it would limit a larger run.
_S3_REPORT_DIVISOR = 20
_LARGE_QUERY = "select :tenant_id as tenant, repeat(md5(i::text), 10) as item from generate_series(1, 100000) i"


def measure_archive(environment: BenchEnvironment, results: Results, report_count: int) -> None:
    """A command's time includes its start."""
    results.print_heading(f"Archive: {report_count:,} reports")
    directory = environment.directory / "archive"
    section = {"url": directory.as_uri()}
    plain_seconds = Installation(environment, Workload(report_count)).send_reports(report_count).seconds
    installation = Installation(environment, Workload(report_count, settings={"archive": section}))
    seconds = installation.send_reports(report_count).seconds
    results.print_result("Plain", f"{report_count / plain_seconds:,.0f} reports/s")
    results.print_result("With a local archive", f"{report_count / seconds:,.0f} reports/s")
    results.check_maximum("Its cost, of the plain rate", 100 * (1 - plain_seconds / seconds), _MAX_COST_PERCENT, "%")
    _measure_reads(installation, results)
    installation.run_command("resend", "--date", DATE, "--original", "--reason", "A benchmark.", "--yes")
    seconds = installation.send_reports(report_count).seconds
    results.print_result("Send all again with --original", f"{report_count / seconds:,.0f} reports/s")
    for label, arguments in (
        ("CLI: forget a tenant", ("forget", "--tenant", "2")),
        ("CLI: forget a person", ("forget", "--recipient", "r1@t3.example")),
        (f"CLI: prune {report_count:,} reports", ("prune", "--before", "2026-03-02")),
    ):
        results.print_result(label, f"{installation.run_command(*arguments, '--yes').seconds:.1f} s")
    shutil.rmtree(directory)

    results.print_heading("Archive: an attachment of 32 MB, sent as a link")
    settings = {"archive": section, "public_url": "https://reports.acme.example"}
    installation = Installation(environment, Workload(1, settings=settings, files={"items.sql": _LARGE_QUERY}))
    run = installation.send_reports(1)
    results.print_result("Render, store and send", f"{run.seconds:.1f} s, {run.peak_memory_mb:.0f} MB")
    _measure_reads(installation, results)
    shutil.rmtree(directory)
    _measure_s3(environment, results, max(10, report_count // _S3_REPORT_DIVISOR))


def _measure_reads(installation: Installation, results: Results) -> None:
    run = installation.run_command("show", _KEY, "--out", str(installation.home / "sent"))
    results.print_result("CLI: show --out", f"{run.seconds:.1f} s, {run.peak_memory_mb:.0f} MB")
    [(token, content_hash, secret)] = installation.environment.execute_sql(
        "select id, content_hash, secret from daybook.delivery, daybook.control where tenant_id = '1'"
    )
    link = build_download_url("", secret, DownloadLink(token.hex, content_hash, 0, int(time.time()) + 3600))
    open_app_context = partial(open_context, installation.home, lambda _: None, run="bench")
    console = TestClient(create_console(AirflowHost(open_app_context, tuple, ""), lambda: ConsoleUser("bench", True)))
    with patch.dict(os.environ, installation.env):
        for label, client, path in (
            ("Console: what was sent", console, f"/sent?key={_KEY}"),
            ("API: download the attachment", TestClient(create_api(open_app_context)), link.removeprefix("/daybook")),
        ):
            started_at = time.perf_counter()
            client.get(path).raise_for_status()
            results.print_result(label, f"{time.perf_counter() - started_at:.2f} s")


def _measure_s3(environment: BenchEnvironment, results: Results, report_count: int) -> None:
    results.print_heading(f"Archive: {report_count:,} reports to moto's S3 server, {_S3_LATENCY_MS} ms away")
    settings = {"archive": {"url": "s3://reports/daybook", "connection": "aws_reports"}}
    with _open_s3_server(environment) as server_port, environment.open_proxy(server_port, _S3_LATENCY_MS) as port:
        installation = Installation(environment, Workload(report_count, settings=settings))
        extra = {"endpoint_url": f"http://{LOOPBACK}:{port}", "region_name": "us-east-1"}
        connection = {"conn_type": "aws", "login": "key", "password": "secret", "extra": extra}
        installation.env["AIRFLOW_CONN_AWS_REPORTS"] = json.dumps(connection)
        seconds = installation.send_reports(report_count).seconds
        results.print_result("Store and send", f"{report_count / seconds:,.0f} reports/s")
        results.print_result("CLI: show", f"{installation.run_command('show', _KEY).seconds:.1f} s")


@contextmanager
def _open_s3_server(environment: BenchEnvironment) -> Iterator[int]:
    port = find_free_port()
    command = [sys.executable, "-m", "moto.server", "-H", LOOPBACK, "-p", str(port)]
    service = Service(command, environment.directory / "moto.log")
    try:
        wait_until_ready("moto", lambda: is_listening(port), interval=0.05)
        httpx.put(f"http://{LOOPBACK}:{port}/reports", timeout=60, trust_env=False).raise_for_status()
        yield port
    finally:
        service.stop()
