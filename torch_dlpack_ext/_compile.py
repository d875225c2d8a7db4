"""What dynamo traces in place of our functions. Imported only once dynamo is.

Data that torch's own constructor takes is traced as that constructor. Anything else breaks the graph, and
dynamo then calls the native function.
"""

import sys
from typing import Any

import torch
import torch._dynamo
from torch.utils._python_dispatch import _disable_current_modes

from . import _C
from ._device_types import TYPES_WITH_PROPERTY
from ._transform import transform

_NUMBERS = (bool, int, float, complex, torch.SymInt, torch.SymFloat, torch.SymBool)
_numpy = sys.modules.get("numpy")  # dynamo has loaded it, if it is installed.
_NUMPY_VALUES = (_numpy.ndarray, _numpy.generic) if _numpy else ()


def _shape(data: Any) -> tuple[int, ...] | None:
    """The shape of nested data that torch traces to the same result as ours, or else None."""
    if isinstance(data, _NUMBERS):
        return ()
    if isinstance(data, torch.Tensor):
        return () if data.numel() == 1 else None
    if isinstance(data, _NUMPY_VALUES):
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


def _truncates_before_range_check() -> bool:
    """Whether 255.5 fits uint8, which depends on the version of torch."""
    try:
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            _C.tensor(255.5, dtype=torch.uint8, device="cpu")
    except RuntimeError:
        return False
    return True


_TRUNCATES = _truncates_before_range_check()


def _fits(row: torch.Tensor, dtype: torch.dtype, *, exactly: bool = False) -> torch.Tensor:
    """Where the integer `dtype` takes the values of `row`: as items of a list, or else `exactly`."""
    limits = torch.iinfo(dtype)
    if row.is_floating_point():
        values = row.double().trunc() if exactly else row.double()
        fits = (values >= float(limits.min)) & (values < limits.max + 1.0)
        return fits if _TRUNCATES else fits & (values <= float(limits.max))
    # torch wraps a negative integer into a narrow unsigned dtype, if its magnitude fits. As int64, a uint64
    # too large for any other dtype is negative.
    wraps = limits.min == 0 and dtype != torch.uint64 and not exactly
    lowest = 0 if row.dtype == torch.uint64 else -limits.max if wraps else limits.min
    return (row.long() >= lowest) & (row.long() <= min(limits.max, 2**63 - 1))


def _stored_as(row: torch.Tensor, dtype: torch.dtype) -> torch.Tensor | None:
    """`row` converted as an item of a list is, which checks its values. None if it cannot be."""
    if row.is_complex() and not dtype.is_complex:
        return None
    if dtype.is_floating_point or dtype.is_complex:
        is_integer = not (row.is_floating_point() or row.is_complex())
        return (row.double() if is_integer else row).to(dtype)  # An item is a double first.
    if dtype not in (row.dtype, torch.bool):
        torch._assert_async(_fits(row, dtype).all(), "a value cannot be stored in the dtype without overflow")
    return row.to(dtype)


def _stacked(data: Any, dtype: torch.dtype | None) -> Any:
    """Nested lists of equal arrays as one tensor, which torch's constructors cannot all trace. Else None."""
    if _shape(data) is not None:
        return torch.tensor([data], dtype=dtype, device="cpu")[0]
    if isinstance(data, (torch.Tensor, *_NUMPY_VALUES)):
        row = torch.as_tensor(data).detach().cpu()
        return row if dtype is None else _stored_as(row, dtype)
    if not isinstance(data, (list, tuple)):
        return None
    rows = [_stacked(item, dtype) for item in data]
    if any(row is None for row in rows) or any(row.shape != rows[0].shape for row in rows):
        return None
    return torch.stack(rows).contiguous()


def _traceable(data: Any, dtype: Any) -> Any:
    if isinstance(data, (torch.Tensor, *_NUMPY_VALUES)) or _shape(data) is not None:
        return data
    # Each number is rounded once, to the final dtype, so that is found first.
    sample = _stacked(data, None) if dtype is None else torch.empty(0, dtype=dtype)
    stacked = None if sample is None else _stacked(data, sample.dtype)
    if stacked is None:
        torch._dynamo.graph_break()
    return stacked


def _tensor(
    data: Any, *, dtype: Any = None, device: Any = None, requires_grad: bool = False, pin_memory: bool = False
) -> torch.Tensor:
    data = _traceable(data, dtype)
    if isinstance(data, torch.Tensor) and not requires_grad and not pin_memory:
        return torch.as_tensor(data.detach(), dtype=dtype, device=device).clone()
    return torch.tensor(data, dtype=dtype, device=device, requires_grad=requires_grad, pin_memory=pin_memory)


def _as_tensor(data: Any, *, dtype: Any = None, device: Any = None) -> torch.Tensor:
    if isinstance(data, (list, tuple)):  # Only torch.tensor traces the tensors in one.
        return _tensor(data, dtype=dtype, device=device)
    return torch.as_tensor(_traceable(data, dtype), dtype=dtype, device=device)


