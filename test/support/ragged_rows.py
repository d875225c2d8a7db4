"""Rows of different lengths, in every source and layout that can hold them."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import torch
from producers import HasArray

INT32S = pa.list_(pa.int32())


def as_row(rng, values):
    """Any source that holds `values`."""
    kind = rng.randrange(7)
    if kind == 0:
        return values.tolist()
    if kind == 1 and values.ndim > 1:
        return [as_row(rng, row) for row in values]
    if kind == 2:
        return torch.from_numpy(values.copy())
    if kind == 3 and values.ndim == 1:
        return pa.chunked_array([values[:1], values[1:]])
    if kind == 4:
        return HasArray(values.astype(values.dtype.newbyteorder(), order="F"))
    return values[::-1].copy()[::-1] if kind == 5 else values


def random_lists(rng, widths, kind, null_rate):
    """Nested lists with one level for each width, where None means any length."""
    if not widths:
        return None if rng.random() < null_rate else np.dtype(kind).type(rng.choice([0, 1, 5, 99])).item()
    if widths[0] is None and rng.random() < null_rate:
        return None
    count = widths[0] or rng.choice([0, 1, 2, 3, 9])
    return [random_lists(rng, widths[1:], kind, null_rate) for _ in range(count)]


def arrow_array(rng, items, widths, kind):
    """`items` in any layout that Arrow allows: sliced at each level, and with junk under each null."""
    junk = [random_lists(rng, widths, kind, 0) for _ in range(rng.choice([0, 1, 9]))]
    stored = [*junk, *items, *junk]
    nulls = np.array([item is None for item in stored], bool)
    stored = [random_lists(rng, widths, kind, 0) if item is None else item for item in stored]
    if not widths:
        return pa.array(np.array(stored, kind), mask=nulls).slice(len(junk), len(items))
    mask = pa.array(nulls) if nulls.any() else None
    layout = rng.choice([pa.ListArray, pa.LargeListArray, pa.ListViewArray, pa.LargeListViewArray])
    is_view = not widths[0] and "View" in layout.__name__
    in_memory = stored[::-1] if is_view else stored
    child = arrow_array(rng, [inner for item in in_memory for inner in item], widths[1:], kind)
    offsets = np.cumsum([0, *map(len, in_memory)]).tolist()
    if widths[0]:
        whole = pa.FixedSizeListArray.from_arrays(child, widths[0], mask=mask)
    elif is_view:
        whole = layout.from_arrays(offsets[:-1][::-1], list(map(len, stored)), child, mask=mask)
    else:
        whole = layout.from_arrays(offsets, child, mask=mask)
    return whole.slice(len(junk), len(items))


def list_column(rng, rows, widths, kind):
    """`rows` as a column of Arrow, polars or pandas, which may be in several chunks."""
    column = arrow_array(rng, rows, widths, kind)
    assert column.to_pylist() == rows
    if rng.random() < 0.6:
        first, second = sorted(rng.randint(0, len(rows)) for _ in range(2))
        column = pa.chunked_array([column[:first], column[first:second], column[second:]])
    if "view" in str(column.type) or rng.random() < 0.4:
        return column
    return (
        pl.from_arrow(column, rechunk=False)
        if rng.random() < 0.5
        else pd.Series(pd.arrays.ArrowExtensionArray(column))
    )


def assert_packed(packed, rows, nulls=None):
    def filled(item):
        return list(map(filled, item)) if isinstance(item, list) else nulls if item is None else item

    assert packed.values.tolist() == [filled(item) for row in rows for item in row or []]
    assert packed.offsets.tolist() == [0, *itertools.accumulate(len(row or []) for row in rows)]
    assert packed.values.is_contiguous()
