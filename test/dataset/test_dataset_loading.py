"""A Dataset in a DataLoader: any collate_fn, forked and spawned workers, and pickles."""

import copy
import pickle
from pathlib import Path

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
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Subset, default_collate

import torch_dlpack_ext as tde

ROWS = [[3, 1], [4, 1], [5, 9]]


def sorted_in_place(batch):
    batch.sort(key=lambda row: -row[0])
    return batch


def changed_in_place(batch):
    batch[0] = batch[0] * 2
    return tde.stack(batch)


@pytest.mark.parametrize(
    "collate",
    [
        default_collate,
        tde.collate,
        tde.stack,
        tde.tensor,
        torch.stack,
        lambda batch: torch.cat(tensors=batch),
        pad_sequence,
        lambda batch: np.stack(batch).tolist(),
        lambda batch: np.array(batch).tolist(),
        lambda batch: list(zip(*batch, strict=True)),
        lambda batch: (isinstance(batch, list), len(batch), batch[-1], batch[1:], [] + batch),  # noqa: RUF005
        lambda batch: list(type(batch)(reversed(batch))),
        lambda batch: pickle.loads(pickle.dumps(batch)),
        lambda batch: list(sorted_in_place(batch)),
        changed_in_place,
    ],
)
def test_any_collate_fn_gets_the_samples(collate):
    found = next(iter(DataLoader(tde.Dataset(np.array(ROWS)), 3, collate_fn=collate)))
    assert described(found) == described(collate(list(torch.tensor(ROWS))))


def test_compiled_code_that_reads_the_list_directly_is_told_what_to_do():
    batch = tde.Dataset(np.array(ROWS)).__getitems__([0])
    with pytest.raises(pa.ArrowInvalid, match=r"pass list\(batch\)"):
        pa.array(batch)


def test_a_collate_fn_can_take_a_column():
    def collate(batch):
        assert type(batch["ids"]) is tde.Dataset
        return tde.pad(batch["ids"]).tolist(), batch[0]["ids"].tolist(), tde.pad(batch["ids"]).tolist()

    data = Subset(tde.Dataset({"ids": [[1], [2, 3], [4]]}), [1, 0])
    assert list(DataLoader(data, 2, collate_fn=collate)) == [([[2, 3], [1, 0]], [2, 3], [[2, 3], [1, 0]])]


@pytest.mark.parametrize("call", [tde.as_tensors, tde.stack, tde.pad, tde.Collator(), tde.tensor])
def test_batches_inside_a_list_are_read(call):
    data = tde.Dataset(np.array(ROWS))
    found = call([data.__getitems__([0, 1]), data.__getitems__([2, 0])])
    assert found.tolist() == [ROWS[:2], [ROWS[2], ROWS[0]]]


@pytest.mark.parametrize("call", [tde.as_tensors, tde.Collator(), lambda batch: tde.stack(batch["f"])])
def test_looking_at_the_batch_of_a_table_changes_nothing(call):
    data = tde.Dataset(
        {"f": [0.1, float("nan")], "rows": [[0.1], [0.2]], "t": pa.array([None, None], "string")}
    )
    batch = data.__getitems__([1, 0])
    repr(batch), batch[0]
    assert repr(described(call(batch))) == repr(described(call(data.__getitems__([1, 0]))))


def test_a_fields_function_gets_a_dataset():
    loader = DataLoader(
        tde.Dataset({"t": ["a", "b"]}), 2, collate_fn=tde.Collator({"t": lambda c: (type(c), *c)})
    )
    assert list(loader) == [{"t": (tde.Dataset, "a", "b")}]


class Doubled(tde.Dataset):
    def __getitem__(self, index):
        return super().__getitem__(index) * 2


def test_a_subclass_that_changes_its_samples_is_asked_for_them():
    data = Doubled(np.arange(3))
    data.note = "kept"
    for each in (data, pickle.loads(pickle.dumps(data)), copy.copy(data)):
        assert [batch.tolist() for batch in DataLoader(each, 3, collate_fn=tde.Collator())] == [[0, 2, 4]]
        assert (tde.stack(each).tolist(), each.note) == ([0, 2, 4], "kept")


