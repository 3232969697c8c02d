"""The values that pass between fetching, rendering and delivering."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import date, datetime, timedelta
from typing import Any, Literal

from daybook.core.errors import DaybookError

SEE_PREVIEW = "`daybook preview` shows the whole message."


@dataclass(frozen=True, slots=True)
class ReportRequest:
    """One tenant's report for one window."""

    tenant_id: str
    name: str
    timezone: str
    locale: str
    columns: Mapping[str, Any]
    first_date: date
    report_date: date
    window_start: datetime
    window_end: datetime
    _: KW_ONLY
    previous_window_start: datetime | None = None
    previous_window_end: datetime | None = None
    schedule: str = "daily"
    fiscal_year_start_month: int = 1
    # The recipient columns of this variant.
    recipient: Mapping[str, Any] = field(default_factory=dict)
    # Set if `locale` is a recipient's. The source and the sender never depend on the recipient.
    tenant_locale: str | None = None
    # The Connection id and the schema, once resolved. They group requests, and never select the source of a query.
    location: tuple[str, str] | None = None


@dataclass(frozen=True, slots=True)
class Dataset:
    """Rows as queried. Column names may repeat, and instants are in the tenant's zone."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]


type Datasets = Mapping[str, Dataset]


class ReportError(DaybookError):
    """This report could not be built. The text never quotes its contents."""

    # The cause in full, which may quote rows. It is shown to the report's author, and never stored or logged.
    detail: str = ""

    def format_with_detail(self) -> str:
        return f"{str(self).removesuffix(SEE_PREVIEW).rstrip()} {self.detail}" if self.detail else str(self)


class ReportRejected(ReportError):
    """Not retryable: a tenant guard or a stated limit stopped the report."""


class InvalidTypeError(ReportError):
    """The report type's files cannot be loaded. That applies to all of its reports, so waiting spends no attempt."""


class NotReady(ReportError):
    """The data is late, or an API is rate limiting. Waiting spends no attempt."""

    def __init__(self, reason: str, retry_after: timedelta | None = None) -> None:
        # report.py raises this too, and a bare number would fail later, outside its report.
        if not isinstance(retry_after, timedelta | None):
            raise TypeError("retry_after must be a timedelta, such as timedelta(minutes=10).")
        super().__init__(reason)
        self.retry_after = retry_after


class ReportSkipped(ReportError):
    """The type's own rule says that this report is not sent. `cause` is the delivery's."""

    def __init__(self, cause: Literal["empty", "send_if"], reason: str) -> None:
        super().__init__(reason)
        self.cause = cause


class CheckFailed(ReportError):
    """Datasets listed in `checks` have rows. `row_counts` is by dataset. Waiting spends no attempt."""

    def __init__(self, row_counts: Mapping[str, int]) -> None:
        super().__init__(
            " ".join(
                f"The check {name} returned {count:,} row{'s' * (count != 1)}." for name, count in row_counts.items()
            )
        )
        self.row_counts = row_counts
