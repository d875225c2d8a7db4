"""Runs the steps that we recognise in a loader both ways, each from the same state of the generators."""

import random
import sys
from typing import Any

import torch

from ... import _C
from ..._planning import plan, torch_steps
from ..._planning.recognising import Side, name_of, users_collator

NAME = "DataLoader of "
COMPOSE = "torchvision's Compose"


class LeftToLibrary(Exception):
    """We would not have made this batch, so there is nothing to compare."""


def name_for(fetcher: Any) -> str:
    collate_fn = users_collator(fetcher.collate_fn)
    collator = "" if torch_steps.is_default_collate(collate_fn) else f" with {name_of(collate_fn)}"
    first = torch_steps.first_inside(fetcher.dataset)
    steps = getattr(getattr(first, "transform", None), "transforms", None) if plan.is_vision(first) else None
    listed = f" ({', '.join(map(name_of, steps))})" if type(steps) is list else ""
    article = "an" if name_of(first)[0] in "AEIOU" else "a"
    return f"{NAME}{article} {name_of(first)}{listed}{collator}"


class _Generators:
    """The states of those that a collator may draw from: torch's, Python's, NumPy's and its own."""

    def __init__(self, collator: Any) -> None:
        self._collator, self._np = collator, sys.modules.get("numpy")
        own = getattr(collator, "generator", None)
        self._own = own if isinstance(own, torch.Generator) else None
        self._states = [each.get_state() for each in self._of_torch()]
        self._python, self._numpy = random.getstate(), self._np and self._np.random.get_state()

    def _of_torch(self) -> list[torch.Generator]:
        return [torch.default_generator, *([] if self._own is None else [self._own])]

    def restore(self) -> None:
        for generator, state in zip(self._of_torch(), self._states, strict=True):
            generator.set_state(state)
        # A seeded collator makes its generator at its first batch.
        if isinstance(getattr(self._collator, "generator", None), torch.Generator | None) and (
            getattr(self._collator, "generator", None) is not self._own
        ):
            self._collator.generator = self._own
        random.setstate(self._python)
        if self._np:
            self._np.random.set_state(self._numpy)

    def described(self) -> object:
        numpy = self._numpy and (self._numpy[1].tobytes(), self._numpy[2:])
        return [state.tolist() for state in self._states], self._python, numpy


def both_ways(fetcher: Any, stock: Side, ours: Side, argument: Any) -> Any:
    """The program gets what `stock` gives first. Each later run of either side is undone."""
    collator = fetcher and users_collator(fetcher.collate_fn)
    before = _Generators(collator)
    has_run = False

    def again(side: Side) -> Any:
        after = _Generators(collator)
        before.restore()
        try:
            result = side(argument)
            if result is not None and _Generators(collator).described() != after.described():
                raise AssertionError("the random generators are left in another state")
            return result
        finally:
            after.restore()

    def by_stock(_: object) -> Any:
        nonlocal has_run
        is_repeat, has_run = has_run, True
        return again(stock) if is_repeat else stock(argument)

    def by_us(_: object) -> Any:
        if (result := again(ours)) is None:
            raise LeftToLibrary("install() would leave this to its library")
        return result

    return _C._choose_side(name_for(fetcher) if fetcher else COMPOSE, by_stock, by_us, argument)
