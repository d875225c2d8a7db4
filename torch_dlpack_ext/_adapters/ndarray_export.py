"""An export as a NumPy array. This module is imported only when NumPy asks for one."""

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch


class _Memory:
    """The base of an array: it describes the memory, and holds what keeps that alive."""

    def __init__(self, holder: object, interface: dict[str, Any]) -> None:
        self._holder = holder
        self.__array_interface__ = interface


def _numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    """NumPy and ml_dtypes give their types the names that torch does."""
    name = str(dtype).removeprefix("torch.")
    if name == "bool" or hasattr(np, name):
        return np.dtype(name)
    advice = "export it with another dtype, such as torch.float32"
    try:
        ml_dtypes = importlib.import_module("ml_dtypes")
    except ImportError as error:
        raise TypeError(f"NumPy has no type for {dtype}; install ml_dtypes, or {advice}") from error
    if not hasattr(ml_dtypes, name):
        raise TypeError(f"neither NumPy nor ml_dtypes has a type for {dtype}; {advice}")
    found: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return found


def to_ndarray(
    holder: object,
    address: int,
    shape: tuple[int, ...],
    strides: Sequence[int],
    element: torch.dtype,
    *,
    read_only: bool,
    dtype: Any,
    copy: bool | None,
) -> Any:
    """An array over host memory that `holder` keeps alive. `dtype` and `copy` are those of `__array__`.

    `np.from_dlpack` would not do: it lacks ml_dtypes' types, and before NumPy 2.1 the read-only flag.
    """
    own = _numpy_dtype(element)
    if 0 in shape:  # An empty tensor may have no address.
        array = np.empty(shape, own)
        array.flags.writeable = not read_only
    else:
        interface = {
            "version": 3,
            "data": (address, read_only),
            "shape": shape,
            "strides": tuple(stride * own.itemsize for stride in strides),
            "typestr": f"|V{own.itemsize}",
        }
        array = np.asarray(_Memory(holder, interface)).view(own)
    wanted = own if dtype is None else np.dtype(dtype)
    if copy is False and wanted != own:
        raise ValueError(f"cannot give an export of {element} as {wanted} without a copy")
    return array.astype(wanted, copy=bool(copy))
