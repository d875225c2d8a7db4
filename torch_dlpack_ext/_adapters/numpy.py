"""ndarrays of records, times, strings or objects, and masked ones."""

from typing import Any

import numpy as np

from .forms import Stored, with_nulls
from .objects import of_objects

NOT_A_TIME = -(2**63)


def take_apart(array: Any) -> object:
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
        return Stored(values.shape, items) if values.dtype.kind in "USV" else of_objects(items, values.shape)
    return values if mask is None else with_nulls(values, mask)
