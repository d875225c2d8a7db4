"""A long job whose consumer keeps batches at random: no value is ever wrong, and no process grows.

It runs for about a second, or for SOAK_SECONDS. SOAK_SEED varies the job, and `pytest -s` shows the figures.
"""

import gc
import itertools
import os
import random
import time
from pathlib import Path

import pytest
from loaders import MB, QUIET, Step, loader, mapped_bytes, same, status, steps, worker_ids

pytestmark = [pytest.mark.slow, pytest.mark.unsanitized, QUIET]

SECONDS = float(os.environ.get("SOAK_SECONDS", "0"))
SEED = int(os.environ.get("SOAK_SEED", "0"))
# A round is a storm of batches of any size, then a calm of small ones, in which idle memory is given back.
STORM = 2000 if SECONDS else 100
CALM = 100
MOST_KEPT = 40

# Each takes the same part of a batch's image and of the array that it should equal.
PARTS = [
    lambda image: image,
    lambda image: image[-1],
    lambda image: image.T[::3],
    lambda image: image.reshape(-1)[-1:],
]
# How far each figure may be above its value after the first round.
SLACK = {"private bytes": 24 * MB, "shared bytes": 16 * MB, "descriptors": 8, "mappings": 40}


def usage(process):
    return {
        "private bytes": int(status("RssAnon", process)) * 1024,
        "shared bytes": mapped_bytes(process),
        "descriptors": len(os.listdir(f"/proc/{process}/fd")),
        "mappings": Path(f"/proc/{process}/maps").read_text().count("\n"),
    }


def step_for(number):
    if number % (STORM + CALM) >= STORM:
        return Step(number)
    choose = random.Random(f"{SEED} {number}")
    return Step(number, rows=choose.randint(1, 8), width=int(2 ** choose.uniform(0, 16 if SECONDS else 14)))


def keep_part(batch, step, choose):
    """A check that holds on to one part of the batch, as a tensor or as an ndarray."""
    key, part = choose.choice(["image", "image", "label"]), choose.choice(PARTS)
    if key == "label":
        part = PARTS[0]
    kept = part(batch[key])
    if choose.random() < 0.5:
        kept = kept.numpy()
    return lambda: same(kept, part(getattr(step, key)()))


def storm(batches, choose):
    kept = []
    for step, batch in itertools.islice(batches, STORM):
        assert step.matches(batch), step
        if choose.random() < 0.3:
            kept.append((step, keep_part(batch, step, choose)))
        else:
            batch["image"].numpy()[...] = -1
        if len(kept) > MOST_KEPT or choose.random() < 0.02:
            choose.shuffle(kept)
            for _ in range(choose.randint(0, len(kept))):
                earlier, is_intact = kept.pop()
                assert is_intact(), (earlier, step)
        if SECONDS:
            time.sleep(0.004)
    assert [step for step, is_intact in kept if not is_intact()] == []


def test_soak():
    choose = random.Random(SEED)
    iterator = iter(loader(map(step_for, itertools.count()), workers=2))
    batches = zip(map(step_for, itertools.count()), iterator, strict=True)
    processes = [os.getpid(), *worker_ids(iterator)]
    start, first = time.monotonic(), None
    for round_number in itertools.count(1):
        storm(batches, choose)
        # Another loader comes and goes, as one for validation does, and forks while a batch is held.
        step, held = next(batches)
        assert all(map(Step.matches, steps(5), loader(steps(5))))
        assert all(step.matches(batch) for step, batch in itertools.islice(batches, CALM - 1))
        assert step.matches(held)
        del held
        if SECONDS:
            gc.collect()

        now = [usage(process) for process in processes]
        print(f"{time.monotonic() - start:.0f} s, {round_number * (STORM + CALM)} batches: {now}", flush=True)
        first = first or now
        for before, after in zip(first, now, strict=True):
            assert all(after[name] <= before[name] + SLACK[name] for name in SLACK), (before, after)
        if round_number >= 3 and time.monotonic() - start >= SECONDS:
            break
