"""A report type's definition: report.yaml and the SQL files, read and validated once."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError

from daybook.core.errors import BadInput
from daybook.core.formatting import format_suggestion, quote_value
from daybook.core.recipient import is_recipient_file
from daybook.reports import catalog
from daybook.reports.layout import PDF_FILE, WORKBOOK_FILE, Layout
from daybook.reports.layout_columns import KeyPath
from daybook.reports.model import Datasets, ReportRejected
from daybook.reports.report_files import ReportFiles, is_ignored
from daybook.reports.routing import SourceLocation, is_tenant_dependent, render_schema, render_source_id
from daybook.reports.senders import compile_address
from daybook.reports.variants import find_used_columns
from daybook.sql.statement_parser import Statement, parse_in_any_dialect

READY = "ready"
SCRIPT_FILE = "report.py"
TEMPLATE_FILE = "email.html.j2"


def _require_text(value: object) -> object:
    """A key without a value must not select the default source or sender."""
    if isinstance(value, dict):
        raise ValueError('YAML reads {{ as a mapping. Put the template in quotes, as in "{{ tenant.shard }}".')
    if value is None or not str(value).strip():
        raise ValueError("the value is empty. Set it, or remove the key.")
    return value


def _validate_source(text: str) -> str:
    if not is_tenant_dependent(text):
        render_source_id(text, {})
    return text


def _validate_schema(text: str) -> str:
    if not is_tenant_dependent(text):
        render_schema(text, {})
    return text


def _validate_address(text: str) -> str:
    compile_address(text)
    return text


def _parse_skip_if_empty(value: object) -> object:
    """Text that is not a boolean is the name of a dataset."""
    if not (isinstance(value, bool) or (isinstance(value, str) and value.strip())):
        raise ValueError("write true, false or the name of one dataset.")
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError:
        return value


def _strip_braces(text: str) -> str:
    """Accept the expression in the braces that it has in a template."""
    text = text.strip()
    return text[2:-2].strip() if text.startswith("{{") and text.endswith("}}") and text.count("{{") == 1 else text


type _OptionalText = Annotated[str | None, BeforeValidator(_require_text)]


class Definition(Layout, catalog.Planning):
    """All of report.yaml."""

    skip_if_empty: Annotated[bool | str, BeforeValidator(_parse_skip_if_empty)] = False
    send_if: Annotated[_OptionalText, AfterValidator(_strip_braces)] = None
    checks: catalog.Names = ()
    connections: catalog.Names = ()
    shared: catalog.Names = ()
    cross_tenant: catalog.Names = ()
    source: Annotated[_OptionalText, AfterValidator(_validate_source)] = None
    # BaseModel has a method called schema.
    schema_name: Annotated[_OptionalText, AfterValidator(_validate_schema)] = Field(None, alias="schema")
    sender: Annotated[_OptionalText, AfterValidator(_validate_address)] = None
    reply_to: Annotated[_OptionalText, AfterValidator(_validate_address)] = None

    def list_inline_templates(self) -> list[str]:
        """Return the subject, the text blocks, the file names, their translations and `send_if`."""
        sources = [
            self.send_if and f"{{{{ {self.send_if} }}}}",
            self.subject,
            *(block.text for block in self.blocks or ()),
            *(attachment.name for attachment in self.attachments),
            *(text for labels in self.labels.values() for text in labels.values()),
        ]
        return [source for source in sources if source]


@dataclass(frozen=True)
class ReportType:
    """`queries` holds the SQL datasets by name. `sql_dataset_names` also has those that could not be parsed."""

    report_files: ReportFiles
    definition: Definition
    sql_dataset_names: Sequence[str]
    queries: Mapping[str, Statement]
    ready: Statement | None
    has_script: bool

    @property
    def uses_source(self) -> bool:
        return bool(self.queries or self.ready)

    @property
    def statements(self) -> Mapping[str, Statement]:
        return {**self.queries, READY: self.ready} if self.ready else self.queries

    @cached_property
    def constant_location(self) -> SourceLocation | None:
        """None if `source` or `schema` depends on the tenant."""
        source, schema = self.definition.source, self.definition.schema_name
        if is_tenant_dependent(source) or is_tenant_dependent(schema):
            return None
        return SourceLocation(render_source_id(source, {}), render_schema(schema, {}))

    @cached_property
    def is_batched(self) -> bool:
        """Whether a dataset uses :tenant_ids, and so runs once for many tenants."""
        return any(query.is_batched for query in self.queries.values())

    @cached_property
    def recipient_columns(self) -> frozenset[str] | None:
        """The recipient columns that a render may depend on, in lower case, or None for all."""
        return None if self.has_script else find_used_columns(self.statements.values(), self.list_template_sources())

    def list_template_sources(self) -> list[str]:
        files = self.report_files
        return [
            *self.definition.list_inline_templates(),
            *(files.read_text(file) for file in files.files if file.endswith(".j2")),
        ]

    @property
    def shown_dataset_names(self) -> list[str] | None:
        """The datasets that are not checks, or None if report.py may add more."""
        return None if self.has_script else [n for n in self.sql_dataset_names if n not in self.definition.checks]

    @cached_property
    def without_checks(self) -> "ReportType":
        queries = {name: query for name, query in self.queries.items() if name not in self.definition.checks}
        return replace(self, queries=queries) if self.definition.checks else self

    def is_empty(self, datasets: Datasets) -> bool:
        """Shared datasets count only if the report has no others."""
        tenant_datasets = [dataset for name, dataset in datasets.items() if name not in self.definition.shared]
        return not any(dataset.rows for dataset in tenant_datasets or datasets.values())


def read_report_type(home: Path, name: str) -> tuple[ReportType, list[str]]:
    """Return the type and its errors, so that the caller can add those of the templates.

    Raise BadInput with all errors if report.yaml is invalid.
    """
    catalog.check_name(name)
    files = ReportFiles.read_directory(home, name)
    definition, problems = None, []
    try:
        definition = files.load_definition(Definition)
    except BadInput as error:
        problems.append(str(error))
    sql_files = _list_sql_files(files, definition)
    queries = {}
    for dataset, file in sql_files.items():
        try:
            queries[dataset] = parse_in_any_dialect(files.read_text(file), files.get_path(file))
        except BadInput as error:
            problems.append(str(error))
    try:
        compile(files.files.get(SCRIPT_FILE, b""), files.get_path(SCRIPT_FILE), "exec")
    except SyntaxError as error:
        problems.append(f"{files.get_path(SCRIPT_FILE)} line {error.lineno or 1}: {error.msg}. Correct the Python.")
    if definition is None:
        raise BadInput("\n".join(problems))
    ready = queries.pop(READY, None)
    dataset_names = [dataset for dataset in sql_files if dataset != READY]
    report_type = ReportType(files, definition, dataset_names, queries, ready, SCRIPT_FILE in files.files)
    return report_type, [*problems, *_find_dataset_problems(report_type)]


def build_key_error(report_type: ReportType, key: str, cause: Exception) -> ReportRejected:
    """Return the error of one tenant, for which the value of `key` in report.yaml cannot be used."""
    return ReportRejected(f"{report_type.report_files.format_key_location(key)}: {key}: {cause}")


def _list_sql_files(files: ReportFiles, definition: Definition | None) -> dict[str, str]:
    # The recipients file lists all tenants, so it must never become a dataset.
    recipients_file = PurePosixPath(definition.recipients or "") if definition else None
    paths = [PurePosixPath(file) for file in files.files if "/" not in file and not is_ignored(file)]
    paths = [path for path in paths if path != recipients_file]
    return {READY if p.stem.lower() == READY else p.stem: p.name for p in paths if p.suffix.lower() == ".sql"}


def _find_dataset_problems(report_type: ReportType) -> Iterator[str]:
    files, definition, dataset_names = report_type.report_files, report_type.definition, report_type.sql_dataset_names
    for key, names in (
        ("shared", definition.shared),
        ("cross_tenant", definition.cross_tenant),
        ("checks", definition.checks),
    ):
        for index, name in enumerate(names):
            if name not in dataset_names:
                hint = format_suggestion(name, dataset_names)
                yield f"{files.format_key_location(key, index)}: {quote_value(name)} is not a SQL dataset. {hint}"
            elif key == "shared" and (query := report_type.queries.get(name)) and "tenant_id" in query.parameters:
                yield (
                    f"{files.format_key_location(key, index)}: {name} is shared by all tenants, but its query uses "
                    ":tenant_id. Remove it from this list."
                )
    yield from _find_rule_problems(report_type)
    yield from _find_destination_problems(report_type)
    for name, query in report_type.queries.items():
        if not query.is_batched:
            continue
        if name in definition.shared:
            yield f"{query.file} is listed in shared, but uses :tenant_ids. Remove it from that list."
        if name in definition.cross_tenant:
            yield (
                f"{query.file} is listed in cross_tenant, so its rows would depend on the other tenants in the batch. "
                "Use :tenant_id instead of :tenant_ids."
            )
    if not (definition.recipients and is_recipient_file(definition.recipients)):
        for query in report_type.statements.values():
            if query.recipient_columns:
                yield (
                    f"{query.file} uses :recipient.{min(query.recipient_columns)}, but only a recipients file has "
                    "columns. Name one in report.yaml, as in recipients: managers.csv."
                )
    has_static_content = (definition.blocks or TEMPLATE_FILE in files.files) and not definition.skip_if_empty
    if not (report_type.shown_dataset_names or report_type.has_script or has_static_content):
        yield (
            f"{files.name} has no dataset, so every report would be empty. Add a file named <dataset>.sql or "
            f"{SCRIPT_FILE} directly in that directory. A name that starts with _ or . is ignored."
        )


def _find_rule_problems(report_type: ReportType) -> Iterator[str]:
    format_location, definition = report_type.report_files.format_key_location, report_type.definition
    uses: list[tuple[KeyPath, object]] = [
        (("skip_if_empty",), definition.skip_if_empty),
        *((("blocks", index), block.dataset) for index, block in enumerate(definition.blocks or ())),
        *(
            (("attachments", index), attachment.stem)
            for index, attachment in enumerate(definition.attachments)
            if attachment.file.lower() not in (PDF_FILE, WORKBOOK_FILE)
        ),
    ]
    for path, name in uses:
        if name in definition.checks:
            yield f"{format_location(*path)}: {name} is listed in checks, so no report can use its rows."
    name, shown_names = definition.skip_if_empty, report_type.shown_dataset_names
    if isinstance(name, str) and shown_names is not None and name not in report_type.sql_dataset_names:
        hint = format_suggestion(name, shown_names)
        yield f"{format_location('skip_if_empty')}: {quote_value(name)} is neither true, false nor a dataset. {hint}"


def _find_destination_problems(report_type: ReportType) -> Iterator[str]:
    """A destination gets the tenant's own content, which a type that uses recipient columns does not have."""
    definition = report_type.definition
    if not (definition.other_destinations and definition.recipients and is_recipient_file(definition.recipients)):
        return
    columns = report_type.recipient_columns
    if columns is None or columns:
        use = f"uses the recipient column {min(columns)}" if columns else "may use any recipient column"
        yield (
            f"{report_type.report_files.format_key_location('destinations')}: {definition.other_destinations[0]} has "
            f"no recipient, but this report {use}. Send to that destination from a separate report type."
        )
