"""The Arrow C data and stream interfaces, from pyarrow, polars and producers of our own."""

import datetime
import decimal
import itertools
import warnings

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import torch
from arrow_producers import (
    ArrayProducer,
    Column,
    StreamProducer,
    fixed_size_list,
    int32s,
    record_batch,
    tensor_metadata,
    variable_list,
)
from producers import address_of, contents

import torch_dlpack_ext as tde

shares_read_only = pytest.mark.skipif(torch.__version__ < "2.13", reason="older torch copies at once")
both_interfaces = pytest.mark.parametrize("produce", [ArrayProducer, StreamProducer])
PAIRS = pa.list_(pa.int32(), 2)
BITS = [i % 3 == 0 for i in range(100)]


class OnlyArrow:
    """Hides pyarrow's DLPack and `__array__`, so that the Arrow reader is the one under test."""

    def __init__(self, source):
        self.source = source

    def __arrow_c_array__(self, requested_schema=None):
        return self.source.__arrow_c_array__()


@pytest.mark.parametrize(
    "name",
    [
        "int8",
        "int16",
        "int32",
        "int64",
        "uint8",
        "uint16",
        "uint32",
        "uint64",
        "float16",
        "float32",
        "float64",
    ],
)
def test_primitives_keep_their_type(name):
    source = pa.array(np.arange(5, dtype=name))[1:4]
    assert contents(tde.as_tensor(OnlyArrow(source))) == ([1, 2, 3], getattr(torch, name))


@pytest.mark.parametrize(("start", "stop"), [(0, 100), (1, 3), (7, 9), (8, 16), (3, 99), (5, 5)])
def test_bool_slices_are_counted_in_bits(start, stop):
    assert contents(tde.asarray(pa.array(BITS)[start:stop])) == (BITS[start:stop], torch.bool)
    assert tde.asarray(pl.Series(BITS)[start:stop], dtype=torch.int8).tolist() == BITS[start:stop]


ROWS = [[1, 2], [3, 4], [5, 6]]
GOOD = {
    "chunks": (pa.chunked_array([[1, 2], [], [3]], pa.int16()), [1, 2, 3], torch.int16),
    "no chunks": (pa.chunked_array([], pa.int16()), [], torch.int16),
    "sliced chunks": (pa.chunked_array([[1, 2], [3, 4]])[1:3], [2, 3], torch.int64),
    "bool chunks": (pa.chunked_array([BITS[:3], BITS[3:20]])[1:], BITS[1:20], torch.bool),
    "null outside the slice": (pa.array([None, 1, 2, None])[1:3], [1, 2], torch.int64),
    "infinity": (pa.array([float("inf")]), [float("inf")], torch.float64),
    "fixed-size list": (pa.array(ROWS, PAIRS), ROWS, torch.int32),
    "sliced parent": (pa.array(ROWS, PAIRS)[1:], ROWS[1:], torch.int32),
    "sliced parent and child": (
        pa.FixedSizeListArray.from_arrays(pa.array(range(7))[1:], 2)[1:],
        ROWS[1:],
        torch.int64,
    ),
    "null row outside the slice": (pa.array([None, [1, 2]], PAIRS)[1:], [[1, 2]], torch.int32),
    "nested fixed-size lists": (
        pa.array([ROWS, ROWS[::-1]], pa.list_(PAIRS, 3))[1:],
        [ROWS[::-1]],
        torch.int32,
    ),
    "list of bools": (pa.array([BITS[:3], BITS[2:5]], pa.list_(pa.bool_(), 3))[1:], [BITS[2:5]], torch.bool),
    "chunked fixed-size lists": (pa.chunked_array([ROWS[:1], ROWS[1:]], PAIRS), ROWS, torch.int32),
    "lists of equal length": (pa.array(ROWS), ROWS, torch.int64),
    "large lists": (pa.array(ROWS, pa.large_list(pa.int8()))[1:], ROWS[1:], torch.int8),
    "ragged outside the slice": (pa.array([[0], *ROWS, []])[1:4], ROWS, torch.int64),
    "lists of lists": (pa.array([ROWS, ROWS]), [ROWS, ROWS], torch.int64),
    "list chunks after an empty one": (pa.chunked_array([[], ROWS], pa.list_(pa.int8())), ROWS, torch.int8),
    "empty lists": (pa.array([[], []], pa.list_(pa.int8())), [[], []], torch.int8),
    "record batch": (pa.record_batch({"a": [1, 3, 5], "b": [2, 4, 6]}), ROWS, torch.int64),
    "sliced struct": (pa.array([{"a": a, "b": b} for a, b in ROWS])[1:], ROWS[1:], torch.int64),
    "table of uneven chunks": (
        pa.table({"a": pa.chunked_array([[1], [3, 5]]), "b": pa.chunked_array([[2, 4], [6]])}),
        ROWS,
        torch.int64,
    ),
    "table of one column": (pa.table({"a": [1, 2]}), [[1], [2]], torch.int64),
    "table with bools": (pa.table({"a": [True, False], "b": [2, 4]}), [[1, 2], [0, 4]], torch.int64),
    "polars array": (pl.Series(ROWS, dtype=pl.Array(pl.Int16, 2))[1:], ROWS[1:], torch.int16),
    "polars list": (pl.Series(ROWS)[1:], ROWS[1:], torch.int64),
    "polars chunks": (pl.concat([pl.Series([1]), pl.Series([2])], rechunk=False), [1, 2], torch.int64),
    "polars doubles": (pl.Series([16777217.0]), [16777217], torch.float64),
    "polars frame": (pl.DataFrame({"a": [1.0, 3, 5], "b": [2, 4, 6]})[1:], ROWS[1:], torch.float64),
}


