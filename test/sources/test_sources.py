"""One table of sources from real libraries, run through every constructor, alone and nested."""

import array
import ctypes
import io
import mmap
import types

import dask.array as da
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import torch
import xarray as xr
from libraries import library
from PIL import Image
from producers import HasArray, HasInterface, Legacy, Only, address_of, contents, skewed

import torch_dlpack_ext as tde

ROW = [1, 2, 3]
GRID = [[1, 2, 3], [4, 5, 6]]
pytestmark = [pytest.mark.filterwarnings("error::UserWarning"), pytest.mark.usefixtures("warn_always")]


def grid(dtype):
    return np.array(GRID, dtype)


def object_array(items):
    result = np.empty(len(items), object)
    for index, item in enumerate(items):
        result[index] = item
    return result


def hdf5_dataset():
    file = library("h5py").File(io.BytesIO(), "w")
    return file.create_dataset("grid", data=grid("i2"))


def typed_map():
    memory = mmap.mmap(-1, 24)
    memory.write(grid("i4").tobytes())
    return memoryview(memory).cast("i", (2, 3))


def source(make, values, dtype, inferred=None):
    """`inferred` is what `tensor` and `as_tensor` give where torch reads the source as Python scalars."""
    return make, values, dtype, inferred or dtype


SOURCES = {
    "ndarray": source(lambda: grid("f4"), GRID, torch.float32),
    "ndarray, reversed": source(lambda: np.array([3, 2, 1])[::-1], ROW, torch.int64),
    "ndarray, big-endian": source(lambda: grid(">f4"), GRID, torch.float32),
    "ndarray, big-endian complex": source(lambda: np.array([1 + 2j, 3], ">c8"), [1 + 2j, 3], torch.complex64),
    "ndarray, packed field": source(
        lambda: np.array([(0, v) for v in ROW], "u1,f8")["f1"], ROW, torch.float64
    ),
    "ndarray, unaligned": source(lambda: skewed("i4", 1), ROW, torch.int32),
    "ndarray, bfloat16": source(lambda: grid(ml_dtypes.bfloat16), GRID, torch.bfloat16),
    "ndarray, float8_e4m3fn": source(lambda: grid(ml_dtypes.float8_e4m3fn), GRID, torch.float8_e4m3fn),
    "ndarray, float8_e5m2": source(lambda: grid(ml_dtypes.float8_e5m2), GRID, torch.float8_e5m2),
    "ndarray, objects": source(lambda: grid(object), GRID, torch.int64),
    "ndarray, object rows": source(lambda: object_array(list(grid("f2"))), GRID, torch.float16),
    "ndarray, object lists": source(lambda: object_array(GRID), GRID, torch.int64),
    "ndarray, masked": source(lambda: np.ma.array(ROW, mask=False), ROW, torch.int64),
    "dlpack": source(lambda: Only(grid("i1")), GRID, torch.int8),
    "dlpack, legacy": source(lambda: Legacy(grid("u2")), GRID, torch.uint16),
    "jax": source(lambda: jnp.asarray(grid("i4")), GRID, torch.int32),
    "array.array, int": source(lambda: array.array("i", ROW), ROW, torch.int32, torch.int64),
    "array.array, byte": source(lambda: array.array("B", ROW), ROW, torch.uint8, torch.int64),
    "array.array, double": source(lambda: array.array("d", ROW), ROW, torch.float64, torch.float32),
    "memoryview, 1-D": source(lambda: memoryview(np.array(ROW, "i2")), ROW, torch.int16, torch.int64),
    "memoryview, 2-D": source(lambda: memoryview(grid("f8")), GRID, torch.float64),
    "memoryview, strided": source(lambda: memoryview(np.asfortranarray(grid("i2"))), GRID, torch.int16),
    "memoryview, reversed": source(lambda: memoryview(array.array("q", [3, 2, 1]))[::-1], ROW, torch.int64),
    "memoryview, big-endian": source(lambda: memoryview(grid(">i4")), GRID, torch.int32),
    "memoryview, complex": source(lambda: memoryview(grid("c8")), GRID, torch.complex64),
    "mmap": source(typed_map, GRID, torch.int32),
    "ctypes, 1-D": source(lambda: (ctypes.c_int16 * 3)(*ROW), ROW, torch.int16, torch.int64),
    "ctypes, 2-D": source(lambda: (ctypes.c_float * 3 * 2)(*map(tuple, GRID)), GRID, torch.float32),
    "ctypes, big-endian": source(lambda: (ctypes.c_int64.__ctype_be__ * 3)(*ROW), ROW, torch.int64),
    "interface": source(lambda: HasInterface(grid("u4")), GRID, torch.uint32),
    "interface, strided": source(lambda: HasInterface(np.array([3, 2, 1], ">i2")[::-1]), ROW, torch.int16),
    "interface, data in a buffer": source(
        lambda: HasInterface(np.empty(3, "u1"), data=bytes([9, *ROW]), offset=1), ROW, torch.uint8
    ),
    "PIL": source(lambda: Image.new("RGB", (2, 1), (1, 2, 3)), [[ROW, ROW]], torch.uint8),
    "__array__": source(lambda: HasArray(grid("f2")), GRID, torch.float16),
    "__array__, bfloat16": source(lambda: HasArray(grid(ml_dtypes.bfloat16)), GRID, torch.bfloat16),
    "pandas Series": source(lambda: pd.Series(ROW, dtype="float64"), ROW, torch.float64),
    "pandas Series, sliced": source(lambda: pd.Series([0, *ROW])[1:], ROW, torch.int64),
    "pandas Series, string index": source(lambda: pd.Series(ROW, list("abc"), "int16"), ROW, torch.int16),
    "pandas Series, nullable": source(lambda: pd.Series(ROW, dtype="Int32"), ROW, torch.int32),
    "pandas Series of rows": source(lambda: pd.Series(list(grid("f4"))), GRID, torch.float32),
    "pandas DataFrame": source(lambda: pd.DataFrame(grid("f4"), index=[7, 8]), GRID, torch.float32),
    "pandas DataFrame, mixed": source(
        lambda: pd.DataFrame({"a": [1, 2], "b": [0.5, 1.5]}), [[1, 0.5], [2, 1.5]], torch.float64
    ),
    "pandas DataFrame, nullable": source(lambda: pd.DataFrame(GRID, dtype="Int64"), GRID, torch.int64),
    "pandas DataFrame, bool and double": source(
        lambda: pd.DataFrame({"a": [True, False], "b": [0.1, 16777217.0]}),
        [[1, 0.1], [0, 16777217]],
        torch.float64,
    ),
    "h5py": source(hdf5_dataset, GRID, torch.int16),
    "zarr": source(lambda: library("zarr").array(grid("i2"), chunks=(1, 2)), GRID, torch.int16),
    "xarray": source(lambda: xr.DataArray(grid("f4")), GRID, torch.float32),
    "dask": source(lambda: da.from_array(grid("i4"), chunks=2), GRID, torch.int32),
    "pyarrow array": source(lambda: pa.array(ROW, pa.int8()), ROW, torch.int8),
    "pyarrow chunks": source(lambda: pa.chunked_array([[1], [2, 3]], pa.float32()), ROW, torch.float32),
    "pyarrow lists": source(lambda: pa.array(GRID, pa.list_(pa.float32(), 3)), GRID, torch.float32),
    "pyarrow table": source(lambda: pa.table({"a": [1, 4], "b": [2, 5], "c": [3, 6]}), GRID, torch.int64),
    "polars Series, int": source(lambda: pl.Series(ROW, dtype=pl.Int16), ROW, torch.int16, torch.int64),
    "polars Series, double": source(lambda: pl.Series([1.0, 2, 3]), ROW, torch.float64, torch.float32),
    "polars DataFrame": source(lambda: pl.DataFrame(grid("f8"), orient="row"), GRID, torch.float64),
}


