"""Combines a report type's keys, a tenant's row and the settings into a ReportCalendar."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

from daybook.core.errors import BadInput
from daybook.core.parsing import parse_time
from daybook.core.scheduling.business_days import NO_REGION, BusinessDays
from daybook.core.scheduling.calendars import ReportCalendar
from daybook.core.scheduling.holiday_spec import HolidaySpec, parse_holiday_spec
from daybook.core.scheduling.periods import Clock
from daybook.core.tenant import NULL_VALUES, Tenant
from daybook.reports.catalog import Planning
from daybook.reports.holiday_file import read_holiday_file
from daybook.reports.report_files import DEFINITION
from daybook.reports.tenant_template import EmptyValueError, TenantTemplate, build_tenant_variables
from daybook.settings import Settings

_HOLIDAYS_COLUMN = "holidays"


@dataclass(frozen=True)
class CalendarResolver:
    """One per report type. The type's value takes precedence over the tenant's, and that over the setting."""

    home: Path
    type_name: str
    planning: Planning
    settings: Settings
    _business_days_cache: dict[tuple[str, tuple[str, ...]], BusinessDays] = field(default_factory=dict, init=False)

    def list_used_columns(self) -> list[str]:
        """Return a superset of the tenant columns on which the result of `resolve_calendar` depends."""
        columns = set(re.findall(r"\w+", self.planning.send_at or ""))
        return sorted(columns | {_HOLIDAYS_COLUMN} if self.planning.rule.uses_business_days else columns)

    def resolve_for_tenant(self, tenant: Tenant) -> ReportCalendar:
        columns = build_tenant_variables(tenant.id, tenant.name, tenant.clock.timezone, tenant.locale, tenant.columns)
        return self.resolve_calendar(tenant.clock, columns)

    def resolve_calendar(self, clock: Clock, columns: Mapping[str, Any]) -> ReportCalendar:
        """`clock` and `columns` are the tenant's. Raise BadInput for an invalid value or file."""
        rule = self.planning.rule
        if self._send_at_template:
            clock_columns = {"timezone": clock.timezone, "send_at": str(clock.send_at), "cutoff": str(clock.cutoff)}
            try:
                text = self._send_at_template.render_text({**columns, **clock_columns})
                clock = clock if text in NULL_VALUES else clock._replace(send_at=parse_time(text))
            except EmptyValueError:
                pass  # The tenant's send_at applies.
            except ValueError as error:
                raise BadInput(f"reports/{self.type_name}/{DEFINITION}: send_at: {error}") from None
        if not rule.uses_business_days:
            return ReportCalendar(clock, rule)
        return ReportCalendar(clock, rule, self.resolve_business_days(columns))

    @cached_property
    def _send_at_template(self) -> TenantTemplate | None:
        return TenantTemplate(self.planning.send_at) if self.planning.send_at else None

    def resolve_business_days(self, columns: Mapping[str, Any]) -> BusinessDays:
        """Collect the files of each level, up to and including the first level that names a region."""
        spec, tenant_value = self.planning.holidays or HolidaySpec(), columns.get(_HOLIDAYS_COLUMN)
        paths = [f"reports/{self.type_name}/{file}" for file in spec.files]
        if spec.region is None and tenant_value not in NULL_VALUES:
            try:
                spec = parse_holiday_spec(tenant_value)
            except ValueError as error:
                raise BadInput(
                    f"The tenant column holidays: {error} If the column has another meaning, rename it."
                ) from None
            paths += spec.files
        if spec.region is None and self.settings.holidays:
            spec = self.settings.holidays
            paths += spec.files
        key = (spec.region or NO_REGION, tuple(paths))
        if key not in self._business_days_cache:
            self._business_days_cache[key] = self._load_business_days(*key)
        return self._business_days_cache[key]

    def _load_business_days(self, region: str, paths: tuple[str, ...]) -> BusinessDays:
        extra_dates = frozenset[date]().union(*(read_holiday_file(self.home, path) for path in paths))
        business_days = BusinessDays(region, extra_dates)
        try:
            business_days.validate_extra_dates()
        except ValueError as error:
            raise BadInput(f"{' with '.join(paths)} {error}") from None
        return business_days
