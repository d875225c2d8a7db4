"""What a Dataset makes of each kind of source, and of each kind of index."""

import array
import collections
import dataclasses
import gc
import mmap
import os
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dask.array as da
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from batch_checks import assert_no_reference_leaks, described, table
from libraries import library
from PIL import Image
from torch import tensor
from torch.utils.data import Subset, TensorDataset, default_collate

import torch_dlpack_ext as tde

Pair = collections.namedtuple("Pair", "x y")


@dataclasses.dataclass
class Point:
    x: object
    y: object


class Marked(torch.Tensor):
    pass


def same(found, expected):
    assert described(found) == described(expected)


@table(
    {
        "list": ([3, -1, 3], [3, 4, 3]),
        "slice": (slice(None, None, -2), [4, 2, 0]),
        "slice past the end": (slice(7, 9), []),
        "range": (range(1, 3), [1, 2]),
        "nothing": ([], []),
        "NumPy ints in a list": ([np.int8(1), np.int64(0)], [1, 0]),
        "tensors in a list": ([tensor(1), tensor(0)], [1, 0]),
        "uint8 tensor": (tensor([1, 1], dtype=torch.uint8), [1, 1]),
        "strided big-endian": (np.array([4, 9, 2], ">i2")[::2], [4, 2]),
        "mask in a list": ([True, False, False, True, False], [0, 3]),
        "mask in a tensor": (torch.arange(5) > 2, [3, 4]),
        "Series": (pd.Series([2, 0], index=[5, 6]), [2, 0]),
    },
    ("index", "rows"),
)
def test_indices_are_numpys(index, rows):
    view = tde.Dataset(np.arange(5))[index]
    assert (type(view), len(view), tde.stack(view).tolist()) == (tde.Dataset, len(rows), rows)


@pytest.mark.parametrize("index", [-2, np.uint8(3), tensor(3), np.array(3)])
def test_one_integer_gives_a_sample(index):
    same(tde.Dataset(np.arange(5))[index], tensor(3))


@table(
    {
        "too high": (5, IndexError, "index 5 "),
        "too low": ([0, -6], IndexError, "index -6 "),
        "beyond int64": ([2**70], IndexError, str(2**70)),
        "unsigned": (np.array([2**64 - 1], "u8"), IndexError, str(2**64 - 1)),
        "lowest": (tensor([-(2**63)]), IndexError, str(-(2**63))),
        "short mask": ([True, False], IndexError, "5 rows.* 2 values"),
        "floats": ([1.0], IndexError, "float32"),
        "a bool": (True, IndexError, "bool"),
        "two axes": (np.zeros((2, 2), int), IndexError, r"\(2, 2\)"),
        "a tuple": ((0, 1), TypeError, r"\(0, 1\)"),
        "None": (None, TypeError, "found None"),
        "a name": ("x", KeyError, "'x'"),
    },
    ("index", "error", "message"),
)
def test_a_bad_index_is_named(index, error, message):
    with pytest.raises(error, match=message):
        tde.Dataset(np.arange(5))[index]


def test_a_view_keeps_its_own_indices():
    indices = np.array([1, 2])
    view = tde.Dataset(np.arange(5))[indices]
    indices[:] = 99
    assert tde.stack(view).tolist() == [1, 2]


