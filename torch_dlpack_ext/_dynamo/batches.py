"""What dynamo traces in place of `stack`, `pad`, `pack` and `as_tensors`.

Each pops the options that it can trace from those of the native signature. Any other must have its default,
or the graph breaks. Extents are compared here, as they may be symbolic; `rules` has the rest.
"""

import inspect
from typing import Any

import torch

from .. import _C
from .._aten import transform
from .._packed import Packed
from . import rules
from .rules import Index
from .values import ARRAYS, NUMBERS, as_one, constant, dtype_of, is_symbolic, joined, leaves, require

_DEFAULTS = {
    call: {
        name: each.default for name, each in list(inspect.signature(getattr(_C, call)).parameters.items())[1:]
    }
    for call in ("stack", "pad", "pack", "as_tensors")
}
_TERMS = ("scale", "mean", "std")


def _placement(call: str, options: dict[str, Any]) -> dict[str, Any]:
    """The keywords for `Tensor.to`, from the options that are left once all others have been popped."""
    placement = {name: options.pop(name) for name in ("device", "non_blocking")}
    for name, value in options.items():
        require(name in _DEFAULTS[call])
        require(not value if _DEFAULTS[call][name] is False else value is _DEFAULTS[call][name])
    return placement


def _placed(tensor: torch.Tensor, placement: dict[str, Any]) -> torch.Tensor:
    return tensor if placement["device"] is None else tensor.to(**placement)


def _term_shapes(terms: dict[str, Any], sample: Any) -> dict[str, Any]:
    """The shapes of the terms that are given, as `rules.accepts` takes them. `std` is checked for zeros."""
    shapes = {}
    for name, term in terms.items():
        if term is not None:
            dtype = dtype_of("stack", term)
            shape = as_one(term, dtype, False, {}).shape
            require(not dtype.is_complex)
            require(
                all(own == 1 or own == full for own, full in zip(shape[::-1], sample[::-1], strict=False))
            )
            shapes[name] = [1 if extent == 1 else 2 for extent in shape]
    for leaf in leaves(terms["std"]).values() if "std" in shapes else []:
        if not isinstance(leaf, ARRAYS):
            require(0 not in leaf if isinstance(leaf, range) else leaf != 0)
        elif (std := torch.as_tensor(leaf)).is_cpu:
            rules.check("std", "std", {(): std}, std.dtype)
        else:  # The host is not to wait for a device.
            torch._assert_async((std != 0).all(), "expected std to have no zero")
    return shapes


def _batch_dtype(data: Any, dtype: Any, normalises: bool) -> torch.dtype:
    return dtype_of("stack", data, dtype=constant(dtype), scale=1 if normalises else None)


def stack(arrays: Any, **given: Any) -> torch.Tensor:
    options = {**_DEFAULTS["stack"], **given}
    permute, terms = constant(options.pop("permute")), {name: options.pop(name) for name in _TERMS}
    normalises = any(term is not None for term in terms.values())
    dtype = _batch_dtype(arrays, options.pop("dtype"), normalises)
    require(rules.accepts("stack", 0, {}, nulls=_signs(options.pop("nulls"))))
    unchecked: dict[Index, Any] = {}
    if isinstance(arrays, (list, tuple)):
        samples = [as_one(sample, dtype, normalises, unchecked, (at,)) for at, sample in enumerate(arrays)]
        require(samples)
        if any(sample.dtype != samples[0].dtype for sample in samples) and not dtype.is_complex:
            # Each is normalised in the width that its own dtype needs.
            require(rules.accepts("stack", samples[0].ndim, _term_shapes(terms, samples[0].shape)))
            require(all(sample.shape == samples[0].shape for sample in samples))
            samples, terms = [transform(each, dtype, None, **terms) for each in samples], dict.fromkeys(terms)
        batch = joined(samples)
    else:
        require(isinstance(arrays, ARRAYS) or (isinstance(arrays, range) and len(arrays) > 0))
        batch = as_one(arrays, dtype, normalises, unchecked)
    require(batch.ndim > 0)
    require(rules.accepts("stack", batch.ndim - 1, _term_shapes(terms, batch.shape[1:]), permute=permute))
    rules.check("stack", "arrays", unchecked, dtype)
    return _placed(transform(batch, dtype, permute, **terms).clone(), _placement("stack", options))


