"""Reduces a report's datasets to the numbers that the anomaly check compares."""

import math
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from daybook.engine.anomalies.rule import Measures
from daybook.reports.definition import Definition
from daybook.reports.model import Datasets
from daybook.sources.row_guards import find_tenant_id_indexes


def compute_measures(definition: Definition, datasets: Datasets) -> Measures:
    """Return each row count and each headline number. Without a `numbers` block, every column's sum is one.

    A shared dataset is left out: it is one observation, whatever the number of tenants.
    """
    blocks = [block for block in definition.blocks or () if block.numbers]
    measures: dict[str, float] = {}
    for name, dataset in datasets.items():
        if name in definition.shared:
            continue
        measures[f"The row count of {name}"] = len(dataset.rows)
        own_blocks = [block for block in blocks if block.numbers == name]
        headline_names = {
            column for block in own_blocks for column in [item.name for item in block.columns] or dataset.columns
        }
        # A column that repeats the previous period would hold the day after a holiday too.
        headline_names -= {column.previous for block in own_blocks for column in block.columns}
        id_indexes = find_tenant_id_indexes(dataset.columns)
        for index, column in enumerate(dataset.columns):
            if index not in id_indexes and (column in headline_names or not blocks):
                description = f"{name}.{column}" if blocks else f"The sum of {name}.{column}"
                measures[description] = _sum_numbers(row[index] for row in dataset.rows)
    return measures


def _sum_numbers(values: Iterable[Any]) -> float:
    total = sum(float(value) for value in values if type(value) in (int, float, Decimal))
    return total if math.isfinite(total) else 0
