"""polars' frames, struct columns and columns of objects."""

from typing import Any

import polars as pl

from .objects import of_objects


def take_apart(data: Any) -> object:
    if isinstance(data, pl.Series):
        if data.dtype == pl.Object:  # Its Arrow export holds the addresses of the objects.
            return of_objects(data.to_list(), (len(data),))
        if data.dtype == pl.Struct:
            data = data.struct.unnest()
    if isinstance(data, pl.DataFrame):
        return list(zip(data.columns, data.get_columns(), strict=True))
    return data
