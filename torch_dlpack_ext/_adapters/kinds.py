"""Tells what kind of object a source is, without importing its library."""

import sys
from typing import Any

_MEMORY_PROTOCOLS = ("__dlpack__", "__array_interface__", "__cuda_array_interface__")


def is_instance(value: object, module: str, name: str) -> bool:
    """A library that has not been imported has no objects."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def owner_of(array: Any) -> object:
    """The last object in the chain of those whose memory an ndarray lies in. Anything else is its own."""
    while (inner := array.obj if isinstance(array, memoryview) else getattr(array, "base", None)) is not None:
        array = inner
    return array


def is_in_storage(array: object) -> bool:
    """Whether it is an array whose values are read only as it is indexed, as those of h5py and zarr are."""
    kind = type(array)
    if kind is memoryview or not hasattr(kind, "__getitem__"):
        return False
    return not any(hasattr(kind, name) for name in _MEMORY_PROTOCOLS) and bool(getattr(array, "shape", None))