def mapped_table(path, rows):
    whole = pa.table({"n": np.arange(rows), "l": pa.FixedSizeListArray.from_arrays(np.arange(rows * 2), 2)})
    with pa.ipc.new_file(path, whole.schema) as writer:
        writer.write_table(whole, max_chunksize=rows // 4)
    return pa.ipc.open_file(pa.memory_map(str(path))).read_all()


def mapped_array(path, rows, mode="r"):
    np.save(path, np.arange(rows))
    return np.load(path.with_suffix(".npy"), mmap_mode=mode)


def every_source(folder):
    return {
        "map": mapped_array(folder / "a", 8),
        "file": mapped_table(folder / "b", 8),
        "tensor": torch.arange(8),
        "samples": [{"ids": [at] * at, "name": str(at), "other": len} for at in range(8)],
        "frame": pd.DataFrame({"c": pd.Categorical(list("abababab")), "f": np.arange(8.0)}),
        "polars": pl.DataFrame({"s": [[{"a": at}] for at in range(8)]}),
    }


@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_workers_give_the_same_batches(start, tmp_path):
    data = tde.Dataset(every_source(tmp_path))[[7, 0, 3, 5, 1, 2]]
    collate = tde.Collator(
        {("samples", "ids"): tde.pad}, categories={("frame", "c"): tde.Vocabulary(["b", "a"])}
    )
    expected = described(list(DataLoader(data, 2, collate_fn=collate)))
    found = list(DataLoader(data, 2, collate_fn=collate, num_workers=2, multiprocessing_context=start))
    assert described(found) == expected == described(list(DataLoader(data, 2, collate_fn=collate)))


def test_a_worker_gathers_into_its_segment():
    def collate(batch):
        return tde._C._make_reference(tde.Collator()(batch)) is not None

    data = tde.Dataset(np.ones((2, 9)))
    loader = DataLoader(data, 2, collate_fn=collate, num_workers=1, multiprocessing_context="fork")
    assert list(loader) == [True]


LARGE = 200_000


@table(
    {
        "a map": (lambda path: mapped_array(path, LARGE)[5:], 2000),
        "a writable map, reversed": (lambda path: mapped_array(path, LARGE, "r+")[::-3], 2000),
        "windows of a map": (lambda path: sliding_window_view(mapped_array(path, LARGE), 99)[:, 1:], 2000),
        "a tensor over a map": (lambda path: torch.from_numpy(mapped_array(path, LARGE, "r+"))[1::2], 2000),
        "an Arrow file": (lambda path: mapped_table(path, LARGE), 5000),
        "windows in memory": (lambda _: sliding_window_view(np.arange(1000), 500), 10_000),
        "slices of one array": (
            lambda _: pa.Table.from_batches(pa.table({"n": range(1000)}).to_batches(20)),
            20_000,
        ),
    },
    ("make", "most_bytes"),
)
def test_a_pickle_holds_no_more_than_it_must(make, most_bytes, tmp_path):
    view = tde.Dataset(make(tmp_path / "a"))[[-1, 0, 17]]
    saved = pickle.dumps(pickle.loads(pickle.dumps(view)))
    assert len(saved) < most_bytes
    assert described(tde.as_tensors(pickle.loads(saved))) == described(tde.as_tensors(view))


def test_a_map_that_differs_from_its_file_goes_by_value(tmp_path):
    private, deleted = mapped_array(tmp_path / "a", 4, "c"), mapped_array(tmp_path / "b", 4)
    private[0] = 7
    (tmp_path / "b.npy").unlink()
    assert [each.item() for each in pickle.loads(pickle.dumps(tde.Dataset((private, deleted))))[0]] == [7, 0]


def test_a_pickle_of_a_file_that_has_shrunk_is_refused(tmp_path):
    saved = pickle.dumps(tde.Dataset(mapped_array(tmp_path / "a", 100)))
    np.save(tmp_path / "a", np.arange(2))
    with pytest.raises(ValueError, match="shrunk"):
        pickle.loads(saved)


def test_hdf5_goes_by_its_name(tmp_path):
    with library("h5py").File(tmp_path / "a.h5", "w") as file:
        saved = pickle.dumps(tde.Dataset(file.create_dataset("in/x", data=ROWS))[::-1])
    assert tde.stack(pickle.loads(saved)).tolist() == ROWS[::-1]


def save_every_source(folder):
    Path(folder, "saved").write_bytes(pickle.dumps(tde.Dataset(every_source(Path(folder)))))


@pytest.mark.slow
def test_a_pickle_outlasts_its_process(tmp_path):
    isolated.call(save_every_source, str(tmp_path))
    (tmp_path / "new").mkdir()
    found = pickle.loads((tmp_path / "saved").read_bytes())
    assert described(list(found)) == described(list(tde.Dataset(every_source(tmp_path / "new"))))
