"""The launcher reaches the interpreters that a program starts, and leaves alone those without torch."""

import os
import subprocess
import sys

import isolated
import pytest

from torch_dlpack_ext._reroute import launch

PROGRAM = """
import multiprocessing, subprocess, sys

def shares():
    import numpy, torch
    source = numpy.frombuffer(bytes(8), "u1")
    print(torch.as_tensor(source).data_ptr() == source.ctypes.data, torch.tensor(source[::-1]).numel())

if __name__ == "__main__":
    child = multiprocessing.get_context("forkserver").Process(target=shares)
    child.start()
    child.join()
    subprocess.run([sys.executable, "-c", "import torch_dlpack_ext as tde; print(tde.is_installed())"])
"""


@pytest.mark.slow
def test_children_install_with_the_launchers_settings(tmp_path):
    (tmp_path / "job.py").write_text(PROGRAM)
    done = isolated.python("-m", "torch_dlpack_ext", "--read-only", "share", tmp_path / "job.py")
    assert done.stdout.splitlines() == ["True 8", "True"], done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("check", [[], ["--check"]])
def test_a_command_on_the_path_is_run_with_its_arguments_and_its_status(check, tmp_path):
    command = tmp_path / "bin" / "train-model"
    command.parent.mkdir()
    (tmp_path / "train-model").mkdir()  # A folder that Python cannot run does not hide the command.
    code = "import sys, torch; torch.tensor([1])\n"
    code += "print(sys.modules['torch_dlpack_ext'].is_installed(), *sys.argv[1:])"
    command.write_text(f"#!{sys.executable}\n{code}\nsys.exit(3)\n")
    command.chmod(0o755)
    arguments = ["-m", "torch_dlpack_ext", *check, "train-model", "--check", "x"]
    done = isolated.python(*arguments, cwd=tmp_path, env={"PATH": str(command.parent)})
    assert (done.returncode, done.stdout) == (3, "True --check x\n"), done.stderr
    assert ("1 calls compared" in done.stderr) == bool(check)


@pytest.mark.slow
def test_a_command_is_found_beside_this_python_or_by_its_path(tmp_path):
    script = tmp_path / "run.sh"
    script.write_text('#!/bin/sh\necho "$1"\n')
    script.chmod(0o755)
    for command, printed in [
        (["python", "-c", "import sys; print(sys.prefix)"], sys.prefix),
        ([script, "a"], "a"),
    ]:
        assert (
            isolated.output("-m", "torch_dlpack_ext", *command, env={"PATH": str(tmp_path)}) == f"{printed}\n"
        )


@pytest.fixture
def child(tmp_path, monkeypatch):
    """Runs code as a launched program's child that has only the modules in `tmp_path`."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    launch.pass_on()
    isolate = "import sys; sys.path[:] = [x for x in sys.path if 'site-packages' not in x]\n"

    def run(code):
        command = [sys.executable, "-c", isolate + code]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout, done.stderr

    return run


@pytest.mark.slow
def test_a_child_without_torch_keeps_its_path_and_its_own_sitecustomize(child, tmp_path):
    assert child("print('torch' in sys.modules, '_reroute' in str(sys.path))") == ("False False\n", "")
    (tmp_path / "sitecustomize.py").write_text("print('mine'); VALUE = 1")
    assert child("import sitecustomize; print(sitecustomize.VALUE)") == ("mine\n1\n", "")


@pytest.mark.slow
def test_another_pythons_torch_works_without_a_usable_package(child, tmp_path):
    (tmp_path / "torch.py").write_text("VALUE = 1")
    code = "import importlib.util; importlib.util.find_spec('torch'); import torch; print(torch.VALUE)"
    assert child(code) == ("1\n", "")
    (tmp_path / "torch_dlpack_ext.py").write_text("raise ImportError('built for another torch')")
    printed, complaint = child(code)
    assert printed == "1\n" and "built for another torch" in complaint
