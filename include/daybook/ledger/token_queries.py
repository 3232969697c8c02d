"""API tokens, of which only a digest is kept, and their rate limits."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from daybook.ledger.ledger_connection import Ledger
from daybook.ledger.statements import Statements

SQL = Statements("token")

type TokenScope = Literal["trigger", "events", "metrics", "watermarks", "approvals"]


@dataclass(frozen=True)
class TokenIdentity:
    id: int
    name: str
    scope: TokenScope


@dataclass(frozen=True)
class Token(TokenIdentity):
    created_at: datetime
    created_by: str
    used_at: datetime | None
    revoked_at: datetime | None
    revoked_by: str | None
    subscribe_url: str | None


def create_token(ledger: Ledger, name: str, scope: str, digest: bytes, actor: str) -> int:
    return int(ledger.fetch_value(SQL.create_token, {"name": name, "scope": scope, "digest": digest, "actor": actor}))


def list_tokens(ledger: Ledger) -> list[Token]:
    return ledger.fetch_records(Token, SQL.list_tokens)


def revoke_token(ledger: Ledger, token_id: int, actor: str) -> None:
    ledger.execute_statement(SQL.revoke_token, {"id": token_id, "actor": actor})


def find_token(ledger: Ledger, digest: bytes) -> TokenIdentity | None:
    return ledger.fetch_record(TokenIdentity, SQL.find_token, {"digest": digest})


def consume_rate_limit(ledger: Ledger, token_id: int, per_minute: int) -> timedelta | None:
    """Count one request. If the rate limit is exceeded, return the delay until the next one is allowed."""
    params = {"id": token_id, "request_interval": timedelta(minutes=1) // per_minute}
    is_allowed = ledger.execute_statement(SQL.consume_rate_limit, params)
    return None if is_allowed else ledger.fetch_value(SQL.get_retry_delay, params)


def store_subscribe_url(ledger: Ledger, token_id: int, url: str) -> None:
    ledger.execute_statement(SQL.store_subscribe_url, {"id": token_id, "url": url})