SAMPLES = {
    "numbers": [{"i": 1, "f": 0.1, "b": True, "c": 1j}, {"i": -2, "f": 2, "b": False, "c": 2}] * 2,
    "NumPy scalars": [{"v": np.float16(at), "w": np.uint8(at)} for at in range(4)],
    "text": [{"t": text, "words": [text] * len(text)} for text in ("é", "", "abc", "a\0")],
    "nulls": [{"v": 1, "t": None}, {"v": None, "t": "x"}, None, {"v": 3, "t": "y"}],
    "a missing key": [{"v": 1, "w": 1}, {"w": 2}, {"v": 3, "w": 3}, {"w": 4, "v": 4}],
    "nested": [{"a": {"b": (np.full(2, at, "f4"), [at, at])}} for at in range(4)],
    "named tuples": [Pair(at, torch.full((2, 2), at)) for at in range(4)],
    "lists as records": [[np.full(2, at), at, "x"] for at in range(4)],
    "other objects": [{"o": each, "b": b"x"} for each in (object, len, None, 3j.conjugate)],
    "images": [(Image.new("L", (2, 2), at), at) for at in range(4)],
    "a lone surrogate": [{"t": "\ud800"}] * 4,
    "subclasses": [torch.ones(2).as_subclass(Marked)] * 4,
}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_list_of_samples_collates_as_it_is(name):
    samples, rows = SAMPLES[name], [3, 1, 2, 0, 1]
    fields = {"words": list} if name == "text" else None
    collate = partial(tde.Collator, fields, nulls={"v": -1, "t": "?"} if name == "nulls" else None)
    collate = partial(collate, nulls={"v": -1}) if name == "a missing key" else collate
    same(collate()(tde.Dataset(samples)[rows]), collate()([samples[row] for row in rows]))


@table(
    {
        "lists": ([[1, 2], [], None, [3]], 0),
        "lists of lists": ([[[1.5], [2, 3]], [], [[None]], [[4]]], (0, 1)),
        "boxes": ([np.ones((at, 4), "f2") for at in (2, 0, 1, 3)], 0),
        "boxes and empty lists": ([torch.ones(2, 4), [], torch.ones(1, 4), []], 0),
        "images": (
            [np.arange(h * w * 3, dtype="u1").reshape(h, w, 3) for h, w in ((1, 2), (3, 1), (2, 2), (1, 1))],
            (0, 1),
        ),
        "spectrograms": ([torch.full((3, at), at) for at in (2, 0, 1, 3)], 1),
    },
    ("samples", "dim"),
)
def test_ragged_samples_pad_as_they_are(samples, dim):
    pad, rows = partial(tde.pad, dim=dim, nulls=0, return_mask=True), [3, 1, 2, 0]
    same(pad(tde.Dataset(samples)[rows]), pad([samples[row] for row in rows]))


def test_packed_samples_are_let_go():
    samples = [{"x": np.ones(at + 1), "y": torch.ones(2)} for at in range(3)]
    watched = [weakref.ref(each) for sample in samples for each in sample.values()]
    data = tde.Dataset(samples)
    del samples
    assert [each() for each in watched] == [None] * 6
    assert data[2]["x"].tolist() == [1, 1, 1]


def test_python_floats_keep_their_digits():
    view = tde.Dataset([{"v": 0.1}, {"v": 1}])[[0]]
    same(tde.Collator()(view), default_collate([{"v": 0.1}]))
    same(default_collate(list(view)), default_collate([{"v": 0.1}]))
    assert (
        tde.Collator(float_dtype=torch.float32)(view)["v"].dtype
        == tde.stack(view["v"]).dtype
        == torch.float32
    )
    assert tde.stack(view["v"], dtype=torch.float64).item() == 0.1


@pytest.mark.parametrize(
    "samples",
    [[np.array([70_001]), np.ones(1, "f2")], [16_777_217, np.float32(1)], [tensor(70_001), tensor(1).half()]],
)
def test_samples_of_mixed_dtypes_keep_their_digits(samples):
    for dtype in (None, torch.float64):
        same(tde.stack(tde.Dataset(samples), dtype=dtype), tde.stack(samples, dtype=dtype))


@pytest.mark.parametrize("row", [np.ones(2), [1.0, 1.0]])
def test_a_batch_of_nulls_keeps_the_length_of_the_other_rows(row):
    assert tde.Collator(nulls=0)(tde.Dataset([{"k": row}, {"k": None}])[[1]])["k"].tolist() == [[0, 0]]


def test_a_sample_lacks_what_it_lacked_and_a_batch_has_nulls_there():
    data = pickle.loads(pickle.dumps(tde.Dataset([{"x": "a"}, None, {"x": None, "y": 3}])))
    same(list(data), [{"x": "a"}, None, {"x": None, "y": 3}])
    same(tde.Collator(nulls={"y": -1})(data[[0]]), {"x": ["a"], "y": tensor([-1])})


