"""The DLPack consumer: both ABIs, every layout and dtype, ownership and bad descriptors."""

import gc
import threading
import weakref

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from producers import (
    BFLOAT,
    BOOL,
    COMPLEX,
    CUDA_HOST,
    FLOAT,
    FLOAT4,
    INT,
    IS_COPIED,
    OPAQUE,
    PADDED,
    ROCM_HOST,
    UINT,
    ExchangeProducer,
    Legacy,
    NeverIterate,
    Only,
    Producer,
    capsule_name,
    contents,
)

import torch_dlpack_ext as tde

VALUES = [0, 1, 2, 3, 4, 5]
CONSTRUCTORS = [tde.tensor, tde.as_tensor, tde.asarray, tde.from_dlpack]
PRODUCERS = {
    "versioned": Producer,
    "legacy": lambda *args, **fields: Producer(*args, version=None, **fields),
    "exchange api": ExchangeProducer,
}
DTYPES = {
    torch.bool: (BOOL, 8, 1),
    torch.uint8: (UINT, 8, 1),
    torch.uint16: (UINT, 16, 1),
    torch.uint32: (UINT, 32, 1),
    torch.uint64: (UINT, 64, 1),
    torch.int8: (INT, 8, 1),
    torch.int16: (INT, 16, 1),
    torch.int32: (INT, 32, 1),
    torch.int64: (INT, 64, 1),
    torch.float16: (FLOAT, 16, 1),
    torch.bfloat16: (BFLOAT, 16, 1),
    torch.float32: (FLOAT, 32, 1),
    torch.float64: (FLOAT, 64, 1),
    torch.complex32: (COMPLEX, 32, 1),
    torch.complex64: (COMPLEX, 64, 1),
    torch.complex128: (COMPLEX, 128, 1),
    torch.float8_e4m3fn: (10, 8, 1),
    torch.float8_e4m3fnuz: (11, 8, 1),
    torch.float8_e5m2: (12, 8, 1),
    torch.float8_e5m2fnuz: (13, 8, 1),
    torch.float8_e8m0fnu: (14, 8, 1),
    torch.float4_e2m1fn_x2: (FLOAT4, 4, 2),
}
every_constructor = pytest.mark.parametrize("convert", CONSTRUCTORS)
every_abi = pytest.mark.parametrize("produce", PRODUCERS.values(), ids=PRODUCERS)
pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf")


def bytes_of(tensor):
    return tensor.contiguous().view(torch.uint8).flatten().tolist()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_takes_the_dlpack_route(dtype):
    raw = (torch.arange(4 * dtype.itemsize) % (2 if dtype == torch.bool else 50)).to(torch.uint8)
    source = raw.view(dtype)
    described = Producer(raw.numpy(), shape=(4,), strides=None, dtype=DTYPES[dtype])
    for producer in [Only(source), Legacy(source), described]:
        for convert in CONSTRUCTORS:
            result = convert(producer)
            assert (result.dtype, result.shape, bytes_of(result)) == (dtype, (4,), raw.tolist())
            assert (result.data_ptr() == raw.data_ptr()) == (convert is not tde.tensor)
        stacked = tde.tensor([producer, producer])
        assert (stacked.dtype, stacked.shape, bytes_of(stacked)) == (dtype, (2, 4), raw.tolist() * 2)


LAYOUTS = {
    "NULL strides": ({"shape": (2, 3), "strides": None}, [[0, 1, 2], [3, 4, 5]]),
    "column-major": ({"shape": (2, 3), "strides": (1, 2)}, [[0, 2, 4], [1, 3, 5]]),
    "gaps": ({"shape": (3,), "strides": (2,)}, [0, 2, 4]),
    "zero stride": ({"shape": (2, 2), "strides": (0, 1)}, [[0, 1], [0, 1]]),
    "overlapping": ({"shape": (2, 2), "strides": (1, 1)}, [[0, 1], [1, 2]]),
    "negative stride": ({"shape": (3,), "strides": (-2,), "byte_offset": 20}, [5, 3, 1]),
    "mixed signs": ({"shape": (2, 2), "strides": (-3, 1), "byte_offset": 12}, [[3, 4], [0, 1]]),
    "negative stride of one element": ({"shape": (1, 2), "strides": (-7, 1)}, [[0, 1]]),
    "byte_offset": ({"shape": (2,), "strides": (1,), "byte_offset": 8}, [2, 3]),
    "byte_offset with NULL strides": ({"shape": (2, 2), "strides": None, "byte_offset": 8}, [[2, 3], [4, 5]]),
    "0-d": ({"shape": (), "strides": (), "byte_offset": 4}, 1),
    "0-d with NULL shape": ({"shape": None, "strides": None, "ndim": 0}, 0),
    "empty": ({"shape": (2, 0)}, [[], []]),
    "empty with NULL data": ({"shape": (0,), "data": None}, []),
    "empty with a negative stride": ({"shape": (2, 0), "strides": (-1, -1)}, [[], []]),
    "pinned by CUDA": ({"device": (CUDA_HOST, 0)}, VALUES),
    "pinned by ROCm": ({"device": (ROCM_HOST, 0)}, VALUES),
}