@pytest.mark.parametrize(("source", "values", "dtype"), GOOD.values(), ids=GOOD)
def test_arrow_data_is_read(source, values, dtype):
    assert contents(tde.asarray(source)) == (values, dtype)
    assert tde.tensor(source, dtype=torch.float64).tolist() == values
    assert tde.tensor([source, source], dtype=torch.float64).tolist() == [values, values]


def test_declining_dlpack_causes_no_warning():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert tde.tensor(pa.array([True])).tolist() == [True]
    assert [str(warning.message) for warning in caught] == []


def test_nan_is_a_value():
    assert tde.tensor(pl.Series([1.0, float("nan")])).isnan().tolist() == [False, True]


def test_a_table_with_no_rows_keeps_its_columns():
    assert tde.asarray(pa.table({"a": [1], "b": [2]})[:0]).shape == (0, 2)


def test_a_reader_is_consumed_once():
    table = pa.table({"a": [1, 3, 5], "b": [2, 4, 6]})
    assert tde.tensor(table.to_reader(max_chunksize=2)).tolist() == ROWS


def test_table_columns_promote_as_in_numpy():
    for first, second in itertools.product(
        ["?", "u1", "i1", "u2", "i4", "u4", "i8", "u8", "f2", "f4"], repeat=2
    ):
        result = tde.tensor(pa.table({"a": np.ones(3, first), "b": np.zeros(3, second)}))
        assert result.numpy().dtype == np.promote_types(first, second), (first, second)
        assert (result.tolist(), result.stride()) == ([[1, 0]] * 3, (1, 3))


@pytest.mark.parametrize("permutation", [None, *itertools.permutations(range(3))])
def test_fixed_shape_tensor_follows_its_permutation(permutation):
    physical = np.arange(72, dtype="f4").reshape(3, 2, 3, 4)
    kind = pa.fixed_shape_tensor(
        pa.float32(), (2, 3, 4), permutation=permutation, dim_names=["c", 'h"]', "shape"]
    )
    source = pa.ExtensionArray.from_storage(kind, pa.FixedSizeListArray.from_arrays(physical.ravel(), 24))
    expected = physical.transpose(0, *(axis + 1 for axis in permutation or range(3)))
    assert tde.as_tensor(source[1:]).tolist() == expected[1:].tolist()
    assert tde.from_dlpack(source[1:]).tolist() == expected[1:].tolist()
    assert tde.as_tensor(source[2]).tolist() == expected[2].tolist()
    assert tde.tensor([source[0], source[1]]).tolist() == expected[:2].tolist()
    assert tde.tensor(pa.chunked_array([source[:1], source[1:]])).tolist() == expected.tolist()


@shares_read_only
@pytest.mark.parametrize(
    "wrap",
    [
        lambda flat: OnlyArrow(flat),
        lambda flat: pa.chunked_array([flat]),
        lambda flat: pa.chunked_array([flat[:0], flat]),
        lambda flat: pa.FixedSizeListArray.from_arrays(flat, 2),
        lambda flat: pa.ListArray.from_arrays([0, 3, 6], flat),
        pl.from_arrow,
    ],
    ids=["array", "one chunk", "beside an empty chunk", "fixed-size list", "list", "polars"],
)
def test_one_chunk_is_shared(wrap):
    flat = pa.array(range(6))
    assert address_of(tde.asarray(wrap(flat))) == flat.buffers()[1].address


