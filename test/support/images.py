"""Images and options for the tests of Resized."""

import contextlib
import os

import numpy as np

from torch_dlpack_ext import _C

MODES = ["nearest", "bilinear", "bicubic"]


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, "u1")


@contextlib.contextmanager
def portable_kernels():
    _C._force_portable(True)
    try:
        yield
    finally:
        _C._force_portable(os.environ.get("TORCH_DLPACK_EXT_PORTABLE") == "1")


def random_part(rng, rows, columns):
    top, left = rng.randrange(rows), rng.randrange(columns)
    return rng.choice([None, (top, left, rng.randint(1, rows - top), rng.randint(1, columns - left))])


def random_options(rng, rows, columns):
    size = tuple(rng.choice([1, rng.randint(2, 30), rng.randint(30, 150)]) for _ in "hw")
    return {
        "size": size,
        "box": random_part(rng, rows, columns),
        "window": random_part(rng, *size),
        "flip": rng.random() < 0.5,
        "mode": rng.choice(MODES),
        "antialias": rng.random() < 0.6,
    }
