"""Hugging Face's datasets. Only a program that has one imports this module."""

import copy
import functools
import weakref
from collections.abc import Callable
from typing import Any

import datasets
import pyarrow as pa
import torch
from datasets.features.features import require_decoding
from datasets.formatting import _FORMAT_TYPES, formatting
from torch.utils.data import default_collate

from .. import _C
from .._adapters.datasets import chosen_columns
from .._dataset import hub
from .._dataset.forms import Rows, Wrapped
from .._dataset.samples import Samples
from .._loading import workers
from .recognising import (
    DISAGREES,
    PROBED_ROWS,
    first_few,
    own_method,
    patched_class,
    patched_function,
    probe,
    verdicts,
)
from .torch_steps import Piece

_METHODS = ("__getitem__", "__getitems__", "_getitem")
_FORMATTERS = {
    None: formatting.__name__,
    "torch": "datasets.formatting.torch_formatter",
    "numpy": "datasets.formatting.np_formatter",
}


class _Opened:
    """What has been made of one dataset, for as long as its table, its order and its format stay the same."""

    def __init__(self, data: Any) -> None:
        self.table, self.order, self.features = data._data, data._indices, data._info.features
        self.format = copy.deepcopy(_format_of(data))
        self.obstacle = _obstacle_in_columns(data)
        # Opening costs a little for each chunk, so it waits until the library has spent as much on rows.
        self._rows_to_wait = 0 if self.obstacle else max(each.num_chunks for each in self.table.columns)
        self._forms: tuple[Rows, Rows] | None = None
        self._order: Rows | None = None
        self._probed: set[bool] = set()

    def is_of(self, data: Any) -> bool:
        return (
            self.table is data._data
            and self.order is data._indices
            and self.features is data._info.features
            and self.format == _format_of(data)
        )

    def open(self, data: Any) -> None:
        if self._forms is not None or self.obstacle is not None:
            return
        # The library reads a file that has been touched or appended to, and so must we.
        whole = hub.open_table(data, checks_files=False)
        for name, column in zip(whole.source.keys, whole.source.columns, strict=True):
            if not hub.formats_rows_apart(column.source):
                self.obstacle = (
                    f"its {data._format_type} format treats the column {name!r} in a way of its "
                    "own, for its nulls, its type or the format's options; leave it out of the format"
                )
        if self.order is not None:
            order = _C._take_apart(self.order.column(0))
            self._order = Rows(order._source, order._rows)
        self._forms = whole, whole.by_row()

    def take(self, data: Any, rows: list[Any], by_row: bool) -> Any:
        """`by_row` says that they are asked for one by one, as a ConcatDataset does."""
        self._rows_to_wait -= len(rows)
        if self._rows_to_wait > 0 or set(map(type, rows)) != {int} or min(rows) < 0 or max(rows) >= len(data):
            return None
        self.open(data)
        if self.obstacle is None and by_row not in self._probed:
            few = rows[:PROBED_ROWS]
            theirs = (
                (lambda: [data[row] for row in few]) if by_row else functools.partial(data.__getitems__, few)
            )
            if not probe(lambda: list(self._samples(few, by_row)), theirs):
                self.obstacle = DISAGREES
            self._probed.add(by_row)
        return None if self.obstacle else self._samples(rows, by_row)

    def _samples(self, rows: list[int], by_row: bool) -> Samples:
        assert self._forms is not None
        if self._order is not None:
            rows = _C._python_rows(*self._order.select(rows))
        return Samples.of(*self._forms[by_row].select(rows))


opened: dict[int, _Opened] = {}


def _format_of(data: Any) -> tuple[Any, ...]:
    return data._format_type, data._format_columns, data._format_kwargs, data._output_all_columns


def _obstacle_in_columns(data: Any) -> str | None:
    names = chosen_columns(data)
    for name in names:
        if require_decoding(data.features[name], ignore_decode_attribute=True):
            return (
                f"the library decodes its column {name!r}; remove that column, or store the decoded values "
                "with map()"
            )
    return None if names else "it has no column"


