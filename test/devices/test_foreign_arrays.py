"""Reading another library's device arrays: their values, their device and their layout."""

import foreign
import numpy as np
import producers
import pytest
import torch
from samples import VALUES, backwards, grid, table

import torch_dlpack_ext as tde

kinds = pytest.mark.parametrize("kind", foreign.KINDS)
protocols = pytest.mark.parametrize("kind", [foreign.DLPack, foreign.Interface])
VULKAN = 7


@kinds
@pytest.mark.parametrize("construct", [tde.as_tensor, tde.asarray, torch.ops.torch_dlpack_ext.as_tensor])
def test_device_memory_is_shared(backend, kind, construct):
    source = kind(backend, grid())
    tensor = construct(source)
    assert (tensor.device, tensor.data_ptr()) == (backend.device(), source.address)
    del source
    assert tensor.tolist() == VALUES


@kinds
def test_device_memory_is_copied_converted_and_moved(backend, kind):
    source = kind(backend, grid())
    copied, moved = tde.tensor(source), tde.as_tensor(source, dtype=torch.int16, device="cpu")
    assert copied.device == backend.device() and copied.data_ptr() != source.address
    assert (moved.is_cpu, moved.dtype) == (True, torch.int16)
    assert copied.tolist() == moved.tolist() == VALUES


@kinds
def test_device_arrays_in_a_list_land_on_the_cpu_unless_a_device_is_given(backend, kind):
    rows = [kind(backend, grid()), grid()]
    default, placed = tde.tensor(rows), tde.tensor(rows, device=backend.type)
    assert default.is_cpu and placed.device == backend.device()
    assert default.tolist() == placed.tolist() == [VALUES] * 2


@kinds
@pytest.mark.parametrize("call", [tde.collate, tde.stack, tde.pad, tde.Collator()])
def test_batch_is_made_on_the_device(backend, kind, call):
    batch = call([kind(backend, grid()), kind(backend, grid())])
    assert (batch.device, batch.tolist()) == (backend.device(), [VALUES] * 2)


@protocols
@table(
    "arrange",
    {
        "reversed": backwards,
        "reversed with gaps": lambda values: backwards(values.repeat(2, axis=1))[:, ::2],
        "transposed": np.asfortranarray,
    },
)
@pytest.mark.parametrize("dtype", ["f4", "u2", "u8", "c8"])
def test_layouts(backend, kind, arrange, dtype):
    assert tde.as_tensor(kind(backend, arrange(grid(dtype)))).tolist() == VALUES


def test_big_endian(backend):
    assert tde.as_tensor(foreign.Interface(backend, grid(">f4"))).tolist() == VALUES


@protocols
def test_empty_array(backend, kind):
    tensor = tde.as_tensor(kind(backend, np.zeros((0, 3), "f4")))
    assert (tensor.device, tensor.shape) == (backend.device(), (0, 3))


@pytest.mark.parametrize("stream", [None, 0, 1])
def test_interface_stream_that_names_no_stream_of_its_own(backend, stream):
    assert tde.as_tensor(foreign.Interface(backend, grid(), changes={"stream": stream})).tolist() == VALUES


@pytest.mark.parametrize("typestr", ["f4", "=f4", "f", "float32", "B", "|u1", "uint8", "d", "e", "q", "F"])
def test_interface_typestr_is_read_as_numpy_reads_it(backend, typestr):
    tensor = tde.as_tensor(foreign.Interface(backend, grid(typestr), changes={"typestr": typestr}))
    assert (tensor.dtype, tensor.tolist()) == (torch.from_numpy(grid(typestr)).dtype, VALUES)


@kinds
def test_second_device(backend, two_devices, kind):
    source = kind(backend, grid(), index=1, stream=backend.new_stream(1), late=True)
    shared, copied = tde.as_tensor(source), tde.tensor(source)
    moved = tde.as_tensor(source, device=backend.device(0)) if kind is not foreign.Interface else copied.to(0)
    assert [tensor.device.index for tensor in (shared, copied, moved)] == [1, 1, 0]
    assert moved.tolist() == copied.tolist() == shared.tolist() == VALUES


def test_address_outranks_the_dlpack_device_of_an_array_that_has_the_interface(backend, two_devices):
    says_zero = {"device": (backend.dlpack_type, 0)}
    source = foreign.Both(backend, grid(), index=1, stream=backend.new_stream(1), late=True, fields=says_zero)
    tensor = tde.tensor(source)
    assert (tensor.device, tensor.tolist()) == (backend.device(1), VALUES)


@pytest.mark.simulated
def test_explicit_index_is_trusted_for_the_interface(backend):
    source = foreign.Interface(backend, grid(), index=1)
    tensor = tde.as_tensor(source, device=backend.device(0))
    assert (tensor.device, tensor.data_ptr()) == (backend.device(0), source.address)


def test_device_without_an_index_is_where_the_interface_points(backend):
    source = foreign.Interface(backend, grid())
    assert tde.as_tensor(source, device=backend.type).data_ptr() == source.address


@protocols
@pytest.mark.filterwarnings("error")
def test_a_write_does_not_reach_read_only_memory(backend, kind, warn_always):
    source = kind(backend, grid(), read_only=True)
    tensor = tde.as_tensor(source)
    assert (tensor.device, tensor.tolist()) == (backend.device(0), VALUES)
    tensor.copy_(torch.from_numpy(grid() * 2))
    assert source.tolist() == VALUES


@protocols
def test_read_only_memory_is_shared_on_request_with_a_warning(backend, kind, warn_always):
    source = kind(backend, grid(), read_only=True)
    with pytest.warns(UserWarning, match="not writable|read-only"):
        tensor = tde.asarray(source, copy=False)
    assert (tensor.data_ptr(), tensor.tolist()) == (source.address, VALUES)
    for destination in (source, tensor):
        with pytest.raises(ValueError, match="read-only"):
            tde.copy_into(destination, grid() * 2)
    assert tde.describe(tde.export(tensor).__dlpack__(max_version=(1, 0))).read_only
    assert source.tolist() == VALUES


@protocols
@pytest.mark.filterwarnings("error")
def test_copy_of_read_only_memory_is_silent(backend, kind, warn_always):
    assert tde.tensor(kind(backend, grid(), read_only=True)).tolist() == VALUES


def test_producer_is_told_of_the_current_stream(backend):
    source, stream = foreign.DLPack(backend, grid()), backend.new_stream()
    tde.as_tensor(source)
    with stream:
        tde.as_tensor(source)
    assert [call["stream"] for call in source.calls] == [backend.default_in_dlpack, backend.handle(stream)]


@pytest.mark.parametrize("on_host", [True, False])
def test_producer_on_a_device_that_torch_lacks_is_asked_for_a_copy(backend, on_host):
    device = torch.device("cpu") if on_host else backend.device()
    source = foreign.DLPack(backend, grid(), fields={"device": (VULKAN, 0)})
    tensor = tde.as_tensor(source, device=device)
    assert (tensor.device, tensor.tolist()) == (device, VALUES)
    assert [call.get("dl_device") for call in source.calls] == [(producers.CPU, 0)]


def test_producer_on_a_device_that_torch_has_is_not_asked_for_a_copy(backend):
    source = foreign.DLPack(backend, grid())
    assert tde.as_tensor(source, device="cpu").tolist() == VALUES
    assert [call.get("dl_device") for call in source.calls] == [None]
