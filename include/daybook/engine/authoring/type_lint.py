"""Finds files and datasets that are valid, but probably not what the author meant. Only `daybook check` runs this."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from daybook.core.formatting import find_closest_match
from daybook.reports.definition import READY, SCRIPT_FILE, TEMPLATE_FILE, ReportType
from daybook.reports.layout import WORKBOOK_FILE
from daybook.reports.report_files import is_ignored
from daybook.reports.typed_columns import TypedColumns
from daybook.sources.parameters import DATE_PARAMETERS, INSTANT_PARAMETERS

_JINJA_TAG = re.compile(r"\{\{.*?\}\}|\{%.*?%\}", re.DOTALL)
_TEMPLATE_SUFFIX = re.compile(r"\.(html?|j2|jinja2?)(\.txt)?$")
_SNAPSHOT_COMMENT = re.compile(r"--\s*snapshot\b", re.IGNORECASE)


class CheckWarning(NamedTuple):
    """A finding that may be intended, and so does not fail the check."""

    message: str


def lint_report_type(report_type: ReportType, columns: Mapping[str, Sequence[str]]) -> Iterator[str | CheckWarning]:
    """Yield errors as `str`. `columns` has the columns of each query that the source accepts."""
    yield from _find_misnamed_files(report_type)
    for name, query in report_type.queries.items():
        is_referenced = _is_referenced(report_type, name)
        if not is_referenced and _resembles_ready(name) and _is_single_boolean(columns.get(name)):
            yield f"{query.file} is a dataset, so the report does not wait for it. Rename it to {READY}.sql."
            continue
        if not (is_referenced or _uses_every_dataset(report_type)):
            yield CheckWarning(
                f"{query.file}: no block, attachment or template uses dataset {name}, but it runs for every report. "
                f"Use it, or rename it to _{name}.sql."
            )
        is_snapshot = name in report_type.definition.shared or _SNAPSHOT_COMMENT.search(query.text)
        if {*INSTANT_PARAMETERS, *DATE_PARAMETERS}.isdisjoint(query.parameters) and not is_snapshot:
            yield CheckWarning(
                f"{query.file} uses none of :window_start, :window_end, :report_date and :first_date, so its rows do "
                "not depend on the report's date. Filter by the window or, if that is intended, add the comment "
                "`-- snapshot`."
            )


def _find_misnamed_files(report_type: ReportType) -> Iterator[str | CheckWarning]:
    files = report_type.report_files
    for file, data in files.files.items():
        path, name = files.get_path(file), file.lower()
        stem = name.partition(".")[0]
        if re.fullmatch(r"(tests|test/[^/]+)\.ya?ml", name):
            yield CheckWarning(f"{path} is never run as a test. Move it to {files.get_path('tests')}/.")
        elif "/" in file or is_ignored(file) or name.endswith(".sql"):
            continue
        elif _TEMPLATE_SUFFIX.search(name) and TEMPLATE_FILE not in files.files:
            message = f"{path} is ignored, because Daybook reads only {TEMPLATE_FILE}. Rename or delete it."
            is_near_miss = find_closest_match(stem, ["email", "template"], 0.75) or "email" in stem
            yield message if is_near_miss else CheckWarning(message)
        elif re.search(rb"^def datasets\(", data, re.MULTILINE) and ".py" in name and not report_type.has_script:
            yield f"{path} is ignored, because Daybook runs only {SCRIPT_FILE}. Rename or delete it."
        elif re.fullmatch(r"[^.]+\.(sql\.txt|psql|pgsql)", name) or name in (READY, f"{READY}.txt"):
            message = f"{path} is ignored, because its name does not end in .sql. Rename or delete it."
            yield message if stem == READY and not report_type.ready else CheckWarning(message)


def _resembles_ready(name: str) -> bool:
    return any(find_closest_match(word, [READY, "readiness"], 0.75) for word in re.split(r"[\W_]+", name))


def _is_single_boolean(columns: Sequence[str] | None) -> bool:
    return isinstance(columns, TypedColumns) and list(columns.value_types) == [bool]


def _extract_jinja_code(report_type: ReportType) -> str:
    """Return the Jinja tags of the templates, the subject, the text blocks, the file names and their translations."""
    return "\n".join(tag for source in report_type.list_template_sources() for tag in _JINJA_TAG.findall(source))


def _is_referenced(report_type: ReportType, name: str) -> bool:
    definition = report_type.definition
    return (
        name in (*definition.checks, definition.skip_if_empty)
        or any(block.dataset == name for block in definition.blocks or ())
        or any(attachment.stem == name and attachment.extension != "pdf" for attachment in definition.attachments)
        or bool(re.search(rf"\b{re.escape(name)}\b", _extract_jinja_code(report_type)))
    )


def _uses_every_dataset(report_type: ReportType) -> bool:
    """Whether report.py, a template or the default tables may read datasets without naming them."""
    definition, code = report_type.definition, _extract_jinja_code(report_type)
    if report_type.has_script or re.search(r"""\bdatasets\b(?!\[["'][^"']*["']\])""", code):
        return True
    if definition.blocks:
        return definition.attachment_only and not any(block.dataset for block in definition.blocks)
    inherits_content = "extends" in code and not re.search(r"\bblock\s+content\b", code)
    template_shows_tables = inherits_content or "super()" in code or "daybook.content" in code
    has_template = TEMPLATE_FILE in report_type.report_files.files
    has_workbook = any(attachment.file.lower() == WORKBOOK_FILE for attachment in definition.attachments)
    return not has_template or template_shows_tables or has_workbook or definition.attachment_only
