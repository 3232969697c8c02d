"""Selecting reports by date, tenant and type."""

from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import Any, Self

from daybook.core.keys import Key
from daybook.core.scheduling.periods import DAY

# A report falls due between the day before its run date and this long after that begins, in any zone with any cutoff.
_MAX_DUE_LAG = 4 * DAY


@dataclass(frozen=True)
class ReportFilter:
    """A field that is None matches any value. XComs store the field names."""

    first: date | None = None
    last: date | None = None
    tenants: tuple[str, ...] | None = None
    types: tuple[str, ...] | None = None

    @property
    def key(self) -> Key | None:
        """The report that it matches, if it can match only one."""
        match self.tenants, self.types:
            case (tenant,), (report_type,) if self.first and self.first == self.last:
                return Key(tenant, self.first, report_type)
        return None

    def list_dates(self) -> list[date]:
        return list_dates_between(self.first, self.last) if self.first and self.last else []

    def has_overlap(self, tenant: str | None, report_type: str | None) -> bool:
        """None for `tenant` or `report_type` means all of them."""
        return all(
            name is None or names is None or name in names
            for name, names in ((tenant, self.tenants), (report_type, self.types))
        )

    def build_params(self) -> dict[str, Any]:
        """Return the SQL parameters. psycopg adapts a list to an array, and a tuple to a record."""
        tenants, types = (None if names is None else list(names) for names in (self.tenants, self.types))
        return {"first": self.first, "last": self.last, "tenants": tenants, "types": types}


@dataclass(frozen=True)
class PlanFilter(ReportFilter):
    """Reports that should exist. Without dates, each tenant's latest due report of each type."""

    bucket: str | None = None

    def cover_due_interval(self, after: datetime, through: datetime) -> "RunDateFilter":
        """Return a copy that selects every report that can fall due between `after` and `through`."""
        return replace(self.select_by_run_date(), first=(after - _MAX_DUE_LAG).date(), last=through.date() + DAY)

    def select_by_run_date(self) -> "RunDateFilter":
        return RunDateFilter(self.first, self.last, self.tenants, self.types, self.bucket)


@dataclass(frozen=True)
class RunDateFilter(PlanFilter):
    """`first` and `last` are the dates of the bucket runs that plan the reports. `send_on` can make those later."""


@dataclass(frozen=True)
class DeliveryFilter(ReportFilter):
    """Deliveries that exist. Without dates, those of any date.

    `delivery_ids` limits a resend to the reports and addresses of these deliveries.
    """

    recipient: str | None = None
    destination: str | None = None
    delivery_ids: tuple[str, ...] | None = None

    @classmethod
    def build_from_key(cls, key: Key, recipient: str | None = None, destination: str | None = None) -> Self:
        return cls(key.report_date, key.report_date, (key.tenant_id,), (key.report_type,), recipient, destination)

    def build_params(self) -> dict[str, Any]:
        ids = None if self.delivery_ids is None else list(self.delivery_ids)
        return super().build_params() | {
            "address": self.recipient,
            "destination": self.destination,
            "delivery_ids": ids,
        }


def list_dates_between(first: date, last: date) -> list[date]:
    return [first + days * DAY for days in range((last - first).days + 1)]
