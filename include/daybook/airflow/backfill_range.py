"""Recovers the dates typed for a backfill from its two bounds, which Airflow's UI submits as UTC instants."""

import zoneinfo
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import lru_cache

from daybook.core.scheduling.timezones import get_zone

# Offsets 24 hours apart share their midnights, so the bucket's own zone decides, or else these limits.
_MIN_OFFSET = timedelta(hours=-11)
_MAX_OFFSET = timedelta(hours=13) - timedelta(minutes=1)
_LAST_MINUTE = time(23, 59)


def resolve_date_range(earliest: datetime, latest: datetime, bucket_timezone: str) -> tuple[date, date]:
    """Return the first and last report date, both inclusive, of a backfill from `earliest` to `latest`."""
    # Plain datetimes, since pendulum's arithmetic differs from the standard library's at a clock change.
    start, end = (datetime.fromtimestamp(bound.timestamp(), UTC) for bound in (earliest, latest))
    timezone = _infer_timezone(start, end, bucket_timezone)
    return _resolve_date(earliest, timezone), _resolve_date(latest, timezone)


def _resolve_date(bound: datetime, inferred_timezone: tzinfo) -> date:
    """A bare date, or a `bound` with an explicit offset, keeps its date whatever the other bound is."""
    local_time = bound if bound.utcoffset() or bound.time() == time(0) else bound.astimezone(inferred_timezone)
    return date(local_time.year, local_time.month, local_time.day)


@lru_cache(maxsize=32)
def _infer_timezone(start: datetime, end: datetime, bucket_timezone: str) -> tzinfo:
    """Return the zone in which the bounds look most like typed day boundaries, or UTC if they are none anywhere."""

    def score_timezone(timezone: tzinfo) -> tuple[bool, ...]:
        starts_on_boundary, ends_on_boundary = (_is_day_boundary(bound, timezone) for bound in (start, end))
        matches = starts_on_boundary or ends_on_boundary
        offsets = [bound.astimezone(timezone).utcoffset() or timedelta(0) for bound in (start, end)]
        return (
            starts_on_boundary and ends_on_boundary,
            # Every whole hour is 00:00 somewhere, whereas 23:59 is rarely typed by coincidence.
            any(bound.astimezone(timezone).time() >= _LAST_MINUTE for bound in (start, end)),
            starts_on_boundary,
            ends_on_boundary,
            matches and timezone is get_zone(bucket_timezone),
            matches and all(_MIN_OFFSET <= offset <= _MAX_OFFSET for offset in offsets),
        )

    # Of equal scores, max returns the first.
    return max([UTC, *map(get_zone, sorted({bucket_timezone, *zoneinfo.available_timezones()}))], key=score_timezone)


def _is_day_boundary(instant: datetime, timezone: tzinfo) -> bool:
    """Return whether `instant` is 00:00 or 23:59 in `timezone`, or the 01:00 that replaces a skipped 00:00."""
    local_time = instant.astimezone(timezone)
    previous_date = (instant - timedelta(microseconds=1)).astimezone(timezone).date()
    return local_time.time() == time(0) or local_time.time() >= _LAST_MINUTE or previous_date != local_time.date()
