"""`move`, which takes a batch to a device."""

import contextlib
import copy
import dataclasses
import functools
import inspect
from collections import UserList, deque
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from .. import _C

_Batch = TypeVar("_Batch")

# What astropy, pint and unyt call the first argument of a `to` that converts units.
_NAMES_OF_UNITS = ("unit", "units", "other")


def move(batch: _Batch, device: torch.device | str | int, *, non_blocking: bool = False) -> _Batch:
    """The same containers, with every tensor on `device`. It never stacks or converts.

    A mapping or other object with a `to` method for devices is asked to move itself. The rest pass through.
    With `non_blocking`, a tensor is sent by way of pinned memory, and the call does not wait for it.
    A move to the host always waits.
    """
    target = torch.device(device)
    return map_leaves(batch, functools.partial(_move_leaf, target, non_blocking and target.type != "cpu"))


def map_leaves(tree: _Batch, function: Callable[[Any], object]) -> _Batch:
    """To `function`, a mapping or dataclass with a `to` method is a leaf, as it may know better."""

    def visit(leaf: Any) -> object:
        if isinstance(leaf, torch.Tensor | type):
            return function(leaf)
        if isinstance(leaf, deque | UserList):  # To the batch calls, these are arrays.
            clone = copy.copy(leaf)
            for position, item in enumerate(map_leaves(list(leaf), function)):
                clone[position] = item
            return clone
        if dataclasses.is_dataclass(leaf) and not callable(getattr(leaf, "to", None)):
            return _map_dataclass(leaf, function)
        return function(leaf)

    result: _Batch = _C._map_leaves(tree, visit)
    return result


def _map_dataclass(instance: Any, function: Callable[[Any], object]) -> object:
    members = _C._fields_of(instance) or {}
    mapped = map_leaves(members, function)
    if mapped is members:
        return instance
    clone = copy.copy(instance)
    for name, value in mapped.items():
        object.__setattr__(clone, name, value)  # It may be frozen.
    return clone


def is_one_block(leaf: object) -> bool:
    """Whether it is a tensor whose values all lie in its own storage, and which autograd does not follow."""
    return (
        isinstance(leaf, torch.Tensor)
        and type(leaf).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and leaf.layout is torch.strided
        and not (leaf.is_nested or leaf.is_quantized or leaf.requires_grad)
    )


def is_accelerator(device: torch.device | None) -> bool:
    return device is not None and device.type == getattr(
        torch.accelerator.current_accelerator(), "type", None
    )


def _move_leaf(device: torch.device, non_blocking: bool, leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        if non_blocking and is_accelerator(device) and leaf.is_cpu and is_one_block(leaf):
            return upload(leaf, device, may_change=False)
        return leaf.to(device, non_blocking=non_blocking)
    to = None if isinstance(leaf, type) else getattr(leaf, "to", None)
    if not callable(to) or (options := _options_for(to, non_blocking)) is None:
        return leaf
    moved = to(device, **options)
    return leaf if moved is None else moved  # Some classes move in place, and return nothing.


def upload(tensor: torch.Tensor, device: torch.device, *, may_change: bool) -> Any:
    """Sends one block by way of pinned memory, which is its own only if it will not change meanwhile."""
    if not may_change and tensor.is_pinned():
        return tensor.to(device, non_blocking=True)
    if type(tensor) is torch.Tensor:
        return _C.as_tensors(tensor, device=device, non_blocking=True)
    plain = tensor.as_subclass(torch.Tensor)
    pinned = torch.empty_like(plain, device="cpu", pin_memory=True).copy_(plain).as_subclass(type(tensor))
    vars(pinned).update(vars(tensor))
    return pinned.to(device, non_blocking=True)


def _options_for(to: Callable[..., object], non_blocking: bool) -> dict[str, bool] | None:
    """What to give it besides the device. None if its signature shows that it is not about devices."""
    try:
        signature = inspect.signature(to)
    except ValueError:  # A compiled method may have none.
        return {}
    if next(iter(signature.parameters), None) in _NAMES_OF_UNITS:
        return None
    for options in ({"non_blocking": True} if non_blocking else {}, {}):
        with contextlib.suppress(TypeError):
            signature.bind(None, **options)
            return options
    return {} if "device" in signature.parameters else None
