"""Each test here runs on the simulator and on a GPU, unless it is marked `simulated` or `gpu`.

The simulator changes the whole process, so its tests run only under `--simulator`, and those on a GPU only
without. test_on_simulator.py starts the former from an ordinary run.
"""

import os

import backends
import pytest
import simulator
import torch

# JAX would otherwise take most of the device's memory for itself.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Loading a kernel at its first use waits for the whole device, which would hide a missing wait.
os.environ.setdefault("CUDA_MODULE_LOADING", "EAGER")


@pytest.hookimpl(tryfirst=True)  # Before `-m` reads the markers.
def pytest_collection_modifyitems(config, items):
    simulates = config.getoption("simulator")
    kept, dropped = [], []
    for item in items:
        if "backend" not in item.fixturenames:
            is_kept = not simulates
        else:
            is_kept = not item.get_closest_marker("gpu" if simulates else "simulated")
            if not simulates:
                item.add_marker("gpu")
        (kept if is_kept else dropped).append(item)
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept


@pytest.fixture(scope="session")
def backend_class(request):
    if request.config.getoption("simulator"):
        simulator.load()
        return backends.Simulator
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return backends.Cuda


@pytest.fixture
def backend(backend_class):
    backend = backend_class()
    yield backend
    backend.drain()
    backends.call_the_package()


@pytest.fixture
def two_devices(backend):
    if backend.module.device_count() < 2:
        pytest.skip("needs two GPUs")
