"""Batches whose every value is known, loaders of them, and what a process holds of their shared memory."""

import contextlib
import os
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import torch_dlpack_ext as tde

MB = 1 << 20
SEGMENT = "/memfd:torch_dlpack_ext"
QUIET = pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")


class Step(NamedTuple):
    """The recipe for one batch. No two steps with different numbers have a value in common."""

    number: int
    rows: int = 4
    width: int = 1000

    def label(self):
        return np.arange(self.rows) + (self.number << 8)

    def image(self):
        return (self.label()[:, None] << 24) + np.arange(self.width)

    def samples(self):
        rows = zip(self.image(), self.label().tolist(), strict=True)
        return [{"image": image, "label": label, "step": self.number} for image, label in rows]

    def matches(self, batch):
        return same(batch["image"], self.image()) and same(batch["label"], self.label())


def same(found, expected):
    """Compares in NumPy, which a forked child can do whatever threads its parent has started."""
    return np.array_equal(found.numpy() if isinstance(found, torch.Tensor) else found, expected)


def steps(count, **sizes):
    return [Step(number, **sizes) for number in range(count)]


class Recipes(torch.utils.data.Dataset):
    def __getitem__(self, step):
        return step.samples()


def loader(plan, collate_fn=None, *, workers=1, context="fork", **options):
    """A DataLoader with one batch for each step of the plan."""
    return DataLoader(
        Recipes(),
        batch_size=None,
        sampler=plan,
        collate_fn=collate_fn or tde.Collator(),
        num_workers=workers,
        multiprocessing_context=context,
        timeout=120,
        **options,
    )


def worker_ids(iterator):
    return [worker.pid for worker in iterator._workers]


class Mapping(NamedTuple):
    start: int
    end: int
    inode: int


def mappings(process="self"):
    """The segments that a process has mapped."""
    lines = [
        line.split() for line in Path(f"/proc/{process}/maps").read_text().splitlines() if SEGMENT in line
    ]
    return [Mapping(*(int(end, 16) for end in line[0].split("-")), int(line[4])) for line in lines]


def descriptors(process="self"):
    """The paths of a process's descriptors of segments."""
    found = []
    for path in Path(f"/proc/{process}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(path).startswith(SEGMENT):
                found.append(path)
    return found


def mapped_bytes(process="self"):
    return sum(mapping.end - mapping.start for mapping in mappings(process))


def committed_bytes(process):
    """The memory in the segments that a worker has open."""
    total = 0
    for path in descriptors(process):
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_blocks * 512
    return total


def place(tensor):
    """The segment that a tensor is in and its offset there, or None."""
    address = tensor.data_ptr()
    return next(
        ((inode, address - start) for start, end, inode in mappings() if start <= address < end), None
    )


def status(name, process="self"):
    """The first word of a line of a process's status."""
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next(line.split()[1] for line in lines if line.startswith(f"{name}:"))


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True
