"""The result of `daybook diff`: which reports have changed since they were sent, and how."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from daybook.archive.errors import ArchiveUnavailableError
from daybook.core.content import Content
from daybook.core.errors import BadInput, DaybookError
from daybook.core.filters import DeliveryFilter
from daybook.core.keys import Key
from daybook.engine.archive_access import open_archive
from daybook.engine.context import AppContext
from daybook.engine.drift import Comparison, iter_comparisons
from daybook.engine.validation import validate_filter


@dataclass(frozen=True)
class FigureChange:
    """`old` or `new` is None if that side lacks the figure."""

    label: str
    old: str | None
    new: str | None


@dataclass(frozen=True)
class ChangedReport:
    """`variant` is empty for the tenant's own content. `note` says why `figures` is empty or has no old values."""

    key: Key
    revision: int
    variant: dict[str, object]
    figures: list[FigureChange] = field(default_factory=list)
    note: str | None = None


@dataclass(frozen=True)
class UncomparedReport:
    key: Key
    reason: str


@dataclass(frozen=True)
class Diff:
    """A key is in `changed` once for each variant that has changed."""

    changed: list[ChangedReport]
    not_compared: list[UncomparedReport]
    unchanged_count: int


def compute_diff(context: AppContext, delivery_filter: DeliveryFilter, figure_limit: int) -> Diff:
    """Only the first `figure_limit` changed reports are rendered, and read from the archive."""
    describer, changed, keys = _ChangeDescriber(context), list[ChangedReport](), set[Key]()
    not_compared: dict[Key, UncomparedReport] = {}
    for comparison in _iter_selected(context, delivery_filter):
        keys.add(comparison.key)
        if comparison.problem:
            not_compared[comparison.key] = UncomparedReport(comparison.key, comparison.problem)
        elif comparison.current and comparison.request:
            request = comparison.request
            has_own_locale = request.tenant_locale not in (None, request.locale)
            variant = {**request.recipient, **({"locale": request.locale} if has_own_locale else {})}
            report = ChangedReport(comparison.key, comparison.outcome.revision, variant)
            changed.append(describer.add_figures(report, comparison) if len(changed) < figure_limit else report)
    if delivery_filter.key and not keys:
        raise BadInput(f"{delivery_filter.key} has not been sent. See: daybook explain {delivery_filter.key}")
    unchanged_count = len(keys - {report.key for report in changed} - not_compared.keys())
    return Diff(changed, list(not_compared.values()), unchanged_count)


def select_changed(
    context: AppContext, delivery_filter: DeliveryFilter
) -> tuple[DeliveryFilter | None, list[UncomparedReport]]:
    """Narrow the filter to the recipients whose data has changed. It is None if there are none."""
    delivery_ids, tenants, not_compared = list[str](), set[str](), dict[Key, UncomparedReport]()
    for comparison in _iter_selected(context, delivery_filter):
        if comparison.problem:
            not_compared[comparison.key] = UncomparedReport(comparison.key, comparison.problem)
        elif comparison.current:
            delivery_ids += comparison.delivery_ids
            tenants.add(comparison.key.tenant_id)
    narrowed = replace(delivery_filter, tenants=tuple(sorted(tenants)), delivery_ids=tuple(delivery_ids))
    return narrowed if delivery_ids else None, list(not_compared.values())


def _iter_selected(context: AppContext, delivery_filter: DeliveryFilter) -> Iterator[Comparison]:
    if delivery_filter.first is None:
        raise BadInput("Name a key or give --date. The queries of every selected report run again.")
    return iter_comparisons(context, validate_filter(context, delivery_filter))


class _ChangeDescriber:
    def __init__(self, context: AppContext) -> None:
        self._archive = open_archive(context)
        self._archive_problem = None if self._archive else "The old figures need `archive` in daybook.yaml."

    def add_figures(self, report: ChangedReport, comparison: Comparison) -> ChangedReport:
        assert comparison.current
        try:
            new = comparison.current if isinstance(comparison.current, Content) else comparison.current()
        except DaybookError as error:
            return replace(report, note=str(error))
        old = self._load_sent_content(comparison)
        if isinstance(old, str):
            return replace(
                report,
                figures=[FigureChange(label, None, text) for label, text, _ in _list_figures(new).values()],
                note=old,
            )
        old_figures, new_figures = _list_figures(old), _list_figures(new)
        changes = []
        for name, (label, _, _) in (old_figures | new_figures).items():
            _, old_text, old_value = old_figures.get(name, (label, None, None))
            _, new_text, new_value = new_figures.get(name, (label, None, None))
            if old_value != new_value:
                changes.append(FigureChange(label, old_text, new_text))
        return replace(report, figures=changes, note=None if changes else "Only values within the rows have changed.")

    def _load_sent_content(self, comparison: Comparison) -> Content | str:
        """Return the reason if there is none. After one outage, the archive is not tried again."""
        if not (comparison.outcome.was_sent and comparison.outcome.content_hash):
            return "It was skipped, and would be sent now."
        if self._archive_problem or not self._archive:
            return str(self._archive_problem)
        try:
            return self._archive.load_content(comparison.key, comparison.outcome.content_hash)
        except DaybookError as error:
            if isinstance(error, ArchiveUnavailableError):
                self._archive_problem = str(error)
            return str(error)


def _list_figures(content: Content) -> dict[str, tuple[str, str, object]]:
    """Return the label, the text and the compared value of each headline number and row count."""
    figures: dict[str, tuple[str, str, object]] = {
        figure.name: (figure.label, figure.text, figure.text if figure.value is None else figure.value)
        for figure in content.figures
    }
    return figures | {name: (f"Rows of {name}", f"{count:,}", count) for name, count in content.row_counts.items()}
