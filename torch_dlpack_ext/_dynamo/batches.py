"""What dynamo traces in place of `pad`, `pack` and `as_tensors`.

Tensors, ndarrays and numbers stay in the graph. Any other source, and any mistake, breaks it. dynamo then
calls the native function, which converts the source or explains the mistake.
"""

import math
from typing import Any

import torch
import torch._dynamo

from .._packed import Packed
from .values import NUMBERS, NUMPY_VALUES, converted, is_valid, samples, varying_axes


def _require(condition: Any) -> None:
    if not condition:
        torch._dynamo.graph_break()


def _holds(dtype: torch.dtype, value: Any) -> bool:
    """Whether `value` can pad or fill a tensor of `dtype`."""
    if not isinstance(value, (int, float)):
        return False
    if dtype.is_floating_point or dtype.is_complex:
        return abs(value) <= torch.finfo(dtype).max or not math.isfinite(value)
    if dtype == torch.bool:
        return value in (0, 1)
    return torch.iinfo(dtype).min <= value <= torch.iinfo(dtype).max and value == int(value)


def _is_empty(row: Any) -> bool:
    """Whether a row has no say in the dtype or in the other axes."""
    if isinstance(row, (torch.Tensor, *NUMPY_VALUES)):
        return torch.as_tensor(row).shape == (0,)
    return isinstance(row, (list, tuple)) and not row


def _tensor_of(data: Any, dtype: Any = None, normalises: bool = False) -> torch.Tensor:
    tensor: torch.Tensor = samples(data, dtype, normalises)
    _require(tensor is not None)
    return tensor


def _own_dtype(data: Any) -> torch.dtype:
    if not isinstance(data, (list, tuple)):
        return _tensor_of(data).dtype
    dtype = torch.bool
    for item in data:
        dtype = torch.promote_types(dtype, _own_dtype(item))
    return dtype


def _read(
    rows: Any, dtype: Any, scale: Any = None, mean: Any = None, std: Any = None
) -> tuple[list[Any], Any]:
    """The rows that are not empty, as tensors of one rank and device, and the dtype to convert them with."""
    _require(isinstance(rows, (list, tuple)))
    rows = [row for row in rows if not _is_empty(row)]
    _require(rows)
    normalises = scale is not None or mean is not None or std is not None
    if dtype is None and not normalises:
        # Each number is rounded once, to the final dtype, so that is found first.
        filled = [row for row in rows if isinstance(row, (list, tuple)) or _tensor_of(row).numel() > 0]
        dtype = _own_dtype(filled or rows[0])
    tensors = [_tensor_of(row, dtype, normalises) for row in rows]
    first = tensors[0]
    for row in tensors:
        _require(row.ndim == first.ndim > 0 and row.device == first.device)
        _require(is_valid(row[None], dtype, None, scale, mean, std))
        _require(not normalises or row.dtype == first.dtype)
    return tensors, dtype


def _with_empty_rows(rows: Any, tensors: list[Any], empty: torch.Tensor) -> list[Any]:
    remaining = iter(tensors)
    return [empty if _is_empty(row) else next(remaining) for row in rows]


def _per_axis(setting: Any, count: int, least: int) -> list[int]:
    values = list(setting) if isinstance(setting, (list, tuple)) else [setting] * count
    _require(len(values) == count and all(isinstance(value, int) and value >= least for value in values))
    return values


def _padded(row: torch.Tensor, shape: list[int], value: Any, side: str) -> torch.Tensor:
    widths: list[int] = []  # Before and after each axis, from the last to the first.
    for size, full in zip(row.shape, shape, strict=True):
        widths = ([full - size, 0] if side == "left" else [0, full - size]) + widths
    return torch.constant_pad_nd(row, widths, value)


def _placed(tensor: torch.Tensor, device: Any, non_blocking: bool) -> torch.Tensor:
    return tensor if device is None else tensor.to(device, non_blocking=non_blocking)


