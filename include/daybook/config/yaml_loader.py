"""From a YAML file to a validated model, with errors that name the line.

Scalars stay text until the model converts them, because YAML itself reads 17:00 as 1020, `no` as false and 007 as 7.
"""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from daybook.core.errors import BadInput
from daybook.core.formatting import format_suggestion, quote_value

type KeyPath = Sequence[str | int]

MAX_CHARACTERS = 1_000_000
MAX_VALUES = 200_000
MAX_DEPTH = 30
NULLS = frozenset({"", "~", "null", "Null", "NULL"})

_MAX_REPORTED_ERRORS = 10
_QUOTE_HINT = "Put the whole value in single quotes."
_NBSP_HINT = "The line has a non-breaking space. Type it again with ordinary spaces."
# YAML takes such a space for a letter, so a line that starts like this is misread, or fails further down.
_NBSP_KEY = re.compile(r"[ -]*(\u00a0|[\w-]+(:\u00a0|\u00a0+:))")
_SYNTAX_HINTS = {
    r"^ *\t|:\t": "YAML does not allow a tab here. Use spaces.",
    r"\u00a0": _NBSP_HINT,
    r"^\s*[\w-]+(:[^\s]|\s*=)": "Write it as key: value, with a space after the colon.",
    r""":\s+(\{[{%]|["'@%*`]|[^\s{\[].*:(\s|$))""": _QUOTE_HINT,
}
_TYPE_DESCRIPTIONS = {
    "string": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "list": "a list, such as [a, b]",
    "tuple": "a list, such as [a, b]",
}


class StrictModel(BaseModel):
    """An immutable model that rejects unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, dict):
            known_keys = [field.alias or name for name, field in cls.model_fields.items()]
            if unknown := {key: cls._format_key_hint(str(key), known_keys) for key in data if key not in known_keys}:
                raise PydanticCustomError("unknown_keys", "Unknown keys: {keys}", {"keys": unknown})
        return data

    @classmethod
    def _format_key_hint(cls, key: str, known_keys: Sequence[str]) -> str:
        parent_keys = [
            name for name, field in cls.model_fields.items() if key in getattr(field.annotation, "model_fields", ())
        ]
        return f"Indent it under {' or '.join(parent_keys)}." if parent_keys else format_suggestion(key, known_keys)


def load_model[M: BaseModel](text: str, filename: str, model: type[M]) -> M:
    data = load_data(text, filename)
    return validate_model(
        {} if data is None else data, model, lambda path: f"{filename} line {find_line_number(text, path)}"
    )


def load_data(text: str, filename: str) -> Any:
    """Parse `text` into dicts, lists, strings and None."""
    if len(text) > MAX_CHARACTERS:
        raise BadInput(f"{filename} is longer than {MAX_CHARACTERS:,} characters. Shorten it.")
    try:
        root = _parse_yaml_nodes(text)
        return None if root is None else _convert_node(root, 0, itertools.count())
    except yaml.MarkedYAMLError as error:
        raise BadInput(f"{filename} {_describe_syntax_error(error, text)}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise BadInput(f"{filename} line {line}: has a control character. Save the file as UTF-8 text.") from None
    except RecursionError:
        raise BadInput(f"{filename} is nested more than {MAX_DEPTH} levels deep. Flatten it.") from None


def validate_model[M: BaseModel](data: Any, model: type[M], format_location: Callable[[KeyPath], str]) -> M:
    """Raise BadInput with a line per problem. `format_location` names the origin of the value at a path."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems: dict[tuple[str | int, ...], str] = {}
        # Each member of a union reports an error. Prefer the one whose type matches the value.
        for detail in sorted(error.errors(), key=lambda detail: detail["type"].endswith(("_type", "literal_error"))):
            for path, problem in _describe_error(detail, _get_written_path(data, detail["loc"])):
                if not any(other[: len(path)] == path for other in problems):
                    problems[path] = problem
        reported = itertools.islice(problems.items(), _MAX_REPORTED_ERRORS)
        raise BadInput("\n".join(f"{format_location(path)}: {problem}" for path, problem in reported)) from None


def find_line_number(text: str, path: KeyPath) -> int:
    """Return the line of the key or item at `path`, or of its nearest ancestor in `text`."""
    node, line = _parse_yaml_nodes(text), 0
    for step in path:
        if isinstance(node, yaml.MappingNode) and (pairs := [pair for pair in node.value if pair[0].value == step]):
            line, node = pairs[0][0].start_mark.line, pairs[0][1]
        elif isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
            line, node = node.value[step].start_mark.line, node.value[step]
        else:
            break
    return line + 1


def _parse_yaml_nodes(text: str) -> yaml.Node | None:
    node: yaml.Node | None = yaml.compose(text, yaml.BaseLoader)
    return node


