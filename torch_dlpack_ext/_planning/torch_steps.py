"""torch's datasets, and `default_collate`."""

import sys
from typing import Any, NamedTuple

import torch
from torch.utils.data import ConcatDataset, StackDataset, Subset, TensorDataset, default_collate
from torch.utils.data._utils import collate

from .. import _C
from .recognising import is_own, own_method, patched_function

_METHODS = ("__getitem__", "__getitems__")
_COLLATE_FUNCTIONS = (
    "collate",
    "collate_tensor_fn",
    "collate_numpy_array_fn",
    "collate_float_fn",
    "collate_int_fn",
)


class Piece(NamedTuple):
    """The rows of a batch that come from one dataset under the Subsets and ConcatDatasets."""

    dataset: Any
    rows: Any
    places: list[int] | None
    """Where they go in the batch. None if they are all of it."""


def obstacle_in_wrapper(dataset: Any) -> str | None:
    """For a Subset or a ConcatDataset."""
    if isinstance(dataset, ConcatDataset):
        return own_method(dataset, ConcatDataset, _METHODS)
    table, np = dataset.indices, sys.modules.get("numpy")
    is_array = type(table) is torch.Tensor or (np and type(table) is np.ndarray)
    if type(table) not in (list, tuple, range) and not (is_array and table.ndim == 1):
        return f"its indices are a {type(table).__name__}; make them a list"
    return own_method(dataset, Subset, _METHODS)


def first_inside(dataset: Any) -> Any:
    """What the first sample comes from, which says what kind of plan there may be."""
    while isinstance(dataset, Subset | ConcatDataset) and obstacle_in_wrapper(dataset) is None:
        dataset = dataset.dataset if isinstance(dataset, Subset) else dataset.datasets[0]
    return dataset


def _look_up(table: Any, rows: list[Any]) -> Any:
    if type(table) in (list, tuple, range):
        try:
            return _C._take_items(table, rows) or [table[row] for row in rows]
        except (IndexError, TypeError):
            return None
    if type(table) is not torch.Tensor:
        is_plain = table.dtype.kind in "iu" and set(map(type, rows)) == {int}
        return (
            table[rows].tolist() if is_plain and -len(table) <= min(rows) <= max(rows) < len(table) else None
        )
    taken = table.dtype in (torch.int64, torch.int32) and _C._gather_tensors([((table,), rows, None)])
    return taken[0].tolist() if taken else None


def _as_ints(rows: Any) -> Any:
    """A sampler or a Subset may hold NumPy's or torch's integers. Any other row is refused later."""
    if type(rows) is list and rows and type(rows[0]) is int:
        return rows
    np = sys.modules.get("numpy")
    is_array = type(rows) is torch.Tensor or (np and type(rows) is np.ndarray)
    if type(rows) not in (list, tuple) and not (is_array and rows.ndim == 1):
        return None
    numbers = (np.int64, np.int32) if np else ()

    def is_integer(row: Any) -> bool:
        is_tensor = type(row) is torch.Tensor and row.ndim == 0 and row.is_cpu
        return row.dtype in (torch.int64, torch.int32) if is_tensor else type(row) in numbers

    return [int(row) if is_integer(row) else row for row in rows]


def pieces_of(dataset: Any, rows: Any, places: list[int] | None = None) -> list[Piece] | None:
    rows = _as_ints(rows)
    if type(rows) is not list or not rows:
        return None
    if not isinstance(dataset, Subset | ConcatDataset):
        return [Piece(dataset, rows, places)]
    if obstacle_in_wrapper(dataset):
        return None
    if isinstance(dataset, Subset):
        return pieces_of(dataset.dataset, _look_up(dataset.indices, rows), places)
    parts = _C._split_rows(dataset.cumulative_sizes, rows, places)
    if parts is None or parts[-1][0] >= len(dataset.datasets):
        return None
    return _joined([pieces_of(dataset.datasets[part], *own) for part, *own in parts])


def _joined(lists: list[list[Piece] | None]) -> list[Piece] | None:
    return None if None in lists else [piece for each in lists for piece in each or ()]


def holds_tensors(dataset: object) -> bool:
    return isinstance(dataset, TensorDataset | StackDataset)


def obstacle_in_tensors(dataset: Any) -> str | None:
    """For a dataset that holds_tensors(), or a tensor that is a part of a StackDataset."""
    if isinstance(dataset, StackDataset):
        is_plain = type(dataset.datasets) in (dict, tuple) and dataset.datasets
        return own_method(dataset, StackDataset, _METHODS) if is_plain else "its parts are in an unknown form"
    is_dataset = isinstance(dataset, TensorDataset)
    if is_dataset and (reason := own_method(dataset, TensorDataset, _METHODS)):
        return reason
    for each in dataset.tensors if is_dataset else (dataset,):
        if type(each) is not torch.Tensor:
            return f"it holds a {type(each).__name__}, and not a plain tensor"
        if each.layout != torch.strided:
            return "a tensor is sparse"
        if not each.is_cpu or each.requires_grad:
            return "a tensor is on a device or requires grad; index it with a whole batch's rows at once"
    return None


def gather(pieces: list[Piece] | None) -> Any:
    """What `default_collate` makes of the samples."""
    if pieces is None or any(obstacle_in_tensors(piece.dataset) for piece in pieces):
        return None
    first = pieces[0].dataset
    if isinstance(first, TensorDataset):
        are_alike = all(isinstance(piece.dataset, TensorDataset) for piece in pieces)
        return _C._gather_tensors([(each.tensors, *own) for each, *own in pieces]) if are_alike else None
    if not isinstance(first, StackDataset):
        batch = _C._gather_tensors([((tensor,), *own) for tensor, *own in pieces])
        return batch and batch[0]
    keys = _keys_of(first)
    if not all(
        isinstance(piece.dataset, StackDataset) and _keys_of(piece.dataset) == keys for piece in pieces
    ):
        return None
    columns = {}
    for key in keys:
        columns[key] = gather(_joined([pieces_of(each.datasets[key], *own) for each, *own in pieces]))
        if columns[key] is None:
            return None
    return columns if type(keys) is list else list(columns.values())


def _keys_of(stacked: Any) -> list[Any] | range:
    return list(stacked.datasets) if type(stacked.datasets) is dict else range(len(stacked.datasets))


_plain_handlers: dict[Any, Any] = {}


def obstacle_in_default_collate() -> str | None:
    """A program may register functions for its own classes, but not for those that our samples have."""
    handlers: dict[Any, Any] = collate.default_collate_fn_map
    if handlers != _plain_handlers:
        np = sys.modules.get("numpy")
        held = (torch.Tensor, tuple, list, dict, bool, int, float, *([np.ndarray] if np else []))
        expected = {torch.Tensor: "tensor", bool: "int", int: "int", float: "float"}
        for kind in held:
            found = handlers.get(kind) or next(
                (handlers[key] for key in handlers if issubclass(kind, key)), None
            )
            name = expected.get(kind, "numpy_array" if kind.__name__ == "ndarray" else None)
            if found is not (name and getattr(collate, f"collate_{name}_fn", None)):
                return f"default_collate_fn_map has been given another function for {kind.__name__}"
        _plain_handlers.clear()
        _plain_handlers.update(handlers)
    return patched_function(collate.__name__, _COLLATE_FUNCTIONS)


def is_default_collate(function: object) -> bool:
    return function is default_collate and is_own(function, collate.__name__)
