"""as_tensors() on tables: each column keeps its type, and nulls, strings and categories are explicit."""

import collections
import datetime
import itertools
import random
import re
import sys
from decimal import Decimal
from fractions import Fraction
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import torch
from libraries import library

import torch_dlpack_ext as tde

LONG = "a string that no view holds inline"
DAY = datetime.date(1970, 1, 11)


class Streamed:
    """Offers Arrow's stream interface and nothing else."""

    def __init__(self, source):
        self.source = source

    def __arrow_c_stream__(self, requested_schema=None):
        return self.source.__arrow_c_stream__(requested_schema)


def plain(tree):
    """Each tensor becomes its values and the name of its dtype."""
    if isinstance(tree, dict):
        return {key: plain(value) for key, value in tree.items()}
    return (tree.tolist(), str(tree.dtype)[6:]) if isinstance(tree, torch.Tensor) else tree


def table_of(column):
    if isinstance(column, np.ndarray):
        records = np.zeros(len(column), [("c", column.dtype, column.shape[1:])])
        records["c"] = column
        return records
    if isinstance(column, pd.Series):
        return column.to_frame("c")
    return column.to_frame("c") if isinstance(column, pl.Series) else pa.table({"c": column})


def converted(column, **options):
    return plain(tde.as_tensors(table_of(column), **options)["c"])


def cases(table):
    return pytest.mark.parametrize("case", table.values(), ids=table)


def objects(*values):
    return pd.Series(values, dtype=object)


def encoded(codes, values):
    return pa.DictionaryArray.from_arrays(pa.array(codes, "int8"), pa.array(values))


def runs(ends, values):
    return pa.RunEndEncodedArray.from_arrays(ends, values)


TABLE = pa.table({"n": pa.array([1, 2], "int8"), "x": [0.5, 1], "s": ["a", LONG], "p": [{"y": 1}, {"y": 2}]})
PRODUCERS = {
    "Table": lambda table: table,
    "RecordBatch": lambda table: table.combine_chunks().to_batches()[0],
    "reader": lambda table: table.to_reader(),
    "struct array": lambda table: table.to_struct_array(),
    "nanoarrow": lambda table: library("nanoarrow").Array(table),
    "any stream": Streamed,
    "polars": pl.from_arrow,
    "pandas": lambda table: table.to_pandas(),
    "pandas on Arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
}


@cases(PRODUCERS)
def test_a_table_becomes_a_dict_of_its_columns(case):
    assert plain(tde.as_tensors(case(TABLE), float_dtype=torch.float16)) == {
        "n": ([1, 2], "int8"),
        "x": ([0.5, 1], "float16"),
        "s": ["a", LONG],
        "p": {"y": ([1, 2], "int64")},
    }


@cases(PRODUCERS)
def test_a_column_is_shared_and_protected(case):
    values = np.arange(1000)
    table = case(pa.table({"c": values, "s": ["a"] * 1000}))
    memory = table["c"].to_numpy() if isinstance(table, pd.DataFrame) else values
    result = tde.as_tensors(table)["c"]
    del table
    if torch.__version__ >= "2.13":  # Older versions copy read-only memory at once.
        assert result.const_data_ptr() == memory.ctypes.data
    result += 1
    assert (result[5], memory[5]) == (6, 5)


def test_a_writable_record_field_is_shared_as_it_is():
    records = np.zeros(2, [("n", "i8"), ("t", "M8[s]")])
    for column in tde.as_tensors(records).values():
        column += 3
    assert records.view("i8").tolist() == [3] * 4


