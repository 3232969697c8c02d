"""Commands for report authors. None of them touches the ledger's rows."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from daybook.cli.options import parse_date_option
from daybook.core.addresses import Address, parse_address
from daybook.core.errors import BadInput, DaybookError
from daybook.core.recipient import format_recipient_values

if TYPE_CHECKING:
    from daybook.engine.authoring.installation_check import Finding
    from daybook.engine.authoring.preview_renderer import RenderedPreview
    from daybook.settings import Settings

app = typer.Typer()

TypeName = Annotated[str, typer.Argument(metavar="TYPE", help="The name of the directory under reports/.")]
OptionalTypeName = Annotated[str | None, typer.Argument(metavar="[TYPE]", help="Default: every report type.")]
ReportDate = Annotated[str | None, typer.Option("--date", metavar="DATE", help="Default: the latest due.")]
_MAX_PRINTED_PROBLEMS = 50
_PYTEST_NO_TESTS_STATUS = 5


@app.command()
def init(directory: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Write dags/, plugins/ and include/ with an example. Existing files are kept."""
    from daybook import scaffold

    for path, was_written in scaffold.write_project(directory):
        print("wrote" if was_written else "kept ", path)
    print("Next, in that directory: set the sender in include/daybook.yaml, and run `daybook check`.")


@app.command()
def new(report_type: TypeName) -> None:
    """Write a working report type. It goes to nobody until you list tenants."""
    from daybook import scaffold
    from daybook.config.home import find_home
    from daybook.reports.catalog import check_name

    check_name(report_type)
    for path in scaffold.write_report_type(find_home(), report_type):
        print("wrote", path)
    print(f"Next: daybook preview {report_type}")


@app.command()
def check(report_type: OptionalTypeName = None, date: ReportDate = None) -> None:
    """Find mistakes before a report is due. It tries settings, Connections, tenants and types; it sends nothing."""
    from daybook.cli.context import build_connections
    from daybook.config.home import find_home
    from daybook.core.scheduling.timezones import get_zone_data_version
    from daybook.engine.authoring.installation_check import check_installation, check_single_type
    from daybook.engine.context import load_resolved_settings

    report_date = None if date is None else parse_date_option("--date", date)
    if report_date and report_type is None:
        raise BadInput(f"--date needs a report type, as in: daybook check TYPE --date {report_date}")
    home, connections = find_home(), build_connections()
    settings = load_resolved_settings(home, connections)
    print(f"ok      settings: {home}\nok      zone data: {get_zone_data_version()}")
    findings: Iterator[Finding]
    if report_type is None:
        findings = chain(_check_notifiers(settings), check_installation(home, settings, connections))
    else:
        findings = check_single_type(home, settings, connections, report_type, report_date)
    failed_subjects = []
    for subject, problems, note, warnings in findings:
        if problems:
            failed_subjects.append(subject)
        heading = f"FAILED  {subject}" if problems else f"ok      {subject}: {note}".removesuffix(": ")
        lines = [*problems, *(f"warning: {warning}" for warning in warnings)]
        print(heading, *lines[:_MAX_PRINTED_PROBLEMS], sep="\n        ", flush=True)
        if len(lines) > _MAX_PRINTED_PROBLEMS:
            print(f"        and {len(lines) - _MAX_PRINTED_PROBLEMS:,} more")
    if failed_subjects:
        raise DaybookError(f"The check failed for: {', '.join(failed_subjects)}")


@app.command("test")
def run_tests(report_type: OptionalTypeName = None) -> None:
    """Run a report type's tests with pytest. They use the Postgres server at $DAYBOOK_TEST_DATABASE."""
    import subprocess
    from importlib.util import find_spec

    from daybook.config.home import find_home
    from daybook.reports.catalog import require_type

    home = find_home()
    if report_type is not None:
        require_type(home, report_type)
    if not find_spec("pytest"):
        raise DaybookError("`daybook test` needs pytest. Install it with: pip install pytest")
    directory = home / "reports" / (report_type or "")
    # pytest, and not the case runner directly, so that the fixtures of the user's conftest.py apply.
    status = subprocess.run([sys.executable, "-m", "pytest", "-p", "no:cacheprovider", directory]).returncode
    if status == _PYTEST_NO_TESTS_STATUS:
        raise DaybookError(f"{directory} has no tests. Add a file tests/<name>.yaml to the type's directory.")
    if status:
        raise DaybookError(f"The tests in {directory} failed.")


