"""Finds the compiled module, and checks that it suits this torch before it is loaded."""

import os
import sys
from collections.abc import MutableSequence

import torch

_REBUILD = (
    "`pip install --force-reinstall --no-deps --no-cache-dir .` in its source folder, "
    "or `uv pip install --reinstall --no-deps --no-cache .`"
)


def compiled_path(path: MutableSequence[str]) -> list[str]:
    """The package's search path. In a checkout, which shadows the installed package, that comes first."""
    folders = [*path, *(os.path.join(entry, "torch_dlpack_ext") for entry in sys.path)]
    built = next((each for each in folders if os.path.isfile(os.path.join(each, "_built_for.py"))), None)
    if built is None:
        raise ImportError("torch_dlpack_ext has not been compiled: run `pip install .` in its source folder")
    return list(dict.fromkeys([built, *path]))


def check_build() -> tuple[str, str]:
    """Returns our version and the torch we were built for. Under another, loading would fail on a symbol."""
    from ._built_for import TORCH_VERSION, VERSION

    running = torch.__version__.partition("+")[0]
    if running != TORCH_VERSION:
        raise ImportError(
            f"torch_dlpack_ext was built for torch {TORCH_VERSION} but torch {running} is installed, "
            f"so rebuild it with {_REBUILD}"
        )
    return VERSION, TORCH_VERSION
