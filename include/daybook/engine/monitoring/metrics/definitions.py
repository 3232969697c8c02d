"""Every metric, and writing samples in Prometheus's text format."""

from collections.abc import Iterable, Mapping, Sequence

from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector

# Aggregates of ledger rows can decrease, so only the names that end in _total are counters.
HELP = {
    "reports_expected": "Reports that fell due under the schedule, or were planned.",
    "reports_triggered": "Expected reports for which a trigger was received.",
    "reports_recorded": "Expected reports that have a row in the ledger.",
    "reports_completed": "Recorded reports with no waiting or claimed delivery.",
    "reports_accepted": "Reports that were accepted for every recipient and destination that was not skipped.",
    "reports_skipped": "Reports that were skipped for every recipient and destination.",
    "reports_missing": "Automatic reports past alerts.grace that are unplanned, waiting, claimed or expired.",
    "objective_reports": "Automatic reports that are accepted or ten minutes past due, planned or not.",
    "objective_on_time_reports": "Automatic reports that were accepted within ten minutes of due.",
    "on_time_ratio": "The share accepted within ten minutes of due, over all types and buckets. Objective: 0.999.",
    "deliveries": "Deliveries by state.",
    "trigger_delay_seconds": "From due to planned, for automatic deliveries.",
    "queue_wait_seconds": "From ready to claimed, at the latest try.",
    "render_seconds": "Time to render a report.",
    "send_seconds": "Time to transmit a message to the relay or destination.",
    "retries": "Times that a delivery was requeued for a retry, by cause.",
    "throttles": "Retries because the relay or a destination throttled.",
    "redeliveries": "Retries after a lost worker or an unanswered message, and deliberate resends.",
    "triggers": "Triggers that were accepted, by source.",
    "duplicate_triggers": "Triggers that found all of their reports planned already.",
    "measured_timestamp_seconds": "When the metrics of this period were measured, or 0 if not yet.",
    "queue_depth": "Deliveries that are due and wait.",
    "oldest_due_age_seconds": "How long the oldest of them has waited.",
    "dead_letters": "Deliveries that failed within catch_up and were not replayed.",
    "reviews": "Deliveries that wait for review.",
    "breaker_open": "1 while the relay, or any source, sender or destination, is out.",
    "destination_deliveries": "Deliveries by destination and state, for the types that have another one than e-mail.",
    "destination_queue_depth": "Deliveries to the destination that are due and wait.",
    "destination_oldest_due_age_seconds": "How long the oldest of them has waited.",
    "destination_dead_letters": "Deliveries to the destination that failed within catch_up and were not replayed.",
    "destination_reviews": "Deliveries to the destination that wait for review.",
    "destination_breaker_open": "1 while the destination is out.",
    "watermark_timestamp_seconds": "The instant up to which the source is complete for all tenants, or 0 if never set.",
    "watermark_waiting_deliveries": "Due deliveries that wait for the watermark.",
    "watermark_wait_seconds": "How long the oldest of them has waited.",
    "watermark_late": "1 if that is alerts.grace or longer.",
    "type_broken": "1 if the last sync could not use the report type.",
    "bad_tenant_rows": "Rows of the tenant list that the last sync could not use.",
    "sync_failed": "1 if the last sync could not use the tenant list at all.",
    "notifier_failed": "1 if the last sweep could not pass an alert to a notifier.",
    "pauses": "Pauses in force.",
    "refused_requests": "Requests refused within the last day, such as for a date that is not due.",
    "last_sweep_timestamp_seconds": "When a sweep last ran, or 0 if never.",
    "last_sync_timestamp_seconds": "When a sync last succeeded, or 0 if never.",
    "holds_up": "1 if the table of holds answered.",
    "holds_overdue": "Holds that are past their window and still held.",
    "holds_late": "Holds that are still held more than holds.late_after past their window.",
    "holds_oldest_overdue_seconds": "How far past its window the oldest hold is.",
    "holds_expired_total": "Holds that were expired.",
    "holds_expired_late_total": "Holds that were expired more than holds.late_after past their window.",
}


class Samples:
    def __init__(self) -> None:
        self._families: dict[str, Metric] = {}

    def add_sample(self, name: str, value: float, **labels: str) -> None:
        if name not in self._families:
            self._families[name] = _build_family(name)
        self._families[name].add_sample(f"daybook_{name}", labels, value)

    def format_lines(self) -> dict[str, str]:
        """Each metric's samples, without its HELP and TYPE lines."""
        return {name: _format_family(family).split("\n", 2)[2] for name, family in self._families.items()}


def join_samples(parts: Sequence[Mapping[str, str]]) -> str:
    """The text format requires each metric's samples to be contiguous."""
    lines_by_name = {name: "".join(part.get(name, "") for part in parts) for name in HELP}
    return "".join(_format_family(_build_family(name)) + lines for name, lines in lines_by_name.items() if lines)


def _build_family(name: str) -> Metric:
    stem = name.removesuffix("_total")
    return Metric(f"daybook_{stem}", HELP[name], "gauge" if stem == name else "counter")


def _format_family(family: Metric) -> str:
    class SingleFamilyCollector(Collector):
        def collect(self) -> Iterable[Metric]:
            return [family]

    return generate_latest(SingleFamilyCollector()).decode()  # type: ignore[arg-type]  # it needs only `collect`
