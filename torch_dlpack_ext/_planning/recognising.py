"""Tells whether the code that would run is a library's own, and whether our steps agree with it."""

import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from .. import _C
from .._adapters.kinds import is_instance
from .._dataset.samples import Samples, are_same

PROBED_ROWS = 4
DISAGREES = "this version of its library gave another result than ours on a probe"

Step = Callable[[Any, Any], Any]
"""Ours for a collator: from it and a list of samples to the batch, or to None."""

Side = Callable[[Any], Any]
Attempt = Callable[[Any, Side, Side, Any], Any]
"""Is given the fetcher (None for a Compose), a library's function, ours for the same and their argument. If
ours gives a result and not None, the two ran no code that we don't know, and so may be run again."""

verdicts: dict[object, bool | None] = {}
"""For each kind of step, whether a probe has given the library's result. None until one has finished."""


def ours_first(fetcher: Any, stock: Side, ours: Side, argument: Any) -> Any:
    result = ours(argument)
    return stock(argument) if result is None else result


def is_watched() -> bool:
    """A mode or a tracer would miss the calls that the libraries make."""
    return not _C._is_plain_eager() or torch._C._is_torch_function_mode_enabled()


class Forwarding:
    """Stands for an object, but for the attributes that it is given."""

    def __init__(self, target: object, **own: object) -> None:
        vars(self).update(own, _target=target)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._target, name, value)


def name_of(step: object) -> str:
    return getattr(step, "__qualname__", None) or type(step).__name__


def users_collator(collate_fn: Any) -> Any:
    """Trainer puts it inside one of its own, for a dataset that is not Hugging Face's."""
    is_trainers = is_instance(collate_fn, "transformers.trainer_utils", "RemoveColumnsCollator")
    return collate_fn.data_collator if is_trainers else collate_fn


def is_own(function: object, module: str) -> bool:
    """Whether it was defined in that module. A wrapper may have copied the names, but not the globals."""
    return getattr(function, "__globals__", None) is vars(sys.modules[module])


def is_from(function: Any, *packages: str) -> bool:
    """Whether it was defined there. A wrapper may have copied the names, but not the globals."""
    return str(getattr(function, "__globals__", {}).get("__name__")).partition(".")[0] in packages


_unpatched: dict[type, dict[str, Any]] = {}


def patched_class(kind: type, package: str) -> str | None:
    """Why the methods that the package gave it cannot be relied on, or None."""
    if vars(kind) != _unpatched.get(kind):
        for name, value in vars(kind).items():
            if callable(value) and not isinstance(value, type | staticmethod) and not is_from(value, package):
                return f"{kind.__name__}.{name} has been replaced"
        _unpatched[kind] = dict(vars(kind))
    return None


def patched_function(module: str, names: Iterable[str]) -> str | None:
    """Why the module's functions cannot be relied on, or None. A version may lack some of them."""
    present = vars(sys.modules[module])
    for name in names:
        if name in present and getattr(present[name], "__globals__", None) is not present:
            return f"{module}.{name} has been replaced"
    return None


def own_method(value: object, base: type, names: Iterable[str]) -> str | None:
    """Why some of these methods of `value` are not those that its library gave `base`, or None."""
    library = vars(sys.modules[base.__module__])
    for name in names:
        found, stock = getattr(value, name, None), getattr(base, name, None)
        if not (found is stock is None) and (
            getattr(found, "__func__", None) is not stock
            or getattr(found, "__self__", None) is not value
            or getattr(stock, "__globals__", None) is not library
        ):
            return f"its {name} is not that of {base.__name__}"
    return None


def first_few(samples: list[Any]) -> list[Any]:
    """For a probe. They are unread if `samples` are, and else copies that a collator may change."""
    if type(samples) is Samples and samples._source is not None:
        return Samples.of(samples._source, _C._select_rows(samples._rows, slice(PROBED_ROWS)))
    return [dict(each) if isinstance(each, Mapping) else each for each in samples[:PROBED_ROWS]]


def probe(ours: Callable[[], Any], theirs: Callable[[], Any]) -> bool | None:
    """Whether the two agree, or None if either refuses the rows. Neither may leave a trace."""
    try:
        found = ours()
        return None if found is None else are_same(found, theirs())
    except Exception:  # The library then gets the whole batch, and raises its own error for it.
        return None