def _read(rows: Any, dtype: Any, normalises: bool) -> tuple[dict[int, Any], torch.dtype, dict[Index, Any]]:
    """The rows by their index, as tensors of one rank and device; the result's dtype; and what to check.

    What is empty has no say in the dtype. A row of shape (0,) has none in the other axes, and is left out.
    """
    require(isinstance(rows, (list, tuple)))
    kept, filled = {}, []
    for at, row in enumerate(rows):
        for index, leaf in leaves(row).items():
            shape = (
                torch.as_tensor(leaf).shape
                if isinstance(leaf, ARRAYS)
                else ()
                if isinstance(leaf, NUMBERS)
                else (len(leaf),)
            )
            if all(extent > 0 for extent in shape):
                filled.append(leaf)
            if index or shape != (0,) or isinstance(row, range):
                kept[at] = row
    require(kept)
    dtype = _batch_dtype(filled or next(iter(kept.values())), dtype, normalises)
    unchecked: dict[Index, Any] = {}
    tensors = {at: as_one(row, dtype, normalises, unchecked, (at,)) for at, row in kept.items()}
    first = next(iter(tensors.values()))
    require(all(row.ndim == first.ndim > 0 and row.device == first.device for row in tensors.values()))
    return tensors, dtype, unchecked


def _signs(option: Any) -> Any:
    """A stand-in for sizes, on which the graph need not be specialised."""
    if isinstance(option, (list, tuple)):
        return [_signs(item) for item in option]
    if type(option) is int:
        return 1 if option > 0 else 0 if option == 0 else -1
    return constant(option)


def _per_axis(option: Any, count: int) -> list[Any]:
    return list(option) if isinstance(option, (list, tuple)) else [option] * count


def _fill(value: Any, dtype: torch.dtype) -> Any:
    if is_symbolic(value):
        held = torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None, device="cpu")
        rules.check("value", "value", {(): held}, dtype)
        return value
    value = rules.stored_fill(constant(value), dtype)
    require(value is not None)
    return value


def _padded(row: torch.Tensor, shape: list[int], value: Any, side: str) -> torch.Tensor:
    widths: list[int] = []  # Before and after each axis, from the last to the first.
    for size, full in zip(row.shape, shape, strict=True):
        widths = ([full - size, 0] if side == "left" else [0, full - size]) + widths
    return torch.constant_pad_nd(row, widths, value)


