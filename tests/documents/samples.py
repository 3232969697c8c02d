"""Small report types and datasets, and ways to read what they render to."""

import csv
import io
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from html.parser import HTMLParser
from uuid import UUID

from daybook.config.yaml_loader import load_model
from daybook.core.scheduling.timezones import get_zone
from daybook.documents.renderer import Renderer
from daybook.reports.layout import Layout
from daybook.reports.model import Dataset, ReportRequest

AFTERNOON = datetime(2026, 8, 22, 15, 4, tzinfo=get_zone("Europe/Berlin"))
ITEMS = Dataset(
    ["item", "units", "amount", "at"],
    [("Paper", 1200, Decimal("1234.50"), AFTERNOON), ("Ink", 3, Decimal("-7.25"), AFTERNOON)],
)
ODD_VALUES = [
    None,
    True,
    float("nan"),
    float("-inf"),
    Decimal("NaN"),
    Decimal("Infinity"),
    1e-300,
    10**50,
    b"\x00\xff",
    timedelta(days=-1, hours=2),
    UUID(int=7),
    {"a": [1, None]},
    [Decimal("1.5"), None],
    [[date(2026, 8, 22)]],
    date(1, 1, 1),
    time(23, 59),
    "bell\x07 nul\x00 \ud800\r\nnext",
]


def build_renderer(yaml="", files=None, datasets=None, max_message_size=25_000_000, include_data=False):
    text = f"title: Usage\n{yaml}"
    folder = {name: data if isinstance(data, bytes) else data.encode() for name, data in (files or {}).items()}
    layout = load_model(text, "reports/usage/report.yaml", Layout)
    files = {"report.yaml": text.encode(), **folder}
    return Renderer(layout, "reports/usage", files, datasets, max_message_size, include_data)


def build_request(name="North School", locale="en", days=1, **columns):
    end = datetime(2026, 8, 22, 22, tzinfo=UTC)
    first, last = date(2026, 8, 23 - days), date(2026, 8, 22)
    return ReportRequest("north", name, "Europe/Berlin", locale, columns, first, last, end - timedelta(days=days), end)


def render_report(yaml="", datasets=None, template=None, files=None, **tenant):
    files = {"email.html.j2": template, **(files or {})} if template else files
    return build_renderer(yaml, files).render_content(
        build_request(**tenant), {"items": ITEMS} if datasets is None else datasets
    )


def build_column_dataset(*values, name="value"):
    return {"items": Dataset([name], [(value,) for value in values])}


def get_attachments(content):
    return {file.name: file.data for file in content.attachments}


def parse_csv_rows(data):
    return list(csv.reader(io.StringIO(data.decode("utf-8-sig"), newline="")))


class ParsedHtml(HTMLParser):
    """`elements` holds (tag, attributes), and `rows` the texts of the data tables' cells."""

    def __init__(self, html):
        super().__init__()
        self.elements, self.rows = [], []
        self._in_table = self._in_cell = False
        self.feed(html)

    def find_all(self, name):
        return [attributes for tag, attributes in self.elements if tag == name]

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))
        if tag == "table":
            self._in_table = dict(attrs).get("role") != "presentation"
        elif self._in_table and tag == "tr":
            self.rows.append([])
        elif self._in_table and tag in ("td", "th"):
            self.rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_table &= tag != "table"
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        if self._in_cell:
            self.rows[-1][-1] += data.replace("\xa0", " ")


def format_column_cells(*values, name="value", keys="", **tenant):
    """Return how a table shows one column of values."""
    yaml = f"blocks: [{{table: items, columns: [{{name: {name}, {keys}}}]}}]"
    return [
        cell
        for (cell,) in ParsedHtml(render_report(yaml, build_column_dataset(*values, name=name), **tenant).html).rows[1:]
    ]
