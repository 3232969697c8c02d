"""Lists the headline numbers that a rendered report displays."""

from contextlib import suppress
from decimal import Decimal
from math import isfinite

from daybook.core.content import Figure
from daybook.documents.column_selection import select_columns
from daybook.documents.document import Metrics
from daybook.documents.render_context import RenderContext


def list_figures(context: RenderContext) -> tuple[Figure, ...]:
    """A column that several blocks display is listed once."""
    figures: dict[str, Figure] = {}
    for block, content in context.shown_blocks.values():
        if not isinstance(content, Metrics):
            continue
        dataset = context.datasets[str(block.dataset)]
        is_in_body = block.only != "pdf" and not context.compiled.layout.attachment_only
        for (index, column), metric in zip(select_columns(block, dataset.columns), content.items, strict=True):
            name, value = f"{block.dataset}.{column.name}", _to_float(dataset.rows[0][index])
            if name not in figures or (is_in_body and not figures[name].is_in_body):
                figures[name] = Figure(
                    name, metric.label, metric.value, value, metric.change, metric.comparison, is_in_body
                )
    return tuple(figures.values())


def _to_float(value: object) -> float | None:
    if isinstance(value, int | float | Decimal | str) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            return number if isfinite(number := float(value)) else None
    return None
