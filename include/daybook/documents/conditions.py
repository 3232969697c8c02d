"""`send_if`: a sandboxed Jinja expression on a report's datasets. An error or an undefined name is never false."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal, InvalidOperation
from functools import partial
from typing import Any

from jinja2 import TemplateSyntaxError, Undefined, nodes
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from daybook.core.errors import BadInput
from daybook.core.scheduling.timezones import get_zone
from daybook.documents.errors import LayoutMismatchError, end_sentence, format_unknown_name
from daybook.documents.templating.environment import NameOnlyUndefined
from daybook.documents.templating.error_messages import build_located_error
from daybook.documents.templating.lint import find_unknown_columns, find_unknown_names
from daybook.documents.templating.records import Rows, build_record
from daybook.reports.model import Datasets, ReportRequest
from daybook.reports.tenant_template import get_tenant_variables

_NAMES = ("tenant", "recipient", "datasets", "report_date", "first_date", "window_start", "window_end")
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "off", "0", ""), False
)
# Jinja's name for each operator, and the names of its tests.
_COMPARISONS: dict[tuple[str, ...], Callable[[Any, Any], Any]] = {
    ("eq", "==", "equalto"): operator.eq,
    ("ne", "!="): operator.ne,
    ("gt", ">", "greaterthan"): operator.gt,
    ("gteq", ">=", "ge"): operator.ge,
    ("lt", "<", "lessthan"): operator.lt,
    ("lteq", "<=", "le"): operator.le,
}


class Condition:
    """Thread-safe. Raises BadInput for errors that need no data. `dataset_names` is None if report.py may add more."""

    def __init__(self, source: str, location: str, dataset_names: Sequence[str] | None) -> None:
        self._source, self._location = source, f"{location}: send_if"
        environment = _ConditionEnvironment()
        try:
            self._tree = nodes.Template([nodes.Output([_parse_expression(environment, source)])])
            expression = _StrictTransformer().visit(_parse_expression(environment, source))
            assignment = nodes.Assign(nodes.Name("result", "store"), _apply_filter("_is_true", expression))
            tree = nodes.Template([assignment]).set_lineno(1).set_environment(environment)
            self._template = environment.from_string(tree)  # type: ignore[arg-type]
        except TemplateSyntaxError as error:
            raise BadInput(f"{self._location}: {end_sentence(str(error.message))}") from None
        if dataset_names is not None:
            known_names = [*dataset_names, *_NAMES]
            for _, name in find_unknown_names(self._tree, known_names):
                raise BadInput(f"{self._location}: {end_sentence(format_unknown_name('name', name, known_names))}")

    def find_problems(self, columns: Mapping[str, Sequence[str]]) -> list[str]:
        return [f"{self._location}: {text}" for _, text in find_unknown_columns(self._tree, columns)]

    def is_met(self, request: ReportRequest, datasets: Datasets) -> bool:
        """Raise ReportError."""
        rows, zone = {name: Rows(dataset) for name, dataset in datasets.items()}, get_zone(request.timezone)
        variables = {
            **rows,
            "datasets": build_record(rows),
            "tenant": build_record(get_tenant_variables(request)),
            "recipient": build_record(request.recipient),
            "report_date": request.report_date,
            "first_date": request.first_date,
            "window_start": request.window_start.astimezone(zone),
            "window_end": request.window_end.astimezone(zone),
        }
        try:
            return bool(vars(self._template.make_module(variables))["result"])
        except Exception as error:
            raise build_located_error(error, self._location, [self._source]) from None


class _ConditionEnvironment(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(ImmutableSandboxedEnvironment.default_binop_table)

    def __init__(self) -> None:
        super().__init__(undefined=NameOnlyUndefined, optimized=False)
        self.globals.clear()
        # Jinja's `int` and `float` return 0 for a value that is no number.
        self.filters |= {"int": partial(_convert_number, int), "float": partial(_convert_number, float)}
        self.filters |= {"_is_true": _is_true, "_require_defined": _require_defined}
        for names, function in _COMPARISONS.items():
            self.tests.update(dict.fromkeys(names, partial(_compare, function)))  # type: ignore[arg-type]
        self.tests |= {"in": _is_member, "notin": lambda value, items: not _is_member(value, items)}
        self.tests |= {"true": lambda value: _compare(operator.eq, value, True)}
        self.tests |= {"false": lambda value: _compare(operator.eq, value, False)}

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        """`tenant.threshold * 2` must not repeat the text. Decimal also bounds the size of a power."""
        if not (isinstance(left, date) or isinstance(right, date)):
            left, right = _parse_number(left), _parse_number(right)
        return self.binop_table[operator](left, right)


class _StrictTransformer(NodeTransformer):
    """Makes every lookup raise if it is undefined, and routes comparisons and truth tests through this module."""

    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> Any:
        match node:
            case nodes.Test(name="defined" | "undefined") | nodes.Filter(name="default" | "d") if isinstance(
                node.node, nodes.Name | nodes.Getattr | nodes.Getitem
            ):
                return node
        self.generic_visit(node)
        match node:
            case nodes.Name() | nodes.Getattr() | nodes.Getitem() | nodes.Filter():
                return _apply_filter("_require_defined", node)
            case nodes.Compare(expr=left, ops=operands):
                result: nodes.Expr = nodes.Const(True)
                for operand in operands:
                    result = nodes.And(result, nodes.Test(left, operand.op, [operand.expr], [], None, None))
                    left = operand.expr
                return result
            case nodes.And(left=left, right=right):
                return nodes.CondExpr(_apply_filter("_is_true", left), right, left)
            case nodes.Or(left=left, right=right):
                return nodes.CondExpr(_apply_filter("_is_true", left), left, right)
            case nodes.Not():
                node.node = _apply_filter("_is_true", node.node)
            case nodes.CondExpr(expr2=None):
                raise TemplateSyntaxError("an inline if needs an else", 1)
            case nodes.CondExpr():
                node.test = _apply_filter("_is_true", node.test)
        return node


def _parse_expression(environment: _ConditionEnvironment, source: str) -> nodes.Expr:
    parser = Parser(environment, source, state="variable")
    expression = parser.parse_expression()
    if not parser.stream.eos:
        raise TemplateSyntaxError(f'"{parser.stream.current.value}" is unexpected after the expression', 1)
    return expression


def _apply_filter(name: str, node: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None)


def _require_defined(value: Any) -> Any:
    if isinstance(value, Undefined):
        value._fail_with_undefined_error()
    return value


def _is_true(value: Any) -> bool:
    """A CSV column holds "false" as text, and a filter such as `selectattr` returns an iterator."""
    if isinstance(value, str):
        return _BOOLEANS.get(value.strip().lower(), True)
    if isinstance(value, Iterator):
        return any(True for _ in value)
    if callable(_require_defined(value)):
        raise LayoutMismatchError("the value is a function. Call it with ()")
    return bool(value)


def _is_member(value: Any, items: Any) -> bool:
    return value in items if isinstance(items, str) else any(_compare(operator.eq, value, item) for item in items)


def _compare(function: Callable[[Any, Any], Any], left: Any, right: Any) -> bool:
    """Text takes the type of the other operand. Two texts are ordered as numbers if both are numbers."""
    _require_defined(left)
    _require_defined(right)
    is_ordering = function not in (operator.eq, operator.ne)
    if left is None or right is None:
        if is_ordering:
            raise _build_null_error()
    elif isinstance(left, str) and isinstance(right, str):
        if is_ordering and None not in (numbers := (_find_number(left), _find_number(right))):
            left, right = numbers
    else:
        left, right = _convert_operand(left, right), _convert_operand(right, left)
    return bool(function(left, right))


def _convert_operand(value: Any, other: Any) -> Any:
    if isinstance(value, float):
        return _parse_number(value)
    if not isinstance(value, str):
        return value
    try:
        match other:
            case bool():
                return _BOOLEANS[value.strip().lower()]
            case int() | float() | Decimal():
                return _parse_number(value)
            case datetime():
                parsed = datetime.fromisoformat(value)
                return parsed.replace(tzinfo=parsed.tzinfo or other.tzinfo)
            case date():
                return date.fromisoformat(value)
    except (KeyError, ValueError):
        kind = type(other).__name__
        raise LayoutMismatchError(f"a text is compared with a {kind}, and cannot be read as one") from None
    return value


def _find_number(value: Any) -> Decimal | None:
    try:
        number = Decimal(int(value) if isinstance(value, bool) else str(value))
    except InvalidOperation:
        return None
    return None if number.is_nan() else number


def _parse_number(value: Any) -> Decimal:
    if _require_defined(value) is None or value == "":
        raise _build_null_error()
    if (number := _find_number(value)) is None:
        raise LayoutMismatchError("a value is used as a number, and is not one. Write numbers like 1200.50")
    return number


def _convert_number(number_type: Callable[[Decimal], Any], value: Any, default: Any = None) -> Any:
    if default is not None and _find_number(_require_defined(value)) is None:
        return default
    return number_type(_parse_number(value))


def _build_null_error() -> LayoutMismatchError:
    return LayoutMismatchError("an operand is NULL or empty. Set it, or give a default, as in (tenant.threshold or 0)")
