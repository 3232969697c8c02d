"""Postpones the claims whose source, sender or archive is out, and admits one claim at a time to probe it."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from daybook.engine.delivery.archiver import ARCHIVE
from daybook.engine.delivery.breaker import Breaker
from daybook.engine.delivery.results import Postponed
from daybook.engine.delivery.tracker import Claim, DeliveryTracker
from daybook.ledger.claim_queries import OpenBreaker, Service

# How long the deliveries of a service that another worker is probing stay excluded from claims.
_PEER_PROBE_SECONDS = 0.25

type BreakerCheck = Callable[[Collection[Service]], Mapping[Service, OpenBreaker]]


class _Probe(NamedTuple):
    claim: Claim
    task_count: int

    def is_running(self, service: Service) -> bool:
        """A source's probe ends with the render, and a sender's with the first result."""
        is_rendered = service == self.claim.source and self.claim.body is not None
        return len(self.claim.tasks) == self.task_count > 0 and not is_rendered


class AdmissionControl:
    """For the worker's main thread. It queries the ledger only while a breaker is open."""

    def __init__(self, tracker: DeliveryTracker, check_breakers: BreakerCheck) -> None:
        self.has_open_breakers = False
        self._tracker = tracker
        self._check_breakers = check_breakers
        self._probes: dict[Service, _Probe] = {}
        self._peer_probe_deadlines: dict[Service, float] = {}

    def admit_claims(self, claims: Sequence[Claim]) -> Sequence[Claim]:
        breakers = {breaker for claim in claims for breaker in _list_breakers(claim)}
        open_breakers: Mapping[Service, OpenBreaker] = {}
        # A probe that ends during the check must not be followed by a second one on the earlier state.
        self.list_probed_services()
        if breakers and (self.has_open_breakers or any(breaker.is_open for breaker in breakers)):
            open_breakers = self._check_breakers([breaker.service for breaker in breakers])
        for breaker in breakers:
            state = open_breakers.get(breaker.service)
            breaker.is_open = bool(state and not state.is_probe)
        return [claim for claim in claims if self._admit_claim(claim, open_breakers)] if open_breakers else claims

    def list_probed_services(self) -> list[Service]:
        """Return the services whose other deliveries wait for the result of a probe."""
        now = time.monotonic()
        self._probes = {service: probe for service, probe in self._probes.items() if probe.is_running(service)}
        self._peer_probe_deadlines = {name: end for name, end in self._peer_probe_deadlines.items() if end > now}
        return [*self._probes, *self._peer_probe_deadlines]

    def _admit_claim(self, claim: Claim, open_breakers: Mapping[Service, OpenBreaker]) -> bool:
        states = [state for breaker in _list_breakers(claim) if (state := open_breakers.get(breaker.service))]
        probed_services = []
        for state in states:
            if not state.is_probe or state.service in self._probes:
                if not state.is_probe and not state.delay:
                    self._peer_probe_deadlines[state.service] = time.monotonic() + _PEER_PROBE_SECONDS
                outcome = Postponed(state.service, state.reason, state.delay, is_outage=True)
                self._postpone_tasks(claim, outcome)
                if not claim.tasks:
                    return False
            # Any number of claims may probe the archive: one that is skipped or held never reaches it.
            elif state.service != ARCHIVE:
                probed_services.append(state.service)
        self._probes.update((service, _Probe(claim, len(claim.tasks))) for service in probed_services)
        return True

    def _postpone_tasks(self, claim: Claim, outcome: Postponed) -> None:
        """A sender's outage leaves the tasks of other channels, whose render must then be stored."""
        is_sender_outage = claim.sender_breaker and claim.sender_breaker.service == outcome.service
        for task in self._tracker.list_unsent_tasks(claim):
            if task.sender_breaker or not is_sender_outage:
                self._tracker.record_outcome(task, outcome)
        if claim.tasks:
            claim.report.is_partial = True


def _list_breakers(claim: Claim) -> list[Breaker]:
    return [breaker for breaker in (claim.source_breaker, claim.sender_breaker, claim.archive_breaker) if breaker]
