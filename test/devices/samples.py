"""The values that device tests move about, in each form that the host can hold them."""

import array
from importlib import import_module

import numpy as np
import pytest
import torch
from producers import HasArray, Only

VALUES = [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]


def table(name, rows):
    return pytest.mark.parametrize(name, rows.values(), ids=rows)


def grid(dtype="f4"):
    return np.array(VALUES, dtype)


def backwards(values):
    """The same values, with negative strides."""
    return np.flip(np.flip(values).copy())


HOST_SOURCES = {
    "list": lambda: VALUES,
    "rows": lambda: [grid()[0], torch.tensor(VALUES[1])],
    "array.array rows": lambda: [array.array("f", row) for row in VALUES],
    "ndarray": grid,
    "flipped": lambda: backwards(grid()),
    "big-endian": lambda: grid(">f4"),
    "read-only": lambda: np.broadcast_to(grid(), (2, 3)),
    "dlpack": lambda: Only(grid()),
    "buffer": lambda: memoryview(grid()),
    "image": lambda: import_module("PIL.Image").fromarray(grid()),
    "__array__": lambda: HasArray(grid()),
    "arrow": lambda: import_module("pyarrow").array(VALUES),
    "arrow table": lambda: import_module("pyarrow").table(dict(zip("abc", grid().T.tolist(), strict=True))),
}
