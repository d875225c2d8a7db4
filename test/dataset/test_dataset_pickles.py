"""A pickle of a Dataset has just the rows that it had, or names the file that has changed."""

import copy
import io
import pickle
import shutil

import isolated
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from batch_checks import described, table
from libraries import library
from numpy.lib.stride_tricks import sliding_window_view
from torch.utils.data import ConcatDataset, DataLoader, TensorDataset

import torch_dlpack_ext as tde

SECRET = "a secret that is held out"
TEXTS = ["the first of the rows to train on", SECRET, None, "the last of the rows to train on"]
NUMBER = int.from_bytes(b"held out", "little")
NUMBERS = [1, NUMBER, 3, 4]
LISTS = [[1], [NUMBER, 2], None, []]


def hub(**columns):
    return library("datasets").Dataset.from_dict(columns)


HOLDS_A_SECRET = {
    "text": lambda: TEXTS,
    "lists": lambda: LISTS,
    "lists of one length": lambda: [[1], [NUMBER], None, [4]],
    "lists of one length, before nulls": lambda: [None, [NUMBER], None, None],
    "tensors": lambda: [torch.tensor([each] * (at + 1)) for at, each in enumerate(NUMBERS)],
    "mixed": lambda: [np.array([1]), torch.tensor([NUMBER]), np.array([3]), np.array([4])],
    "objects": lambda: [each and each.encode() for each in TEXTS],
    "dicts with gaps": lambda: [{"t": TEXTS[0]}, {"t": SECRET, "n": NUMBER}, {"n": 3}, {"t": "", "n": 4}],
    "columns": lambda: {"t": TEXTS, "l": LISTS, "n": NUMBERS},
    "ndarray": lambda: np.array(NUMBERS),
    "object ndarray": lambda: np.array(TEXTS, object),
    "masked": lambda: np.ma.array(NUMBERS, mask=[0, 0, 1, 0]),
    "tensor": lambda: torch.tensor(NUMBERS),
    "sparse": lambda: torch.tensor(NUMBERS)[:, None].to_sparse(),
    "TensorDataset": lambda: TensorDataset(torch.tensor(NUMBERS)),
    "ConcatDataset": lambda: ConcatDataset([TensorDataset(each) for each in torch.tensor(NUMBERS).chunk(2)]),
    "Arrow": lambda: pa.table({"t": pa.chunked_array([TEXTS[:3], TEXTS[3:]]), "l": LISTS}),
    "Arrow views": lambda: pa.array(TEXTS, pa.string_view()),
    "Arrow dictionary": lambda: pa.array(TEXTS).dictionary_encode(),
    "Arrow structs": lambda: pa.array([{"t": each} for each in TEXTS]),
    "Arrow lists of structs": lambda: pa.array([[{"t": each}] for each in TEXTS]),
    "polars": lambda: pl.DataFrame({"t": TEXTS, "l": LISTS, "s": [[{"t": each}] for each in TEXTS]}),
    "pandas": lambda: pd.DataFrame(
        {"t": TEXTS, "c": pd.Categorical(TEXTS), "n": NUMBERS, "m": pd.array([1, NUMBER, None, 4])}
    ),
    "zarr in memory": lambda: library("zarr").array(np.array(NUMBERS), compressor=None, zarr_format=2),
    "hub": pytest.param(
        lambda: hub(t=TEXTS, l=LISTS, s=[[{"t": each}] for each in TEXTS]), marks=pytest.mark.jobs
    ),
    "hub as torch": pytest.param(lambda: hub(n=NUMBERS).with_format("torch"), marks=pytest.mark.jobs),
}


def samples(data):
    return repr(list(data))


@table(HOLDS_A_SECRET, "make")
@pytest.mark.parametrize("rows", [[3, 0, 2, 0], slice(2, None), slice(3, 1, -1), [2], []], ids=str)
def test_a_view_holds_only_its_own_rows(make, rows):
    data = tde.Dataset(make())
    assert b"held out" in pickle.dumps(data).replace(b"\0", b"")
    saved = pickle.dumps(data[rows])
    assert b"held out" not in saved
    assert samples(pickle.loads(saved)) == samples(data[rows]) == samples(copy.deepcopy(data[rows]))


@table(
    {
        "a tensor": lambda: torch.tensor(NUMBERS)[2:],
        "an Arrow table": lambda: pa.table({"t": TEXTS}).slice(2),
        "a split": pytest.param(lambda: hub(t=TEXTS).select([3, 0]), marks=pytest.mark.jobs),
    },
    "make",
)
def test_a_source_that_is_a_slice_holds_only_its_own_rows(make):
    saved = pickle.dumps(tde.Dataset(make()))
    assert b"held out" not in saved
    assert samples(pickle.loads(saved)) == samples(tde.Dataset(make()))


@pytest.mark.parametrize(
    "windows",
    [
        lambda series: sliding_window_view(series, 100),
        lambda series: sliding_window_view(series[::-1], 100)[::-1],
        lambda series: torch.tensor(series).unfold(0, 100, 1),
        lambda series: TensorDataset(torch.tensor(series).unfold(0, 100, 1)),
    ],
)
def test_a_split_of_windows_stays_small_and_holds_only_what_they_show(windows):
    series = np.arange(1000)
    series[500] = NUMBER
    view = tde.Dataset(windows(series))[[*range(401), *range(501, 901)]]
    saved = pickle.dumps(view)
    assert len(saved) < 30_000
    assert b"held out" not in saved
    assert described(list(pickle.loads(saved))) == described(list(view))


