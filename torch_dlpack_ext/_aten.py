"""Permuting, normalising and padding as ATen operators, for what autograd, a device or a tracer holds."""

from typing import Any

import torch

from . import _C

_NEEDS_DOUBLE = (torch.int32, torch.uint32, torch.int64, torch.uint64, torch.float64, torch.complex128)
_LACKING_KERNELS = (torch.uint16, torch.uint32, torch.uint64)
_SAME_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _term(term: Any, like: torch.Tensor) -> Any:
    if isinstance(term, (int, float)):
        return term
    # The host is not to wait for the work that is queued on a device.
    if not isinstance(term, torch.Tensor) or (term.is_cpu and not like.is_cpu):
        term = _C.stack([term], dtype=like.real.dtype, device=like.device, non_blocking=True)[0]
    return term.to(like.device, like.real.dtype)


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
        real = torch.float64 if batch.dtype in _NEEDS_DOUBLE or dtype in _NEEDS_DOUBLE else torch.float32
        batch = batch.to(torch.promote_types(real, torch.complex64) if batch.is_complex() else real)
        if scale is not None:
            factor = _term(scale, batch)
            batch = batch * (factor.reshape(()) if isinstance(factor, torch.Tensor) else factor)
        if mean is not None:
            batch = batch - _term(mean, batch)
        if std is not None:
            batch = batch / _term(std, batch)
        batch = batch.to(dtype)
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


def with_nones(zeros: torch.Tensor, ones: torch.Tensor) -> Any:
    """A column as nested lists of tensors and None, given it with its nulls as 0 and again as 1."""
    is_null = (zeros == 0) & (ones == 1)
    if not is_null.any():
        return zeros
    if zeros.ndim > 1:
        return [with_nones(*pair) for pair in zip(zeros, ones, strict=True)]
    return [None if null else value for value, null in zip(zeros, is_null.tolist(), strict=True)]


def fill_runs(result: torch.Tensor, values: torch.Tensor) -> None:
    """Gives a contiguous device tensor the values of a host one, with a fill for each run of equal values."""
    distinct, lengths = values.view(-1).unique_consecutive(return_counts=True)
    for run, value in zip(result.view(-1).split(lengths.tolist()), distinct.tolist(), strict=True):
        run.fill_(value)
