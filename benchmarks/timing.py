"""Median times of several statements, taken in turns so that they meet the same noise."""

import random
import statistics
import time
import timeit
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Effort:
    """Rounds go on until `seconds` have passed, within the two bounds."""

    seconds: float
    least_rounds: int
    most_rounds: int


FULL = Effort(seconds=1.2, least_rounds=7, most_rounds=41)
QUICK = Effort(seconds=0.05, least_rounds=1, most_rounds=5)

SAMPLE_SECONDS = 0.002


class Stopwatch:
    def __init__(self, statement: str, names: dict[str, Any]) -> None:
        self._timer = timeit.Timer(statement, globals=names)
        self._calls = 1
        while (elapsed := self._timer.timeit(self._calls)) < SAMPLE_SECONDS:
            self._calls *= 2
        self._is_brief = elapsed / self._calls < 5 * SAMPLE_SECONDS
        self.samples: list[float] = []

    def take_sample(self) -> None:
        if self._is_brief:
            # The previous contender has left its own data in the caches, and the thread pool asleep.
            self._timer.timeit(max(self._calls, 2))
        self.samples.append(self._timer.timeit(self._calls) / self._calls)


def median_seconds(statements: Sequence[str], names: dict[str, Any], effort: Effort) -> list[float]:
    """The median time of one execution of each statement."""
    watches = [Stopwatch(statement, names) for statement in statements]
    deadline = time.perf_counter() + effort.seconds
    order = random.Random(0)
    for done in range(effort.most_rounds):
        if done >= effort.least_rounds and time.perf_counter() > deadline:
            break
        # In a fixed order, one contender would always inherit a cache that holds its input.
        for watch in order.sample(watches, len(watches)):
            watch.take_sample()
    return [statistics.median(watch.samples) for watch in watches]
