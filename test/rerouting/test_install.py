"""install(), uninstall(), `python -m torch_dlpack_ext`, and the version check at import."""

import ctypes
import shutil
from concurrent.futures import ThreadPoolExecutor

import isolated
import ml_dtypes
import numpy as np
import pytest
import torch
from torch import as_tensor, asarray, from_dlpack, from_numpy, tensor
from torch.overrides import TorchFunctionMode

import torch_dlpack_ext as tde

TORCH_VERSION = torch.__version__.partition("+")[0]
EARLY_ALIASES = {
    "tensor": tensor,
    "as_tensor": as_tensor,
    "asarray": asarray,
    "from_dlpack": from_dlpack,
    "from_numpy": from_numpy,
}
# Each holds [1, 0], and torch's own function refuses it or gets it wrong.
NEEDS_US = {
    "tensor": lambda: np.arange(2)[::-1],
    "as_tensor": lambda: np.array([1, 0], ">f4"),
    "asarray": lambda: np.arange(2)[::-1],
    "from_dlpack": lambda: torch.complex(torch.zeros(2), -torch.eye(2)[0]).conj().imag,
    "from_numpy": lambda: np.array([1, 0], ml_dtypes.bfloat16),
}
every_function = pytest.mark.parametrize("name", NEEDS_US)


def is_ours(name, function=None):
    try:
        return (function or getattr(torch, name))(NEEDS_US[name]()).tolist() == [1, 0]
    except (TypeError, ValueError, BufferError):
        return False


@pytest.fixture(autouse=True)
def uninstall_afterwards():
    yield
    tde.uninstall()


@every_function
def test_install_routes_and_uninstall_restores(name):
    assert not is_ours(name)
    for _ in range(2):
        assert tde.install() is None
        assert is_ours(name)
        assert tde.uninstall() is None
        assert not is_ours(name)


@every_function
def test_both_are_idempotent(name):
    tde.uninstall()
    tde.install()
    tde.install()
    assert is_ours(name)
    tde.uninstall()
    assert not is_ours(name)
    assert getattr(torch, name)(np.arange(2)).tolist() == [0, 1]


@every_function
def test_identity_is_kept_and_earlier_aliases_follow(name):
    tde.install()
    assert getattr(torch, name) is EARLY_ALIASES[name]
    assert is_ours(name, EARLY_ALIASES[name])


@every_function
def test_threads_started_earlier_follow(name):
    with ThreadPoolExecutor(1) as pool:
        assert not pool.submit(is_ours, name).result()
        tde.install()
        assert pool.submit(is_ours, name).result()


def test_call_sites_that_cpython_has_specialised_follow():
    def hot(first, second):
        for _ in range(2000):
            results = from_numpy(first), tensor(second), as_tensor(second), asarray(second)
        return [result.tolist() for result in results]

    plain = np.array([1, 0])
    hot(plain, plain)
    tde.install()
    assert hot(NEEDS_US["from_numpy"](), NEEDS_US["tensor"]()) == [[1, 0]] * 4
    tde.uninstall()
    with pytest.raises(TypeError):
        hot(NEEDS_US["from_numpy"](), plain)


@pytest.mark.parametrize(
    "call",
    [
        pytest.param(lambda a: torch.tensor(*[a]), id="star"),
        pytest.param(lambda a: torch.tensor(data=a), id="keyword"),
        pytest.param(lambda a: torch.tensor(a, **{"dtype": torch.int8}), id="double star"),
        pytest.param(lambda a: next(map(torch.asarray, [a])), id="from C"),
    ],
)
def test_every_way_of_calling_is_routed(call):
    tde.install()
    assert call(np.arange(2)[::-1]).tolist() == [1, 0]


@pytest.mark.parametrize("name", ["tensor", "as_tensor", "asarray"])
def test_default_device_and_modes_still_apply(name):
    seen = []

    class Log(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    tde.install()
    function = getattr(torch, name)
    with torch.device("meta"):
        assert function([1]).is_meta
        assert function(NEEDS_US[name]()).is_meta
    with Log():
        result = function(NEEDS_US[name]())
    assert result.tolist() == [1, 0]
    assert seen.count(function) == 1


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: torch.tensor(), TypeError),
        (lambda: torch.tensor([1], colour="red"), TypeError),
        (lambda: torch.tensor([[1], [2, 3]]), ValueError),
        (lambda: torch.from_numpy([1]), TypeError),
    ],
)
def test_wrong_calls_stay_errors(call, error):
    tde.install()
    with pytest.raises(error):
        call()


