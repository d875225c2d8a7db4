"""Compiles csrc/ with ninja: in parallel, incrementally, and with torch's headers parsed only once."""

import os
import shlex
import subprocess
from pathlib import Path

COMPILER = shlex.split(os.environ.get("CXX", "c++"))


def has_openmp() -> bool:
    command = [*COMPILER, "-fopenmp", "-x", "c++", "-", "-o", os.devnull]
    probe = subprocess.run(command, input=b"#include <omp.h>\nint main() {}", capture_output=True)
    return probe.returncode == 0


def _escaped(text: object) -> str:
    return str(text).replace("$", "$$").replace(" ", "$ ").replace(":", "$:")


def compile_objects(csrc: Path, folder: Path, flags: list[str], kernel_flags: list[str]) -> list[str]:
    """Returns the object files. `kernel_flags` are added for csrc/copy."""
    command = shlex.join([*COMPILER, *flags]).replace("$", "$$")
    lines = [
        "rule compile",
        f"  command = {command} $extra -MMD -MF $out.d -c $in -o $out",
        "  description = compiling $in",
        "  depfile = $out.d",
        "  deps = gcc",
        "build precompiled.h.gch: compile precompiled.h",
        "  extra = -x c++-header",
    ]
    objects = []
    for source in sorted(csrc.glob("*/*.cpp")):
        name = f"{source.parent.name}/{source.stem}.o"
        is_kernel = source.parent.name == "copy"
        lines += [
            f"build {name}: compile {_escaped(source)}" + ("" if is_kernel else " | precompiled.h.gch"),
            f"  extra = {shlex.join(kernel_flags) if is_kernel else '-include precompiled.h'}",
        ]
        objects.append(str(folder / name))

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "build.ninja").write_text("\n".join(lines) + "\n")
    # A compiler looks for a precompiled header beside the header itself.
    stand_in, include = folder / "precompiled.h", f'#include "{csrc / "precompiled.h"}"\n'
    if not stand_in.exists() or stand_in.read_text() != include:
        stand_in.write_text(include)
    jobs = os.environ.get("MAX_JOBS", str(min(os.cpu_count() or 1, 8)))  # Each can take 1 GB.
    subprocess.run(["ninja", "-C", str(folder), "-j", jobs], check=True)
    return objects
