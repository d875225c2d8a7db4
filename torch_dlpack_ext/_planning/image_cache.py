"""The one store of decoded images that a process shares with its DataLoaders' workers."""

import math
import os
import re
import warnings
from multiprocessing import reduction
from typing import Any

from .. import _C

BYTES_PER_ENTRY = 400
"""About what an image takes beside its pixels."""
_UNITS = {unit: 1024**power for power, unit in enumerate(("", "K", "M", "G", "T"))}
_PAGE = 4096
_MOST_BYTES = 2**46
_TURNED_AWAY = b"an image found no room"
"""The key of an empty entry, by which a worker tells the other processes."""

_current: tuple[int, _C._SharedStore | None] = (0, None)


def bytes_in(size: object) -> int:
    """Raises ValueError unless it is a number of bytes, a text such as "8G", or None, which is 0."""
    if size is None:
        return 0
    count: Any = size
    if isinstance(size, str) and (parts := re.fullmatch(r"(\d+\.?\d*) ?([KMGT]?)(?:I?B)?", size.upper())):
        count = float(parts[1]) * _UNITS[parts[2]]
    is_number = (isinstance(count, float) or hasattr(count, "__index__")) and not isinstance(count, bool)
    if not is_number or not (count == 0 or _PAGE <= count <= _MOST_BYTES):
        raise ValueError(
            f"expected the size of the image cache to be a number of bytes from 4K to 64T, such as 2**33 or "
            f"'8G', but found {size!r}"
        )
    return int(count)


def store() -> _C._SharedStore | None:
    return _current[1]


def admits(cache: _C._SharedStore, size: int) -> bool:
    """Whether it has room for that many bytes of pixels."""
    has_room = cache.room > size + BYTES_PER_ENTRY
    if not has_room and cache.find(_TURNED_AWAY) is None:
        cache.keep(_TURNED_AWAY, b"", b"")
    return has_room


def resize(size: int) -> None:
    """The cache is kept if it has that size already. 0 is for none."""
    global _current
    if size != _current[0]:
        _current = 0, None
        try:
            _current = size, _C._SharedStore(size, None) if size else None
        except OSError as error:
            warnings.warn(f"images will not be cached: {error}", RuntimeWarning, stacklevel=3)


def for_spawned_worker() -> tuple[int, Any]:
    """The arguments of `join`, to be pickled while the worker is being started."""
    size, own = _current
    return size, own and reduction.DupFd(own.descriptor)


def join(size: int, sent: Any) -> None:
    global _current
    if sent is not None:
        os.set_inheritable(descriptor := sent.detach(), False)
        _current = size, _C._SharedStore(size, descriptor)


def advice(needed: int) -> str:
    """For a loader whose images would take about that many bytes. 0 is for one that cannot use the cache."""
    size, cache = _current
    if not needed:
        unused = "The image cache is not used: it serves only an ImageFolder that is taken over."
        return unused if size else ""
    if cache is not None and (cache.room < BYTES_PER_ENTRY or cache.find(_TURNED_AWAY) is not None):
        return "The image cache is too small: the images that found no room are decoded in every epoch."
    unit = "G" if needed >= _UNITS["G"] else "M"
    count = math.ceil(needed * 1.1 / _UNITS[unit])
    start = f"Going by the lengths of their files, its images would take roughly {count}{unit} in the cache"
    if size:
        return f"{start}, which has room for {min(size / needed, 1):.0%} of that."
    if needed > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2:
        return f"{start}, which is more than half of this machine's memory."
    return f"{start}. With --image-cache {count}{unit}, later epochs should decode nothing."
