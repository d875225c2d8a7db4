"""`move`, which takes a batch to a device."""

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


def move(batch: _Batch, device: torch.device | str | int, *, non_blocking: bool = False) -> _Batch:
    """The same containers, with every tensor on `device`. It never stacks or converts.

    A dataclass or other object that has a `to` method is asked to move itself, and the rest pass through.
    With `non_blocking`, a tensor is sent by way of pinned memory, and the call does not wait for it.
    A move to the host always waits.
    """
    target = torch.device(device)
    return map_leaves(batch, functools.partial(move_leaf, target, non_blocking and target.type != "cpu"))


def map_leaves(tree: _Batch, function: Callable[[Any], object]) -> _Batch:
    """To `function`, a dataclass that has a `to` method is a leaf, as it may know better than we do."""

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


def move_leaf(device: torch.device, non_blocking: bool, leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        if non_blocking and type(leaf) is torch.Tensor and leaf.is_cpu and is_one_block(leaf):
            return _upload(leaf, device)
        return leaf.to(device, non_blocking=non_blocking)
    to = None if isinstance(leaf, type) else getattr(leaf, "to", None)
    if not callable(to):
        return leaf
    moved = to(device, non_blocking=True) if non_blocking and _takes_non_blocking(to) else to(device)
    return leaf if moved is None else moved  # Some classes move in place, and return nothing.


def _upload(tensor: torch.Tensor, device: torch.device) -> Any:
    if device.type == "meta" or tensor.is_pinned():
        return tensor.to(device, non_blocking=True)
    return _C.as_tensors(tensor, device=device, non_blocking=True)


def _takes_non_blocking(to: Callable[..., object]) -> bool:
    try:
        inspect.signature(to).bind(None, non_blocking=True)
    except (TypeError, ValueError):  # The second is for a compiled method that has no signature.
        return False
    return True