@pytest.mark.parametrize(
    "sample", [(1, 2.5), (np.ones(2), np.zeros(2)), ([1, 2], [3, 0.1]), ((1, 2), (3, 4))]
)
def test_tuples_are_rows_to_stack_and_pad(sample):
    for call in (tde.stack, tde.pad, partial(tde.stack, dtype=torch.float64)):
        same(call(tde.Dataset([sample] * 2)), call([sample] * 2))


def test_a_dtype_that_torch_lacks_is_named():
    with pytest.raises(TypeError, match="longdouble"):
        tde.Dataset(np.ones(3, np.longdouble))[0]


def test_a_column_has_one_dtype_in_every_batch():
    data = tde.Dataset([{"v": 1, "ids": []}, {"v": 2.5, "ids": [7]}, {"v": None, "ids": [8]}])
    for row in range(3):
        batch = tde.Collator({"ids": tde.pad}, nulls=0)(data[[row]])
        assert (batch["v"].dtype, batch["ids"].dtype) == (torch.float64, torch.int64)


def test_a_sample_has_tensors_for_its_numbers():
    data = tde.Dataset(
        pa.table({"n": [None, 1], "l": [[1, None], [2]], "ll": [[[1], [2, 3]], [[4]]], "t": ["a", None]})
    )
    same(data[0], {"n": None, "l": [tensor(1), None], "ll": [tensor([1]), tensor([2, 3])], "t": "a"})
    same(list(data), [data[0], {"n": tensor(1), "l": tensor([2]), "ll": tensor([[4]]), "t": None}])


X, Y = np.arange(6).reshape(3, 2), torch.arange(3.0)


@pytest.mark.parametrize(
    "make", [Pair, Point, lambda x, y: collections.OrderedDict(x=x, y=y), lambda *both: both]
)
def test_a_container_of_sources_keeps_its_class(make):
    for source in (make(X, Y), [make(x, y) for x, y in zip(X, Y, strict=True)]):
        batch = tde.Collator()(tde.Dataset(source)[[2, 0]])
        assert type(batch) is type(tde.Dataset(source)[0]) is type(make(X, Y))
        assert repr(batch) == repr(make(tensor([[4, 5], [0, 1]]), tensor([2.0, 0])))


def test_torchs_datasets_and_our_own_are_sources():
    inner = Subset(TensorDataset(torch.from_numpy(X), Y), [2, 1])
    data = tde.Dataset({"a": inner, "b": tde.Dataset(["p", "q", "r"])[[0, 2]]})
    same(tde.as_tensors(data[[1, 0]]), {"a": (tensor([[2, 3], [4, 5]]), tensor([1.0, 2])), "b": ["r", "p"]})


def test_a_tensordict_keeps_its_class_and_batch_size():
    source = library("tensordict").TensorDict(
        {"x": X, "in": {"y": Y[:, None].expand(3, 2)}, "t": "all"}, [3, 2]
    )
    data = tde.Dataset(source)
    batch = tde.Collator()(data[[2, 0, 2, 2]])
    assert (type(batch), batch.batch_size, data[1].batch_size) == (type(source), (4, 2), (2,))
    assert (batch.exclude("t") == source[[2, 0, 2, 2]].exclude("t")).all()
    assert data[1].get("t").tolist() == source[1].get("t").tolist()


