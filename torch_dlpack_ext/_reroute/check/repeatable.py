"""Decides whether a call can be made a second time without the program noticing."""

import array
import sys
from collections import UserDict, UserList, deque
from collections.abc import Iterable, Iterator, MutableMapping, MutableSequence, Sized
from typing import Any

import torch
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext
from torch.utils.data._utils import collate

from ... import _C

_PLAIN = {type(None), bool, int, float, complex, str, bytes, bytearray, range, memoryview, array.array}
_PLAIN |= {torch.Tensor, torch.nn.Parameter}
# These protocols hand over their data, so an object with no size of its own may have only one batch to give.
_HANDOVERS = ("__dlpack__", "__arrow_c_stream__", "__arrow_c_array__", "__array__")


def _tensor_class_is_watching(kind: Any) -> bool:
    function = getattr(kind.__torch_function__, "__func__", kind.__torch_function__)
    default: Any = torch.Tensor.__torch_function__
    return (
        function not in (default.__func__, torch._C._disabled_torch_function_impl)
        or kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    )


def _is_one_shot(kind: type) -> bool:
    if kind.__name__ == "PyCapsule" or issubclass(kind, Iterator):
        return True
    if issubclass(kind, Sized) or hasattr(kind, "shape") or hasattr(kind, "__array_interface__"):
        return False
    # Through __getattr__ an object could offer any protocol.
    return any(hasattr(kind, name) for name in _HANDOVERS) or hasattr(kind, "__getattr__")


def _items_of(value: Any) -> Iterable[Any] | None:
    """What a container holds, found without running any code of its class."""
    if isinstance(value, UserDict | UserList):
        value = value.data
    if isinstance(value, dict):
        return list(dict.values(value))
    for base in (list, tuple, deque):
        if isinstance(value, base):
            return list(base.__iter__(value))  # type: ignore[arg-type]
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.ndarray) and value.dtype == object:
        return list(numpy.asarray(value).flat)
    return None


def _obstacle_in(values: Iterable[Any], collating: bool) -> str | None:
    handlers = collate.default_collate_fn_map.items() if collating else ()
    custom = tuple(kinds for kinds, call in handlers if getattr(call, "__module__", "") != collate.__name__)
    pending, seen = [values], {}
    while pending:
        items = pending.pop()
        kinds = set(map(type, items))
        if any(issubclass(kind, custom) for kind in kinds):
            return "a sample has a collate function of its own"
        kinds = {kind for kind in kinds - _PLAIN if not issubclass(kind, type)}  # `__new__` is given a class.
        for kind in kinds:
            if issubclass(kind, torch.Tensor) and _tensor_class_is_watching(kind):
                return f"{kind.__name__} would see the call twice"
            if _is_one_shot(kind):
                return f"a {kind.__name__} may be readable only once"
        for item in items if kinds else ():
            if type(item) not in kinds or id(item) in seen:
                continue
            seen[id(item)] = item
            if (inner := _items_of(item)) is not None:
                pending.append(inner)
            elif collating and isinstance(item, MutableMapping | MutableSequence):
                # Collating fills a shallow copy, which may share its contents with torch's result.
                return f"collating a {type(item).__name__} may change it"
            elif not isinstance(item, Sized) and any(x in getattr(item, "__dict__", ()) for x in _HANDOVERS):
                return f"a {type(item).__name__} may be readable only once"
    return None


def obstacle_to_repeating(arguments: list[Any], collating: bool) -> str | None:
    """Why a call with these arguments must not be made again, or None if it may."""
    modes = _get_current_function_mode_stack()
    if not _C._is_plain_eager() or any(type(mode) is not DeviceContext for mode in modes):
        return "a mode or a tracer would see the call twice"
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        return "a CUDA graph is being captured"
    return _obstacle_in(arguments, collating)
