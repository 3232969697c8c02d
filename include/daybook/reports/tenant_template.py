"""A one-line template on a tenant's columns, such as the `source` or `sender` of report.yaml."""

from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import StrictUndefined, UndefinedError

from daybook.config.inline_template import compile_template
from daybook.core.formatting import format_suggestion, quote_value
from daybook.reports.model import ReportRequest

type TenantVariables = Mapping[str, Any]


class EmptyValueError(ValueError):
    """The template uses a column that the tenant has, but whose value is NULL or blank."""


class _ColumnUndefined(StrictUndefined):
    """Its UndefinedError has the column's name as the message."""

    __slots__ = ()

    @property
    def _undefined_message(self) -> str:
        return str(self._undefined_name)


class _TenantRecord:
    """An empty value is undefined, so that it cannot vanish from `shard_{{ tenant.shard }}` or become "None"."""

    __slots__ = ("_variables",)

    def __init__(self, variables: TenantVariables) -> None:
        self._variables = variables

    def __getitem__(self, name: str) -> Any:
        value = self._variables.get(name)
        return _ColumnUndefined(name=name) if is_blank(value) else value


class TenantTemplate:
    """Thread-safe. Raises ValueError if `text` is not a valid template. It may use `extra_names` beside `tenant`."""

    def __init__(self, text: str, extra_names: Sequence[str] = ()) -> None:
        self._template, names = compile_template(text, extra_names)
        self.uses_tenant = "tenant" in names
        self.is_constant = not names
        self._constant_text = self._render_template({}) if self.is_constant else None

    def render_text(self, variables: TenantVariables, **extra_values: Any) -> str:
        """Raise ValueError if a column is missing, and EmptyValueError if a column or the result is empty."""
        return self._constant_text or self._render_template(variables, **extra_values)

    def _render_template(self, variables: TenantVariables, **extra_values: Any) -> str:
        try:
            text = self._template.render(tenant=_TenantRecord(variables), **extra_values).strip()
        except UndefinedError as error:
            column = str(error)
            if column in variables:
                raise EmptyValueError(f"the tenant's column {column} is empty. Set it in the tenant list.") from None
            hint = format_suggestion(column, variables)
            raise ValueError(f"the tenant has no column {quote_value(column)}. {hint}") from None
        except Exception as error:
            raise ValueError(f"the template raised {type(error).__name__}. Check the tenant's values.") from None
        if not text:
            raise EmptyValueError("the value is empty. Correct the template or the tenant's columns.")
        return text


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def build_tenant_variables(
    tenant_id: str, name: str, timezone: str | None, locale: str | None, columns: Mapping[str, Any]
) -> TenantVariables:
    return {**columns, "id": tenant_id, "tenant_id": tenant_id, "name": name, "timezone": timezone, "locale": locale}


def get_tenant_variables(request: ReportRequest) -> TenantVariables:
    locale = request.tenant_locale or request.locale
    return build_tenant_variables(request.tenant_id, request.name, request.timezone, locale, request.columns)
