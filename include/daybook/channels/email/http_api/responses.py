"""Classifies an API's error responses. The first rule that matches decides, starting with the provider's own."""

import re
from collections.abc import Sequence
from datetime import timedelta
from enum import Enum
from typing import NamedTuple

from daybook.channels.outcomes import Outage, Refused, Unknown, sanitize_reply


class Meaning(Enum):
    UNKNOWN = "unknown"
    THROTTLED = "outage (throttled)"
    OUTAGE = "outage"
    # An outage, unless the provider accepts other messages and keeps refusing this one.
    ACCOUNT = "outage, unless it affects one message"
    SENDER = "outage of the sender"
    MAILBOX = "refused for the recipient"
    MESSAGE = "refused for the message"
    # A refusal, unless unrelated recipients get it too.
    REFUSED = "refused"


class ApiError(NamedTuple):
    """`code` is the provider's name or number for the error."""

    code: str = ""
    text: str = ""
    retry_after: timedelta | None = None


class ErrorRule(NamedTuple):
    """`statuses` is a regex for the HTTP status. `pattern` is searched for in `<code>: <text>`, in any letter case."""

    meaning: Meaning
    statuses: str
    pattern: str = ""


_COMMON_RULES = (
    ErrorRule(Meaning.THROTTLED, "429"),
    ErrorRule(Meaning.MESSAGE, "413"),
    ErrorRule(Meaning.UNKNOWN, "2..|303"),
    ErrorRule(Meaning.OUTAGE, "3..|401|402|405|407|408|410|421|425|426|501|505|511"),
    ErrorRule(Meaning.ACCOUNT, "403|404|451"),
    ErrorRule(Meaning.REFUSED, "4.."),
)
# Errors quote addresses and links, and quota@school.example must not read as a quota.
_QUOTED = re.compile(r"(?<!\S)\S*(?:@|://)\S*")


def format_reply(status: int, error: ApiError) -> str:
    return sanitize_reply(f"HTTP {status} {': '.join(filter(None, (error.code, error.text)))}")


def classify_error(status: int, error: ApiError, rules: Sequence[ErrorRule]) -> Refused | Outage | Unknown:
    reply, retry_after = format_reply(status, error), error.retry_after
    signature = sanitize_reply(f"HTTP {status} {error.code[:60]}")
    match _find_meaning(status, error, rules):
        case Meaning.UNKNOWN:
            return Unknown(reply)
        case Meaning.THROTTLED:
            return Outage(reply, retry_after, throttled=True)
        case Meaning.OUTAGE:
            return Outage(reply, retry_after)
        case Meaning.ACCOUNT | Meaning.SENDER as meaning:
            return Outage(reply, retry_after, False, signature, Refused(reply), meaning is Meaning.SENDER)
        case Meaning.MAILBOX:
            return Refused(reply, f"mailbox {signature}")
        case Meaning.MESSAGE:
            return Refused(reply)
        case Meaning.REFUSED:
            return Refused(reply, signature)


def _find_meaning(status: int, error: ApiError, rules: Sequence[ErrorRule]) -> Meaning:
    text = _QUOTED.sub("", sanitize_reply(f"{error.code}: {error.text}"))
    for rule in (*rules, *_COMMON_RULES):
        if re.fullmatch(rule.statuses, str(status)) and re.search(rule.pattern, text, re.IGNORECASE):
            return rule.meaning
    # A gateway sends a bare 503 when its backend fails in mid-request. With Retry-After, the request was turned away.
    return Meaning.OUTAGE if status == 503 and error.retry_after else Meaning.UNKNOWN
