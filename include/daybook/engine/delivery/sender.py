"""Sends the messages of a channel, with one thread for each connection."""

import threading
import time
from dataclasses import dataclass, field
from typing import Any

from daybook.channels.outcomes import Accepted, Deferred, Dropped, Outage, Outcome, Refused, Unknown
from daybook.channels.transport import Transport
from daybook.engine.delivery.channel import Channel
from daybook.engine.delivery.recorder import Recorder, SendAuthorization
from daybook.engine.delivery.results import Postponed, Released, SenderOutage, UnknownInOutage, get_outcomes_by_scope
from daybook.engine.delivery.tracker import DeliveryTask, DeliveryTracker
from daybook.ledger.claim_queries import FALLBACK_RELAY, RELAYS, RefusalScope, SendStart
from daybook.reports.model import ReportError

# TTL of a send authorization or rate-limit slot. A new one rechecks pauses and `rate_per_second`.
_AUTHORIZATION_TTL_SECONDS = 0.25
# The longest wait for a rate-limit slot with the connection open. A longer wait closes it.
_MAX_RATE_WAIT_SECONDS = 20.0
# During this delay, another worker's success can reset the breaker's failure count.
_RECONNECT_DELAY_SECONDS = 0.2


@dataclass
class SenderContext:
    """State shared by a worker's senders."""

    tracker: DeliveryTracker
    recorder: Recorder
    has_fallback: bool
    closing: threading.Event = field(default_factory=threading.Event)
    failure: BaseException | None = None


@dataclass(slots=True)
class _PendingMessage:
    task: DeliveryTask
    message: Any
    send_at: float = 0.0
    authorization: SendAuthorization | None = None
    created_at: float = field(default_factory=time.monotonic)


