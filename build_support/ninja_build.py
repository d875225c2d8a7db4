"""Compiles csrc/ with ninja, in parallel and incrementally. Without ninja, it compiles everything."""

import os
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

COMPILER = shlex.split(os.environ.get("CXX", "c++"))


def _write_if_changed(path: Path, text: str) -> None:
    if not path.exists() or path.read_text() != text:
        path.write_text(text)


def _compile_changed(units: list[str], folder: Path, command: list[str], jobs: int) -> None:
    lines = [
        "rule compile",
        f"  command = {shlex.join(command).replace('$', '$$')} -MMD -MF $out.d -c $in -o $out",
        "  description = compiling $in",
        "  depfile = $out.d",
        "  deps = gcc",
        *(f"build {unit}.o: compile {unit}.cpp" for unit in units),
    ]
    _write_if_changed(folder / "build.ninja", "\n".join(lines) + "\n")
    subprocess.run(["ninja", "-k", "0", "-C", str(folder), "-j", str(jobs)], check=True)


def _compile_all(units: list[str], folder: Path, command: list[str], jobs: int) -> None:
    def compile_unit(unit: str) -> None:
        print(f"compiling {unit}.cpp", flush=True)
        subprocess.run([*command, "-c", f"{unit}.cpp", "-o", f"{unit}.o"], cwd=folder, check=True)

    with ThreadPoolExecutor(jobs or len(units)) as pool:  # To ninja, 0 is no limit.
        list(pool.map(compile_unit, units))


def compile_objects(csrc: Path, folder: Path, flags: list[str]) -> list[str]:
    """Returns the object files.

    torch's headers take far longer to compile than any of our files, so each folder of csrc/, with its
    subfolders, is compiled as one unit. Names private to a file must therefore differ within a folder.
    """
    folder.mkdir(parents=True, exist_ok=True)
    sources = sorted(source.relative_to(csrc) for source in csrc.glob("*/**/*.cpp"))
    units = sorted({source.parts[0] for source in sources})
    for unit in units:
        includes = (f'#include "{source}"\n' for source in sources if source.parts[0] == unit)
        _write_if_changed(folder / f"{unit}.cpp", "".join(includes))
    jobs = int(os.environ.get("MAX_JOBS", os.cpu_count() or 1))
    compile_units = _compile_changed if shutil.which("ninja") else _compile_all
    compile_units(units, folder, [*COMPILER, *flags], jobs)
    return [str(folder / f"{unit}.o") for unit in units]
