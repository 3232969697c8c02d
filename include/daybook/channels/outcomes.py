"""The outcome of one attempt to send a message to the relay.

`reply` is one bounded line that is safe to store and to log: the relay's reply, or a description of the error.
`signature` is set on a refusal whose scope the reply alone cannot determine. Equal signatures are the same refusal.
"""

from dataclasses import dataclass, field
from datetime import timedelta


@dataclass(frozen=True, slots=True)
class Accepted:
    """The relay took responsibility for the message."""

    reply: str
    relay_id: str | None = None


@dataclass(frozen=True, slots=True)
class Refused:
    """The relay rejected this message permanently."""

    reply: str
    signature: str | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Deferred:
    """Not accepted; this recipient may be tried later."""

    reply: str
    retry_after: timedelta | None = None
    signature: str | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Outage:
    """Not accepted, for a reason that applies to every message: the relay, TLS, login, sender, rate or quota.

    `if_isolated` is the outcome instead, if the relay accepts other messages and keeps refusing this one.
    `is_about_sender` means that a message from another sender address may still be accepted.
    `is_ambiguous` means that an idempotent destination may have processed the message nevertheless.
    """

    reply: str
    retry_after: timedelta | None = None
    throttled: bool = False
    signature: str | None = field(default=None, compare=False)
    if_isolated: Refused | Deferred | None = field(default=None, compare=False)
    is_about_sender: bool = field(default=False, compare=False)
    is_ambiguous: bool = field(default=False, compare=False)


@dataclass(frozen=True, slots=True)
class Dropped:
    """Not accepted: a connection that had been working closed before the message was sent. Reconnect."""

    reply: str


@dataclass(frozen=True, slots=True)
class Unknown:
    """The whole message may have reached the relay, and no response came."""

    reply: str


type Outcome = Accepted | Refused | Deferred | Outage | Dropped | Unknown

MAX_REPLY_LENGTH = 500


def sanitize_reply(text: str) -> str:
    """Return `text` as one bounded, printable line, for logs and text columns."""
    line = text[:MAX_REPLY_LENGTH]
    if not line.isprintable():
        line = "".join(char if char.isprintable() else " " for char in line)
    return " ".join(line.split())
