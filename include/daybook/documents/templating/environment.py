"""The Jinja environment: format filters, strict undefined names, and the built-in base layout."""

from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any, get_args

from jinja2 import Environment, FunctionLoader, StrictUndefined, Template, nodes, pass_context
from jinja2.compiler import CodeGenerator, Frame
from jinja2.runtime import Context
from markupsafe import Markup

from daybook.documents.errors import LayoutMismatchError
from daybook.documents.plain_text import append_url, parse_safe_url
from daybook.documents.templating.records import Record
from daybook.reports.layout_columns import Column, Format

BASE_TEMPLATE = "base.html.j2"
EMAIL_TEMPLATE = "email.html.j2"
# The context variable through which filters reach the tenant's ValueFormatter.
FORMATTER_VARIABLE = "_formatter"

_MAX_RANGE_LENGTH = 10_000_000


class NameOnlyUndefined(StrictUndefined):
    """Reports only the name, because Jinja's own message may quote a value."""

    __slots__ = ()

    @property
    def _undefined_message(self) -> str:
        return self._undefined_name if isinstance(self._undefined_name, str) else ""


class _RecordEnvironment(Environment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """Read a column directly. Jinja would first try an attribute, and catch the exception."""
        if type(obj) is Record and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)


class _ImportWithContextGenerator(CodeGenerator):
    """An imported macro needs the tenant's formatter, and Jinja would share one copy of its module between tenants."""

    def visit_Template(self, node: nodes.Template, frame: Frame | None = None) -> None:
        for statement in node.find_all(nodes.Stmt):
            if isinstance(statement, nodes.Import | nodes.FromImport):
                statement.with_context = True
        super().visit_Template(node, frame)


@lru_cache(maxsize=1024)
def _get_filter_column(format_: Format, currency: str | None, decimals: int | None) -> Column:
    name = f"the value before |{format_}"
    return Column.model_construct(name=name, format=format_, currency=currency, decimals=decimals)


def _create_filter(format_: Format) -> Callable[..., str]:
    argument_name = {"money": "currency", "link": "label"}.get(format_, "decimals")

    @pass_context
    def apply_format(context: Context, value: Any, argument: Any = None, **options: Any) -> str:
        if isinstance(value, NameOnlyUndefined):
            return str(value)
        if argument is not None:
            options[argument_name] = argument
        column = _get_filter_column(format_, options.get("currency"), options.get("decimals"))
        text: str = options.get("label") or context[FORMATTER_VARIABLE].format_column(column, [value])[0][0]
        if format_ == "link" and (url := parse_safe_url(value)):
            if context.environment.autoescape:
                return Markup('<a class="link" href="{}">{}</a>').format(url, text)
            return append_url(text, url)
        return text

    return apply_format


def _create_bounded_range(*arguments: int) -> range:
    """A filter such as `sum` consumes a range in one C call, which no deadline can interrupt."""
    result = range(*arguments)
    if result[_MAX_RANGE_LENGTH:]:
        raise LayoutMismatchError(f"range() has more items than the limit of {_MAX_RANGE_LENGTH:,}")
    return result


def create_environment(sources: Mapping[str, str], autoescape: bool) -> Environment:
    def load_source(name: str) -> tuple[str, str, None] | None:
        source = _read_base_source() if name == BASE_TEMPLATE else sources.get(name)
        return None if source is None else (source, name, None)

    environment = _RecordEnvironment(
        loader=FunctionLoader(load_source),
        autoescape=autoescape,
        undefined=NameOnlyUndefined,
        finalize=lambda value: "" if value is None else value,
        trim_blocks=autoescape,
        auto_reload=False,
    )
    environment.code_generator_class = _ImportWithContextGenerator
    environment.globals["range"] = _create_bounded_range
    environment.filters.update({name: _create_filter(name) for name in get_args(Format.__value__)})
    return environment


@cache
def _read_base_source() -> str:
    return files(__package__).joinpath(BASE_TEMPLATE).read_text(encoding="utf-8")


@cache
def get_base_template() -> Template:
    return create_environment({}, autoescape=True).get_template(BASE_TEMPLATE)
