"""The transitions that workers make: lease, claim, start, record, reclaim."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import Any, Literal, NamedTuple
from uuid import UUID

import msgspec

from daybook.core.destinations import build_destination_address
from daybook.core.filters import ReportFilter
from daybook.core.keys import Key
from daybook.ledger.ledger_connection import Ledger
from daybook.ledger.statements import Statements
from daybook.settings import Delivery, Settings

SQL = Statements("claim")
_BREAKER_FAILURE_THRESHOLD = 3
# The most deliveries that a worker holds, apart from batches for `:tenant_ids` and the recipients of one report.
MAX_CLAIMED_DELIVERIES = 400

type Service = str
type RefusalScope = Literal["service", "recipient", "unknown"]

RELAY: Service = "relay"
FALLBACK_RELAY: Service = "fallback_relay"
RELAYS = frozenset({RELAY, FALLBACK_RELAY})
SOURCE: Service = "source"


class Scope(NamedTuple):
    """The automatic and the explicit deliveries that a worker claims. None excludes that kind."""

    automatic: ReportFilter | None = ReportFilter()
    explicit: ReportFilter | None = ReportFilter()


class StoredMessage(msgspec.Struct, array_like=True):
    sender: str
    recipient: str
    message: bytes


class ClaimedDelivery(msgspec.Struct, array_like=True):
    """`locale` and `columns` are the recipient's own. `service` is the channel that it is to be sent to.

    `last_variant` and `last_relay` are those of `stored_message`. The other `last_` fields are set only if `in_doubt`.
    """

    id: str
    fence: int
    attempts: int
    email: str
    name: str
    corrected: bool
    in_doubt: bool
    stored_message: StoredMessage | None
    locale: str | None = None
    columns: dict[str, Any] | None = None
    last_variant: str | None = None
    service: Service = RELAY
    last_relay: Service = RELAY
    last_content_hash: str | None = None
    last_data_hash: str | None = None
    requeue_count: int = 0
    original_hash: str | None = None

    @property
    def idempotency_key(self) -> str:
        """It is the same on every retry, and changes when an operator queues the delivery again."""
        return f"{self.id}-{self.requeue_count}" if self.requeue_count else self.id


class ClaimedReport(msgspec.Struct, array_like=True):
    """The claimed deliveries of one revision. `is_partial` means that it has other unfinished deliveries.

    `recipients_source` is the type's `recipients` at the last sync.
    """

    tenant_id: str
    report_date: date
    report_type: str
    first_date: date
    window_start: datetime
    window_end: datetime
    timezone: str
    name: str
    locale: str
    columns: dict[str, Any]
    deliveries: list[ClaimedDelivery]
    revision: int
    stored_variants: frozenset[str]
    is_partial: bool
    recipients_source: str | None
    requires_approval: bool = False

    @property
    def key(self) -> Key:
        return Key(self.tenant_id, self.report_date, self.report_type)


class VariantContent(NamedTuple):
    """The encoded content of one variant of a revision."""

    report: ClaimedReport
    variant: str
    data: bytes

    @property
    def key(self) -> tuple[date, str, str, int, str]:
        report = self.report
        return report.report_date, report.tenant_id, report.report_type, report.revision, self.variant


class ClaimBatch(msgspec.Struct):
    """`has_more` means that another claim may return work. `is_isolated` means that nothing may be claimed beside it.

    `blocked_count` counts the deliveries that `daybook.obstacle` paused, skipped or expired instead. `service` is the
    channel whose queue was served, and `due_services` are all that have work. `outages` stopped the other work.
    """

    reports: list[ClaimedReport] = []
    has_more: bool = msgspec.field(default=False, name="more")
    is_isolated: bool = msgspec.field(default=False, name="alone")
    blocked_count: int = msgspec.field(default=0, name="set_aside")
    service: Service | None = None
    due_services: frozenset[Service] = frozenset()
    outages: list[str] = []
    has_open_breakers: bool = False


class Capacity(msgspec.Struct):
    """What a worker can take for one channel.

    `batch_size` counts the deliveries from the channel's own queue. `sibling_limit` counts the reports from another
    channel's queue whose deliveries to this one come with them.
    """

    batch_size: int
    sibling_limit: int
    may_probe: bool
    may_isolate: bool


class OpenBreaker(NamedTuple):
    """`delay` is the seconds until the next probe. If it is 0, `is_probe` says whether this worker may make it."""

    service: Service
    reason: str
    delay: float
    is_probe: bool


class SendStart(msgspec.Struct):
    """`is_repeatable` means that the destination takes a repeat of the same content without harm."""

    id: str
    fence: int
    hash: str | None
    variant: str | None = None
    data_hash: str | None = None
    service: Service = RELAY
    is_repeatable: bool = False


class DeliveryResult(msgspec.Struct):
    """`delay` is in seconds. Without one the delivery keeps its position in the queue."""

    id: str
    fence: int
    state: Literal["queued", "retrying", "sent", "failed", "review", "skipped"]
    attempts: int
    cause: str | None = None
    reason: str | None = None
    delay: float | None = None
    in_doubt: bool = False
    reply: str | None = None
    relay_id: str | None = None
    render_ms: float | None = None
    send_ms: float | None = None
    blocked_by: Service | None = None


class Slots(NamedTuple):
    """`connections` are to the relay, and `other_connections` to the other channels."""

    connections: int
    queries: int
    other_connections: Mapping[Service, int] = {}

    def get_connection_count(self, service: Service) -> int:
        return self.connections if service == RELAY else self.other_connections.get(service, 0)


@dataclass(frozen=True)
class Demand:
    """The report types with due deliveries, in the worker's scope and in any, and the other workers that need slots."""

    own_types: Collection[str] = ()
    all_types: Collection[str] = ()
    peer_count: int = 0
    min_peer_slots: int | None = None


