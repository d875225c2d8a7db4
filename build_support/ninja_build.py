"""Compiles csrc/ with ninja, in parallel and incrementally."""

import os
import shlex
import subprocess
from pathlib import Path

COMPILER = shlex.split(os.environ.get("CXX", "c++"))


def _write_if_changed(path: Path, text: str) -> None:
    if not path.exists() or path.read_text() != text:
        path.write_text(text)


def compile_objects(csrc: Path, folder: Path, flags: list[str]) -> list[str]:
    """Returns the object files.

    torch's headers take far longer to compile than any of our files, so each folder of csrc/, with its
    subfolders, is compiled as one unit. Names private to a file must therefore differ within a folder.
    """
    folder.mkdir(parents=True, exist_ok=True)
    command = shlex.join([*COMPILER, *flags]).replace("$", "$$")
    lines = [
        "rule compile",
        f"  command = {command} -MMD -MF $out.d -c $in -o $out",
        "  description = compiling $in",
        "  depfile = $out.d",
        "  deps = gcc",
    ]
    sources = sorted(source.relative_to(csrc) for source in csrc.glob("*/**/*.cpp"))
    units = sorted({source.parts[0] for source in sources})
    for unit in units:
        includes = (f'#include "{source}"\n' for source in sources if source.parts[0] == unit)
        _write_if_changed(folder / f"{unit}.cpp", "".join(includes))
        lines.append(f"build {unit}.o: compile {unit}.cpp")
    _write_if_changed(folder / "build.ninja", "\n".join(lines) + "\n")
    jobs = os.environ.get("MAX_JOBS", str(os.cpu_count() or 1))
    subprocess.run(["ninja", "-k", "0", "-C", str(folder), "-j", jobs], check=True)
    return [str(folder / f"{unit}.o") for unit in units]
