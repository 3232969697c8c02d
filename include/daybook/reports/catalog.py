"""Which report types exist, when each is sent and to whom: all that planning needs to know."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, field_validator

from daybook.core.destinations import EMAIL, validate_destination_name
from daybook.core.errors import BadInput
from daybook.core.formatting import find_closest_match, format_suggestion, quote_value
from daybook.core.parsing import (
    MONTH_NAMES,
    WEEKDAY_NAMES,
    normalize_keyword,
    parse_calendar_name,
    parse_time,
    split_names,
)
from daybook.core.scheduling.calendars import Schedule, ScheduleRule
from daybook.core.scheduling.holiday_spec import Holidays
from daybook.core.watermarks import parse_watermark_names
from daybook.reports.report_files import DEFINITION, ReportFiles, is_ignored, read_single_checkout
from daybook.reports.tenant_template import TenantTemplate
from daybook.settings import PositiveDuration

_TYPE_NAME_PATTERN = re.compile(r"[^\W_][\w.-]{0,99}")
# Valid keys of report.yaml that would be taken for a misspelt key of `Planning`.
_SIMILAR_BUILD_KEYS = {"sender", "schema"}


def _parse_names(value: Any) -> Any:
    if isinstance(value, str):
        return split_names(value)
    # A list whose items are all commented out arrives as None, and must not come to mean "all".
    return () if value is None else value


def _parse_audience(value: Any) -> Any:
    if isinstance(value, list) and [normalize_keyword(item) for item in value] == ["all"]:
        raise ValueError("[all] is a pilot list of one tenant. For every tenant, write all without the brackets.")
    return None if normalize_keyword(value) == "all" else _parse_names(value)


def _normalize_choice(value: Any) -> Any:
    """`Business days` is business_days."""
    return re.sub(r"[\s-]+", "_", value.strip().lower()) if isinstance(value, str) else value


def _parse_month(text: str) -> str:
    is_number = text.strip().isdecimal() and 1 <= int(text) <= len(MONTH_NAMES)
    return MONTH_NAMES[int(text) - 1] if is_number else parse_calendar_name(text, MONTH_NAMES)


def _validate_send_at(text: str) -> str:
    if (template := TenantTemplate(text)).is_constant:
        parse_time(template.render_text({}))
    return text


def _parse_weekday(text: str) -> str:
    return parse_calendar_name(text, WEEKDAY_NAMES)


def _validate_destinations(names: tuple[str, ...]) -> tuple[str, ...]:
    if not names:
        raise ValueError("is empty, so the report would go nowhere. Write it like [email, exports], or omit the key.")
    for name in names:
        if names.count(validate_destination_name(name)) > 1:
            raise ValueError(f"lists {quote_value(name)} twice.")
    return names


type Names = Annotated[tuple[str, ...], BeforeValidator(_parse_names)]


class Planning(BaseModel):
    """The keys of report.yaml that are needed before the report is built."""

    schedule: Annotated[Schedule, BeforeValidator(_normalize_choice)] = "daily"
    tenants: Annotated[tuple[str, ...] | None, BeforeValidator(_parse_audience)] = None
    depends_on: Annotated[Names, AfterValidator(parse_watermark_names)] = ()
    recipients: Annotated[str, Field(min_length=1)] | None = None
    catch_up: PositiveDuration | None = None
    send_at: Annotated[str, AfterValidator(_validate_send_at)] | None = None
    week_starts_on: Annotated[str, AfterValidator(_parse_weekday)] = "monday"
    fiscal_year_starts_in: Annotated[str, AfterValidator(_parse_month)] = "january"
    send_on: Annotated[Literal["any_day", "business_day"], BeforeValidator(_normalize_choice)] = "any_day"
    holidays: Holidays | None = None
    destinations: Annotated[Names, Field(max_length=20), AfterValidator(_validate_destinations)] = (EMAIL,)
    approval: Annotated[Literal["required", "none"], BeforeValidator(_normalize_choice)] = "none"
    anomaly_check: bool = False
    recheck_after: PositiveDuration | None = None

    @field_validator("send_on")
    @classmethod
    def _require_long_period(cls, send_on: str, info: ValidationInfo) -> str:
        if send_on == "business_day" and info.data.get("schedule") in ("daily", "weekdays"):
            raise ValueError("needs a weekly or longer schedule. For a daily report, write schedule: business_days.")
        return send_on

    @field_validator("holidays")
    @classmethod
    def _require_business_days(cls, holidays: Any, info: ValidationInfo) -> Any:
        is_unused = info.data.get("schedule") not in (None, "business_days") and info.data.get("send_on") == "any_day"
        if holidays and is_unused:
            raise ValueError("has no effect without schedule: business_days or send_on: business_day. Add one of them.")
        return holidays

    @field_validator("destinations")
    @classmethod
    def _require_email_for_recipients(cls, destinations: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        if info.data.get("recipients") and EMAIL not in destinations:
            raise ValueError("does not list email, so `recipients` has no effect. Add email, or remove `recipients`.")
        return destinations

    @property
    def requires_approval(self) -> bool:
        return self.approval == "required"

    @property
    def other_destinations(self) -> tuple[str, ...]:
        """The entries of `destinations` other than `email`."""
        return tuple(name for name in self.destinations if name != EMAIL)

    @property
    def rule(self) -> ScheduleRule:
        """Keys that do not apply to `schedule` get their defaults, so that equivalent rules are equal."""
        return ScheduleRule(
            self.schedule,
            WEEKDAY_NAMES.index(self.week_starts_on) + 1 if self.schedule == "weekly" else 1,
            MONTH_NAMES.index(self.fiscal_year_starts_in) + 1 if self.schedule in ("quarterly", "yearly") else 1,
            self.send_on == "business_day" and self.schedule != "business_days",
        )

    @property
    def has_own_calendar(self) -> bool:
        """False if the tenant's clock and `schedule` define all periods and due times."""
        return bool(self.send_at) or self.rule.uses_business_days or self.rule != ScheduleRule(self.schedule)