@dataclass(frozen=True)
class Lease:
    """One worker's view of the ledger, on one connection."""

    ledger: Ledger
    worker: UUID
    run: str
    settings: Settings

    @cached_property
    def channel_limits(self) -> dict[Service, Delivery]:
        return get_channel_limits(self.settings)

    def renew_lease(
        self, used_slots: Slots, needs_slots: bool, idle_services: Collection[Service] = ()
    ) -> tuple[Slots, dict[Service, str]]:
        """Return this worker's share of the limits, and the reason for each channel whose breaker is open.

        It gets no share of the channels in `idle_services`.
        """
        channels = self.channel_limits
        limits = {name: 0 if name in idle_services else channels[name].connections for name in channels}
        used_connections = {name: used_slots.get_connection_count(name) for name in channels}
        params = {
            "worker": self.worker,
            "run": self.run,
            "lease": self.settings.delivery.lease,
            "needs_slots": needs_slots,
            "limits": _encode_json(limits | {SOURCE: self.settings.source.queries}),
            "used_slots": _encode_json(used_connections | {SOURCE: used_slots.queries}),
        }
        [(shares, outages)] = self.ledger.fetch_rows(SQL.renew_lease, params)
        return Slots(shares.pop(RELAY), shares.pop(SOURCE), shares), outages or {}

    def claim_reports(
        self,
        scope: Scope,
        batch_size: int,
        is_idle: bool,
        *,
        capacities: Mapping[Service, Capacity] | None = None,
        excluded_types: Collection[str] = (),
        busy_services: Collection[Service] = (),
        only_type: str | None = None,
    ) -> ClaimBatch:
        """For a channel without an entry in `capacities`, `batch_size` and `is_idle` decide."""
        params = {
            "worker": self.worker,
            "batch_size": batch_size,
            "is_idle": is_idle,
            "capacities": _encode_json(capacities or {}),
            "excluded_types": list(excluded_types),
            "busy_services": list(busy_services),
            "only_type": only_type,
            "scope": encode_scope(scope),
            "first_retry": self.settings.delivery.first_retry,
        }
        return msgspec.json.decode(self.ledger.fetch_value(SQL.claim_reports, params), type=ClaimBatch)

    def check_breakers(self, services: Collection[Service]) -> dict[Service, OpenBreaker]:
        """Return the open breakers among `services`, and reserve the probes that are due."""
        params = {"worker": self.worker, "services": list(services), "first_retry": self.settings.delivery.first_retry}
        return {row[0]: OpenBreaker(*row) for row in self.ledger.fetch_rows(SQL.check_breakers, params)}

    def list_outages(self, scope: Scope) -> list[str]:
        """Return the reason of each open breaker other than a relay's that delays a delivery in `scope`."""
        return self.ledger.fetch_column(SQL.list_outages, {"scope": encode_scope(scope)})

    def record_results(
        self, results: Sequence[DeliveryResult], starts: Sequence[SendStart]
    ) -> tuple[list[SendStart], dict[Service, str]]:
        """Return which of `starts` may be sent, and the reason for each channel whose breaker is open."""
        params = {"worker": self.worker, "results": _encode_json(results), "starts": _encode_json(starts)}
        [(positions, outages)] = self.ledger.fetch_rows(
            SQL.record_results, params | {"channels": [*self.channel_limits]}
        )
        return [starts[int(position) - 1] for position in (positions or "").split()], outages or {}

    def store_message(
        self,
        delivery: ClaimedDelivery,
        stored_message: StoredMessage,
        lifetime: timedelta,
        variant: str = "",
        content_hash: bytes | None = None,
        data_hash: bytes | None = None,
    ) -> None:
        params = {"worker": self.worker, "id": delivery.id, "fence": delivery.fence, "lifetime": lifetime}
        params |= {"relay": delivery.service, "content_hash": content_hash, "data_hash": data_hash}
        params |= {"variant": variant or None} | msgspec.structs.asdict(stored_message)
        self.ledger.execute_statement(SQL.store_message, params)

    def store_content(self, report: ClaimedReport, data: bytes, variant: str = "") -> bytes | None:
        """Store `data` for the variant's other recipients. If content is stored already, return that instead."""
        is_inserted = self._insert_contents([VariantContent(report, variant, data)])
        return None if is_inserted else self.load_content(report, variant)

    def store_contents(self, contents: Sequence[VariantContent]) -> list[bool]:
        """Store each as `store_content` does, most in one commit. The result is False where other data came first."""
        inserted_keys, key_counts = self._insert_contents(contents), Counter(item.key for item in contents)
        return [
            (item.key in inserted_keys and key_counts[item.key] == 1)
            or self.store_content(item.report, item.data, item.variant) in (None, item.data)
            for item in contents
        ]

    def _insert_contents(self, contents: Sequence[VariantContent]) -> set[tuple[Any, ...]]:
        columns = map(list, zip(*(item.key for item in contents), strict=True))
        params: dict[str, Any] = dict(zip(("dates", "tenants", "types", "revisions", "variants"), columns, strict=True))
        params |= {"worker": self.worker, "data": [item.data for item in contents]}
        return set(self.ledger.fetch_rows(SQL.insert_contents, params))

    def load_content(self, report: ClaimedReport, variant: str = "") -> bytes | None:
        return next(iter(self.ledger.fetch_column(SQL.load_content, _get_content_params(report, variant))), None)

    def get_demand(self, scope: Scope) -> Demand:
        params = {"worker": self.worker, "scope": encode_scope(scope)}
        with self.ledger.begin_transaction():
            return self.ledger.fetch_records(Demand, SQL.get_demand, params)[0]

    def reserve_send_slot(self, service: Service, rate_per_second: float) -> float:
        """Reserve one send under the shared rate, and return the seconds until it."""
        interval = timedelta(seconds=1 / rate_per_second)
        # Half of the allowed burst is left for sends that start slightly after their slot.
        params = {"service": service, "interval": interval, "burst": timedelta(seconds=0.5)}
        return max(0.0, float(self.ledger.fetch_value(SQL.reserve_send_slot, params)))

    def count_failure(self, service: Service, reason: str, retry_after: timedelta | None) -> bool:
        """Return whether the breaker is open now."""
        params = {
            "name": service,
            "reason": reason,
            "retry_after": retry_after,
            "threshold": _BREAKER_FAILURE_THRESHOLD,
            "first_retry": self.settings.delivery.first_retry,
        }
        self.ledger.execute_statement(SQL.register_service, params)
        return bool(self.ledger.fetch_value(SQL.count_failure, params))

    def count_response(self, service: Service) -> None:
        """The service responded without accepting a message. This resets only the count of failed sessions."""
        self.ledger.execute_statement(SQL.count_response, {"name": service, "worker": self.worker})

    def count_success(self, service: Service, duration: timedelta) -> None:
        """The service accepted a message that began `duration` ago."""
        params = {"name": service, "worker": self.worker, "duration": duration}
        self.ledger.execute_statement(SQL.count_success, params)

    def record_refusal(
        self, service: Service, signature: str, reply: str, results: Mapping[RefusalScope, DeliveryResult]
    ) -> RefusalScope:
        """Record the result for the scope that the evidence shows. Return that scope."""
        params = {
            "worker": self.worker,
            "name": service,
            "signature": signature,
            "reply": reply,
            "results": _encode_json(results),
            "first_retry": self.settings.delivery.first_retry,
        }
        scope: RefusalScope = self.ledger.fetch_value(SQL.record_refusal, params)
        return scope

    def get_requeued_ids(self, failed_ids: Collection[str]) -> list[str]:
        """Return those of `failed_ids` that are no longer failed."""
        return self.ledger.fetch_column(SQL.get_requeued_ids, {"ids": list(failed_ids)})


