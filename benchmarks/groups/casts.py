"""The worst of all pairs of dtypes, each cast to a new tensor on one thread, against `Tensor.to`."""

import functools
import itertools
import time
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from case import NOISE, Probe, Row

import torch_dlpack_ext as tde

NAMES = (
    *("bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"),
    *("float16", "bfloat16", "float32", "float64", "complex32", "complex64", "complex128"),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
    "float8_e5m3fnu",
)
DTYPES = [getattr(torch, name) for name in NAMES if hasattr(torch, name)]

# The shape that is stored, and the shape that it is broadcast to.
KINDS = {
    "Contiguous, in cache": ((20_011,), (20_011,)),
    "Contiguous": ((400_009,), (400_009,)),
    "One value broadcast": ((1,), (200_003,)),
    "A row broadcast": ((1, 499), (401, 499)),
    "A column broadcast": ((401, 1), (401, 499)),
}
SHOWN = 3
ROUNDS = 3
# The worst of hundreds of brief timings is mostly noise, so the pairs that look worst are timed again.
SUSPECTS = 20
SUSPECT_ROUNDS = 25


class Timing(NamedTuple):
    ratio: float
    ours: float
    theirs: float
    source: torch.dtype
    target: torch.dtype


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def time_pair(x: torch.Tensor, target: torch.dtype, rounds: int) -> Timing:
    calls = (lambda: tde.asarray(x, dtype=target), lambda: x.to(target))
    ours, theirs = map(min, zip(*([seconds(call) for call in calls] for _ in range(rounds)), strict=True))
    return Timing(theirs / ours, ours, theirs, x.dtype, target)


def aten_converts(source: torch.dtype, target: torch.dtype) -> bool:
    try:
        torch.ones(2).to(source).to(target)
    except (NotImplementedError, RuntimeError):
        return False
    return True


@functools.cache
def sweep(kind: str) -> list[Timing]:
    """Every pair's timing, the worst first."""
    stored, shape = KINDS[kind]
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About complex32, and about imaginary parts that are dropped.
            pairs = [pair for pair in itertools.permutations(DTYPES, 2) if aten_converts(*pair)]
            values = torch.rand(stored, generator=torch.Generator().manual_seed(0)) * 100
            inputs = {source: values.to(source).expand(shape) for source in {source for source, _ in pairs}}
            timings = sorted(
                (time_pair(inputs[source], target, ROUNDS) for source, target in pairs),
                key=lambda timing: timing.ratio,
            )
            again = [time_pair(inputs[t.source], t.target, SUSPECT_ROUNDS) for t in timings[:SUSPECTS]]
    finally:
        torch.set_num_threads(threads)
    return sorted(again + timings[SUSPECTS:], key=lambda timing: timing.ratio)


def row(kind: str, place: int, work: str) -> Row:
    timing = sweep(kind)[place]
    return Row(
        work=f"{work}: {timing.source} to {timing.target}".replace("torch.", ""),
        peer="x.to(dtype)",
        ours=timing.ours,
        theirs=timing.theirs,
        ratio=timing.ratio,
        target="1x",
        met="yes" if timing.ratio >= 1 else "tie" if timing.ratio >= 1 - NOISE else "no",
    )


def benchmarks() -> Iterator[Probe]:
    for kind, place in itertools.product(KINDS, range(SHOWN)):
        yield Probe(f"{kind}, worst {place + 1}", functools.partial(row, kind, place), large=True)