def _obstacle_in_code(data: Any) -> str | None:
    kind = data._format_type
    if kind == "custom":
        return (
            "it has a transform, which runs in Python for each batch; apply that once with map() if you can"
        )
    if kind not in _FORMATTERS:
        return f"its format is {kind!r}; use none, 'torch' or 'numpy'"
    formatter = _FORMAT_TYPES[kind]
    if formatter.__module__ != _FORMATTERS[kind]:
        return f"the formatter for {kind!r} has been replaced"
    for each in (
        formatter,
        formatting.Formatter,
        formatting.PythonArrowExtractor,
        formatting.NumpyArrowExtractor,
    ):
        if reason := patched_class(each, "datasets"):
            return reason
    module = datasets.arrow_dataset
    if module.query_table is not formatting.query_table or module.format_table is not formatting.format_table:
        return f"a function of {module.__name__} has been replaced"
    return own_method(data, datasets.Dataset, _METHODS) or patched_function(
        formatting.__name__, ("query_table", "format_table")
    )


def _opened_of(data: Any) -> _Opened:
    found = opened.get(id(data))
    if found is None:
        weakref.finalize(data, opened.pop, id(data), None).atexit = False
    if found is None or not found.is_of(data):
        found = opened[id(data)] = _Opened(data)
    return found


def obstacle_in(data: Any) -> str | None:
    if reason := _obstacle_in_code(data):
        return reason
    found = _opened_of(data)
    found.open(data)
    return found.obstacle


def samples(pieces: list[Piece]) -> Any:
    """A list of the library's own samples. Those of one dataset are made only if the list is looked at."""
    taken = []
    for data, rows, places in pieces:
        if not isinstance(data, datasets.Dataset) or _obstacle_in_code(data):
            return None
        if (found := _opened_of(data).take(data, rows, by_row=places is not None)) is None:
            return None
        taken.append(found)
    if len(pieces) == 1:
        return taken[0]
    joined: list[Any] = [None] * sum(map(len, taken))
    for piece, found in zip(pieces, taken, strict=True):
        for place, sample in zip(piece.places or (), found, strict=True):
            joined[place] = sample
    return joined


def columns_of(batch: Samples) -> dict[str, Any]:
    """A Dataset for each key, from a list that `samples` has made of one dataset."""
    source: Any = batch._source
    return {key: _C._field(source, batch._rows, at) for at, key in enumerate(source.keys)}


def is_text(column: Any) -> bool:
    """Whether each of its values is a str or None."""
    source = column._source
    return type(source) is Wrapped and source.samples.origin.column.type in (pa.string(), pa.large_string())


def stacked(column: Any, floats: torch.dtype | None = None, *, takes_lists: bool) -> torch.Tensor | None:
    """The tensors, ndarrays or Python numbers of a column as one tensor. `floats` is for Python's."""
    source = column._source
    if type(source) is not Wrapped or source.holder not in ("python", "arrays") or is_text(column):
        return None
    if source.holder == "python" and not (
        takes_lists or pa.types.is_primitive(source.samples.origin.column.type)
    ):
        return None
    try:
        batch = _C.stack(column, dtype=floats if source.sample_type is float else None, device="cpu")
    except (TypeError, ValueError, OverflowError):  # It has nulls or text, or is ragged.
        return None
    return batch if batch.numel() else None


def by_column(collate: Callable[[Any], Any], key: str, column: Any) -> dict[str, Any]:
    """What one of the collators that treat each key by itself makes of a column that we leave to it."""
    return dict(collate([{key: value} for value in column]))


def default_collated(_: object, batch: Any) -> Any:
    if type(batch) is not Samples:
        return None
    if verdicts.get(default_collate) is None:
        few = functools.partial(first_few, batch)
        verdicts[default_collate] = probe(lambda: _collated(few()), lambda: default_collate(list(few())))
    return workers.for_this_process(_collated, batch) if verdicts[default_collate] else None


def _collated(batch: Any) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, column in columns_of(batch).items():
        whole = stacked(column, torch.float64, takes_lists=False)
        result |= by_column(default_collate, key, column) if whole is None else {key: whole}
    return result
