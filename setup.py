"""Compiles csrc/ against the torch that build_support/backend.py made importable."""

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from setuptools import setup

PACKAGE = "torch_dlpack_ext"
OLDEST_TORCH = "2.10"
ROOT = Path(__file__).resolve().parent
SANITIZE = os.environ.get("TORCH_DLPACK_EXT_SANITIZE") == "1"


def openmp_flags() -> list[str]:
    """at::parallel_for is inline OpenMP code: without the flag, copies run on one thread."""
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    command = [*compiler, "-fopenmp", "-x", "c++", "-", "-o", os.devnull]
    probe = subprocess.run(command, input=b"#include <omp.h>\nint main() {}", capture_output=True)
    if probe.returncode:
        print("warning: the compiler has no OpenMP, so copies will use one thread", file=sys.stderr)
        return []
    return ["-fopenmp"]


def native_build() -> dict[str, Any]:
    import torch
    from torch.utils.cpp_extension import BuildExtension, CppExtension, include_paths

    torch_version = torch.__version__.partition("+")[0]
    if [int(part) for part in torch_version.split(".")[:2]] < [int(p) for p in OLDEST_TORCH.split(".")]:
        sys.exit(f"{PACKAGE} needs torch {OLDEST_TORCH} or newer, but found {torch_version}")

    headers = include_paths()
    # conda keeps torch's headers in the environment's own include folder.
    headers += [
        str(folder / "include")
        for folder in Path(torch.__file__).parents[1:]
        if (folder / "include" / "ATen").is_dir()
    ][:1]

    shared_flags = openmp_flags()
    if SANITIZE:
        shared_flags += ["-fsanitize=address,undefined", "-fno-sanitize=vptr", "-fno-sanitize-recover=all"]
    compile_flags = ["-std=c++20", "-Wall", "-Wextra", "-fvisibility=hidden", *shared_flags]
    # GCC raises this one falsely for c10::SmallVector, and clang does not know its name.
    compile_flags += ["-Wno-maybe-uninitialized", "-Wno-unknown-warning-option"]
    compile_flags += ["-O1", "-g1", "-fno-omit-frame-pointer"] if SANITIZE else ["-O3", "-g0"]
    compile_flags += [f"-isystem{folder}" for folder in headers]

    class Build(BuildExtension):
        def run(self) -> None:
            super().run()
            package = Path(self.get_ext_fullpath(f"{PACKAGE}._C")).parent
            shutil.copytree(ROOT / "csrc" / "include", package / "include", dirs_exist_ok=True)
            (package / "_built_for.py").write_text(
                f"VERSION = {self.distribution.get_version()!r}\nTORCH_VERSION = {torch_version!r}\n"
            )

    extension = CppExtension(
        f"{PACKAGE}._C",
        sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("csrc/*/*.cpp")),
        depends=sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("csrc/**/*.h")),
        include_dirs=[str(ROOT / "csrc"), str(ROOT / "csrc" / "include")],
        extra_compile_args=compile_flags,
        extra_link_args=shared_flags,
    )
    flavour = "-sanitized" if SANITIZE else ""
    return {
        "ext_modules": [extension],
        "cmdclass": {"build_ext": Build},
        "install_requires": [f"torch=={torch_version}"],
        "options": {"build": {"build_base": f"build/torch-{torch_version}{flavour}"}},
    }


def source_only() -> dict[str, Any]:
    """An sdist and the list of build requirements are made without torch; nothing else is."""
    if not {"sdist", "egg_info"} & set(sys.argv):
        sys.exit(f"{PACKAGE} compiles against torch: install torch first, or run `pip install .`")
    return {"install_requires": [f"torch>={OLDEST_TORCH}"]}


setup(
    packages=[PACKAGE],
    package_data={PACKAGE: ["py.typed", "*.pyi"]},
    include_package_data=False,
    **(native_build() if importlib.util.find_spec("torch") else source_only()),
)
