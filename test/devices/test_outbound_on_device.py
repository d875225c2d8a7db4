"""`copy_into` and `export` with device memory."""

import foreign
import numpy as np
import producers
import pytest
import torch
from passive_modes import DispatchMode
from samples import HOST_SOURCES, VALUES, backwards, grid, table

import torch_dlpack_ext as tde

FLOAT8_E4M3FN = 10

SOURCES = {
    **{name: lambda backend, make=make: make() for name, make in HOST_SOURCES.items()},
    "device tensor": lambda backend: torch.tensor(VALUES, device=backend.type),
    "device dlpack": lambda backend: foreign.DLPack(backend, grid()),
    "device interface": lambda backend: foreign.Interface(backend, backwards(grid())),
}
DESTINATIONS = {
    "tensor": lambda backend: torch.zeros(3, 2, dtype=torch.int32, device=backend.type).T,
    "foreign": lambda backend: foreign.DLPack(backend, np.zeros((2, 6), "i4")[::-1, ::2]),
    "numpy": lambda backend: np.zeros((2, 3), "i4")[::-1],
}


@table("make", SOURCES)
@table("make_destination", DESTINATIONS)
def test_copy_into_crosses_devices_types_and_layouts(backend, make, make_destination):
    destination = make_destination(backend)
    tde.copy_into(destination, make(backend))
    assert destination.tolist() == VALUES


@pytest.mark.parametrize("source", ["ndarray", "device tensor"])
@pytest.mark.parametrize("dtype", ["u2", "u4", "u8"])
def test_copy_into_reversed_unsigned_destination(backend, source, dtype):
    destination = foreign.Interface(backend, backwards(np.zeros((2, 3), dtype)))
    tde.copy_into(destination, SOURCES[source](backend))
    assert destination.tolist() == VALUES


@pytest.mark.parametrize("source_device", ["cpu", None])
@pytest.mark.parametrize("source_dtype", [torch.float32, torch.float8_e4m3fn])
def test_copy_into_reversed_float8_destination(backend, source_device, source_dtype):
    zeros = backwards(np.zeros((2, 3), "u1"))
    destination = foreign.DLPack(backend, zeros, fields={"dtype": (FLOAT8_E4M3FN, 8, 1)})
    tde.copy_into(destination, torch.tensor(VALUES).to(source_device or backend.type, source_dtype))
    assert destination.tolist() == torch.tensor(VALUES).to(torch.float8_e4m3fn).view(torch.uint8).tolist()


@pytest.mark.parametrize("source_device", ["cpu", None])
@pytest.mark.parametrize("value", [2**40, torch.nan])
def test_copy_into_checks_the_range_before_it_writes(backend, source_device, value):
    destination = torch.zeros(2, dtype=torch.int32, device=backend.type)
    with pytest.raises(OverflowError):
        tde.copy_into(destination, torch.tensor([1, value], device=source_device or backend.type))
    assert not destination.any()


def test_copy_into_checks_the_range_under_a_mode(backend):
    destination = torch.zeros(2, dtype=torch.int32, device=backend.type)
    with DispatchMode(), pytest.raises(OverflowError):
        tde.copy_into(destination, torch.tensor([1, 2**40], device=backend.type))
    assert not destination.any()


def test_copy_into_handles_overlap(backend):
    expected = torch.arange(300 * 300).reshape(300, 300)
    tensor = expected.to(backend.type)
    tde.copy_into(tensor, tensor.T)
    assert torch.equal(tensor.cpu(), expected.T)


def test_export_shares(backend):
    tensor = torch.tensor(VALUES, device=backend.type)
    producer = tde.export(tensor)
    assert producer.__dlpack_device__() == (backend.dlpack_type, 0)
    assert tde.from_dlpack(producer).data_ptr() == tensor.data_ptr()


def test_export_from_a_device_that_is_not_current(backend, two_devices):
    producer = tde.export(torch.tensor(VALUES, device=backend.device(1)))
    assert producer.__dlpack_device__() == (backend.dlpack_type, 1)
    assert foreign.consume(backend, producer, backend.new_stream(1)) == VALUES


def test_export_changes_type_and_layout(backend):
    tensor = torch.tensor(VALUES, device=backend.type)
    result = tde.from_dlpack(tde.export(tensor, dtype=torch.int16, dim_order=(1, 0)))
    assert (result.dtype, result.stride(), result.tolist()) == (torch.int16, (1, 2), VALUES)
    with pytest.raises(OverflowError):
        tde.export(tensor * 100, dtype=torch.int8)


def test_export_copies_to_the_host_when_asked(backend):
    producer = tde.export(torch.tensor(VALUES, device=backend.type))
    assert np.from_dlpack(producer, device="cpu").tolist() == np.asarray(producer).tolist() == VALUES
    with pytest.raises(BufferError):
        producer.__dlpack__(max_version=(1, 0), dl_device=(producers.CPU, 0), copy=False)


def test_export_orders_nothing_for_stream_minus_one(backend):
    tensor, other = torch.tensor(VALUES, device=backend.type), backend.new_stream()
    with other, backend.never_waiting():
        tde.export(tensor).__dlpack__(stream=-1)
    assert backend.module.default_stream().query()
