"""What differs between the channels of the delivery loop: how a transport is opened, and how a message is built."""

from dataclasses import replace
from typing import Any, Protocol

from daybook.channels.destinations.message import DestinationMessage
from daybook.channels.email import unsubscribe_links
from daybook.channels.email.composer import Composer, Message
from daybook.channels.email.headers import encode_address
from daybook.channels.email.relay_accounts import get_relay_accounts
from daybook.channels.outcomes import Outage, sanitize_reply
from daybook.channels.transport import Transport, open_transport
from daybook.config.connections import Connections, Relay
from daybook.config.relay_presets import PRESETS, Preset
from daybook.core.addresses import Address
from daybook.core.errors import DaybookError
from daybook.engine.delivery.guarded_transport import open_guarded_transport
from daybook.engine.delivery.recorder import Recorder
from daybook.engine.delivery.tracker import DeliveryTask
from daybook.ledger.claim_queries import FALLBACK_RELAY, ClaimedDelivery, Lease, Service, StoredMessage
from daybook.reports.model import NotReady, ReportRejected
from daybook.settings import Settings

# The fraction of an idempotency key's lifetime that is relied on. The rest allows for a slow send.
_KEY_LIFETIME_FRACTION = 0.9


class ChannelAdapter(Protocol):
    """Create it in the main thread, which alone can look up Connections. It is then thread-safe.

    `is_idempotent` means that an unknown outcome may be retried. `skip_reason` is set if nothing may be sent.
    """

    is_idempotent: bool
    skip_reason: str | None

    def open_transport(self) -> Transport[Any] | Outage: ...

    def can_send_stored_message(self, delivery: ClaimedDelivery) -> bool:
        """Return whether `delivery.stored_message` is valid under the current settings."""

    def build_message(self, task: DeliveryTask) -> Any:
        """Return the input of the transport, or raise ReportError."""


class RelayAdapter:
    """`secret` signs the links in a message. An invalid Connection is an outage of this relay alone."""

    skip_reason: str | None = None

    def __init__(
        self, service: Service, settings: Settings, connections: Connections, recorder: Recorder, secret: str
    ) -> None:
        account = get_relay_accounts(settings)[service]
        settings = account.resolve_settings(connections)
        self._is_fallback = service == FALLBACK_RELAY
        self._preset = PRESETS[settings.relay] if settings.relay else Preset()
        self.is_idempotent = self._preset.idempotency is not None
        self._settings = settings
        self._composer = Composer(settings)
        self._recorder = recorder
        self._secret = secret
        self._relay: Relay | Outage
        try:
            self._relay = account.get_relay(connections)
        except DaybookError as error:
            self._relay = Outage(sanitize_reply(str(error)))

    def open_transport(self) -> Transport | Outage:
        if isinstance(self._relay, Outage):
            return self._relay
        return open_transport(self._relay, self._settings.delivery.timeout, self._preset.messages_per_connection)

    def can_send_stored_message(self, delivery: ClaimedDelivery) -> bool:
        """It was addressed when it was stored, and `redirect_to` may have changed since."""
        stored, redirect_to = delivery.stored_message, self._settings.redirect_to
        recipient = encode_address(redirect_to.email if redirect_to else delivery.email)
        return self.is_idempotent and stored is not None and stored.recipient == recipient

    def build_message(self, task: DeliveryTask) -> Message:
        claim, delivery = task.claim, task.delivery
        if stored := delivery.stored_message:
            return Message(stored.sender, stored.recipient, stored.message, b"")
        body, data_hash = claim.body, claim.data_hash
        assert body is not None
        if delivery.corrected:
            body = replace(body, subject=f"[Corrected] {body.subject}")
        # The reader of redirected mail must not be able to unsubscribe the real recipient.
        url = None if self._settings.redirect_to else self._settings.public_url
        message = self._composer.build_message(
            body,
            Address(delivery.name, delivery.email),
            delivery.id,
            unsubscribe_links.build_link(url, self._secret, delivery.id) if url else None,
            locale=delivery.locale or claim.report.locale,
            sender=claim.sender,
            reply_to=claim.reply_to,
            idempotency_key=delivery.idempotency_key,
            secret=self._secret,
        )
        if self._is_fallback:
            self._check_size(message)
        if lifetime := self._preset.idempotency:
            ttl, digest = lifetime * _KEY_LIFETIME_FRACTION, body.digest
            copy = StoredMessage(message.sender, message.recipient, message.head + message.body)

            def store_copy(lease: Lease) -> None:
                # A superseded render is never sent, so no later try may find it.
                if not (claim.content_write and claim.content_write.is_superseded):
                    lease.store_message(delivery, copy, ttl, claim.variant, digest, data_hash)

            self._recorder.submit_call(store_copy)
        return message

    def _check_size(self, message: Message) -> None:
        """The body was built for the first relay's limit. A refusal would fail a message that the first relay takes."""
        size, limit = len(message.head) + len(message.body), self._settings.delivery.max_message_size
        if size > limit:
            raise NotReady(
                f"It waits for the first relay: its {size:,} bytes are over the limit of fallback_relay ({limit:,})."
            )


class DestinationAdapter:
    def __init__(self, name: str, settings: Settings, connections: Connections) -> None:
        from daybook.channels.destinations.destination import REDIRECTED_REASON, resolve_destination

        self._destination = resolve_destination(name, settings, connections)
        self.is_idempotent = self._destination.is_idempotent
        self.skip_reason = REDIRECTED_REASON if self._destination.is_redirected else None

    def open_transport(self) -> Transport[DestinationMessage] | Outage:
        return open_guarded_transport(self._destination.open_transport)

    def can_send_stored_message(self, delivery: ClaimedDelivery) -> bool:
        return False

    def build_message(self, task: DeliveryTask) -> DestinationMessage:
        claim, delivery = task.claim, task.delivery
        report, request, content, body = claim.report, claim.request, claim.content, claim.body
        assert request is not None
        assert content is not None
        assert body is not None
        hashes = body.digest.hex(), claim.data_hash.hex() if claim.data_hash else None
        if delivery.in_doubt and hashes != (delivery.last_content_hash, delivery.last_data_hash):
            raise ReportRejected("The report's content has changed since, so it cannot be repeated.")
        return DestinationMessage(
            delivery.idempotency_key, report.report_type, report.revision, request, content, delivery.corrected
        )
