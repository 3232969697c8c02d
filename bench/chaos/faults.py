"""Fault injection, and the number of `review` deliveries that each fault may cause."""

import random
import re
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path

from bench.chaos.installation import CONNECTION_COUNT, LEASE_SECONDS, Installation, replace_link
from bench.chaos.worker_pool import Worker
from tests.mail_api.server import TestApi
from tests.relay import Fault, TestRelay

REFUSAL = "Refused on purpose"

# Stage, fault and repeat count.
_SMTP_FAULTS = (
    ("connect", Fault(reply="421 4.3.2 Service not available"), 4),
    ("ehlo", Fault(disconnect=True), 2),
    ("mail", Fault(reply="421 4.7.0 Closing the connection"), 3),
    ("mail", Fault(reply="454 4.7.0 Throttling failure: Maximum sending rate exceeded"), 6),
    ("rcpt", Fault(reply="451 4.3.0 Try later"), 5),
    ("rcpt", Fault(reply=f"550 5.7.1 {REFUSAL}"), 2),
    ("rcpt", Fault(silent=True), 1),
    ("data", Fault(reset=True), 3),
    ("body", Fault(disconnect=True), 2),
    ("end", Fault(reply="451 4.3.0 Queue file write error"), 5),
    ("end", Fault(reply="550 5.4.5 Daily sending quota exceeded"), 4),
    ("end", Fault(reply=f"550 5.7.1 {REFUSAL}"), 1),
    ("end", Fault(reply="250 2.0.0 Ok", disconnect=True), 3),
    ("end", Fault(delay=LEASE_SECONDS + 0.5), 1),
    ("end", Fault(disconnect=True), 2),
    ("end", Fault(disconnect=True, record=True), 2),
    ("end", Fault(reset=True, record=True), 1),
    ("end", Fault(silent=True, record=True), 1),
    ("end", Fault(reply="This is not SMTP", record=True), 1),
)
_HTTP_FAULTS = (
    ("connect", Fault(reset=True), 2),
    ("body", Fault(disconnect=True), 2),
    ("end", Fault(reply="429 Too many requests"), 6),
    ("end", Fault(reply="401 Forbidden"), 3),
    ("end", Fault(reply=f"400 {REFUSAL}"), 1),
    ("end", Fault(reply="500 Internal error"), 2),
    ("end", Fault(reply="502 Bad gateway", record=True), 2),
    ("end", Fault(reply="504 Gateway timeout", record=True), 1),
    ("end", Fault(delay=LEASE_SECONDS + 0.5), 1),
    ("end", Fault(disconnect=True), 2),
    ("end", Fault(reset=True, record=True), 2),
    ("end", Fault(silent=True, record=True), 1),
    ("end", Fault(reply=b"This is not HTTP\r\n\r\n", record=True), 1),
)


@dataclass
class FaultInjector:
    """`allowed_reviews` grows by two per connection of a killed worker, and by one per withheld reply.

    SIGSTOP, SIGTERM, restarts of Postgres and outages of storage add nothing to it. `relay` is the one in use.
    """

    installation: Installation
    relay: TestRelay
    rng: random.Random
    is_phase_done: Callable[[], bool]
    only_suspends: bool = False
    counts: Counter[str] = field(default_factory=Counter)
    allowed_reviews: int = 0

    def __post_init__(self) -> None:
        self._fault_kinds = self._iter_fault_kinds()
        self._smtp_faults, self._http_faults = (
            cycle(self.rng.sample(faults, len(faults))) for faults in (_SMTP_FAULTS, _HTTP_FAULTS)
        )

    def inject_fault(self, worker: Worker) -> None:
        name, fault = next(self._fault_kinds)
        self.counts[name] += 1
        fault(worker)

    def _iter_fault_kinds(self) -> Iterator[tuple[str, Callable[[Worker], None]]]:
        """Yield successive permutations of the fault kinds, so that even a short run covers all of them."""
        fault_kinds: list[tuple[str, Callable[[Worker], None]]] = [
            *[("kill -9", self._kill_worker)] * 2,
            ("SIGSTOP past the lease", self._suspend_past_lease),
            ("SIGSTOP until others have sent its claims", self._suspend_until_phase_done),
            ("SIGTERM", self._terminate_worker),
            ("Postgres restart", lambda _: self.installation.postgres.restart("fast")),
            ("Postgres crash", lambda _: self.installation.postgres.restart("immediate")),
            ("relay outage", self._restart_relay),
            ("storage outage", lambda _: self._disconnect_directory(self.installation.exports)),
            ("archive outage", lambda _: self._disconnect_directory(self.installation.archive)),
            *[("relay protocol fault", self._schedule_relay_fault)] * 4,
        ]
        if self.only_suspends:
            fault_kinds = [(name, fault) for name, fault in fault_kinds if fault == self._suspend_until_phase_done]
        while True:
            yield from self.rng.sample(fault_kinds, len(fault_kinds))

    def _kill_worker(self, worker: Worker) -> None:
        closed_before = self._count_closed_connections()
        worker.send_signal(signal.SIGKILL)
        worker.service.process.wait()
        self.allowed_reviews += 2 * min(CONNECTION_COUNT, max(1, self._count_closed_connections() - closed_before))

    def _count_closed_connections(self) -> int:
        return int(self.relay.total_connections - self.relay.open_connections)

    def _suspend_past_lease(self, worker: Worker) -> None:
        resume_at = time.monotonic() + LEASE_SECONDS * self.rng.uniform(1.2, 3)
        worker.should_resume = lambda: time.monotonic() > resume_at
        worker.send_signal(signal.SIGSTOP)

    def _suspend_until_phase_done(self, worker: Worker) -> None:
        worker.should_resume = self.is_phase_done
        worker.send_signal(signal.SIGSTOP)

    def _terminate_worker(self, worker: Worker) -> None:
        worker.is_stopping = True
        worker.send_signal(signal.SIGTERM)

    def _restart_relay(self, _: Worker) -> None:
        self.allowed_reviews += self.relay.open_connections
        self.relay.stop()
        time.sleep(self.rng.uniform(0.1, 1))
        self.relay.start()

    def _disconnect_directory(self, link: Path) -> None:
        target = link.readlink()
        replace_link(link, Path(__file__))
        time.sleep(self.rng.uniform(0.1, 1))
        replace_link(link, target)

    def _schedule_relay_fault(self, _: Worker) -> None:
        is_http = isinstance(self.relay, TestApi)
        stage, fault, times = next(self._http_faults if is_http else self._smtp_faults)
        # An HTTP client writes its request without waiting for a greeting, and a 5xx does not say what became of it.
        has_reply = fault.delay or re.match("4" if is_http else "[245]", str(fault.reply))
        if (is_http or stage in ("body", "end")) and not has_reply:
            self.allowed_reviews += times
        self.relay.schedule_fault(stage, fault, times=times)
