"""Rows that show the type of an array of Python objects.

Such an array has no dtype of its own, and later writes to it must show, so it cannot be packed once. Each
batch is instead converted together with one row of each kind that the array had when it was opened.
"""

import itertools
from typing import Any

_MOST_WITNESSES = 64
_MOST_LEVELS = 8


def _kind_of(value: Any, depth: int = 0) -> object:
    """Equal for values that have the same say in the dtype and the structure of a batch."""
    if depth < _MOST_LEVELS and isinstance(value, dict):
        return frozenset((key, _kind_of(each, depth + 1)) for key, each in value.items())
    if depth < _MOST_LEVELS and isinstance(value, list | tuple):
        kinds = frozenset(map(type, value))
        is_flat = kinds <= {bool, int, float, str, type(None)}
        return kinds if is_flat else frozenset(_kind_of(each, depth + 1) for each in value)
    shape = getattr(value, "shape", None)
    return (str(getattr(value, "dtype", "")), 0 in shape) if isinstance(shape, tuple) else type(value)


def witnesses_of(array: Any) -> Any:
    """A new array with one row of each kind."""
    rows = {_kind_of(row): at for at, row in enumerate(array.tolist())}
    return array[list(itertools.islice(rows.values(), _MOST_WITNESSES))]