def _convert_node(node: yaml.Node, depth: int, value_counter: Iterator[int]) -> Any:
    # Aliases let a short file expand without bound.
    if depth > MAX_DEPTH or next(value_counter) > MAX_VALUES:
        raise _InvalidNodeError(node, f"has more than {MAX_DEPTH} levels or {MAX_VALUES:,} values. Simplify it.")
    if isinstance(node, yaml.ScalarNode):
        _reject_nonbreaking_space(node)
        return None if node.style is None and node.value in NULLS else node.value
    if isinstance(node, yaml.SequenceNode):
        return [_convert_node(item, depth + 1, value_counter) for item in node.value]
    merged: dict[str, Any] = {}
    explicit: dict[str, Any] = {}
    for key, child in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _InvalidNodeError(key, f"YAML reads a value that starts with a brace as a mapping. {_QUOTE_HINT}")
        _reject_nonbreaking_space(key)
        if key.value in explicit:
            raise _InvalidNodeError(key, f"{quote_value(key.value)} is given twice. Keep one.")
        value = _convert_node(child, depth + 1, value_counter)
        parents = value if isinstance(value, list) else [value]
        if key.value == "<<" and all(isinstance(parent, dict) for parent in parents):
            for parent in reversed(parents):
                merged |= parent
        else:
            explicit[key.value] = value
    return merged | explicit


def _reject_nonbreaking_space(node: yaml.ScalarNode) -> None:
    mark = node.start_mark
    text, line_start = mark.buffer or "", mark.pointer - mark.column
    if node.style is None and "\u00a0" in node.value and _NBSP_KEY.match(text, line_start):
        raise _InvalidNodeError(node, f"this is not valid YAML. {_NBSP_HINT}")


class _InvalidNodeError(yaml.MarkedYAMLError):
    """Well-formed YAML that is almost certainly a mistake."""

    def __init__(self, node: yaml.Node, problem: str) -> None:
        super().__init__(problem=problem, problem_mark=node.start_mark)


def _describe_syntax_error(error: yaml.MarkedYAMLError, text: str) -> str:
    lines = text.splitlines()
    line_indexes = [mark.line for mark in (error.problem_mark, error.context_mark) if mark]
    if isinstance(error, _InvalidNodeError):
        return f"line {line_indexes[0] + 1}: {error.problem}"
    if "scalar" in (error.context or "") or "simple key" in (error.context or ""):
        line_indexes.reverse()
    # The parser often reports an error one line late.
    candidates = [line_index for line_index in (line_indexes[0], line_indexes[0] - 1) if 0 <= line_index < len(lines)]
    for line_index in sorted(candidates, key=lambda line_index: not _NBSP_KEY.match(lines[line_index])):
        for pattern, hint in _SYNTAX_HINTS.items():
            if re.search(pattern, lines[line_index][:500]):
                return f"line {line_index + 1}: this is not valid YAML. {hint}"
    return f"line {line_indexes[0] + 1}: this is not valid YAML ({error.problem}). Check its indentation and brackets."


def _get_written_path(data: Any, location: KeyPath) -> tuple[str | int, ...]:
    """Return pydantic's location without the names of union members, and without keys that are absent."""
    path = []
    for step in location:
        if (isinstance(data, dict) and step in data) or (isinstance(data, list) and step in range(len(data))):
            path.append(step)
            data = data[step]  # type: ignore[index]
    return tuple(path)


def _describe_error(error: ErrorDetails, path: tuple[str | int, ...]) -> Iterator[tuple[tuple[str | int, ...], str]]:
    name = ".".join(step for step in path if isinstance(step, str))
    prefix = f"{name}: " if name else ""
    error_type, value, context = error["type"], error["input"], error.get("ctx", {})
    if error_type == "unknown_keys":
        for key, suggestion in context["keys"].items():
            yield (*path, key), f"{prefix}{quote_value(key)} is not a known key. {suggestion}"
    elif error_type == "missing" and path[-1:] == error["loc"][-1:]:
        # The key is written, and its null value was dropped before validation.
        yield path, f"{prefix}has no value. Give it one, in quotes if it starts with #."
    elif error_type == "missing":
        yield (*path, error["loc"][-1]), f"{prefix}{error['loc'][-1]} is required. Add it."
    elif value is None:
        yield path, f"{prefix}has no value. Give it one (in quotes, if it starts with #) or remove the line."
    elif error_type == "value_error":
        yield path, f"{prefix}{context['error']}"
    elif error_type in ("dict_type", "model_type"):
        # Not quoted: the value of a notifier's `args` may be a secret.
        yield path, f"{prefix}expected key: value pairs, with a space after each colon."
    elif error_type.endswith(("_type", "_parsing")) and (
        expected := _TYPE_DESCRIPTIONS.get(error_type.partition("_")[0])
    ):
        hint = f" {_QUOTE_HINT}" if expected == "text" else ""
        yield path, f"{prefix}expected {expected}{_format_actual_value(value)}.{hint}"
    else:
        yield path, f"{prefix}{error['msg'].removeprefix('Input ')}{_format_actual_value(value)}."


def _format_actual_value(value: object) -> str:
    return f", not {quote_value(value)}" if isinstance(value, str) else ""
