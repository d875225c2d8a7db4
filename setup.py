"""Compiles csrc/ against the torch that build_support/backend.py made importable."""

import importlib.util
import os
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path
from typing import Any

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT / "build_support"))

import ninja_build  # noqa: E402

PACKAGE = "torch_dlpack_ext"
OLDEST_TORCH = (2, 10)
SANITIZE = os.environ.get("TORCH_DLPACK_EXT_SANITIZE") == "1"
# For both compiling and linking.
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize=vptr", "-fno-sanitize-recover=all"] * SANITIZE


def compile_flags(torch_folder: Path) -> list[str]:
    headers = [torch_folder / "include", Path(sysconfig.get_path("include"))]
    # conda keeps torch's headers in the environment's own include folder.
    headers += [each / "include" for each in torch_folder.parents if (each / "include" / "ATen").is_dir()][:1]
    return [
        *("-std=c++20", "-fPIC", "-fno-plt", "-fvisibility=hidden", "-fno-strict-aliasing", "-DNDEBUG"),
        "-ffp-contract=off",  # A fused multiply-add would round otherwise than ATen does, on aarch64.
        *(("-O1", "-g1", "-fno-omit-frame-pointer") if SANITIZE else ("-O3",)),
        # GCC raises the last but one falsely for c10::SmallVector, and clang does not know its name.
        *("-Wall", "-Wextra", "-Wno-psabi", "-Wno-maybe-uninitialized", "-Wno-unknown-warning-option"),
        f"-I{ROOT / 'csrc'}",
        f"-I{ROOT / 'csrc' / 'include'}",
        *(f"-isystem{folder}" for folder in headers),
        *shlex.split(os.environ.get("CXXFLAGS", "")),
    ]


def native_build() -> dict[str, Any]:
    import torch

    torch_folder = Path(torch.__file__).parent
    torch_version = torch.__version__.partition("+")[0]
    if tuple(int(part) for part in torch_version.split(".")[:2]) < OLDEST_TORCH:
        sys.exit("{} needs torch {}.{} or newer, but found {}".format(PACKAGE, *OLDEST_TORCH, torch_version))

    class Build(build_ext):
        def build_extension(self, ext: Extension) -> None:
            ext.depends = ext.extra_objects = ninja_build.compile_objects(
                ROOT / "csrc",
                Path(self.build_temp).resolve(),
                compile_flags(torch_folder) + SANITIZERS,
            )
            super().build_extension(ext)

        def run(self) -> None:
            super().run()
            package = Path(self.get_ext_fullpath(f"{PACKAGE}._C")).parent
            shutil.copytree(ROOT / "csrc" / "include", package / "include", dirs_exist_ok=True)
            (package / "_built_for.py").write_text(
                f'VERSION = "{self.distribution.get_version()}"\nTORCH_VERSION = "{torch_version}"\n'
            )

    extension = Extension(
        f"{PACKAGE}._C",
        sources=[],  # ninja_build compiles them.
        language="c++",
        extra_link_args=SANITIZERS,
        library_dirs=[str(torch_folder / "lib")],
        libraries=["c10", "torch_cpu", "torch_python"],
    )
    return {
        "ext_modules": [extension],
        "cmdclass": {"build_ext": Build},
        "options": {"build": {"build_base": f"build/torch-{torch_version}{'-sanitized' * SANITIZE}"}},
    }


def source_only() -> dict[str, Any]:
    """An sdist, the metadata and the list of build requirements are made without torch; nothing else is."""
    if not {"sdist", "egg_info", "dist_info"} & set(sys.argv):
        sys.exit(f"{PACKAGE} compiles against torch: install torch first, or run `pip install .`")
    return {}


# The module relies on the GIL to guard its caches and the lists that it reads in place.
if sysconfig.get_config_var("Py_GIL_DISABLED"):
    sys.exit(f"{PACKAGE} does not support free-threaded CPython: use a build with the GIL")

setup(
    packages=find_packages(include=[PACKAGE, f"{PACKAGE}.*"]),
    package_data={PACKAGE: ["py.typed", "*.pyi", "_startup/*.py"]},
    include_package_data=False,
    **(native_build() if importlib.util.find_spec("torch") else source_only()),
)
