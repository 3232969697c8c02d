"""The hash that compares a later run of the queries with what was sent. Ledgers store it, so it must not change."""

from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any

import msgspec

from daybook.reports.model import Datasets

_HASH_BYTES = 16
# Sorting is faster than adding the rows' hashes, but needs a copy of all rows.
_MAX_SORTED_ROWS = 1000
# A database may add floats in any order, which changes their last digits.
_FLOAT_FORMAT = ".12g"
_FLOAT_MARKER = b"\xcb"
_encode = msgspec.msgpack.Encoder(enc_hook=str, order="deterministic").encode


def hash_datasets(datasets: Datasets) -> bytes:
    """The hash ignores the order of datasets and of rows, since SQL leaves the order of ties undefined."""
    digest = sha256()
    for name, dataset in sorted(datasets.items()):
        digest.update(_encode_row([name, len(dataset.rows), *(dataset.columns if dataset.rows else ())]))
        digest.update(_encode_rows(dataset.rows))
    return digest.digest()[:_HASH_BYTES]


def _encode_rows(rows: Sequence[Sequence[Any]]) -> bytes:
    if len(rows) > _MAX_SORTED_ROWS:
        return b"%x;" % sum(int.from_bytes(sha256(_encode_row(row)).digest()) for row in rows)
    with suppress(OverflowError, TypeError, UnicodeError):
        # Without a float, `_encode_row` gives the same bytes, at several times the cost.
        if _FLOAT_MARKER not in (data := b"".join(sorted(map(_encode, rows)))):
            return data
    return b"".join(sorted(map(_encode_row, rows)))


def _encode_row(row: Sequence[Any]) -> bytes:
    values = [format(value, _FLOAT_FORMAT) if isinstance(value, float) else value for value in row]
    try:
        return _encode(values)
    except (OverflowError, TypeError, UnicodeError):
        # MessagePack has no integer above 64 bits and no lone surrogate.
        return _encode(ascii(values))
