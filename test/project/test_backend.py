"""Which torch the build backend chooses. Nothing here compiles or installs."""

import importlib
import runpy
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def backend(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "build_support")
    return importlib.import_module("backend")


@pytest.fixture
def command(backend, tmp_path):
    def make(line, folder="", **variables):
        return backend.uv_target.Command(line.split(), tmp_path / folder, variables)

    return make


def environment(folder, torch=None):
    venv.create(folder, symlinks=True)
    if torch:
        metadata = next(folder.glob("lib/*/site-packages")) / f"torch-{torch}.dist-info" / "METADATA"
        metadata.parent.mkdir()
        metadata.write_text(f"Name: torch\nVersion: {torch}\n")


def lock(folder, *torches, users=("app", "torch-dlpack-ext")):
    packages = [f'name = "{user}"\ndependencies = [\n    {{ name = "torch" }},\n]\n' for user in users]
    for version, marker in torches:
        markers = f'resolution-markers = [\n    "{marker}",\n]\n' if marker else ""
        packages.append(f'name = "torch"\nversion = "{version}"\n{markers}')
    (folder / "uv.lock").write_text("".join(f"[[package]]\n{package}\n" for package in packages))


@pytest.mark.parametrize(
    ("line", "variables", "expected"),
    [
        ("pip install .", {}, ".venv"),
        ("-q pip install .", {"VIRTUAL_ENV": "a", "CONDA_PREFIX": "b"}, "a"),
        ("pip install .", {"CONDA_PREFIX": "b", "CONDA_DEFAULT_ENV": "b"}, "b"),
        ("pip install .", {"CONDA_PREFIX": "b", "CONDA_DEFAULT_ENV": "base"}, ".venv"),
        ("pip install .", {"UV_PYTHON": "b", "VIRTUAL_ENV": "a"}, "b"),
        ("pip install --python b .", {"VIRTUAL_ENV": "a"}, "b"),
        ("pip install --python=b .", {}, "b"),
        ("pip install -pb .", {}, "b"),
        ("pip install -p 3.12 .", {"VIRTUAL_ENV": "a"}, "a"),
        ("pip install --python-version 3.12 .", {}, ".venv"),
        ("pip install -p python3 .", {}, None),
        ("pip install --target a .", {}, None),
        ("add .", {"VIRTUAL_ENV": "a"}, ".venv"),
        ("add --active .", {"VIRTUAL_ENV": "a"}, "a"),
        ("sync", {"UV_PROJECT_ENVIRONMENT": "b"}, "b"),
        ("run --with . python", {}, None),
        ("tool install .", {}, None),
    ],
)
def test_the_target_of_a_uv_command(backend, command, tmp_path, line, variables, expected):
    for name in (".venv", "a", "b"):
        (tmp_path / name).mkdir()
    lock(tmp_path)
    target = backend.uv_target.find_target(command(line, **variables))
    assert (target and target.python) == (expected and tmp_path / expected / "bin" / "python")


def test_uv_pip_builds_against_the_torch_it_finds(backend, command, tmp_path):
    environment(tmp_path / ".venv", "2.11.0+cpu")
    assert backend.choose_for_uv(command("pip install .", "some/subfolder")).torch == "2.11.0"


def test_an_empty_environment_gets_the_newest_torch(backend, command, tmp_path):
    environment(tmp_path / ".venv")
    assert backend.choose_for_uv(command("pip install .")) == backend.NEWEST_TORCH


def test_an_unknown_target_stops_with_the_command_to_run(backend, command):
    for unknown in (None, command("tool install ."), command("pip install .", VIRTUAL_ENV="missing")):
        with pytest.raises(SystemExit, match="uv pip install --no-build-isolation"):
            backend.choose_for_uv(unknown)


def test_a_project_keeps_its_locked_torch(backend, command, tmp_path):
    environment(tmp_path / ".venv", "2.11.0")
    lock(tmp_path, ("2.11.0+cpu", None))
    assert backend.choose_for_uv(command("add .")).torch == "2.11.0"


@pytest.mark.parametrize("installed", [None, "2.10.0"])
def test_a_project_is_built_for_the_torch_it_is_about_to_get(backend, command, tmp_path, installed):
    environment(tmp_path / ".venv", installed)
    lock(tmp_path, ("2.11.0", "python_full_version < '3'"), ("2.12.0", "python_full_version >= '3'"))
    assert backend.choose_for_uv(command("sync")) == "torch==2.12.0"


def test_a_torch_that_the_project_does_not_list_is_not_replaced(backend, command, tmp_path):
    environment(tmp_path / ".venv", "2.10.0")
    lock(tmp_path, ("2.12.0", None), users=["torch-dlpack-ext"])
    with pytest.raises(SystemExit, match=r"uv add torch==2\.10\.0"):
        backend.choose_for_uv(command("add ."))


def test_no_wheel_can_ask_for_another_torch():
    assert '\ndependencies = ["torch"]\n' in (ROOT / "pyproject.toml").read_text(encoding="utf-8")


@pytest.mark.usefixtures("backend")
def test_a_free_threaded_python_is_refused(monkeypatch):
    variable = sysconfig.get_config_var
    monkeypatch.setattr(sysconfig, "get_config_var", lambda name: name == "Py_GIL_DISABLED" or variable(name))
    monkeypatch.setattr(sys, "argv", ["setup.py"])
    with pytest.raises(SystemExit, match="free-threaded"):
        runpy.run_path(str(ROOT / "setup.py"))
