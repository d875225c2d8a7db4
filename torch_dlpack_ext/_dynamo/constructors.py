"""What dynamo traces in place of the constructors: torch's own, for the data that those take."""

from typing import Any

import torch

from . import rules
from .values import ARRAYS, NUMBERS, NUMPY_VALUES, dtype_of, joined, leaves, require


def _shape(data: Any) -> tuple[int, ...] | None:
    """The shape of nested data that torch traces to the same result as ours, or else None."""
    if isinstance(data, NUMBERS):
        return ()
    if isinstance(data, torch.Tensor):
        return () if data.numel() == 1 else None
    if isinstance(data, NUMPY_VALUES):
        return () if data.ndim == 0 else None
    if isinstance(data, range):
        return (len(data),)
    if not isinstance(data, (list, tuple)):
        return None
    shapes = [_shape(item) for item in data]
    if not shapes:
        return (0,)
    first = shapes[0]
    return None if first is None or any(shape != first for shape in shapes) else (len(data), *first)


def _stacked(data: Any, dtype: torch.dtype) -> torch.Tensor:
    """Nested lists of equal arrays as one tensor, which torch's constructors cannot all trace."""
    if _shape(data) is not None:
        return torch.tensor([data], dtype=dtype, device="cpu")[0]
    if not isinstance(data, ARRAYS):
        return joined([_stacked(item, dtype) for item in data]).contiguous()
    row = torch.as_tensor(data).detach().cpu()
    require(dtype.is_complex or not row.is_complex())
    if (dtype.is_floating_point or dtype.is_complex) and not (row.is_floating_point() or row.is_complex()):
        row = row.double()  # An item of a list is a double first.
    return row.to(dtype)


def _traceable(data: Any, dtype: Any) -> tuple[Any, Any]:
    """The data and the dtype to give torch's constructor. The arrays in a list are checked to fit."""
    if isinstance(data, ARRAYS):
        return data, dtype
    arrays = {at: torch.as_tensor(leaf) for at, leaf in leaves(data).items() if isinstance(leaf, ARRAYS)}
    if not arrays:
        require(_shape(data) is not None)
        return data, dtype
    dtype = dtype_of("tensor", data) if dtype is None else torch.empty(0, dtype=dtype).dtype
    unchecked = {
        at: array for at, array in arrays.items() if rules.may_overflow("tensor", array.dtype, dtype)
    }
    rules.check("tensor", "data", unchecked, dtype)
    return data if _shape(data) is not None else _stacked(data, dtype), dtype


def tensor(
    data: Any, *, dtype: Any = None, device: Any = None, requires_grad: bool = False, pin_memory: bool = False
) -> torch.Tensor:
    data, dtype = _traceable(data, dtype)
    if isinstance(data, torch.Tensor) and not requires_grad and not pin_memory:
        return torch.as_tensor(data.detach(), dtype=dtype, device=device).clone()
    return torch.tensor(data, dtype=dtype, device=device, requires_grad=requires_grad, pin_memory=pin_memory)


def as_tensor(data: Any, *, dtype: Any = None, device: Any = None) -> torch.Tensor:
    if isinstance(data, (list, tuple)):  # Only torch.tensor traces the tensors in one.
        return tensor(data, dtype=dtype, device=device)
    return torch.as_tensor(_traceable(data, dtype)[0], dtype=dtype, device=device)


def asarray(
    obj: Any, *, dtype: Any = None, device: Any = None, copy: Any = None, requires_grad: Any = None
) -> torch.Tensor:
    if isinstance(obj, (list, tuple)):
        require(copy is not False)
        return tensor(obj, dtype=dtype, device=device, requires_grad=bool(requires_grad))
    given = {} if requires_grad is None else {"requires_grad": requires_grad}
    return torch.asarray(_traceable(obj, dtype)[0], dtype=dtype, device=device, copy=copy, **given)


def from_numpy(ndarray: Any, /) -> torch.Tensor:
    require(isinstance(ndarray, NUMPY_VALUES))
    return torch.from_numpy(ndarray)
