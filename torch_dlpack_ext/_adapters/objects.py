"""Columns of Python objects, whichever library holds them."""

import datetime
import decimal
import itertools
import numbers
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from .forms import Items, Stored, Times, validity_of, with_nulls

EPOCH = datetime.date(1970, 1, 1).toordinal()


def _kinds(items: list[Any]) -> set[type]:
    return set(map(type, items)) - {type(None)}


def mark_nulls(items: list[Any], *, keeps_nan: bool = False) -> list[Any]:
    """Puts None for each missing value. A NaN is one only where the other items are not numbers.

    To torch's constructors it never is, which `keeps_nan` says.
    """
    kinds = _kinds(items)
    pd = sys.modules.get("pandas")
    markers = kinds & {type(pd.NA), type(pd.NaT)} if pd else set()
    others = kinds - markers - {float}
    nan_is_missing = (
        not keeps_nan
        and float in kinds
        and any(kind is bool or not issubclass(kind, numbers.Number) for kind in others)
    )
    if not markers and not nan_is_missing:
        return items
    return [
        None if type(item) in markers or (nan_is_missing and type(item) is float and item != item) else item
        for item in items
    ]


def of_objects(items: list[Any], shape: tuple[int, ...]) -> object:
    """Finds the type that a column of Python objects has in all but name. `items` is flat."""
    np = sys.modules.get("numpy")
    items = mark_nulls(items)
    kinds = _kinds(items)
    if kinds == {float} and all(item is None or item != item for item in items) and shape:
        items, kinds = [None] * len(items), set()  # It is all that is left of a slice of text.
    if np is None or all(issubclass(kind, (str, bytes)) for kind in kinds):
        return Stored(shape, items)
    present = [item for item in items if item is not None]
    if kinds == {dict} and all(item.keys() == present[0].keys() for item in present):
        return [(key, _as_ndarray([item and item[key] for item in items], shape)) for key in present[0]]
    are_dates = kinds == {datetime.date}
    values = (
        np.array([day.toordinal() - EPOCH for day in present], np.int32)
        if are_dates
        else _as_numbers(present, kinds)
    )
    if values is not None:
        mask = np.array([item is None for item in items])
        spread = np.zeros(len(items), values.dtype)
        spread[~mask] = values
        if are_dates:
            return Times(with_nulls(spread.reshape(shape), mask), "D")
        decimals = items if decimal.Decimal in kinds else None
        return Stored(shape, spread, validity_of(mask), is_inferred=True, decimals=decimals)
    if np.ndarray in kinds:
        items = [_opened(item) for item in items]
    return Items(items if len(shape) == 1 else _as_ndarray(items, shape).tolist())


def _opened(cell: Any, depth: int = 0) -> Any:
    """pandas keeps each row of a list column as an ndarray. One that has no numbers becomes a list."""
    if type(cell) is not sys.modules["numpy"].ndarray or cell.dtype.kind not in "OUST" or depth > 32:
        return cell
    items = cell.tolist()
    if not cell.ndim or _kinds(items) & {decimal.Decimal, datetime.date}:
        return cell
    return [_opened(item, depth + 1) for item in items]


def _as_ndarray(items: list[Any], shape: tuple[int, ...]) -> Any:
    return sys.modules["numpy"].fromiter(items, object, len(items)).reshape(shape)


def with_text_for_nulls(rows: list[Any], text: str | bytes, depth: int = 0) -> list[Any]:
    """Puts `text` for each null among the values of nested lists. A null among lists stays None."""
    if (
        depth < 32
        and all(row is None or type(row) is list for row in rows)
        and any(row is not None for row in rows)
    ):
        return [row and with_text_for_nulls(row, text, depth + 1) for row in rows]
    return [text if row is None else row for row in mark_nulls(rows)]


def fields_of_rows(rows: list[Any], known: Iterable[Any], named: Iterable[Any]) -> dict[Any, Any] | None:
    """Turns nested lists of mappings into nested lists for each key. None if they hold something else.

    The keys are those that are `known` from earlier batches and those found here, or else those `named`.
    """
    keys = dict.fromkeys(known)

    def find_keys(node: Any, depth: int) -> bool:
        if isinstance(node, Mapping):
            keys.update(dict.fromkeys(node))
            return True
        return node is None or (
            isinstance(node, list) and depth < 32 and all(find_keys(each, depth + 1) for each in node)
        )

    def field(node: Any, key: Any) -> Any:
        return (
            [field(each, key) for each in node]
            if isinstance(node, list)
            else None
            if node is None
            else node.get(key)
        )

    return {key: field(rows, key) for key in keys or named} if find_keys(rows, 0) else None


def _as_numbers(present: list[Any], kinds: set[type]) -> Any:
    """An ndarray of the items, or None if no dtype holds them all."""
    np = sys.modules["numpy"]
    if not all(issubclass(kind, (int, float, decimal.Decimal, np.number, np.bool_)) for kind in kinds):
        return None
    values = np.array(present, np.float64 if decimal.Decimal in kinds else None)
    are_integers = all(issubclass(kind, (int, np.integer)) for kind in kinds)
    return values if values.dtype.kind in ("biu" if are_integers else "biufc") else None


def _one_level_down(rows: list[Any], shape: tuple[int, ...]) -> tuple[list[Any], tuple[int, ...]] | None:
    """The items and shape of lists or ndarrays of one length, with a null row as so many nulls."""
    rows = mark_nulls(rows)
    present = [row for row in rows if row is not None]
    if len(shape) > 32 or not all(isinstance(row, list) or getattr(row, "ndim", 0) > 0 for row in present):
        return None
    widths = set(map(len, present))
    if len(widths) != 1:
        return None
    blank = [None] * widths.pop()
    rows = [row.tolist() if isinstance(row, torch.Tensor) else row for row in rows]
    return list(itertools.chain.from_iterable(blank if row is None else row for row in rows)), (
        *shape,
        len(blank),
    )


def of_nested_values(rows: list[Any]) -> Stored:
    """Lists of values that are to be looked up in a list of categories."""
    shape: tuple[int, ...] = (len(rows),)
    while inner := _one_level_down(rows, shape):
        rows, shape = inner
    return Stored(shape, rows)
