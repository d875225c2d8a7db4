"""Device memory, on a real GPU: `pytest -m gpu`. Needs CuPy and a CUDA build of JAX."""

import array
import os

import numpy as np
import pyarrow as pa
import pytest
import torch
from PIL import Image
from producers import HasArray, Legacy, Only
from torch.utils.flop_counter import FlopCounterMode

import torch_dlpack_ext as tde

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]

# JAX would otherwise take most of the device's memory for itself.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

VALUES = [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]
BUSY_CYCLES = 200_000_000  # About a tenth of a second.


def table(name, rows):
    return pytest.mark.parametrize(name, rows.values(), ids=rows)


def grid():
    return np.array(VALUES, "f4")


def on_torch():
    return torch.tensor(VALUES, device="cuda")


def on_cupy():
    import cupy

    return cupy.asarray(grid())


def on_jax():
    import jax

    return jax.device_put(grid(), jax.devices("gpu")[0])


class CudaInterface:
    def __init__(self, source, **overrides):
        self.source = source
        self.__cuda_array_interface__ = {**source.__cuda_array_interface__, **overrides}


# name: (source, its address)
DEVICE_SOURCES = {
    "cupy": (on_cupy, lambda a: a.data.ptr),
    "jax": (on_jax, lambda a: a.unsafe_buffer_pointer()),
    "torch": (lambda: Only(on_torch()), lambda a: a.source.data_ptr()),
    "legacy": (lambda: Legacy(on_torch()), lambda a: a.source.data_ptr()),
    "cuda array interface": (lambda: CudaInterface(on_cupy()), lambda a: a.source.data.ptr),
}
HOST_SOURCES = {
    "list": lambda: VALUES,
    "rows": lambda: [grid()[0], torch.tensor(VALUES[1])],
    "array.array rows": lambda: [array.array("f", row) for row in VALUES],
    "ndarray": grid,
    "flipped": lambda: grid()[::-1].copy()[::-1],
    "big-endian": lambda: grid().astype(">f4"),
    "read-only": lambda: np.broadcast_to(grid(), (2, 3)),
    "dlpack": lambda: Only(grid()),
    "buffer": lambda: memoryview(grid()),
    "image": lambda: Image.fromarray(grid()),
    "__array__": lambda: HasArray(grid()),
    "arrow": lambda: pa.array(VALUES),
    "arrow table": lambda: pa.table(dict(zip("abc", grid().T.tolist(), strict=True))),
}
device_sources = pytest.mark.parametrize(("make", "address"), DEVICE_SOURCES.values(), ids=DEVICE_SOURCES)


def still_being_written(stream):
    """Zeros that `stream` turns into ones a while from now."""
    tensor = torch.ones(1024, device="cuda")
    tensor.fill_(0).clone()  # Loading a kernel for the first time would wait for the whole device.
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(BUSY_CYCLES)
        tensor.fill_(1)
    return tensor


class OnStream(Only):
    """A producer that works on a stream of its own."""

    def __init__(self, stream):
        super().__init__(still_being_written(stream))
        self.stream = stream

    def __dlpack__(self, **keywords):
        with torch.cuda.stream(self.stream):
            return super().__dlpack__(**keywords)


@device_sources
@pytest.mark.parametrize("construct", [tde.as_tensor, tde.asarray, torch.ops.torch_dlpack_ext.as_tensor])
def test_device_memory_is_shared(make, address, construct):
    source = make()
    tensor = construct(source)
    assert (tensor.is_cuda, tensor.data_ptr(), tensor.tolist()) == (True, address(source), VALUES)


@device_sources
def test_device_memory_is_copied_converted_and_moved(make, address):
    source = make()
    copied, moved = tde.tensor(source), tde.as_tensor(source, dtype=torch.int16, device="cpu")
    assert copied.is_cuda and copied.data_ptr() != address(source)
    assert (moved.is_cpu, moved.dtype) == (True, torch.int16)
    assert copied.tolist() == moved.tolist() == VALUES


@device_sources
def test_device_arrays_in_a_list_land_on_the_cpu_unless_a_device_is_given(make, address):
    rows = [make(), grid()]
    default, placed = tde.tensor(rows), tde.tensor(rows, device="cuda")
    assert default.is_cpu and placed.is_cuda
    assert default.tolist() == placed.tolist() == [VALUES] * 2


@device_sources
def test_collate_stacks_on_the_device(make, address):
    batch = tde.collate([make(), make()])
    assert (batch.is_cuda, batch.tolist()) == (True, [VALUES] * 2)


@pytest.mark.parametrize("wrap", [Only, CudaInterface])
def test_negative_strides_on_the_device(wrap):
    assert tde.as_tensor(wrap(on_cupy()[::-1, ::-2])).tolist() == [[6, 4], [3, 1]]


@table(
    "produce",
    {
        "dlpack": OnStream,
        "cuda array interface": lambda s: CudaInterface(
            still_being_written(s), version=3, stream=s.cuda_stream
        ),
    },
)
@pytest.mark.parametrize("consumer_stream", [torch.cuda.default_stream, torch.cuda.Stream])
@pytest.mark.parametrize("construct", [tde.as_tensor, tde.tensor, lambda source: tde.tensor([source])])
def test_producer_still_writing_on_another_stream_is_waited_for(produce, consumer_stream, construct):
    stream, consumer = torch.cuda.Stream(), consumer_stream()
    source = produce(stream)
    with torch.cuda.stream(consumer):
        assert construct(source).cpu().all()