@pytest.mark.parametrize("source", [pa.chunked_array([[1], [2]]), pa.array([True])], ids=["chunks", "bits"])
def test_copy_false_refuses_what_must_be_gathered(source):
    with pytest.raises(ValueError):
        tde.asarray(source, copy=False)


NULLS = {
    "array": (pa.array([1, None, None, 4, None]), r"\b3 null"),
    "slice": (pa.array([None] * 9 + [1, None])[7:], r"\b3 null"),
    "bools": (pa.array([True, None]), r"\b1 null"),
    "chunks": (pa.chunked_array([[1, None], [None, None]], pa.int8()), r"\b3 null"),
    "row": (pa.array([[1, 2], None], PAIRS), r"\b1 null"),
    "inside a row": (pa.array([[1, None], [None, 4]], PAIRS), r"\b2 null"),
    "table": (pa.table({"a": [1, 2], "price": [None, 1.0]}), r"(?=.*price).*\b1 null"),
    "polars series": (pl.Series([1.0, None]), r"\b1 null"),
    "polars frame": (pl.DataFrame({"a": [1, 2], "price": [None, 1.0]}), r"(?=.*price).*\b1 null"),
}


@pytest.mark.parametrize(("source", "message"), NULLS.values(), ids=NULLS)
def test_nulls_are_counted(source, message):
    for convert in [tde.tensor, tde.as_tensor, tde.asarray, lambda s: tde.tensor([s])]:
        with pytest.raises(ValueError, match=message):
            convert(source)


UNSUPPORTED = {
    "strings": (pa.array(["a"]), TypeError, "string type"),
    "polars strings": (pl.Series(["a"]), TypeError, "string type"),
    "dates": (pa.array([datetime.date(2020, 1, 1)]), TypeError, "date type"),
    "timestamps": (pa.array([datetime.datetime(2020, 1, 1)]), TypeError, "timestamp type"),
    "decimals": (pa.array([decimal.Decimal("1.5")]), TypeError, "decimal type"),
    "string column": (pa.table({"a": [1], "city": ["x"]}), TypeError, "column 'city'"),
    "dictionary of strings": (pa.array(["a", "b"]).dictionary_encode(), TypeError, "string type"),
    "ragged lists": (pa.array([[1], [2, 3]]), ValueError, "length 1.*length 2"),
    "ragged with an even total": (pa.array([[1, 2], [3], [4, 5, 6]]), ValueError, "length 2.*length 1"),
    "ragged across chunks": (pa.chunked_array([[[1]], [[2, 3]]]), ValueError, "length 1.*length 2"),
}


@pytest.mark.parametrize(("source", "error", "naming"), UNSUPPORTED.values(), ids=UNSUPPORTED)
def test_what_is_not_a_block_of_numbers_is_named(source, error, naming):
    with pytest.raises(error, match=naming):
        tde.tensor(source)


def test_dictionary_indices_are_never_taken_for_values():
    assert tde.tensor(pa.array([70, 80, 70]).dictionary_encode()).tolist() == [70, 80, 70]


@both_interfaces
class TestOwnership:
    def test_a_copy_releases_at_once(self, produce):
        producer = produce(fixed_size_list(2, 2, int32s([1, 2, 3, 4])))
        result = tde.tensor(producer)
        assert producer.released
        assert result.tolist() == [[1, 2], [3, 4]]

    @shares_read_only
    def test_a_shared_array_lives_as_long_as_the_tensor(self, produce):
        producer = produce(int32s([1, 2]))
        result = tde.as_tensor(producer)
        assert producer.outstanding > 0
        del result
        assert producer.released

    def test_an_unknown_null_count_is_counted(self, produce):
        validity = np.array([0b0110], "u1")
        assert tde.tensor(
            produce(int32s([0, 1, 2], validity, null_count=-1, offset=1, length=2))
        ).tolist() == [1, 2]
        with pytest.raises(ValueError, match=r"\b2 null"):
            tde.tensor(produce(int32s([0, 1, 2, 3], validity, null_count=-1)))


def shaped(json):
    return fixed_size_list(4, 1, int32s([1, 2, 3, 4]), schema={"metadata": tensor_metadata(json)})