@table(
    {
        "jax": (jnp.arange(3, dtype="int16"), tensor([2, 0], dtype=torch.int16)),
        "array": (array.array("b", [0, 1, 2]), tensor([2, 0], dtype=torch.int8)),
        "range": (range(3), tensor([2, 0])),
        "strings": (np.array(["a", "b", "c"]), ["c", "a"]),
        "masked": (np.ma.array([0, 1, 2], mask=[0, 0, 1]), tensor([-1, 0])),
        "times": (np.array([0, 1, "NaT"], "M8[s]"), tensor([-1, 0])),
        "records": (
            np.array([(0, "a"), (1, "b"), (2, "c")], "i8,U1"),
            {"f0": tensor([2, 0]), "f1": ["c", "a"]},
        ),
        "pandas nullable": (pd.Series([0, 1, None], dtype="Int64"), tensor([-1, 0])),
        "pandas objects": (pd.Series(["a", np.nan, "c"], dtype=object), ["c", "a"]),
        "polars structs in lists": (pl.Series([[{"a": 0}], [], [{"a": 2}]]), {"a": tensor([[2], [0]])}),
        "a stream": (pa.table({"a": [0, 1, 2]}).to_reader(), {"a": tensor([2, 0])}),
        "dask": (da.arange(3, chunks=2), tensor([2, 0])),
    },
    ("source", "expected"),
)
def test_other_arrays_and_columns(source, expected):
    data = tde.Dataset(source)
    same(tde.as_tensors(data[[2, 0]], nulls=-1), expected)
    same(tde.Collator(nulls=-1)(list(data[[2, 0]])), expected)


def test_a_column_with_no_dtype_matters_only_if_it_is_converted():
    data = tde.Dataset(
        pa.table({"m": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int8())), "y": [1, 2]})
    )
    assert tde.as_tensors(data[[1, 0]], {"m": list})["m"] == [[], [("k", 1)]]
    with pytest.raises(TypeError, match=r"\['m'\].*map"):
        tde.as_tensors(data[[0]])


def test_changing_a_categorical_cannot_lead_outside_its_categories():
    column = pd.Series(["a", "b"], dtype="category")
    data = tde.Dataset(column)
    column.array[0] = None
    assert tde.as_tensors(data) == ["a", "b"]


def test_aten_indexes_what_only_it_can():
    weights = torch.ones(3, 2, requires_grad=True)
    tde.stack(tde.Dataset(weights)[[2, 2, 0]], scale=2).sum().backward()
    assert weights.grad.tolist() == [[2, 2], [0, 0], [4, 4]]
    assert tde.Collator()(tde.Dataset({"x": torch.ones(3, device="meta")})[[1]])["x"].is_meta
    assert tde.as_tensors(tde.Dataset(torch.eye(3).to_sparse())[[2]]).to_dense().tolist() == [[0, 0, 1]]
    assert type(tde.stack(tde.Dataset(torch.ones(3, 2).as_subclass(Marked))[[1]])) is Marked


class Stored:
    shape, dtype = (9, 2), np.dtype("i8")

    def __init__(self):
        self.asked = []

    def __getitem__(self, rows):
        self.asked.append(np.arange(9)[rows].tolist())
        return np.arange(18).reshape(9, 2)[rows]


def test_an_array_in_storage_is_asked_for_each_row_once_and_in_order():
    source = Stored()
    view = tde.Dataset({"x": source})[[7, 2, 7, 4]]
    assert source.asked == []
    assert tde.Collator()(view)["x"][:, 0].tolist() == [14, 4, 14, 8]
    assert [sample["x"][0] for sample in view] == [14, 4, 14, 8]
    assert source.asked == [[2, 4, 7]] * 2


def test_hdf5_and_zarr(tmp_path):
    with library("h5py").File(tmp_path / "a.h5", "w") as file:
        stored = file.create_dataset("x", data=X, maxshape=(None, 2))
        data = tde.Dataset({"h": stored, "z": library("zarr").array(X)})
        for rows in ([2, 0, 2], [2, 1], []):
            same(tde.as_tensors(data[rows]), dict.fromkeys("hz", tensor(X[rows])))
        stored.resize(2, axis=0)
        with pytest.raises(RuntimeError, match="shrunk"):
            tde.as_tensors(data[1:])
    with pytest.raises(ValueError, match="closed"):
        data[0]