@app.command()
def preview(
    report_type: TypeName,
    tenant: Annotated[str | None, typer.Option(metavar="ID", help="Default: the first tenant.")] = None,
    date: ReportDate = None,
    recipient: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Whose variant to write. Default: the first recipient.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: preview/TYPE.")] = None,
    send_to: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Also mail it, marked as a test.")] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Write it again whenever its files change.")] = False,
) -> None:
    """Write one tenant's report to files. They are the HTML, the text, the .eml and the attachments."""
    from daybook.cli.context import build_connections
    from daybook.config.home import find_home
    from daybook.engine.authoring import report_preview
    from daybook.engine.authoring.file_watcher import watch_report_files
    from daybook.engine.context import load_resolved_settings
    from daybook.reports.catalog import require_type
    from daybook.reports.model import ReportError

    report_date = None if date is None else parse_date_option("--date", date)
    address, test_address = _parse_address_option("--recipient", recipient), _parse_address_option("--send-to", send_to)
    if watch and test_address:
        raise BadInput("--watch with --send-to would send a message on every save. Use one of them.")
    home, connections = find_home(), build_connections()
    output_directory = out or Path("preview", report_type)

    def run_preview() -> None:
        settings = load_resolved_settings(home, connections)
        try:
            result = report_preview.build_preview(
                home, settings, connections, report_type, tenant, report_date, address
            )
        except ReportError as error:
            raise DaybookError(error.format_with_detail()) from None
        print(result.key, *([result.rendered.content.subject] if result.rendered.content else []), sep="  ")
        _print_notices(result.rendered)
        if result.variant:
            values = format_recipient_values(result.variant.locale, result.variant.columns)
            print(f"for {result.recipient.email} ({values})")
        for path in report_preview.write_preview(result, settings, output_directory):
            print("wrote", path)
        for warning in result.content.warnings:
            print("warning:", warning)
        if test_address:
            print("sent a test to", report_preview.send_preview(result, settings, connections, test_address))

    if not watch:
        run_preview()
        return
    require_type(home, report_type)
    if output_directory.resolve() == (home / "reports" / report_type).resolve():
        raise BadInput(f"--out {output_directory} is the directory that --watch watches. Choose another.")
    with suppress(KeyboardInterrupt):
        for _ in watch_report_files(home, report_type, output_directory):
            try:
                run_preview()
            except DaybookError as error:
                print(error, file=sys.stderr)
            print(f"Watching reports/{report_type} for changes. Press Ctrl-C to stop.", flush=True)


def _print_notices(rendered: "RenderedPreview") -> None:
    if not rendered.notices:
        return
    from rich.markup import escape

    from daybook.cli.terminal_output import print_line, print_table

    for notice in rendered.notices:
        print_line(notice, style="yellow")
    for check in rendered.failed_checks:
        print_line()
        print_line(f"{check.name}: {len(check.rows):,} of {check.row_count:,} rows", style="bold")
        print_table(list(map(escape, check.columns)), check.rows)
        print_line()


def _parse_address_option(option: str, text: str | None) -> Address | None:
    try:
        return None if text is None else parse_address(text)
    except ValueError as error:
        raise BadInput(f"{option} {error}") from None


def _check_notifiers(settings: "Settings") -> Iterator["Finding"]:
    """Airflow is slow to import, so only a home that has notifiers imports it."""
    if settings.alerts.notifiers:
        from daybook.airflow.notifiers import Notifiers
        from daybook.engine.authoring.installation_check import Finding

        notifiers = Notifiers(settings.alerts.notifiers, {})
        notifiers.check_notifiers()
        yield Finding("notifiers", notifiers.problems)
