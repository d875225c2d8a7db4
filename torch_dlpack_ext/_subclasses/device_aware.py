"""A base class whose device-type properties and methods follow `device` and `to`."""

import copy
import inspect
from collections.abc import Callable, Iterable
from types import MethodType
from typing import Any

import torch
from torch._C import _has_torch_function_unary, _is_torch_function_mode_enabled
from torch.compiler import is_dynamo_compiling

from .. import _C
from .device_types import TYPES_WITH_PROPERTY, device_type_of, for_each_property

GET_DEVICE = torch.Tensor.device.__get__
_TORCHS_DEVICE = torch.Tensor.device
TYPES_WITHOUT_INDEX = ("cpu", "meta")


class _Types(dict[torch.device, str]):
    """torch formats a new string for each `device.type`, which would be most of the cost of a property."""

    def __missing__(self, device: torch.device) -> str:
        return self.setdefault(device, device.type)


_TYPES = _Types()


def _type_of(device: Any) -> Any:
    """A subclass may report a type that torch rejects, as a string or as any object with a `type`."""
    if isinstance(device, torch.device):
        return device.type if is_dynamo_compiling() else _TYPES[device]
    return getattr(device, "type", device)


def _index_of(device: Any) -> int:
    if isinstance(device, str):
        kind, _, digits = device.partition(":")
        index = int(digits) if digits else None
    else:
        kind, index = device.type, getattr(device, "index", None)
    if index is None:
        return -1 if kind in TYPES_WITHOUT_INDEX else 0
    return index


def _reported_device(tensor: torch.Tensor) -> Any:
    """`tensor.device`, for use inside `__torch_function__`, where dynamo turns overrides off.

    Calling the override ourselves is also quicker than reaching it through torch.
    """
    cls = type(tensor)
    if is_dynamo_compiling():
        needs_lookup = isinstance(cls.device, property)
    else:
        needs_lookup = cls.device is not _TORCHS_DEVICE or _is_torch_function_mode_enabled()
    return tensor.device if needs_lookup else tensor.__torch_function__(GET_DEVICE, (cls,), (tensor,), {})


class DeviceAwareTensor(torch.Tensor):
    """Override `device` alone, as a property or in `__torch_function__`, and every `is_<type>` follows.

    So does `get_device()`. `.cpu()`, `.cuda()` and each registered `.<type>()` call the subclass's `to`. A
    subclass's own `__torch_function__` must pass the functions it doesn't handle to `super()`.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Our `is_<type>` properties are only a short cut, so they give way where they would differ."""
        super().__init_subclass__(**kwargs)
        is_disabled = cls.__torch_function__ is torch._C._disabled_torch_function_impl
        for attribute in (f"is_{name}" for name in TYPES_WITH_PROPERTY):
            ours, torchs = getattr(DeviceAwareTensor, attribute), getattr(torch.Tensor, attribute)
            if inspect.getattr_static(cls, attribute) is ours:
                hidden = getattr(super(), attribute)
                if is_disabled or hidden is not torchs:
                    setattr(cls, attribute, hidden)

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Iterable[type],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is torch.Tensor.get_device or func is torch.get_device:
            return _index_of(_reported_device(args[0] if args else (kwargs or {})["input"]))
        name = device_type_of(func)
        if name is None:
            return super().__torch_function__(func, types, args, kwargs or {})  # type: ignore[no-untyped-call]
        if func.__name__ == "__get__":
            return _type_of(_reported_device(args[0])) == name
        return _C._move_to(name, tuple(args), kwargs or {})

    # torch copies and saves a tensor according to its `device`, which here may be only a claim. So both
    # work on the plain tensor underneath. A wrapper subclass has none, and keeps torch's way.

    def _is_wrapper(self) -> bool:
        return type(self).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__

    def _plain(self) -> torch.Tensor:
        with torch._C.DisableTorchFunctionSubclass():
            return torch.Tensor._make_subclass(torch.Tensor, self, self.requires_grad)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        if self._is_wrapper() or not self.is_leaf:
            return super().__deepcopy__(memo)  # type: ignore[no-untyped-call]
        plain = copy.deepcopy(self._plain(), memo)
        result = memo[id(self)] = torch.Tensor._make_subclass(type(self), plain, plain.requires_grad)
        with torch._C.DisableTorchFunctionSubclass():
            result.grad = copy.deepcopy(self.grad, memo)
        state = copy.deepcopy(torch._utils._get_obj_state(self), memo)
        return torch._utils._set_obj_state(result, state or {})

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self._is_wrapper():
            return super().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]
        rebuild, arguments = self._plain().__reduce_ex__(protocol)
        state = torch._utils._get_obj_state(self) or {}
        return torch._tensor._rebuild_from_type_v2, (rebuild, type(self), arguments, state)


_OUR_HANDLER = vars(DeviceAwareTensor)["__torch_function__"].__func__


def _add_property(name: str) -> None:
    """Gives the class an `is_<name>` that dynamo can trace, and that saves the cost of torch's dispatch."""
    torchs_getter = getattr(torch.Tensor, f"is_{name}").__get__
    latest: tuple[object, bool] = (object(), False)  # A class often returns the same device every time.

    def is_on_type(self: Any) -> Any:
        nonlocal latest
        handler = self.__torch_function__
        if is_dynamo_compiling():
            return handler(torchs_getter, (type(self),), (self,), {})
        if _is_torch_function_mode_enabled() or not _has_torch_function_unary(self):
            return torchs_getter(self)
        if type(handler) is not MethodType or handler.__func__ is not _OUR_HANDLER:
            answer = handler(torchs_getter, (type(self),), (self,), {})
            return torchs_getter(self) if answer is NotImplemented else answer
        device = self.device
        known, answer = latest
        if device is known:
            return answer
        if type(device) is not torch.device:
            return _type_of(device) == name
        latest = device, (answer := _TYPES[device] == name)
        return answer

    setattr(DeviceAwareTensor, f"is_{name}", property(is_on_type, doc=f"Whether `device` is of type {name}."))


for_each_property(_add_property)