def test_a_group_is_a_mapping_of_sources(tmp_path):
    with library("h5py").File(tmp_path / "a.h5", "w") as file:
        for group in (file, library("zarr").group()):
            group["y"], group["in/x"] = np.arange(3), X
            data = pickle.loads(pickle.dumps(tde.Dataset(group))) if group is not file else tde.Dataset(group)
            same(tde.Collator()(data[[2, 0]]), {"in": {"x": tensor(X[[2, 0]])}, "y": tensor([2, 0])})


@pytest.mark.parametrize("options", [{}, {"chunks": 7}, {"chunks": 300, "compression": "gzip"}], ids=str)
@pytest.mark.parametrize("width", [1, 9000])
def test_rows_of_hdf5_in_any_layout(options, width, tmp_path):
    values = np.arange(700 * width, dtype=">i4").reshape(700, width)
    options = options and {**options, "chunks": (options["chunks"], width)}
    with library("h5py").File(tmp_path / "a.h5", "w") as file:
        data = tde.Dataset(file.create_dataset("x", data=values, **options))
        for count in (2, 30, 500):
            rows = np.random.default_rng(count).integers(700, size=count)
            assert np.array_equal(tde.stack(data[rows]), values[rows])


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize(
    "make",
    [
        torch.Tensor.to_sparse,
        lambda dense: dense.to_sparse(1),
        torch.Tensor.to_sparse_csr,
        torch.Tensor.to_sparse_csc,
        lambda dense: torch.cat([dense[:4].to_sparse(), dense[4:].to_sparse()]),
    ],
)
def test_rows_of_a_sparse_tensor_in_any_layout(make):
    dense = torch.arange(45.0).view(9, 5) * (torch.arange(45).view(9, 5) % 7 == 3)
    data = pickle.loads(pickle.dumps(tde.Dataset(make(dense))))
    for rows in ([8, 1, 0, 8, 5], [5], []):
        batch = tde.as_tensors(data[rows])
        assert batch.is_sparse
        same(batch.to_dense(), dense[rows])


@pytest.mark.parametrize(
    "hold", [lambda column: column, lambda column: column.to_pandas(types_mapper=pd.ArrowDtype)]
)
def test_maps_in_many_chunks(hold):
    rows = [[("k", at)] * (at % 3) for at in range(9)]
    whole = pa.array(rows, pa.map_(pa.string(), pa.int8()))
    data = tde.Dataset(hold(pa.chunked_array([whole[:0], whole[:2], whole[:0], whole[2:]])))
    assert list(pickle.loads(pickle.dumps(data))[[8, 1, 2, 0]]) == [rows[at] for at in (8, 1, 2, 0)]


def test_later_writes_show():
    ring, more = np.zeros(3), torch.zeros(3)
    view = tde.Dataset((ring, more))[[1]]
    ring[1] = 4
    more.share_memory_().fill_(5)
    assert [each.item() for each in tde.as_tensors(view)] == [4, 5]


def test_a_source_that_has_shrunk_is_an_error():
    ring, whole, freed = np.zeros(100), torch.zeros(100), torch.zeros(100)
    views = [tde.Dataset(each)[[99]] for each in (ring, whole, freed)]
    ring.resize(1, refcheck=False)
    whole.resize_(1)
    freed.untyped_storage().resize_(0)
    for view in views:
        with pytest.raises(RuntimeError, match=r"shrunk|resized"):
            tde.stack(view)


@pytest.mark.parametrize("dtype", ["u2", "U2"])
def test_a_map_that_is_cut_short_or_closed_is_an_error(tmp_path, dtype):
    mapped = np.memmap(tmp_path / "a", dtype, "w+", shape=100_000)
    view = tde.Dataset(np.lib.stride_tricks.sliding_window_view(mapped, 4))[[-1]]
    os.truncate(tmp_path / "a", 10)
    with pytest.raises(RuntimeError, match="shrunk"):
        tde.as_tensors(view)
    mapped._mmap.close()
    with pytest.raises(ValueError, match="closed"):
        view[0]