@every_abi
@pytest.mark.parametrize(("fields", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_layout_is_read_and_released(produce, fields, expected):
    producer = produce(**fields)
    for convert in CONSTRUCTORS:
        assert contents(convert(producer)) == (expected, torch.float32)
    assert contents(tde.tensor([producer, producer])) == ([expected, expected], torch.float32)
    assert producer.released


def test_128_dimensions_are_accepted():
    assert tde.from_dlpack(Producer(shape=(1,) * 128)).ndim == 128


def test_a_newer_minor_version_and_unknown_flags_are_accepted():
    assert tde.from_dlpack(Producer(version=(1, 99), flags=1 << 40)).tolist() == VALUES


@every_constructor
def test_dlpack_comes_before_iteration(convert):
    assert contents(convert(NeverIterate(np.arange(2)))) == ([0, 1], torch.int64)


def test_dlpack_comes_before_iteration_at_every_depth():
    row = NeverIterate(np.arange(2))
    assert tde.tensor([([row, row],)]).tolist() == [[[[0, 1], [0, 1]]]]


@every_constructor
@pytest.mark.parametrize("dtype", ["bool", "int8", "int32", "uint32", "bfloat16", "float32", "complex64"])
def test_jax_array_keeps_its_dtype_and_shape(convert, dtype):
    source = jnp.asarray(np.array([[1, 0, 1], [0, 1, 1]]).astype(jnp.dtype(dtype)))
    assert contents(convert(source)) == ([[1, 0, 1], [0, 1, 1]], getattr(torch, dtype))


@every_abi
class TestOwnership:
    @pytest.mark.parametrize("convert", CONSTRUCTORS[1:])
    def test_the_last_view_runs_the_deleter(self, produce, convert):
        producer = produce()
        view = convert(producer)[1:]
        assert (producer.exported, producer.deleted) == (1, 0)
        del view
        assert (producer.exported, producer.deleted) == (1, 1)

    @pytest.mark.parametrize(
        "convert",
        [
            tde.tensor,
            lambda p: tde.as_tensor(p, dtype=torch.int8),
            lambda p: tde.asarray(p, copy=True),
            lambda p: tde.from_dlpack(p, copy=True),
            lambda p: tde.tensor([p])[0],
        ],
    )
    def test_a_copy_releases_at_once(self, produce, convert):
        producer = produce()
        result = convert(producer)
        assert (producer.exported, producer.deleted) == (1, 1)
        assert result.tolist() == VALUES

    @pytest.mark.parametrize(
        ("convert", "error"),
        [
            (lambda p: tde.asarray(p, dtype=torch.int8, copy=False), ValueError),
            (lambda p: tde.tensor(p, dtype=torch.int8, requires_grad=True), RuntimeError),
            (lambda p: tde.tensor([p, p, [1]]), ValueError),
            (lambda p: tde.tensor([p, [None] * 6]), RuntimeError),
        ],
    )
    def test_a_failure_releases(self, produce, convert, error):
        producer = produce()
        with pytest.raises(error):
            convert(producer)
        assert producer.released

    def test_a_null_deleter_is_fine(self, produce):
        producer = produce(has_deleter=False)
        assert tde.from_dlpack(producer).tolist() == VALUES
        assert producer.deleted == 0

    def test_the_source_object_is_held_too(self, produce):
        producer = produce()
        alive = weakref.ref(producer)
        result = tde.from_dlpack(producer)
        del producer
        assert alive() is not None
        del result
        assert alive() is None

    def test_another_thread_may_free_the_tensor(self, produce):
        producer = produce()
        thread = threading.Thread(target=[tde.from_dlpack(producer)].clear)
        thread.start()
        thread.join()
        gc.collect(0)
        assert producer.deleted == 1

    def test_the_deleter_leaves_a_pending_exception_alone(self, produce):
        producer = produce()
        with pytest.raises(ZeroDivisionError):
            _ = [tde.from_dlpack(producer), 1 / 0]
        assert producer.deleted == 1


def test_a_producers_own_copy_is_released_once():
    producer = Producer(flags=IS_COPIED)
    assert tde.tensor(producer).tolist() == VALUES
    assert producer.released


@pytest.mark.parametrize("version", [None, (1, 0)])
class TestBareCapsule:
    @every_constructor
    def test_is_consumed(self, version, convert):
        producer = Producer(version=version)
        capsule = producer.capsule()
        assert convert(capsule).tolist() == VALUES
        assert capsule_name(capsule) == (b"used_dltensor_versioned" if version else b"used_dltensor")
        assert producer.deleted == 1

    def test_is_shared(self, version):
        source = np.arange(3)
        tde.from_dlpack(source.__dlpack__(max_version=version)).fill_(9)
        assert source.tolist() == [9, 9, 9]

    def test_can_be_stacked(self, version):
        producer = Producer(version=version)
        assert tde.tensor([producer.capsule(), producer.capsule()]).tolist() == [VALUES, VALUES]
        assert producer.released

    def test_cannot_be_used_twice(self, version):
        producer = Producer(version=version)
        capsule = producer.capsule()
        tde.from_dlpack(capsule)
        with pytest.raises(ValueError, match="found 'used_dltensor"):
            tde.from_dlpack(capsule)
        assert producer.deleted == 1


MALFORMED = {
    "NULL data": ({"data": None}, "data"),
    "NULL data with an offset": ({"data": None, "byte_offset": 64}, "data"),
    "NULL shape": ({"shape": None}, "shape"),
    "negative ndim": ({"ndim": -1}, "ndim"),
    "too many dimensions": ({"shape": (1,) * 129}, "ndim"),
    "negative extent": ({"shape": (2, -3)}, "shape"),
    "overflowing size": ({"shape": (2**40, 2**40)}, "shape"),
    "overflowing byte size": ({"shape": (2**62,)}, "shape"),
    "overflowing stride": ({"shape": (3,), "strides": (2**62,)}, "stride"),
    "most negative stride": ({"shape": (3,), "strides": (-(2**63),)}, "stride"),
    "overflowing byte_offset": ({"byte_offset": 2**64 - 1}, "byte_offset"),
    "unknown dtype code": ({"dtype": (99, 32, 1)}, "dtype"),
    "opaque handle": ({"dtype": (OPAQUE, 64, 1)}, "dtype"),
    "odd width": ({"dtype": (INT, 24, 1)}, "dtype"),
    "no bits": ({"dtype": (FLOAT, 0, 1)}, "dtype"),
    "vector lanes": ({"dtype": (FLOAT, 32, 4)}, "lanes 4"),
    "no lanes": ({"dtype": (FLOAT, 32, 0)}, "lanes 0"),
    "float6": ({"dtype": (15, 6, 1)}, "dtype"),
    "unknown device": ({"device": (99, 0)}, "device"),
}


@every_abi
@pytest.mark.parametrize(("fields", "field"), MALFORMED.values(), ids=MALFORMED)
def test_malformed_descriptor_is_named_and_released(produce, fields, field):
    producer = produce(**fields)
    for convert in [
        *CONSTRUCTORS,
        tde.describe,
        lambda p: tde.tensor([p]),
        lambda p: tde.from_dlpack(p.capsule()),
    ]:
        with pytest.raises((BufferError, ValueError), match=field):
            convert(producer)
    assert producer.released


@pytest.mark.parametrize("produce", [Producer, ExchangeProducer])
def test_a_foreign_major_version_is_released_unread(produce):
    producer = produce(version=(2, 0), shape=None)
    with pytest.raises(BufferError, match="version 1, but found 2"):
        tde.from_dlpack(producer)
    assert producer.released


@every_constructor
def test_a_misnamed_capsule_is_refused(convert):
    producer = Producer(name=b"something_else")
    with pytest.raises(ValueError, match="something_else"):
        convert(producer)
    assert producer.released


def test_a_result_that_is_no_capsule_is_refused():
    class Wrong(Only):
        def __dlpack__(self, **kwargs):
            return 42

    with pytest.raises(BufferError, match=r"capsule.*found int"):
        tde.from_dlpack(Wrong(np.ones(1)))


class TestFloat4:
    def test_packed_data_is_shared(self):
        source = np.array([0x21, 0x43, 0x65, 0x87], "u1")
        result = tde.from_dlpack(Producer(source, shape=(2, 4), dtype=(FLOAT4, 4, 1)))
        assert (result.dtype, result.shape) == (torch.float4_e2m1fn_x2, (2, 2))
        assert result.data_ptr() == source.ctypes.data

    def test_packed_strides_count_half_bytes(self):
        source = np.arange(4, dtype="u1")
        result = tde.from_dlpack(Producer(source, shape=(2, 2), strides=(4, 1), dtype=(FLOAT4, 4, 1)))
        assert result.view(torch.uint8).tolist() == [[0], [2]]

    @pytest.mark.parametrize(
        ("source", "expected"),
        [
            (np.arange(1, 9, dtype="u1").reshape(2, 4), [[0x21, 0x43], [0x65, 0x87]]),
            (np.arange(1, 9, dtype="u1")[::-2], [0x68, 0x24]),
        ],
    )
    def test_padded_data_is_packed_by_copy(self, source, expected):
        producer = Producer(source, dtype=(FLOAT4, 4, 1), flags=PADDED)
        result = tde.from_dlpack(producer)
        assert (result.dtype, result.view(torch.uint8).tolist()) == (torch.float4_e2m1fn_x2, expected)
        assert producer.released

    @pytest.mark.parametrize(
        ("fields", "reason"),
        [
            ({"shape": (3,)}, "even"),
            ({"shape": (3,), "flags": PADDED}, "even"),
            ({"shape": ()}, "dimension"),
            ({"shape": (4,), "version": None}, "legacy"),
        ],
    )
    def test_what_cannot_be_paired_is_refused(self, fields, reason):
        producer = Producer(np.zeros(8, "u1"), dtype=(FLOAT4, 4, 1), **fields)
        with pytest.raises(BufferError, match=reason):
            tde.from_dlpack(producer)
        assert producer.released
