"""Reads values from a relay's JSON. One that is missing or of another type reads as empty."""

import json
import re
from datetime import UTC, datetime
from typing import Any

from daybook.channels.email.composer import parse_token
from daybook.channels.outcomes import sanitize_reply

_TOKEN = re.compile(r"[0-9a-f]{32}")
_ANGLE_ADDRESS = re.compile(r"<([^<>]*)>\s*$")
_UNIX_TIME = re.compile(r"\d{9,10}(\.\d+)?")


def get_value(value: Any, *path: str) -> Any:
    """Follow `path`, also into JSON that is stored as text."""
    for key in path:
        value = decode_embedded_json(value)
        value = value.get(key) if isinstance(value, dict) else None
    return value


def decode_embedded_json(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith("{"):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return None
    return value


def get_text(value: Any, *path: str) -> str:
    leaf = get_value(value, *path)
    return sanitize_reply(str(leaf)) if isinstance(leaf, str | int | float) else ""


def parse_recipient(value: Any) -> str | None:
    """Return the address in `value`, without a display name."""
    if not isinstance(value, str):
        return None
    match = _ANGLE_ADDRESS.search(value)
    return sanitize_reply(match[1] if match else value) or None


def get_list(value: Any, *path: str) -> list[Any]:
    leaf = get_value(value, *path)
    return leaf if isinstance(leaf, list) else []


def get_named_values(value: Any, *path: str) -> dict[str, str]:
    """Read an object, or a list of `{"name": ..., "value": ...}`. The keys are in lower case."""
    if isinstance(leaf := get_value(value, *path), dict):
        return {name.lower(): get_text(item) for name, item in leaf.items()}
    return {get_text(item, "name").lower(): get_text(item, "value") for item in get_list(leaf)}


def extract_token(tag_value: str, message_id: str = "") -> str | None:
    return tag_value if _TOKEN.fullmatch(tag_value) else parse_token(message_id)


def parse_timestamp(text: str) -> datetime | None:
    """Parse Unix time, or ISO 8601 with a zone."""
    if _UNIX_TIME.fullmatch(text):
        return datetime.fromtimestamp(float(text), UTC)
    try:
        parsed = datetime.fromisoformat(text)
        return parsed.astimezone(UTC) if parsed.tzinfo else None
    except (ValueError, OverflowError):
        return None