@cases(
    {
        "timestamp": (pa.array([5], pa.timestamp("ms", "Asia/Tokyo")), ([5], "int64")),
        "date32": (pa.array([DAY]), ([10], "int32")),
        "date64": (pa.array([DAY], pa.date64()), ([864_000_000], "int64")),
        "time32": (pa.array([7], pa.time32("s")), ([7], "int32")),
        "time64": (pa.array([7], pa.time64("ns")), ([7], "int64")),
        "duration": (pa.array([-7], pa.duration("us")), ([-7], "int64")),
        "lists of dates": (pa.array([[DAY, DAY]]), ([[10, 10]], "int32")),
        "lists of decimals": (pa.array([[Decimal("-1.25")]]), ([[-1.25]], "float64")),
        "dictionary of decimals": (encoded([0, 0], [Decimal("0.1")]), ([0.1, 0.1], "float64")),
        "dictionary of numbers": (encoded([1, 0], [7, 9]), ([9, 7], "int64")),
        "dictionary of strings": (encoded([1, None, 1], ["a", "b"]), ["b", None, "b"]),
        "runs of strings": (runs([2, 3], ["a", "b"])[1:], ["a", "b"]),
        "large strings": (pa.array(["é", None, ""], pa.large_string()), ["é", None, ""]),
        "string views": (pa.array(["a" * 12, LONG, None], pa.string_view()), ["a" * 12, LONG, None]),
        "binary": (pa.array([b"\xff\0"]), [b"\xff\0"]),
        "fixed binary": (pa.array([b"ab", b"cd"], pa.binary(2))[1:], [b"cd"]),
        "ragged lists of strings": (pa.array([["a"], None, [], ["b", None]]), [["a"], None, [], ["b", None]]),
        "list views of strings": (pa.array([["a"], []], pa.list_view(pa.string())), [["a"], []]),
        "no rows": (pa.chunked_array([], pa.timestamp("s")), ([], "int64")),
        "polars categorical": (pl.Series(["b", "a"], dtype=pl.Categorical), ["b", "a"]),
        "polars array": (pl.Series([[1, 2]], dtype=pl.Array(pl.UInt8, 2)), ([[1, 2]], "uint8")),
        "polars objects": (pl.Series([Fraction(1, 2)], dtype=pl.Object), [Fraction(1, 2)]),
        "pandas masked": (pd.Series([1], dtype="UInt8"), ([1], "uint8")),
        "pandas zoned": (pd.Series(np.array([5], "M8[s]")).dt.tz_localize("UTC"), ([5], "int64")),
        "pandas timedelta": (pd.Series(np.array([5], "m8[ms]")), ([5], "int64")),
        "pandas sparse": (pd.Series(pd.arrays.SparseArray([0, 3])), ([0, 3], "int64")),
        "pandas categorical": (pd.Series([9, 7, 9], dtype="category"), ([9, 7, 9], "int64")),
        "pandas categorical strings": (pd.Series(["b", None], dtype="category"), ["b", None]),
        "pandas strings": (pd.Series(["a", None], dtype="string[python]"), ["a", None]),
        "object strings": (objects("a", np.nan, pd.NA, None), ["a", None, None, None]),
        "object numbers": (objects(1, 0.1, Decimal("0.3")), ([1, 0.1, 0.3], "float64")),
        "object dates": (objects(DAY), ([10], "int32")),
        "object lists": (objects([1, 2], [3, 4]), ([[1, 2], [3, 4]], "int64")),
        "object arrays": (objects(np.ones(1, "u1"), np.ones(1, "u1")), ([[1], [1]], "uint8")),
        "big-endian dates": (np.array([5], ">M8[D]"), ([5], "int64")),
        "subarray": (np.array([[1, 2]], ">i2"), ([[1, 2]], "int16")),
        "nested records": (np.array([(1, b"x")], "u1,S2"), {"f0": ([1], "uint8"), "f1": [b"x"]}),
        "subarray of strings": (np.array([["a", "bc"]]), [["a", "bc"]]),
    }
)
def test_each_type_has_its_plain_form(case):
    column, expected = case
    assert converted(column) == expected
    assert plain(tde.as_tensors(column)) == expected


