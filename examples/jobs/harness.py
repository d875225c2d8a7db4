"""Runs the ways of a job side by side."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import torch

import torch_dlpack_ext as tde


class Variant(NamedTuple):
    """A further function in a job's `ways` that uses this package."""

    way: str
    over_usual: float = 1
    """The speed-up to reach."""
    over_by_hand: float | None = 1
    """None for one that changes too little to be held against that."""


@dataclass(frozen=True)
class Job:
    name: str
    ways: ModuleType
    """Has `usual`, and `by_hand` and `ours` unless it needs no edits. Each takes the data and returns a
    DataLoader or a generator."""
    make_data: Callable[[Path, int], Any]
    """Called with a scratch folder and a number of samples."""
    samples: int
    tolerance: float = 0
    """How far values may differ, where the ways do the same arithmetic in another order."""
    variants: tuple[Variant, ...] = ()
    targets: tuple[float, float, float] = (1, 1, 1)
    """The speed-ups to reach: `ours` over `usual`, `ours` over `by_hand`, and `install()` over `usual`."""
    floor: str = ""
    """A function in `ways` that does only the part of the job that this package leaves as it is."""
    consume: Callable[[Iterable[Any]], Iterable[Any]] = iter
    """What is done with an epoch's batches."""
    threads: int | None = None
    """For torch, if it is not to have one for each core."""
    image_cache: str | None = None
    """For `install()`."""


@contextmanager
def running(job: Job) -> Iterator[None]:
    """Its epochs are run inside this."""
    before = torch.get_num_threads()
    torch.set_num_threads(job.threads or before)
    try:
        yield
    finally:
        tde.uninstall()
        torch.set_num_threads(before)


class Epoch:
    """One way of doing a job. Its DataLoader is made once, so that workers last from epoch to epoch."""

    def __init__(self, job: Job, name: str, data: Any, *, install: bool = False) -> None:
        way = getattr(job.ways, name)
        source = way(data)
        self._batches: Callable[[], Iterable[Any]] = (
            partial(way, data) if isinstance(source, Iterator) else lambda: source
        )
        self._install, self._job = install, job

    def __iter__(self) -> Iterator[Any]:
        # Going back to torch frees the cache, which therefore serves only epochs that follow one another.
        tde.install(image_cache=self._job.image_cache) if self._install else tde.uninstall()
        yield from self._job.consume(self._batches())

    def __call__(self) -> None:
        """Drops each batch as it arrives, as a training loop does."""
        deque(self, maxlen=0)


def checked_epochs(job: Job, data: Any) -> dict[str, Epoch]:
    """Every way, after a first epoch in which all gave the same batches."""
    others = ("by_hand", "ours", *(each.way for each in job.variants))
    epochs = {
        "usual": Epoch(job, "usual", data),
        "installed": Epoch(job, "usual", data, install=True),
        **{way: Epoch(job, way, data) for way in others if hasattr(job.ways, way)},
    }
    expected: list[Any] = []
    for way, epoch in epochs.items():
        torch.manual_seed(0)  # For the same shuffle.
        batches = (dict(batch) if isinstance(batch, Mapping) else batch for batch in epoch)
        if way == "usual":
            expected = list(batches)
            continue
        for found, wanted in zip(batches, expected, strict=True):
            try:
                torch.testing.assert_close(found, wanted, rtol=0, atol=job.tolerance)
            except AssertionError as error:
                raise AssertionError(f"{job.name}: `{way}` and `usual` give different batches") from error
    return epochs | ({job.floor: Epoch(job, job.floor, data)} if job.floor else {})
