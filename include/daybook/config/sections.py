"""The base class of daybook.yaml's sections, and the value types that they share."""

from datetime import timedelta
from typing import Annotated, Any

from pydantic import AfterValidator, Field, model_validator

from daybook.config.yaml_loader import StrictModel
from daybook.core.parsing import Duration


def _require_nonzero(duration: timedelta) -> timedelta:
    if duration < timedelta(milliseconds=1):
        raise ValueError("must be longer than zero.")
    return duration


def _require_timer_range(timeout: timedelta) -> timedelta:
    # Postgres and poll() both count milliseconds in 31 bits.
    if timeout > timedelta(days=24):
        raise ValueError("is too long. The most is 24d.")
    return timeout


PositiveDuration = Annotated[Duration, AfterValidator(_require_nonzero)]
Timeout = Annotated[PositiveDuration, AfterValidator(_require_timer_range)]
Concurrency = Annotated[int, Field(ge=1, le=1000)]
Rate = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Attempts = Annotated[int, Field(ge=1, le=1000)]
Name = Annotated[str, Field(min_length=1)]


class Section(StrictModel):
    @model_validator(mode="before")
    @classmethod
    def _drop_null_values(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}
        return data
