"""What one batch call takes, the others take, and a key's options reach its function."""

import datetime
import gc
import json
import signal
from decimal import Decimal
from functools import partial

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from batch_checks import described
from libraries import library
from torch import tensor

import torch_dlpack_ext as tde

SECONDS = np.array([[1, 2], [3, 4]], "datetime64[s]")
DAYS = [[datetime.date(1970, 1, 1 + day) for day in row] for row in ([1, 2], [3, 4])]
DECIMALS = [[Decimal(1), Decimal(2)], [Decimal(3), Decimal(4)]]
TIME_LISTS = pa.array([[1, 2], [3, 4]], pa.list_(pa.timestamp("s")))
LEGS = [[{"wait": 1, "at": "a"}, {"wait": 3, "at": "b"}], [{"wait": 5, "at": "c"}], [], None]


def same(found, expected):
    assert described(found) == described(expected)


def through_pandas(column):
    """As pd.read_parquet gives it."""
    return pa.table({"c": column}).to_pandas()["c"]


@pytest.mark.parametrize(
    ("rows", "dtype"),
    [
        (SECONDS, torch.int64),
        (list(SECONDS), torch.int64),
        (TIME_LISTS, torch.int64),
        (through_pandas(TIME_LISTS), torch.int64),
        ([pd.Series(row) for row in SECONDS], torch.int64),
        (pa.array(DAYS), torch.int32),
        (through_pandas(pa.array(DAYS)), torch.int32),
        (pa.array(DECIMALS), torch.float64),
        (pl.Series(pa.array(DECIMALS)), torch.float64),
        (through_pandas(pa.array(DECIMALS)), torch.float64),
    ],
)
def test_every_call_takes_times_and_decimals(rows, dtype):
    expected = tensor([[1, 2], [3, 4]], dtype=dtype)
    for call in (tde.stack, tde.pad, tde.as_tensors, lambda rows: tde.pack(rows).values.view(2, 2)):
        same(call(rows), expected)


@pytest.mark.parametrize(
    "rows",
    [
        [[1, None], None],
        [[1, pd.NA], pd.NA],
        pa.array([[1, None], None]),
        list(pa.array([[1, None], None])),
        pl.Series([[1, None], None]),
        pa.table({"a": [1, None], "b": pa.array([None, None], "int8")}),
        pd.DataFrame({"a": [1, None], "b": [None, None]}, dtype="Int64"),
        np.ma.array([[1, 0], [0, 0]], mask=[[0, 1], [1, 1]]),
        [pa.array([1, None]), pd.array([None, None], "Int64")],
    ],
    ids=lambda rows: type(rows).__name__,
)
def test_stack_fills_nulls(rows):
    same(tde.stack(rows, nulls=-1), tensor([[1, -1], [-1, -1]]))
    same(tde.stack(rows, nulls=-1, permute=(0,), scale=2), tensor([[2.0, -2], [-2, -2]]))
    if not isinstance(rows, np.ma.MaskedArray):  # Without a fill, that is read as the constructors read it.
        with pytest.raises((TypeError, ValueError)):
            tde.stack(rows)


def test_a_fill_that_no_value_needs_does_not_have_to_fit():
    for rows in ([[1], None], pa.array([[1], None])):
        same(tde.pad(rows, nulls=-1, dtype=torch.uint8), tensor([[1], [0]], dtype=torch.uint8))


def test_rows_cut_to_nothing_keep_their_other_axes():
    for rows in ([[[1, 2, 3]]], pa.array([[[1, 2, 3]]]), [np.ones((1, 3))]):
        assert tde.pad(rows, length=0, truncate=True).shape == (1, 0, 3)


@pytest.mark.parametrize(
    "hold",
    [
        list,
        pa.array,
        lambda rows: [*map(np.array, rows)],
        lambda rows: [tensor(row).float().requires_grad_() for row in rows],
    ],
)
@pytest.mark.parametrize(("truncate", "kept"), [(True, [1, 2]), ("right", [1, 2]), ("left", [3, 4])])
def test_truncate_says_which_end_goes(hold, truncate, kept):
    rows = hold([[1, 2, 3, 4], [5]])
    assert tde.pad(rows, length=2, truncate=truncate).tolist() == [kept, [5, 0]]
    assert tde.pad(rows, length=2, truncate=truncate, side="left").tolist() == [kept, [0, 5]]


def test_truncate_takes_no_other_word():
    with pytest.raises(ValueError, match="truncate"):
        tde.pad([[1, 2]], length=1, truncate="middle")


@pytest.mark.slow
def test_compiled_calls_and_operators_take_the_same_options():
    def batches(long, short):
        return tde.pad([long, short], length=2, truncate="left"), tde.stack([short, short], nulls=0)

    rows = torch.arange(4), torch.arange(1)
    same(torch.compile(batches, backend="eager", fullgraph=True)(*rows), batches(*rows))
    same(torch.ops.torch_dlpack_ext.pad(list(rows), length=2, truncate="left"), batches(*rows)[0])


@pytest.mark.parametrize("hold", [dict, pa.table, pl.DataFrame, pd.DataFrame])
def test_nulls_and_categories_reach_a_batch_call(hold):
    table = hold({"ids": [None, [3, 4]], "tags": [["b", None], ["a"]]})
    fields = {"ids": tde.pack, "tags": partial(tde.pad, value=-7)}
    batch = tde.as_tensors(table, fields, nulls={"ids": 0, "tags": "?"}, categories={"tags": ["a", "b", "?"]})
    same(batch, {"ids": tde.Packed(tensor([3, 4]), tensor([0, 0, 2])), "tags": tensor([[1, 2], [0, -7]])})
    with pytest.raises(ValueError, match=r"data\['tags'\]\[1\]\[0\].*'a'"):
        tde.as_tensors(table, fields, nulls=0, categories={"tags": ["b"]})


