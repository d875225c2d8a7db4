"""Asks the native functions what their rules are, so that the traced ones need not restate them.

What depends only on dtypes and constants is asked while dynamo traces, by a call on stand-ins whose answer
becomes a constant. What depends on values is asked by an operator, each time the graph runs.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.utils._python_dispatch import _disable_current_modes

from .. import _C

Index = tuple[Any, ...]  # The positions and keys that lead to something in nested data.
_Function = TypeVar("_Function")
_while_tracing: Callable[[_Function], _Function] = torch.compiler.assume_constant_result


def _answer(question: Callable[[], Any]) -> Any:
    """None if the native function refuses."""
    try:
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            return question()
    except (TypeError, ValueError, OverflowError, RuntimeError):
        return None


@_while_tracing
def result_dtype(call: str, kinds: list[Any], **options: Any) -> Any:
    """The dtype that `call` makes of dtypes, Python's types of number, and `list` for an empty one."""
    count = 0 if list in kinds else 2

    def question() -> Any:
        rows = [
            torch.ones(count, dtype=kind, device="cpu") if isinstance(kind, torch.dtype) else [kind()] * count
            for kind in kinds
        ]
        return getattr(_C, call)(rows, device="cpu", **options).dtype

    return _answer(question)


@_while_tracing
def accepts(call: str, ndim: int, term_shapes: dict[str, Any], **options: Any) -> bool:
    """Whether `call` takes the options, and terms of those shapes, for a sample whose every extent is 2."""

    def question() -> Any:
        terms = {name: torch.empty(shape, device="meta") for name, shape in term_shapes.items()}
        return getattr(_C, call)([torch.empty([2] * ndim, device="meta")], **terms, **options)

    return _answer(question) is not None


def _fill(value: Any, dtype: torch.dtype) -> torch.Tensor:
    return _C.pad([[]], length=1, value=value, dtype=dtype, device="cpu")


@_while_tracing
def stored_fill(value: Any, dtype: torch.dtype) -> Any:
    """The number that padding with `value` gives, or None if it does not fit."""
    return _answer(lambda: _fill(value, dtype).item())


@_while_tracing
def may_overflow(call: str, source: torch.dtype, dtype: torch.dtype) -> bool:
    """Whether `call` refuses some real value of `source` as `dtype`."""
    if source in (dtype, torch.bool) or source.is_complex:
        return False
    ends = [math.nan] * 2 if source.is_floating_point else [torch.iinfo(source).min, torch.iinfo(source).max]
    values = _answer(lambda: _C.stack(ends, dtype=source, device="cpu"))
    return _answer(lambda: getattr(_C, call)([values], dtype=dtype, device="cpu")) is None


def _require(rule: str, values: torch.Tensor, place: str, dtype: torch.dtype) -> None:
    if rule == "std":
        _C.stack([values], std=values, device="cpu")
    elif rule == "value":
        _fill(values, dtype)
    else:
        _C._require_fit(values, dtype, rule == "tensor", place)


# It reads the values on the host, which a captured CUDA graph cannot do.
@torch.library.custom_op("torch_dlpack_ext::_check", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def _check(
    rule: str, tensors: list[torch.Tensor], places: str, dtype: torch.dtype, true: torch.Tensor
) -> torch.Tensor:
    for tensor, place in zip(tensors, places.split("\n"), strict=True):
        _require(rule, tensor, place, dtype)
    return true.clone()


_check.register_fake(lambda *arguments: arguments[-1].clone())
_check.register_vmap(lambda info, dims, *arguments: (_check(*arguments), None))


def check(rule: str, name: str, tensors: dict[Index, torch.Tensor], dtype: torch.dtype) -> None:
    """Has the graph raise the native error, if any, for the tensors at these indices of an argument."""
    if tensors:
        places = "\n".join([name + "".join([f"[{at!r}]" for at in index]) for index in tensors])
        # An operator whose tensors are all literals would run, and raise, while it is being traced.
        true = torch.ones((), dtype=torch.bool, device="cpu")
        passed = _check(rule, [tensor.detach() for tensor in tensors.values()], places, dtype, true)
        torch._assert_async(passed, "unreachable")  # No compiler drops an assertion, or what it depends on.
