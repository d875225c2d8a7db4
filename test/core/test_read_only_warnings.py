"""Reading never ends the sharing of a read-only source in silence, and writing never warns."""

import ctypes
import io
import pickle
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from producers import Only, read_only

import torch_dlpack_ext as tde

pytestmark = [
    pytest.mark.skipif(torch.__version__ < "2.13", reason="older torch copies at once"),
    pytest.mark.filterwarnings("error::UserWarning"),
    pytest.mark.usefixtures("warn_always"),
]
WARNING = r'stopped sharing.*\.numpy\(\).*copy=False.*install\(read_only="share"\)'


def live():
    return read_only(np.zeros(4)[:])


REQUESTS = {
    "numpy": lambda t: t[:1].numpy(),
    "asarray": np.asarray,
    "data_ptr": lambda t: t.data_ptr(),
    "save": lambda t: torch.save(t, io.BytesIO()),
    "pickle": pickle.dumps,
    "dlpack": np.from_dlpack,
    "export": lambda t: np.from_dlpack(tde.export(t)),
}
WRITES = {
    "in place": lambda t: t.add_(1),
    "item": lambda t: t.__setitem__(0, 1),
    "mask": lambda t: t.__setitem__(t == 0, 1),
    "out=": lambda t: torch.ones(4, out=t),
    "copy_": lambda t: t.copy_(torch.ones(4)),
    "foreach": lambda t: torch._foreach_add_([t], 1),
    "random": lambda t: t.normal_(),
    "copy_into": lambda t: tde.copy_into(t, [1, 2, 3, 4]),
}
every_mode = pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])


@every_mode
@pytest.mark.parametrize("use", REQUESTS.values(), ids=REQUESTS)
def test_a_pointer_request_warns(use, mode):
    with mode(), pytest.warns(UserWarning, match=WARNING):
        use(tde.as_tensor(live()))


@every_mode
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_is_silent(write, mode):
    source = live()
    with mode():
        tensor = tde.as_tensor(source)
        write(tensor)
        assert tensor.numpy().any() and not source.any()


CAN_CHANGE = {
    "broadcast": lambda: np.broadcast_to(np.zeros(2), (2, 2)),
    "windows": lambda: np.lib.stride_tricks.sliding_window_view(np.zeros(4), 2),
    "memoryview": lambda: memoryview(bytearray(8)).toreadonly(),
    "ndarray over a bytearray": lambda: read_only(np.frombuffer(bytearray(8))),
    "dlpack": lambda: Only(live()),
    "pandas": lambda: pd.Series([1.0, 2.0]),
}
FROZEN = {
    "bytes": lambda: bytes(8),
    "ndarray over bytes": lambda: np.frombuffer(bytes(8))[:],
    "memoryview of bytes": lambda: memoryview(bytes(8)),
    "ndarray that owns its data": lambda: read_only(np.zeros(2)),
    "jax": lambda: jnp.zeros(2),
    "pyarrow": lambda: pa.array([1, 2]),
    "polars": lambda: pl.Series([1, 2]),
}


@pytest.mark.parametrize("make", CAN_CHANGE.values(), ids=CAN_CHANGE)
def test_a_small_source_that_can_change_warns(make):
    with pytest.warns(UserWarning, match=WARNING):
        tde.asarray(make()).numpy()


@pytest.mark.parametrize("make", FROZEN.values(), ids=FROZEN)
def test_a_small_frozen_source_is_copied_in_silence(make):
    tde.asarray(make()).numpy()


def test_a_frozen_source_warns_from_16_mb():
    tde.as_tensor(np.frombuffer(bytes(15_999_992))).numpy()
    with pytest.warns(UserWarning, match="16000000 bytes"):
        tde.as_tensor(np.frombuffer(bytes(16_000_000))).numpy()


@pytest.mark.parametrize("use", REQUESTS.values(), ids=REQUESTS)
def test_as_an_error_in_another_thread_it_leaves_the_tensor_sound(use):
    source = live()
    tensor = tde.as_tensor(source)
    with ThreadPoolExecutor(1) as pool, pytest.raises(UserWarning, match=WARNING):
        pool.submit(use, tensor).result()
    assert (tensor.add_(1).tolist(), source.tolist()) == ([1] * 4, [0] * 4)


def request_as_a_compiled_kernel_does(tensor):
    """Through torch's C interface, with no GIL and no handler for warnings."""
    library = ctypes.CDLL(torch._C.__file__)
    handle = ctypes.c_void_p(tensor._cdata)  # A tensor is one pointer, and a handle points to it.
    assert library.aoti_torch_get_data_ptr(ctypes.byref(handle), ctypes.byref(ctypes.c_void_p())) == 0
    for _ in range(100):  # The warning comes at one of the next bytecodes.
        pass


def test_native_code_warns_through_python():
    with pytest.warns(UserWarning, match=WARNING):
        request_as_a_compiled_kernel_does(tde.as_tensor(live()))


def test_as_an_error_from_native_code_it_is_reported_and_not_raised(monkeypatch):
    reported = []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: reported.append(report.exc_type))
    request_as_a_compiled_kernel_does(tde.as_tensor(live()))
    assert reported == [UserWarning]


def test_it_is_given_once():
    torch.set_warn_always(False)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        for _ in range(3):
            tde.as_tensor(live()).numpy()
    assert len(seen) <= 1
