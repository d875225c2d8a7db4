"""Single times, decimals and records."""

import datetime
import decimal
import sys
from typing import Any

from .forms import Items, Times
from .objects import EPOCH, of_objects


def _microseconds(value: Any) -> int:
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.fromordinal(EPOCH), value)
    if isinstance(value, datetime.datetime):
        is_zoned = value.utcoffset() is not None
        value -= datetime.datetime(1970, 1, 1, tzinfo=datetime.timezone.utc if is_zoned else None)
    return int(value // datetime.timedelta(microseconds=1))


def take_scalar_apart(value: Any) -> object:
    """A single time, decimal or record in the form of a column with no axis. None for anything else."""
    if (np := sys.modules.get("numpy")) is None:
        return None
    if isinstance(value, np.void) and value.dtype.names is not None:
        return Items([value[name] for name in value.dtype.names])
    if isinstance(value, (datetime.datetime, datetime.timedelta)) and hasattr(value, "asm8"):
        value = value.asm8  # pandas' own have a unit, which may be finer than a microsecond.
    if isinstance(value, (np.datetime64, np.timedelta64)):
        from .numpy import take_apart

        return take_apart(np.asarray(value))
    if isinstance(value, (datetime.datetime, datetime.time, datetime.timedelta)):
        return Times(np.array(_microseconds(value), np.int64), "us")
    return of_objects([value], ()) if type(value) in (datetime.date, decimal.Decimal) else None
