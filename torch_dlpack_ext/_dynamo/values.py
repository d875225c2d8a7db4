"""How the traced functions read nested tensors, ndarrays and numbers."""

import sys
from typing import Any

import torch
import torch._dynamo
from torch.fx.experimental.symbolic_shapes import guard_scalar, has_static_value

from . import rules
from .rules import Index

NUMBERS = (bool, int, float, complex, torch.SymInt, torch.SymFloat, torch.SymBool)
_numpy = sys.modules.get("numpy")  # dynamo has loaded it, if it is installed.
NUMPY_VALUES = (_numpy.ndarray, _numpy.generic) if _numpy else ()
ARRAYS = (torch.Tensor, *NUMPY_VALUES)


def require(condition: Any) -> None:
    """Otherwise the graph breaks, and the native function converts the source or explains the mistake."""
    if not condition:
        torch._dynamo.graph_break()


def constant(option: Any) -> Any:
    """An option as `rules` can take it. The graph is specialised on any symbolic number in it."""
    if isinstance(option, (list, tuple)):
        return [constant(item) for item in option]
    if isinstance(option, (int, float)):
        return guard_scalar(option)
    require(option is None or isinstance(option, (complex, range, str, torch.dtype)))
    return option


def is_symbolic(number: Any) -> bool:
    return isinstance(number, (int, float)) and not has_static_value(number)


def leaves(data: Any, index: Index = ()) -> dict[Index, Any]:
    """The arrays, numbers, ranges and empty lists in `data`, by their index in it."""
    if not isinstance(data, (list, tuple)) or not data:
        require(isinstance(data, (*ARRAYS, *NUMBERS, range, list, tuple)))
        return {index: data}
    found = {}
    for at, item in enumerate(data):
        found.update(leaves(item, (*index, at)))
    return found


def _kind(leaf: Any) -> Any:
    if isinstance(leaf, ARRAYS):
        return torch.as_tensor(leaf).dtype
    return type(leaf) if isinstance(leaf, NUMBERS) else int if len(leaf) else list


def dtype_of(call: str, data: Any, **options: Any) -> torch.dtype:
    """The dtype of what the native `call` makes of `data`."""
    dtype: torch.dtype = rules.result_dtype(call, [_kind(leaf) for leaf in leaves(data).values()], **options)
    require(dtype is not None)
    return dtype


def _unrounded(leaf: Any, dtype: torch.dtype) -> torch.Tensor:
    """A leaf as a tensor that is yet to become `dtype`. A number bound for a float is a double first."""
    if isinstance(leaf, ARRAYS):
        return torch.as_tensor(leaf)
    if dtype.is_floating_point or dtype.is_complex or isinstance(leaf, float):
        return torch.tensor(leaf, dtype=torch.complex128 if dtype.is_complex else torch.float64)
    require(not isinstance(leaf, int) or is_symbolic(leaf) or -(2**63) <= leaf < 2**63)
    return torch.tensor(leaf, dtype=torch.int64)


def joined(rows: list[torch.Tensor]) -> torch.Tensor:
    first = rows[0]
    require(
        all((row.shape, row.dtype, row.device) == (first.shape, first.dtype, first.device) for row in rows)
    )
    return torch.stack(rows)


def as_one(
    data: Any, dtype: torch.dtype, normalises: bool, unchecked: dict[Index, Any], index: Index = ()
) -> torch.Tensor:
    """`data` as one tensor: of `dtype`, or if that is to come from normalising, with nothing rounded.

    The tensors that `dtype` may not hold are added to `unchecked`.
    """
    if isinstance(data, (list, tuple)) and data:
        items = enumerate(data)
        return joined([as_one(item, dtype, normalises, unchecked, (*index, at)) for at, item in items])
    tensor = _unrounded(data, dtype)
    if normalises:
        return tensor.double() if tensor.dtype == torch.int64 else tensor
    if rules.may_overflow("stack", tensor.dtype, dtype):
        unchecked[index] = tensor
    return tensor.to(dtype)