def test_an_anonymous_map_that_is_resized_is_an_error():
    memory = mmap.mmap(-1, 1 << 20, mmap.MAP_PRIVATE)
    view = tde.Dataset(np.ndarray(1 << 20, "u1", memory))[[-1]]
    assert tde.stack(view).tolist() == [0]
    memory.resize(4096)
    with pytest.raises(RuntimeError, match="shrunk"):
        tde.stack(view)


class Computed(TensorDataset):
    def __getitem__(self, index):
        return 0


def cycle():
    source = {}
    source["x"] = source
    return source


@table(
    {
        "lengths differ": ({"x": X, "in": {"y": [1]}}, ValueError, r"3 rows in source\['in'\].*found 1"),
        "no axis": ({"x": np.array(1)}, TypeError, r"source\['x'\].*no axis"),
        "a number": ({"x": 3}, TypeError, r"source\['x'\].*int"),
        "text": ("abc", TypeError, "str$"),
        "a generator": (iter([1]), TypeError, "iterator"),
        "a dataset that computes": (Computed(Y), TypeError, "Computed has a __getitem__"),
        "a cycle": (cycle(), ValueError, "cycle"),
        "a cycle in a sample": ([cycle()], ValueError, "cycle"),
        "a name twice": (pa.table([[1], [2]], names=["a", "a"]), ValueError, "distinct"),
        "a bad subset": (Subset(TensorDataset(Y), [3]), IndexError, "index 3"),
    },
    ("source", "error", "message"),
)
def test_a_bad_source_is_named(source, error, message):
    with pytest.raises(error, match=message):
        tde.Dataset(source)


def test_stack_names_the_column_that_is_no_number():
    with pytest.raises(TypeError, match="column 't'"):
        tde.stack(tde.Dataset(pa.table({"n": [1], "t": ["a"]})))


def test_threads_gather_from_one_dataset():
    column = pa.chunked_array([np.arange(start, start + 1000) for start in range(0, 50_000, 1000)])
    view = tde.Dataset({"a": column, "b": column.combine_chunks(), "c": column.slice(0).to_numpy()})[::-1]

    def agrees(seed):
        rows = torch.randint(50_000, (20_000,), generator=torch.Generator().manual_seed(seed))
        whole, batch = tde.as_tensors(view), tde.as_tensors(view[rows])
        return all(torch.equal(batch[key], 49_999 - rows) and whole[key][0] == 49_999 for key in "abc")

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, range(16)))


def test_nothing_is_leaked():
    source = {
        "x": np.arange(3),
        "l": pa.array([[1], [2, 3], None]),
        "o": [len, max, min],
        "t": ["a", "b", "c"],
    }
    data = tde.Dataset(source)
    calls = [
        lambda: tde.Dataset(source)[0],
        lambda: tde.as_tensors(data[[0, 1]], {"l": tde.pad}, categories={"t": ["a", "b"]}),
        lambda: tde.as_tensors(data[[0, 2]]),
        lambda: list(data.__getitems__([1, 2])),
    ]
    assert_no_reference_leaks(calls, [*source.values(), data._source, data._rows, len])


def test_a_cycle_through_a_dataset_is_collected():
    owner = Point(None, None)
    owner.x = tde.Dataset([owner.__repr__])[:]
    watched = weakref.ref(owner)
    del owner
    gc.collect()
    assert watched() is None


def test_a_tuple_of_subclass_tensors_stacks_to_that_class():
    class Marked(torch.Tensor):
        pass

    rows = torch.arange(6).reshape(3, 2).as_subclass(Marked)
    batch = tde.stack(tde.Dataset((rows, rows))[[1]])
    assert (type(batch), batch.tolist()) == (Marked, [[[2, 3], [2, 3]]])


@pytest.mark.parametrize("hold", [list, np.array])
def test_a_pandas_column_of_equally_long_rows(hold):
    frame = library("pandas").DataFrame({"x": [hold([2.5, 1]), hold([10.0, 3])]})
    assert tde.as_tensors(tde.Dataset(frame)[[1, 0]])["x"].tolist() == [[10, 3], [2.5, 1]]
