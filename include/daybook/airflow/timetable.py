"""One run for each report date of a bucket, on clock-change days too."""

from datetime import UTC, date, datetime, time, timedelta
from typing import Any

import pendulum
from airflow.timetables.base import DagRunInfo, DataInterval, TimeRestriction, Timetable
from airflow.utils.types import DagRunType

from daybook.airflow.backfill_range import resolve_date_range
from daybook.core.scheduling import buckets
from daybook.core.scheduling.buckets import Bucket
from daybook.core.scheduling.periods import DAY

# Airflow allows one run per logical date. Nobody types this one, so no manual run collides with a scheduled run.
_LOGICAL_DATE_OFFSET = timedelta(microseconds=1)
# The UI shows a logical date in the browser's zone. 11:00 UTC is on the same date from UTC-11 to UTC+12.
_LOGICAL_TIME = timedelta(hours=11)
_DAY_NAMES = ("same day", "next day", "two days later")


def get_report_date(logical_date: datetime) -> date:
    """Return the report date of a scheduled or backfilled run."""
    return (logical_date.astimezone(UTC) + DAY / 2).date()


def get_utc_midnight(day: date) -> datetime:
    """Return the instant that Airflow parses a bare date as."""
    return datetime.combine(day, time(0), UTC)


class BucketTimetable(Timetable):
    """A run's logical date is 11:00 UTC on its report date, and its data interval ends at the bucket's alarm.

    The schedule begins with the report date `first`. A backfill may reach before it.
    """

    def __init__(self, bucket: Bucket, first: date) -> None:
        self.bucket, self.first = bucket, first
        self.description = f"Each report date, at {self.summary} ({_DAY_NAMES[bucket.lag]})"

    @property
    def summary(self) -> str:
        return f"{self.bucket.at:%H:%M} {self.bucket.timezone}"

    def serialize(self) -> dict[str, Any]:
        return {"bucket": buckets.encode_buckets({self.bucket: self.first})}

    @classmethod
    def deserialize(cls, data: dict[str, Any]) -> "BucketTimetable":
        [(bucket, first)] = buckets.decode_buckets(data["bucket"]).items()
        return cls(bucket, first)

    def infer_manual_data_interval(self, *, run_after: pendulum.DateTime) -> DataInterval:
        return DataInterval.exact(run_after)

    def next_dagrun_info(
        self, *, last_automated_data_interval: DataInterval | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        # The DAG has no end date, so only a backfill sets `latest`.
        earliest, latest = restriction.earliest, restriction.latest
        day, last_date = self.first, date.max
        if earliest and latest:
            day, last_date = resolve_date_range(earliest, latest, self.bucket.timezone)
        if last_automated_data_interval:
            day = max(day, get_report_date(last_automated_data_interval.start) + DAY)
        if day > last_date:
            return None
        alarm = buckets.get_alarm_time(self.bucket, day)
        # Airflow holds a run back until its logical date, so that must not be later than the alarm.
        logical_date = min(get_utc_midnight(day) + _LOGICAL_TIME, alarm)
        start = logical_date + _LOGICAL_DATE_OFFSET
        interval = DataInterval(pendulum.instance(start), pendulum.instance(max(start, alarm)))
        # Airflow names a backfilled run after `run_after`. It leaves out the intervals that have not ended.
        return DagRunInfo(pendulum.instance(max(get_utc_midnight(day), logical_date) if latest else alarm), interval)

    def generate_run_id(
        self, *, run_type: DagRunType, run_after: pendulum.DateTime, data_interval: DataInterval | None, **_: Any
    ) -> str:
        if data_interval and run_type == DagRunType.SCHEDULED:
            return run_type.generate_run_id(suffix=get_utc_midnight(get_report_date(data_interval.start)).isoformat())
        return run_type.generate_run_id(suffix=run_after.isoformat())
