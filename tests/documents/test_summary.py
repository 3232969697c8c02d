"""The figures, the data and the data hash that accompany a rendered report."""

import json
from decimal import Decimal

import pytest

from daybook.core.content import Figure
from daybook.reports.data_hash import hash_datasets
from daybook.reports.model import Dataset
from tests.documents.samples import (
    ITEMS,
    ODD_VALUES,
    build_column_dataset,
    build_renderer,
    build_request,
    render_report,
)

TOTALS = Dataset(["orders", "before", "margin"], [(120, 100, Decimal("0.31"))])
DATASETS = {"totals": TOTALS, "items": ITEMS}
NUMBERS = "blocks:\n- numbers: totals\n  columns: [{name: orders, previous: before}]\n"


def render_data(yaml, datasets=DATASETS, **files):
    files = {name.replace("_", "."): text for name, text in files.items()}
    content = build_renderer(yaml, files, include_data=True).render_content(build_request(), datasets)
    return json.loads(content.data, parse_float=Decimal)


def test_figures_have_the_displayed_text_and_the_value():
    content = render_report(NUMBERS, DATASETS)

    assert content.figures == (Figure("totals.orders", "Orders", "120", 120.0, "▲\xa020.0%", "vs. 100"),)
    assert content.row_counts == {"totals": 1, "items": 2}
    assert content.data is None


def test_figures_of_a_template_are_listed():
    content = render_report("", DATASETS, template="{{ show(numbers='totals', columns='margin') }}")

    assert [(figure.name, figure.value) for figure in content.figures] == [("totals.margin", 0.31)]


def test_figures_that_only_an_attachment_displays_are_marked():
    content = render_report(f"{NUMBERS}attachments: [report.pdf]\nattachment_only: true", DATASETS)

    assert [figure.is_in_body for figure in content.figures] == [False]


def test_data_omits_the_datasets_and_columns_that_are_not_displayed():
    assert render_data(NUMBERS) == {"totals": [{"orders": 120, "before": 100}]}


def test_data_has_an_attached_dataset_whole():
    assert render_data(f"{NUMBERS}attachments: [items.csv]")["items"][0] == {
        "item": "Paper",
        "units": 1200,
        "amount": Decimal("1234.50"),
        "at": "2026-08-22T15:04:00+02:00",
    }


def test_data_has_the_columns_that_a_template_names():
    data = render_data("", email_html_j2="{% for row in items %}{{ row.item }} {{ row['units'] }}{% endfor %}")

    assert data == {"items": [{"item": "Paper", "units": 1200}, {"item": "Ink", "units": 3}]}


def test_data_keeps_columns_with_equal_names():
    assert render_data("", {"items": Dataset(["n", "n"], [(1, 2)])}) == {"items": [{"n": 1, "n_2": 2}]}


@pytest.mark.parametrize("value", ODD_VALUES, ids=ascii)
def test_any_value_gives_valid_json_and_its_own_hash(value):
    datasets = build_column_dataset(value)

    assert list(render_data("", datasets)["items"][0]) == ["value"]
    assert hash_datasets(datasets) == hash_datasets(build_column_dataset(value)) != hash_datasets(DATASETS)
    assert hash_datasets(datasets) != hash_datasets(build_column_dataset("other"))


def test_the_data_hash_ignores_row_order_and_rounding_errors():
    assert hash_datasets(build_column_dataset(1, None, 0.1 + 0.2)) == hash_datasets(build_column_dataset(0.3, 1, None))


@pytest.mark.parametrize("values", [(1,), (1, 2, 2), (1, 3), (1, None), (1, 2.000001)])
def test_the_data_hash_changes_with_any_row(values):
    assert hash_datasets(build_column_dataset(*values)) != hash_datasets(build_column_dataset(1, 2))


def test_the_data_hash_of_a_long_dataset_also_ignores_only_the_order():
    values = list(range(2000))
    variants = values, values[::-1], [*values[:-1], 0]

    first, reordered, changed = (hash_datasets(build_column_dataset(*variant)) for variant in variants)

    assert first == reordered != changed


def test_the_data_hash_is_stable_between_releases():
    assert hash_datasets(DATASETS).hex() == "9ae518fd552190bad6f0240c9df7499a"
