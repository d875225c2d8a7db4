"""What .ci/gpu relies on, as far as it can run with no GPU."""

import importlib
from pathlib import Path

import isolated
import pytest
import torch

ROOT = Path(__file__).resolve().parents[2]


def test_benchmark_contenders_agree_and_are_held_against_the_link(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    gpu, device = importlib.import_module("gpu"), torch.device("cpu")
    monkeypatch.setattr(gpu, "median_seconds", lambda calls, *_: [0.004, 0.005, *[0.008] * (len(calls) - 2)])
    rows = [gpu.measure(transfer, device, gpu.QUICK)[-4:] for transfer in gpu.transfers(device, 1000)]
    assert rows == [["2.00 ms, 50%", "1.25 ms, 80%", "1.60x", "no"]] * 5


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
def test_benchmark_epochs_agree_and_prefetch_is_held_against_the_pinning_loader(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    gpu = importlib.import_module("gpu")
    monkeypatch.setattr(gpu, "BATCHES_IN_AN_EPOCH", 2)
    monkeypatch.setattr(gpu, "median_seconds", lambda *_: [0.004, 0.005])
    assert gpu.measure_epochs(torch.device("cpu"), 1000, gpu.QUICK) == ["1 MB", "5.0 ms", "4.0 ms", "1.25x"]


@pytest.mark.slow
def test_a_test_that_hangs_ends_the_run_and_is_named(tmp_path):
    (tmp_path / "conftest.py").write_text((ROOT / "test" / "conftest.py").read_text())
    (tmp_path / "test_it.py").write_text("import time\ndef test_that_hangs(): time.sleep(60)")
    options = {"cwd": tmp_path, "env": {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}}
    done = isolated.python("-m", "pytest", "--seconds-per-test", "0.5", **options)
    assert done.returncode == 1 and "in test_that_hangs" in done.stderr
