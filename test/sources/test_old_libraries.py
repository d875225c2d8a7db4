"""What must hold for every version of NumPy, pandas, Pillow, pyarrow and polars.

`.ci/release oldest-libraries` runs this file on old ones, so it imports nothing that needs a new one.
"""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from PIL import Image

import torch_dlpack_ext as tde


def version_of(library):
    return tuple(map(int, library.__version__.split(".")[:2]))


FLOORS = {pa: (14, 0), pl: (1, 3)}
COLUMNS = {
    "Array": (pa, pa.array),
    "ChunkedArray": (pa, lambda values: pa.chunked_array([pa.array(values)[:1], pa.array(values)[1:]])),
    "Series": (pl, pl.Series),
}
TABLES = {"Table": (pa, pa.table), "DataFrame": (pl, pl.DataFrame)}
BATCH_CALLS = {
    "stack": tde.stack,
    "pad": tde.pad,
    "pack": tde.pack,
    "as_tensors": tde.as_tensors,
    "as_tensors of a dict": lambda data: tde.as_tensors({"x": data}, nulls=0),
    "stack of samples": lambda data: tde.stack([data, data]),
    "pad of samples": lambda data: tde.pad([data, data]),
    "pack of samples": lambda data: tde.pack([data, data]),
    "Collator": lambda data: tde.Collator()([{"x": data}, {"x": data}]),
}


def makers(table, *, outdated=None):
    """The makers of a table as parameters, skipped unless their library is as `outdated` says."""
    return [
        pytest.param(
            make,
            id=name,
            marks=pytest.mark.skipif(
                outdated not in (None, version_of(library) < FLOORS[library]), reason="needs another version"
            ),
        )
        for name, (library, make) in table.items()
    ]


@pytest.mark.parametrize("make", makers(COLUMNS, outdated=False))
def test_nulls_are_filled(make):
    result = tde.as_tensors(make([1, None, 3]), nulls=-1)
    assert (result.tolist(), result.dtype) == ([1, -1, 3], torch.int64)
    assert tde.pad(make([[1, None], [3]]), nulls=-1).tolist() == [[1, -1], [3, 0]]
    assert tde.as_tensors(make([{"a": 1}, {"a": None}]), nulls=-1)["a"].tolist() == [1, -1]
    with pytest.raises(ValueError, match="null"):
        tde.stack([make([1, None])])


@pytest.mark.parametrize("make", makers(TABLES, outdated=False))
def test_a_table_keeps_the_meaning_of_its_columns(make):
    table = make(
        {
            "number": [1, None],
            "text": ["a", None],
            "date": [datetime.date(1970, 1, 3), None],
            "instant": [datetime.datetime(1970, 1, 1, 0, 0, 2), None],
            "span": [datetime.timedelta(seconds=3), None],
            "price": [decimal.Decimal("1.25"), None],
            "ids": [[1, 2], [3]],
        }
    )
    result = tde.as_tensors(table, {"ids": tde.pad}, nulls=-1)
    assert result.pop("text") == ["a", None]
    assert {key: column.tolist() for key, column in result.items()} == {
        "number": [1, -1],
        "date": [2, -1],
        "instant": [2_000_000, -1],
        "span": [3_000_000, -1],
        "price": [1.25, -1],
        "ids": [[1, 2], [3, 0]],
    }
    assert tde.as_tensors(table[:0], {"ids": tde.pad})["number"].dtype == torch.int64


@pytest.mark.skipif(version_of(pl) < FLOORS[pl], reason="needs another version")
@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(["a", "b"])], ids=["Categorical", "Enum"])
def test_categories_of_polars_are_their_text(dtype):
    assert tde.as_tensors(pl.Series(["b", None, "a"], dtype=dtype)) == ["b", None, "a"]


@pytest.mark.parametrize("make", makers(COLUMNS))
@pytest.mark.parametrize("values", [[1, None], [[1, 2], [3, None]]], ids=["flat", "nested"])
def test_constructors_never_turn_nulls_into_nan(make, values):
    with pytest.raises(ValueError, match="1 null"):
        tde.tensor(make(values))


@pytest.mark.parametrize("make", makers(TABLES))
def test_constructors_read_a_table_unless_it_has_nulls(make):
    assert tde.tensor(make({"a": [1, 2], "b": [3, 4]})).tolist() == [[1, 3], [2, 4]]
    with pytest.raises(ValueError, match="1 null"):
        tde.tensor(make({"a": [1, 2], "b": [3, None]}))


@pytest.mark.parametrize("make", makers(COLUMNS))
@pytest.mark.parametrize("values", [[1, 2], [[1, 2], [3, 4]]], ids=["flat", "nested"])
def test_constructors_read_a_column(make, values):
    assert tde.tensor(make(values)).tolist() == values


@pytest.mark.parametrize("dtype", [pl.Int16, pl.Float64, pl.Object], ids=str)
def test_constructors_read_a_series_as_torch_does(dtype):
    series = pl.Series([1, 2], dtype=dtype)
    torch.testing.assert_close(tde.tensor(series), torch.tensor(series))


