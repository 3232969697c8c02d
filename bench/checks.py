"""What `send_if`, `checks` and `anomaly_check` cost, when they pass and when they hold every report."""

from bench.environment import BenchEnvironment
from bench.results import Results
from bench.workload import DATE, ITEMS_QUERY, Installation, Workload

_NEGATIVE_UNITS = f"{ITEMS_QUERY} and units < 0"
# Every date has the reference rows, and the bench date has them `factor` times as large.
_ITEMS_WITH_HISTORY = f"""
select item, units * case when :report_date::date = '{DATE}' then {{factor}} else 1 end as units, amount, at
from facts where tenant = :tenant_id
"""


def measure_checks(environment: BenchEnvironment, results: Results, report_count: int) -> None:
    """Each time includes the start of the command."""

    def install_type(count: int, report: dict[str, object], files: dict[str, str]) -> Installation:
        return Installation(environment, Workload(count, report=report, files=files))

    def print_duration(label: str, installation: Installation, *arguments: str) -> None:
        with environment.expect_messages(0):
            run = installation.run_command(*arguments, allowed_statuses=(0, 1))
        results.print_result(label, f"{run.seconds:.1f} s")

    results.print_heading(f"Checks: {report_count:,} reports")
    usual_items = {"items.sql": _ITEMS_WITH_HISTORY.format(factor=1)}
    variations: list[tuple[str, dict[str, object], dict[str, str]]] = [
        ("Plain", {}, {}),
        ("send_if", {"send_if": "items|sum(attribute='units') >= 0"}, {}),
        ("A check that passes", {"checks": ["negative"]}, {"negative.sql": _NEGATIVE_UNITS}),
        ("anomaly_check, which passes", {"anomaly_check": True}, {}),
    ]
    for label, report, files in variations:
        run = install_type(report_count, report, usual_items | files).send_reports(report_count)
        results.print_result(label, f"{report_count / run.seconds:,.0f} reports/s")
    run = install_type(20, {"anomaly_check": True}, usual_items).send_reports(20)
    results.print_result("anomaly_check for 20 reports", f"{run.seconds:.1f} s")

    installation = install_type(report_count, {"checks": ["all_rows"]}, {"all_rows.sql": ITEMS_QUERY})
    print_duration("A check holds every report", installation, "run", "--date", DATE)
    print_duration(
        "Preview a held report",
        installation,
        "preview",
        "usage",
        "--date",
        DATE,
        "--out",
        str(environment.directory / "preview"),
    )
    installation = install_type(
        report_count, {"anomaly_check": True}, {"items.sql": _ITEMS_WITH_HISTORY.format(factor=2)}
    )
    print_duration("anomaly_check holds the date", installation, "run", "--date", DATE)
    environment.execute_sql("update daybook.anomaly_verdict set recheck_at = now()")
    print_duration("Evaluate the held date again", installation, "run", "--date", DATE)
