"""Splits a claimed report into its variants, and resolves the source and the sender of each."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from daybook.channels.email.headers import encode_address
from daybook.config import connections
from daybook.core.addresses import Address
from daybook.core.destinations import get_destination
from daybook.engine.delivery.archiver import ARCHIVE
from daybook.engine.delivery.breaker import Breaker
from daybook.engine.delivery.channel import Channel
from daybook.engine.delivery.recorder import Recorder
from daybook.engine.delivery.results import Redirected
from daybook.engine.delivery.tracker import Claim, DeliveryTask, DeliveryTracker
from daybook.engine.report_builder import ReportBuilder, build_request
from daybook.ledger.claim_queries import FALLBACK_RELAY, RELAY, RELAYS, SOURCE, Service
from daybook.reports.model import NotReady, ReportError, ReportRejected, ReportRequest
from daybook.reports.variants import Variant

_UNREPEATABLE = ReportRejected("It cannot be repeated under the relay's idempotency key.")
_NOT_IDEMPOTENT = ReportRejected("The destination now has a type that cannot take a repeat.")


class Router:
    """For the worker's main thread.

    `default_sender` is None if no type sets `sender`. The relay's breaker then covers the only sender address too.
    """

    def __init__(
        self,
        tracker: DeliveryTracker,
        recorder: Recorder,
        channels: Mapping[Service, Channel],
        default_sender: str | None,
        has_archive: bool,
    ) -> None:
        self._tracker = tracker
        self._channels = channels
        self._has_archive = has_archive
        self._recorder = recorder
        self._default_sender = default_sender
        self._breakers: dict[Service, Breaker] = {}

    def screen_tasks(self, claim: Claim) -> None:
        """Record an outcome for each task that its channel cannot take."""
        for task in list(claim.tasks):
            service = task.delivery.service
            if not (channel := self._channels.get(service)):
                missing = NotReady(f"This worker's daybook.yaml has no destination {get_destination(service)}.")
                self._tracker.record_outcome(task, _UNREPEATABLE if service == FALLBACK_RELAY else missing)
            elif reason := channel.adapter.skip_reason:
                self._tracker.record_outcome(task, Redirected(reason))
            elif task.delivery.in_doubt and not channel.adapter.is_idempotent:
                self._tracker.record_outcome(task, _UNREPEATABLE if service in RELAYS else _NOT_IDEMPOTENT)

    def route_claim(self, claim: Claim, builder: ReportBuilder | ReportError) -> list[Claim]:
        """Return one claim for each variant and each stored message, or none after recording an error."""
        if isinstance(builder, ReportBuilder):
            try:
                return self._split_claim(claim, builder)
            except ReportError as error:
                builder = error.with_traceback(None)
        self._tracker.record_claim_outcome(claim, builder)
        return []

    def _split_claim(self, claim: Claim, builder: ReportBuilder) -> list[Claim]:
        report, report_type = claim.report, builder.report_type
        if report.recipients_source != report_type.definition.recipients:
            raise NotReady(f"`recipients` in reports/{report.report_type}/report.yaml differs from the last sync.")
        request = build_request(report.tenant_id, report.report_date, report, report.timezone, report)
        request = builder.apply_location(request)
        conn_id = builder.get_source_id(request)
        sender, reply_to = self._render_senders(claim, builder, request)
        source = SOURCE if conn_id == connections.SOURCE else f"{SOURCE}:{conn_id}"
        sender_email = sender.email if sender else self._default_sender

        claims = []
        for variant, tasks in self._group_tasks(claim, builder):
            part = self._tracker.split_claim(claim, tasks)
            part.request = builder.apply_variant(request, variant) if variant else request
            part.variant = variant.key if variant else ""
            part.sender, part.reply_to = sender, reply_to
            part.original_hash, stored_message = tasks[0].delivery.original_hash, tasks[0].delivery.stored_message
            for task in part.tasks:
                task.is_idempotent = self._channels[task.delivery.service].adapter.is_idempotent
            envelope_sender = stored_message.sender if stored_message and sender_email else sender_email
            if envelope_sender and RELAY in part.task_counts:
                part.sender_breaker = self._get_breaker(f"sender:{encode_address(envelope_sender).lower()}")
            if self._has_archive and not stored_message:
                part.archive_breaker = self._get_breaker(ARCHIVE)
            if conn_id and not stored_message and not part.has_stored_content and not part.original_hash:
                part.source_breaker, part.is_batched = self._get_breaker(source), report_type.is_batched
            claims.append(part)
        if len(report.deliveries) > 1 or claim.has_destinations:
            variant_counts = Counter(part.variant for part in claims for _ in part.tasks)
            for part in claims:
                # A destination's retry must have the content of its first try.
                is_shared = variant_counts[part.variant] > 1 or part.has_destinations
                part.is_shared = is_shared and not part.original_hash
        return claims

    def _render_senders(
        self, claim: Claim, builder: ReportBuilder, request: ReportRequest
    ) -> tuple[Address | None, Address | None]:
        """Return the type's `sender` and `reply_to`. An error in them is the outcome of the e-mails alone."""
        definition = builder.report_type.definition
        if not definition.sender and not definition.reply_to:
            return None, None
        try:
            return builder.render_senders(request)
        except ReportError as error:
            for task in self._tracker.list_unsent_tasks(claim):
                if task.delivery.service in RELAYS:
                    self._tracker.record_outcome(task, error)
            return None, None

    def _group_tasks(self, claim: Claim, builder: ReportBuilder) -> list[tuple[Variant | None, list[DeliveryTask]]]:
        """The variant None is the tenant's own content. A task with a stored message is a group of its own."""
        variants: dict[str, Variant | None] = {}
        groups: defaultdict[tuple[str, str, str | None], list[DeliveryTask]] = defaultdict(list)
        for task in self._tracker.list_unsent_tasks(claim):
            delivery, variant = task.delivery, None
            if delivery.locale or delivery.columns:
                variant = builder.get_variant(delivery.locale or claim.report.locale, delivery.columns or {})
                if not variant.columns and variant.locale == claim.report.locale:
                    variant = None
            key = variant.key if variant else ""
            if delivery.stored_message and (
                (key, delivery.service) != (delivery.last_variant or "", delivery.last_relay)
                or not self._channels[delivery.service].adapter.can_send_stored_message(delivery)
            ):
                delivery.stored_message = None
            if delivery.in_doubt and not delivery.stored_message and delivery.service in RELAYS:
                self._tracker.record_outcome(task, _UNREPEATABLE)
                continue
            variants[key] = variant
            groups[key, delivery.id if delivery.stored_message else "", delivery.original_hash].append(task)
        return [(variants[key], tasks) for (key, _, _), tasks in groups.items()]

    def _get_breaker(self, service: Service) -> Breaker:
        if service not in self._breakers:
            self._breakers[service] = Breaker(self._recorder, service)
        return self._breakers[service]
