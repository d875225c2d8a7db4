"""Columns of Python objects, whichever library holds them."""

import datetime
import decimal
import itertools
import numbers
import sys
from typing import Any

from .forms import Items, Stored, with_nulls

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
    if np is None or all(issubclass(kind, (str, bytes)) for kind in kinds):
        return Stored(shape, items)
    present = [item for item in items if item is not None]
    if kinds == {dict} and all(item.keys() == present[0].keys() for item in present):
        return [(key, _as_ndarray([item and item[key] for item in items], shape)) for key in present[0]]
    if (values := _as_numbers(present, kinds)) is not None:
        mask = np.array([item is None for item in items])
        spread = np.zeros(len(items), values.dtype)
        spread[~mask] = values
        return with_nulls(spread.reshape(shape), mask)
    return Items(items if len(shape) == 1 else _as_ndarray(items, shape).tolist())


def _as_ndarray(items: list[Any], shape: tuple[int, ...]) -> Any:
    return sys.modules["numpy"].fromiter(items, object, len(items)).reshape(shape)


def _as_numbers(present: list[Any], kinds: set[type]) -> Any:
    """An ndarray of the items, or None if no dtype holds them all."""
    np = sys.modules["numpy"]
    if kinds == {datetime.date}:
        return np.array([day.toordinal() - EPOCH for day in present], np.int32)
    if not all(issubclass(kind, (int, float, decimal.Decimal, np.number, np.bool_)) for kind in kinds):
        return None
    values = np.array(present, np.float64 if decimal.Decimal in kinds else None)
    are_integers = all(issubclass(kind, (int, np.integer)) for kind in kinds)
    return values if values.dtype.kind in ("biu" if are_integers else "biufc") else None


def _one_level_down(rows: list[Any], shape: tuple[int, ...]) -> tuple[list[Any], tuple[int, ...]] | None:
    """The items and shape of lists or ndarrays of one length, with a null row as so many nulls."""
    present = [row for row in rows if row is not None]
    if len(shape) > 32 or not all(isinstance(row, list) or getattr(row, "ndim", 0) > 0 for row in present):
        return None
    widths = set(map(len, present))
    if len(widths) != 1 or (widths == {0} and len(present) < len(rows)):
        return None
    blank = [None] * widths.pop()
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
