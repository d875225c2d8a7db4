"""Which module an import picks, and `--build`. A stand-in compiler copies the module under test into place.

.ci/release does the same with the real wheel and the real compiler.
"""

import os
import shutil
import signal
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import isolated
import pytest
import torch
from loaders import eventually

from torch_dlpack_ext import _C
from torch_dlpack_ext._native import cache
from torch_dlpack_ext._native.compiler import build_module, release_of

TORCH = release_of(torch.__version__)
BUILD = ("-m", "torch_dlpack_ext", "--build")
USE = ("-c", "import torch_dlpack_ext as tde; tde.pad([[1]]); print(tde._C.__name__, tde._C.__file__)")

# It waits to link while the file `hold` is there, and fails while `fail` is.
COMPILER = f"""#!/bin/sh
here=$(dirname "$0")
for output; do :; done
[ -e "$here/fail" ] && echo "error: no C++20" >&2 && exit 1
case "$*" in *-shared*) ;; *) exec touch "$output" ;; esac
echo half > "$output"
echo linked >> "$here/links"
while [ -e "$here/hold" ]; do sleep 0.05; done
cp "{_C.__file__}" "$output"
"""


class Installation:
    """A copy of the package, laid out as the wheel is, with no module yet."""

    def __init__(self, folder):
        self.folder, self.package = folder, folder / "torch_dlpack_ext"
        shutil.copytree(isolated.BUILD, self.package, ignore=shutil.ignore_patterns("*.so", "csrc"))
        (self.package / "csrc" / "unit").mkdir(parents=True)
        (self.package / "csrc" / "unit" / "file.cpp").touch()
        self.declare("TORCH_VERSION", "")
        self.ship("2.9.99").write_text("for another torch")
        (folder / "c++").write_text(COMPILER)
        (folder / "c++").chmod(0o755)
        self.env = {"CXX": str(folder / "c++"), "XDG_CACHE_HOME": str(folder / "cache")}

    def declare(self, name, value):
        with (self.package / "_built_for.py").open("a") as file:
            file.write(f"{name} = {value!r}\n")

    def ship(self, version):
        return self.package / f"_C.torch-{version}{EXTENSION_SUFFIXES[0]}"

    def run(self, arguments, **env):
        return isolated.python(*arguments, cwd=self.folder, env=self.env | env)

    def start_build(self):
        options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True}
        return subprocess.Popen(
            [sys.executable, *BUILD], cwd=self.folder, env=os.environ | self.env, **options
        )

    def links(self):
        return (self.folder / "links").read_text().count("linked") if (self.folder / "links").exists() else 0

    def cached(self):
        return sorted(path for path in (self.folder / "cache").rglob("_C*") if path.suffix != ".lock")

    def module_in_use(self):
        done = self.run(USE)
        assert done.returncode == 0, done.stderr
        name, path = done.stdout.split()
        assert name == "torch_dlpack_ext._C"
        return Path(path)

    def import_error(self):
        message = self.run(USE).stderr.splitlines()[-1]
        assert message.startswith("ImportError")
        return message


@pytest.fixture
def installed(tmp_path):
    return Installation(tmp_path.resolve())


@pytest.mark.slow
def test_the_module_for_this_torch_is_picked_and_needs_no_build(installed):
    shutil.copy(_C.__file__, installed.ship(TORCH))
    assert installed.module_in_use() == installed.ship(TORCH)
    assert (installed.run(BUILD).returncode, installed.links(), installed.cached()) == (0, 0, [])


@pytest.mark.slow
def test_an_unknown_torch_is_one_command_away(installed):
    message = installed.import_error()
    assert [
        word for word in ("2.9.99", TORCH, "python -m torch_dlpack_ext --build") if word not in message
    ] == []
    assert not (installed.folder / "cache").exists()  # Nothing compiles at import.

    # A module that is for this release, and yet does not load, is as good as none.
    installed.ship(TORCH).write_text("for another build of torch")
    assert installed.run(BUILD).returncode == 0
    [module] = installed.cached()
    assert installed.module_in_use() == module

    module.parent.chmod(0o777)
    assert f"other users can write to {module.parent}" in installed.import_error()
    assert "other users can write" in installed.run(BUILD).stderr
    module.parent.chmod(0o755)
    installed.declare("SOURCES_DIGEST", "of-other-sources")
    assert "does not load with this build" in installed.import_error()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "words"), [("--help", "usage:"), ("--version", f"no module for torch {TORCH}")]
)
def test_help_and_version_need_no_module(installed, option, words):
    done = installed.run(("-m", "torch_dlpack_ext", option))
    assert done.returncode == 0 and words in done.stdout and "--build" in done.stdout


