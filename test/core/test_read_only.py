"""Read-only sources are shared until the first write, and no write ever reaches them."""

import copy
import io
import mmap
import pickle
import tempfile
import threading

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from producers import READ_ONLY, HasArray, HasInterface, Legacy, Only, Producer, address_of, read_only

import torch_dlpack_ext as tde

VALUES = [1, 2, 3, 4]
shares_read_only = pytest.mark.skipif(torch.__version__ < "2.13", reason="older torch copies at once")
pytestmark = [pytest.mark.filterwarnings("error::UserWarning"), pytest.mark.usefixtures("warn_always")]


def values():
    return np.array(VALUES, "f4")


def read_only_map(array=None):
    """A write that reached this would kill the process."""
    array = values() if array is None else array
    with tempfile.NamedTemporaryFile() as file:
        array.tofile(file.name)
        return np.memmap(file.name, array.dtype, "r")


SOURCES = {
    "ndarray": (lambda: read_only(values()), tde.as_tensor),
    "ndarray, from_dlpack": (lambda: read_only(values()), tde.from_dlpack),
    "ndarray over bytes": (lambda: np.frombuffer(values().tobytes(), "f4"), tde.asarray),
    "memory map": (read_only_map, tde.as_tensor),
    "dlpack flag": (read_only_map, lambda a: tde.as_tensor(Only(a))),
    "bare capsule": (read_only_map, lambda a: tde.from_dlpack(a.__dlpack__(max_version=(1, 0)))),
    "memoryview": (read_only_map, lambda a: tde.asarray(memoryview(a))),
    "interface": (read_only_map, lambda a: tde.as_tensor(HasInterface(a))),
    "__array__": (read_only_map, lambda a: tde.as_tensor(HasArray(a))),
    "operator": (read_only_map, torch.ops.torch_dlpack_ext.as_tensor),
    "jax": (lambda: jnp.array(values()), tde.as_tensor),
    "jax, from_dlpack": (lambda: jnp.array(values()), tde.from_dlpack),
    "jax behind a wrapper": (lambda: jnp.array(values()), lambda a: tde.as_tensor(Legacy(a))),
    "pyarrow": (lambda: pa.array(VALUES), tde.as_tensor),
    "pyarrow, from_dlpack": (lambda: pa.array(VALUES), tde.from_dlpack),
    "pyarrow behind a wrapper": (lambda: pa.array(VALUES), lambda a: tde.as_tensor(Only(a))),
    "polars": (lambda: pl.Series(VALUES), tde.asarray),
    "pandas Series": (lambda: pd.Series(VALUES), tde.asarray),
    "pandas DataFrame": (lambda: pd.DataFrame(values().reshape(2, 2)), tde.as_tensor),
}
every_source = pytest.mark.parametrize(("make", "convert"), SOURCES.values(), ids=SOURCES)


@every_source
def test_a_write_reaches_the_tensor_and_not_the_source(make, convert):
    source = make()
    result = convert(source)
    result.add_(1)
    assert result.flatten().tolist() == [2, 3, 4, 5]
    assert np.asarray(source).ravel().tolist() == VALUES


@shares_read_only
@every_source
def test_reading_costs_no_copy(make, convert):
    source = make()
    result = convert(source)
    assert (result + result).sum() == 20
    assert result.clone().max() == 4
    assert address_of(result) == np.asarray(source).ctypes.data


def test_bytes_are_never_written():
    source = bytes(VALUES)
    assert tde.asarray(source, dtype=torch.uint8).add_(1).tolist() == [2, 3, 4, 5]
    assert list(source) == VALUES


WRITES = {
    "item": lambda t: t.__setitem__(slice(None), 0),
    "view": lambda t: t.view(2, 2).T.zero_(),
    "slices": lambda t: (t[:2].zero_(), t[2:].zero_()),
    "detached": lambda t: t.detach().zero_(),
    "data": lambda t: t.data.zero_(),
    "other dtype": lambda t: t.view(torch.uint8).zero_(),
    "out=": lambda t: torch.sub(t, t, out=t),
    "copy_": lambda t: t.copy_(torch.zeros(4)),
    "index_put_": lambda t: t.index_put_((torch.arange(4),), torch.zeros(4)),
    "foreach": lambda t: torch._foreach_zero_([t]),
    "numpy": lambda t: t.numpy().fill(0),
    "dlpack": lambda t: torch.from_dlpack(t).zero_(),
    "our own from_dlpack": lambda t: tde.from_dlpack(t).zero_(),
    "storage": lambda t: t.untyped_storage().fill_(0),
    "shared memory": lambda t: t.share_memory_().zero_(),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_every_kind_of_write_copies_first(write):
    source = read_only_map()
    result = tde.as_tensor(source)
    earlier_view = result[1:]
    write(result)
    assert (result.tolist(), earlier_view.tolist(), source.tolist()) == ([0] * 4, [0] * 3, VALUES)


@pytest.mark.parametrize(
    "view", [lambda a: a[1::2], lambda a: a.reshape(2, 2).T, lambda a: a[2:3].reshape(())]
)
def test_the_layout_survives_the_copy(view):
    source = view(read_only_map())
    assert tde.as_tensor(source).add_(1).tolist() == (source + 1).tolist()


def test_two_tensors_of_one_source_are_independent():
    source = read_only_map()
    first, second = tde.as_tensor(source), tde.as_tensor(source)
    first.zero_()
    assert second.tolist() == VALUES


def test_an_optimizer_step_copies_first():
    source = read_only_map()
    weight = tde.asarray(source, requires_grad=True)
    (weight * weight).sum().backward()
    with torch.no_grad():
        weight -= weight.grad
    assert (weight.tolist(), source.tolist()) == ([-1, -2, -3, -4], VALUES)


def saved_and_loaded(tensor):
    file = io.BytesIO()
    torch.save(tensor, file)
    file.seek(0)
    return torch.load(file)


@pytest.mark.parametrize(
    "duplicate", [saved_and_loaded, copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))]
)
def test_saving_gives_an_ordinary_tensor(duplicate):
    original = tde.as_tensor(read_only_map())
    assert duplicate(original).add_(1).tolist() == [2, 3, 4, 5]
    assert original.tolist() == VALUES


