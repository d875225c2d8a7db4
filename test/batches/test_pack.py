"""pack(): rows are joined along their first axis, with the offsets that tell them apart."""

import gc
import pickle
import random
import re

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import torch
from batch_checks import Log, assert_no_reference_leaks, followed, masked, table
from producers import HasArray, address_of, contents
from ragged_rows import INT32S, as_row, assert_packed, list_column, random_lists
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import torch_dlpack_ext as tde

OPERATOR = torch.ops.torch_dlpack_ext.pack
ROWS = [[1], [], [2, 3]]

PLAIN = {
    "token lists": (ROWS, {}, [1, 2, 3], torch.int64, [0, 1, 1, 3]),
    "mixed sources promote": ((range(2), b"a", [0.5]), {}, [0, 1, 97, 0.5], torch.float32, [0, 2, 3, 4]),
    "a tensor of one element is a row": ([torch.ones(1)] * 2, {}, [1, 1], torch.float32, [0, 1, 2]),
    "an empty row has no say": (
        [np.zeros(0), np.ones((1, 2), "i1"), []],
        {},
        [[1, 1]],
        torch.int8,
        [0, 0, 1, 1],
    ),
    "one array": (np.arange(4, dtype="i2").reshape(2, 2).T, {}, [0, 2, 1, 3], torch.int16, [0, 2, 4]),
    "no rows": ([], {}, [], torch.float32, [0]),
    "only empty rows": ([[], []], {"dtype": torch.int8}, [], torch.int8, [0, 0, 0]),
    "an empty column": (pa.array([], INT32S), {}, [], torch.int32, [0]),
    "a column of no chunks": (pa.chunked_array([], INT32S), {}, [], torch.int32, [0]),
    "lists of equal lists": (
        pa.array([[[1, 2]], [], [[3, 4]]]),
        {},
        [[1, 2], [3, 4]],
        torch.int64,
        [0, 1, 1, 2],
    ),
    "None": ([None, [1, None]], {"nulls": 7}, [1, 7], torch.int64, [0, 0, 2]),
    "masked entries": ([masked([1, 2], [1, 0])], {"nulls": 7}, [7, 2], torch.int64, [0, 2]),
    "a null row of a fixed width is empty": (
        pa.array([None, [1, 2]], pa.list_(pa.int8(), 2)),
        {"nulls": 7},
        [1, 2],
        torch.int8,
        [0, 0, 2],
    ),
}


@pytest.mark.parametrize("pack", [tde.pack, OPERATOR], ids=["function", "operator"])
@table(PLAIN, ("rows", "options", "values", "dtype", "offsets"))
def test_rows_are_joined(pack, rows, options, values, dtype, offsets):
    assert list(map(contents, pack(rows, **options))) == [(values, dtype), (offsets, torch.int64)]


def test_any_mix_of_sources_matches_the_model():
    rng, numbers = random.Random(0), np.random.default_rng(0)
    for _ in range(200):
        shape = [rng.randint(1, 3) for _ in range(rng.randrange(3))]
        arrays = [
            numbers.integers(0, 100, [rng.choice([0, 1, 2, 40]), *shape]) for _ in range(rng.randrange(5))
        ]
        rows = [as_row(rng, values.astype(rng.choice(["u1", "i2", "i8", "f2", "f8"]))) for values in arrays]
        if rows and rng.random() < 0.2:
            rows[-1] = followed(arrays[-1].astype("f4"))
        dtype = rng.choice([None, torch.int8, torch.bfloat16])
        assert_packed(tde.pack(rows, dtype=dtype), [values.tolist() for values in arrays])


@pytest.mark.parametrize("widths", [[None], [None, 2], [3], [2, 2]], ids=str)
@pytest.mark.parametrize("nulls", [None, 1])
def test_a_list_column_matches_the_model_as_its_python_lists_do(widths, nulls):
    rng = random.Random(f"{widths}{nulls}")
    for _ in range(25):
        kind = rng.choice(["?", "u1", "i4", "i8", "f4", "f8"])
        rows = [random_lists(rng, widths, kind, 0.2 if nulls else 0) for _ in range(rng.choice([1, 3, 20]))]
        column = list_column(rng, rows, widths, kind)
        assert tde.pack(column, nulls=nulls).values.numpy().dtype == kind
        for source, dtype in [(column, None), (column, torch.float16), (rows, None)]:
            assert_packed(tde.pack(source, nulls=nulls, dtype=dtype), rows, nulls)


SHARED = {
    "a list": lambda values: pa.ListArray.from_arrays([0, 2, 4, 6], values),
    "a large list": lambda values: pa.LargeListArray.from_arrays([0, 2, 4, 6], values),
    "a fixed list": lambda values: pa.FixedSizeListArray.from_arrays(values, 2),
    "one chunk": lambda values: pa.chunked_array([pa.ListArray.from_arrays([0, 2, 4, 6], values)]),
    "polars": lambda values: pl.from_arrow(pa.LargeListArray.from_arrays([0, 2, 4, 6], values)),
}


@pytest.mark.skipif(torch.__version__ < "2.13", reason="older versions copy read-only memory at once")
@pytest.mark.parametrize("nulls", [None, 0])
@table(SHARED, "make")
def test_the_values_of_one_chunk_are_shared_until_they_are_written(make, nulls):
    memory = np.arange(6)
    values, offsets = tde.pack(make(pa.array(memory))[1:], nulls=nulls)
    assert address_of(values) == memory[2:].ctypes.data
    assert (values.add_(1).tolist(), offsets.tolist()) == ([3, 4, 5, 6], [0, 2, 4])
    assert memory.tolist() == list(range(6))


