"""Tables in many chunks, and DataFrames of many columns."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import torch_dlpack_ext as tde


def chunked_table(types, chunks, rows):
    values = np.arange(chunks * rows * len(types)).reshape(-1, len(types)) % 101
    columns = {
        f"c{i}": pa.chunked_array([part.astype(kind) for part in np.split(values[:, i], chunks)])
        for i, kind in enumerate(types)
    }
    return pa.table(columns), values


@pytest.mark.parametrize("types", [["f4"] * 3, ["i2"] * 2, ["f2"] * 2, ["f8", "i4", "u1"], ["f8"]])
@pytest.mark.parametrize(("chunks", "rows"), [(3, 2), (70, 1), (70, 40), (70, 600)])
def test_table_in_chunks(types, chunks, rows):
    table, values = chunked_table(types, chunks, rows)
    for convert in (tde.as_tensor, tde.tensor):
        result = convert(table)
        assert result.numpy().dtype == np.result_type(*types)
        assert result.stride() == (1, len(values))
        assert np.array_equal(result, values)
        result.zero_()
    assert np.array_equal(tde.tensor(table.slice(1), dtype=torch.int16), values[1:])
    out = np.empty(values.shape)
    tde.copy_into(out, table)
    assert np.array_equal(out, values)
    assert not tde.describe(table).shares_memory


def test_null_among_short_chunks_names_its_column():
    table = pa.table(
        {"a": pa.chunked_array([[1]] * 70), "b": pa.chunked_array([[1]] * 69 + [[None]], "int64")}
    )
    with pytest.raises(ValueError, match="1 null in column 'b'"):
        tde.tensor(table)


@pytest.mark.parametrize("one_shot", [False, True])
def test_chunks_that_only_their_export_keeps_alive(one_shot):
    schema = pa.schema({"a": pa.int64()})

    def export(requested_schema=None):
        batches = (pa.record_batch([pa.array([i] * 1000)], schema) for i in range(50))
        make = (
            pa.RecordBatchReader.from_batches(schema, batches) if one_shot else pa.Table.from_batches(batches)
        )
        return make.__arrow_c_stream__()

    producer = type("Producer", (), {"__arrow_c_stream__": staticmethod(export)})()
    assert tde.tensor(producer).flatten().tolist() == np.repeat(range(50), 1000).tolist()


def test_reader_whose_batches_are_made_on_demand():
    schema = pa.schema({"a": pa.int64()})
    batches = (pa.record_batch([pa.array([i] * 1000)], schema) for i in range(50))
    result = tde.tensor(pa.RecordBatchReader.from_batches(schema, batches))
    assert result.flatten().tolist() == np.repeat(range(50), 1000).tolist()


def wide_frame(rows):
    frame = pd.DataFrame(np.arange(rows * 40.0).reshape(rows, 40))
    frame.insert(17, "int", np.arange(rows))
    return frame


FRAMES = {
    "as built": lambda frame: frame,
    "consolidated": lambda frame: frame.copy(),
    "reversed": lambda frame: frame.iloc[::-1, ::-1],
    "every other row": lambda frame: frame.copy().iloc[::2],
    "shuffled": lambda frame: frame.iloc[:, np.random.default_rng(0).permutation(41)],
    "column deleted": lambda frame: frame.drop(columns=[5]),
    "nullable": lambda frame: frame.astype({"int": "Int64"}),
    "objects": lambda frame: frame.astype({3: object, 4: object}),
    "swapped bytes": lambda frame: frame.assign(swapped=np.arange(len(frame), dtype=">i4")),
    "bools": lambda frame: frame.assign(a=True, b=False).copy(),
}


@pytest.mark.parametrize("rows", [1, 3, 700])
@pytest.mark.parametrize("change", FRAMES.values(), ids=FRAMES)
def test_frame_of_several_blocks(change, rows):
    frame = change(wide_frame(rows))
    expected = frame.to_numpy("f8")
    result = tde.as_tensor(frame)
    assert (result.dtype, result.stride()) == (torch.float64, (1, len(frame)))
    assert np.array_equal(result, expected)
    out = np.empty(frame.shape, "i4")
    tde.copy_into(out, frame)
    assert np.array_equal(out, expected)


def test_each_block_converts_from_its_own_dtype():
    frame = pd.DataFrame({"a": [0.0], "b": [1.0], "c": [2**60 + 1], "d": [2**60 + 3]})
    assert tde.tensor(frame, dtype=torch.int64).tolist() == [[0, 1, 2**60 + 1, 2**60 + 3]]


def test_overflow_inside_a_block_names_its_position():
    frame = wide_frame(2).copy()
    frame.iloc[1, 30] = 1000
    with pytest.raises(OverflowError, match=r"\[1\]\[30\]"):
        tde.copy_into(np.empty(frame.shape, "i1"), frame)