class _PlanningWithExtraKeys(Planning):
    model_config = ConfigDict(extra="allow")


@dataclass(frozen=True)
class Header:
    """`tenants` is None for all tenants. `schedule` is None when `problem` keeps the type from being planned."""

    name: str
    schedule: Schedule | None
    tenants: tuple[str, ...] | None
    problem: str | None = None
    planning: Planning = field(default_factory=Planning, compare=False)

    @property
    def depends_on(self) -> tuple[str, ...]:
        return self.planning.depends_on

    @property
    def recipients(self) -> str | None:
        return self.planning.recipients


def read_headers(home: Path, defined_destinations: Collection[str] | None = None) -> list[Header]:
    """`defined_destinations` are the names in daybook.yaml. If it is None, the types' destinations are not checked."""
    return read_single_checkout(
        home, lambda root: [_read_header(root, name, defined_destinations) for name in list_type_names(root)]
    )


def check_destinations(files: ReportFiles, planning: Planning, defined_destinations: Collection[str]) -> None:
    """Raise BadInput if `planning` lists a destination that is not in `defined_destinations`."""
    for index, name in enumerate(planning.destinations):
        if name != EMAIL and name not in defined_destinations:
            match = find_closest_match(name, [EMAIL, *defined_destinations], 0.6)
            raise BadInput(
                f"{files.format_key_location('destinations', index)}: destination {quote_value(name)} is not defined "
                f"under `destinations` in daybook.yaml. {f'Did you mean {match}?' if match else 'Define it there.'}"
            )


def list_type_names(home: Path) -> list[str]:
    return sorted(
        path.name for path in home.glob("reports/*/") if not is_ignored(path.name) and not _is_abandoned(path)
    )


def get_retired_names(home: Path) -> list[str]:
    """Return each `name` for which reports/_name exists and reports/name does not."""
    retired_names = {path.name.removeprefix("_") for path in home.glob("reports/_*/") if not _is_abandoned(path)}
    return sorted(retired_names - set(list_type_names(home)))


def require_type(home: Path, name: str) -> None:
    type_names = list_type_names(home)
    if name not in type_names:
        hint = format_suggestion(name, type_names) if type_names else "Add one with `daybook new`."
        raise BadInput(f"There is no report type {quote_value(name)} in {home / 'reports'}. {hint}")


def check_name(name: str) -> None:
    if not _TYPE_NAME_PATTERN.fullmatch(name):
        raise BadInput(
            f"{quote_value(name)} cannot name a report type. Use letters, digits, - and _, as in daily-usage."
        )


def _is_abandoned(directory: Path) -> bool:
    """Git leaves a deleted type's directory behind if it contains a __pycache__."""
    try:
        return all(is_ignored(path.name) for path in directory.iterdir())
    except OSError:
        return False


def _read_header(home: Path, name: str, defined_destinations: Collection[str] | None) -> Header:
    try:
        check_name(name)
        files = ReportFiles.read_directory(home, name, only=DEFINITION)
        planning = files.load_definition(_PlanningWithExtraKeys)
        for key in sorted((planning.model_extra or {}).keys() - _SIMILAR_BUILD_KEYS):
            # A pilot list under a misspelt key would otherwise plan the report for everyone.
            if suggestion := find_closest_match(key, Planning.model_fields, 0.75):
                location = files.format_key_location(key)
                raise BadInput(f"{location}: {quote_value(key)} is not a known key. Did you mean {suggestion}?")
        if defined_destinations is not None:
            check_destinations(files, planning, defined_destinations)
    except BadInput as error:
        return Header(name, None, (), str(error))
    return Header(name, planning.schedule, planning.tenants, planning=planning)
