"""With a spinning process on every core, as in training: the mean time of a call, against our own on one
thread. The target is at most 1.5 times as long."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial

import torch
from case import Probe, Row
from inputs import sample, token_ids

import torch_dlpack_ext as tde

ROUNDS = 10
ROUND_SECONDS = 0.1
MOST_SLOWDOWN = 1.5


def mean_seconds(call: Callable[[], object], threads: int) -> float:
    """A mean, because the stalls that this looks for are too rare to move a median."""
    torch.set_num_threads(threads)
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < ROUND_SECONDS:
        call()
        calls += 1
    return elapsed / calls


def while_busy(prepare: Callable[[], Callable[[], object]], work: str) -> Row:
    call, threads = prepare(), torch.get_num_threads()
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, threads)
        for _ in os.sched_getaffinity(0):
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(spinner.kill)
        rounds = [(mean_seconds(call, threads), mean_seconds(call, 1)) for _ in range(ROUNDS)]
    ours, alone = (sum(times) / ROUNDS for times in zip(*rounds, strict=True))
    met = ours <= MOST_SLOWDOWN * alone
    return Row(work, "the same on one thread", ours, alone, alone / ours, "0.67x", "yes" if met else "no")


def benchmarks() -> Iterator[Probe]:
    calls: dict[str, Callable[[], Callable[[], object]]] = {
        "Busy: a 3 MB copy": lambda: partial(tde.tensor, sample(750_000)),
        "Busy: collate of 32 arrays of 100 kB": lambda: partial(tde.collate, list(sample((32, 25_000)))),
        "Busy: 100,000 Python ints": lambda: partial(tde.tensor, token_ids(1, 100_000)),
        "Busy: 32 images, normalised": lambda: partial(
            tde.stack, list(sample((32, 224, 224, 3), "u1")), permute=(2, 0, 1), scale=1 / 255
        ),
    }
    for work, prepare in calls.items():
        yield Probe(work, partial(while_busy, prepare))