@pytest.mark.parametrize("hold", [np.asarray, lambda objects: pd.DataFrame({"k": objects})])
def test_a_view_of_objects_keeps_the_dtype_of_its_column(hold):
    view = tde.Dataset(hold(np.array([1, 0.5, 2], object)))[[2, 0]]
    assert described(tde.as_tensors(pickle.loads(pickle.dumps(view)))) == described(tde.as_tensors(view))


def test_a_view_of_a_tensor_that_requires_grad_can_be_copied():
    batch = tde.stack(copy.deepcopy(tde.Dataset(torch.arange(3.0, requires_grad=True))[[2, 0]]))
    assert (batch.tolist(), batch.requires_grad) == ([2, 0], True)


@pytest.mark.parametrize("rows", [4, 5_000_000])
def test_a_map_survives_a_copy_of_its_file_but_not_a_new_one(rows, tmp_path):
    path, spare = tmp_path / "rows.npy", tmp_path / "spare.npy"
    np.save(path, np.arange(rows))
    saved = pickle.dumps(tde.Dataset(np.load(path, "r")))
    shutil.copy(path, spare).replace(path)
    assert (len(saved) < 2000, pickle.loads(saved)[-1]) == (True, rows - 1)
    np.save(spare, np.arange(rows)[::-1])
    spare.replace(path)
    with pytest.raises(ValueError, match=r"rows\.npy has changed"):
        pickle.loads(saved)


@pytest.mark.jobs
def test_a_hub_dataset_that_is_saved_anew_is_refused(tmp_path):
    hub(x=range(4), y=range(4)).save_to_disk(tmp_path / "rows")
    saved = pickle.dumps(tde.Dataset(library("datasets").load_from_disk(tmp_path / "rows"))[[2]])
    assert list(pickle.loads(saved)) == [{"x": 2, "y": 2}]
    shutil.rmtree(tmp_path / "rows")
    hub(x=range(6), y=range(6)).save_to_disk(tmp_path / "rows")
    with pytest.raises(ValueError, match=r"rows.*has changed"):
        pickle.loads(saved)


def test_hdf5_goes_by_the_file_that_is_open(tmp_path, monkeypatch):
    h5py = library("h5py")
    for number, name in enumerate("ab"):
        (tmp_path / name).mkdir()
        with h5py.File(tmp_path / name / "rows.h5", "w") as file:
            file["x"] = [number] * 3
    monkeypatch.chdir(tmp_path / "a")
    with h5py.File("rows.h5") as file:
        data = tde.Dataset(file["x"])
        monkeypatch.chdir(tmp_path / "b")
        saved = pickle.dumps(data)
    assert tde.stack(pickle.loads(saved)).tolist() == [0] * 3
    (tmp_path / "b/rows.h5").replace(tmp_path / "a/rows.h5")
    with pytest.raises(ValueError, match=r"rows\.h5 has changed"):
        pickle.loads(saved)


@pytest.mark.parametrize("hold", [np.asarray, torch.from_numpy, pa.array])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda data: pickle.loads(pickle.dumps(data))])
def test_a_writable_map_goes_by_value(hold, duplicate, tmp_path):
    ring = np.memmap(tmp_path / "ring", "i8", "w+", shape=2)
    kept = duplicate(tde.Dataset(hold(ring)))
    ring.fill(9)
    assert tde.stack(kept).tolist() == [0, 0]


@table(
    {
        "polars": (pl.Series, lambda series: series.sort(in_place=True)),
        "pandas": (pd.Series, lambda series: series.sort_values(inplace=True)),
    },
    ("make", "sort"),
)
def test_a_series_that_is_sorted_in_place_has_one_answer(make, sort):
    data = tde.Dataset(series := make(["b", "c", "a"]))
    sort(series)
    assert list(pickle.loads(pickle.dumps(data))) == list(data) == ["b", "c", "a"]


@pytest.mark.parametrize("hold", [torch.from_numpy, torch.tensor])
def test_the_columns_of_one_tensor_take_its_room(hold):
    base = hold(np.arange(50_000).reshape(500, 100))
    saved = pickle.dumps(tde.Dataset({str(at): base[:, at] for at in range(100)}))
    assert len(saved) < base.nbytes * 1.2
    assert tde.stack(pickle.loads(saved)).equal(base)


def test_map_location_leaves_a_packed_list_whole():
    rows, file = [{"a": [1, 2], "t": "x"}, {"a": [3]}], io.BytesIO()
    torch.save(tde.Dataset(rows), file)
    assert list(torch.load(io.BytesIO(file.getvalue()), "meta", weights_only=False)) == rows


@pytest.mark.slow
def test_hundreds_of_columns_reach_a_forkserver_worker(tmp_path):
    ring = np.memmap(tmp_path / "ring", "i8", "w+", shape=(2, 3))
    ring[:] = [[1, 2, 3], [4, 5, 6]]
    source = {
        "packed": [{str(key): [key] * length for key in range(300)} for length in (1, 2)],
        "tensors": {str(key): torch.tensor([key, -key]) for key in range(300)},
        "borrowed": tuple(torch.from_numpy(np.array(ring)).unbind(1)),
        "mapped": tuple(torch.from_numpy(ring).unbind(1)),
    }
    data = tde.Dataset(source)
    loader = DataLoader(data, 2, collate_fn=samples, num_workers=1, multiprocessing_context="forkserver")
    # A server that outlived this test would break others, so it ends with a child.
    expected = list(DataLoader(data, 2, collate_fn=samples))
    assert isolated.in_fork(lambda: list(loader) == expected, timeout=300) == 0