class Rows(torch.utils.data.Dataset):
    def __init__(self, source):
        self.source = source
        self.inherited = tde.as_tensor(source)

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return tde.as_tensor(self.source), tde.as_tensor(self.source).add_(1), self.inherited.add_(1).clone()


@pytest.mark.filterwarnings("ignore")
def test_dataloader_workers_read_write_and_send():
    rows = Rows(read_only_map())
    loader = torch.utils.data.DataLoader(
        rows, batch_size=None, num_workers=2, multiprocessing_context="fork", timeout=60
    )
    assert [[t.tolist() for t in sample] for sample in loader] == [[VALUES, [2, 3, 4, 5], [2, 3, 4, 5]]] * 2
    assert rows.inherited.tolist() == VALUES


def test_two_threads_making_the_first_write_lose_nothing():
    source = read_only_map(np.zeros(500_000, "i4"))

    def write(half, barrier):
        barrier.wait()
        half.add_(1)

    for _ in range(20):
        result, barrier = tde.as_tensor(source), threading.Barrier(2)
        threads = [threading.Thread(target=write, args=(half, barrier)) for half in result.chunk(2)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert result.min() == 1


@shares_read_only
def test_the_source_outlives_the_copy_and_dies_with_the_storage():
    producer = Producer(flags=READ_ONLY)
    result = tde.as_tensor(producer).zero_()
    assert (producer.deleted, producer.array[5]) == (0, 5)
    del result
    assert producer.deleted == 1


@pytest.mark.parametrize(
    "convert",
    [tde.from_numpy, lambda a: tde.asarray(a, copy=False), lambda a: tde.from_dlpack(a, copy=False)],
)
def test_asking_for_no_copy_shares_outright_and_warns(convert):
    source = read_only_map()
    with pytest.warns(UserWarning, match="not writable.*non-writable tensors"):
        result = convert(source)
    assert result.data_ptr() == source.ctypes.data


@shares_read_only
def test_4_gb_that_is_not_a_file_is_shared_untouched():
    pages = mmap.mmap(-1, 4 << 30, mmap.MAP_PRIVATE, prot=0)  # Any access would kill the process.
    source = read_only(np.frombuffer(pages, "f4"))
    for wrapped in [source, Only(source)]:
        result = tde.as_tensor(wrapped)
        facts = (result.numel(), address_of(result))
        assert facts == (1 << 30, source.ctypes.data)


def test_a_write_does_not_reach_a_source_of_over_a_gibibyte():
    source = read_only(np.zeros((1 << 30) + 4096, "u1"))
    result = tde.as_tensor(source)
    result[-1] = 7
    assert (result[-1], source[-1]) == (7, 0)


def test_values_spread_thinly_are_copied_at_once():
    source = read_only(np.arange(400_000).reshape(400, 1000))[:, 1]
    result = tde.as_tensor(source)
    assert "thinly" in tde.describe(source).copy_reason
    assert (result.tolist(), result.untyped_storage().nbytes()) == (source.tolist(), source.nbytes)
    with pytest.warns(UserWarning, match="not writable"):
        assert tde.asarray(source, copy=False).data_ptr() == source.ctypes.data


@pytest.mark.parametrize("convert", [tde.from_numpy, lambda a: tde.asarray(a, copy=False)])
@pytest.mark.parametrize(
    ("source", "remedy"), [(values()[::-1], r"array\.copy\(\)"), (values().astype(">f4"), "newbyteorder")]
)
def test_a_refusal_to_share_says_what_to_pass(convert, source, remedy):
    with pytest.raises(ValueError, match=f"can't alias.*as_tensor.*{remedy}"):
        convert(source)


@pytest.mark.parametrize("construct", [tde.as_tensor, tde.asarray])
def test_write_never_reaches_an_arrow_buffer_that_calls_itself_mutable(construct):
    column = pa.array([1, 2])
    tensor = pa.Tensor.from_numpy(np.ones(2))
    tde.asarray(column.buffers()[1], dtype=torch.int64).zero_()
    construct(tensor).zero_()
    assert column.to_pylist() == [1, 2]
    assert tensor.to_numpy().tolist() == [1, 1]


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_device_memory_is_shared_and_marked():
    source = torch.ones(2, device="cuda")
    with pytest.warns(UserWarning, match="non-writable tensors"):
        result = tde.from_dlpack(tde.export(source, read_only=True))
    assert result.data_ptr() == source.data_ptr()
    assert tde.describe(result).read_only and "read_only=True" in repr(tde.export(result))
    with pytest.raises(ValueError, match="read-only"):
        tde.copy_into(result, [0, 0])
