"""Daybook's tasks. Each imports its work only when it runs, so that parsing stays quick."""

import os
from collections.abc import Sequence
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

from airflow.configuration import conf
from airflow.exceptions import AirflowException, AirflowFailException, AirflowRescheduleException
from airflow.sdk import BaseOperator

from daybook.airflow.outlets import REPORTS_ALIAS
from daybook.config.home import find_home
from daybook.core.errors import BadInput, DaybookError

LABEL_TEMPLATE = "{{ daybook_label | default('') }}"

_MAX_LABEL_LENGTH = 250
_MANUAL_RUN_MAX_ATTEMPTS = 3
_RELEASE_TIMEOUT_SECONDS = 45
_NO_BATCH = "The scheduler attached no Asset events to this run. Check its log, and restart it if Daybook was upgraded."


class TaskFailedError(DaybookError):
    """The task completed and found problems that a retry would not resolve."""


class DaybookOperator(BaseOperator):
    """BadInput fails without a retry. Other errors are retried, by a manual `Plan` up to _MANUAL_RUN_MAX_ATTEMPTS."""

    def execute(self, context: Any) -> Any:
        try:
            return self.run_task(context, find_dag_home(context["dag"].fileloc))
        except DaybookError as error:
            self.log.error("%s", error)
            context.setdefault("daybook_label", str(error)[:_MAX_LABEL_LENGTH])
            # Verify repeats why planning failed. Other errors may quote an address, and stay out of XComs.
            if isinstance(self, Plan):
                context["ti"].xcom_push("problem", str(error))
            is_last_manual_attempt = (
                isinstance(self, Plan)
                and context["dag_run"].run_type == "manual"
                and context["ti"].try_number >= _MANUAL_RUN_MAX_ATTEMPTS
            )
            is_final = isinstance(error, BadInput | TaskFailedError) or is_last_manual_attempt
            raise (AirflowFailException if is_final else AirflowException)(str(error)) from None

    def run_task(self, task_context: Any, home: Path) -> Any:
        raise NotImplementedError

    def show_label(self, task_context: Any, text: str) -> None:
        """Write `text` to the log and to the task's Map Index column."""
        self.log.info("%s", text)
        task_context["daybook_label"] = text[:_MAX_LABEL_LENGTH]

    def raise_problems(self, problems: list[str]) -> None:
        if problems:
            raise TaskFailedError("\n".join(problems))


