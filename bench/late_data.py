"""`daybook diff`, `resend --changed` and `recheck_after`, on one key and on a whole date."""

from bench.environment import BenchEnvironment
from bench.results import Results
from bench.workload import DATE, Installation, Workload

_CHANGE_ROWS = "update facts set units = units + {step} where tenant % 10 = 1 and tenant <= {count} and item = 'Item 1'"


def measure_late_data(environment: BenchEnvironment, results: Results, report_count: int) -> None:
    results.print_heading(f"Late data: {report_count:,} sent reports, of which a tenth has changed")
    settings = {"archive": {"url": f"file://{environment.directory}/late-data"}}
    installation = Installation(environment, Workload(report_count, settings=settings, report={"recheck_after": "1h"}))
    installation.send_reports(report_count)
    installation.run_command("sweep")

    def measure_command(label: str, *arguments: str, expected_text: str) -> None:
        run = installation.run_command(*arguments, allowed_statuses=(0, 1))
        assert expected_text in run.output, run.output[-1000:]
        results.print_result(label, f"{run.seconds:.2f} s, {run.peak_memory_mb:.0f} MB")

    changed_count = len(range(1, report_count + 1, 10))
    environment.execute_sql(_CHANGE_ROWS.format(step=1, count=report_count))
    try:
        measure_command("diff KEY", "diff", f"1:{DATE}:usage", expected_text="1 report changed")
        measure_command(
            "diff --date", "diff", "--date", DATE, expected_text=f"{report_count - changed_count:,} unchanged"
        )
        environment.execute_sql("update daybook.delivery set changed_at = changed_at - interval '2 hours'")
        environment.execute_sql("update daybook.recheck set checked_through = '2000-01-01Z', next_at = now()")
        measure_command("The sweep that rechecks them", "sweep", expected_text="Swept")
        assert environment.execute_sql("select count(*) from daybook.event where kind = 'recheck'") == [
            (changed_count,)
        ]
        resend = "resend", "--corrected", "--changed", "--date", DATE, "--reason", "Late data", "--yes"
        measure_command("resend --corrected --changed", *resend, expected_text=f"Queued {changed_count:,}")
    finally:
        environment.execute_sql(_CHANGE_ROWS.format(step=-1, count=report_count))
