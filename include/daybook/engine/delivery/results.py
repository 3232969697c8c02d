"""Maps each outcome to the delivery's next state."""

import random
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

from daybook.channels.outcomes import Accepted, Deferred, Outage, Refused, Unknown
from daybook.ledger.claim_queries import RELAY, SOURCE, ClaimedDelivery, DeliveryResult, RefusalScope, Service
from daybook.reports.model import CheckFailed, InvalidTypeError, NotReady, ReportError, ReportRejected, ReportSkipped
from daybook.settings import Delivery

_MAX_BACKOFF = timedelta(hours=4)
# The delay for an invalid type doubles with each claim up to this one: to 8 times `first_retry`.
_INVALID_TYPE_BACKOFF_STEPS = 4


@dataclass(frozen=True, slots=True)
class Released:
    """The claim is released, and the delivery keeps its position in the queue."""


@dataclass(frozen=True, slots=True)
class Unapproved:
    """The content is stored and is not approved. The next claim holds the delivery, or skips it if it is rejected."""


@dataclass(frozen=True, slots=True)
class UnknownInOutage:
    """A destination whose breaker is open did not respond. It takes a repeat without harm."""

    reply: str


@dataclass(frozen=True, slots=True)
class Redirected:
    """`redirect_to` is set, so the destination gets nothing."""

    reason: str


@dataclass(frozen=True, slots=True)
class SourceOutage:
    reason: str
    service: Service = SOURCE


@dataclass(frozen=True, slots=True)
class SenderOutage:
    reason: str
    service: Service


@dataclass(frozen=True, slots=True)
class Postponed:
    """`service` is out or busy, so nothing was tried. The delivery rejoins the queue after `delay` seconds."""

    service: Service
    reason: str
    delay: float = 0.0
    is_outage: bool = False


@dataclass(frozen=True, slots=True)
class SuspectedOutage:
    """The reply's wording names a general cause, and no other delivery confirms that yet."""

    outage: Outage


type Outcome = (
    Accepted
    | Refused
    | Deferred
    | Outage
    | SuspectedOutage
    | Unknown
    | UnknownInOutage
    | Released
    | Redirected
    | Unapproved
    | SourceOutage
    | SenderOutage
    | Postponed
    | ReportError
)


def get_outcomes_by_scope(refusal: Refused | Deferred | Outage) -> dict[RefusalScope, Outcome]:
    if isinstance(refusal, Outage):
        suspected = SuspectedOutage(refusal)
        return {"service": refusal, "recipient": refusal.if_isolated or suspected, "unknown": suspected}
    retry_after = refusal.retry_after if isinstance(refusal, Deferred) else None
    return {"service": Outage(refusal.reply, retry_after), "recipient": refusal, "unknown": refusal}


def build_result(
    outcome: Outcome, delivery: ClaimedDelivery, settings: Delivery, idempotent: bool, service: Service = RELAY
) -> DeliveryResult:
    create_result, attempts = partial(DeliveryResult, delivery.id, delivery.fence), delivery.attempts + 1
    name = service.replace(":", " ", 1)

    def build_retry(cause: str, reason: str, retry_after: timedelta | None = None, **fields: Any) -> DeliveryResult:
        if attempts >= settings.attempts:
            return create_result("failed", attempts, cause, f"Gave up after {attempts} attempts. {reason}", **fields)
        delay = max(compute_backoff(settings.first_retry, attempts), retry_after.total_seconds() if retry_after else 0)
        return create_result("retrying", attempts, cause, reason, delay, **fields)

    def build_wait(cause: str, reason: str, retry_after: timedelta | None = None, **fields: Any) -> DeliveryResult:
        delay = (retry_after or settings.first_retry).total_seconds()
        return create_result("retrying", delivery.attempts, cause, reason, delay, **fields)

    match outcome:
        case Accepted(reply, relay_id):
            return create_result("sent", attempts, reply=reply, relay_id=relay_id)
        case Released():
            return create_result("queued", delivery.attempts)
        case Refused(reply):
            return create_result("failed", attempts, "refused", f"The {name} refused it: {reply}", reply=reply)
        case Deferred(reply, retry_after):
            return build_retry("deferred", f"The {name} asked to try later: {reply}", retry_after, reply=reply)
        case Outage(reply, retry_after, is_throttled):
            return build_wait("throttled" if is_throttled else "outage", f"The {name} is out: {reply}", retry_after)
        case SuspectedOutage(Outage(reply, retry_after, is_throttled)):
            cause = "throttled" if is_throttled else "outage"
            return build_wait(cause, f"The {name} refused it for now: {reply}", retry_after, reply=reply)
        case Unknown(reply) if idempotent:
            return build_retry("unanswered", reply, in_doubt=True)
        case Unknown(reply):
            return create_result("review", attempts, "unanswered", reply)
        case UnknownInOutage(reply):
            return build_wait("outage", f"The {name} is out: {reply}", in_doubt=True)
        case Redirected(reason):
            return create_result("skipped", delivery.attempts, "redirected", reason)
        case Postponed(service, reason, delay, is_outage):
            return create_result(
                "queued", delivery.attempts, "outage" if is_outage else None, reason, delay, blocked_by=service
            )
        case SourceOutage(reason, service) | SenderOutage(reason, service):
            return build_wait("outage", reason, blocked_by=service)
        case Unapproved():
            return create_result("queued", delivery.attempts, "approval", "It awaits approval.")
        case ReportSkipped():
            return create_result("skipped", delivery.attempts, outcome.cause, str(outcome))
        case CheckFailed():
            return build_wait("check_failed", str(outcome))
        case NotReady():
            return build_wait("not_ready", str(outcome), outcome.retry_after)
        case InvalidTypeError():
            delay = compute_backoff(settings.first_retry, min(delivery.fence, _INVALID_TYPE_BACKOFF_STEPS))
            return build_wait("error", str(outcome), timedelta(seconds=delay))
        case ReportRejected():
            return create_result("failed", attempts, "rejected", str(outcome))
        case ReportError():
            return build_retry("error", str(outcome))


def compute_backoff(first_retry: timedelta, attempts: int) -> float:
    """Return the delay in seconds. It doubles with each attempt, and has up to 25% of jitter."""
    delay_seconds = first_retry.total_seconds() * 2.0 ** min(attempts - 1, 40)
    return min(delay_seconds, max(first_retry, _MAX_BACKOFF).total_seconds()) * random.uniform(1, 1.25)
