"""One sample from a read-only memory map. torch shares it with no protection against a write."""

import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from case import Case


def read_only_map(rows: int, length: int) -> Any:
    with tempfile.NamedTemporaryFile() as file:
        file.truncate(rows * length * 4)
        return np.memmap(file.name, np.float32, "r", shape=(rows, length))


def benchmarks() -> Iterator[Case]:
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
