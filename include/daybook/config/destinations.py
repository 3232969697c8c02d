"""The `destinations` and `archive` sections of daybook.yaml. docs/destinations.md describes each key."""

from datetime import timedelta
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from daybook.config.sections import Attempts, Concurrency, Name, PositiveDuration, Rate, Section, Timeout
from daybook.config.storage_url import TEMPLATE_EXPRESSION, parse_storage_url
from daybook.core.destinations import EMAIL, validate_destination_name
from daybook.core.formatting import format_suggestion, quote_value
from daybook.core.parsing import Size

TEMPLATE_VARIABLES = ("report_date", "first_date", "report_type", "revision")
_TYPES = ("storage", "webhook", "slack")


def _validate_template(text: str) -> str:
    from daybook.config.inline_template import compile_template

    compile_template(text, TEMPLATE_VARIABLES)
    if "{" in TEMPLATE_EXPRESSION.sub("", text):
        raise ValueError("has a brace outside an expression. Use two on each side, as in {{ tenant.id }}.")
    return text


class _Destination(Section):
    """`attempts` and `timeout` default to those of `delivery`.

    `is_idempotent` means that a delivery whose outcome is unknown may be repeated, with the same id and content.
    """

    is_idempotent: ClassVar[bool] = True

    connections: Concurrency = 4
    rate_per_second: Rate | None = None
    attempts: Attempts | None = None
    timeout: Timeout | None = None


class _StorageLocation(Section):
    url: str
    connection: Name | None = None

    @model_validator(mode="after")
    def _validate_connection(self) -> Self:
        scheme = parse_storage_url(self.url).scheme
        if scheme == "sftp" and not self.connection:
            raise ValueError("an sftp:// url needs connection, the id of a Connection with the login and host key.")
        if scheme == "file" and self.connection:
            raise ValueError("a file:// url uses no connection. Remove it.")
        return self


class StorageSettings(_StorageLocation, _Destination):
    type: Literal["storage"]

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: str) -> str:
        for segment in parse_storage_url(url).templates:
            _validate_template(segment)
        return url


class WebhookSettings(_Destination):
    type: Literal["webhook"]
    connection: Name


class SlackSettings(_Destination):
    is_idempotent: ClassVar[bool] = False

    type: Literal["slack"]
    connection: Name
    channel: Annotated[Name, AfterValidator(_validate_template)]
    connections: Concurrency = 1


class Archive(_StorageLocation):
    retention: PositiveDuration | None = None
    timeout: Timeout = timedelta(seconds=30)
    link_lifetime: PositiveDuration = timedelta(days=30)
    max_linked_size: Annotated[Size, Field(ge=1000, le=500_000_000)] = 100_000_000

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: str) -> str:
        location = parse_storage_url(url)
        if location.scheme == "sftp":
            raise ValueError("the archive cannot use sftp://. Choose from: file, s3, gs, az.")
        if location.templates:
            raise ValueError("cannot be a template. Remove the {{ }}: the archive names its own keys.")
        return url


def _require_known_type(data: Any) -> Any:
    if not isinstance(data, dict):
        raise ValueError("expected key: value pairs, as in {type: webhook, connection: billing_hook}.")
    if not (type_name := data.get("type")):
        raise ValueError(f"type is required. Choose from: {', '.join(_TYPES)}.")
    if type_name not in _TYPES:
        raise ValueError(f"{quote_value(type_name)} is not a type. {format_suggestion(str(type_name), _TYPES)}")
    return data


DestinationSettings = Annotated[
    StorageSettings | WebhookSettings | SlackSettings, Field(discriminator="type"), BeforeValidator(_require_known_type)
]


def validate_destination_names[T](destinations: dict[str, T]) -> dict[str, T]:
    for name in destinations:
        if name == EMAIL:
            raise ValueError(f"the name {EMAIL} is reserved for the relay. Choose another name.")
        validate_destination_name(name)
    return destinations
