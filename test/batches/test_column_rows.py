"""stack, pad and pack read a column of lists in one way."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute
import pytest
import torch

import torch_dlpack_ext as tde

ROWS = [[1, 2], [3, 4], [3, 4]]
TIMES = pa.array(ROWS, pa.list_(pa.timestamp("us")))
COLUMNS = {
    "timestamps": TIMES,
    "dates": pa.array([[datetime.date(1970, 1, 1 + day) for day in row] for row in ROWS]),
    "durations of a fixed size": pa.array(ROWS, pa.list_(pa.duration("s"), 2)),
    "decimals": pa.array([[decimal.Decimal(value) for value in row] for row in ROWS]),
    "chunks": pa.chunked_array([TIMES[:1], TIMES[1:]]),
    "a list view": pa.array(ROWS, pa.list_view(pa.int16())),
    "a dictionary of lists": pa.DictionaryArray.from_arrays([0, 1, 1], TIMES[:2]),
    "runs of lists": pa.RunEndEncodedArray.from_arrays([1, 3], TIMES[:2]),
    "lists of runs": pa.ListArray.from_arrays(
        [0, 2, 4, 6], pa.compute.run_end_encode(pa.array([1, 2, 3, 4, 3, 4]))
    ),
    "polars": pl.Series(TIMES),
    "pandas": pd.Series(TIMES, dtype=pd.ArrowDtype(TIMES.type)),
}


@pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
def test_every_batch_call_takes_the_column(column):
    padded = tde.pad(column)
    assert padded.tolist() == ROWS
    for other in (tde.stack(column), tde.pack(column).values.view(3, 2), tde.as_tensors(column)):
        torch.testing.assert_close(other, padded, rtol=0, atol=0)
    assert tde.stack(column, out=np.zeros((2, 3), ">f4").T, mean=[1, 2]).tolist() == [[0, 0], [2, 2], [2, 2]]


@pytest.mark.parametrize("call", [tde.stack, tde.pad, tde.pack])
def test_the_column_is_exported_once(call):
    exports = []

    class Producer:
        def __arrow_c_array__(self, requested_schema=None):
            exports.append(None)
            return TIMES.__arrow_c_array__()

    call(Producer())
    assert len(exports) == 1


def test_a_column_may_be_stacked_over_its_own_memory():
    values = np.arange(4.0).reshape(1, 2, 2)
    column = pa.FixedShapeTensorArray.from_numpy_ndarray(values)
    assert tde.stack(column, permute=(1, 0), out=values).tolist() == [[[0, 2], [1, 3]]]
