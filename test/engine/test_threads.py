"""The threads that help with large copies, and with long lists of numbers."""

import array
from concurrent.futures import ThreadPoolExecutor

import isolated
import numpy as np
import pytest
import torch
from producers import contents
from torch.utils._python_dispatch import TorchDispatchMode

import torch_dlpack_ext as tde


@pytest.fixture(autouse=True)
def more_threads_than_cores():
    before = torch.get_num_threads()
    torch.set_num_threads(5)
    yield
    torch.set_num_threads(before)


def test_several_callers_share_the_helpers():
    def convert(seed):
        source = np.random.default_rng(seed).integers(0, 256, (301, 1003 + seed), "i4")[::-1]
        return all(np.array_equal(tde.tensor(source).numpy(), source) for _ in range(50))

    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(convert, range(4)))


@pytest.mark.parametrize("place", [0, 1023, 1024, 50_000, 262_143, 262_144, 299_999])
def test_an_odd_item_is_found_anywhere_in_a_long_list(place):
    data = list(range(300_000))
    data[place] = 0.5
    assert contents(tde.tensor(data)) == (data, torch.float32)
    data[-1], data[place] = 2**41, 2**40
    with pytest.raises(RuntimeError, match=rf"data\[{place}\]"):
        tde.tensor(data, dtype=torch.int32)


def test_many_small_buffers_keep_their_order():
    for width in (2, 40):
        values = np.arange(5000 * width).reshape(-1, width).tolist()
        rows = [array.array("i", row) for row in values]
        assert contents(tde.tensor(rows)) == (values, torch.int64)
        assert contents(tde.stack(rows)) == (values, torch.int32)


def test_scalar_tensors_under_a_dispatch_mode_are_one_constant_as_in_torch():
    class Log(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    seen, scalars = [], list(torch.arange(100))
    with Log():
        result = tde.tensor(scalars)
    assert (seen, result.tolist()) == ([torch.ops.aten.lift_fresh.default], list(range(100)))


# The daemon thread frees no tensor, because torch itself aborts if one does during shutdown.
EXIT = """
import threading, numpy as np, torch, torch_dlpack_ext as tde
torch.set_num_threads(3)
source, out = np.ones((1000, 1000)).T, np.empty((1000, 1000))
def convert():
    while True:
        tde.stack(source, out=out)
threading.Thread(target=convert, daemon=True).start()
print(tde.tensor(source).sum().item())
"""


@pytest.mark.slow
def test_the_process_exits_while_helpers_are_at_work():
    assert isolated.output("-c", EXIT, timeout=60).split() == ["1000000.0"]