MALFORMED = {
    "NULL format": Column(None, 1, [None, np.ones(1)]),
    "empty format": Column(b"", 1, [None, np.ones(1)]),
    "format that is not UTF-8": Column(b"\xff\xfe", 1, [None, np.ones(1)]),
    "width that is no number": Column(b"+w:x", 1, [None], [int32s([1])]),
    "negative width": fixed_size_list(-1, 1, int32s([1])),
    "overflowing width": fixed_size_list(2**62, 4, int32s([1])),
    "negative length": int32s([1], length=-1),
    "negative offset": int32s([1], offset=-1),
    "overflowing offset": int32s([1], offset=2**63 - 1),
    "overflowing length": int32s([1], length=2**62),
    "NULL data": Column(b"i", 1, [None, None]),
    "NULL buffers": int32s([1], buffers=None),
    "too few buffers": Column(b"i", 1, [None]),
    "list with no child": Column(b"+w:1", 1, [None]),
    "NULL child": Column(b"+w:1", 1, [None], [None]),
    "NULL children in the schema": fixed_size_list(1, 1, int32s([1]), schema={"children": None}),
    "children that do not match": fixed_size_list(1, 1, int32s([1]), n_children=0),
    "short child": fixed_size_list(2, 2, int32s([1, 2, 3])),
    "short column": record_batch(2, [int32s([1, 2]), int32s([1])]),
    "offsets past the child": variable_list([0, 2, 4], int32s([1, 2, 3])),
    "decreasing offsets": variable_list([2, 1, 0], int32s([1, 2])),
    "negative offsets": variable_list([-2, 0], int32s([1, 2])),
    "NULL offsets": Column(b"+l", 1, [None, None], [int32s([1])]),
    "tensor with no shape": shaped(b"{}"),
    "tensor with broken JSON": shaped(b'{"shape":[2,'),
    "tensor of another size": shaped(b'{"shape":[2,3]}'),
    "tensor with negative extents": shaped(b'{"shape":[-2,-2]}'),
    "repeated axis": shaped(b'{"shape":[2,2],"permutation":[0,0]}'),
    "axis out of range": shaped(b'{"shape":[2,2],"permutation":[0,2]}'),
    "short permutation": shaped(b'{"shape":[2,2],"permutation":[0]}'),
}


@both_interfaces
@pytest.mark.parametrize("name", MALFORMED)
def test_malformed_struct_is_refused_and_released_once(produce, name):
    producer = produce(MALFORMED[name])
    names_no_type = name in ("empty format", "format that is not UTF-8")
    error, naming = (TypeError, "unknown type") if names_no_type else (ValueError, "malformed")
    with pytest.raises(error, match=naming):
        tde.as_tensor(producer)
    assert producer.released


def test_nesting_past_the_limit_is_refused():
    column = int32s([1])
    for _ in range(200):
        column = fixed_size_list(1, 1, column)
    producer = ArrayProducer(column)
    with pytest.raises(ValueError, match="128"):
        tde.tensor(producer)
    assert producer.released


def test_misnamed_capsules_are_refused():
    producer = ArrayProducer(int32s([1]), names=(b"arrow_array", b"arrow_schema"))
    with pytest.raises(ValueError, match="capsule named 'arrow_schema'"):
        tde.tensor(producer)
    assert producer.released


def test_capsules_cannot_be_used_twice():
    capsules = pa.array([1, 2]).__arrow_c_array__()
    source = type("Replay", (), {"__arrow_c_array__": lambda self, requested_schema=None: capsules})()
    assert tde.tensor(source).tolist() == [1, 2]
    with pytest.raises(ValueError, match="released"):
        tde.tensor(source)


@pytest.mark.parametrize(
    ("column", "chunks"), [(None, []), (int32s([1]), [int32s([1]), None])], ids=["schema", "chunk"]
)
def test_a_failing_stream_gives_its_message(column, chunks):
    producer = StreamProducer(column, chunks)
    with pytest.raises(OSError, match="the disk is on fire") as caught:
        tde.tensor(producer)
    assert caught.type is OSError
    assert producer.released


@pytest.mark.parametrize("field", ["get_schema", "get_next"])
def test_a_stream_with_a_null_callback_is_refused(field):
    producer = StreamProducer(int32s([1]), **{field: None})
    with pytest.raises(ValueError, match="callback"):
        tde.tensor(producer)
    assert producer.released


@pytest.mark.parametrize("call", [tde.as_tensors, tde.tensor, tde.stack])
@pytest.mark.parametrize(
    ("error", "raised"),
    [
        (KeyboardInterrupt(), KeyboardInterrupt),
        (KeyboardInterrupt("stop"), KeyboardInterrupt),
        (FileNotFoundError("gone"), OSError),
        (MemoryError(), MemoryError),
        (ValueError("KeyboardInterrupt"), ValueError),
    ],
    ids=repr,
)
def test_an_error_behind_a_stream_keeps_its_kind(call, error, raised):
    def batches():
        yield pa.record_batch({"a": [1]})
        raise error

    with pytest.raises(raised):
        call(pa.RecordBatchReader.from_batches(pa.schema({"a": pa.int64()}), batches()))