def pad(rows: Any, **given: Any) -> Any:
    options = {**_DEFAULTS["pad"], **given}
    dim, side, permute = [constant(options.pop(name)) for name in ("dim", "side", "permute")]
    length, multiple_of, truncate = [options.pop(name) for name in ("length", "multiple_of", "truncate")]
    terms = {name: options.pop(name) for name in _TERMS}
    normalises = any(term is not None for term in terms.values())
    tensors, dtype, unchecked = _read(rows, options.pop("dtype"), normalises)
    first = next(iter(tensors.values()))
    require(all(row.dtype == first.dtype for row in tensors.values()) or not dtype.is_complex)
    truncate = constant(truncate)
    stand_ins = {"length": _signs(length), "multiple_of": _signs(multiple_of), "truncate": truncate or True}
    stand_ins |= {"dim": dim, "side": side, "permute": permute, "nulls": _signs(options.pop("nulls"))}
    require(rules.accepts("pad", first.ndim, _term_shapes(terms, first.shape), **stand_ins))

    axes = [axis % first.ndim for axis in _per_axis(dim, 1)]
    kept, shape, empty = list(first.shape), list(first.shape), list(first.shape)
    for axis, limit, multiple in zip(
        axes, _per_axis(length, len(axes)), _per_axis(multiple_of, len(axes)), strict=True
    ):
        longest = max([row.shape[axis] for row in tensors.values()])
        kept[axis] = longest if limit is None else limit
        require(truncate or longest <= kept[axis])
        shape[axis], empty[axis] = (kept[axis] + multiple - 1) // multiple * multiple, 0
    others = [axis for axis in range(first.ndim) if axis not in axes]
    require(all(row.shape[axis] == shape[axis] for row in tensors.values() for axis in others))

    starts = {
        at: [
            max(own - size, 0) if truncate == "left" else 0 for own, size in zip(row.shape, kept, strict=True)
        ]
        for at, row in tensors.items()
    }
    windows = {
        at: tuple(slice(start, start + size) for start, size in zip(row, kept, strict=True))
        for at, row in starts.items()
    }
    unchecked = {  # What is cut off need not fit.
        index: leaf[windows[index[0]][len(index) - 1 :]]
        for index, leaf in unchecked.items()
        if all(
            0 <= at - start < size for at, start, size in zip(index[1:], starts[index[0]], kept, strict=False)
        )
    }
    rules.check("stack", "rows", unchecked, dtype)
    value, nothing = _fill(options.pop("value"), dtype), first.new_empty(empty, dtype=dtype)
    cut = [
        transform(tensors[at][windows[at]], dtype, None, **terms) if at in tensors else nothing
        for at in range(len(rows))
    ]
    batch = transform(
        joined([_padded(row, shape, value, side) for row in cut]), dtype, permute, None, None, None
    )
    return_mask, placement = options.pop("return_mask"), _placement("pad", options)
    if not return_mask:
        return _placed(batch, placement)
    axes = [axis % first.ndim for axis in permute or range(first.ndim) if axis % first.ndim in axes]
    real = [first.new_ones([row.shape[axis] for axis in axes], dtype=torch.bool) for row in cut]
    mask = torch.stack([_padded(row, [shape[axis] for axis in axes], False, side) for row in real])
    return _placed(batch, placement), _placed(mask, placement)


def pack(rows: Any, **given: Any) -> Packed:
    options = {**_DEFAULTS["pack"], **given}
    tensors, dtype, unchecked = _read(rows, options.pop("dtype"), False)
    first = next(iter(tensors.values()))
    require(rules.accepts("pack", first.ndim, {}, nulls=_signs(options.pop("nulls"))))
    require(all(row.shape[1:] == first.shape[1:] for row in tensors.values()))
    rules.check("stack", "rows", unchecked, dtype)
    offsets = [0]
    for at in range(len(rows)):
        offsets.append(offsets[-1] + (tensors[at].shape[0] if at in tensors else 0))
    values = _placed(torch.cat(list(tensors.values())), _placement("pack", options))
    return Packed(values, torch.tensor(offsets, device=values.device))


def _tree(data: Any, float_dtype: Any, placement: dict[str, Any], path: Index = ()) -> Any:
    if type(data) is dict:
        return {key: _tree(item, float_dtype, placement, (*path, key)) for key, item in data.items()}
    if type(data) is tuple:
        return tuple(_tree(item, float_dtype, placement, (*path, at)) for at, item in enumerate(data))
    if data is None or isinstance(data, str):
        return data
    is_list = type(data) is list and not any(isinstance(item, tuple) for item in data)
    require(is_list or isinstance(data, (*ARRAYS, *NUMBERS)))
    dtype = dtype_of("as_tensors", data, float_dtype=float_dtype)
    unchecked: dict[Index, Any] = {}
    tensor = as_one(data, dtype, False, unchecked, path)
    rules.check("stack", "data", unchecked, dtype)
    return _placed(tensor, placement)


def as_tensors(data: Any, fields: Any = None, **given: Any) -> Any:
    options = {**_DEFAULTS["as_tensors"], **given, "fields": fields}
    float_dtype = constant(options.pop("float_dtype"))
    dtype_of("as_tensors", 0.0, float_dtype=float_dtype)  # It is checked even if no leaf needs it.
    return _tree(data, float_dtype, _placement("as_tensors", options))
