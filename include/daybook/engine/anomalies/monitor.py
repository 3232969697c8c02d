"""A worker's part in `anomaly_check`: it evaluates the dates that its deliveries wait for, in a thread of its own."""

import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from uuid import UUID

from daybook.config.connections import Connections
from daybook.core.errors import Unreachable
from daybook.engine.anomalies.evaluator import evaluate_date
from daybook.engine.context import AppContext
from daybook.engine.report_builder import ReportBuilder, create_ledger_fetcher
from daybook.ledger import anomaly_queries, claim_queries
from daybook.ledger.anomaly_queries import TypeDate, Verdict
from daybook.ledger.claim_queries import Scope
from daybook.reports.model import ReportError
from daybook.sources.fetcher import DatasetFetcher

# Each scan reads all deliveries that are held back, for whatever cause.
_SCAN_INTERVAL_SECONDS = 0.25


class AnomalyMonitor:
    """For the worker's main thread. The ledger holds the deliveries, so a worker that stops releases none of them.

    `connections` and `load_builder` are called from the monitor's thread. `error_messages` name the dates that it held.
    """

    def __init__(
        self,
        context: AppContext,
        scope: Scope,
        worker: UUID,
        connections: Connections,
        load_builder: Callable[[str], ReportBuilder | ReportError],
    ) -> None:
        self.error_messages: list[str] = []
        self._context, self._scope, self._worker = context, scope, worker
        self._connections, self._load_builder = connections, load_builder
        self._started_at: datetime = context.ledger.get_current_time()
        self._awaited_dates: list[TypeDate] = []
        self._thread: threading.Thread | None = None
        self._fetcher: DatasetFetcher | None = None
        self._failure: BaseException | None = None
        self._needs_scan, self._next_scan_at, self._is_closed = True, 0.0, False

    @property
    def is_busy(self) -> bool:
        """While it is, the worker is not drained."""
        return self._needs_scan or bool(self._awaited_dates)

    @property
    def excluded_types(self) -> set[str]:
        """A claim would only set their deliveries aside."""
        return {item.report_type for item in self._awaited_dates}

    def request_scan(self) -> None:
        """Call it after a claim has set deliveries aside."""
        self._needs_scan = True

    def poll_verdicts(self) -> bool:
        """Start the next evaluation. Return whether deliveries were requeued. It can be repeated after Unreachable."""
        if self._failure:
            raise self._failure
        is_evaluating = bool(self._thread and self._thread.is_alive())
        if not self.is_busy or time.monotonic() < self._next_scan_at:
            return False
        ledger = self._context.ledger
        dates = anomaly_queries.list_awaited_dates(ledger, claim_queries.encode_scope(self._scope), self._started_at)
        # This follows the scan, so a verdict that the scan saw is applied, whichever worker wrote it.
        requeued_count = anomaly_queries.requeue_decided(ledger)
        if not is_evaluating:
            for item in dates:
                if evaluation := anomaly_queries.claim_evaluation(ledger, item, self._worker, self._started_at):
                    self._thread = threading.Thread(
                        target=self._run_evaluation, args=[evaluation], name="daybook-anomalies", daemon=True
                    )
                    self._thread.start()
                    break
        self._awaited_dates, self._needs_scan = dates, False
        self._next_scan_at = time.monotonic() + _SCAN_INTERVAL_SECONDS
        return requeued_count > 0

    def cancel_evaluation(self) -> None:
        self._is_closed = True
        if fetcher := self._fetcher:
            fetcher.cancel_fetch()

    def _run_evaluation(self, evaluation: anomaly_queries.Evaluation) -> None:
        try:
            with replace(self._context, connections=self._connections) as context:
                conninfo = context.connections.get_ledger_conninfo()
                self._fetcher = create_ledger_fetcher(context.connections, context.settings, conninfo)
                with closing(self._fetcher) as fetcher:
                    verdict = evaluate_date(context, self._load_builder(evaluation.report_type), fetcher, evaluation)
                if not self._is_closed:
                    self._record_verdict(context, evaluation, verdict)
        except Unreachable:
            pass  # The ledger is out. The main thread waits for it, and then starts this evaluation again.
        except BaseException as error:
            self._failure = error
        finally:
            self._fetcher, self._next_scan_at = None, 0.0

    def _record_verdict(self, context: AppContext, evaluation: anomaly_queries.Evaluation, verdict: Verdict) -> None:
        if verdict.state in ("anomalous", "error"):
            self.error_messages.append(f"{evaluation.report_type} of {evaluation.report_date}: {verdict.reason}")
        anomaly_queries.record_verdict(context.ledger, evaluation, self._worker, verdict)
