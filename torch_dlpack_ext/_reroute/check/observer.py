"""Repeats each rerouted call on our side, once torch has served it, and records how the two compare."""

import contextlib
import functools
import os
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

import torch
from torch.overrides import _get_current_function_mode_stack

from ... import _planning
from ..._planning import plan
from ..._planning.explain import explained
from .. import install
from . import loaders
from .compare import difference, summary
from .repeatable import obstacle_to_repeating
from .tally import Tally, TallyFile


class _ThisThread:
    """Stands in for a warning filter's pattern, and matches whatever the thread that made it emits."""

    pattern = "the second run of a checked call"

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def match(self, message: str) -> bool:
        return threading.get_ident() == self._thread


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    """catch_warnings would silence other threads too, and make Python show old warnings again."""
    filters: Any = warnings.filters
    entry = ("ignore", _ThisThread(), Warning, None, 0)
    filters.insert(0, entry)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # Another thread has reset the filters.
            filters.remove(entry)


def _timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = perf_counter()
    try:
        outcome = call()
    except Exception as error:
        outcome = error.with_traceback(None)  # The traceback would keep the arguments alive in a cycle.
    return outcome, perf_counter() - start


def _repeat(
    tally: Tally, call: Callable[[], Any], stock: Callable[[], Any], theirs: Any, seconds: float, sources: Any
) -> None:
    ours, our_seconds = _timed(call)
    if isinstance(ours, loaders.LeftToLibrary):
        tally.skipped += 1
        tally.skip_reason = tally.skip_reason or str(ours)
        return
    if isinstance(theirs, Exception) and not isinstance(ours, Exception):
        tally.served += 1
        tally.refusal = tally.refusal or summary(theirs)
    else:
        with torch._C.DisableTorchFunction():
            found = difference(theirs, ours, sources)
        if found:
            tally.differed += 1
            tally.difference = tally.difference or found
        if not isinstance(ours, Exception):
            if not tally.torch_seconds and not isinstance(theirs, Exception):
                # torch went first, and so paid for the imports and the set-up that either side would need.
                del ours
                seconds, our_seconds = min(seconds, _timed(stock)[1]), min(our_seconds, _timed(call)[1])
            tally.torch_seconds += seconds
            tally.our_seconds += our_seconds
    tally.compared += 1


class Observer:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._files: dict[tuple[int, int, str], TallyFile] = {}
        self._explained: weakref.WeakSet[Any] = weakref.WeakSet()

    def observe(
        self,
        name: str,
        ours: Callable[..., Any],
        stock: Callable[..., Any],
        args: tuple[Any, ...],
        keywords: dict[str, Any],
        theirs: Any,
        seconds: float,
    ) -> None:
        """`theirs` is the result or the error that torch gave in `seconds`."""
        if any(
            type(mode).__module__.startswith(_planning.__name__)
            for mode in _get_current_function_mode_stack()
        ):
            return  # It is one of our probes that makes this call, and not the program.
        start = perf_counter()
        file = self._file_for(name)
        arguments = [*args, *keywords.values()]
        collating = name in ("default_collate", loaders.COMPOSE) or name.startswith(loaders.NAME)
        try:
            with _silence():
                obstacle = obstacle_to_repeating(arguments, collating)
                if obstacle is None:
                    # A batch is always a copy, and so is what new_tensor makes.
                    sources = None if collating or name == "Tensor.new_tensor" else arguments
                    call, stock_call = (functools.partial(side, *args, **keywords) for side in (ours, stock))
                    _repeat(file.tally, call, stock_call, theirs, seconds, sources)
        except Exception as error:  # The program must get torch's outcome all the same.
            obstacle = f"the comparison failed with {summary(error)}"
        if obstacle is not None:
            file.tally.skipped += 1
            file.tally.skip_reason = file.tally.skip_reason or obstacle
        file.save(start - seconds, start)

    def fetch(self, stock: Callable[[Any, Any], Any], fetcher: Any, indices: Any) -> Any:
        if fetcher not in self._explained:
            self._explained.add(fetcher)
            start, file = perf_counter(), self._file_for(loaders.name_for(fetcher))
            file.tally.explanation = str(
                explained(fetcher.dataset, fetcher.collate_fn, fetcher.auto_collation)
            )
            file.save(start, start)
        return plan.fetch(stock, loaders.both_ways, fetcher, indices)

    attempt = staticmethod(loaders.both_ways)

    def _file_for(self, name: str) -> TallyFile:
        frame = sys._getframe(1).f_back
        while frame is not None and frame.f_code.co_filename == install.__file__:
            frame = frame.f_back
        place = f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "(no Python caller)"
        # A loader's own place is inside torch, and so says nothing.
        key = (
            os.getpid(),
            threading.get_ident(),
            name if name.startswith((loaders.NAME, loaders.COMPOSE)) else f"{place} {name}",
        )
        if key not in self._files:
            self._files[key] = TallyFile(self._folder, key[-1])
        return self._files[key]


install.keep_from_dynamo(Observer.observe)
