"""Older versions of pyarrow and polars: which are too old for the batch calls, and what the others need.

The native code asks once for each class. This module imports neither library.
"""

import re
import sys
from typing import Any

# The first versions with Arrow's PyCapsule interface. `__array__` turns nulls into NaN.
FLOORS = {"pyarrow": (14, 0), "polars": (1, 3)}

# The classes whose own stream cannot be used, and the minor version from which it can. A ChunkedArray has
# none. A Series declares the logical type of times, decimals and categories but yields the physical one, and
# exporting Python objects aborts the process.
_OWN_STREAM_SINCE = {
    ("pyarrow", "ChunkedArray"): (16, 0),
    ("polars", "Series"): (1, 34),
    ("polars", "DataFrame"): (1, 34),
}


def _package_of(kind: type) -> str:
    packages = (str(base.__module__).partition(".")[0] for base in kind.__mro__)
    return next(package for package in packages if package in FLOORS)


def _version_of(package: str) -> str:
    return str(getattr(sys.modules.get(package), "__version__", ""))


def _is_before(package: str, version: tuple[int, int]) -> bool:
    """A build that does not know its version is taken for a new one."""
    found = re.match(r"(\d+)\.(\d+)", _version_of(package))
    return found is not None and (int(found[1]), int(found[2])) < version


def problem(kind: type) -> str | None:
    """Why the batch calls refuse a class of one of these libraries, if it holds data and is too old."""
    package = _package_of(kind)
    if not hasattr(kind, "__array__") or not _is_before(package, FLOORS[package]):
        return None
    floor = ".".join(map(str, FLOORS[package]))
    return (
        f"expected {package} {floor} or newer, but found {kind.__name__} of {package} "
        f"{_version_of(package)}, whose nulls cannot be read; upgrade {package}"
    )


def refuse(data: object) -> None:
    """Raises the `problem` of an object's class."""
    raise TypeError(problem(type(data)))


def count_nulls(data: Any) -> int:
    """The nulls of a table or column that has a `problem`, at the first level of lists that has any."""
    if hasattr(data, "columns"):
        return sum(map(count_nulls, data.get_columns() if hasattr(data, "get_columns") else data.columns))
    if _package_of(type(data)) == "polars":
        nulls = int(data.null_count())
        if nulls or not hasattr(data.dtype, "inner"):
            return nulls
        lists = data if hasattr(data.dtype, "width") else data.filter(data.list.len() > 0)
        return count_nulls(lists.explode()) if len(lists) else 0
    if hasattr(data, "chunks"):
        return sum(map(count_nulls, data.chunks))
    data = getattr(data, "storage", data)
    has_items = hasattr(data.type, "value_field")
    return int(data.null_count) or (count_nulls(data.flatten()) if has_items else 0)


def needs_table(kind: type) -> bool:
    """Whether the Arrow stream of a class of one of these libraries is to come from `as_table`."""
    package = _package_of(kind)
    return any(
        _is_before(package, _OWN_STREAM_SINCE.get((package, base.__name__), (0, 0))) for base in kind.__mro__
    )


def as_table(data: Any) -> object:
    """A column as a table of one column, and a table as it is. None if exporting it would abort."""
    if _package_of(type(data)) == "pyarrow":
        return sys.modules["pyarrow"].table([data], names=["column"])
    frame = data.to_frame() if hasattr(data, "to_frame") else data
    return None if sys.modules["polars"].Object in frame.dtypes else frame