def get_channel_limits(settings: Settings) -> dict[Service, Delivery]:
    """Return the limits of each configured channel."""
    limits = {RELAY: settings.delivery}
    if settings.fallback_relay:
        limits[FALLBACK_RELAY] = settings.get_fallback_settings().delivery
    return limits | {
        build_destination_address(name): settings.get_destination_delivery(name) for name in settings.destinations
    }


def count_due(ledger: Ledger, scope: Scope) -> int:
    with ledger.begin_transaction():
        return int(ledger.fetch_value(SQL.count_due, {"scope": encode_scope(scope)}))


def end_lease(ledger: Ledger, worker: UUID) -> None:
    """End the lease of `worker` now, so that its remaining claims can be reclaimed."""
    ledger.execute_statement(SQL.end_lease, {"worker": worker})


def reclaim_expired_leases(ledger: Ledger, settings: Settings) -> Counter[str]:
    """Reclaim the deliveries of workers whose lease has ended. Count those that become `review` or `failed`."""
    params = {
        "attempts": settings.delivery.attempts,
        "channel_attempts": _encode_json(
            {name: limits.attempts for name, limits in get_channel_limits(settings).items()}
        ),
        "first_retry": settings.delivery.first_retry,
        "max_isolated_count": MAX_CLAIMED_DELIVERIES,
    }
    with ledger.begin_transaction():
        return Counter(
            state for (state,) in ledger.fetch_rows(SQL.reclaim_expired_leases, params) if state != "retrying"
        )


