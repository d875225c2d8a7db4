"""Finds the environment that uv is installing into, of which uv tells a build nothing.

The answer comes from the command that started the build, by the rules that uv documents.
"""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

_PROJECT_COMMANDS = {"add", "remove", "run", "sync"}
_COMMANDS = {*_PROJECT_COMMANDS, "build", "pip", "tool"}
# With these, packages go somewhere other than the environment that would be found.
_ELSEWHERE = ("--target", "-t", "--prefix")
_TEMPORARY = (
    "--with",
    "-w",
    "--with-editable",
    "--with-requirements",
    "--isolated",
    "--no-project",
    "--script",
)


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str]
    folder: Path
    variables: Mapping[str, str]

    def option(self, *names: str) -> str | None:
        """What follows the option, in any of its spellings. None if it was not given."""
        for argument, following in zip(self.arguments, [*self.arguments[1:], ""], strict=False):
            for name in names:
                if argument == name:
                    return following
                if argument.startswith(f"{name}=" if name.startswith("--") else name):
                    return argument.removeprefix(name).removeprefix("=")
        return None

    def has(self, *names: str) -> bool:
        return self.option(*names) is not None


@dataclass(frozen=True)
class Target:
    python: Path
    lock: Path | None = None  # Of the project, where uv is syncing one.


def is_uv_build() -> bool:
    """Whether this is one of the temporary environments in uv's cache."""
    return Path(sys.prefix).parent.name.startswith("builds-v")


def parent_command() -> Command | None:
    """uv overwrites VIRTUAL_ENV for a build, so the variables too are taken from its own process."""
    process = Path("/proc", str(os.getppid()))
    try:
        _, *arguments = os.fsdecode((process / "cmdline").read_bytes()).split("\0")
        entries = (
            each.partition("=") for each in os.fsdecode((process / "environ").read_bytes()).split("\0")
        )
        folder = (process / "cwd").readlink()
    except OSError:
        return None
    wanted = ("UV_", "VIRTUAL_ENV", "CONDA_", "_CONDA_")
    return Command(arguments, folder, {name: value for name, _, value in entries if name.startswith(wanted)})


def _nearest(folder: Path, name: str) -> Path | None:
    return next((each / name for each in [folder, *folder.parents] if (each / name).exists()), None)


def _target_at(path: Path, lock: Path | None = None) -> Target:
    return Target(path if path.is_file() else path / "bin" / "python", lock)


def _project_target(command: Command) -> Target | None:
    variables = command.variables
    project = command.folder / (command.option("--project") or variables.get("UV_PROJECT", ""))
    lock = _nearest(project.resolve(), "uv.lock")
    if lock is None or command.has(*_TEMPORARY):
        return None
    if command.has("--active") and variables.get("VIRTUAL_ENV"):
        return _target_at(command.folder / variables["VIRTUAL_ENV"], lock)
    return _target_at(lock.parent / (variables.get("UV_PROJECT_ENVIRONMENT") or ".venv"), lock)


def _pip_target(command: Command) -> Target | None:
    variables = command.variables
    if command.has(*_ELSEWHERE):
        return None
    request = command.option("--python", "-p") or variables.get("UV_PYTHON")
    if request and (command.folder / request).exists():
        return _target_at(command.folder / request)
    if request and not re.fullmatch(r"[\d.]+", request):
        return None  # A name to look up on the PATH.
    if command.has("--system") or variables.get("UV_SYSTEM_PYTHON", "").lower() in {"1", "true", "yes", "on"}:
        return Target(Path(sys.executable).resolve())  # The build environment was made from it.

    conda = variables.get("CONDA_PREFIX")
    if variables.get("CONDA_DEFAULT_ENV") in {"base", "root"} or conda == variables.get("_CONDA_ROOT"):
        conda = None  # To uv, that is a system Python.
    venv = _nearest(command.folder, ".venv")
    found = variables.get("UV_INTERNAL__PARENT_INTERPRETER") or variables.get("VIRTUAL_ENV") or conda or venv
    return _target_at(command.folder / found) if found else None


def find_target(command: Command) -> Target | None:
    """None where it cannot be told."""
    name = next((each for each in command.arguments if each in _COMMANDS), None)
    if name in _PROJECT_COMMANDS:
        return _project_target(command)
    return _pip_target(command) if name in {"build", "pip"} else None


def locked_torch(lock: Path) -> set[str]:
    """The versions of torch that the lock may install on this Python. Python 3.10 has no TOML parser."""
    from packaging.markers import Marker  # setuptools brings it.

    versions = set()
    for package in lock.read_text(encoding="utf-8").split("[[package]]\n"):
        if found := re.match(r'name = "torch"\nversion = "([^"+]+)', package):
            listed = re.search(r"^resolution-markers = \[(.*?)^\]", package, re.MULTILINE | re.DOTALL)
            markers = re.findall(r'"(.+)"', listed[1]) if listed else []
            if not markers or any(Marker(marker).evaluate() for marker in markers):
                versions.add(found[1])
    return versions


def torch_is_ours_alone(lock: Path) -> bool:
    """Whether the lock has torch only because this package needs it."""
    packages = lock.read_text(encoding="utf-8").split("[[package]]\n")
    users = [package for package in packages if re.search(r'\{ name = "torch"[ ,]', package)]
    return all(package.startswith('name = "torch-dlpack-ext"') for package in users)
