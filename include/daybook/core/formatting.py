"""Formats values, counts and spelling suggestions for messages."""

import difflib
import shlex
from collections.abc import Iterable
from datetime import UTC, datetime

_MAX_QUOTED_LENGTH = 80
_MAX_MESSAGES = 20


def escape_unprintable(text: str) -> str:
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def quote_value(value: object) -> str:
    """Return `value` in double quotes, truncated, with unprintable characters escaped."""
    text = str(value)
    escaped = escape_unprintable(text[:_MAX_QUOTED_LENGTH])
    return f'"{escaped}..."' if len(text) > _MAX_QUOTED_LENGTH else f'"{escaped}"'


def find_closest_match(word: str, choices: Iterable[str], min_similarity: float = 0.6) -> str | None:
    by_folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(word[:_MAX_QUOTED_LENGTH].casefold(), by_folded, n=1, cutoff=min_similarity)
    return by_folded[matches[0]] if matches else None


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that names the closest of `choices`, or all of them if none is similar."""
    names = list(choices)
    if match := find_closest_match(word, names):
        return f"Did you mean {match}?"
    return f"Choose from: {', '.join(names)}." if names else "Remove it."


def format_count(count: int, singular: str, plural: str | None = None) -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def format_timestamp(timestamp: datetime) -> str:
    return f"{timestamp.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def truncate_messages(messages: list[str]) -> list[str]:
    if (omitted_count := len(messages) - _MAX_MESSAGES) <= 0:
        return messages
    return [*messages[:_MAX_MESSAGES], f"There are {omitted_count:,} more like these."]


def format_resume_command(tenant: str | None, report_type: str | None, destination: str | None = None) -> str:
    options = {"--tenant": tenant, "--report": report_type, "--destination": destination}
    return "daybook resume" + "".join(f" {name} {shlex.quote(value)}" for name, value in options.items() if value)