def test_pinned_memory_is_shared_as_cpu_memory():
    pinned = torch.tensor(VALUES).pin_memory()
    tensor = tde.from_dlpack(Only(pinned))
    assert (tensor.is_cpu, tensor.is_pinned(), tensor.data_ptr()) == (True, True, pinned.data_ptr())


def test_managed_memory_is_shared_as_cuda_memory():
    import cupy

    with cupy.cuda.using_allocator(cupy.cuda.malloc_managed):
        source = on_cupy()
    tensor = tde.from_dlpack(source)
    assert (tensor.is_cuda, tensor.data_ptr(), tensor.tolist()) == (True, source.data.ptr, VALUES)


@pytest.mark.parametrize("kind", ["list", "rows", "dlpack", "buffer", "image", "arrow"])
def test_pin_memory(kind):
    tensor = tde.tensor(HOST_SOURCES[kind](), pin_memory=True)
    assert (tensor.is_pinned(), tensor.tolist()) == (True, VALUES)


@table("make", HOST_SOURCES)
@pytest.mark.parametrize(
    "construct", [tde.tensor, tde.as_tensor, tde.asarray, torch.ops.torch_dlpack_ext.tensor]
)
def test_every_host_source_reaches_the_device(make, construct):
    source = make()
    with torch.device("cuda"):
        by_default = construct(source)
    for tensor in (construct(source, device="cuda"), by_default):
        assert (tensor.is_cuda, tensor.tolist()) == (True, VALUES)


def test_copy_false_refuses_to_change_device():
    with pytest.raises(ValueError):
        tde.asarray(Only(grid()), device="cuda", copy=False)


@table("make", {**HOST_SOURCES, "cupy": on_cupy, "jax": on_jax, "torch": on_torch})
@pytest.mark.parametrize("library", ["torch", "cupy", "numpy"])
def test_copy_into_crosses_devices_types_and_layouts(make, library):
    import cupy

    destination = {
        "torch": lambda: torch.zeros(3, 2, dtype=torch.int32, device="cuda").T,
        "cupy": lambda: cupy.zeros((2, 6), "i4")[::-1, ::2],
        "numpy": lambda: np.zeros((2, 3), "i4")[::-1],
    }[library]()
    tde.copy_into(destination, make())
    assert destination.tolist() == VALUES


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("value", [2**40, torch.nan])
def test_copy_into_checks_the_range_before_it_writes_to_the_device(device, value):
    destination = torch.zeros(2, dtype=torch.int32, device="cuda")
    with pytest.raises(OverflowError):
        tde.copy_into(destination, torch.tensor([1, value], device=device))
    assert not destination.any()


def test_copy_into_checks_the_range_of_a_device_tensor_under_a_mode():
    destination = torch.zeros(2, dtype=torch.int32, device="cuda")
    with FlopCounterMode(display=False), pytest.raises(OverflowError):
        tde.copy_into(destination, torch.tensor([1, 2**40], device="cuda"))
    assert not destination.any()


def test_copy_into_handles_overlap_on_the_device():
    tensor = torch.arange(300 * 300, device="cuda").reshape(300, 300)
    expected = tensor.T.clone()
    tde.copy_into(tensor, tensor.T)
    assert torch.equal(tensor, expected)


def test_copy_into_waits_for_the_sources_stream():
    destination = torch.zeros(1024, device="cuda")
    tde.copy_into(destination, OnStream(torch.cuda.Stream()))
    assert destination.all()


def test_export_shares_with_cupy_and_jax():
    import cupy
    import jax

    tensor = on_torch()
    producer = tde.export(tensor)
    assert producer.__dlpack_device__() == tensor.__dlpack_device__()
    assert cupy.from_dlpack(producer).data.ptr == tensor.data_ptr()
    assert jax.jit(lambda x: x * 2)(jax.numpy.from_dlpack(producer)).tolist() == (grid() * 2).tolist()


def test_export_changes_type_and_layout_on_the_device():
    import cupy

    result = cupy.from_dlpack(tde.export(on_torch(), dtype=torch.int16, dim_order=(1, 0)))
    assert (result.strides, result.tolist()) == ((2, 4), VALUES)
    with pytest.raises(OverflowError):
        tde.export(on_torch() * 100, dtype=torch.int8)


def test_export_copies_to_the_host_when_asked():
    producer = tde.export(on_torch())
    assert np.from_dlpack(producer, device="cpu").tolist() == VALUES
    with pytest.raises(BufferError):
        producer.__dlpack__(max_version=(1, 0), dl_device=(1, 0), copy=False)


@pytest.mark.parametrize("dtype", [None, torch.float64])
def test_export_makes_the_consumers_stream_wait(dtype):
    import cupy

    stream, consumer = torch.cuda.Stream(), cupy.cuda.Stream(non_blocking=True)
    tde.export(torch.ones(1024, device="cuda"), dtype=dtype)  # Loading a kernel waits for the device.
    tensor = still_being_written(stream)
    with torch.cuda.stream(stream):
        producer = tde.export(tensor, dtype=dtype)
    with consumer:
        assert cupy.from_dlpack(producer).get().all()
