"""A base class whose device-type properties and methods follow `device` and `to`."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import torch

from . import _C
from ._device_types import device_type_of


class DeviceAwareTensor(torch.Tensor):
    """Override `device` alone, as a property or in `__torch_function__`, and every `is_<type>` follows.

    `.cpu()`, `.cuda()` and each registered `.<type>()` call the subclass's `to`. A subclass's own
    `__torch_function__` must pass the functions it doesn't handle to `super()`.
    """

    __module__ = "torch_dlpack_ext"  # The name that pickles store.

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Iterable[type],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name = device_type_of(func)
        if name is None:
            return super().__torch_function__(func, types, args, kwargs)  # type: ignore[no-untyped-call]
        if func.__name__ == "__get__":
            return _C._claims_type(args[0], name)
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
