"""What dynamo traces in place of our functions. Imported only once dynamo is.

Data that torch's own constructor takes is traced as that constructor. Anything else breaks the graph, and
dynamo then calls the native function.
"""

import sys
from typing import Any

import torch
import torch._dynamo

from . import _C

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


def _stacked(data: Any, dtype: torch.dtype | None) -> Any:
    """Nested lists of equal arrays as one tensor, which torch's constructors cannot all trace. Else None."""
    if isinstance(data, (torch.Tensor, *_NUMPY_VALUES)):
        row = torch.as_tensor(data).detach()
        if dtype is None or dtype == row.dtype:
            return row.cpu()
        # Storing into an integer dtype needs a check of the values.
        return row.cpu().to(dtype) if dtype.is_floating_point or dtype.is_complex else None
    if not isinstance(data, (list, tuple)) or not data:
        return None
    rows = [_stacked(item, dtype) for item in data]
    if any(row is None for row in rows) or any(row.shape != rows[0].shape for row in rows):
        return None
    return torch.stack(rows)


def _traceable(data: Any, dtype: torch.dtype | None) -> Any:
    if isinstance(data, (torch.Tensor, *_NUMPY_VALUES)) or _shape(data) is not None:
        return data
    stacked = _stacked(data, dtype)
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
    return torch.as_tensor(_traceable(data, dtype), dtype=dtype, device=device)


def _asarray(
    obj: Any, *, dtype: Any = None, device: Any = None, copy: Any = None, requires_grad: Any = None
) -> torch.Tensor:
    given = {} if requires_grad is None else {"requires_grad": requires_grad}
    data = _traceable(obj, dtype)
    if copy is False and data is not obj:
        torch._dynamo.graph_break()
    return torch.asarray(data, dtype=dtype, device=device, copy=copy, **given)


def _from_numpy(ndarray: Any, /) -> torch.Tensor:
    if not isinstance(ndarray, _NUMPY_VALUES):
        torch._dynamo.graph_break()
    return torch.from_numpy(ndarray)


def _is_device_type(tensor: torch.Tensor, name: str) -> bool:
    return tensor.device.type == name


def register() -> None:
    """Substitutes the functions above for the native ones, in dynamo's eyes only."""
    substitutes: dict[Any, Any] = {
        _C.tensor: _tensor,
        _C.as_tensor: _as_tensor,
        _C.asarray: _asarray,
        _C.from_numpy: _from_numpy,
        _C.is_device_type: _is_device_type,
    }
    for native, traced in substitutes.items():
        torch.compiler.substitute_in_graph(native, skip_signature_check=True)(traced)
    torch.fx.node.has_side_effect(torch.ops.torch_dlpack_ext.copy_into)
    torch.fx.node.has_side_effect(torch.ops.torch_dlpack_ext.copy_into.default)