def pad(
    rows: Any,
    *,
    dim: Any = 0,
    value: Any = 0,
    side: str = "right",
    length: Any = None,
    multiple_of: Any = 1,
    truncate: bool = False,
    return_mask: bool = False,
    nulls: Any = None,
    dtype: Any = None,
    permute: Any = None,
    scale: Any = None,
    mean: Any = None,
    std: Any = None,
    device: Any = None,
    pin_memory: bool = False,
    non_blocking: bool = False,
) -> Any:
    tensors, dtype = _read(rows, dtype, scale, mean, std)
    first, ndim = tensors[0], tensors[0].ndim
    _require(not pin_memory and side in ("left", "right"))
    _require(is_valid(first[None], None, permute, None, None, None))

    dims = _per_axis(dim, len(dim) if isinstance(dim, (list, tuple)) else 1, -ndim)
    axes = [axis + ndim if axis < 0 else axis for axis in dims]
    _require(axes and max(axes) < ndim and len(set(axes)) == len(axes))
    for term in (mean, std):
        _require(all(axis + ndim not in axes for axis in varying_axes(term, first.shape) or []))

    kept, shape, empty = list(first.shape), list(first.shape), list(first.shape)
    lengths = None if length is None else _per_axis(length, len(axes), 0)
    for index, multiple in enumerate(_per_axis(multiple_of, len(axes), 1)):
        axis = axes[index]
        longest = max([row.shape[axis] for row in tensors])
        kept[axis] = longest if lengths is None else lengths[index]
        _require(truncate or longest <= kept[axis])
        shape[axis], empty[axis] = (kept[axis] + multiple - 1) // multiple * multiple, 0
    _require(
        all(row.shape[axis] == shape[axis] for row in tensors for axis in range(ndim) if axis not in axes)
    )

    window = tuple(slice(size) for size in kept)
    tensors = [converted(row[window][None], dtype, None, scale, mean, std)[0] for row in tensors]
    _require(_holds(tensors[0].dtype, value) and (nulls is None or _holds(tensors[0].dtype, nulls)))
    tensors = _with_empty_rows(rows, tensors, tensors[0].new_empty(empty))
    batch = torch.stack([_padded(row, shape, value, side) for row in tensors])
    batch = _placed(converted(batch, None, permute), device, non_blocking)
    if not return_mask:
        return batch
    axes = [axis % ndim for axis in permute or range(ndim) if axis % ndim in axes]
    real = [first.new_ones([row.shape[axis] for axis in axes], dtype=torch.bool) for row in tensors]
    mask = torch.stack([_padded(row, [shape[axis] for axis in axes], False, side) for row in real])
    return batch, _placed(mask, device, non_blocking)


def pack(
    rows: Any,
    *,
    dtype: Any = None,
    nulls: Any = None,
    device: Any = None,
    pin_memory: bool = False,
    non_blocking: bool = False,
) -> Packed:
    tensors, dtype = _read(rows, dtype)
    first = tensors[0]
    _require(not pin_memory and (nulls is None or _holds(dtype, nulls)))
    _require(all(row.shape[1:] == first.shape[1:] for row in tensors))
    offsets = [0]
    for row in _with_empty_rows(rows, tensors, first[:0]):
        offsets.append(offsets[-1] + row.shape[0])
    values = _placed(torch.cat([converted(row, dtype) for row in tensors]), device, non_blocking)
    return Packed(values, torch.tensor(offsets, device=values.device))


def _tree(data: Any, float_dtype: Any, device: Any, non_blocking: bool) -> Any:
    if type(data) is dict:
        return {key: _tree(item, float_dtype, device, non_blocking) for key, item in data.items()}
    if type(data) is tuple:
        return tuple(_tree(item, float_dtype, device, non_blocking) for item in data)
    if data is None or isinstance(data, str):
        return data
    is_list = type(data) is list and data and not any(isinstance(item, tuple) for item in data)
    _require(is_list or isinstance(data, (torch.Tensor, *NUMPY_VALUES, *NUMBERS)))
    dtype = _own_dtype(data)
    if float_dtype is not None and dtype.is_floating_point:
        dtype = float_dtype
    return _placed(_tensor_of(data, dtype).to(dtype), device, non_blocking)


def as_tensors(
    data: Any,
    fields: Any = None,
    *,
    float_dtype: Any = None,
    nulls: Any = None,
    categories: Any = None,
    device: Any = None,
    pin_memory: bool = False,
    non_blocking: bool = False,
) -> Any:
    _require(fields is None and nulls is None and categories is None and not pin_memory)
    _require(float_dtype is None or float_dtype.is_floating_point)
    return _tree(data, float_dtype, device, non_blocking)
