"""np.asarray reads an export, and torch's read-only wrapper keeps its flag through one."""

import gc
import sys

import ml_dtypes
import numpy as np
import pytest
import torch
from producers import read_only

import torch_dlpack_ext as tde

LAYOUTS = {
    "dense": lambda t: t,
    "transposed": lambda t: t.T,
    "stepped": lambda t: t[1:, ::2],
    "expanded": lambda t: t[0].expand(2, 3),
    "scalar": lambda t: t[1, 1],
    "empty": lambda t: t[:0].clone(),
}
TYPES = [np.bool_, np.uint8, np.int64, np.uint32, np.float16, np.float64, np.complex64]
ML_TYPES = [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("kind", TYPES + ML_TYPES)
def test_values_shape_and_dtype(kind, layout):
    tensor = layout(torch.arange(6).reshape(2, 3).to(getattr(torch, np.dtype(kind).name)))
    exported = tde.export(tensor)
    array = np.asarray(exported)
    assert (exported.shape, exported.dtype) == (tuple(tensor.shape), tensor.dtype)
    assert (array.shape, array.dtype, array.tolist()) == (exported.shape, kind, tensor.tolist())
    assert array.size == 0 or array.ctypes.data == tensor.data_ptr()


def test_it_has_the_dtype_and_order_asked_of_export():
    exported = tde.export(torch.ones(2, 3), dtype=torch.int16, dim_order=(1, 0))
    assert (exported.dtype, np.asarray(exported).strides) == (torch.int16, (2, 4))


def test_the_array_keeps_the_memory_alive():
    array = np.asarray(tde.export(torch.arange(100_000)))
    gc.collect()
    assert array[-1] == 99_999


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_read_only_cannot_be_undone(dtype):
    exported = tde.export(torch.ones(2, dtype=dtype), read_only=True)
    with pytest.raises(ValueError, match="WRITEABLE"):
        np.asarray(exported).flags.writeable = True
    assert np.array(exported).flags.writeable


@pytest.mark.parametrize(
    ("keywords", "shares"),
    [
        ({}, True),
        ({"copy": False, "dtype": "f4"}, True),
        ({"copy": True}, False),
        ({"copy": True, "dtype": "f4"}, False),
        ({"dtype": "i8"}, False),
    ],
)
def test_numpys_keywords(keywords, shares):
    tensor = torch.ones(2)
    array = tde.export(tensor).__array__(**keywords)
    assert array.dtype == keywords.get("dtype", "f4")
    array[0] = 5
    assert tensor.tolist() == [5 if shares else 1, 1]


def test_another_dtype_needs_a_copy():
    with pytest.raises(ValueError, match="without a copy"):
        tde.export(torch.ones(2)).__array__("f8", copy=False)


def test_a_write_never_reaches_a_read_only_source():
    source = read_only(np.ones(2))
    np.asarray(tde.export(tde.as_tensor(source)))[0] = 5
    assert source.tolist() == [1, 1]


def test_types_that_numpy_cannot_hold(monkeypatch):
    with pytest.raises(TypeError, match="neither NumPy nor ml_dtypes"):
        np.asarray(tde.export(torch.empty(2, dtype=torch.float4_e2m1fn_x2)))
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(TypeError, match="install ml_dtypes"):
        np.asarray(tde.export(torch.ones(2, dtype=torch.bfloat16)))


@pytest.mark.skipif(not hasattr(torch.utils.dlpack, "ReadOnlyTensorWrapper"), reason="older torch has none")
@pytest.mark.parametrize("keywords", [{}, {"dtype": torch.int8}, {"copy": True}])
@pytest.mark.parametrize("consume", [np.from_dlpack, np.asarray])
def test_torchs_read_only_wrapper_keeps_its_flag(consume, keywords):
    array = consume(tde.export(torch.utils.dlpack.ReadOnlyTensorWrapper(torch.ones(2)), **keywords))
    assert (array.tolist(), array.flags.writeable) == ([1, 1], False)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_device_memory_is_copied_to_the_host():
    exported = tde.export(torch.arange(6, device="cuda").reshape(2, 3).T, read_only=True)
    assert np.asarray(exported).tolist() == [[0, 3], [1, 4], [2, 5]]
    with pytest.raises(ValueError, match="without a copy"):
        exported.__array__(copy=False)
