"""The value that a category stands for, whichever library's object holds it."""

import datetime
import decimal
import re
from collections.abc import Hashable, Iterable
from typing import Any

from .forms import Times
from .kinds import is_instance
from .scalars import take_scalar_apart

_SECONDS = {"W": 604_800, "D": 86_400, "h": 3600, "m": 60, "s": 1}
_ATTOSECONDS = {unit: seconds * 10**18 for unit, seconds in _SECONDS.items()} | {
    unit: 1000**power for power, unit in enumerate(("as", "fs", "ps", "ns", "us", "ms"))
}


class TimeCount(int):
    """The integer that a column of times stores, with that column's unit."""

    unit: str

    def __new__(cls, count: int, unit: str) -> "TimeCount":
        self = super().__new__(cls, count)
        self.unit = unit
        return self

    def __repr__(self) -> str:
        return f"a time of {int(self)} in the unit {self.unit!r}"


def scaled_decimal(digits: int, scale: int) -> decimal.Decimal:
    return decimal.Decimal(f"{digits}e{-scale}")  # Arithmetic would round to the context's precision.


def held_value(value: Any) -> Any:
    """What an array of no axes, or a scalar of Arrow's, holds. Anything else is itself."""
    if type(value) is tuple:
        return tuple(map(held_value, value))
    if is_instance(value, "pyarrow", "Scalar"):
        return value.as_py()
    if is_instance(value, "numpy", "ndarray"):
        return value[()] if value.ndim == 0 else value
    is_array = getattr(value, "shape", None) == () and not is_instance(value, "numpy", "generic")
    return value.item() if is_array and hasattr(value, "item") else value


def key_of_time(value: Any) -> Hashable | None:
    """Equal for the same time in any class and unit, and None for what is no time. A date is its midnight."""
    if isinstance(value, TimeCount):
        count, unit = int(value), value.unit
    elif is_instance(value, "pandas", "Period"):
        count, unit = value.ordinal, value.freqstr
    elif _is_time(value) and isinstance(times := take_scalar_apart(value), Times):
        count, unit = int(times.column), times.unit
    else:
        return None
    parts = re.fullmatch(r"(\d*)([a-zA-Z]+)", unit)
    if parts is None or parts[2] not in _ATTOSECONDS:  # Months and years have no one length.
        return count, unit
    return count * int(parts[1] or 1) * _ATTOSECONDS[parts[2]]


def _is_time(value: Any) -> bool:
    is_numpys = is_instance(value, "numpy", "generic") and value.dtype.kind in "mM"
    is_pythons = isinstance(value, datetime.date | datetime.time | datetime.timedelta)
    return (is_numpys or is_pythons) and bool(value == value)  # NaT is no time.


def positions_of_times(values: Iterable[Any]) -> dict[Hashable, int]:
    positions: dict[Hashable, int] = {}
    for position, value in enumerate(values):
        if (key := key_of_time(held_value(value))) is not None:
            positions.setdefault(key, position)
    return positions