@pytest.mark.parametrize(("make", "values", "dtype", "inferred"), SOURCES.values(), ids=SOURCES)
class TestEverySource:
    def test_alone(self, make, values, dtype, inferred):
        assert contents(tde.tensor(make())) == (values, inferred)
        assert contents(tde.as_tensor(make())) == (values, inferred)
        assert contents(tde.asarray(make())) == (values, dtype)
        assert contents(torch.ops.torch_dlpack_ext.asarray(make())) == (values, dtype)

    def test_with_a_dtype(self, make, values, dtype, inferred):
        for convert in [tde.tensor, tde.as_tensor, tde.asarray]:
            assert contents(convert(make(), dtype=torch.complex128)) == (values, torch.complex128)

    def test_nested(self, make, values, dtype, inferred):
        for convert in [tde.tensor, tde.as_tensor]:
            assert contents(convert([make(), make()])) == ([values, values], inferred)
        assert tde.asarray([(make(),), (make(),)]).tolist() == [[values], [values]]
        assert tde.tensor([make(), values], dtype=torch.complex128).tolist() == [values, values]

    def test_a_copy_is_independent(self, make, values, dtype, inferred):
        data = make()
        tde.tensor(data).zero_()
        tde.asarray(data, copy=True).zero_()
        assert tde.asarray(data).tolist() == values

    def test_describe_agrees(self, make, values, dtype, inferred):
        description, result = tde.describe(make()), tde.as_tensor(make())
        assert (tuple(description.shape), description.device) == (result.shape, result.device)
        assert description.dtype == result.dtype
        assert description.shares_memory == (description.copy_reason is None)


