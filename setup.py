"""Compiles csrc/ against the torch that build_support/backend.py made importable.

With TORCH_DLPACK_EXT_MODULES, it packs the modules in that folder instead, which is how .ci/wheel uses it.
"""

import hashlib
import importlib.util
import os
import shutil
import sys
import sysconfig
from pathlib import Path
from typing import TYPE_CHECKING, Any

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
CSRC = ROOT / "csrc"
PACKAGE = "torch_dlpack_ext"
PREBUILT = os.environ.get("TORCH_DLPACK_EXT_MODULES")
SANITIZE = os.environ.get("TORCH_DLPACK_EXT_SANITIZE") == "1"
SANITIZERS = [
    *("-fsanitize=address,undefined", "-fno-sanitize=vptr", "-fno-sanitize-recover=all"),
    *("-O1", "-g1", "-fno-omit-frame-pointer"),
]

if TYPE_CHECKING:
    from torch_dlpack_ext._native import compiler
else:  # The package cannot be imported until it has been built.
    sys.path.insert(0, str(ROOT / PACKAGE / "_native"))
    import compiler


def digest_of_sources() -> str:
    digest = hashlib.sha256()
    for source in sorted(each for each in CSRC.rglob("*") if each.is_file()):
        digest.update(f"{source.relative_to(CSRC)}\0".encode() + source.read_bytes())
    return digest.hexdigest()[:12]


def native_build(torch_folder: Path | None, torch_version: str) -> dict[str, Any]:
    """Without a torch, the modules are the prebuilt ones."""

    class Build(build_ext):
        def build_extension(self, ext: Extension) -> None:
            module, objects = Path(self.get_ext_fullpath(ext.name)).resolve(), Path(self.build_temp).resolve()
            if torch_folder is None:
                shutil.copytree(str(PREBUILT), module.parent, dirs_exist_ok=True)
            else:
                compiler.build_module(CSRC, torch_folder, objects, module, SANITIZERS * SANITIZE)

        def run(self) -> None:
            super().run()
            package = Path(self.get_ext_fullpath(f"{PACKAGE}._C")).resolve().parent
            shutil.copytree(CSRC / "include", package / "include", dirs_exist_ok=True)
            if package.parent != ROOT:  # For --build.
                shutil.rmtree(package / "csrc", ignore_errors=True)
                shutil.copytree(CSRC, package / "csrc")
            (package / "_built_for.py").write_text(
                f'VERSION = "{self.distribution.get_version()}"\n'
                f'TORCH_VERSION = "{torch_version}"\n'
                f'SOURCES_DIGEST = "{digest_of_sources()}"\n'
            )

    base = f"build/torch-{torch_version}{'-sanitized' * SANITIZE}" if torch_folder else f"{PREBUILT}-packed"
    return {
        "ext_modules": [Extension(f"{PACKAGE}._C", sources=[])],
        "cmdclass": {"build_ext": Build},
        "options": {"build": {"build_base": base}},
    }


def build_options() -> dict[str, Any]:
    if PREBUILT:
        return native_build(None, "")
    if importlib.util.find_spec("torch"):
        import torch

        compiler.require_supported(torch.__version__)
        return native_build(Path(torch.__file__).parent, compiler.release_of(torch.__version__))
    # An sdist, the metadata and the list of build requirements are made without torch; nothing else is.
    if not {"sdist", "egg_info", "dist_info"} & set(sys.argv):
        sys.exit(f"{PACKAGE} compiles against torch: install torch first, or run `pip install .`")
    return {}


# The module relies on the GIL to guard its caches and the lists that it reads in place.
if sysconfig.get_config_var("Py_GIL_DISABLED"):
    sys.exit(f"{PACKAGE} does not support free-threaded CPython: use a build with the GIL")

setup(
    packages=find_packages(include=[PACKAGE, f"{PACKAGE}.*"]),
    package_data={PACKAGE: ["py.typed", "*.pyi", "_reroute/startup/*.py"]},
    include_package_data=False,
    **build_options(),
)
