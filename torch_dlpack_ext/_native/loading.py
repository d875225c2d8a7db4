"""Loads the compiled module for the running torch as `torch_dlpack_ext._C`. It never compiles one.

Under any other release of torch a module would fail on a symbol, or worse. A build from source has a plain
`_C`, and `_built_for.py` says for which. The wheel has a file named for each, and `--build` uses the cache.
"""

import importlib.util
import os
import sys
from collections.abc import MutableSequence
from importlib.machinery import EXTENSION_SUFFIXES
from types import ModuleType

import torch

from . import cache, compiler

PACKAGE = "torch_dlpack_ext"
RUNNING_TORCH = compiler.release_of(torch.__version__)
_PREFIX, _SUFFIX = "_C.torch-", EXTENSION_SUFFIXES[0]


def compiled_path(path: MutableSequence[str]) -> list[str]:
    """The package's search path. In a checkout, which shadows the installed package, that comes first."""
    folders = [*path, *(os.path.join(entry, PACKAGE) for entry in sys.path)]
    built = next((each for each in folders if os.path.isfile(os.path.join(each, "_built_for.py"))), None)
    if built is None:
        raise ImportError("torch_dlpack_ext has not been compiled: run `pip install .` in its source folder")
    return list(dict.fromkeys([built, *path]))


def _shipped(package: str) -> dict[str, str]:
    """The path of each module in the package's folder, by the release of torch that it is for."""
    from .._built_for import TORCH_VERSION

    if TORCH_VERSION:
        return {TORCH_VERSION: os.path.join(package, f"_C{_SUFFIX}")}
    names = (
        name for name in sorted(os.listdir(package)) if name.startswith(_PREFIX) and name.endswith(_SUFFIX)
    )
    return {name[len(_PREFIX) : -len(_SUFFIX)]: os.path.join(package, name) for name in names}


def open_module(path: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"{PACKAGE}._C", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules[spec.name] = module
    return module


def load(package: str) -> ModuleType:
    """`package` is the folder that has `_built_for.py`. An ImportError gives the cause and the cure."""
    if loaded := sys.modules.get(f"{PACKAGE}._C"):  # The package is being reloaded.
        return loaded
    shipped = _shipped(package)
    cause = f"was built for torch {', '.join(shipped)}, but torch {RUNNING_TORCH} is installed"
    try:
        if RUNNING_TORCH in shipped:
            return open_module(shipped[RUNNING_TORCH])
    except ImportError as error:
        cause = f"has a module for torch {RUNNING_TORCH} that does not load with this build of it ({error})"
    if os.path.exists(cached := cache.module_path()):
        if why := cache.why_untrusted(cached):
            raise ImportError(f"{PACKAGE} will not load the module in its cache, as {why}")
        try:
            return open_module(cached)
        except ImportError as error:
            cause = f"has a module in its cache that does not load ({error})"
    raise ImportError(
        f"{PACKAGE} {cause}. Run `python -m {PACKAGE} --build` to compile it for this torch, "
        "or `pip install` a wheel of it that has a module for this one"
    )
