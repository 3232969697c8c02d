"""Holding reports for approval, and listing and deciding on them through the CLI, the console and the API."""

import os
import re
import time
from collections.abc import Callable
from functools import partial
from unittest.mock import patch

import httpx
from fastapi.testclient import TestClient

from bench.environment import BenchEnvironment
from bench.results import Results
from bench.workload import DATE, Installation, Workload
from daybook.engine.context import open_context
from daybook.web.api import create_api
from daybook.web.console import AirflowHost, ConsoleUser, create_console

_TOTALS_QUERY = """
select coalesce(sum(amount), 0) as amount from facts
where tenant = :tenant_id and at >= :window_start and at < :window_end
"""
_REPORT = {"approval": "required", "blocks": [{"numbers": "totals"}, {"table": "items"}]}
_REASON = "--reason", "A benchmark."
_TARGET_SECONDS = 5


def measure_approvals(environment: BenchEnvironment, results: Results, report_count: int) -> None:
    """A command's time includes its start. The target is for 10,000 reports."""
    results.print_heading(f"Approval: {report_count:,} held reports")
    installation = Installation(
        environment, Workload(report_count + 3, report=_REPORT, files={"totals.sql": _TOTALS_QUERY})
    )
    run = installation.send_reports(0, "--date", DATE)
    results.print_result("Render, store and hold all", f"{report_count / run.seconds:,.0f} reports/s")
    _measure_routes(installation, results)
    for label, arguments, expected_output in (
        ("CLI: list 50, with the last period's figures", ("approvals",), "Amount"),
        ("CLI: approve one", ("approve", f"1:{DATE}:usage", *_REASON), "Approved 1 report"),
        ("CLI: reject one", ("reject", f"2:{DATE}:usage", *_REASON), "Rejected 1 report"),
        ("CLI: render one again", ("rerender", f"3:{DATE}:usage", *_REASON), "Queued 1 report"),
        ("CLI: preview the approval of all", ("approve", "--date", DATE, "--dry-run", *_REASON), "--expect"),
    ):
        run = installation.run_command(*arguments)
        if expected_output not in run.output:
            raise RuntimeError(f"Expected {expected_output!r} in the output: {run.output}")
        results.print_result(label, f"{run.seconds:.1f} s")
    digest = re.findall(r"--expect (\w+)", run.output)[0]
    run = installation.run_command("approve", "--date", DATE, "--expect", digest, *_REASON)
    results.check_maximum(f"CLI: approve {report_count:,}", run.seconds, _TARGET_SECONDS, " s")
    run = installation.send_reports(report_count + 1)
    results.print_result("Send what is approved", f"{report_count / run.seconds:,.0f} reports/s")


def _measure_routes(installation: Installation, results: Results) -> None:
    output = installation.run_command("token", "create", "bench", "--scope", "approvals").output
    headers = {"Authorization": f"Bearer {re.findall(r'daybook_[0-9a-f]{64}', output)[0]}"}
    open_app_context = partial(open_context, installation.home, lambda _: None, run="bench")
    api = TestClient(create_api(open_app_context), headers=headers)
    console = TestClient(create_console(AirflowHost(open_app_context, tuple, ""), lambda: ConsoleUser("bench", True)))

    def measure_request(label: str, send_request: Callable[[], httpx.Response]) -> httpx.Response:
        started_at = time.perf_counter()
        response = send_request().raise_for_status()
        results.print_result(label, f"{time.perf_counter() - started_at:.2f} s")
        return response

    with patch.dict(os.environ, installation.env):
        report = measure_request("API: list 200", lambda: api.get("/api/v1/approvals")).json()["reports"][0]
        measure_request("API: read one content", lambda: api.get(f"/api/v1/approvals/{report['id']}"))
        body = {"decision": "approve", "reason": "A benchmark.", "report_date": DATE}
        measure_request("API: preview the approval of all", lambda: api.post("/api/v1/approvals/preview", json=body))
        for label, path, params in (
            ("Console: the queue, with the last period's figures", "/approvals", {}),
            ("Console: one stored preview", "/approval", {"key": report["key"], "pick": report["id"]}),
            ("Console: preview the approval of all", "/decide", {"decision": "approve", "all": "1"}),
            ("Console: another page, with the queue's size", "/pauses", {}),
        ):
            measure_request(label, partial(console.get, path, params=params))
