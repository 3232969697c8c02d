"""The schema of a report's test file. docs/reports.md describes it."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from daybook.config.yaml_loader import StrictModel
from daybook.core.parsing import Day, LocaleName, TimeOfDay
from daybook.core.scheduling.timezones import parse_zone

type Outcome = Literal["sent", "skipped", "held", "not_ready", "rejected"]
# Its values in the order of the columns, or by their names.
type Row = list[Any] | dict[str, Any]
type Texts = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class CaseTenant(StrictModel):
    id: str
    name: str | None = None
    timezone: Annotated[str, AfterValidator(parse_zone)] = "UTC"
    locale: LocaleName | None = None
    cutoff: TimeOfDay | None = None
    columns: dict[str, Any] = Field(default_factory=dict)


class CaseRecipient(BaseModel, extra="allow"):
    """A row of the recipients file. Every other key is a column."""

    locale: LocaleName | None = None


class Table(StrictModel):
    """Without `columns`, tests/schema.sql must create the table."""

    columns: dict[str, str] = Field(default_factory=dict)
    rows: list[Row] = Field(default_factory=list)


class Case(StrictModel):
    tenant: Annotated[CaseTenant, BeforeValidator(lambda value: {"id": value} if isinstance(value, str) else value)]
    recipient: CaseRecipient = Field(default_factory=CaseRecipient)
    date: Day
    engine: Literal["postgres", "sqlite", "duckdb", "mysql"] = "postgres"
    tables: dict[
        str, Annotated[Table, BeforeValidator(lambda value: {"rows": value} if isinstance(value, list) else value)]
    ] = Field(default_factory=dict)
    expect: dict[str, list[Row]] = Field(default_factory=dict)
    shows: Texts = Field(default_factory=list)
    hides: Texts = Field(default_factory=list)
    outcome: Outcome = "sent"

    @model_validator(mode="after")
    def _require_assertion(self) -> Self:
        if not (self.expect or self.shows or self.hides or "outcome" in self.model_fields_set):
            raise ValueError("the test checks nothing. Add expect, shows, hides or outcome.")
        if self.outcome != "sent" and (self.shows or self.hides):
            raise ValueError(f"with outcome {self.outcome} there is no e-mail. Remove shows and hides.")
        if self.outcome in ("not_ready", "rejected") and self.expect:
            raise ValueError(f"with outcome {self.outcome} there are no datasets. Remove expect.")
        return self