@pytest.mark.parametrize(("bits", "digits"), [(32, 9), (64, 18), (128, 38), (256, 76)])
def test_decimals_are_rounded_correctly(bits, digits):
    rng = random.Random(bits)
    stored = [0, 10**digits - 1, -(2 ** (bits - 32))]
    stored += [rng.choice([1, -1]) * rng.randrange(10 ** rng.randint(1, digits)) for _ in range(200)]
    data = pa.py_buffer(b"".join(n.to_bytes(bits // 8, "little", signed=True) for n in stored))
    for scale in (-30, -2, 0, 2, 22, 23, 60):
        column = pa.Array.from_buffers(
            getattr(pa, f"decimal{bits}")(digits, scale), len(stored), [None, data]
        )
        assert converted(column) == ([float(n / Fraction(10) ** scale) for n in stored], "float64")


WITH_A_NULL = {
    "Arrow": (pa.array([1, None], "int8"), "int8"),
    "timestamp": (pa.array([1, None], pa.timestamp("s")), "int64"),
    "decimal": (pa.array([Decimal(1), None]), "float64"),
    "null in a dictionary": (encoded([0, 1], [1, None]), "int64"),
    "polars": (pl.Series([1.0, None]), "float64"),
    "pandas masked": (pd.Series([1, None], dtype="Int16"), "int16"),
    "pandas strided": (pd.Series([None, 5, 1], dtype="Float32")[::-2], "float32"),
    "pandas boolean": (pd.Series([True, None], dtype="boolean"), "bool"),
    "pandas on Arrow": (pd.Series([1, None], dtype="int32[pyarrow]"), "int32"),
    "pandas NaT": (pd.Series(np.array([1, "NaT"], "M8[us]")), "int64"),
    "pandas categorical": (pd.Series(pd.Categorical.from_codes([0, -1], [1])), "int64"),
    "objects": (objects(1, None), "int64"),
    "NumPy NaT": (np.array([1, "NaT"], ">m8[s]"), "int64"),
}


@cases(WITH_A_NULL)
def test_a_null_is_filled_or_else_named(case):
    column, dtype = case
    assert converted(column, nulls=0) == converted(column, nulls={"c": 0}) == ([1, 0], dtype)
    with pytest.raises(ValueError, match=re.escape("['c'][1]")):
        converted(column)


def test_nan_is_a_value_in_pandas_until_nulls_have_a_fill():
    assert tde.as_tensors(pd.DataFrame({"c": [np.nan]}))["c"].isnan().all()
    assert tde.as_tensors(pd.DataFrame({"c": [np.nan]}), nulls=0)["c"].tolist() == [0]


def test_masked_records_keep_their_mask():
    records = np.ma.array([(1, "a"), (2, "b")], dtype="i2,U1", mask=[(1, 0), (0, 1)])
    assert plain(tde.as_tensors(records, nulls=-1)) == {"f0": ([-1, 2], "int16"), "f1": ["a", None]}
    with pytest.raises(ValueError, match=re.escape("['f0']")):
        tde.as_tensors(records)


def test_a_null_does_not_change_the_dtype_of_a_column_of_lists():
    frame = pd.DataFrame({"a": [[0.5, 2.0]], "b": [[0.5, None]]})
    assert [column.dtype for column in tde.as_tensors(frame, nulls=0).values()] == [torch.float32] * 2


def test_nulls_among_python_objects_are_filled():
    assert converted(objects([1, None], None), nulls=7) == ([[1, 7], [7, 7]], "int64")
    assert converted(objects(None, None), nulls=7) == ([7, 7], "int64")


@pytest.mark.parametrize("column", [pa.array(["a", None]), objects("a", None)], ids=["Arrow", "objects"])
def test_only_a_string_fills_a_null_string(column):
    assert converted(column, nulls=0) == ["a", None]
    assert converted(column, nulls={"c": "?"}) == ["a", "?"]


@cases(PRODUCERS)
def test_a_null_struct_makes_its_fields_null(case):
    fields = [pa.array([0, 1, 2, None]), pa.array(list("abcd"))]
    column = pa.StructArray.from_arrays(fields, ["n", "s"], mask=pa.array([False, False, True, False]))
    result = tde.as_tensors(case(pa.table({"p": column})[1:]), nulls={("p", "n"): -1})["p"]
    assert (result["n"].tolist(), result["s"]) == ([1, -1, -1], ["b", None, "d"])


@cases(
    {
        "strings": (pa.array(["b", LONG, None]), ["a", "b", LONG], [1, 2, -1]),
        "bytes": (pa.array([b"a", b"a\0", b""]), [b"", b"a\0", b"a"], [2, 1, 0]),
        "a dictionary for each chunk": (
            pa.chunked_array([encoded([0, 1], ["b", "a"]), encoded([0], ["a"])]),
            ["a", "b"],
            [1, 0, 0],
        ),
        "unused entries": (encoded([1, 2], ["unused", "a", None]), ["a"], [0, -1]),
        "runs": (runs([2, 3], ["b", "a"]), ["a", "b"], [1, 1, 0]),
        "integers": (pa.array([30, -1], "int8"), [-1, 30], [1, 0]),
        "large integers": (pa.array([2**64 - 1], "uint64"), [-1, 2**64 - 1], [1]),
        "bools": (pa.array([False, True, False])[1:], [True, False], [0, 1]),
        "lists": (pa.array([None, ["b", None], ["a", "b"]]), ["a", "b"], [[-1, -1], [1, -1], [0, 1]]),
        "polars enum": (pl.Series(["b", "a"], dtype=pl.Enum(["b", "a"])), ["a", "b"], [1, 0]),
        "pandas categorical": (pd.Series(pd.Categorical(["a", None], ["z", "a"])), ["a"], [0, -1]),
        "pandas intervals": (pd.cut(pd.Series([3]), [0, 2, 4]), [pd.Interval(2, 4)], [0]),
        "pandas integers": (pd.Series([30, 10]), [10, 30], [1, 0]),
        "object lists": (objects(["b", "a"], ["a", "a"]), ["a", "b"], [[1, 0], [0, 0]]),
        "NumPy strings": (np.array(["b", "a"]), ["a", "b"], [1, 0]),
        "NumPy big-endian": (np.array([30, 10], ">i4"), [10, 30], [1, 0]),
    }
)
def test_categories_give_positions_in_the_list(case):
    column, listed, expected = case
    assert converted(column, categories={"c": listed}, nulls=-1) == (expected, "int64")


def test_complex_categoricals_are_gathered_whole():
    frame = pd.DataFrame({"a": pd.Categorical([1j, 2j] * 1500)})
    assert tde.as_tensors(frame)["a"].tolist() == [1j, 2j] * 1500


@pytest.mark.parametrize("listed", [torch.tensor, np.array, pa.array, pd.Index])
def test_categories_may_be_any_ordered_column(listed):
    assert tde.as_tensors({"a": [3, 4]}, categories={"a": listed([4, 3])})["a"].tolist() == [1, 0]


@pytest.mark.parametrize("listed", [{"x": 5}, {"x"}, "x"])
def test_categories_that_are_no_list_are_refused(listed):
    with pytest.raises(TypeError, match="list of values"):
        tde.as_tensors({"a": ["x"]}, categories={"a": listed})


def test_categories_serve_python_values_too():
    data = {"list": ["b", None], "one": "b"}
    result = tde.as_tensors(data, categories={key: ["a", "b"] for key in data}, nulls={"list": "a"})
    assert plain(result) == {"list": ([1, 0], "int64"), "one": (1, "int64")}


@pytest.mark.parametrize("kind", [pa.string(), pa.string_view()], ids=str)
def test_many_similar_categories_are_told_apart(kind):
    listed = [f"{'x' * pad}{n}{'x' * pad}" for n in range(1500) for pad in (0, 5, 7, 20)]
    positions = random.Random(0).choices(range(len(listed)), k=20_000)
    column = pa.array([listed[at] for at in positions], kind)
    assert converted(column, categories={"c": listed})[0] == positions


def with_bytes(data, offsets):
    buffers = [None, pa.py_buffer(np.array(offsets, "i4")), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


AB = {"categories": {"c": ["a", "b"]}}


@cases(
    {
        "unlisted": (pa.chunked_array([["a"], ["b", "z"]]), AB, ValueError, r"\['c'\]\[2\].*'z'"),
        "unlisted entry": (encoded([0, 1], ["a", "z"]), AB, ValueError, r"\['c'\]\[1\].*'z'"),
        "unlisted in a list": (pa.array([["a"], ["z"]]), AB, ValueError, r"\['c'\]\[1\]\[0\].*'z'"),
        "unlisted integer": (pd.Series([7]), AB, ValueError, r"\['c'\]\[0\].*found 7"),
        "unhashable": (objects("a", {1}), AB, ValueError, r"\['c'\]\[1\]"),
        "null category": (pa.array(["a", None]), AB, ValueError, r"\['c'\]\[1\].*nulls="),
        "fractional fill": (pa.array([None], "str"), AB | {"nulls": 0.5}, ValueError, r"\['c'\].*0\.5"),
        "huge fill": (pa.array([None], "str"), AB | {"nulls": 2**63}, OverflowError, r"\['c'\]"),
        "ragged categories": (pa.array([["a"], []]), AB, ValueError, r"\['c'\]\[1\].*pad"),
        "listed twice": (pa.array(["a"]), {"categories": {"c": ["a", "a"]}}, ValueError, "'a' twice"),
        "categories of a struct": (pa.array([{"a": "a"}]), AB, TypeError, r"\['c'\].*struct"),
        "ragged": (pa.array([[1], []]), {}, ValueError, r"\['c'\].*pad"),
        "ragged objects": (objects([1], [2, 3]), {}, ValueError, r"\['c'\].*pad"),
        "not UTF-8": (with_bytes(b"a\xff", [0, 1, 2]), {}, ValueError, r"UTF-8.*\['c'\]\[1\]"),
        "backward offsets": (with_bytes(b"abc", [0, 2, 1, 3]), {}, ValueError, r"\['c'\].*at row 1"),
        "map": (pa.array([[(1, 2)]], pa.map_(pa.int8(), pa.int8())), {}, TypeError, r"\['c'\].*map"),
        "long double": (np.ones(1, np.longdouble), {}, TypeError, r"\['c'\]"),
    }
)
def test_an_error_names_the_key_and_the_row(case):
    column, options, error, message = case
    with pytest.raises(error, match=message):
        converted(column, **options)


@pytest.mark.parametrize("wrap", [lambda table: table, Streamed, pa.Table.to_pandas])
def test_duplicate_names_are_refused(wrap):
    with pytest.raises(ValueError, match="'a' twice"):
        tde.as_tensors(wrap(pa.table([[1], [2]], ["a", "a"])))


@cases(PRODUCERS)
def test_a_function_gets_a_column_that_pad_and_pack_read(case):
    rows = [[9], [1], [2, 3]]
    table = pa.table({"ids": rows, "p": [{"ids": row} for row in rows]})[1:]
    result = tde.as_tensors(case(table), {"ids": partial(tde.pad, value=-1), ("p", "ids"): tde.pack})
    assert result["ids"].tolist() == [[1, -1], [2, 3]]
    assert [part.tolist() for part in result["p"]["ids"]] == [[1, 2, 3], [0, 1, 3]]


@cases(
    {
        "Table": (TABLE, pa.ChunkedArray),
        "RecordBatch": (TABLE.to_batches()[0], pa.Array),
        "polars": (pl.from_arrow(TABLE), pl.Series),
        "pandas": (TABLE.to_pandas(types_mapper=pd.ArrowDtype), pd.Series),
    }
)
def test_a_function_gets_the_column_of_the_library(case):
    table, kind = case
    result = tde.as_tensors(table, {"s": type, ("p", "y"): type})
    assert issubclass(result["s"], kind)
    assert issubclass(result["p"]["y"], kind)


def test_a_column_of_any_type_can_be_taken_from_a_stream_and_outlives_it():
    maps = pa.array([[("a", 1)], None, [("b", 2)]], pa.map_(pa.string(), pa.int8()))
    table = pa.concat_tables([pa.table({"m": maps})[1:]] * 2)
    column = tde.as_tensors(table.to_reader(), {"m": lambda column: column})["m"]
    del table, maps
    assert len(column) == 4
    for _ in range(2):
        assert pa.chunked_array(column).to_pylist() == [None, [("b", 2)]] * 2


def test_every_buffer_is_released():
    before = pa.total_allocated_bytes()
    table = pa.table({"n": pa.array(range(99)), "p": [{"s": "a"}, None, {"s": LONG}] * 33})
    result = tde.as_tensors(table.to_reader(), {("p", "s"): pa.chunked_array})
    del table
    assert pa.total_allocated_bytes() > before
    del result
    assert pa.total_allocated_bytes() == before


def test_other_objects_of_these_libraries_pass_through():
    others = (np.dtype("f4"), np.random.default_rng(), pd.Timestamp(0), pl.Int8(), TABLE.schema)
    assert all(found is given for found, given in zip(tde.as_tensors(others), others, strict=True))


def test_a_sequence_with_a_broken_export_is_read_by_its_items():
    broken = type("Pixels", (collections.UserList,), {"__arrow_c_array__": lambda self: None})
    assert tde.as_tensors(broken([1, 2])).tolist() == [1, 2]


def test_pandas_needs_no_pyarrow(monkeypatch):
    frame = pd.DataFrame(
        {"n": pd.array([None], "Int8"), "s": objects("a"), "k": objects("a").astype("category")}
    )
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert plain(tde.as_tensors(frame, nulls=0)) == {"n": ([0], "int8"), "s": ["a"], "k": ["a"]}


def test_the_table_of_a_hugging_face_dataset_is_unwrapped():
    wrapper = type("InMemoryTable", (), {"__module__": "datasets.table", "table": TABLE})
    assert plain(tde.as_tensors(wrapper())) == plain(tde.as_tensors(TABLE))


@cases(
    {
        "nulls": (pa.array([1, None]), ValueError, r"as_tensors\(\) with nulls="),
        "Arrow dates": (pa.array([DAY]), TypeError, "as_tensors"),
        "NumPy dates": (np.array([1], "M8[s]"), TypeError, "as_tensors"),
        "records": (np.zeros(1, "i1,f4"), TypeError, "as_tensors"),
        "dictionary": (encoded([0], ["a"]), TypeError, "as_tensors.*categories="),
        "pandas strings": (pd.DataFrame({"n": [1], "s": ["a"]}), TypeError, "as_tensors"),
        "ragged": (pa.array([[1], []]), ValueError, r"pad\(\).*pack\(\)"),
        "lists in a table": (pa.table({"c": [[1]]}), TypeError, "as_tensors"),
        "sparse": (scipy.sparse.eye(2), TypeError, "as_tensors"),
    }
)
def test_a_constructor_names_the_call_that_takes_what_it_refuses(case):
    source, error, advice = case
    with pytest.raises(error, match=advice):
        tde.asarray(source)


WORDS = ["", "a", "é", "twelve bytes", "thirteen byte", "sixteen bytes ab", LONG]
STORED_AS = {
    "flag": [pa.bool_()],
    "count": [pa.int16(), pa.dictionary(pa.int8(), pa.int16())],
    "time": [pa.timestamp("us"), pa.duration("ms")],
    "text": [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int32(), pa.string())],
    "pair": [pa.list_(pa.int32()), pa.large_list(pa.int32())],
}
STORED_AS["label"] = STORED_AS["text"]


def random_row(rng, null_rate):
    def maybe(value):
        return None if rng.random() < null_rate else value

    return {
        "flag": maybe(rng.random() < 0.5),
        "count": maybe(rng.randrange(-9, 9)),
        "time": maybe(rng.randrange(10**12)),
        "text": maybe(rng.choice(WORDS)),
        "label": maybe(rng.choice(WORDS)),
        "pair": [maybe(rng.randrange(9)), rng.randrange(9)],
        "point": maybe({"x": maybe(rng.random()), "name": maybe(rng.choice(WORDS))}),
    }


def in_sliced_chunks(rng, values, kind):
    cuts = [0, *sorted(rng.choices(range(len(values) + 1), k=rng.randrange(3))), len(values)]
    chunks = []
    for start, end in itertools.pairwise(cuts):
        lead = rng.randint(0, start)
        chunks.append(pa.array(values[start - lead :], kind)[lead : lead + end - start])
    return pa.chunked_array(chunks, kind)


# nanoarrow is left out, as its own export of string views crashes.
@pytest.mark.parametrize("name", ["Table", "reader", "polars", "pandas on Arrow", "pandas"])
def test_random_tables_match_a_plain_model(name):
    masked = {pa.bool_(): pd.BooleanDtype(), pa.int16(): pd.Int16Dtype()}
    produce = partial(pa.Table.to_pandas, types_mapper=masked.get) if name == "pandas" else PRODUCERS[name]
    point = pa.struct({"x": pa.float64(), "name": pa.string()})
    for seed in range(25):
        rng = random.Random(seed)
        null_rate = rng.choice([0, 0.2])
        rows = [random_row(rng, null_rate) for _ in range(rng.randint(12, 90))]
        if name == "pandas":  # pyarrow would turn a null in a list into NaN.
            rows = [row | {"pair": row["pair"][1:] * 2} for row in rows]
        kinds = {key: rng.choice(choices) for key, choices in STORED_AS.items()} | {"point": point}
        values = {key: [row[key] for row in rows] for key in kinds}
        table = pa.table({key: in_sliced_chunks(rng, values[key], kinds[key]) for key in kinds})
        points = [each or {"x": None, "name": None} for each in values["point"]]

        result = tde.as_tensors(produce(table), nulls=1, categories={"label": WORDS})

        def filled(column):
            return [1 if value is None else value for value in column]

        assert plain(result) == {
            "flag": (filled(values["flag"]), "bool"),
            "count": (filled(values["count"]), "int16"),
            "time": (filled(values["time"]), "int64"),
            "text": values["text"],
            "label": ([1 if word is None else WORDS.index(word) for word in values["label"]], "int64"),
            "pair": ([filled(pair) for pair in values["pair"]], "int32"),
            "point": {"x": (filled(p["x"] for p in points), "float64"), "name": [p["name"] for p in points]},
        }, f"seed {seed}"