SEQUENCES = {
    "array.array": lambda: array.array("i", ROW),
    "bytearray": lambda: bytearray(ROW),
    "memoryview": lambda: memoryview(np.array(ROW, "f8")),
    "ctypes": lambda: (ctypes.c_int64 * 3)(*ROW),
    "pandas": lambda: pd.Series(ROW, dtype="float32"),
    "polars": lambda: pl.Series(ROW),
}


@pytest.mark.parametrize("make", SEQUENCES.values(), ids=SEQUENCES)
def test_what_torch_reads_as_a_sequence_is_copied_as_in_torch(make):
    data = make()
    result = tde.as_tensor(data)
    assert contents(result) == contents(torch.as_tensor(data))
    assert address_of(result) != np.asarray(data).ctypes.data


@pytest.mark.parametrize("data", [array.array("i"), bytearray(), pl.Series([], dtype=pl.Int8)], ids=type)
def test_an_empty_sequence_has_the_default_dtype(data):
    assert contents(tde.tensor(data)) == ([], torch.float32)


@pytest.mark.parametrize(
    "data", [array.array("i", [1, 300]), pl.Series([1, 300]), pd.Series([1, 300])], ids=type
)
def test_a_sequence_that_overflows_the_dtype_is_refused_as_in_torch(data):
    with pytest.raises(RuntimeError, match="overflow"):
        tde.tensor(data, dtype=torch.uint8)


@pytest.mark.parametrize(
    "name",
    [
        "array.array, int",
        "memoryview, 1-D",
        "memoryview, strided",
        "mmap",
        "ctypes, 2-D",
        "interface",
        "__array__",
        "ndarray, bfloat16",
        "xarray",
    ],
)
def test_asarray_shares_writable_memory(name):
    data = SOURCES[name][0]()
    tde.asarray(data, copy=False).zero_()
    assert not tde.tensor(data).any()


def test_a_shared_buffer_stays_locked_while_the_tensor_lives():
    data = array.array("i", ROW)
    result = tde.asarray(data)
    with pytest.raises(BufferError):
        data.append(4)
    del result
    data.append(4)


@pytest.mark.parametrize(
    "name",
    ["bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"],
)
def test_from_numpy_shares_ml_dtypes(name):
    data = np.array([1, 2, 4], "f4").astype(getattr(ml_dtypes, name))
    result = tde.from_numpy(data)
    assert (contents(result), result.data_ptr()) == (([1, 2, 4], getattr(torch, name)), data.ctypes.data)


