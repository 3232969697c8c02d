"""daybook.yaml, and the DAYBOOK_* variables that override it. docs/settings.md describes each setting."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import time, timedelta
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from daybook.config.connections import FALLBACK_RELAY
from daybook.config.destinations import Archive as Archive
from daybook.config.destinations import DestinationSettings, validate_destination_names
from daybook.config.env_overrides import apply_overrides
from daybook.config.extra_headers import build_extra_headers
from daybook.config.home import SETTINGS_FILE, read_text
from daybook.config.relay_presets import PRESETS
from daybook.config.sections import Attempts, Concurrency, Name, Rate, Section, Timeout
from daybook.config.sections import PositiveDuration as PositiveDuration
from daybook.config.yaml_loader import KeyPath, find_line_number, load_data, validate_model
from daybook.core.addresses import Address, parse_address
from daybook.core.errors import BadInput
from daybook.core.formatting import format_suggestion, quote_value
from daybook.core.parsing import Day, Duration, LocaleName, Size, TimeOfDay, build_text_validator, split_names
from daybook.core.scheduling.holiday_spec import Holidays

_PRESET_LIMITS = {"connections", "rate_per_second", "max_message_size"}


def _validate_url(url: str) -> str:
    # The value is not quoted, since a heartbeat URL is a secret.
    if not re.fullmatch(r"https?://[^\s/?#<>]+[^\s<>]*", url, re.IGNORECASE) or not url.isprintable():
        raise ValueError("is not a URL. Write it like https://airflow.acme.example.")
    return url


def _convert_scalars(value: Any) -> Any:
    """A notifier's arguments have no model to convert them, so booleans and plain numbers are converted here."""
    if isinstance(value, dict):
        return {key: _convert_scalars(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_convert_scalars(item) for item in value]
    if isinstance(value, str) and value.lower() in ("true", "false"):
        return value.lower() == "true"
    if isinstance(value, str) and re.fullmatch(r"(0|[1-9]\d{,5})(\.\d{1,3})?", value):
        return float(value) if "." in value else int(value)
    return value


def _parse_name_list(value: Any) -> Any:
    """Accept comma-separated text, with or without brackets, which is how a DAYBOOK_* variable supplies a list."""
    return split_names(value.strip("[]")) if isinstance(value, str) else value


def _validate_relay_name(relay: str) -> str:
    name = re.sub(r"[\s_-]", "", relay.casefold())
    if name not in PRESETS:
        raise ValueError(f"{quote_value(relay)} is not a relay preset. {format_suggestion(name, PRESETS)}")
    return name


RelayName = Annotated[str, AfterValidator(_validate_relay_name)]
Mailbox = Annotated[Address, build_text_validator(parse_address, Address)]
Count = Annotated[int, Field(ge=1, le=10**9)]
Limit = Annotated[Size, Field(ge=1000)]
Url = Annotated[str, AfterValidator(_validate_url)]
NameList = Annotated[tuple[Name, ...], BeforeValidator(_parse_name_list)]


class Delivery(Section):
    connections: Concurrency = 8
    rate_per_second: Rate | None = None
    lease: PositiveDuration = timedelta(minutes=2)
    attempts: Attempts = 5
    first_retry: PositiveDuration = timedelta(minutes=1)
    timeout: Timeout = timedelta(seconds=60)
    max_message_size: Limit = 25_000_000


class FallbackRelay(Section):
    """`fallback_relay: ses` is short for `{relay: ses}`. An unset limit is the preset's, or the general default."""

    relay: RelayName | None = None
    connection: Name = FALLBACK_RELAY
    connections: Concurrency | None = None
    rate_per_second: Rate | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_relay_name(cls, data: Any) -> Any:
        return {"relay": data} if isinstance(data, str) else data


class Source(Section):
    queries: Concurrency = 8
    timeout: Timeout = timedelta(minutes=5)
    tenant_columns: NameList = ()
    shared_tables: NameList = ()


class Reports(Section):
    max_rows: Count = 500_000
    render_deadline: PositiveDuration = timedelta(minutes=10)


class Notifier(Section):
    use: str
    args: Annotated[dict[str, Any], AfterValidator(_convert_scalars)] = Field(default_factory=dict, repr=False)

    @field_validator("use")
    @classmethod
    def _validate_class_path(cls, use: str) -> str:
        if "." not in use or not all(part.isidentifier() for part in use.split(".")):
            raise ValueError(f"{quote_value(use)} is not the path of a class. Write it like package.module.Notifier.")
        return use


class Alerts(Section):
    grace: Duration = timedelta(minutes=30)
    notifiers: list[Notifier] = Field(default_factory=list)
    heartbeat_url: Url | None = Field(default=None, repr=False)


class Api(Section):
    requests_per_minute: Count = 600
    max_body_size: Limit = 1_000_000


class Holds(Section):
    table: Name
    connection: Name = "daybook_holds"
    id_column: Name = "id"
    version_column: Name = "version"
    state_column: Name = "state"
    time_column: Name = "created_at"
    held: Name = "held"
    expired: Name = "expired"
    window: Duration = timedelta(hours=24)
    batch_size: Annotated[int, Field(ge=1, le=100_000)] = 500
    every: PositiveDuration = timedelta(minutes=1)
    late_after: PositiveDuration = timedelta(minutes=5)

    @model_validator(mode="after")
    def _require_distinct_states(self) -> "Holds":
        if self.held == self.expired:
            raise ValueError("held and expired are the same state. Give each its own value.")
        return self


class Settings(Section):
    sender: Mailbox
    reply_to: Mailbox | None = None
    redirect_to: Mailbox | None = None
    send_at: TimeOfDay = time(7)
    cutoff: TimeOfDay = time(0)
    locale: LocaleName = "en"
    catch_up: PositiveDuration = timedelta(days=3)
    starts_on: Day | None = None
    holidays: Holidays | None = None
    relay: RelayName | None = None
    fallback_relay: FallbackRelay | None = None
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    public_url: Url | None = None
    delivery: Delivery = Field(default=Delivery(), validate_default=True)
    source: Source = Source()
    reports: Reports = Reports()
    alerts: Alerts = Alerts()
    api: Api = Api()
    holds: Holds | None = None
    destinations: dict[str, DestinationSettings] = Field(default_factory=dict)
    archive: Archive | None = None

    _validate_destination_names = field_validator("destinations")(validate_destination_names)

    @property
    def has_download_links(self) -> bool:
        """Whether an attachment over the message limit is sent as a link to the archive."""
        return bool(self.archive and self.public_url)

    def get_destination_delivery(self, name: str) -> Delivery:
        """Return `delivery` with the limits of destination `name`. The relay's limits never apply to it."""
        destination = self.destinations[name]
        overrides = destination.model_dump(include={"attempts", "timeout"}, exclude_none=True)
        limits = {"connections": destination.connections, "rate_per_second": destination.rate_per_second}
        return self.delivery.model_copy(update=overrides | limits)

    def get_fallback_settings(self) -> "Settings":
        """Return a copy whose `relay` and whose limits in `delivery` are those of `fallback_relay`."""
        fallback = self.fallback_relay
        assert fallback is not None
        preset = PRESETS.get(fallback.relay or "")
        limits = {
            key: getattr(fallback, key, None) or getattr(preset, key, None) or Delivery.model_fields[key].default
            for key in _PRESET_LIMITS
        }
        return self.model_copy(update={"relay": fallback.relay, "delivery": self.delivery.model_copy(update=limits)})

    @field_validator("delivery")
    @classmethod
    def _apply_preset_limits(cls, delivery: Delivery, info: ValidationInfo) -> Delivery:
        preset = PRESETS.get(info.data.get("relay") or "")
        unset = _PRESET_LIMITS - delivery.model_fields_set
        return delivery.model_copy(update={key: value for key in unset if (value := getattr(preset, key, None))})

    @field_validator("headers")
    @classmethod
    def _validate_headers(cls, headers: dict[str, str], info: ValidationInfo) -> dict[str, str]:
        build_extra_headers(headers, info.data.get("relay"))
        if fallback := info.data.get("fallback_relay"):
            build_extra_headers(headers, fallback.relay)
        return headers

    @field_validator("archive")
    @classmethod
    def _separate_staging_archive(cls, archive: Archive, info: ValidationInfo) -> Archive:
        """Staging may share daybook.yaml with production, and must not delete production's objects."""
        if not info.data.get("redirect_to"):
            return archive
        return archive.model_copy(update={"url": f"{archive.url.removesuffix('/')}/staging"})

    @field_validator("public_url")
    @classmethod
    def _validate_public_url(cls, url: str) -> str:
        if re.search(r"[?#@]", url) or not url.isascii():
            raise ValueError("must be plain ASCII with no login, ? or #. Write it like https://airflow.acme.example.")
        return url.rstrip("/")


class _HoldsSection(Section):
    holds: Holds | None = None


class _AlertsSection(Section):
    alerts: Alerts = Alerts()


def load_settings(home: Path) -> Settings:
    text = read_text(home, SETTINGS_FILE)
    return _validate_settings(load_data(text, SETTINGS_FILE) or {}, Settings, text, os.environ)


def load_holds(home: Path) -> Holds | None:
    return _load_section(home, _HoldsSection).holds


def load_alerts(home: Path) -> Alerts:
    return _load_section(home, _AlertsSection).alerts


def get_holds_interval(home: Path) -> timedelta | None:
    """Return None without `holds:`. An invalid section gets the default, so that its DAG remains and fails visibly."""
    try:
        holds = load_holds(home)
    except BadInput:
        with suppress(BadInput):
            if _get_section_variables("holds") or _extract_section(read_text(home, SETTINGS_FILE), "holds"):
                return Holds(table="unknown").every
        return None
    return holds.every if holds else None


def _load_section[M: Section](home: Path, model: type[M]) -> M:
    """Load the only field of `model`, ignoring errors in the other sections of the file."""
    [name] = model.model_fields
    text = read_text(home, SETTINGS_FILE)
    try:
        document = load_data(text, SETTINGS_FILE)
    except BadInput:
        text = _extract_section(text, name)
        document = load_data(text, SETTINGS_FILE)
    data = {name: document.get(name) if isinstance(document, dict) else None}
    return _validate_settings(data, model, text, _get_section_variables(name))


def _get_section_variables(name: str) -> dict[str, str]:
    return {key: value for key, value in os.environ.items() if key.startswith(f"DAYBOOK_{name.upper()}")}


def _extract_section(text: str, name: str) -> str:
    """Return the top-level key `name` and its indented block, with their line numbers preserved."""
    block = re.search(rf"^{name} *:.*(\n([ \t#].*)?$)*", text, re.MULTILINE)
    return "\n" * text.count("\n", 0, block.start()) + block[0] if block else ""


def _validate_settings[M: Section](data: Any, model: type[M], text: str, environ: Mapping[str, str]) -> M:
    variables = apply_overrides(data, model, environ) if isinstance(data, dict) else {}

    def format_location(path: KeyPath) -> str:
        for length in range(len(path), 0, -1):
            if variable := variables.get(tuple(path[:length])):
                return variable
        return f"{SETTINGS_FILE} line {find_line_number(text, path)}"

    return validate_model(data, model, format_location)
