"""How a DLPack producer is asked: versions, the exchange API, declining, and streams."""

import enum
import types

import numpy as np
import pytest
import torch
from producers import (
    CPU,
    CUDA,
    CUDA_HOST,
    CUDA_MANAGED,
    READ_ONLY,
    ROCM,
    ROCM_HOST,
    ExchangeProducer,
    HasArray,
    Legacy,
    Only,
    Producer,
    exchange_api,
    read_only,
)

import torch_dlpack_ext as tde

VALUES = [0, 1, 2, 3, 4, 5]
every_constructor = pytest.mark.parametrize(
    "convert", [tde.tensor, tde.as_tensor, tde.asarray, tde.from_dlpack]
)


class TestNegotiation:
    @every_constructor
    def test_a_host_producer_is_asked_for_a_version_alone(self, convert):
        producer = Producer()
        convert(producer)
        (call,) = producer.calls
        assert call.pop("max_version")[0] == 1
        assert not any(value is not None for value in call.values())

    def test_copies_are_made_here(self):
        producer = Producer()
        assert tde.from_dlpack(producer, copy=True).data_ptr() != producer.data
        assert producer.calls[0].get("copy") is None

    def test_a_method_with_no_keywords_is_served(self):
        class Oldest(Only):
            def __dlpack__(self):
                return self.source.__dlpack__()

        assert [tde.tensor(Oldest(np.arange(2))).tolist() for _ in range(2)] == [[0, 1]] * 2

    def test_an_old_producer_does_not_hide_the_flags_of_a_new_one(self):
        class Wrapper(Only):
            pass

        for _ in range(3):
            tde.as_tensor(Wrapper(Legacy(np.ones(2))))
        producer = Producer(flags=READ_ONLY)
        for source in [producer, read_only(np.arange(6.0))]:
            tde.as_tensor(Wrapper(source)).zero_()
            assert tde.tensor(source).tolist() == VALUES

    def test_the_exchange_api_comes_before_the_method(self):
        producer = ExchangeProducer()
        assert tde.as_tensor(producer).tolist() == VALUES
        assert producer.calls == []

    @pytest.mark.parametrize(
        ("table", "method_calls"),
        [(exchange_api(2), 1), (exchange_api(2, previous=1), 0), (None, 1), ("no capsule", 1)],
        ids=["too new", "chained to ours", "None", "no capsule"],
    )
    def test_only_an_exchange_api_of_our_major_version_is_used(self, table, method_calls):
        producer = type("Other", (ExchangeProducer,), {"__dlpack_c_exchange_api__": table})()
        assert tde.as_tensor(producer).tolist() == VALUES
        assert len(producer.calls) == method_calls


class Declines:
    def __init__(self, error):
        self.error = error

    def __dlpack__(self, **kwargs):
        raise self.error

    def __dlpack_device__(self):
        return (CPU, 0)


class DeclinesButHasArray(Declines):
    def __array__(self, dtype=None, copy=None):
        return np.arange(2)


class TestDeclining:
    @pytest.mark.parametrize("error", [BufferError, TypeError, RuntimeError])
    def test_the_next_protocol_serves(self, error):
        source = DeclinesButHasArray(error("not today"))
        assert tde.tensor(source).tolist() == [0, 1]
        assert tde.tensor([source]).tolist() == [[0, 1]]

    @pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
    def test_an_interruption_is_never_swallowed(self, error):
        with pytest.raises(error):
            tde.tensor(DeclinesButHasArray(error()))

    @every_constructor
    def test_the_producers_error_is_kept(self, convert):
        error = BufferError("sharded")
        with pytest.raises(BufferError) as caught:
            convert(Declines(error))
        assert caught.value is error

    def test_from_dlpack_uses_dlpack_alone(self):
        with pytest.raises(BufferError, match="not today"):
            tde.from_dlpack(DeclinesButHasArray(BufferError("not today")))
        source = HasArray(np.ones(1))
        with pytest.raises(RuntimeError, match="found HasArray"):
            tde.from_dlpack(source)
        assert source.calls == 0

    def test_a_class_that_changes_is_classified_again(self):
        class Changing(HasArray):
            pass

        source = Changing(np.zeros(1))
        assert tde.tensor(source).tolist() == [0]
        Changing.__dlpack__ = lambda self, **kwargs: np.ones(1).__dlpack__(**kwargs)
        Changing.__dlpack_device__ = lambda self: (CPU, 0)
        assert tde.tensor(source).tolist() == [1]
        del Changing.__dlpack__
        assert tde.tensor(source).tolist() == [0]


@pytest.fixture
def streams(monkeypatch):
    """Stands in for torch's current stream on each device index, in a CUDA build."""
    current = {0: 0, 1: 0xBEEF}
    monkeypatch.setattr(torch.version, "hip", None)
    monkeypatch.setattr(
        torch.cuda, "current_stream", lambda index: types.SimpleNamespace(cuda_stream=current[index])
    )
    return current


