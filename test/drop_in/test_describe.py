"""`describe` reports the decision that the constructors make."""

import array
import types

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from producers import (
    READ_ONLY,
    ExchangeProducer,
    HasArray,
    HasInterface,
    Legacy,
    Only,
    Producer,
    address_of,
    capsule_name,
    read_only,
    skewed,
)

import torch_dlpack_ext as tde

FIELDS = [
    "protocol",
    "shape",
    "strides",
    "dtype",
    "device",
    "read_only",
    "dlpack_version",
    "shares_memory",
    "copy_reason",
]


def columns():
    return np.ones((3, 2), "i2").T


@pytest.mark.parametrize(
    ("wrap", "protocol"),
    [
        (torch.from_numpy, "tensor"),
        (np.asarray, "numpy"),
        (Only, "dlpack"),
        (Legacy, "dlpack"),
        (ExchangeProducer, "dlpack"),
        (memoryview, "buffer"),
        (HasInterface, "array_interface"),
        (HasArray, "array"),
    ],
)
def test_every_field_of_a_shared_array(wrap, protocol):
    description = tde.describe(wrap(columns()))
    found = [getattr(description, field) for field in FIELDS if field != "dlpack_version"]
    assert found == [protocol, (2, 3), (2, 4), torch.int16, torch.device("cpu"), False, True, None]


@pytest.mark.parametrize(
    ("source", "protocol", "shape", "dtype"),
    [
        ([[1, 2.5]], "sequence", (1, 2), torch.float32),
        ([np.ones(2, "i1")], "sequence", (1, 2), torch.int8),
        (pa.chunked_array([[1], [2]]), "arrow", (2,), torch.int64),
    ],
)
def test_gathered_data_has_no_strides(source, protocol, shape, dtype):
    found = tde.describe(source)
    assert (found.protocol, found.shape, found.dtype, found.strides) == (protocol, shape, dtype, None)
    assert not found.shares_memory


@pytest.mark.parametrize(
    ("source", "version"),
    [(Producer(version=(1, 2)), (1, 2)), (Producer(version=None), None), (HasInterface(columns()), None)],
)
def test_dlpack_version(source, version):
    assert tde.describe(source).dlpack_version == version


@pytest.mark.parametrize(
    "make",
    [
        lambda: read_only(np.ones(2)),
        lambda: Producer(flags=READ_ONLY),
        lambda: jnp.ones(2),
        lambda: pa.array([1]),
    ],
    ids=["ndarray", "dlpack flag", "jax", "pyarrow"],
)
def test_read_only_sources(make):
    description = tde.describe(make())
    assert description.read_only
    assert description.shares_memory == (torch.__version__ >= "2.13")


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (np.arange(3)[::-1], "negative stride"),
        (np.zeros(2, "u1,f8")["f1"], "not a multiple"),
        (np.arange(3, dtype=">i4"), "byte order"),
        (skewed("c16", 8), "aligned"),
        (pa.array([True]), "bits"),
        (pa.chunked_array([[1], [2]]), "chunks"),
        (array.array("q", [1]), "sequence"),
        ([1, 2], "sequence"),
    ],
)
def test_copy_reason_says_why(source, reason):
    description = tde.describe(source)
    assert not description.shares_memory
    assert reason in description.copy_reason


@pytest.mark.parametrize("wrap", [np.asarray, HasInterface, HasArray, memoryview])
@pytest.mark.parametrize(
    "data",
    [
        columns(),
        columns()[::-1],
        read_only(columns()),
        columns().astype(">i2"),
        skewed("f4", 1),
        skewed("c16", 8),
    ],
)
def test_shares_memory_predicts_as_tensor(wrap, data):
    result = tde.as_tensor(wrap(data))
    assert tde.describe(wrap(data)).shares_memory == (address_of(result) == data.ctypes.data)


@pytest.mark.parametrize("version", [None, (1, 3)])
def test_a_bare_capsule_is_not_consumed(version):
    producer = Producer(version=version)
    capsule = producer.capsule()
    assert tde.describe(capsule).shape == (6,)
    assert tde.describe([capsule]).shape == (1, 6)
    assert not capsule_name(capsule).startswith(b"used")
    assert producer.deleted == 0
    assert tde.from_dlpack(capsule).tolist() == [0, 1, 2, 3, 4, 5]
    assert producer.deleted == 1


def test_a_description_does_not_hold_the_producer():
    producer = Producer()
    description = tde.describe(producer)
    assert (description.shape, producer.deleted) == ((6,), 1)


def test_repr_shows_every_field():
    text = repr(tde.describe(np.arange(3)[::-1]))
    assert [field for field in FIELDS if f"{field}=" not in text] == []
    assert "negative stride" in text


@pytest.mark.parametrize(
    ("source", "error"), [([[1], [2, 3]], ValueError), (pa.array([1, None]), ValueError), ("a", TypeError)]
)
def test_what_cannot_be_converted_raises_the_same_error(source, error):
    with pytest.raises(error):
        tde.describe(source)


class TestCudaArrayInterface:
    """The memory is the host's, which `describe` never reads."""

    @pytest.fixture(autouse=True)
    def stand_in_stream(self, monkeypatch):
        if torch.cuda.is_available():
            pytest.skip("a real device would reject the host pointer; the GPU tests cover this")
        monkeypatch.setattr(
            torch.cuda, "current_stream", lambda index=None: types.SimpleNamespace(cuda_stream=7)
        )

    @staticmethod
    def offering(**changes):
        data = columns()
        interface = {**data.__array_interface__, "version": 3, **changes}
        return type("OnDevice", (HasArray,), {"__cuda_array_interface__": interface})(data)

    @pytest.mark.parametrize("stream", [None, 0, 7])
    def test_it_comes_before_the_host_protocols(self, stream):
        source = self.offering(stream=stream)
        found = tde.describe(source)
        assert (found.protocol, found.shape, found.strides) == ("cuda_array_interface", (2, 3), (2, 4))
        assert (found.device.type, found.dtype, source.calls) == ("cuda", torch.int16, 0)

    @pytest.mark.parametrize("changes", [{"stream": -1}, {"stream": "default"}, {"shape": (-1, 3)}], ids=str)
    def test_a_malformed_entry_is_named(self, changes):
        source = types.SimpleNamespace(
            __cuda_array_interface__=self.offering(**changes).__cuda_array_interface__
        )
        with pytest.raises(ValueError, match=next(iter(changes))):
            tde.describe(source)


@pytest.mark.parametrize(
    "data",
    [np.ones(2), [1, 2], torch.ones(2), pd.Series([1, 2]), Only(np.ones(2))],
    ids=lambda d: type(d).__name__,
)
def test_the_default_device_is_followed(data):
    with torch.device("cpu"), torch.device("meta"):
        found, result = tde.describe(data), tde.as_tensor(data)
    assert (found.device, found.shares_memory) == (result.device, False)
    assert result.is_meta


def test_a_frame_is_called_shared_only_if_it_is_one_block():
    whole = pd.DataFrame(np.ones((2, 2)))
    pieced = pd.DataFrame({"a": [1.0, 2]}).assign(b=[3.0, 4])
    assert tde.describe(whole).shares_memory == (torch.__version__ >= "2.13")
    assert "copy" in tde.describe(pieced).copy_reason
    with pytest.raises(ValueError):
        tde.asarray(pieced, copy=False)
