"""The forms in which an adapter hands data to the native code."""

import dataclasses
import sys
from collections.abc import Callable
from typing import Any, NamedTuple


class Stored(NamedTuple):
    """A column in one piece, with its values in row-major order."""

    shape: tuple[int, ...]
    values: Any
    """A flat, contiguous ndarray in native byte order, or a list of objects in which None is a null."""
    validity: Any = None
    """An ndarray with one bit for each value or code, as in Arrow."""
    codes: Any = None
    """A flat ndarray of positions in `values`, if the column is categorical."""
    is_inferred: bool = False
    """Whether the dtype of `values` was found from Python objects."""
    decimals: list[Any] | None = None
    """The exact values, if `values` has only the doubles that are nearest to them."""


class Items(NamedTuple):
    rows: list[Any]


class Times(NamedTuple):
    """A column of integers that count time, as an ndarray or a Stored."""

    column: Any
    unit: str
    """As NumPy writes it, such as "ms"."""


class Blocks(NamedTuple):
    """A table of numbers. Column i is row `row_of[i]` of the two-dimensional `arrays[block_of[i]]`."""

    arrays: list[Any]
    block_of: Any
    row_of: Any
    length: int


class Unfit(NamedTuple):
    """A column that cannot be part of one array, because it has nulls or else because of its dtype."""

    label: str
    nulls: int
    dtype: Any


@dataclasses.dataclass(frozen=True, repr=False)
class ArrowColumn:
    """One column of a table whose producer has no object for it. It offers Arrow's PyCapsule interface."""

    _export: Callable[[], object]
    _rows: int

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._export()

    def __len__(self) -> int:
        return self._rows


def flattened(values: Any) -> Stored:
    """An ndarray of numbers as a column."""
    flat = sys.modules["numpy"].ascontiguousarray(values, values.dtype.newbyteorder("=")).reshape(-1)
    return Stored(values.shape, flat)


def validity_of(mask: Any) -> Any:
    return ~sys.modules["numpy"].packbits(mask, axis=None, bitorder="little") if mask.any() else None


def with_nulls(values: Any, mask: Any) -> object:
    validity = validity_of(mask)
    return values if validity is None else flattened(values)._replace(validity=validity)
