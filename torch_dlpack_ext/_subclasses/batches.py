"""Gives a batch of a Tensor subclass the class that `torch.stack` would give it."""

from collections.abc import Iterator
from typing import Any

import torch

from .._packed import Packed


def _tensors(rows: Any) -> Iterator[torch.Tensor]:
    if isinstance(rows, torch.Tensor):
        yield rows
    elif isinstance(rows, (list, tuple)):
        for row in rows:
            yield from _tensors(row)


def stack_subclasses(rows: Any) -> torch.Tensor | None:
    """What `torch.stack` makes of tensors that it takes just as they are. None for any other rows."""
    if not isinstance(rows, (list, tuple)) or not all(isinstance(row, torch.Tensor) for row in rows):
        return None
    with torch._C.DisableTorchFunctionSubclass():
        natures = {(row.shape, row.dtype, row.device, row.layout, row.is_contiguous()) for row in rows}
        are_plain = len(natures) == 1 and rows[0].layout == torch.strided and rows[0].is_contiguous()
    return torch.stack(list(rows)) if are_plain else None


def with_class_of(rows: Any, result: Any) -> Any:
    """Passes a plain batch through the `__torch_function__` of its rows. A mask and offsets stay plain."""
    if isinstance(result, Packed):
        return Packed(with_class_of(rows, result.values), result.offsets)
    if isinstance(result, tuple):
        return with_class_of(rows, result[0]), result[1]

    def stack(tensors: list[torch.Tensor]) -> Any:
        return result

    tensors = list(_tensors(rows))
    own = {
        type(tensor): tensor
        for tensor in reversed(tensors)
        if torch.overrides.has_torch_function_unary(tensor)
    }
    for kind in sorted(own, key=lambda kind: (-len(kind.__mro__), kind.__qualname__)):
        answer = own[kind].__torch_function__(stack, tuple(own), (tensors,), {})
        if answer is not NotImplemented:
            return answer
    return result
