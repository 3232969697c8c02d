"""Encodes the part of the datasets that a report displays or attaches, for destinations that take data."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import msgspec
from jinja2 import nodes

from daybook.documents.column_selection import get_used_column_indexes, select_columns
from daybook.documents.compiled_layout import CompiledLayout
from daybook.documents.plain_text import format_plain
from daybook.documents.render_context import RenderContext
from daybook.reports.layout import Block

# A decimal keeps all its digits, as a JSON number.
_encode = msgspec.json.Encoder(enc_hook=format_plain, decimal_format="number").encode


class ShownDataEncoder:
    """A dataset or column that no block, attachment or template names is left out, as it is from the e-mail."""

    def __init__(self, compiled: CompiledLayout) -> None:
        trees = [inline.tree for inline in compiled.inline_templates.values()]
        if template := compiled.email_template:
            trees += map(template.environment.parse, compiled.template_sources.values())
        self._template_names = {name for tree in trees for name in _list_names(tree)}
        self._attached_names = {item.stem for item in compiled.layout.attachments if item.extension != "pdf"}

    def encode_data(self, context: RenderContext) -> bytes:
        indexes: defaultdict[str, set[int]] = defaultdict(set)
        for block, _ in context.shown_blocks.values():
            indexes[str(block.dataset)] |= _get_block_indexes(block, context.datasets[str(block.dataset)].columns)
        for name, dataset in context.datasets.items():
            if name in self._attached_names:
                indexes[name].update(range(len(dataset.columns)))
            elif name in self._template_names:
                indexes[name].update(i for i, column in enumerate(dataset.columns) if column in self._template_names)
        data = {}
        for name, dataset in context.datasets.items():
            if name in indexes:
                keys = _build_keys(dataset.columns, sorted(indexes[name]))
                data[name] = [{key: _convert_value(row[index]) for key, index in keys.items()} for row in dataset.rows]
        return _encode(data)


def _list_names(tree: nodes.Template) -> set[str]:
    """Return the variables, attributes and constant subscripts of a template."""
    return {
        *(node.name for node in tree.find_all(nodes.Name)),
        *(node.attr for node in tree.find_all(nodes.Getattr)),
        *(str(node.arg.value) for node in tree.find_all(nodes.Getitem) if isinstance(node.arg, nodes.Const)),
    }


def _get_block_indexes(block: Block, column_names: Sequence[str]) -> set[int]:
    if block.numbers and not block.columns:
        return {index for index, _ in select_columns(block, column_names)}
    previous_names = {column.previous for column in block.columns}
    previous_indexes = {index for index, name in enumerate(column_names) if name in previous_names}
    return get_used_column_indexes(block, column_names) | previous_indexes


def _build_keys(column_names: Sequence[str], indexes: Sequence[int]) -> dict[str, int]:
    """A repeated column name is numbered, as in total and total_2."""
    keys: dict[str, int] = {}
    for index in indexes:
        key, number = column_names[index], 1
        while key in keys:
            number += 1
            key = f"{column_names[index]}_{number}"
        keys[key] = index
    return keys


def _convert_value(value: Any) -> Any:
    """JSON has no NaN, no infinity and no lone surrogate."""
    match value:
        case Decimal():
            return value if value.is_finite() else None
        case str():
            return value if value.isascii() else value.encode(errors="replace").decode()
        case list() | tuple():
            return [_convert_value(item) for item in value]
        case dict():
            return {_convert_value(str(key)): _convert_value(item) for key, item in value.items()}
    return value
