"""Parses the cells of one row into a Tenant."""

import csv
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from functools import lru_cache
from typing import Any

import msgspec

from daybook.core.addresses import Address, parse_addresses
from daybook.core.formatting import format_suggestion, quote_value
from daybook.core.parsing import parse_date, parse_locale, parse_time, split_names
from daybook.core.scheduling.periods import Clock
from daybook.core.scheduling.timezones import get_zone, parse_zone
from daybook.core.tenant import NULL_VALUES, BadRow, Tenant
from daybook.settings import Settings
from daybook.tenants.header_parser import OPTIONAL, REQUIRED
from daybook.tenants.snapshot import Record

MAX_ID_LENGTH = 200
MAX_RECIPIENTS = 100_000

_TEXT_ESCAPE = re.compile(r"""="(.*)"|'(\d+)""")
_ROUNDED_NUMBER = re.compile(r"\d(?:[.,]\d+)?[Ee]\+\d+|\d+\.0+")
_FORMULA_ERROR = re.compile(r"#(?:N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|SPILL!|ERROR!|###+)")
_parse_zone_cached = lru_cache(maxsize=4096)(parse_zone)


class RowParser:
    def __init__(self, filename: str, names: Sequence[str], settings: Settings, known_types: Collection[str]) -> None:
        self._filename = filename
        self._names = names
        self._id_index = names.index("tenant_id")
        self._settings = settings
        self._types = {name.casefold(): name for name in sorted(known_types)}

    def get_tenant_id(self, record: Record) -> str:
        return parse_tenant_id(record.cells[self._id_index] if self._id_index < len(record.cells) else None)

    def parse_row(self, record: Record) -> Tenant | BadRow:
        location, tenant_id = f"{self._filename} row {record.number}", self.get_tenant_id(record)
        has_valid_id = 0 < len(tenant_id) <= MAX_ID_LENGTH and tenant_id.isprintable()
        try:
            if record.error_message:
                raise ValueError(record.error_message)
            if not has_valid_id:
                raise ValueError(f"tenant_id {quote_value(tenant_id)} must be 1 to {MAX_ID_LENGTH} visible characters.")
            return self._build_tenant(tenant_id, record.cells, location)
        except ValueError as error:
            if has_valid_id:
                problem = f"{location}: {error} Tenant {quote_value(tenant_id)} is held back."
                return BadRow(tenant_id, problem, self._get_own_columns(record.cells))
            return BadRow(None, f"{location}: {error}")

    def _get_own_columns(self, cells: Sequence[Any]) -> dict[str, Any]:
        return {
            name: cell
            for name, cell in zip(self._names, cells, strict=False)
            if name not in ("", *REQUIRED, *OPTIONAL) and isinstance(cell, str | int) and str(cell).isprintable()
        }

    def _build_tenant(self, tenant_id: str, cells: Sequence[Any], location: str) -> Tenant:
        if b"\\u0000" in msgspec.json.encode(cells):
            raise ValueError("has a NUL character. Type the row again.")
        row = dict(zip(self._names, [*cells, *[""] * (len(self._names) - len(cells))], strict=False))
        row.pop("", None)
        del row["tenant_id"]
        name = row.pop("name")
        name = tenant_id if name in (None, "") else " ".join(str(name).split())
        if _ROUNDED_NUMBER.fullmatch(tenant_id):
            raise ValueError(
                f"tenant_id {quote_value(tenant_id)} was rewritten as a number. Format the column as text."
            )
        for text in (tenant_id, name):
            if _FORMULA_ERROR.fullmatch(text):
                raise ValueError(f"{quote_value(text)} is a spreadsheet's error. Correct the formula and save again.")

        def pop_value[T, D](column: str, parse: Callable[[Any], T], default: D, as_text: bool = True) -> T | D:
            cell = row.pop(column, None)
            try:
                return default if cell in NULL_VALUES else parse(str(cell) if as_text else cell)
            except ValueError as error:
                raise ValueError(f"{column} {error}") from None

        settings = self._settings
        if (timezone := pop_value("timezone", _parse_zone_cached, None)) is None:
            raise ValueError("timezone is empty. Name the tenant's zone, such as Europe/Berlin.")
        recipients = pop_value("recipients", parse_recipients, (), as_text=False)
        # With destinations, the sync reports only a tenant that gets an e-mailed type.
        if not recipients and not settings.destinations:
            raise ValueError("has no recipients. Add an address, or remove the row.")
        cutoff, send_at = (
            pop_value("cutoff", parse_time, settings.cutoff),
            pop_value("send_at", parse_time, settings.send_at),
        )
        locale = pop_value("locale", parse_locale, settings.locale)
        reports = pop_value("reports", self._parse_report_types, None, as_text=False)
        starts_on = pop_value("starts_on", lambda text: _parse_local_date(text, timezone), settings.starts_on)
        clock = Clock(timezone, cutoff, send_at)
        return Tenant(tenant_id, name, clock, locale, recipients, reports, starts_on, row, location)

    def _parse_report_types(self, cell: object) -> tuple[str, ...] | None:
        names = [name for item in _split_array(cell) for name in split_names(item)]
        if [name.casefold() for name in names] == ["all"] and "all" not in self._types:
            return None
        for name in names:
            if name.casefold() not in self._types:
                raise ValueError(
                    f"{quote_value(name)} is not a report type. {format_suggestion(name, self._types.values())}"
                )
        return tuple(sorted({self._types[name.casefold()] for name in names}))


def parse_tenant_id(cell: object) -> str:
    text = "" if cell is None else str(cell)
    # Both are ways to stop a spreadsheet from turning 007 into 7.
    return match[1] or match[2] or "" if (match := _TEXT_ESCAPE.fullmatch(text)) else text


def parse_recipients(cell: object) -> tuple[Address, ...]:
    items = _split_array(cell)
    recipients = parse_addresses(items[0] if len(items) == 1 else items)
    if len(recipients) > MAX_RECIPIENTS:
        raise ValueError(f"has more than {MAX_RECIPIENTS:,} addresses. Split the tenant.")
    return recipients


def _split_array(cell: object) -> list[str]:
    """Return the items of an array, also of one that was exported as text: {a,b} or ["a", "b"]."""
    if isinstance(cell, list):
        return [str(item) for item in cell if item is not None]
    text = str(cell)
    if isinstance(cell, str) and text[0] + text[-1] in ("{}", "[]"):
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(text, type=list[str])
        with suppress(csv.Error):
            items = next(csv.reader([text[1:-1]], escapechar="\\", skipinitialspace=True), [])
            return [item for item in items if item != "NULL"]
    return [text]


def _parse_local_date(text: str, timezone: str) -> date:
    """Parse a date, or convert a timestamp such as `created_at` to the date in `timezone`."""
    with suppress(ValueError, OverflowError):
        timestamp = datetime.fromisoformat(text)
        if timestamp.time() != time(0):
            text = str((timestamp.astimezone(get_zone(timezone)) if timestamp.tzinfo else timestamp).date())
    return parse_date(text)