def test_what_is_handed_back_to_torch_does_not_recurse():
    tde.install()
    sparse = torch.eye(2).to_sparse()
    assert torch.as_tensor(sparse, dtype=torch.float64).to_dense().tolist() == [[1, 0], [0, 1]]


@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
def test_torchscript_still_knows_the_builtins():
    def shift(x):
        return x + torch.tensor([1.0, 2.0])

    tde.install()
    assert torch.jit._script.script(shift)(torch.ones(2)).tolist() == [2, 3]


def test_install_changes_nothing_if_another_extension_holds_a_call_slot():
    # `vectorcall` is the last field of a builtin function. Nothing calls asarray while it is set.
    end = id(torch.asarray) + type(torch.asarray).__basicsize__
    slot = ctypes.c_void_p.from_address(end - ctypes.sizeof(ctypes.c_void_p))
    assert slot.value is None
    slot.value = ctypes.cast(ctypes.pythonapi.PyObject_Call, ctypes.c_void_p).value
    try:
        with pytest.raises(RuntimeError):
            tde.install()
    finally:
        slot.value = None
    assert not any(map(is_ours, NEEDS_US))


def test_install_changes_nothing_if_from_dlpack_has_another_signature(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        patch.setattr(from_dlpack, "__kwdefaults__", {"stream": None})
        tde.install()
    assert not any(map(is_ours, NEEDS_US))


REPORT = """
import sys, numpy, torch
print(__name__, sys.modules["__main__"].__dict__ is globals(), sys.argv, sys.path[0], __file__, sep="|")
print(torch.tensor(numpy.arange(2)[::-1]).tolist())
sys.exit(7)
"""


@pytest.mark.slow
@pytest.mark.parametrize("form", ["script", "module"])
def test_launcher_runs_a_program_as_python_would(form, tmp_path):
    folder = tmp_path.resolve()
    (folder / "jobs").mkdir()
    program = folder / "jobs" / "report.py"
    program.write_text(REPORT)
    target, first_path = ([program], program.parent) if form == "script" else (["-m", "jobs.report"], folder)
    arguments = ["--help", "-m", "two words"]
    done = isolated.python("-m", "torch_dlpack_ext", *target, *arguments, cwd=folder)
    assert done.stdout.splitlines() == [
        f"__main__|True|{[str(program), *arguments]}|{first_path}|{program}",
        "[1, 0]",
    ], done.stderr
    assert done.returncode == 7


@pytest.mark.slow
def test_launcher_reports_an_uncaught_exception(tmp_path):
    (tmp_path / "fails.py").write_text("raise KeyError('lost')")
    done = isolated.python("-m", "torch_dlpack_ext", "fails.py", cwd=tmp_path)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, "KeyError: 'lost'")


@pytest.mark.slow
def test_launcher_reports_a_missing_script():
    done = isolated.python("-m", "torch_dlpack_ext", "missing.py")
    assert done.returncode == 2
    assert "missing.py" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "words"),
    [("--help", ["usage", "-m MODULE", "--version"]), ("--version", [TORCH_VERSION, tde.__version__])],
)
def test_launcher_describes_itself(option, words):
    printed = isolated.output("-m", "torch_dlpack_ext", option)
    assert [word for word in words if word not in printed] == []


@pytest.mark.slow
def test_another_torch_is_reported_before_the_extension_loads(tmp_path):
    package = tmp_path / "torch_dlpack_ext"
    shutil.copytree(isolated.BUILD, package, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    with (package / "_built_for.py").open("a") as file:
        file.write("TORCH_VERSION = '2.9.99'\n")
    done = isolated.python("-c", "import torch_dlpack_ext", cwd=tmp_path)
    message = done.stderr.splitlines()[-1]
    assert message.startswith("ImportError")
    assert [word for word in ["2.9.99", TORCH_VERSION, "pip install"] if word not in message] == []
