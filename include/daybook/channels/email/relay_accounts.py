"""The relay and the fallback relay, each with its Connection and its own limits."""

from contextlib import suppress
from typing import NamedTuple

from daybook.config.connections import SMTP, Connections, Relay
from daybook.config.relay_presets import PRESETS
from daybook.core.errors import DaybookError
from daybook.settings import Settings


class RelayAccount(NamedTuple):
    """`relay` and `delivery` in `settings` are those of this relay."""

    conn_id: str
    settings: Settings

    def get_relay(self, connections: Connections) -> Relay:
        return connections.get_relay(self.settings.relay, self.conn_id)

    def resolve_settings(self, connections: Connections) -> Settings:
        """Lower `delivery.max_message_size` if the relay is an HTTP API that takes less than its SMTP server."""
        settings = self.settings
        limit = PRESETS[settings.relay].api_max_message_size if settings.relay else None
        # An invalid Connection is reported by whatever sends through it.
        with suppress(DaybookError):
            if limit and limit < settings.delivery.max_message_size and self.get_relay(connections).api:
                delivery = settings.delivery.model_copy(update={"max_message_size": limit})
                return settings.model_copy(update={"delivery": delivery})
        return settings


def get_relay_accounts(settings: Settings) -> dict[str, RelayAccount]:
    """The keys are the values of `delivery.relay` in the ledger. The first relay comes first."""
    accounts = {"relay": RelayAccount(SMTP, settings)}
    if fallback := settings.fallback_relay:
        accounts["fallback_relay"] = RelayAccount(fallback.connection, settings.get_fallback_settings())
    return accounts
