"""Takes the tables and columns of particular libraries apart, for as_tensors().

The table of libraries in csrc/sources/libraries.cpp names one function here for each. A function is
called only with an object of its library, which is therefore loaded already. It answers with:

- a list of (name, column) pairs, for a table or a struct column;
- an ndarray, for numbers with no nulls;
- a Stored, for a column with nulls, codes or Python objects;
- Items, for rows that only the walk over sequences can convert;
- an object that offers Arrow's interface, which may be the one that it was given.
"""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import itertools
import numbers
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

NOT_A_TIME = -(2**63)
EPOCH = datetime.date(1970, 1, 1).toordinal()


class Stored(NamedTuple):
    """A column in one piece, with its values in row-major order."""

    shape: tuple[int, ...]
    values: Any
    """A flat, contiguous ndarray in native byte order, or a list of objects in which None is a null."""
    validity: Any = None
    """An ndarray with one bit for each value or code, as in Arrow."""
    codes: Any = None
    """A flat ndarray of positions in `values`, if the column is categorical."""


class Items(NamedTuple):
    rows: list[Any]


@dataclasses.dataclass(frozen=True, repr=False)
class ArrowColumn:
    """One column of a table whose producer has no object for it. It offers Arrow's PyCapsule interface."""

    _export: Callable[[], object]
    _rows: int

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._export()

    def __len__(self) -> int:
        return self._rows


def of_pyarrow(data: Any) -> object:
    pa = sys.modules["pyarrow"]
    if isinstance(data, (pa.Table, pa.RecordBatch)):
        return list(zip(data.schema.names, data.columns, strict=True))
    if isinstance(data, (pa.ChunkedArray, pa.StructArray)) and _can_be_flattened(data.type):
        return list(zip((field.name for field in data.type), data.flatten(), strict=True))
    return data


def _can_be_flattened(arrow_type: Any) -> bool:
    """Whether it is a struct whose every field has a validity buffer to take on the null rows."""
    return isinstance(arrow_type, sys.modules["pyarrow"].StructType) and not any(
        str(field.type).startswith(("run_end_encoded", "dense_union", "sparse_union")) for field in arrow_type
    )


def of_datasets(data: Any) -> object:
    """A Hugging Face Dataset, with its selection of rows and columns, or the table under one."""
    if not hasattr(data, "with_format"):
        return of_pyarrow(data.table)
    chosen = data.format
    if chosen["type"] == "custom":
        raise TypeError("a Dataset's transform applies only to rows that are taken; pass dataset[:]")
    return of_pyarrow(
        data.with_format("arrow", None if chosen["output_all_columns"] else chosen["columns"])[:]
    )


def of_polars(data: Any) -> object:
    pl = sys.modules["polars"]
    if isinstance(data, pl.Series):
        if data.dtype == pl.Object:  # Its Arrow export holds the addresses of the objects.
            return _of_objects(data.to_list(), (len(data),))
        if data.dtype == pl.Struct:
            data = data.struct.unnest()
    if isinstance(data, pl.DataFrame):
        return list(zip(data.columns, data.get_columns(), strict=True))
    return data


def of_pandas(data: Any) -> object:
    pd = sys.modules["pandas"]
    if isinstance(data, pd.DataFrame):
        return list(data.items())
    if isinstance(data, pd.MultiIndex):
        return Items(data.tolist())
    if not isinstance(data, (pd.Series, pd.Index, pd.api.extensions.ExtensionArray)):
        return data
    array = data.array if isinstance(data, (pd.Series, pd.Index)) else data
    if isinstance(data.dtype, pd.CategoricalDtype):
        return _of_categorical(array)
    if str(getattr(data.dtype, "storage", "")).startswith("pyarrow"):
        chunks = array.__arrow_array__()
        if isinstance(data, pd.Series) and hasattr(pd.Series, "struct") and _can_be_flattened(chunks.type):
            return [(field.name, data.struct.field(at)) for at, field in enumerate(chunks.type)]
        return chunks
    return _of_pandas_array(array)


def _of_pandas_array(array: Any) -> object:
    pd, np = sys.modules["pandas"], sys.modules["numpy"]
    if isinstance(array, (pd.arrays.DatetimeArray, pd.arrays.TimedeltaArray, pd.arrays.PeriodArray)):
        return _with_nulls(array.asi8, array.asi8 == NOT_A_TIME)
    if isinstance(array, (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)):
        # The public way to the numbers copies them if any is missing.
        values = (
            array._data if hasattr(array, "_data") else array.to_numpy(array.dtype.numpy_dtype, na_value=0)
        )
        return _with_nulls(values, array.isna())
    if isinstance(array.dtype, pd.StringDtype):
        return Stored(array.shape, array.to_numpy(object, na_value=None).tolist())
    return of_numpy(np.asarray(array))


def _of_categorical(array: Any) -> Stored:
    np = sys.modules["numpy"]
    values = _of_pandas_array(array.categories.array)
    if isinstance(values, np.ndarray):
        values = flattened(values)
    listed = values.values if isinstance(values, Stored) else array.categories.tolist()
    codes = np.ascontiguousarray(array.codes)
    return Stored(codes.shape, listed, _validity(codes < 0), codes)


def of_numpy(array: Any) -> object:
    np = sys.modules["numpy"]
    if not isinstance(array, np.ndarray):
        return array
    if array.dtype.names is not None:
        return [(name, array[name]) for name in array.dtype.names]
    mask = np.ma.getmaskarray(array) if hasattr(array, "mask") else None
    values = np.asarray(array)
    if values.dtype.kind in "mM":
        values = values.view(np.dtype(np.int64).newbyteorder(values.dtype.byteorder))
        mask = values == NOT_A_TIME if mask is None else mask | (values == NOT_A_TIME)
    elif values.dtype.kind in "OUSTV":
        items = values.ravel().tolist()
        for at in () if mask is None else np.flatnonzero(mask):
            items[at] = None
        return Stored(values.shape, items) if values.dtype.kind in "USV" else _of_objects(items, values.shape)
    return values if mask is None else _with_nulls(values, mask)


def flattened(values: Any) -> Stored:
    """An ndarray of numbers as a column."""
    flat = sys.modules["numpy"].ascontiguousarray(values, values.dtype.newbyteorder("=")).reshape(-1)
    return Stored(values.shape, flat)


def _validity(mask: Any) -> Any:
    return ~sys.modules["numpy"].packbits(mask, axis=None, bitorder="little") if mask.any() else None


def _with_nulls(values: Any, mask: Any) -> object:
    validity = _validity(mask)
    return values if validity is None else flattened(values)._replace(validity=validity)


def _kinds(items: list[Any]) -> set[type]:
    return set(map(type, items)) - {type(None)}


def _mark_missing(items: list[Any]) -> list[Any]:
    """Puts None for each missing value. A NaN is one only where the other items are not numbers."""
    kinds = _kinds(items)
    pd = sys.modules.get("pandas")
    markers = kinds & {type(pd.NA), type(pd.NaT)} if pd else set()
    others = kinds - markers - {float}
    nan_is_missing = float in kinds and any(
        kind is bool or not issubclass(kind, numbers.Number) for kind in others
    )
    if not markers and not nan_is_missing:
        return items
    return [
        None if type(item) in markers or (nan_is_missing and type(item) is float and item != item) else item
        for item in items
    ]


def _of_objects(items: list[Any], shape: tuple[int, ...]) -> object:
    """Finds the type that a column of Python objects has in all but name. `items` is flat."""
    np = sys.modules.get("numpy")
    items = _mark_missing(items)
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
        return _with_nulls(spread.reshape(shape), mask)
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
