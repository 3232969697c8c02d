"""One chaos run: sends each report date in turn, and injects faults at thresholds of the received count.

A date has two phases: before its held reports are released, and after. The dates alternate between SMTP and HTTP.
"""

import random
import time
from collections import Counter
from datetime import date
from itertools import cycle
from pathlib import Path

from bench.chaos.faults import FaultInjector
from bench.chaos.fencing import remove_fencing
from bench.chaos.http_relay import HttpRelay
from bench.chaos.installation import STORAGE, Installation
from bench.chaos.verifier import VerificationResult, Verifier
from bench.chaos.worker_pool import WorkerPool
from demo.postgres import Postgres
from tests.relay import Fault, TestRelay

# Seconds without a new message after which the run stops and is verified.
_IDLE_TIMEOUT_SECONDS = 90
# The fraction of each phase's messages over which faults are spread. Suspended workers may hold the rest.
_FAULT_SPREAD_FRACTION = 0.7
_IS_PHASE_DONE_QUERY = """
    select exists (select from daybook.report where report_date = %s)
       and not exists (
           select from daybook.delivery where state in ('queued', 'retrying')
             and (%s or (cause = 'check_failed' or cause = 'approval' and ready_at = 'infinity') is not true)
       )
       and not exists (select from daybook.delivery where worker is not null)
"""


def run_chaos(
    directory: Path, delivery_count: int, fault_count: int, seed: int, fenced: bool
) -> tuple[Counter[str], VerificationResult]:
    """Return the fault counts by kind, and the result. `seed` fixes the order of faults, but not their timing."""
    with Postgres(directory / "postgres") as postgres, TestRelay() as smtp_relay, HttpRelay() as http_relay:
        installation = Installation(directory / "include", postgres, delivery_count)
        installation.create_home_and_ledger()
        if not fenced:
            remove_fencing(installation.execute_sql)
        with WorkerPool(directory / "logs", random.Random(seed)) as pool:
            runner = _ChaosRunner(installation, [smtp_relay, http_relay], pool, random.Random(seed))
            # Fencing guards against a suspended worker, and one suspension may hit no rendered message.
            runner.injector.only_suspends = not fenced
            runner.send_all_dates(fault_count)
        return runner.injector.counts, runner.verifier.verify_deliveries(
            runner.injector.allowed_reviews, directory / "logs"
        )


class _ChaosRunner:
    def __init__(
        self, installation: Installation, relays: list[TestRelay], pool: WorkerPool, rng: random.Random
    ) -> None:
        self.injector = FaultInjector(installation, relays[0], rng, lambda: self._is_phase_done)
        self.verifier = Verifier(installation, relays)
        self._installation = installation
        self._relays = relays
        self._pool = pool
        self._fault_thresholds: list[float] = []
        self._is_phase_done = False
        for relay in relays:
            relay.hook = self._delay_reply

    def send_all_dates(self, fault_count: int) -> None:
        installation = self._installation
        gates = Counter(gate for target, (_, gate) in installation.expectations.items() if target.address != STORAGE)
        message_counts = {False: gates[None], True: gates["check"] + gates["approved"]}
        remaining_count = len(installation.dates) * sum(message_counts.values())
        for report_date, relay in zip(installation.dates, cycle(self._relays), strict=False):
            self.injector.relay = relay
            for is_released, message_count in message_counts.items():
                if is_released:
                    self.verifier.record_release(report_date)
                    installation.release_held_reports(report_date)
                count = -(-(fault_count - self.injector.counts.total()) * message_count // remaining_count)
                remaining_count -= message_count
                self._fault_thresholds = [
                    len(relay.received) + message_count * _FAULT_SPREAD_FRACTION * (step + 0.5) / count
                    for step in range(count)
                ]
                if not self._run_phase(report_date, is_released):
                    return
            print(f"{report_date} is sent, after {self.injector.counts.total()} faults.", flush=True)

    def _run_phase(self, report_date: date, is_released: bool) -> bool:
        """Return whether the phase was finished, and its workers have exited."""
        relay, self._is_phase_done = self.injector.relay, False
        env = self._installation.env | {"AIRFLOW_CONN_DAYBOOK_SMTP": relay.uri}
        if isinstance(relay, HttpRelay):
            env["DAYBOOK_RELAY"] = relay.name
        received_count, deadline, next_check_at = -1, 0.0, 0.0
        while not self._is_phase_done or self._pool.workers:
            now = time.monotonic()
            if len(relay.received) > received_count:
                received_count, deadline = len(relay.received), now + _IDLE_TIMEOUT_SECONDS
            elif now > deadline:
                return False
            elif now > next_check_at:
                [(is_done,)] = self._installation.execute_sql(_IS_PHASE_DONE_QUERY, [report_date, is_released])
                # A failed check is tried again and again, so the first phase never stays idle.
                self._is_phase_done, next_check_at = is_done or (self._is_phase_done and not is_released), now + 0.3
            self.verifier.check_new_messages()
            self._pool.poll_workers()
            if not self._is_phase_done:
                self._pool.start_missing_workers(report_date, env)
            if self._is_fault_due() and (active_workers := self._pool.get_active_workers()):
                self.injector.inject_fault(random.choice(active_workers))
                self._fault_thresholds = self._fault_thresholds[1:]
            time.sleep(0.03)
        return True

    def _is_fault_due(self) -> bool:
        return any(len(self.injector.relay.received) >= threshold for threshold in self._fault_thresholds[:1])

    def _delay_reply(self, stage: str, _: str | None) -> Fault | None:
        """Delay the relay's replies while a fault is due, so that sending cannot finish before it is injected."""
        return Fault(delay=0.1) if stage == "end" and self._is_fault_due() else None