class TestStreams:
    """`describe` does the handshake without touching device memory, so these need no GPU."""

    @pytest.mark.parametrize(
        ("device", "hip", "stream"),
        [
            ((CUDA, 0), None, 1),
            ((CUDA, 1), None, 0xBEEF),
            ((CUDA_MANAGED, 0), None, 1),
            ((CUDA_MANAGED, 1), None, 0xBEEF),
            ((ROCM, 0), "6.4", 0),
            ((ROCM, 1), "6.4", 0xBEEF),
        ],
    )
    def test_the_producer_is_given_the_current_stream(self, streams, monkeypatch, device, hip, stream):
        monkeypatch.setattr(torch.version, "hip", hip)
        producer = Producer(device=device)
        assert tde.describe(producer).device == torch.device("cuda", device[1])
        assert producer.streams == [stream]
        assert producer.released

    @pytest.mark.parametrize("device_type", [CPU, CUDA_HOST, ROCM_HOST])
    def test_host_memory_is_given_no_stream(self, streams, device_type):
        producer = Producer(device=(device_type, 0))
        assert tde.as_tensor(producer).data_ptr() == producer.data
        assert producer.streams == [None]

    def test_the_stream_is_kept_on_a_retry(self, streams):
        producer = Producer(device=(CUDA, 1), version=None)
        tde.describe(Legacy(producer))
        assert producer.streams == [0xBEEF]

    def test_the_capsule_places_the_data(self, streams):
        class Staged(Producer):
            def __dlpack_device__(self):
                return (CUDA, 1)

        producer = Staged()
        assert tde.as_tensor(producer).tolist() == VALUES
        assert producer.streams == [0xBEEF]


@pytest.mark.parametrize("device_id", [-1, 256])
def test_a_device_id_that_would_wrap_is_refused(streams, device_id):
    producer = Producer(device=(CUDA, device_id))
    with pytest.raises(BufferError, match=f"device_id {device_id}"):
        tde.from_dlpack(producer.capsule())
    assert producer.released


def test_a_negative_stride_that_was_divided_as_unsigned_is_read_on_a_device_alone(streams):
    fields = {"shape": (2,), "strides": (2**64 // 4 - 3,)}
    assert tde.describe(Producer(device=(CUDA, 0), **fields)).strides == (-12,)
    with pytest.raises(BufferError, match="strides"):
        tde.describe(Producer(**fields))


class Copying(Only):
    """Can export only a copy, and its legacy capsule has no flag to say so."""

    def __dlpack__(self, *, copy=None, **others):
        if copy is False:
            raise BufferError("this array cannot be shared")
        return self.source.copy().__dlpack__()


class Caching:
    """Hands out a copy that it keeps, which looks just like its own memory."""

    cached = np.arange(2)

    def __array__(self, dtype=None, copy=None):
        if copy is False:
            raise ValueError("this array cannot be shared")
        return self.cached


@pytest.mark.parametrize(
    ("convert", "source", "error"),
    [
        (tde.from_dlpack, Copying(np.arange(2)), BufferError),
        (tde.asarray, Copying(np.arange(2)), BufferError),
        (tde.asarray, Caching(), ValueError),
    ],
)
def test_copy_false_reaches_the_producer(convert, source, error):
    assert convert(source).tolist() == [0, 1]
    with pytest.raises(error, match="cannot be shared"):
        convert(source, copy=False)


@pytest.mark.parametrize(
    "wrap",
    [
        Legacy,
        lambda a: type("NoCopy", (Only,), {"__dlpack__": lambda self, max_version: a.__dlpack__()})(a),
        lambda a: type("OldArray", (), {"__array__": lambda self: a})(),
    ],
    ids=["legacy", "versioned", "__array__"],
)
def test_a_producer_that_has_no_copy_keyword_is_still_shared(wrap):
    values = np.arange(2)
    assert tde.asarray(wrap(values), copy=False).data_ptr() == values.ctypes.data


@pytest.mark.parametrize("convert", [tde.from_dlpack, tde.asarray])
def test_copy_true_is_sent_only_after_the_plain_export_is_declined(convert):
    packed_field = np.ones(2, "u1,f4")["f1"]
    with pytest.raises(BufferError):
        convert(Only(packed_field))
    assert convert(Only(packed_field), copy=True).tolist() == [1, 1]
    convert(willing := Producer(), copy=True)
    assert [call.get("copy") for call in willing.calls] == [None]


def test_a_device_type_may_be_a_plain_enum():
    device = enum.Enum("Device", {"CPU": CPU}).CPU, 0
    source = type("Source", (Only,), {"__dlpack_device__": lambda self: device})(np.arange(6))
    assert tde.from_dlpack(source).tolist() == VALUES
