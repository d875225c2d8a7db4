"""How the functions that dynamo traces in place of ours read, check and convert values."""

import sys
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from .. import _C
from .._aten import transform

NUMBERS = (bool, int, float, complex, torch.SymInt, torch.SymFloat, torch.SymBool)
_numpy = sys.modules.get("numpy")  # dynamo has loaded it, if it is installed.
NUMPY_VALUES = (_numpy.ndarray, _numpy.generic) if _numpy else ()


def _truncates_before_range_check() -> bool:
    """Whether 255.5 fits uint8, which depends on the version of torch."""
    try:
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            _C.tensor(255.5, dtype=torch.uint8, device="cpu")
    except RuntimeError:
        return False
    return True


_TRUNCATES = _truncates_before_range_check()


def fits(row: torch.Tensor, dtype: torch.dtype, *, exactly: bool = False) -> torch.Tensor:
    """Where the integer `dtype` takes the values of `row`: as items of a list, or else `exactly`."""
    limits = torch.iinfo(dtype)
    if row.is_floating_point():
        values = row.double().trunc() if exactly else row.double()
        inside = (values >= float(limits.min)) & (values < limits.max + 1.0)
        return inside if _TRUNCATES else inside & (values <= float(limits.max))
    # torch wraps a negative integer into a narrow unsigned dtype, if its magnitude fits. As int64, a uint64
    # too large for any other dtype is negative.
    wraps = limits.min == 0 and dtype != torch.uint64 and not exactly
    lowest = 0 if row.dtype == torch.uint64 else -limits.max if wraps else limits.min
    return (row.long() >= lowest) & (row.long() <= min(limits.max, 2**63 - 1))


def samples(data: Any, dtype: torch.dtype | None = None, normalises: bool = False) -> Any:
    """Nested tensors, ndarrays and numbers as one tensor by `stack`'s rules, or else None.

    If the values are still to be converted or normalised, none may be rounded here.
    """
    if isinstance(data, (torch.Tensor, *NUMPY_VALUES)):
        return torch.as_tensor(data)
    is_final = dtype is None and not normalises
    if isinstance(data, (*NUMBERS, range)):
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
    rows = [samples(item, dtype, normalises) for item in data]
    if any(row is None for row in rows) or any(row.shape != rows[0].shape for row in rows):
        return None
    return torch.stack(rows) if is_final or all(row.dtype == rows[0].dtype for row in rows) else None


def varying_axes(term: Any, shape: Any) -> list[int] | None:
    """The axes of a sample along which `mean` or `std` varies, or None if it does not broadcast."""
    values = None if term is None else samples(term)
    if values is None or values.is_complex():
        return [] if term is None else None
    axes = [axis for axis in range(-values.ndim, 0) if values.shape[axis] != 1]
    broadcasts = values.ndim <= len(shape) and all(values.shape[axis] == shape[axis] for axis in axes)
    return axes if broadcasts else None


def is_valid(batch: Any, dtype: Any, permute: Any, scale: Any, mean: Any, std: Any) -> bool:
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
    if varying_axes(scale, shape) != []:
        return False
    of_mean, of_std = varying_axes(mean, shape), varying_axes(std, shape)
    is_floating = dtype is None or dtype.is_floating_point or dtype.is_complex
    return is_floating and of_mean is not None and of_std is not None and len({*of_mean, *of_std}) <= 1


def converted(
    batch: torch.Tensor, dtype: Any, permute: Any = None, scale: Any = None, mean: Any = None, std: Any = None
) -> torch.Tensor:
    """Transforms a batch for which `is_valid` holds. The checks on its values become part of the graph."""
    if std is not None:
        torch._assert_async((samples(std) != 0).all(), "expected std to have no zero")
    if dtype is not None and scale is None and mean is None and std is None:
        if dtype not in (batch.dtype, torch.bool) and not (dtype.is_floating_point or dtype.is_complex):
            all_fit = fits(batch, dtype, exactly=True).all()
            torch._assert_async(all_fit, "a value cannot be stored in the dtype without overflow")
        batch = batch.to(dtype)
    return transform(batch, dtype, permute, scale, mean, std)
