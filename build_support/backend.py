"""The setuptools PEP 517 backend, made to compile against the torch the user already has.

An isolated build hides the user's packages. Listing torch as a build requirement would then compile
against the newest release, and the wheel's pin would replace the user's torch with it. So this backend
looks outside the isolation first, and asks for torch only when there is none.
"""

import importlib.util
import subprocess
import sys
from typing import Any

from setuptools import build_meta
from setuptools.build_meta import (
    build_editable,
    build_sdist,
    build_wheel,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

_PRINT_PATH_IF_TORCH = (
    "import importlib.util, sys; importlib.util.find_spec('torch') and print(*sys.path[1:], sep='\\n')"
)


def _expose_users_torch() -> bool:
    """Makes the user's torch importable here. Returns whether there is one."""
    if importlib.util.find_spec("torch"):
        return True
    # pip isolates through PYTHON* variables, which -E ignores.
    command = [sys.executable, "-E", "-c", _PRINT_PATH_IF_TORCH]
    folders = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    sys.path.extend(folder for folder in folders if folder not in sys.path)
    return bool(folders)


_TORCH_REQUIREMENT = [] if _expose_users_torch() else ["torch>=2.10"]


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    return build_meta.get_requires_for_build_wheel(config_settings) + _TORCH_REQUIREMENT


get_requires_for_build_editable = get_requires_for_build_wheel
