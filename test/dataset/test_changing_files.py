"""A mapped file that is closed, cut short or rewritten between two batches is an error, and no crash."""

import mmap
import os

import numpy as np
import pyarrow as pa
import pytest
import torch
from batch_checks import table
from libraries import library

import torch_dlpack_ext as tde

ROWS = 10_000


def arrow_file(path, values):
    whole = pa.table({"x": values})
    with pa.ipc.new_file(path, whole.schema) as writer:
        writer.write_table(whole, max_chunksize=ROWS // 4)
    return pa.ipc.open_file(pa.memory_map(str(path))).read_all()["x"]


def raw_file(path, mode="r"):
    np.arange(ROWS).tofile(path)
    return np.memmap(path, "i8", mode)


def maps():
    return pa.array([[(at, at)] for at in range(ROWS)], pa.map_(pa.int64(), pa.int64()))


def hub_file(path, values=range(ROWS), format=None):
    whole = pa.table({"x": values})
    with pa.ipc.new_stream(path, whole.schema) as writer:
        writer.write_table(whole)
    return library("datasets").Dataset.from_file(str(path)).with_format(format)


MAPPERS = {
    "Arrow numbers": lambda path: arrow_file(path, np.arange(ROWS)),
    "Arrow lists": lambda path: arrow_file(path, [[at] for at in range(ROWS)]),
    "Arrow text": lambda path: arrow_file(path, list(map(str, range(ROWS)))),
    "hub": pytest.param(hub_file, marks=pytest.mark.jobs),
    "hub dates": pytest.param(
        lambda path: hub_file(path, np.arange(ROWS).astype("M8[s]")), marks=pytest.mark.jobs
    ),
    "hub text as torch": pytest.param(
        lambda path: hub_file(path, list(map(str, range(ROWS))), "torch"), marks=pytest.mark.jobs
    ),
    "ndarray": raw_file,
    "ndarray over Arrow": lambda path: arrow_file(path, np.arange(ROWS)).chunk(3).to_numpy(),
    "ndarray of bytes": lambda path: raw_file(path).view("S8"),
    "tensor that requires grad": lambda path: torch.from_numpy(raw_file(path).view("f8")).requires_grad_(),
    "tensor": lambda path: torch.from_numpy(raw_file(path)),
}


def rewrite(path):
    path.write_bytes(b"\xff" * path.stat().st_size)
    os.utime(path, ns=(0, path.stat().st_mtime_ns + 10**9))  # The clock of a file system ticks slowly.


@pytest.mark.filterwarnings("ignore:.*not writable")
@table(MAPPERS, "make")
@table(
    {"cut short": (lambda path: os.truncate(path, 100), "shrunk"), "rewritten": (rewrite, "rows has been")},
    ("change", "message"),
)
def test_a_file_that_changes_between_batches_is_an_error(make, change, message, tmp_path):
    data = tde.Dataset(make(tmp_path / "rows"))
    view = data[[-1, -2]]
    tde.as_tensors(view)
    change(tmp_path / "rows")
    for read in (lambda: tde.as_tensors(view), lambda: data[-1], data.__getstate__):
        with pytest.raises(RuntimeError, match=message):
            read()


@pytest.mark.filterwarnings("ignore:.*not writable")
@table(MAPPERS, "make")
def test_a_file_that_is_replaced_stays_as_it_was(make, tmp_path):
    view = tde.Dataset(make(tmp_path / "rows"))[[-1, 0]]
    before = repr(list(view))
    (tmp_path / "new").write_bytes(b"new")
    (tmp_path / "new").replace(tmp_path / "rows")
    assert repr(list(view)) == before


@table(
    {
        "maps": lambda path: arrow_file(path, maps()),
        "one chunk of maps": lambda path: arrow_file(path, maps()).chunk(3),
        "structs": lambda path: arrow_file(path, [{"a": at} for at in range(ROWS)]),
        "structs of polars": lambda path: library("polars").from_arrow(
            arrow_file(path, [{"a": at} for at in range(ROWS)]).chunk(3)
        ),
    },
    "make",
)
def test_a_column_that_its_library_takes_from_is_checked_too(make, tmp_path):
    data = tde.Dataset({"x": make(tmp_path / "rows")})
    collate = tde.Collator({"x": list})
    assert len(collate(data[[-1, -2]])["x"]) == 2
    os.truncate(tmp_path / "rows", 100)
    for read in (lambda: collate(data[[-1, -2]]), lambda: data[-1], data.__getstate__):
        with pytest.raises(RuntimeError, match="shrunk"):
            read()


def test_only_the_shards_of_a_batch_count(tmp_path):
    shards = [arrow_file(tmp_path / name, np.arange(ROWS)) for name in "abc"]
    data = tde.Dataset(
        pa.chunked_array([[], *(chunk for each in shards for chunk in each.chunks), [7]], "int64")
    )
    os.truncate(tmp_path / "b", 0)
    assert tde.stack(data[[ROWS - 1, 2 * ROWS, -1]]).tolist() == [ROWS - 1, 0, 7]
    for rows in ([0, ROWS], [2 * ROWS - 1], slice(None)):
        with pytest.raises(RuntimeError, match="/b had"):
            tde.stack(data[rows])


@pytest.mark.parametrize("hold", [np.asarray, torch.from_numpy])
def test_a_writable_map_shows_what_is_written(hold, tmp_path):
    data = tde.Dataset(hold(raw_file(tmp_path / "rows", "r+")))
    rewrite(tmp_path / "rows")
    assert tde.stack(data[[5]]).tolist() == [-1]


@pytest.mark.parametrize("hold", [np.asarray, torch.from_numpy, pa.array])
def test_a_closed_map_is_an_error(hold, tmp_path):
    array = raw_file(tmp_path / "rows", "r+")
    data = tde.Dataset(hold(array))
    array._mmap.close()
    with pytest.raises(ValueError, match="closed"):
        tde.stack(data[[5]])


@pytest.mark.parametrize("hold", [np.asarray, torch.from_numpy])
def test_a_map_closed_under_a_resized_is_an_error(hold):
    mapping = mmap.mmap(-1, 2048 * 2048)
    image = tde.Resized(hold(np.ndarray((2048, 2048), "u1", mapping)), (4, 4))
    assert tde.stack([image]).sum() == 0
    mapping.close()
    with pytest.raises(ValueError, match="closed"):
        tde.stack([image])
