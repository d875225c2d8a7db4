"""The setuptools PEP 517 backend, made to compile against the torch the user already has.

An isolated build hides the user's packages. Listing torch as a build requirement would then compile
against the newest release, which is of no use beside any other. So this backend looks outside the
isolation first, and asks for torch only when there is none.
"""

import importlib.util
import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec

import uv_target
from setuptools import build_meta
from setuptools.build_meta import (
    build_sdist,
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

_Arguments = ParamSpec("_Arguments")

NEWEST_TORCH = "torch>=2.10"
_UNKNOWN_TARGET = (
    "torch_dlpack_ext cannot tell which torch uv will run it with. In the environment that has your torch, "
    "with SOURCE as this package's path or URL, run:\n"
    "  uv pip install setuptools ninja && uv pip install --no-build-isolation SOURCE"
)
_DESCRIBE = """
import importlib.metadata, json, sys
del sys.path[0]
found = importlib.metadata.distributions(name="torch")
torch = next((each.version.partition("+")[0] for each in found), None)
print(json.dumps({"torch": torch, "folders": sys.path, "version": sys.version}))
"""


@dataclass(frozen=True)
class Environment:
    torch: str | None
    folders: list[str]
    version: str


def describe(python: Path) -> Environment:
    # pip isolates through PYTHON* variables, which -E ignores.
    done = subprocess.run([python, "-E", "-c", _DESCRIBE], capture_output=True, text=True, check=True)
    return Environment(**json.loads(done.stdout.splitlines()[-1]))


def choose_for_uv(command: uv_target.Command | None) -> Environment | str:
    target = uv_target.find_target(command) if command else None
    if target is None or not target.python.exists():
        sys.exit(_UNKNOWN_TARGET)
    environment = describe(target.python)
    if environment.version != sys.version:  # uv builds with the Python that it installs for.
        sys.exit(_UNKNOWN_TARGET)
    if target.lock is None:
        return environment if environment.torch else NEWEST_TORCH

    # A project gets the torch in its lock, whichever it has now.
    locked = uv_target.locked_torch(target.lock)
    if environment.torch in locked:
        return environment
    if environment.torch and uv_target.torch_is_ours_alone(target.lock):
        sys.exit(
            f"uv would replace your torch {environment.torch}, which the project does not list. "
            f"To keep it, first run:\n  uv add torch=={environment.torch}"
        )
    if len(locked) != 1:
        sys.exit(_UNKNOWN_TARGET)
    return f"torch=={locked.pop()}"


def choose_torch() -> Environment | str:
    """The environment whose torch to compile against, or else the requirement that fetches one."""
    if uv_target.is_uv_build():
        return choose_for_uv(uv_target.parent_command())
    environment = describe(Path(sys.executable))
    return environment if environment.torch else NEWEST_TORCH


def _with_users_torch(hook: Callable[_Arguments, str]) -> Callable[_Arguments, str]:
    @wraps(hook)
    def build(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> str:
        if not importlib.util.find_spec("torch") and isinstance(choice := choose_torch(), Environment):
            sys.path.extend(folder for folder in choice.folders if folder not in sys.path)
        return hook(*arguments, **options)

    return build


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    requirements = build_meta.get_requires_for_build_wheel(config_settings)
    if not importlib.util.find_spec("torch") and isinstance(choice := choose_torch(), str):
        requirements.append(choice)
    return requirements


get_requires_for_build_editable = get_requires_for_build_wheel
build_wheel = _with_users_torch(build_meta.build_wheel)
build_editable = _with_users_torch(build_meta.build_editable)
