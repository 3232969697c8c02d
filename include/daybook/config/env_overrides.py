"""Maps DAYBOOK_* variables to settings."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, get_args, get_origin

from pydantic import BaseModel

from daybook.config.yaml_loader import NULLS, load_data
from daybook.core.errors import BadInput
from daybook.core.formatting import find_closest_match

_PREFIX = "DAYBOOK_"
# Kubernetes sets these for every service whose name starts with "daybook".
_NOT_SETTINGS = re.compile(r"HOME|(.*_)?(PORT(_\d+_[A-Z_]+)?|SERVICE_(HOST|PORT.*))")
# For each section that may be written as one value, the key that this value sets.
_SHORTHAND_KEYS = {"fallback_relay": "relay"}


def apply_overrides(
    data: dict[str, Any], model: type[BaseModel], environ: Mapping[str, str]
) -> dict[tuple[str | int, ...], str]:
    """Write the variables' values into `data`, and return the variable that set each path."""
    settings = {"_".join(path).upper(): (path, is_nested) for path, is_nested in _iter_setting_paths(model)}
    variables: dict[tuple[str | int, ...], str] = {}
    # In this order a whole section is set before one of its keys.
    for variable in sorted(name for name in environ if name.startswith(_PREFIX)):
        name, text = variable.removeprefix(_PREFIX), environ[variable].strip()
        # Compose and Helm pass an empty value for an unset variable.
        if not text or _NOT_SETTINGS.fullmatch(name):
            continue
        if (setting := settings.get(name.upper().replace("__", "_"))) is None:
            _reject_misspelled_variable(name, [path for path, _ in settings.values()])
            continue
        path, is_nested = setting
        if other_variable := variables.get(path):
            if environ[other_variable].strip() != text:
                raise BadInput(f"{other_variable} and {variable} give one setting two values. Unset one.")
            continue
        section = data
        for key in path[:-1]:
            section[key] = _expand_shorthand(key, section.get(key))
            if not isinstance(section[key], dict):
                section[key] = {}
            section = section[key]
        value = load_data(text, variable) if is_nested else None if text in NULLS else text
        value, existing_value = _expand_shorthand(path[-1], value), _expand_shorthand(path[-1], section.get(path[-1]))
        section[path[-1]] = (
            existing_value | value if isinstance(existing_value, dict) and isinstance(value, dict) else value
        )
        variables[path] = variable
    return variables


def _expand_shorthand(section_name: str, value: Any) -> Any:
    """Expand before merging, so that overriding one key of the section keeps the others."""
    key = _SHORTHAND_KEYS.get(section_name)
    return {key: value} if key and isinstance(value, str) else value


def _iter_setting_paths(model: type[BaseModel]) -> Iterator[tuple[tuple[str, ...], bool]]:
    """Yield the path of each setting, and whether its value is a list or mapping."""
    for name, field in model.model_fields.items():
        if get_origin(field.annotation) in (list, dict):
            yield (name,), True
            continue
        annotations = (field.annotation, *get_args(field.annotation))
        sections = [
            annotation
            for annotation in annotations
            if isinstance(annotation, type) and issubclass(annotation, BaseModel)
        ]
        yield (name,), bool(sections)
        for section in sections:
            yield from (((name, *path), is_nested) for path, is_nested in _iter_setting_paths(section))


def _reject_misspelled_variable(name: str, paths: list[tuple[str, ...]]) -> None:
    """A variable that resembles no setting, such as DAYBOOK_DB_PASSWORD, belongs to the deployment."""
    spellings = {path[-1]: path for path in paths if path[0] == "delivery"} | {"_".join(path): path for path in paths}
    is_setting_name = "__" in name or name.startswith("DELIVERY_")
    if match := find_closest_match(name, spellings, 0 if is_setting_name else 0.8):
        suggestion = _PREFIX + "__".join(spellings[match]).upper()
        raise BadInput(f"{_PREFIX}{name} is not a setting. Did you mean {suggestion}?")
