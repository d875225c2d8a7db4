"""pandas, as columns for the batch calls and as one array for the constructors.

Its Arrow export turns NaN into null and the index into a column, and its `__array__` turns NA into NaN and
mixed columns into objects. So the nulls are found here first, and mixed columns are read from where they lie.
"""

from typing import Any

import numpy as np
import pandas as pd

from . import numpy as numpy_adapter
from .forms import Blocks, Items, Stored, Times, Unfit, flattened, validity_of, with_nulls
from .objects import mark_nulls

_COLUMNS = (pd.Series, pd.Index, pd.api.extensions.ExtensionArray)


def _array_of(column: Any) -> Any:
    return column.array if isinstance(column, pd.Series | pd.Index) else column


def take_apart(data: Any) -> object:
    if isinstance(data, pd.DataFrame):
        return list(data.items())
    if isinstance(data, pd.MultiIndex):
        return Items(data.tolist())
    if not isinstance(data, _COLUMNS):
        return None
    array = _array_of(data)
    if isinstance(data.dtype, pd.CategoricalDtype):
        return _of_categorical(array)
    if str(getattr(data.dtype, "storage", "")).startswith("pyarrow"):
        from .pyarrow import can_be_flattened

        chunks = array.__arrow_array__()
        if isinstance(data, pd.Series) and hasattr(pd.Series, "struct") and can_be_flattened(chunks.type):
            return [(field.name, data.struct.field(at)) for at, field in enumerate(chunks.type)]
        return chunks
    return _of_array(array)


def _of_array(array: Any) -> object:
    if isinstance(array, pd.arrays.DatetimeArray | pd.arrays.TimedeltaArray | pd.arrays.PeriodArray):
        unit = array.freqstr if isinstance(array, pd.arrays.PeriodArray) else getattr(array, "unit", "ns")
        return Times(with_nulls(array.asi8, array.isna()), unit)
    if isinstance(array, pd.arrays.IntegerArray | pd.arrays.FloatingArray | pd.arrays.BooleanArray):
        # The public way to the numbers copies them if any is missing.
        values = (
            array._data if hasattr(array, "_data") else array.to_numpy(array.dtype.numpy_dtype, na_value=0)
        )
        return with_nulls(values, array.isna())
    if isinstance(array.dtype, pd.StringDtype):
        return Stored(array.shape, array.to_numpy(object, na_value=None).tolist())
    return numpy_adapter.take_apart(np.asarray(array))


def _of_categorical(array: Any) -> object:
    codes, categories = np.ascontiguousarray(array.codes), array.categories
    validity = validity_of(codes < 0)
    # Only those in use are read, so that a slice costs what it holds, unless the rest affect the type.
    if len(categories) > 4 * len(codes) and (
        categories.dtype != object or categories.inferred_type in ("string", "bytes")
    ):
        used, codes = np.unique(np.maximum(codes, 0), return_inverse=True)
        categories = categories.take(used)
    values, unit = _of_array(categories.array), ""
    if isinstance(values, Times):
        values, unit = values
    if isinstance(values, np.ndarray):
        values = flattened(values)
    entries = values if isinstance(values, Stored) else Stored((), categories.tolist())
    column = Stored(codes.shape, entries.values, validity, codes, decimals=entries.decimals)
    return Times(column, unit) if unit else column


def _count_nulls(column: Any) -> int:
    """The nulls that `take_apart` finds, less those that pandas gives as NaN, which to torch is a value."""
    dtype = getattr(column, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind == "O":
        values = np.asarray(column)
        return sum(each is None for each in mark_nulls(values[pd.isna(values)].tolist(), keeps_nan=True))
    if dtype is None or isinstance(dtype, np.dtype | pd.SparseDtype | pd.CategoricalDtype):
        return 0
    return int(column.isna().sum())


def _is_plain(column: Any) -> bool:
    """Whether `__array__` gives a batch call all that `take_apart` would: numbers, and no null."""
    dtype = column.dtype
    return dtype.kind not in "mMO" if isinstance(dtype, np.dtype) else isinstance(dtype, pd.SparseDtype)


def _has_nan(array: Any) -> bool:
    return array.dtype.kind == "f" and bool(np.isnan(array).any())


def as_array(data: Any, is_for_batch: bool, fills_nulls: bool) -> object:
    """How to read `data` as one array. The answer is `data` itself if its `__array__` serves.

    For a column of Arrow's lists or dictionaries it is their storage. A batch call gets Items for a column
    of objects, and reads whatever is Unfit through `take_apart`. If it `fills_nulls`, NaN is one.
    """
    if isinstance(data, pd.DataFrame):
        return _frame_as_array(data, is_for_batch, fills_nulls)
    dtype = getattr(data, "dtype", None)
    is_nested = hasattr(dtype, "pyarrow_dtype") and data.dtype.kind == "O"
    if is_for_batch and isinstance(data, _COLUMNS) and isinstance(dtype, np.dtype) and dtype.kind == "O":
        items, is_missing = data.tolist(), pd.isna(data) if fills_nulls else ()
        for at in np.flatnonzero(is_missing):
            items[at] = None
        return Items(mark_nulls(items))
    is_column = is_for_batch and isinstance(data, _COLUMNS) and not is_nested
    if is_column and (not _is_plain(data) or (fills_nulls and _has_nan(np.asarray(data)))):
        return Unfit("", 0, dtype)
    if not (is_for_batch and is_nested) and (nulls := _count_nulls(data)):
        return Unfit("", nulls, dtype)
    return _array_of(data).__arrow_array__() if is_nested else data


def _blocks_of(frame: Any) -> tuple[list[Any], Any, Any]:
    """The fields of Blocks, for the arrays in which pandas keeps a frame's columns, whatever they hold.

    Reading those spares a Series for each column. They are private to pandas, and a subclass may redefine its
    columns, so the other way is a block for each.
    """
    manager = getattr(frame, "_mgr", None) if type(frame) is pd.DataFrame else None
    if manager is not None and hasattr(manager, "blklocs"):
        return [block.values for block in manager.blocks], manager.blknos, manager.blklocs
    arrays = [
        np.asarray(series)[None] if isinstance(series.dtype, np.dtype) else None
        for _, series in frame.items()
    ]
    return arrays, np.arange(len(arrays)), np.zeros(len(arrays), np.int64)


def _is_numeric(array: Any) -> bool:
    return (
        type(array) is np.ndarray and array.dtype.char not in "OUSTmMgG" and array.dtype.type is not np.void
    )


def _frame_as_array(frame: Any, is_for_batch: bool, fills_nulls: bool) -> object:
    arrays, block_of, row_of = _blocks_of(frame)
    others = [at for at, array in enumerate(arrays) if not _is_numeric(array)]
    if (others and is_for_batch) or (fills_nulls and any(map(_has_nan, arrays))):
        return Unfit("", 0, None)
    if not others and all(array.dtype == arrays[0].dtype for array in arrays):
        return frame
    if others:
        block_of, row_of = block_of.copy(), row_of.copy()
        for at in np.flatnonzero(np.isin(block_of, others)).tolist():
            series = frame._ixs(at, 1)
            if series.dtype.kind == "O":
                series = series.infer_objects()
            plain_dtype = getattr(series.dtype, "numpy_dtype", None)  # Older pandas would give objects.
            if (nulls := _count_nulls(series)) or not _is_numeric(values := np.asarray(series, plain_dtype)):
                return Unfit(repr(series.name), nulls, series.dtype)
            block_of[at], row_of[at] = len(arrays), 0
            arrays.append(values[None])
    return Blocks(arrays, block_of, row_of, len(frame))
