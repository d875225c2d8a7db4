"""A DeviceAwareTensor whose reported device belongs to the instance."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from .device_aware import GET_DEVICE, TYPES_WITHOUT_INDEX, DeviceAwareTensor
from .device_types import device_type_of

_GET_GRAD = torch.Tensor.grad.__get__  # type: ignore[union-attr]
_SET_DATA = torch.Tensor.data.__set__  # type: ignore[attr-defined]


def _instances_in(values: Iterable[Any]) -> list["VirtualDeviceTensor"]:
    found = []
    for value in values:
        if isinstance(value, VirtualDeviceTensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found.extend(_instances_in(value))
    return found


def _real_device(tensor: torch.Tensor) -> torch.device:
    with torch._C.DisableTorchFunctionSubclass():
        return tensor.device


def _device_of(tensor: torch.Tensor) -> torch.device:
    virtual = tensor._virtual_device if isinstance(tensor, VirtualDeviceTensor) else None
    return _real_device(tensor) if virtual is None else virtual


def _with_index(device: torch.device, current: torch.device) -> torch.device:
    if device.index is not None or device.type in TYPES_WITHOUT_INDEX:
        return device
    return current if device.type == current.type else torch.device(device.type, 0)


def _to(
    cls: type["VirtualDeviceTensor"], tensor: torch.Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> torch.Tensor:
    """`Tensor.to`, with the device among its arguments exchanged for the one that the data is on."""
    current, real = _device_of(tensor), _real_device(tensor)
    kwargs = dict(kwargs)
    if args and not isinstance(args[0], torch.dtype):
        target, args = args[0], args[1:]
    else:
        target = kwargs.pop("tensor" if "tensor" in kwargs else "device", None)
    if isinstance(target, torch.Tensor):
        args = (target.dtype, *args)
        target = _device_of(target)
    device = current if target is None else _with_index(torch.device(target), current)

    with torch._C.DisableTorchFunctionSubclass():
        result = tensor.to(real, *args, **kwargs)
        if result is tensor:
            if device == current:
                return tensor
            result = tensor.clone()  # As after a real move, a write to one must not reach the other.
    moved = result.as_subclass(cls)
    moved._virtual_device = None if device == real else device
    return moved


def _grad(tensor: "VirtualDeviceTensor") -> torch.Tensor | None:
    """Autograd stores a plain tensor, which `Module.to` would move for real. We store our kind instead."""
    with torch._C.DisableTorchFunctionSubclass():
        grad = tensor.grad
        if type(grad) is torch.Tensor:
            cls = type(tensor)
            with contextlib.suppress(RuntimeError):  # It no longer fits, after a change to `data`.
                tensor.grad = grad = (
                    grad.as_subclass(cls) if grad.requires_grad else torch.Tensor._make_subclass(cls, grad)
                )
    if isinstance(grad, VirtualDeviceTensor):
        grad._virtual_device = tensor._virtual_device
    return grad


def _pass_on_device(result: Any, arguments: tuple[Any, ...]) -> None:
    results = _instances_in([result])
    if not results:
        return
    operands = _instances_in(arguments)
    for each in results:
        # Dynamo cannot read the class's default from a new tensor, so every result is given a value.
        if is_dynamo_compiling() or each._virtual_device is None:
            written_in_place = [operand for operand in operands if operand is each]
            givers = written_in_place or [one for one in operands if one._virtual_device is not None]
            each._virtual_device = givers[0]._virtual_device if givers else None


class VirtualDeviceTensor(DeviceAwareTensor):
    """A tensor whose `to(device)` changes the device that it reports, while its data stays where it is.

    Each instance has its own device. A result takes that of the first operand whose device is not its real
    one. It lasts through `Parameter`, `Module.to`, `deepcopy` and saving.
    """

    _virtual_device: torch.device | None = None  # Pickles store this name.

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Iterable[type],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func == GET_DEVICE:
            return _device_of(args[0])
        if device_type_of(func) is not None:
            return super().__torch_function__(func, types, args, kwargs)
        if func == _GET_GRAD:
            return _grad(args[0])
        if func is torch.Tensor.to and isinstance(args[0], VirtualDeviceTensor):
            return _to(cls, args[0], args[1:], kwargs)
        if func is torch.Tensor.type_as and isinstance(args[0], VirtualDeviceTensor):
            return _to(cls, args[0], (*args[1:], *kwargs.values()), {})

        result = super().__torch_function__(func, types, args, kwargs)
        if func == _SET_DATA and isinstance(args[0], VirtualDeviceTensor):  # How a module moves a parameter.
            args[0]._virtual_device = getattr(args[1], "_virtual_device", None)
        else:
            # A call that names a device, such as new_zeros, really puts its result there.
            _pass_on_device(result, (*args, *kwargs.values()) if kwargs.get("device") is None else ())
        return result
