"""`daybook show`: what was sent, from the archive."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from daybook.cli.context import open_cli_context
from daybook.cli.json_output import print_json
from daybook.core.formatting import format_count, format_timestamp

if TYPE_CHECKING:
    from daybook.engine.inspection.sent_reports import SentReport
    from daybook.ledger.archive_queries import SentContent

app = typer.Typer()

_MAX_LISTED_VERSIONS = 20
_DEFAULT_VARIANT = "default"


@app.command()
def show(
    key: Annotated[str, typer.Argument(metavar="KEY", help="tenant_id:report_date:report_type")],
    output_directory: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="Write the body and the attachments here.")
    ] = None,
    revision: Annotated[int | None, typer.Option(metavar="N", help="The default is the latest sent.")] = None,
    recipient: Annotated[str | None, typer.Option(metavar="A", help="What this address was sent.")] = None,
    variant: Annotated[str | None, typer.Option(metavar="V", help="A variant that this command lists.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show what was sent, from the archive, checked against its hash."""
    from daybook.cli.terminal_output import print_lines
    from daybook.core.keys import Key
    from daybook.engine.content_files import write_content
    from daybook.engine.inspection.sent_reports import ContentSelection, load_sent_report

    selection = ContentSelection(revision, recipient, "" if variant == _DEFAULT_VARIANT else variant)
    with open_cli_context() as context:
        report = load_sent_report(context, Key.parse_key(key), selection)
    paths = write_content(report.content, output_directory) if output_directory else []
    if as_json:
        print_json(_describe_report(report, paths))
        return
    lines = _format_summary(report)
    lines += ["", *(f"Wrote {path}" for path in paths)] if paths else ["", *report.content.text.splitlines()]
    print_lines(lines)


def _format_summary(report: "SentReport") -> list[str]:
    sent = report.sent
    lines = [
        f"Key:      {report.key}",
        f"Subject:  {report.subject}",
        f"Version:  {_format_version(sent)}",
        f"Hash:     {sent.content_hash.hex()} (verified)",
        *(f"Attached: {file.name} ({len(file.data):,} bytes)" for file in report.content.attachments),
    ]
    others = [item for item in report.versions if _get_identity(item) != _get_identity(sent)]
    lines += [f"Also:     {_format_version(item)}" for item in others[:_MAX_LISTED_VERSIONS]]
    if (omitted_count := len(others) - _MAX_LISTED_VERSIONS) > 0:
        lines.append(f"          and {format_count(omitted_count, 'more version')}. --json lists them all.")
    return lines


def _get_identity(sent: "SentContent") -> tuple[int, str, bytes]:
    return sent.revision, sent.variant, sent.content_hash


def _format_version(sent: "SentContent") -> str:
    omitted_count = sent.recipient_count - len(sent.recipients)
    recipients = ", ".join(sent.recipients) + (f" and {omitted_count:,} more" if omitted_count else "")
    outcome = "sent" if sent.is_confirmed else "possibly sent (outcome unknown)"
    variant = sent.variant or _DEFAULT_VARIANT
    return f"revision {sent.revision}, variant {variant}, {outcome} {format_timestamp(sent.sent_at)} to {recipients}"


def _describe_version(sent: "SentContent") -> dict[str, Any]:
    return vars(sent) | {"variant": sent.variant or _DEFAULT_VARIANT, "content_hash": sent.content_hash.hex()}


def _describe_report(report: "SentReport", paths: list[Path]) -> dict[str, Any]:
    content = report.content
    return {
        "key": str(report.key),
        **_describe_version(report.sent),
        "subject": report.subject,
        "text": content.text,
        "attachments": [
            {"name": file.name, "media_type": file.media_type, "size_bytes": len(file.data)}
            for file in content.attachments
        ],
        "versions": list(map(_describe_version, report.versions)),
        "files": list(map(str, paths)),
    }