def test_the_result_outlives_its_column_and_never_writes_to_it():
    column = pa.array(ROWS, pa.large_list(pa.int64()))
    kept = tde.pack(column)
    for tensor in tde.pack(column):
        tensor.zero_()
    assert column.to_pylist() == ROWS
    del column
    gc.collect(0)
    pa.array([[9] * 3] * 3)
    assert_packed(kept, ROWS)


def test_it_feeds_an_embedding_bag():
    bag = torch.nn.EmbeddingBag(4, 2, mode="sum", include_last_offset=True)
    expected = torch.stack([bag.weight[row].sum(0) for row in ROWS])
    torch.testing.assert_close(bag(*tde.pack(pa.array(ROWS))), expected)


@pytest.mark.slow  # The first nested tensor imports much of torch.
def test_it_feeds_a_jagged_nested_tensor():
    rows = [torch.rand(length, 2) for length in (2, 0, 3)]
    torch.testing.assert_close(torch.nested.nested_tensor_from_jagged(*tde.pack(rows)).unbind(), rows)


def test_gradients_reach_each_row():
    first, second = followed([1.0]), followed([2.0, 3.0])
    tde.pack([first, [9], second], dtype=torch.float64).values.backward(torch.arange(4.0).double())
    assert (first.grad.tolist(), second.grad.tolist()) == ([0], [2, 3])


BAD = {
    "another axis differs": ([np.ones((2, 4)), np.ones((2, 3))], {}, ValueError, "rows[1]"),
    "ragged inner lists": ([[[1]], [[2], [3, 4]]], {}, ValueError, "rows[1]"),
    "ragged inner lists of a column": (pa.array([[[1]], [[2], [3, 4]]]), {}, ValueError, "rows[1]"),
    "an axis more": ([[1], np.ones((1, 1))], {}, ValueError, "rows[1]"),
    "a row with no axis": ([[1], torch.ones(())], {}, ValueError, "rows[1]"),
    "a string for a value": ([[1], ["a"]], {}, TypeError, "rows[1][0]"),
    "one number": (1, {}, TypeError, "rows"),
    "a null row": ([[1], None], {}, ValueError, "rows[1]"),
    "a null row of a column": (pa.array([[1], None]), {}, ValueError, "rows[1]"),
    "a null value in a later chunk": (pa.chunked_array([ROWS, [[1, None]]]), {}, ValueError, "rows[3]"),
    "narrowing": ([*ROWS, [128]], {"dtype": torch.int8}, OverflowError, "rows[3][0]"),
    "narrowing a column": (pa.array([*ROWS, [128]]), {"dtype": torch.int8}, OverflowError, "rows[3]"),
    "a fill value out of range": (pa.array([[None]], INT32S), {"nulls": 2**31}, OverflowError, "nulls"),
    "NaN to fill integers": ([[1, None]], {"nulls": np.nan}, ValueError, "nulls"),
    "a row whose size overflows": ([np.broadcast_to(True, 2**62)] * 4, {}, ValueError, "overflows"),
    "a total length that overflows": (
        [np.broadcast_to(True, 2**56)] * 256,
        {},
        MemoryError,
        "cannot allocate",
    ),
}


@table(BAD, ("rows", "options", "error", "naming"))
def test_bad_input_is_named(rows, options, error, naming):
    with pytest.raises(error, match=re.escape(naming)):
        tde.pack(rows, **options)


def test_reference_counts_are_left_alone():
    number, values = float("1.5"), np.ones(2)
    rows, column = [[number, None], values, HasArray(values)], pa.ListArray.from_arrays([0, 2], values)
    calls = [
        lambda: tde.pack(rows, nulls=number),
        lambda: OPERATOR(rows, nulls=number),
        lambda: tde.pack(column),
        lambda: tde.pack(rows),
    ]
    assert_no_reference_leaks(calls, [number, rows, column, tde.Packed, *rows])


def test_tracers_and_transforms_follow_it():
    def call(row):
        return tde.pack([row, [7.0]]).values

    assert make_fx(call)(torch.zeros(2))(torch.ones(2)).tolist() == [1, 1, 7]
    assert torch.vmap(call)(torch.eye(2)).tolist() == [[1, 0, 7], [0, 1, 7]]
    with FakeTensorMode() as mode:
        for rows in ([torch.ones(1), [], np.ones(2)], pa.array(ROWS)):
            assert [(t.shape, t.fake_mode) for t in tde.pack(rows)] == [((3,), mode), ((4,), mode)]


def test_devices_and_modes_apply():
    results = [tde.pack(pa.array(ROWS), device="meta"), tde.pack([torch.ones(1, device="meta"), [], [2, 3]])]
    with torch.device("meta"):
        results += [tde.pack(ROWS), OPERATOR(ROWS)]
    for packed in results:
        assert [(t.device.type, t.shape) for t in packed] == [("meta", (3,)), ("meta", (4,))]
    with Log() as log:
        tde.pack(ROWS)
    assert log.seen == [tde.pack]


def test_the_function_and_its_result_can_be_sent_between_processes():
    pack, packed = pickle.loads(pickle.dumps((tde.pack, tde.pack(ROWS))))
    assert pack is tde.pack
    assert type(packed) is tde.Packed and packed._fields == ("values", "offsets")
    assert_packed(packed, ROWS)
