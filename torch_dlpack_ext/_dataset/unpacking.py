"""Makes the samples of a wrapped list again, from the tensors that they were packed into."""

import itertools
import sys
from typing import Any

import torch

from .. import _C
from .forms import Array, Level, Rows
from .taking import ranges


def is_plain_python(level: Level) -> bool:
    """Whether its rows were Python's own numbers and strings, or lists of those."""
    return all(each.holder is None for each in level.levels())


def holds_arrays(level: Level) -> bool:
    """Whether each of its rows was one tensor, or each one ndarray."""
    holder = level.holder
    return holder is torch.Tensor or (type(holder) is tuple and holder[0] is sys.modules["numpy"].ndarray)


def take_unpacked(level: Level, rows: torch.Tensor) -> list[Any]:
    if is_plain_python(level):
        return _C._python_rows(*Rows.whole(level, level.length).select(rows))
    if level.validity is not None:
        is_there = level.has_values(rows)
        values = iter(take_unpacked(level._replace(validity=None), rows[is_there]))
        return [next(values) if flag else None for flag in is_there.tolist()]
    if level.kind == "picks" and level.data is not None:
        return take_unpacked(level.items, level.data[rows])
    if level.holder not in (None, tuple):
        return _arrays(level, rows)
    starts = level.start_of(rows)
    lengths = level.start_of(rows + 1) - starts
    items = iter(take_unpacked(level.items, ranges(starts, lengths)))
    return [(level.holder or list)(itertools.islice(items, length)) for length in lengths.tolist()]


def _arrays(level: Level, rows: torch.Tensor) -> list[Any]:
    """Each level inside is one axis of the arrays."""
    *axes, leaf = level.levels()
    values: Any = leaf.data
    if all(axis.data is None for axis in axes):
        whole = values.view(level.length, *(axis.width for axis in axes))
        batch = _C.stack(Rows.whole(Array(whole), len(whole)).select(rows).dataset(), device="cpu")
        if level.holder is torch.Tensor:
            return list(batch.unbind())
        batch = _as_ndarray(batch, level.holder[1])
        return [batch[at, ...] for at in range(len(batch))] if holds_arrays(level) else list(batch)
    starts, ends, extents = rows, rows + 1, []
    for axis in axes:
        extents.append((axis.start_of(starts + 1) - axis.start_of(starts)).tolist())
        starts, ends = axis.start_of(starts), axis.start_of(ends)
    parts = zip(starts.tolist(), ends.tolist(), zip(*extents, strict=True), strict=True)
    if level.holder is torch.Tensor:
        return [
            _C.stack(values[start:end].view(shape), device="cpu") if end > start else values.new_empty(shape)
            for start, end, shape in parts
        ]
    values = _as_ndarray(values, level.holder[1])
    return [values[start:end].reshape(shape).copy() for start, end, shape in parts]


def _as_ndarray(values: torch.Tensor, dtype: Any) -> Any:
    """By way of bytes, as torch hands NumPy none of the dtypes of ml_dtypes."""
    return values.view(-1).view(torch.uint8).numpy().view(dtype).reshape(values.shape)