def test_a_function_keeps_its_own_nulls_and_any_other_function_gets_none():
    data = {"ids": [[None]]}
    same(tde.as_tensors(data, {"ids": partial(tde.pad, nulls=5)}, nulls=0), {"ids": tensor([[5]])})
    assert tde.as_tensors(data, {"ids": lambda rows: rows}, nulls=0) == data


@pytest.mark.parametrize(
    "hold",
    [
        dict,
        pa.table,
        pl.DataFrame,
        lambda data: pa.table(data).to_pandas(),
        lambda data: pa.table(data).to_pylist(),
    ],
)
def test_a_nested_key_reaches_into_lists_of_structs(hold):
    collate = tde.Collator({("legs", "wait"): tde.pad}, nulls=0)
    expected = {"wait": tensor([[1, 3], [5, 0], [0, 0], [0, 0]]), "at": [["a", "b"], ["c"], [], None]}
    same(collate(hold({"legs": LEGS})), {"legs": expected})


def test_a_dictionary_of_structs_gives_the_fields_of_its_values():
    column = pa.DictionaryArray.from_arrays(pa.array([1, None, 0]), pa.array([{"a": 5}, {"a": 6}]))
    same(tde.as_tensors(column, nulls=-1), {"a": tensor([6, -1, 5])})


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_a_variable_shape_tensor_is_padded_in_its_logical_shape(order):
    rows = [np.arange(2).reshape(1, 2), None, np.arange(6).reshape(3, 2)]
    storage = pa.struct({"data": pa.list_(pa.int64()), "shape": pa.list_(pa.int32(), 2)})
    cells = [None if row is None else {"data": row.ravel(), "shape": row.shape} for row in rows]
    metadata = {
        "ARROW:extension:name": "arrow.variable_shape_tensor",
        "ARROW:extension:metadata": json.dumps({"permutation": order}),
    }
    table = pa.table([pa.array(cells, storage)], pa.schema([pa.field("x", storage, metadata=metadata)]))
    table = pa.table(pa.RecordBatchReader.from_stream(table))  # The import makes it an extension column.
    pad = partial(tde.pad, dim=(0, 1), nulls=0)
    same(
        tde.as_tensors(table, {"x": pad})["x"],
        pad([row if row is None else row.transpose(order) for row in rows]),
    )


def test_periods_are_their_ordinals():
    frame = pd.DataFrame({"p": pd.PeriodIndex(["2020-01", None], freq="M")})
    for table in (frame, pa.table(frame), pl.from_arrow(pa.table(frame))):
        same(tde.as_tensors(table, nulls=-1), {"p": tensor([600, -1])})
        same(tde.stack(table["p"], nulls=-1), tensor([600, -1]))
        same(tde.as_tensors(table, nulls=-1, categories={"p": [0, 600]}), {"p": tensor([1, -1])})


@pytest.mark.jobs
def test_hugging_face_arrays_with_a_ragged_axis():
    import datasets

    rows = [[[1.0, 2.0]], [[3.0, 4.0], [5.0, 6.0]]]
    data = datasets.Dataset.from_dict(
        {"x": rows}, datasets.Features(x=datasets.Array2D((None, 2), "float32"))
    )
    for call in (tde.pad, tde.pack):
        same(tde.as_tensors(data, {"x": call}), {"x": call(rows)})


def test_lists_of_strings_as_pandas_reads_them():
    assert tde.as_tensors(through_pandas([["a", "b"], None, ["c"]])) == [["a", "b"], None, ["c"]]


def test_a_column_of_ml_dtypes():
    frame = pd.DataFrame({"a": np.ones(2, ml_dtypes.bfloat16)})
    same(tde.as_tensors(frame), {"a": torch.ones(2, dtype=torch.bfloat16)})


def test_a_compound_dataset_is_a_table(tmp_path):
    with library("h5py").File(tmp_path / "events.h5", "w") as file:
        file["events"] = records = np.array([(1, 0.5), (2, 1.5)], "i2,f4")
        same(tde.as_tensors(file["events"]), tde.as_tensors(records))


@pytest.mark.parametrize("categories", [np.arange(1000) * 3, [f"w{at}" for at in range(1000)]])
def test_a_short_slice_of_a_large_categorical(categories):
    column = pd.Categorical.from_codes([999, -1, 5, 999], categories)
    result = tde.as_tensors(column, nulls=-1, categories={(): [categories[5], categories[999]]})
    same(result, tensor([1, -1, 0, 1]))


def test_a_large_tree_can_be_interrupted():
    class Trap(dict):
        def __iter__(self):
            raise AssertionError("the walk went on to its end")

    def interrupt(*_):
        raise KeyboardInterrupt

    tree = [{"a": "text"}] * 100
    for _ in range(4):
        tree = [dict.fromkeys(range(30), tree)]
    handler = signal.signal(signal.SIGVTALRM, interrupt)
    gc.disable()  # An interrupt that came during some finaliser would be ignored.
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            tde.as_tensors((tree, Trap()))
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)
        gc.enable()


@pytest.mark.parametrize("rows", [1, 9])
def test_a_mixed_categorical_has_one_type_at_any_length(rows):
    assert tde.as_tensors(pd.Categorical([5] * rows, [1, 2, 3, 4, 5, "x"])) == [5] * rows