class Plan(DaybookOperator):
    """Returns the numbers of the shards."""

    def __init__(self, *, bucket: str | None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.bucket = bucket

    def run_task(self, task_context: Any, home: Path) -> list[int]:
        from daybook.airflow import run_params
        from daybook.airflow.runs import PlanReference, open_task_context
        from daybook.core.effects import EffectChanged
        from daybook.engine import runs

        run = task_context["dag_run"]
        request = run_params.read_request(run, list(task_context["dag"].params), self.bucket)
        with open_task_context(home, task_context) as context:
            try:
                plan, effect_summary = runs.plan_run(context, request, run.data_interval_end)
            except EffectChanged as error:
                raise BadInput(str(error)) from None
            is_local = conf.get("core", "executor").split(",")[0].endswith("LocalExecutor")
            shard_count = 0 if request.dry_run else runs.count_shards(context, plan, get_shard_limit(), is_local)
        reference = PlanReference(plan, request.dry_run, effect_summary=effect_summary)
        task_context["ti"].xcom_push("plan", reference.encode_xcom())
        self.show_label(task_context, f"{reference.format_dates()}: {reference.format_summary()}")
        return list(range(1, shard_count + 1))


class Send(DaybookOperator):
    """One shard. It takes whatever is due next, so it does not matter which shards run, or how often."""

    def __init__(self, *, shard: int, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.shard = shard

    def run_task(self, task_context: Any, home: Path) -> dict[str, Any]:
        from daybook.airflow.runs import PlanReference, open_task_context
        from daybook.engine import runs

        reference = PlanReference.decode_xcom(task_context["ti"].xcom_pull("plan", key="plan", map_indexes=-1))
        with open_task_context(home, task_context) as context:
            stats, has_remaining = runs.send_shard(context, reference.plan)
        self.show_label(task_context, f"Shard {self.shard}: {stats.format_summary()}")
        if has_remaining:
            raise AirflowRescheduleException(datetime.now(UTC))  # type: ignore[no-untyped-call]
        return {"states": dict(stats.states), "troubles": stats.error_messages}


class Verify(DaybookOperator):
    """The only leaf, so it alone determines the run's state."""

    def run_task(self, task_context: Any, home: Path) -> dict[str, int]:
        from daybook.airflow.runs import PlanReference, open_task_context
        from daybook.engine import runs

        pull = task_context["ti"].xcom_pull
        if not (stored := pull("plan", key="plan")):
            raise TaskFailedError(pull("plan", key="problem") or "Planning failed. The log of the task plan says why.")
        reference = PlanReference.decode_xcom(stored)
        if reference.dry_run:
            self.show_label(task_context, f"{reference.format_dates()}: {reference.format_summary()}")
            return {}
        shards = [pull("send", map_indexes=index) for index in range(len(pull("plan") or ()))]
        shard_errors = dict.fromkeys(message for shard in shards if shard for message in shard["troubles"])
        with open_task_context(home, task_context) as context:
            outcome = runs.finish_run(context, reference.plan, list(shard_errors))
        self.show_label(task_context, f"{reference.format_dates()}: {outcome.format_summary()}")
        self.raise_problems(outcome.problems)
        return outcome.states


class Sweep(DaybookOperator):
    def run_task(self, task_context: Any, home: Path) -> dict[str, int]:
        from daybook.airflow.sweep_task import run_sweep_task

        stats, problems = run_sweep_task(home, task_context)
        if not problems:
            self.show_label(task_context, f"Swept: {stats.format_summary()}")
        self.raise_problems(problems)
        return dict(stats.states)


class ReleaseReports(DaybookOperator):
    def run_task(self, task_context: Any, home: Path) -> None:
        from daybook.airflow.runs import open_task_context
        from daybook.airflow.watermark_task import apply_event_batch, find_woken_scope
        from daybook.core.formatting import truncate_messages

        batch: Any = task_context["dag_run"].conf or {}
        with open_task_context(home, task_context) as context:
            # This DAG can run before the first sweep, and after an upgrade.
            context.migrate_ledger()
            problems = truncate_messages(apply_event_batch(context, batch)) if "read_at" in batch else [_NO_BATCH]
            if scope := find_woken_scope(context):
                from daybook.engine.runs import deliver_in_task

                stats = deliver_in_task(context, scope, _RELEASE_TIMEOUT_SECONDS)
                self.show_label(task_context, f"Released: {stats.format_summary()}")
                problems += stats.list_problems()
        self.raise_problems(problems)


class SetWatermarkOperator(DaybookOperator):
    """Move the watermark `name` to `timestamp`, by default the run's `data_interval_end`, or else its start."""

    template_fields = ("name", "timestamp", "tenant")

    def __init__(
        self, *, name: str, timestamp: datetime | str | None = None, tenant: str | None = None, **arguments: Any
    ) -> None:
        super().__init__(**arguments)
        self.name, self.timestamp, self.tenant = name, timestamp, tenant

    def run_task(self, task_context: Any, home: Path) -> str:
        from daybook.airflow.runs import open_task_context
        from daybook.engine.watermarks import set_watermark

        run = task_context["dag_run"]
        timestamp = (run.data_interval_end or run.start_date) if self.timestamp is None else self.timestamp
        with open_task_context(home, task_context) as context:
            context.migrate_ledger()
            change = set_watermark(
                context, self.name, str(timestamp), None if self.tenant is None else str(self.tenant)
            )
        if change.warning:
            self.log.warning("%s", change.warning)
        self.show_label(task_context, change.format_summary())
        return change.complete_through.isoformat()


class SendReportsOperator(DaybookOperator):
    """Plan, send and verify in one task. None selects all `types`, all `tenants`, and the latest due date."""

    template_fields = ("types", "tenants", "report_date")

    def __init__(
        self,
        *,
        types: Sequence[str] | str | None = None,
        tenants: Sequence[str] | str | None = None,
        report_date: date | str | None = None,
        **arguments: Any,
    ) -> None:
        super().__init__(**arguments | {"outlets": [*(arguments.get("outlets") or ()), REPORTS_ALIAS]})
        self.types, self.tenants, self.report_date = types, tenants, report_date

    def run_task(self, task_context: Any, home: Path) -> dict[str, int]:
        from daybook.airflow.run_params import build_operator_selection
        from daybook.airflow.runs import open_task_context
        from daybook.engine import runs

        selection = build_operator_selection(self.types, self.tenants, self.report_date)
        if selection.tenants == () or selection.types == ():
            self.show_label(task_context, "Nothing to send: tenants or types is an empty list")
            return {}
        with open_task_context(home, task_context) as context:
            plan, _ = runs.plan_run(context, runs.RunRequest(selection, "manual"), None)
            stats = runs.deliver_in_task(context, plan.get_scope())
            outcome = runs.finish_run(context, plan, stats.error_messages)
        self.show_label(task_context, outcome.format_summary())
        self.raise_problems(outcome.problems)
        return outcome.states


class ExpireHolds(DaybookOperator):
    def run_task(self, task_context: Any, home: Path) -> dict[str, int]:
        from daybook.airflow.connection_lookup import resolve_connection
        from daybook.config.connections import Connections
        from daybook.engine.monitoring.hold_counts import count_expiries
        from daybook.holds import expire_overdue
        from daybook.settings import load_holds

        if not (holds := load_holds(home)):
            return {}
        connections = Connections(resolve_connection)
        expiry = expire_overdue(connections.get_conninfo(holds.connection), holds)
        if expiry.expired:
            count_expiries(connections, expiry.expired, expiry.late)
        self.show_label(task_context, f"{expiry.expired:,} expired, {expiry.late:,} of them late")
        return {"expired": expiry.expired, "late": expiry.late}


def find_dag_home(stub_path: str) -> Path:
    """DAYBOOK_HOME, or else include/ beside the dags directory that the stub is in or below."""
    if os.environ.get("DAYBOOK_HOME"):
        return find_home()
    directories = Path(stub_path).absolute().parents
    return next((directory for directory in directories if directory.name == "dags"), directories[0]).parent / "include"


def get_shard_limit() -> int:
    """One DAG's shards leave half of Airflow's task slots to the others."""
    return max(2, conf.getint("core", "parallelism") // 2)
