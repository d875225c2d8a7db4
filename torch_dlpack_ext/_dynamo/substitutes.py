"""What dynamo traces in place of our functions. Imported only once dynamo is.

Data that torch's own constructor takes is traced as that constructor. Anything else breaks the graph, and
dynamo then calls the native function.
"""

import dataclasses
from typing import Any

import torch
import torch._dynamo
from torch._subclasses.meta_utils import MetaTensorDescriber

from .. import _C
from .._subclasses.device_aware import GET_DEVICE, DeviceAwareTensor
from .._subclasses.device_types import TYPES_WITH_PROPERTY
from . import batches
from .values import NUMBERS, NUMPY_VALUES, converted, fits, is_valid, samples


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


def _stored_as(row: torch.Tensor, dtype: torch.dtype) -> torch.Tensor | None:
    """`row` converted as an item of a list is, which checks its values. None if it cannot be."""
    if row.is_complex() and not dtype.is_complex:
        return None
    if dtype.is_floating_point or dtype.is_complex:
        is_integer = not (row.is_floating_point() or row.is_complex())
        return (row.double() if is_integer else row).to(dtype)  # An item is a double first.
    if dtype not in (row.dtype, torch.bool):
        torch._assert_async(fits(row, dtype).all(), "a value cannot be stored in the dtype without overflow")
    return row.to(dtype)


def _stacked(data: Any, dtype: torch.dtype | None) -> Any:
    """Nested lists of equal arrays as one tensor, which torch's constructors cannot all trace. Else None."""
    if _shape(data) is not None:
        return torch.tensor([data], dtype=dtype, device="cpu")[0]
    if isinstance(data, (torch.Tensor, *NUMPY_VALUES)):
        row = torch.as_tensor(data).detach().cpu()
        return row if dtype is None else _stored_as(row, dtype)
    if not isinstance(data, (list, tuple)):
        return None
    rows = [_stacked(item, dtype) for item in data]
    if any(row is None for row in rows) or any(row.shape != rows[0].shape for row in rows):
        return None
    return torch.stack(rows).contiguous()


def _traceable(data: Any, dtype: Any) -> Any:
    if isinstance(data, (torch.Tensor, *NUMPY_VALUES)) or _shape(data) is not None:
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
    if not isinstance(ndarray, NUMPY_VALUES):
        torch._dynamo.graph_break()
    return torch.from_numpy(ndarray)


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
    batch = samples(arrays, dtype, normalises)
    if out is not None or pin_memory or not is_valid(batch, dtype, permute, scale, mean, std):
        torch._dynamo.graph_break()
    batch = converted(batch, dtype, permute, scale, mean, std).clone()
    return batch if device is None else batch.to(device, non_blocking=non_blocking)


def _is_device_type(tensor: torch.Tensor, name: str) -> bool:
    if type(tensor) is not torch.Tensor and name in TYPES_WITH_PROPERTY:
        return bool(getattr(tensor, "is_" + name))
    return tensor.device.type == name


def _move_to(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    options = dict(zip(("device", "non_blocking"), args[1:], strict=False), **kwargs)
    given = options.pop("device", None)
    device = torch.device(name, given) if isinstance(given, int) else torch.device(given or name)
    if device.type != name or len(args) > 3:
        torch._dynamo.graph_break()
    tensor = args[0]
    if type(tensor).to is not torch.Tensor.to:
        return tensor.to(device, **options)
    return tensor.__torch_function__(torch.Tensor.to, (type(tensor),), (tensor, device), options)


def _compile_for_real_devices() -> None:
    """torch makes a fake tensor on the `device` that Python reports, and would generate kernels for that."""
    describe = MetaTensorDescriber.describe_tensor

    def describe_with_real_device(self: Any, t: torch.Tensor, **options: Any) -> Any:
        if not isinstance(t, DeviceAwareTensor) or t._is_wrapper():
            return describe(self, t, **options)
        with torch._C.DisableTorchFunctionSubclass():
            return dataclasses.replace(describe(self, t, **options), device=GET_DEVICE(t))

    MetaTensorDescriber.describe_tensor = describe_with_real_device  # type: ignore[method-assign]


def register() -> None:
    """Substitutes the functions above for the native ones, in dynamo's eyes only."""
    substitutes: dict[Any, Any] = {
        _C.tensor: _tensor,
        _C.as_tensor: _as_tensor,
        _C.asarray: _asarray,
        _C.from_numpy: _from_numpy,
        _C.stack: _stack,
        _C.pad: batches.pad,
        _C.pack: batches.pack,
        _C.as_tensors: batches.as_tensors,
        _C.is_device_type: _is_device_type,
        _C._move_to: _move_to,
    }
    for native, traced in substitutes.items():
        torch.compiler.substitute_in_graph(native, skip_signature_check=True)(traced)
    _compile_for_real_devices()
    torch.fx.node.has_side_effect(torch.ops.torch_dlpack_ext.copy_into)
    torch.fx.node.has_side_effect(torch.ops.torch_dlpack_ext.copy_into.default)
