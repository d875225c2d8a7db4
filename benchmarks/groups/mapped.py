"""One sample from a read-only memory map. torch shares it with no protection against a write."""

import itertools
import resource
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from case import Case, Probe, Row
from timing import FULL, median_seconds

import torch_dlpack_ext as tde


def read_only_map(rows: int, length: int) -> Any:
    with tempfile.NamedTemporaryFile() as file:
        file.truncate(rows * length * 4)
        return np.memmap(file.name, np.float32, "r", shape=(rows, length))


def seconds_for_a_row(shards: int) -> float:
    """Each shard keeps a descriptor open, and they are read in turn."""
    rows = itertools.cycle([read_only_map(4, 150_000)[2] for _ in range(shards)])
    (seconds,) = median_seconds(["tde.as_tensor(next(rows)).numpy()"], {"tde": tde, "rows": rows}, FULL)
    return seconds


def ten_times_the_shards(work: str) -> Row:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2048)), hard))
    few, ours = seconds_for_a_row(100), seconds_for_a_row(1000)
    met = ours <= 1.5 * few
    return Row(work, "the same with 100 shards", ours, few, few / ours, "0.67x", "yes" if met else "no")


def benchmarks() -> Iterator[Case | Probe]:
    helpers = {"read_only_map": read_only_map}
    for size, length in (("4 kB", 1000), ("600 kB", 150_000), ("20 MB", 5_000_000)):
        setup = f"x = read_only_map(4, {length})[2]"
        yield Case(f"A row of {size}", setup, "tde.as_tensor(x)", ["torch.as_tensor(x)"], helpers=helpers)
    row = "x = read_only_map(4, 150_000)[2]"
    column = "x = read_only_map(5000, 1000)[:, 2]"
    for work, setup, use, target in (
        ("A row of 600 kB, summed", row, ".sum()", 1),
        ("A row of 600 kB, then .numpy()", row, ".numpy()", None),
        ("A column that spans 20 MB", column, "", None),
    ):
        yield Case(
            work, setup, f"tde.as_tensor(x){use}", [f"torch.as_tensor(x){use}"], target, helpers=helpers
        )
    yield Probe("A row of 600 kB, then .numpy(), from 1,000 shards in turn", ten_times_the_shards)
