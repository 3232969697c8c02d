"""The trigger forms, and the request that a run's type, logical date and form values add up to."""

from collections.abc import Collection, Mapping
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, Any

from airflow.sdk import Param

from daybook.airflow.timetable import get_report_date, get_utc_midnight
from daybook.core.errors import BadInput
from daybook.core.filters import PlanFilter
from daybook.core.formatting import format_suggestion, quote_value
from daybook.core.parsing import parse_date
from daybook.core.scheduling.periods import DAY

if TYPE_CHECKING:
    from daybook.engine.runs import RunRequest

# Airflow then rejects an invalid date in the form itself. Not for a DAG that can be backfilled: there a schema
# violation is an HTTP 500 that leaves an empty backfill behind, so the task `plan` reports the date instead.
_DATE_SCHEMA = {"if": {"minLength": 1}, "then": {"format": "date"}}
# Airflow shows the same fields for a single run and for a backfill, and has no other place for a DAG's own text.
_REPORT_DATE_HELP = """\
**Single Run:** the day that the reports are about, as YYYY-MM-DD. Empty: the latest that is due.

**Backfill:** leave this empty. From and To are the first and last report date.

- **Type 00:00 or 23:59 as their times.** They are then read as typed, in this bucket's zone and from UTC-11 to
  UTC+12. UTC+13 and +14 share their midnights with UTC-11 and -10: there, for a bucket of another zone, set
  Airflow's time zone to UTC.
- Any other time is read in a zone where From or To is 00:00 or 23:59: 09:00 UTC is that date, 15:00 UTC the next.
  If there is no such zone, as for 14:37, it is read in UTC.
- Choose **All Runs** to include dates that have a run, also one for other tenants. Nobody gets a report twice.
"""


def build_bucket_form() -> dict[str, Param]:
    return {
        "report_date": _build_date_param("Report date", _REPORT_DATE_HELP),
        "tenants": _build_list_param("Tenants", "Tenant ids, one on each line. Empty: all of this bucket."),
        "types": _build_types_param(),
    }


def build_recovery_form() -> dict[str, Param]:
    return {
        "first_date": _build_date_param(
            "First report date", "YYYY-MM-DD. Empty: each tenant's latest due reports.", **_DATE_SCHEMA
        ),
        "last_date": _build_date_param(
            "Last report date", "YYYY-MM-DD, included. Empty: only the first date.", **_DATE_SCHEMA
        ),
        "tenants": _build_list_param("Tenants", "Tenant ids, one on each line. Empty: all."),
        "types": _build_types_param(),
        "dry_run": _build_boolean_param(
            "Dry run", "List who would get mail, in the log of the task plan. Nothing is written or sent."
        ),
        "expected_digest": Param(
            "",
            "From the log of a dry run. The run then has exactly that effect, or fails and plans nothing.",
            title="Expected digest",
            type=["null", "string"],
        ),
        "confirm": _build_boolean_param("Confirm a long range", "Needed for more than 7 dates."),
    }


def _build_types_param() -> Param:
    return _build_list_param("Report types", "Directory names under reports/, one on each line. Empty: all.")


def _build_date_param(title: str, description: str, **schema: Any) -> Param:
    """Return a text field. `format="date"` would give a date input, which submits an impossible date as empty."""
    return Param("", title=title, description_md=description, type=["null", "string"], **schema)


def _build_list_param(title: str, description: str) -> Param:
    return Param(None, description, title=title, type=["null", "array"], items={"type": "string"})


def _build_boolean_param(title: str, description: str) -> Param:
    return Param(False, description, title=title, type="boolean")


def read_request(run: Any, fields: Collection[str], bucket: str | None) -> "RunRequest":
    """`run` is the task's `dag_run`, and `fields` are those of its DAG's form."""
    from daybook.engine.runs import RunRequest

    form = run.conf or {}
    for name in sorted(form.keys() - set(fields)):
        # Ignoring a misspelt "tenants" would send to everybody.
        raise BadInput(f"The form has no field {quote_value(name)}. {format_suggestion(name, fields)}")
    first, last = _read_date(form, "report_date") or _read_date(form, "first_date"), _read_date(form, "last_date")
    if last and not first:
        raise BadInput("The form has a last report date but no first one. Fill in both.")
    source = {"scheduled": "schedule", "backfill": "backfill"}.get(run.run_type, "manual")
    if source == "manual":
        if not first and run.logical_date is None and _is_ui_submission(form, fields):
            raise BadInput(
                "Logical Date is empty or an impossible date, and the form has no report date. "
                "Trigger again with a report date, or leave Logical Date as it is for the latest due reports."
            )
        first = first or _infer_report_date(run.logical_date, run.run_after)
    elif first:
        raise BadInput("A backfill takes its report dates from its range. Leave the form's report date empty.")
    else:
        first = get_report_date(run.logical_date)
    selection = PlanFilter(first, last or first, _read_names(form, "tenants"), _read_names(form, "types"), bucket)
    expected_digest = (form.get("expected_digest") or "").strip() or None
    return RunRequest(selection, source, bool(form.get("dry_run")), bool(form.get("confirm")), expected_digest)


def build_operator_selection(types: Any, tenants: Any, report_date: Any) -> PlanFilter:
    """Parse the rendered arguments of SendReportsOperator. Only None means "all" or "the latest due date"."""
    if report_date == "":
        raise BadInput("report_date is empty. Give a date as YYYY-MM-DD, or None for the latest that is due.")
    day = _read_date({"report_date": report_date and str(report_date)}, "report_date")
    return PlanFilter(day, day, _parse_name_argument(tenants), _parse_name_argument(types))


def _parse_name_argument(value: Any) -> tuple[str, ...] | None:
    if value is None:
        return None
    return tuple(dict.fromkeys(map(str, [value] if isinstance(value, str | int) else value)))


def _is_ui_submission(form: Mapping[str, Any], fields: Collection[str]) -> bool:
    """The UI submits every field, and "" for a date left blank. It submits an impossible Logical Date as null."""
    return form.keys() == set(fields) and "" in form.values()


def _infer_report_date(logical_date: datetime | None, triggered_at: datetime) -> date | None:
    """A bare date is a report date, as in a backfill. The current time, which the UI fills in, means nothing."""
    if logical_date is None:
        return None
    day = logical_date.astimezone(UTC).date()
    if logical_date == get_utc_midnight(day):
        return day
    if logical_date < triggered_at - DAY:
        raise BadInput("The logical date does not choose the reports. Trigger again, with a report date in the form.")
    return None


def _read_date(form: Mapping[str, Any], name: str) -> date | None:
    try:
        return parse_date(form[name]) if form.get(name) else None
    except ValueError as error:
        raise BadInput(f"{name}: {error}") from None


def _read_names(form: Mapping[str, Any], name: str) -> tuple[str, ...] | None:
    return tuple(dict.fromkeys(line.strip() for line in form.get(name) or () if line.strip())) or None
