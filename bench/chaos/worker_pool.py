"""The worker processes."""

import random
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Self

from bench.chaos.installation import DAYBOOK_EXECUTABLE
from demo.service import Service

_RUNNING_WORKER_COUNT = 3


@dataclass(eq=False)
class Worker:
    """`should_resume` is set while the process is suspended by SIGSTOP."""

    service: Service
    log_size: int = 0
    logged_at: float = 0
    should_resume: Callable[[], bool] | None = None
    is_stopping: bool = False

    def send_signal(self, signal_number: signal.Signals) -> None:
        self.service.process.send_signal(signal_number)


class WorkerPool:
    """Keeps three workers running, each a `daybook run` or a `daybook sweep`, as a scheduler that retries would."""

    def __init__(self, log_directory: Path, rng: random.Random) -> None:
        self.workers: list[Worker] = []
        self._log_directory = log_directory
        self._rng = rng
        self._started_count = 0
        log_directory.mkdir()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self.workers:
            worker.service.stop(signal.SIGKILL)

    def poll_workers(self) -> None:
        """Remove exited workers, resume suspended ones that are due, and record log activity."""
        for worker in list(self.workers):
            if worker.service.process.poll() is not None:
                worker.service.stop()
                self.workers.remove(worker)
            elif worker.should_resume and worker.should_resume():
                worker.should_resume = None
                worker.send_signal(signal.SIGCONT)
            elif (size := worker.service.log.stat().st_size) > worker.log_size:
                # The first line is the plan's.
                worker.log_size, worker.logged_at = size, time.monotonic() if size > 200 else 0

    def start_missing_workers(self, report_date: date, env: dict[str, str]) -> None:
        for _ in range(_RUNNING_WORKER_COUNT - sum(not worker.should_resume for worker in self.workers)):
            self._started_count += 1
            command = self._rng.choice((["run", "--date", str(report_date)], ["sweep"]))
            log = self._log_directory / f"{self._started_count}.log"
            service = Service([DAYBOOK_EXECUTABLE, *command, "--workers", "1", "--verbose"], log, env=env)
            self.workers.append(Worker(service))

    def get_active_workers(self) -> list[Worker]:
        """Return the workers that logged in the last 0.2 s. A fault in any other would test nothing."""
        since = time.monotonic() - 0.2
        return [
            worker
            for worker in self.workers
            if worker.logged_at > since and not (worker.should_resume or worker.is_stopping)
        ]