def _asarray(
    obj: Any, *, dtype: Any = None, device: Any = None, copy: Any = None, requires_grad: Any = None
) -> torch.Tensor:
    if isinstance(obj, (list, tuple)):
        if copy is False:
            torch._dynamo.graph_break()
        return _tensor(obj, dtype=dtype, device=device, requires_grad=bool(requires_grad))
    given = {} if requires_grad is None else {"requires_grad": requires_grad}
    return torch.asarray(_traceable(obj, dtype), dtype=dtype, device=device, copy=copy, **given)


def _from_numpy(ndarray: Any, /) -> torch.Tensor:
    if not isinstance(ndarray, _NUMPY_VALUES):
        torch._dynamo.graph_break()
    return torch.from_numpy(ndarray)


def _samples(data: Any, dtype: torch.dtype | None = None, normalises: bool = False) -> Any:
    """Nested tensors, ndarrays and numbers as one tensor by `stack`'s rules, or else None.

    If the values are still to be converted or normalised, none may be rounded here.
    """
    if isinstance(data, (torch.Tensor, *_NUMPY_VALUES)):
        return torch.as_tensor(data)
    is_final = dtype is None and not normalises
    if isinstance(data, (*_NUMBERS, range)):
        if is_final:
            return torch.tensor(data)
        if dtype is not None and dtype.is_complex:
            return torch.tensor(data, dtype=torch.complex128)
        if isinstance(data, (float, complex)) and dtype is None:
            return None
        is_real = isinstance(data, float) or (dtype is not None and dtype.is_floating_point)
        return torch.tensor(data, dtype=torch.float64 if is_real and not isinstance(data, complex) else None)
    if not isinstance(data, (list, tuple)) or not data:
        return None
    rows = [_samples(item, dtype, normalises) for item in data]
    if any(row is None for row in rows) or any(row.shape != rows[0].shape for row in rows):
        return None
    return torch.stack(rows) if is_final or all(row.dtype == rows[0].dtype for row in rows) else None


def _varying_axes(term: Any, shape: Any) -> list[int] | None:
    """The axes of a sample along which `mean` or `std` varies, or None if it does not broadcast."""
    values = None if term is None else _samples(term)
    if values is None or values.is_complex():
        return [] if term is None else None
    axes = [axis for axis in range(-values.ndim, 0) if values.shape[axis] != 1]
    fits = values.ndim <= len(shape) and all(values.shape[axis] == shape[axis] for axis in axes)
    return axes if fits else None


def _is_valid(batch: Any, dtype: Any, permute: Any, scale: Any, mean: Any, std: Any) -> bool:
    """Whether `stack` takes these. If not, it is left to say why."""
    if (
        batch is None
        or batch.ndim == 0
        or (batch.is_complex() and dtype is not None and not dtype.is_complex)
    ):
        return False
    shape = batch.shape[1:]
    if permute is not None and sorted([a + len(shape) if a < 0 else a for a in permute]) != list(
        range(len(shape))
    ):
        return False
    if scale is None and mean is None and std is None:
        return True
    if _varying_axes(scale, shape) != []:
        return False
    of_mean, of_std = _varying_axes(mean, shape), _varying_axes(std, shape)
    is_floating = dtype is None or dtype.is_floating_point or dtype.is_complex
    return is_floating and of_mean is not None and of_std is not None and len({*of_mean, *of_std}) <= 1


def _stack(
    arrays: Any,
    *,
    dtype: Any = None,
    permute: Any = None,
    scale: Any = None,
    mean: Any = None,
    std: Any = None,
    out: Any = None,
    device: Any = None,
    pin_memory: bool = False,
    non_blocking: bool = False,
) -> torch.Tensor:
    normalises = scale is not None or mean is not None or std is not None
    batch = _samples(arrays, dtype, normalises)
    if out is not None or pin_memory or not _is_valid(batch, dtype, permute, scale, mean, std):
        torch._dynamo.graph_break()
    if std is not None:
        torch._assert_async((_samples(std) != 0).all(), "expected std to have no zero")
    if dtype is not None and not normalises:
        if dtype not in (batch.dtype, torch.bool) and not (dtype.is_floating_point or dtype.is_complex):
            fits = _fits(batch, dtype, exactly=True).all()
            torch._assert_async(fits, "a value cannot be stored in the dtype without overflow")
        batch = batch.to(dtype)
    batch = transform(batch, dtype, permute, scale, mean, std).clone()
    return batch if device is None else batch.to(device, non_blocking=non_blocking)


def _is_device_type(tensor: torch.Tensor, name: str) -> bool:
    if type(tensor) is not torch.Tensor and name in TYPES_WITH_PROPERTY:
        return bool(getattr(tensor, "is_" + name))
    return tensor.device.type == name


def register() -> None:
    """Substitutes the functions above for the native ones, in dynamo's eyes only."""
    substitutes: dict[Any, Any] = {
        _C.tensor: _tensor,
        _C.as_tensor: _as_tensor,
        _C.asarray: _asarray,
        _C.from_numpy: _from_numpy,
        _C.stack: _stack,
        _C.is_device_type: _is_device_type,
    }
    for native, traced in substitutes.items():
        torch.compiler.substitute_in_graph(native, skip_signature_check=True)(traced)
    torch.fx.node.has_side_effect(torch.ops.torch_dlpack_ext.copy_into)
    torch.fx.node.has_side_effect(torch.ops.torch_dlpack_ext.copy_into.default)