@pytest.mark.skipif(version_of(pl) < FLOORS[pl], reason="needs another version")
def test_python_objects_in_polars_do_not_abort():
    series = pl.Series("a", [1, 2], dtype=pl.Object)
    assert tde.stack([series]).tolist() == [[1, 2]]
    assert tde.as_tensors(series.to_frame())["a"].tolist() == [1, 2]
    with pytest.raises((TypeError, RuntimeError), match="dtype"):
        tde.tensor(pl.Series("a", [object()], dtype=pl.Object).to_frame())


@pytest.mark.parametrize("make", makers(COLUMNS, outdated=True))
@pytest.mark.parametrize("call", BATCH_CALLS.values(), ids=BATCH_CALLS)
def test_batch_calls_refuse_an_outdated_column(make, call):
    with pytest.raises(TypeError, match=r"expected (pyarrow 14\.0|polars 1\.3) or newer, but found .* \d+\."):
        call(make([1, None]))


@pytest.mark.parametrize("make", makers(TABLES, outdated=True))
def test_as_tensors_refuses_an_outdated_table(make):
    with pytest.raises(TypeError, match="or newer"):
        tde.as_tensors(make({"a": [1, None]}), nulls=0)


@pytest.fixture
def series_of(monkeypatch):
    """Gives a class that has not been met yet, and so is judged by the version that polars now claims."""

    def claim(version):
        monkeypatch.setattr(pl, "__version__", version)
        return type("Fresh", (pl.Series,), {})

    return claim


@pytest.mark.parametrize("call", BATCH_CALLS.values(), ids=BATCH_CALLS)
def test_the_error_names_the_library_its_version_and_the_floor(series_of, call):
    with pytest.raises(TypeError, match=r"expected polars 1\.3 or newer, but found Fresh of polars 0\.20\.3"):
        call(series_of("0.20.3")([1, 2]))


def test_constructors_take_what_claims_to_be_outdated(series_of):
    series = series_of("1.2.1")
    assert tde.tensor(series([1, 2])).tolist() == [1, 2]
    with pytest.raises(ValueError, match="1 null"):
        tde.tensor(series([1, None]))
    assert tde.as_tensors({"type": pl.Int64()}) == {"type": pl.Int64()}


@pytest.mark.skipif(version_of(pl) < FLOORS[pl], reason="needs another version")
@pytest.mark.parametrize("version", ["1.3.0", "1.10.0rc1", "1.33.0"])
def test_an_old_series_is_read_through_its_frame(series_of, version):
    series = series_of(version)
    series.__arrow_c_stream__ = lambda *_: pytest.fail("its own stream is wrong")
    assert tde.as_tensors(series([1, None]), nulls=0).tolist() == [1, 0]


@pytest.mark.skipif(version_of(pl) < (1, 34), reason="needs another version")
def test_a_build_with_no_version_is_taken_for_a_new_one(series_of):
    assert tde.as_tensors(series_of("")([1, None]), nulls=0).tolist() == [1, 0]


def test_numpy():
    values = np.arange(6, dtype="i2").reshape(2, 3)
    assert tde.tensor(values[:, ::-1]).tolist() == [[2, 1, 0], [5, 4, 3]]
    assert tde.from_dlpack(values).tolist() == values.tolist()
    assert tde.pad([values[0], values[1, :1]]).tolist() == [[0, 1, 2], [3, 0, 0]]
    assert tde.stack([np.float32(1), np.float32(2)]).dtype == torch.float32
    assert tde.as_tensors(np.ma.array([1, 2], mask=[0, 1]), nulls=-1).tolist() == [1, -1]
    assert tde.as_tensors(np.array(["1970-01-03", "NaT"], "M8[D]"), nulls=-1).tolist() == [2, -1]
    assert tde.as_tensors(np.array([(1, "a")], "i4, U1"))["f1"] == ["a"]


def test_pandas():
    frame = pd.DataFrame(
        {
            "number": pd.array([1, None], "Int32"),
            "text": ["a", None],
            "category": pd.Categorical([7, None]),
            "ids": [[1, 2], [3]],
        }
    )
    result = tde.as_tensors(frame, {"ids": tde.pad}, nulls=-1)
    assert result.pop("text") == ["a", None]
    assert [column.tolist() for column in result.values()] == [[1, -1], [7, -1], [[1, 2], [3, 0]]]
    assert tde.tensor(pd.DataFrame({"a": [1, 2], "b": [0.5, 1.5]})).tolist() == [[1, 0.5], [2, 1.5]]
    with pytest.raises(ValueError, match="1 null"):
        tde.tensor(frame["number"])


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA", "1", "F", "I"])
def test_pillow(mode):
    image = Image.fromarray(np.arange(60, dtype="u1").reshape(4, 5, 3) * 4).convert(mode)
    assert tde.stack([image])[0].tolist() == tde.tensor(image).tolist() == np.asarray(image).tolist()