@pytest.mark.parametrize("code", "bBhHiIlLqQfd")
def test_every_array_typecode(code):
    data = array.array(code, ROW)
    assert contents(tde.asarray(data)) == contents(torch.from_numpy(np.array(data, np.dtype(code).name)))


@pytest.mark.parametrize("mode", Image.MODES)
def test_every_image_mode_matches_numpy(mode):
    image = Image.frombytes(mode, (3, 2), bytes(range(160, 220)) if mode == "1" else bytes(range(1, 60)))
    expected = np.asarray(image)
    native = torch.from_numpy(
        (expected.view("u1") != 0) if mode == "1" else expected.astype(expected.dtype.name)
    )
    assert contents(tde.as_tensor(image)) == contents(native)
    assert tde.tensor([image, image]).tolist() == [native.tolist()] * 2
    if mode == "1":  # PIL spells True as 255.
        assert tde.as_tensor(image).view(torch.uint8).max() == 1


def test_pandas_nan_is_a_value():
    assert tde.tensor(pd.Series([1.0, None], index=[5, 6])).isnan().tolist() == [False, True]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.Series([1, None, None], dtype="Int64"), r"\b2 null"),
        (pd.Series([1.5, None], dtype="Float64"), r"\b1 null"),
        (pd.Series([True, None], dtype="boolean"), r"\b1 null"),
        (pd.Series([1, None], dtype="int64[pyarrow]"), r"\b1 null"),
        (pd.Series([[1, None]], dtype=pd.ArrowDtype(pa.list_(pa.int64()))), r"\b1 null"),
        (pd.DataFrame({"a": [1, 2], "price": pd.array([1, None], "Int64")}), r"(?=.*price).*\b1 null"),
    ],
)
def test_pandas_na_is_counted(data, message):
    for convert in [tde.tensor, tde.asarray, lambda d: tde.tensor([d])]:
        with pytest.raises(ValueError, match=message):
            convert(data)


def test_a_lazy_array_is_computed_once():
    computed = []

    def load(block):
        computed.append(block)
        return block

    lazy = da.from_array(grid("i4"), chunks=-1).map_blocks(load, meta=np.empty((0, 0), "i4"))
    assert tde.tensor([lazy]).tolist() == [GRID]
    assert len(computed) == 1


UNSUPPORTED = {
    "strings": (np.array(["a"]), TypeError, "<U1"),
    "dates": (np.array(["2020-01-01"], "M8[D]"), TypeError, "datetime64"),
    "durations": (np.array([1], "m8[s]"), TypeError, "timedelta64"),
    "long double": (np.ones(2, np.longdouble), TypeError, "longdouble"),
    "records": (np.zeros(2, "i4,f4"), TypeError, "void"),
    "int4": (np.zeros(2, ml_dtypes.int4), TypeError, "int4"),
    "float8 that torch lacks": (np.zeros(2, ml_dtypes.float8_e3m4), TypeError, "float8_e3m4"),
    "objects that are strings": (np.array([1, "a"], object), TypeError, "'str'"),
    "ragged objects": (object_array([[1], [2, 3]]), ValueError, r"\[1\]"),
    "pandas strings": (pd.Series(["a"]), ValueError, "'str'"),
    "pandas dates": (pd.Series(pd.to_datetime(["2020-01-01"])), TypeError, "datetime64"),
    "sparse matrix": (scipy.sparse.csr_matrix(np.eye(2)), TypeError, "csr_matrix.*toarray"),
    "sparse array": (scipy.sparse.coo_array(np.eye(2)), TypeError, "coo_array.*toarray"),
}


@pytest.mark.parametrize(("data", "error", "naming"), UNSUPPORTED.values(), ids=UNSUPPORTED)
def test_what_is_not_numbers_is_named(data, error, naming):
    for convert in [tde.tensor, tde.asarray, lambda d: tde.tensor([d])]:
        with pytest.raises(error, match=naming):
            convert(data)


