"""Each constructor, paired with each kind of source that it takes."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from PIL import Image
from producers import HasArray, Only, read_only

import torch_dlpack_ext as tde

ops = torch.ops.torch_dlpack_ext


VALUES = [[1.0, 2.0], [3.0, 4.0]]


def grid():
    return np.array(VALUES, "f4")


# Each holds VALUES as float32.
SOURCES = {
    "list": lambda: VALUES,
    "ndarray": grid,
    "flipped": lambda: grid()[::-1].copy()[::-1],
    "big-endian": lambda: grid().astype(">f4"),
    "read-only": lambda: read_only(grid()),
    "dlpack": lambda: Only(grid()),
    "buffer": lambda: memoryview(grid()),
    "image": lambda: Image.fromarray(grid()),
    "arrow": lambda: pa.array(VALUES, pa.list_(pa.float32(), 2)),
    "__array__": lambda: HasArray(grid()),
    "rows": lambda: [grid()[0], Only(grid()[1])],
}
CALLS = {
    f"{prefix}{name}-{kind}": (getattr(namespace, name), make)
    for prefix, namespace in [("", tde), ("ops.", ops)]
    for name in ["tensor", "as_tensor", "asarray"]
    for kind, make in SOURCES.items()
}
PLACED_BY_SOURCE = {
    "from_dlpack-dlpack": (tde.from_dlpack, SOURCES["dlpack"]),
    "from_dlpack-flipped": (tde.from_dlpack, SOURCES["flipped"]),
    "ops.from_dlpack-dlpack": (ops.from_dlpack, SOURCES["dlpack"]),
    "from_numpy-ndarray": (tde.from_numpy, grid),
}
ALL_CALLS = CALLS | PLACED_BY_SOURCE
# Exporting and compiling are slow, so they take every source once and every constructor once.
SOME_CALLS = {
    name: call
    for name, call in ALL_CALLS.items()
    if name.startswith(("as_tensor-", "from_"))
    or name.endswith("-dlpack")
    or name in {"tensor-list", "ops.tensor-list"}
}


def each(calls):
    return pytest.mark.parametrize(("construct", "make"), calls.values(), ids=calls)


def assert_values(tensor, scale=1):
    assert tensor.dtype == torch.float32
    assert tensor.tolist() == (grid() * scale).tolist()
