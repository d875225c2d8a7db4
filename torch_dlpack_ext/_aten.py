"""Permuting, normalising and padding as ATen operators, for what autograd, a device or a tracer holds."""

from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from . import _C

_NEEDS_DOUBLE = (torch.int32, torch.uint32, torch.int64, torch.uint64, torch.float64, torch.complex128)
_EXTREME = 1e30  # A term this large, or as small as its reciprocal, needs double too.
_LACKING_KERNELS = (torch.uint16, torch.uint32, torch.uint64)
_SAME_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _values(term: Any) -> Any:
    """`scale`, `mean` or `std` as a float or a tensor, with nothing rounded that a double holds."""
    if isinstance(term, (int, float)):
        return float(term)
    if not isinstance(term, torch.Tensor):
        return _C.stack([term], dtype=torch.float64)[0]
    return term.double() if term.is_cpu or term.dtype in _NEEDS_DOUBLE else term.float()


def _suits_float(term: Any) -> Any:
    """Whether a term has no extreme value, as a bool or a tensor of one. A device is not asked."""
    suits: Any = True
    if isinstance(term, (list, tuple)):
        for item in term:
            other = _suits_float(item)
            if other is False:
                return False
            if other is not True:
                suits = other if suits is True else suits & other
    elif term is not None:
        size = abs(_values(term))
        if isinstance(size, float):
            suits = bool((size == 0) | ((size < _EXTREME) & (size > 1 / _EXTREME)))
        elif size.is_cpu:
            suits = ((size == 0) | ((size < _EXTREME) & (size > 1 / _EXTREME))).all()
    return suits


def _affine(batch: torch.Tensor, real: torch.dtype, scale: Any, mean: Any, std: Any) -> torch.Tensor:
    def rounded(term: Any) -> Any:
        if isinstance(term, float):
            return term
        if term.is_cpu and not batch.is_cpu:  # The host is not to wait for the work queued on a device.
            return _C.stack([term], dtype=real, device=batch.device, non_blocking=True)[0]
        return term.to(batch.device, real)

    batch = batch.to(torch.promote_types(real, torch.complex64) if batch.is_complex() else real)
    if scale is not None:
        batch = batch * rounded(scale if isinstance(scale, float) else scale.reshape(()))
    if mean is not None:
        batch = batch - rounded(mean)
    if std is not None:
        # A float32's reciprocal is the same whether or not it passes through a double.
        batch = batch * rounded(
            1 / (std if isinstance(std, float) or real == torch.float32 else std.double())
        )
    return batch


def _rounded_once(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """ATen narrows a double by way of the nearest float32, which can make a tie. An odd float32 cannot."""
    if values.dtype != torch.float64 or dtype.itemsize >= 4:
        return values.to(dtype)
    nearest = values.float()
    exact, near = values.detach(), nearest.detach()
    odd = (near.view(torch.int32) - (near.abs() > exact.abs()).int()) | (near != exact).int()
    return (nearest - (near - odd.view(torch.float32)).nan_to_num(0, 0, 0)).to(dtype)


def _normalised(batch: torch.Tensor, dtype: torch.dtype, terms: tuple[Any, Any, Any]) -> torch.Tensor:
    """The arithmetic of csrc/copy/normalisation.h, step for step, so that the bits are the same."""
    values = [None if term is None else _values(term) for term in terms]
    in_float = batch.dtype not in _NEEDS_DOUBLE and dtype not in _NEEDS_DOUBLE and _suits_float(terms)
    if isinstance(in_float, torch.Tensor):
        if not is_dynamo_compiling() and _C._is_plain_eager() and type(in_float) is torch.Tensor:
            in_float = bool(in_float)
        elif batch.is_cpu:
            # A tracer hides the terms, so the graph chooses. The side that it drops must stay finite, or
            # its gradient would be NaN.
            tame = [term.where(in_float, 1) if isinstance(term, torch.Tensor) else term for term in values]
            wide = _affine(batch, torch.float64, *values)
            return _rounded_once(
                _affine(batch, torch.float32, *tame).to(wide.dtype).where(in_float, wide), dtype
            )
    return _rounded_once(
        _affine(batch, torch.float64 if in_float is False else torch.float32, *values), dtype
    )


def transform(
    batch: torch.Tensor, dtype: torch.dtype | None, permute: Any, scale: Any, mean: Any, std: Any
) -> torch.Tensor:
    """The arguments have been checked. Unless it normalises, `batch` already has the dtype."""
    if scale is not None or mean is not None or std is not None:
        if dtype is None:
            is_whole = not (batch.is_floating_point() or batch.is_complex())
            dtype = torch.get_default_dtype() if is_whole else batch.dtype
        if batch.is_complex() and not dtype.is_complex:
            raise TypeError(
                f"cannot store the complex values of arrays as {dtype}; take .real or abs() first"
            )
        batch = _normalised(batch, dtype, (scale, mean, std))
    if permute is not None:
        batch = batch.permute(0, *[1 + int(axis) % len(permute) for axis in permute])
    return batch.contiguous()


def scatter(values: torch.Tensor, mask: torch.Tensor, shape: tuple[int, ...], value: complex) -> torch.Tensor:
    """A batch of `shape` that has `values`, in order, where `mask` broadcasts to True, and else `value`."""
    if values.dtype in _LACKING_KERNELS or (values.dtype.itemsize == 1 and values.is_floating_point()):
        bits = _SAME_SIZE[values.dtype.itemsize]
        padding = torch.full(shape, value, dtype=values.dtype, device=values.device)
        return padding.view(bits).masked_scatter(mask, values.view(bits)).view(values.dtype)
    return values.new_full(shape, value).masked_scatter(mask, values)


def refill(batch: torch.Tensor, mask: torch.Tensor, value: complex) -> torch.Tensor:
    """Puts `value` back in the padding of a batch that has been normalised whole."""
    return torch.where(mask, batch, batch.new_full((), value)).contiguous()


def fill_runs(result: torch.Tensor, values: torch.Tensor) -> None:
    """Gives a contiguous device tensor the values of a host one, with a fill for each run of equal values."""
    distinct, lengths = values.view(-1).unique_consecutive(return_counts=True)
    for run, value in zip(result.view(-1).split(lengths.tolist()), distinct.tolist(), strict=True):
        run.fill_(value)