class Sender(threading.Thread):
    """At most two of its deliveries are `sending`: it requests a third only after it has submitted a result."""

    def __init__(self, context: SenderContext, channel: Channel, index: int) -> None:
        super().__init__(name=f"daybook-sender-{index}", daemon=True)
        self._context = context
        self._channel = channel
        self._is_relay = channel.service in RELAYS
        self._index = index
        self._rate = channel.limits.rate_per_second
        self._half_lease_seconds = channel.limits.lease.total_seconds() / 2
        self._transport: Transport[Any] | None = None
        self._was_denied = False
        self._commit_seconds = self._response_seconds = 0.0

    def run(self) -> None:
        try:
            while task := self._channel.outbox.take_task(self._index):
                pending = self._prepare_message(task)
                while pending:
                    pending = self._send_message(pending)
        except BaseException as error:
            self._context.failure = error
        finally:
            self._close_connection()

    def _send_message(self, pending: _PendingMessage) -> _PendingMessage | None:
        """Return the message to send next, which is `pending` again if it needs a new connection."""
        context, task = self._context, pending.task
        # A denial after `prepare_message` costs the connection, and denials are consecutive, as after a pause.
        sender_breaker, is_out = task.sender_breaker, self._channel.service in context.recorder.outages
        is_cancelled = task.is_finished or is_out or (sender_breaker and sender_breaker.is_open)
        if is_cancelled or (self._was_denied and not self._request_authorization(pending).wait_for_result()):
            self._release_task(task)
            return None
        if not (transport := self._ensure_connection(task)):
            return None
        if refusal := transport.prepare_message(pending.message):
            return None if self._handle_outcome(pending, refusal, None) else pending
        if self._rate and self._get_rate_delay(pending, self._rate) > _MAX_RATE_WAIT_SECONDS:
            self._close_connection()
            context.closing.wait(self._get_rate_delay(pending, self._rate) - _MAX_RATE_WAIT_SECONDS / 2)
            return pending

        next_pending = self._prepare_message(self._channel.outbox.take_extra_task(self._index))
        # If commits are slower than the relay's responses, one commit authorizes this message and the next.
        should_batch = self._response_seconds < self._commit_seconds
        if next_pending and should_batch and not pending.authorization and not self._rate:
            next_pending.authorization = self._request_authorization(next_pending, is_urgent=False)
        self._was_denied = not self._wait_for_authorization(pending)
        if self._was_denied or not context.tracker.mark_in_flight(task):
            self._release_task(task)
            return next_pending

        started_at = time.monotonic()
        transport.send_message(pending.message, next_pending.message if next_pending else None)
        if next_pending and not should_batch and not self._rate:
            # The next message's commit runs concurrently with the relay's response.
            next_pending.authorization = self._request_authorization(next_pending)
        outcome = transport.read_outcome()
        self._response_seconds = time.monotonic() - started_at
        if self._handle_outcome(pending, outcome, round(self._response_seconds * 1000, 2)):
            return next_pending
        if next_pending:
            context.tracker.record_outcome(next_pending.task, Released())
        return pending

    def _handle_outcome(self, pending: _PendingMessage, outcome: Outcome, send_ms: float | None) -> bool:
        """Update the breaker and record `outcome`. Return False if `pending` must be sent again instead."""
        task, tracker, breaker = pending.task, self._context.tracker, self._channel.breaker
        if isinstance(outcome, Dropped):
            task.is_in_flight = False
            return False
        sender_breaker = task.sender_breaker
        if isinstance(outcome, Accepted):
            breaker.record_success(pending.created_at)
            if sender_breaker:
                sender_breaker.record_success(pending.created_at)
        elif isinstance(outcome, Unknown):
            if breaker.record_failure(outcome.reply) and task.is_idempotent and not self._is_relay:
                tracker.record_outcome(task, UnknownInOutage(outcome.reply), send_ms)
                return True
        else:
            self._record_refusal(pending, outcome, send_ms)
            return True
        tracker.record_outcome(task, outcome, send_ms)
        return True

    def _record_refusal(
        self, pending: _PendingMessage, refusal: Refused | Deferred | Outage, send_ms: float | None
    ) -> None:
        """Count `refusal` against the sender address if it has a breaker and may be the cause, else the channel."""
        task, tracker, breaker = pending.task, self._context.tracker, self._channel.breaker
        outcomes = get_outcomes_by_scope(refusal)
        if isinstance(refusal, Outage):
            task.is_in_doubt = refusal.is_ambiguous
            if self._channel.service == FALLBACK_RELAY:
                # The cause is in the fallback's account, such as an unverified sender. The first relay may accept it.
                outcomes["recipient"] = outcomes["unknown"]
        if isinstance(outage := outcomes["service"], Outage):
            outcomes["service"] = self._get_outage_outcome(task, outage)
        if task.sender_breaker and (not isinstance(refusal, Outage) or refusal.is_about_sender):
            breaker.record_response()
            breaker = task.sender_breaker
            outcomes["service"] = SenderOutage(
                f"The sender {pending.message.sender} is out: {refusal.reply}", breaker.service
            )
        scope: RefusalScope
        if refusal.signature:
            # The ledger decides whether the refusal applies to the recipient or to the service, and records the result.
            results = {scope: tracker.build_result(task, outcomes[scope], send_ms) for scope in outcomes}
            tracker.store_content(task.claim)
            scope = breaker.record_refusal(refusal.signature, refusal.reply, results)
        elif isinstance(refusal, Outage):
            breaker.record_failure(refusal.reply, refusal.retry_after)
            scope = "service"
        else:
            breaker.record_response()
            scope = "recipient"
        tracker.record_outcome(task, outcomes[scope], send_ms)

    def _get_outage_outcome(self, task: DeliveryTask, outage: Outage) -> Outage | Postponed:
        """With two relays, an e-mail that was not sent rejoins the queue at once, and the breakers pick its relay."""
        service = self._channel.service
        if self._is_relay and self._context.has_fallback and not task.delivery.in_doubt:
            return Postponed(service, f"The {service} is out: {outage.reply}", is_outage=True)
        return outage

    def _wait_for_authorization(self, pending: _PendingMessage) -> bool:
        """Wait for an authorization within its TTL, under a lease that cannot have expired. Return False if denied."""
        while True:
            if self._rate:
                self._context.closing.wait(self._get_rate_delay(pending, self._rate))
            authorization, pending.authorization = pending.authorization or self._request_authorization(pending), None
            if not authorization.wait_for_result():
                return False
            now = time.monotonic()
            is_on_schedule = not self._rate or now < pending.send_at + _AUTHORIZATION_TTL_SECONDS + self._commit_seconds
            self._commit_seconds = authorization.resolved_at - authorization.requested_at
            is_lease_live = now < authorization.requested_at + self._half_lease_seconds
            if is_on_schedule and is_lease_live and now < authorization.resolved_at + _AUTHORIZATION_TTL_SECONDS:
                return True

    def _request_authorization(self, pending: _PendingMessage, is_urgent: bool = True) -> SendAuthorization:
        task, claim = pending.task, pending.task.claim
        body, data_hash = claim.body, claim.data_hash
        start = SendStart(
            task.delivery.id,
            task.delivery.fence,
            body.digest.hex() if body else None,
            claim.variant or None,
            data_hash.hex() if data_hash else None,
            self._channel.service,
            is_repeatable=task.is_idempotent and not self._is_relay,
        )
        return self._context.recorder.request_authorization(start, is_urgent, claim.content_write)

    def _prepare_message(self, task: DeliveryTask | None) -> _PendingMessage | None:
        if task is None or task.is_finished:
            return None
        try:
            return _PendingMessage(task, self._channel.adapter.build_message(task))
        except ReportError as error:
            self._context.tracker.record_outcome(task, error)
        except Exception as error:
            reason = f"Composing the message for delivery {task.delivery.id} raised {type(error).__name__}."
            self._context.tracker.record_outcome(task, ReportError(reason))
        return None

    def _get_rate_delay(self, pending: _PendingMessage, rate: float) -> float:
        """Return the seconds until `pending.send_at`. Reserve a new rate-limit slot if that has expired."""
        if time.monotonic() >= pending.send_at + _AUTHORIZATION_TTL_SECONDS:
            service = self._channel.service
            delay = self._context.recorder.submit_call(lambda lease: lease.reserve_send_slot(service, rate)).result()
            pending.send_at = time.monotonic() + delay
        return pending.send_at - time.monotonic()

    def _ensure_connection(self, task: DeliveryTask) -> Transport[Any] | None:
        """Return a usable transport, or None after recording an outcome for `task`."""
        context, channel = self._context, self._channel
        if self._transport and self._transport.is_usable:
            return self._transport
        self._close_connection()
        # Connect serially until one succeeds, so that a wrong password is not tried on every connection at once.
        with channel.first_connection_lock:
            if not channel.transports:
                if channel.service in context.recorder.outages or context.closing.is_set():
                    context.tracker.record_outcome(task, Released())
                elif outage := self._open_connection():
                    channel.breaker.record_failure(outage.reply, outage.retry_after)
                    context.tracker.record_outcome(task, self._get_outage_outcome(task, outage))
                    context.closing.wait(_RECONNECT_DELAY_SECONDS)
                return self._transport
        if self._open_connection():
            # The server is at its connection limit, so this sender waits for `first_retry` while the others continue.
            context.tracker.record_outcome(task, Released())
            retry_at = time.monotonic() + channel.limits.first_retry.total_seconds()
            while not context.closing.wait(_RECONNECT_DELAY_SECONDS):
                if not channel.transports or time.monotonic() >= retry_at:
                    break
        return self._transport

    def _open_connection(self) -> Outage | None:
        channel = self._channel
        transport = channel.adapter.open_transport()
        if isinstance(transport, Outage):
            return transport
        self._transport = transport
        channel.transports.add(transport)
        self._context.recorder.connection_counts[channel.service] = len(channel.transports)
        return None

    def _release_task(self, task: DeliveryTask) -> None:
        """The message may be prepared already, and only closing the transport aborts that."""
        self._context.tracker.record_outcome(task, Released())
        self._close_connection()

    def _close_connection(self) -> None:
        if transport := self._transport:
            self._transport = None
            self._channel.transports.discard(transport)
            self._context.recorder.connection_counts[self._channel.service] = len(self._channel.transports)
            transport.close_connection()