def requeue_unblocked(ledger: Ledger) -> int:
    """Requeue the deliveries that a pause or an invalid tenant row no longer blocks."""
    with ledger.begin_transaction():
        return ledger.execute_statement(SQL.requeue_unblocked)


def expire_deliveries(ledger: Ledger) -> int:
    """Expire waiting deliveries past `catch_up`, and delete stored messages past their idempotency key's lifetime."""
    with ledger.begin_transaction():
        expired_count = ledger.execute_statement(SQL.expire_deliveries)
        ledger.execute_statement(SQL.delete_expired_messages)
    delete_unused_rows(ledger)
    ledger.execute_statement(SQL.delete_unused_breakers)
    return expired_count


def delete_unused_rows(ledger: Ledger) -> None:
    """Delete the stored content and the refusal evidence that no unfinished delivery needs."""
    with ledger.begin_transaction():
        ledger.execute_statement(SQL.delete_unused_content)
        ledger.execute_statement(SQL.delete_unused_refusals)


def _get_content_params(report: ClaimedReport, variant: str) -> dict[str, Any]:
    key_fields = "report_date", "tenant_id", "report_type", "revision"
    return {name: getattr(report, name) for name in key_fields} | {"variant": variant}


def encode_scope(scope: Scope) -> str | None:
    """Encode each filter with the fields of the SQL type `daybook.queue`."""
    return _encode_json([{"wanted": bool(queue), **msgspec.to_builtins(queue or ReportFilter())} for queue in scope])


def _encode_json(values: Collection[object]) -> str | None:
    return msgspec.json.encode(values).decode() if values else None
