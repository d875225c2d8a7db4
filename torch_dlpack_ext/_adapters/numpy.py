"""ndarrays of records, times, strings or objects, and masked ones."""

from typing import Any

import numpy as np

from .forms import Stored, Times, with_nulls
from .objects import of_objects

NOT_A_TIME = -(2**63)


def unit_of(dtype: Any) -> str:
    unit, count = np.datetime_data(dtype)
    return "" if unit == "generic" else unit if count == 1 else f"{count}{unit}"


def take_apart(array: Any) -> object:
    if isinstance(array, np.void) and array.dtype.names is not None:
        return [(name, array[name]) for name in array.dtype.names]
    if not isinstance(array, np.ndarray):
        return array
    if array.dtype.names is not None:
        return [(name, array[name]) for name in array.dtype.names]
    mask = np.ma.getmaskarray(array) if hasattr(array, "mask") else None
    values = np.asarray(array)
    if values.dtype.kind in "mM":
        counts = values.view(np.dtype(np.int64).newbyteorder(values.dtype.byteorder))
        mask = counts == NOT_A_TIME if mask is None else mask | (counts == NOT_A_TIME)
        return Times(with_nulls(counts, mask), unit_of(values.dtype))
    if values.dtype.kind in "OUST" or values.dtype.type is np.void:  # ml_dtypes' numbers have void's kind.
        items = values.ravel().tolist()
        for at in () if mask is None else np.flatnonzero(mask):
            items[at] = None
        return Stored(values.shape, items) if values.dtype.kind in "USV" else of_objects(items, values.shape)
    return values if mask is None else with_nulls(values, mask)
