"""The limits and token headers of well-known mail relays, selected by the `relay` setting."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

TOKEN_FIELD = "daybook_token"
"""The name under which a relay's events carry the delivery token."""


@dataclass(frozen=True, slots=True)
class TokenHeader:
    """A header whose value the relay copies into its events.

    `bare` holds the token alone, `tags` is `name=value, ...`, and `json` is an object, with the token at `path`.
    """

    name: str
    form: Literal["bare", "tags", "json"] = "bare"
    path: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Preset:
    """None leaves a limit to the general default. Sizes are bytes after encoding."""

    connections: int | None = None
    rate_per_second: float | None = None
    max_message_size: int | None = None
    messages_per_connection: int | None = None
    idempotency: timedelta | None = None
    token_header: TokenHeader | None = None
    api_url: str | None = None
    # Set if the HTTP API takes less than `max_message_size`.
    api_max_message_size: int | None = None


PRESETS: dict[str, Preset] = {
    "ses": Preset(
        max_message_size=40_000_000,
        token_header=TokenHeader("X-SES-MESSAGE-TAGS", "tags"),
        api_url="https://email.{region}.amazonaws.com",
    ),
    "sendgrid": Preset(
        max_message_size=30_000_000,
        messages_per_connection=5000,
        token_header=TokenHeader("X-SMTPAPI", "json", ("unique_args",)),
        api_url="https://api.sendgrid.com",
    ),
    "postmark": Preset(
        max_message_size=10_000_000,
        token_header=TokenHeader(f"X-PM-Metadata-{TOKEN_FIELD}"),
        api_url="https://api.postmarkapp.com",
    ),
    "mailgun": Preset(
        max_message_size=25_000_000,
        token_header=TokenHeader("X-Mailgun-Variables", "json"),
        api_url="https://api.mailgun.net",
    ),
    "resend": Preset(
        connections=2,
        rate_per_second=2,
        max_message_size=40_000_000,
        idempotency=timedelta(hours=24),
        token_header=TokenHeader("Resend-Idempotency-Key"),
        api_url="https://api.resend.com",
    ),
    "gmail": Preset(
        connections=3, max_message_size=35_000_000, messages_per_connection=100, api_url="https://gmail.googleapis.com"
    ),
    "microsoft365": Preset(
        connections=3,
        rate_per_second=0.5,
        max_message_size=35_000_000,
        api_url="https://graph.microsoft.com",
        # A request may have 4 MB, and the message is base64-encoded in it.
        api_max_message_size=3_000_000,
    ),
    "postfix": Preset(max_message_size=10_240_000),
}
