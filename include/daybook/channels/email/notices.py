"""Sends a short text to an operator, outside the ledger."""

import secrets
from html import escape

from daybook.channels.email.composer import Composer
from daybook.channels.email.relay_accounts import RelayAccount, get_relay_accounts
from daybook.channels.outcomes import Accepted, Outage, Outcome, sanitize_reply
from daybook.channels.transport import send_once
from daybook.config.connections import Connections
from daybook.core.addresses import Address
from daybook.core.content import Content
from daybook.core.errors import DaybookError
from daybook.settings import Settings


def send_notice(settings: Settings, connections: Connections, to: Address, subject: str, text: str) -> str | None:
    """Return None if a relay accepted it, else the reply. The fallback relay is tried during an outage of the first."""
    content = Content(subject, text, f'<pre style="white-space: pre-wrap">{escape(text)}</pre>')
    for account in get_relay_accounts(settings).values():
        outcome = _send_content(account, connections, to, content)
        if not isinstance(outcome, Outage):
            break
    return None if isinstance(outcome, Accepted) else outcome.reply


def _send_content(account: RelayAccount, connections: Connections, to: Address, content: Content) -> Outcome:
    """A missing or invalid Connection is an outage of its own relay."""
    try:
        relay = account.get_relay(connections)
    except DaybookError as error:
        return Outage(sanitize_reply(str(error)))
    composer = Composer(account.settings)
    message = composer.build_message(composer.build_body(content), to, secrets.token_hex(16))
    return send_once(relay, account.settings.delivery.timeout, message)
