"""Planning and the operator's commands, for a type that has three destinations."""

from bench.environment import BenchEnvironment
from bench.results import Results
from bench.workload import DATE, Installation, Workload

_STORAGE_NAMES = ("exports", "billing")


def measure_destination_operations(environment: BenchEnvironment, results: Results, tenant_count: int = 10_000) -> None:
    url = environment.directory.as_uri() + "/{name}/{{{{ tenant.id }}}}/{{{{ report_date }}}}"
    settings = {"destinations": {name: {"type": "storage", "url": url.format(name=name)} for name in _STORAGE_NAMES}}
    for size in (10, tenant_count):
        results.print_heading(f"Commands on {size:,} reports with three destinations")
        workload = Workload(size, settings=settings, report={"destinations": ["email", *_STORAGE_NAMES]})
        installation = Installation(environment, workload)
        _time_command(installation, results, f"run --date {DATE} --dry-run")
        # With every destination paused, the run plans and sends nothing.
        for name in ("email", *_STORAGE_NAMES):
            installation.run_command("pause", "--destination", name)
        with environment.expect_messages(0):
            _time_command(installation, results, f"run --date {DATE}", "(planning, all paused)")
        environment.execute_sql(
            "update daybook.delivery set state = 'failed', cause = 'refused' where destination = 'exports'"
        )
        _time_command(installation, results, "replay --destination exports --reason R --yes")
        _time_command(installation, results, "resume --destination exports")
        _time_command(installation, results, f"status --date {DATE}")
        _time_command(installation, results, f"explain 7:{DATE}:usage")


def _time_command(installation: Installation, results: Results, command: str, note: str = "") -> None:
    result = installation.run_command(*command.split())
    results.print_result(f"daybook {command} {note}", f"{result.seconds:.2f} s, {result.peak_memory_mb:.0f} MB")
