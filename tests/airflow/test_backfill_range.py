from datetime import UTC, date, datetime, time, timedelta
from itertools import product
from zoneinfo import ZoneInfo, available_timezones

import pytest

from daybook.core.scheduling.buckets import Bucket
from tests.airflow import probes

pytestmark = pytest.mark.xdist_group("airflow-probes")

BOUNDARY_TIMES = [time(0), time(23, 59)]


@pytest.fixture
def resolve_range(in_airflow):
    def resolve(zone_name, *typed_bounds, bucket_timezone="Europe/Berlin"):
        bounds = [datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(zone_name)) for text in typed_bounds]
        instants = [bound.astimezone(UTC) for bound in bounds]
        dates = in_airflow(probes.call_function, "backfill_range:resolve_date_range", *instants, bucket_timezone)
        return tuple(map(str, dates))

    return resolve


@pytest.mark.parametrize(
    "dates",
    [
        ("2025-12-10", "2025-12-12"),
        ("2025-07-01", "2025-07-01"),
        ("2025-03-01", "2025-04-30"),
        ("2025-09-01", "2025-11-30"),
    ],
    ids=["December", "single date", "March clock changes", "October clock changes"],
)
def test_day_boundaries_resolve_to_typed_dates_in_every_supported_zone(resolve_range, dates):
    zones_by_offsets = {
        tuple(ZoneInfo(name).utcoffset(datetime.fromisoformat(text)) for text in dates): name
        for name in sorted(available_timezones())
    }
    for offsets, name in zones_by_offsets.items():
        if all(timedelta(hours=-11) <= offset <= timedelta(hours=12) for offset in offsets):
            for start_time, end_time in product(BOUNDARY_TIMES, repeat=2):
                assert resolve_range(name, f"{dates[0]}T{start_time}", f"{dates[1]}T{end_time}") == dates, name


@pytest.mark.parametrize(
    ("zone_name", "start", "end"),
    [
        pytest.param("America/Santiago", "2025-09-07T00:00", "2025-09-09T00:00", id="skipped midnight in From"),
        pytest.param("America/Santiago", "2025-09-05T00:00", "2025-09-07T00:00", id="skipped midnight in To"),
        pytest.param("America/Havana", "2025-11-02T00:00", "2025-11-02T23:59", id="repeated midnight"),
        pytest.param("Pacific/Auckland", "2025-09-26T00:00", "2025-09-30T00:00", id="UTC+12 to UTC+13"),
        pytest.param("Pacific/Auckland", "2025-04-04T00:00", "2025-04-08T23:59", id="UTC+13 to UTC+12"),
        pytest.param("Europe/Berlin", "2025-12-10T00:00", "2025-12-12T23:00", id="23:00 is no clock change"),
        pytest.param("Europe/Berlin", "2025-12-10T00:00", "2025-12-12T18:00", id="From gives the zone"),
        pytest.param("Asia/Tokyo", "2025-12-10T05:00", "2025-12-12T23:59", id="23:59 gives the zone"),
        pytest.param("America/Los_Angeles", "2025-12-10T17:37", "2025-12-12T00:00", id="To gives the zone"),
        pytest.param("Asia/Tokyo", "2025-12-10T00:00", "2025-12-12T09:00", id="To is UTC midnight"),
        pytest.param("UTC", "2025-12-10T00:00", "2025-12-12T18:59", id="bare From and minute 59"),
        pytest.param("UTC", "2025-12-10T06:00", "2025-12-12T00:00", id="bare To"),
        pytest.param("UTC", "2025-12-10T00:00", "2025-12-12T18:00", id="bare From"),
        pytest.param("UTC", "2025-12-10T00:00", "2025-12-12T23:59:59.999999", id="last microsecond"),
    ],
)
def test_irregular_bounds_resolve_to_typed_dates(resolve_range, zone_name, start, end):
    assert resolve_range(zone_name, start, end) == (start[:10], end[:10])


@pytest.mark.parametrize(
    ("zone_name", "typed_time", "day_shift"),
    [("UTC", "09:00", 0), ("UTC", "15:00", 1), ("UTC", "14:37", 0), ("Pacific/Auckland", "00:00", -1)],
)
def test_ambiguous_bounds_resolve_as_form_describes(resolve_range, zone_name, typed_time, day_shift):
    expected_dates = tuple(str(date(2025, 12, day + day_shift)) for day in (10, 12))
    assert resolve_range(zone_name, f"2025-12-10T{typed_time}", f"2025-12-12T{typed_time}") == expected_dates


@pytest.mark.parametrize(
    "bucket_timezone", ["Pacific/Auckland", "Pacific/Chatham", "Pacific/Kiritimati", "Pacific/Honolulu"]
)
@pytest.mark.parametrize("end_time", BOUNDARY_TIMES, ids=str)
def test_bounds_typed_in_the_bucket_zone_or_elsewhere_resolve_to_typed_dates(in_airflow, bucket_timezone, end_time):
    bucket = Bucket("daybook_bucket_0700", bucket_timezone, time(7), 1, (bucket_timezone,))
    expected_dates = [date(2024, 12, day) for day in (10, 11, 12)]
    for zone in map(ZoneInfo, (bucket_timezone, "UTC", "America/Los_Angeles")):
        start = datetime.combine(expected_dates[0], time(0), zone).astimezone(UTC)
        end = datetime.combine(expected_dates[-1], end_time, zone).astimezone(UTC)
        assert in_airflow(probes.list_backfill_dates, bucket, date(2025, 1, 1), start, end) == expected_dates