@pytest.mark.slow
def test_two_builds_at_once_compile_once(installed):
    (installed.folder / "hold").touch()
    with installed.start_build() as first:
        assert eventually(installed.links, 60)
        with installed.start_build() as second:
            said = second.stdout.readline()
            (installed.folder / "hold").unlink()
            assert "waiting for another process" in said
            assert (first.wait(), second.wait()) == (0, 0)
    assert (installed.links(), len(installed.cached())) == (1, 1)


@pytest.mark.slow
def test_an_interrupted_build_leaves_no_module_and_the_next_one_works(installed):
    (installed.folder / "hold").touch()
    for count, (number, status) in enumerate([(signal.SIGINT, 130), (signal.SIGKILL, -9)], 1):
        with installed.start_build() as build:
            assert eventually(lambda: installed.links() == count, 60)  # noqa: B023
            os.killpg(build.pid, number)
            assert build.wait() == status
        assert (installed.cached() == []) == (number == signal.SIGINT)
    assert "--build" in installed.import_error()
    (installed.folder / "hold").unlink()
    assert installed.run(BUILD).returncode == 0
    assert len(installed.cached()) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"CXX": "no-such-c++"}, "there is no compiler 'no-such-c++'"),
        ({}, "the build failed"),
        ({"XDG_CACHE_HOME": os.devnull}, "XDG_CACHE_HOME chooses the cache"),
    ],
)
def test_a_build_that_cannot_work_says_why(installed, env, words):
    (installed.folder / "fail").touch()
    done = installed.run(BUILD, **env)
    assert (done.returncode, installed.cached()) == (1, [])
    assert words in done.stderr and "Traceback" not in done.stderr


def test_only_the_builds_of_one_release_share_a_module():
    assert release_of("2.13.0+cpu") == release_of("2.13.0+cu130") == release_of("2.13.0") == "2.13.0"
    assert release_of("2.17.0a0+git1234") != release_of("2.17.0a0+git5678")


def test_the_cache_is_keyed_by_our_version_torchs_and_pythons(monkeypatch):
    paths = [cache.module_path()]
    for name in ("torch_dlpack_ext._built_for.VERSION", "torch.__version__", "torch.version.git_version"):
        monkeypatch.setattr(name, "other")
        paths.append(cache.module_path())
    assert len(set(paths)) == 4 and "cpython-{}{}".format(*sys.version_info) in paths[0]


@pytest.mark.parametrize(
    ("changed", "mode", "is_trusted"),
    [
        ("above/own/module", 0o755, True),
        ("above/own/module", 0o775, False),
        ("above/own", 0o1777, False),
        ("above", 0o1777, True),
        ("above", 0o757, False),
    ],
)
def test_a_module_is_trusted_only_where_no_other_user_can_replace_it(tmp_path, changed, mode, is_trusted):
    module = tmp_path.resolve() / "above" / "own" / "module"
    module.parent.mkdir(parents=True)
    module.touch()
    for path in (module, *module.parents[:2]):
        path.chmod(0o755)
    (tmp_path / changed).chmod(mode)
    assert (cache.why_untrusted(str(module)) is None) == is_trusted


def test_a_folder_of_another_user_is_not_trusted(tmp_path, monkeypatch):
    if os.geteuid() == 0:
        os.chown(tmp_path, 1, 1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert "belongs to another user" in cache.why_untrusted(str(tmp_path))


def test_sources_compile_without_ninja(monkeypatch, tmp_path):
    monkeypatch.setattr(shutil, "which", lambda _: None)
    source, module = tmp_path / "csrc" / "unit" / "file.cpp", tmp_path / "module.so"
    source.parent.mkdir(parents=True)
    arguments = (tmp_path / "csrc", Path(torch.__file__).parent, tmp_path / "build", module)

    source.write_text("int the_answer = 42;\n")
    build_module(*arguments)
    assert b"the_answer" in module.read_bytes()
    assert not (tmp_path / "build" / "build.ninja").exists()

    source.write_text("not C++\n")
    with pytest.raises(subprocess.CalledProcessError):
        build_module(*arguments)