MALFORMED_INTERFACES = {
    "shape that is None": ({"shape": None}, "shape"),
    "shape of floats": ({"shape": (1.5,)}, "shape"),
    "negative extent": ({"shape": (-1,)}, "shape"),
    "overflowing shape": ({"shape": (2**62, 2**62)}, "shape"),
    "extent beyond int64": ({"shape": (2**70,)}, "shape"),
    "too many dimensions": ({"shape": (1,) * 129}, "ndim"),
    "strides of another length": ({"strides": (4, 4)}, "strides"),
    "no strides for a dimension": ({"strides": ()}, "strides"),
    "overflowing strides": ({"strides": (2**62,)}, "strides"),
    "typestr that is no string": ({"typestr": 4}, "typestr"),
    "empty typestr": ({"typestr": ""}, "typestr"),
    "unknown typestr": ({"typestr": "<f3"}, "f3"),
    "NULL data": ({"data": (0, False)}, "data"),
    "empty data": ({"data": ()}, "data"),
    "data that is no address": ({"data": ("here", False)}, "data"),
    "short buffer": ({"data": bytes(8)}, "8 bytes, too few"),
    "offset past the buffer": ({"data": bytes(12), "offset": 4}, "12 bytes, too few"),
    "negative offset": ({"data": bytes(12), "offset": -4}, "'offset'"),
    "strides before the buffer": ({"data": bytes(12), "strides": (-4,)}, "too few.*strides"),
}


@pytest.mark.parametrize(("changes", "field"), MALFORMED_INTERFACES.values(), ids=MALFORMED_INTERFACES)
def test_malformed_interface_is_named(changes, field):
    with pytest.raises(TypeError if changes == {"typestr": "<f3"} else ValueError, match=field):
        tde.tensor(HasInterface(np.ones(3, "f4"), **changes))


@pytest.mark.parametrize("key", ["shape", "typestr", "data"])
def test_interface_with_a_missing_key_is_refused(key):
    data = HasInterface(np.ones(3))
    del data.interface[key]
    with pytest.raises(ValueError, match=f"'{key}'"):
        tde.tensor(data)


def test_an_interface_on_the_instance_is_found():
    data = grid("i2")
    assert tde.tensor(types.SimpleNamespace(__array_interface__=data.__array_interface__)).tolist() == GRID


@pytest.mark.parametrize("result", [None, "text"])
def test_array_method_must_give_an_array(result):
    with pytest.raises(TypeError, match="__array__"):
        tde.tensor(HasArray(result))


def test_protocols_are_tried_in_order():
    # Their ends agree with the items, or else the items would be read.
    arrays = [np.array([9, rank, 9]) for rank in range(4)]
    offers = [
        {"__dlpack__": lambda self, **k: arrays[0].__dlpack__(**k), "__dlpack_device__": lambda self: (1, 0)},
        {"__array_interface__": arrays[1].__array_interface__},
        {"__arrow_c_array__": lambda self, requested_schema=None: pa.array(arrays[2]).__arrow_c_array__()},
        {"__array__": lambda self, dtype=None, copy=None: arrays[3]},
        {"__len__": lambda self: 3, "__getitem__": lambda self, index: [9, 4, 9][index]},
    ]
    for rank in range(len(offers)):
        offered = {name: value for offer in offers[rank:] for name, value in offer.items()}
        assert tde.asarray(type("Source", (), offered)()).tolist() == [9, rank, 9]


@pytest.mark.parametrize(
    "typestr", ["f4", "=f4", "f", "float32", "B", "uint8", "<i8", "q", "?", "bool", "complex64", "e"]
)
def test_a_typestr_is_read_as_numpy_reads_it(typestr):
    data = np.ones(2, typestr)
    assert contents(tde.tensor(HasInterface(data, typestr=typestr))) == contents(torch.from_numpy(data))
