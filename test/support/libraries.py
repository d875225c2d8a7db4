"""The test extra's libraries that the newest CPython has no wheels for. Elsewhere a missing one fails."""

import importlib
import sys

import pytest

# As in the markers of pyproject.toml.
WITHOUT_WHEELS = {"h5py", "nanoarrow", "tensordict", "zarr"} if sys.version_info >= (3, 15) else set()


def library(name):
    return pytest.importorskip(name) if name in WITHOUT_WHEELS else importlib.import_module(name)
