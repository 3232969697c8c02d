"""Compares each report type's files with those of its last complete sync."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple

from daybook.engine.context import AppContext
from daybook.ledger.required_file_queries import fetch_required_files
from daybook.reports.catalog import Header
from daybook.reports.report_files import DEFINITION
from daybook.reports.required_files import FileDigests, find_missing_files, get_enabled_files, read_file_digests


class FileComparison(NamedTuple):
    """By report type: the files to require from now on, and the error of each type that lacks a required file.

    `headers` have those errors as their `problem`.
    """

    required_files: dict[str, FileDigests]
    problems: dict[str, str]
    headers: list[Header]


def compare_files(context: AppContext, headers: Sequence[Header], *, allow_removal: bool) -> FileComparison:
    stored_files = {} if allow_removal else fetch_required_files(context.ledger)
    comparison = FileComparison({}, {}, [])
    for header in headers:
        present = read_file_digests(context.home, header.name)
        if missing := find_missing_files(stored_files.get(header.name, {}), present):
            comparison.problems[header.name] = problem = _format_problem(header.name, missing)
            is_defined = DEFINITION not in missing
            comparison.headers.append(
                replace(header, problem=problem) if is_defined else Header(header.name, None, (), problem)
            )
            continue
        comparison.headers.append(header)
        if header.tenants == () and header.schedule:
            # Nobody gets this type yet, so its author may delete any file.
            comparison.required_files[header.name] = {}
        elif header.schedule or allow_removal:
            # The recipient sync reports a missing recipients file.
            recipients_file = str(PurePosixPath(header.recipients or ""))
            comparison.required_files[header.name] = {
                name: digest for name, digest in get_enabled_files(present).items() if name != recipients_file
            }
    return comparison


def _format_problem(report_type: str, missing: Sequence[str]) -> str:
    return (
        f"reports/{report_type} no longer has {', '.join(missing)}, so its reports wait. "
        "Restore each file, or confirm the removal: daybook sync --yes"
    )
