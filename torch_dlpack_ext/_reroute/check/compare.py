"""Finds the first way in which our outcome of a call differs from torch's."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from ... import _C
from ..._adapters.kinds import is_instance
from ..._dataset.samples import are_same

_CHUNK = 1 << 20


def summary(outcome: object) -> str:
    if isinstance(outcome, Exception):
        return f"{type(outcome).__name__}: {str(outcome).partition(chr(10))[0][:200]}"
    return f"a {type(outcome).__name__}"


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)


def _properties(tensor: torch.Tensor) -> Iterator[tuple[str, object]]:
    yield "dtype", tensor.dtype
    yield "device", tensor.device
    yield "layout", tensor.layout
    yield "requires_grad", tensor.requires_grad
    yield "is_leaf", tensor.is_leaf
    if not tensor.is_nested:
        yield "shape", tuple(tensor.shape)
    if _is_dense(tensor) and tensor.numel() > 0:
        # The stride of an axis of size one means nothing.
        yield "strides", tuple(step * (n > 1) for step, n in zip(tensor.stride(), tensor.shape, strict=True))


def _shares(tensor: torch.Tensor, sources: list[Any]) -> bool:
    """Borrowed memory is what a storage cannot resize, or what a tensor among the arguments holds."""
    given = [each for each in sources if isinstance(each, torch.Tensor)]
    if given:
        return any(_is_dense(each) and _C._address_of(each) == _C._address_of(tensor) for each in given)
    return not tensor.untyped_storage().resizable()


def _value_difference(theirs: torch.Tensor, ours: torch.Tensor) -> str | None:
    """Compares bits, so that the sign of a zero counts, but takes any NaN for any other."""
    flat = [each.detach().resolve_conj().resolve_neg().contiguous().view(-1) for each in (theirs, ours)]
    for start in range(0, theirs.numel(), _CHUNK):
        count = min(_CHUNK, theirs.numel() - start)
        left, right = (each.as_strided((count,), (1,), each.storage_offset() + start) for each in flat)
        if torch.equal(left.view(torch.uint8), right.view(torch.uint8)):
            continue
        unequal = (left.view(torch.uint8) != right.view(torch.uint8)).view(count, -1).any(1)
        if left.is_floating_point() or left.is_complex():
            unequal &= ~(left.isnan() & right.isnan())
        if unequal.any():
            at = int(unequal.nonzero()[0])
            return f"element {start + at} is {left[at].item()} in torch and {right[at].item()} here"
    return None


def _tensor_difference(theirs: torch.Tensor, ours: torch.Tensor, sources: list[Any] | None) -> str | None:
    for (name, expected), (_, found) in zip(_properties(theirs), _properties(ours), strict=False):
        if expected != found:
            return f"{name}: {expected} in torch and {found} here"
    if not _is_dense(theirs) or theirs.is_meta or theirs.numel() == 0:
        return None
    flags = [(each.is_neg(), each.is_conj()) for each in (theirs, ours)]
    if _C._address_of(theirs) == _C._address_of(ours) and flags[0] == flags[1]:
        return None  # The same memory is not read, as it may be a huge mapped file.
    if found_in_values := _value_difference(theirs, ours):
        return found_in_values
    if sources is not None and (shared := _shares(theirs, sources)) != _shares(ours, sources):
        return (
            "torch shares the source and we copy it" if shared else "torch copies the source and we share it"
        )
    return None


def _are_equal_numbers(theirs: list[Any], ours: list[Any]) -> bool:
    return {*map(type, theirs), *map(type, ours)} in ({int}, {float}) and theirs == ours


def difference(theirs: Any, ours: Any, sources: list[Any] | None) -> str | None:
    """Each outcome is a result or an error. Sharing is compared if the call's arguments are in `sources`."""
    if isinstance(theirs, Exception) or isinstance(ours, Exception):
        same = isinstance(theirs, Exception) and isinstance(ours, type(theirs))
        return None if same else f"torch gives {summary(theirs)}; we give {summary(ours)}"
    if theirs is ours:
        return None
    if type(theirs) is not type(ours):
        return f"torch gives {summary(theirs)}; we give {summary(ours)}"
    if isinstance(theirs, torch.Tensor):
        return _tensor_difference(theirs, ours, sources)
    if is_instance(theirs, "PIL.Image", "Image"):
        return None if theirs == ours else "the two PIL images differ"
    if isinstance(theirs, str | bytes):
        return None if theirs == ours else f"{theirs[:50]!r} in torch and {ours[:50]!r} here"
    if (
        isinstance(theirs, int | float)
        or is_instance(theirs, "numpy", "ndarray")
        or is_instance(theirs, "numpy", "generic")
    ):
        return None if are_same(theirs, ours) else f"{theirs!r:.50} in torch and {ours!r:.50} here"
    if not isinstance(theirs, Mapping | Sequence) or (
        type(theirs) is list and _are_equal_numbers(theirs, ours)
    ):
        return None
    keys, our_keys = (list(x if isinstance(x, Mapping) else range(len(x))) for x in (theirs, ours))
    if keys != our_keys:
        return f"keys: {str(keys)[:100]} in torch and {str(our_keys)[:100]} here"
    for key in keys:
        if found := difference(theirs[key], ours[key], sources):
            return f"[{key!r}] {found}"
    return None
