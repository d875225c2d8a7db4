"""A replay buffer, kept as a list of nested dicts, to random batches of 256 transitions.

Where every shape is known in advance, a buffer of preallocated arrays needs no collating at all.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

import torch_dlpack_ext as tde

BATCH = 256
SENSORS = {"joints": 24, "lidar": 128, "goal": 3}
Transition = dict[str, Any]


def make_buffer(folder: Path, samples: int) -> list[Transition]:
    rng = np.random.default_rng(0)
    states = [
        {key: rng.random(size, np.float32) for key, size in SENSORS.items()} for _ in range(samples + 1)
    ]
    return [
        {
            "state": states[step],
            "action": rng.random(6, np.float32),
            "reward": rng.random(),
            "next_state": states[step + 1],
            "done": step % 200 == 199,
        }
        for step in range(samples)
    ]


def draws(buffer: list[Transition]) -> Iterator[list[Transition]]:
    for indices in torch.randint(len(buffer), (len(buffer) // BATCH, BATCH)).tolist():
        yield [buffer[index] for index in indices]


def usual(buffer: list[Transition]) -> Iterator[Transition]:
    for drawn in draws(buffer):
        batch = default_collate(drawn)
        batch["reward"] = batch["reward"].float()
        yield batch


def by_hand(buffer: list[Transition]) -> Iterator[Transition]:
    def column(rows: list[Transition], key: str, dtype: Any = np.float32) -> torch.Tensor:
        return torch.from_numpy(np.array([row[key] for row in rows], dtype))

    for drawn in draws(buffer):
        batch: Transition = {key: column(drawn, key) for key in ("action", "reward")}
        batch["done"] = column(drawn, "done", bool)
        for side in ("state", "next_state"):
            states = [row[side] for row in drawn]
            batch[side] = {key: column(states, key) for key in SENSORS}
        yield batch


def ours(buffer: list[Transition]) -> Iterator[Transition]:
    return map(tde.Collator(), draws(buffer))
