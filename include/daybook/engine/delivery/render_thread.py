"""Builds one batch of claimed reports, all from one source, and queues them for the senders."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from queue import SimpleQueue

from daybook.channels.email.composer import Composer, MessageTooLargeError
from daybook.core.content import Content
from daybook.core.content_codec import ContentDecodeError, decode_content, encode_content
from daybook.core.errors import DaybookError
from daybook.engine.delivery.approval_requests import ApprovalRequester
from daybook.engine.delivery.archiver import Archiver
from daybook.engine.delivery.bodies import build_claim_body
from daybook.engine.delivery.channel_pool import ChannelPool
from daybook.engine.delivery.interruption import Interrupter
from daybook.engine.delivery.recorder import Recorder
from daybook.engine.delivery.results import Released, SourceOutage
from daybook.engine.delivery.tracker import Claim, DeliveryTracker
from daybook.engine.delivery.type_loader import TypeLoader
from daybook.engine.report_builder import ReportBuilder
from daybook.ledger import approval_queries
from daybook.ledger.claim_queries import SOURCE
from daybook.ledger.stored_content_queries import StoredContent, load_contents
from daybook.reports.model import CheckFailed, NotReady, ReportError, ReportRejected, ReportRequest
from daybook.sources.fetcher import DatasetFetcher


@dataclass(frozen=True)
class RenderContext:
    """State shared by a worker's render threads.

    `slow_types` maps a source to the types that have stalled on it, and have not finished a report promptly since.
    `loaded_claims` returns claims to the main thread once their type has loaded.
    """

    tracker: DeliveryTracker
    outbox: ChannelPool
    composer: Composer
    recorder: Recorder
    loader: TypeLoader
    slow_types: dict[str, set[str]]
    loaded_claims: SimpleQueue[list[Claim]]
    archiver: Archiver | None = None


class RenderThread(threading.Thread):
    """For claims that are not routed yet, it only loads their types.

    `current_claim` is the claim being built, and its start time. `is_fetching_batch` is set while that claim waits
    for a :tenant_ids query.
    """

    def __init__(self, context: RenderContext, fetcher: DatasetFetcher, claims: Sequence[Claim]) -> None:
        super().__init__(name="daybook-render", daemon=True)
        self.fetcher = fetcher
        self.source = claims[0].source
        self.unrendered_claims = set(claims)
        self.current_claim: tuple[Claim, float] | None = None
        self.is_fetching_batch = self.is_done = False
        self.interrupter = Interrupter()
        self._render_context = context
        self._claims = claims
        self._approval_requester = ApprovalRequester(context.tracker, context.recorder)

    def run(self) -> None:
        claims, context = self._claims, self._render_context
        try:
            if claims[0].request is None:
                self._load_types()
                return
            for claim in claims:
                if claim.original_hash:
                    self._build_body(claim, partial(self._load_original, claim))
            stored_claims = [claim for claim in claims if claim.has_stored_content and not claim.original_hash]
            contents = self._load_contents(stored_claims)
            for claim in stored_claims:
                if not self._build_body(claim, partial(next, contents)):
                    break
            unstored_claims = [claim for claim in claims if not claim.has_stored_content and not claim.original_hash]
            for name, group in groupby(sorted(unstored_claims, key=get_report_type), get_report_type):
                self._render_claims(name, list(group))
        except DaybookError as error:
            if any(claim.tasks for claim in self.unrendered_claims) and not context.recorder.failure:
                if breaker := next(filter(None, (claim.source_breaker for claim in claims)), None):
                    breaker.record_failure(str(error))
                prefix = "" if self.source == SOURCE else f"The {self.source.replace(':', ' ', 1)} is out: "
                self.record_outcomes(self.unrendered_claims, SourceOutage(f"{prefix}{error}", self.source))
        except BaseException as error:
            # The exception's message could quote the report's contents.
            if self.current_claim:
                claim = self.current_claim[0]
                message = f"Building report {claim.report.key} raised {type(error).__name__}."
                context.tracker.record_claim_outcome(claim, ReportError(message))
        finally:
            self.current_claim, self._claims = None, ()
            self.record_outcomes(self.unrendered_claims, Released())
            self.is_done = True
            if self.source != SOURCE:
                context.tracker.wakeup.set()

    def record_outcomes(self, claims: Iterable[Claim], outcome: Released | SourceOutage) -> None:
        for claim in list(claims):
            self._render_context.tracker.record_claim_outcome(claim, outcome)

    def _load_types(self) -> None:
        context = self._render_context
        for name, group in groupby(sorted(self._claims, key=get_report_type), get_report_type):
            claims = list(group)
            if claims[0].tasks:
                self.current_claim = claims[0], time.monotonic()
                context.loader.load_builder(name, self.interrupter)
                self.current_claim, claims[0].stalled = None, False
                self.unrendered_claims.difference_update(claims)
                context.slow_types.get(self.source, set()).discard(name)
                context.loaded_claims.put(claims)
                context.tracker.wakeup.set()

    def _render_claims(self, name: str, claims: list[Claim]) -> None:
        builder, breaker = self._render_context.loader.builders[name], claims[0].source_breaker
        assert isinstance(builder, ReportBuilder)
        requests = {claim: claim.request for claim in claims if claim.request}
        if claims[0].is_batched:
            claims.sort(key=lambda claim: builder.get_batch_key(requests[claim]))

        def handle_fetch() -> None:
            if breaker:
                breaker.record_success()
            if self.is_fetching_batch and self.current_claim:
                self.current_claim, self.is_fetching_batch = (self.current_claim[0], time.monotonic()), False

        def is_check_overridden(_: ReportRequest, failure: CheckFailed) -> bool:
            """`reports` is lazy, so `claim` is the one that it is building."""
            return self._render_context.recorder.submit_call(
                lambda lease: approval_queries.is_check_overridden(lease.ledger, claim.report, str(failure))
            ).result()

        reports = builder.build_reports(
            self.fetcher,
            [requests[claim] for claim in claims],
            on_fetched=handle_fetch,
            run_renderer=self.interrupter.run_interruptibly,
            is_check_overridden=is_check_overridden,
        )
        with closing(reports):
            for claim in claims:
                self.is_fetching_batch = claim.is_batched
                if not self._build_body(claim, lambda: next(reports).result):
                    return

    def _build_body(
        self, claim: Claim, get_content: Callable[[], Content | StoredContent | Released | SourceOutage | ReportError]
    ) -> bool:
        """Queue the claim for the senders, or record its outcome. Return False if it had been released already."""
        context = self._render_context
        context.outbox.wait_for_capacity()
        if not claim.tasks:
            return False
        started_at = time.monotonic()
        self.current_claim = claim, started_at
        try:
            content = get_content()
            if isinstance(content, Content | StoredContent):
                content = self._set_body(claim, content)
            else:
                context.tracker.record_claim_outcome(claim, content)
        except (MessageTooLargeError, ContentDecodeError) as error:
            context.tracker.record_claim_outcome(claim, ReportRejected(str(error)))
        self.current_claim = None
        self.unrendered_claims.remove(claim)
        if not claim.stalled and (slow_types := context.slow_types.get(self.source)):
            slow_types.discard(get_report_type(claim))
        claim.render_ms, claim.stalled = round((time.monotonic() - started_at) * 1000, 2), False
        if claim.body and context.archiver and isinstance(content, Content):
            context.archiver.store_content(claim, content, partial(self._queue_tasks, claim))
        else:
            self._queue_tasks(claim)
        return True

    def _queue_tasks(self, claim: Claim) -> None:
        """The archiver calls it from its own threads."""
        if body := claim.body:
            self._render_context.outbox.put_tasks(self._render_context.tracker.list_unsent_tasks(claim), body.size)

    def _load_original(self, claim: Claim) -> Content | SourceOutage | ReportError:
        if archiver := self._render_context.archiver:
            return archiver.load_original(claim)
        return NotReady("This worker's daybook.yaml has no `archive`, which holds the original.")

    def _load_contents(self, claims: list[Claim]) -> Iterator[StoredContent | Released]:
        """Yield one for each claim. If a content was deleted since the claim, the next claim renders the report."""
        recorder, variants = self._render_context.recorder, [(claim.report, claim.variant) for claim in claims]
        while variants:
            contents = recorder.submit_call(lambda lease: load_contents(lease.ledger, variants)).result()
            del variants[: len(contents)]
            yield from (content or Released() for content in contents)

    def _set_body(self, claim: Claim, source: Content | StoredContent) -> Content:
        """Return the content that the variant gets. `claim.body` stays None if that content is not approved."""
        context, report = self._render_context, claim.report
        stored = source if isinstance(source, StoredContent) else None
        content = decode_content(source.data) if isinstance(source, StoredContent) else source
        body = build_claim_body(claim, content, context.composer, context.tracker)
        if claim.original_hash:
            pass  # This content was sent before, and belongs to these recipients alone.
        elif self._requires_approval(claim) and not (stored and body.digest in stored.approved_hashes):
            self._approval_requester.hold_claim(claim, body.digest, stored.data if stored else encode_content(content))
            return content
        elif not stored and report.is_partial and claim.tasks:
            # Another worker may be rendering the same variant. The first to store decides what both send.
            claim.content_write = context.recorder.store_content(report, claim.variant, content)
        elif not stored and claim.is_shared:
            claim.unstored_content = content
        claim.set_content(content, body)
        return content

    def _requires_approval(self, claim: Claim) -> bool:
        """This worker's report.yaml may be older or newer than the last sync, and either can require approval."""
        builder = self._render_context.loader.builders[get_report_type(claim)]
        assert isinstance(builder, ReportBuilder)
        return claim.report.requires_approval or builder.report_type.definition.requires_approval


def get_report_type(claim: Claim) -> str:
    return claim.report.report_type
