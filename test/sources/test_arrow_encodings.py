"""Arrow data whose values are not simply laid out: dictionaries, runs, list views, extensions and rows."""

import random

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest
import torch
from arrow_producers import ArrayProducer, Column, encode_metadata, int32s
from libraries import library
from producers import address_of, contents

import torch_dlpack_ext as tde

ROWS = [[1, 2], [3, 4], [1, 2]]
runs = pa.RunEndEncodedArray.from_arrays
coded = pa.DictionaryArray.from_arrays


def tensors(rows):
    storage = pa.array(rows, pa.list_(pa.int8(), 2))
    return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(pa.int8(), [2, 1]), storage)


GOOD = {
    "dictionary": (pa.array([70, 80, 70], "int16").dictionary_encode(), [70, 80, 70], torch.int16),
    "dictionary with an unused null": (coded([0, 0], pa.array([7, None])), [7, 7], torch.int64),
    "dictionary with a null code outside the slice": (coded([None, 1], [1.5, 2.5])[1:], [2.5], torch.float64),
    "dictionary of bools": (coded(pa.array([1, 0, 1], "uint8"), [False, True]), [1, 0, 1], torch.bool),
    "dictionary of rows, one unused and ragged": (coded([0, 2, 0], [[1, 2], [], [3, 4]]), ROWS, torch.int64),
    "a dictionary for each chunk": (
        pa.chunked_array([coded([0], [5]), coded([1, 0], [7, 6])]),
        [5, 6, 7],
        torch.int64,
    ),
    "lists of codes": (
        pa.FixedSizeListArray.from_arrays(coded([0, 1, 2, 3, 0, 1], [1, 2, 3, 4]), 2),
        ROWS,
        torch.int64,
    ),
    "runs": (runs([2, 3], [5, 6]), [5, 5, 6], torch.int64),
    "sliced runs between nulls": (runs([1, 3, 6, 7], [None, 5, 6, None])[2:5], [5, 6, 6], torch.int64),
    "runs of rows": (runs([2, 3], [[1, 2], [3, 4]]), [[1, 2], [1, 2], [3, 4]], torch.int64),
    "no runs": (runs([2], [5])[:0], [], torch.int64),
    "list view": (pa.ListViewArray.from_arrays([3, 0, 3], [2, 2, 2], [3, 4, None, 1, 2]), ROWS, torch.int64),
    "large list view": (pa.array([[0, 0], *ROWS], pa.large_list_view(pa.float32()))[1:], ROWS, torch.float32),
    "table": (
        pa.table({"a": coded([0, 1, 0], [1, 3]), "b": pa.chunked_array([[2], [4, 2]])}),
        ROWS,
        torch.int64,
    ),
    "table of one encoded column": (pa.table({"a": runs([2], [5])}), [[5], [5]], torch.int64),
    "row of a list": (pa.array([[1.5], [3, 4]])[1], [3, 4], torch.float64),
    "row of a fixed-size list": (pa.array(ROWS, pa.list_(pa.int8(), 2))[1], [3, 4], torch.int8),
    "row of a list view": (pa.array(ROWS, pa.list_view(pa.int8()))[1], [3, 4], torch.int8),
    "row of lists": (pa.chunked_array([[ROWS]])[0], ROWS, torch.int64),
    "row of tensors": (tensors(ROWS)[1], [[3], [4]], torch.int8),
}


@pytest.mark.parametrize(("source", "values", "dtype"), GOOD.values(), ids=GOOD)
def test_values_are_decoded(source, values, dtype):
    assert contents(tde.asarray(source)) == (values, dtype)
    assert tde.tensor([source, source], dtype=torch.float64).tolist() == [values, values]
    tde.as_tensor(source).zero_()
    assert tde.asarray(source).tolist() == values


def test_chunks_behind_an_array_export_are_decoded():
    source = library("nanoarrow").Array(pa.chunked_array([[1, 2], [3]]))
    test_values_are_decoded(source, [1, 2, 3], torch.int64)


NULLS = {
    "codes": (coded([0, None, None], [7]), 2),
    "a dictionary's entry, as often as it is used": (coded([1, 0, 1, 1], pa.array([7, None, None])), 3),
    "a run": (runs([2, 6], [5, None])[1:5], 3),
    "row of a list view": (pa.array([[1], None], pa.list_view(pa.int8())), 1),
    "inside a tensor": (tensors([[1, None], [None, 2]]), 2),
    "a null row": (pa.array([[1], None])[1], 1),
    "inside a row": (pa.array([[1, None]])[0], 1),
    "a null tensor": (tensors([None])[0], 1),
}


@pytest.mark.parametrize(("source", "count"), NULLS.values(), ids=NULLS)
def test_only_the_nulls_in_use_are_counted(source, count):
    with pytest.raises(ValueError, match=f"found {count} null"):
        tde.tensor(source)


def test_from_dlpack_does_not_hide_the_nulls_of_a_tensor_column():
    with pytest.raises(ValueError, match="1 null"):
        tde.from_dlpack(tensors([[1, None]]))


def test_ragged_list_view_is_refused():
    with pytest.raises(ValueError, match="ragged"):
        tde.tensor(pa.array([[1], [2, 3]], pa.list_view(pa.int8())))


def test_decoded_values_are_a_copy():
    assert not tde.describe(runs([2], [5])).shares_memory
    with pytest.raises(ValueError, match="copy"):
        tde.asarray(runs([2], [5]), copy=False)


@pytest.mark.unsanitized
def test_a_run_too_long_to_allocate_is_an_exception():
    with pytest.raises(RuntimeError, match="alloc"):
        tde.tensor(runs(pa.array([2**50]), [5]))


@pytest.mark.skipif(torch.__version__ < "2.13", reason="older torch copies at once")
def test_a_row_is_shared():
    column = tensors(ROWS)
    start = column.storage.values.buffers()[1].address
    assert address_of(tde.as_tensor(column[1])) == address_of(tde.as_tensor(column.storage[1])) == start + 2


def encoded(rng, values):
    """An Arrow array of `values`, an ndarray, with a random encoding at each level."""
    if rng.random() < 0.3:
        order = rng.sample(range(len(values)), len(values))
        return coded(
            pa.array(np.argsort(order), rng.choice(["int16", "uint32"])), encoded(rng, values[order])
        )
    if values.ndim == 1:
        starts = np.flatnonzero(np.diff(values, prepend=not values[0]) | (np.arange(len(values)) == 0))
        return rng.choice([pa.array(values), runs([*starts[1:], len(values)], values[starts])])
    count, width = values.shape[:2]
    if rng.random() < 0.5:
        return pa.ListArray.from_arrays(np.arange(count + 1) * width, encoded(rng, np.concatenate(values)))
    child = encoded(rng, np.concatenate(values[::-1]))
    return pa.ListViewArray.from_arrays(np.arange(count)[::-1] * width, [width] * count, child)


def test_any_mix_of_encodings_gives_the_values():
    rng = random.Random(0)
    for seed in range(300):
        shape = [rng.randint(1, 5) for _ in range(rng.randint(1, 3))]
        values = np.random.default_rng(seed).integers(0, 3, shape).astype(rng.choice(["?", "i2", "i8"]))
        start = rng.randrange(len(values))
        result = tde.tensor(encoded(rng, values)[start:])
        assert contents(result) == contents(torch.from_numpy(values[start:])), seed


def in_runs(ends, values, length):
    return Column(b"+r", length, [], [int32s(ends), int32s(values)])


def in_views(offsets, sizes):
    return Column(
        b"+vl", len(offsets), [None, np.array(offsets, "i4"), np.array(sizes, "i4")], [int32s([1, 2])]
    )


MALFORMED = {
    "runs that end early": (in_runs([1, 2], [5, 6], 3), "cover"),
    "runs with too few values": (in_runs([1, 2], [5], 2), "cover"),
    "runs that go back": (in_runs([2, 1, 3], [5, 6, 7], 3), "increase"),
    "an empty run": (in_runs([0, 1], [5, 6], 1), "increase"),
    "runs that end at floats": (
        Column(b"+r", 1, [], [Column(b"g", 1, [None, np.ones(1)]), int32s([5])]),
        "integers",
    ),
    "a view past its values": (in_views([1], [2]), "outside"),
    "a view before its values": (in_views([-1], [1]), "outside"),
    "a view of negative length": (in_views([1], [-1]), "outside"),
    "views with no lengths": (Column(b"+vl", 1, [None, np.zeros(1, "i4"), None], [int32s([1])]), "NULL"),
}


@pytest.mark.parametrize(("column", "naming"), MALFORMED.values(), ids=MALFORMED)
def test_malformed_encoding_is_refused_and_released(column, naming):
    producer = ArrayProducer(column)
    with pytest.raises(ValueError, match=naming):
        tde.tensor(producer)
    assert producer.released


@pytest.mark.parametrize("code", [-1, 2, 2**40])
def test_a_code_outside_its_dictionary_is_refused(code):
    with pytest.raises(ValueError, match="outside its 2 values"):
        tde.tensor(coded([0, code], [5, 6], safe=False))


def test_lance_bfloat16():
    values = np.array([0, 1.5, -2], ml_dtypes.bfloat16)
    metadata = encode_metadata({b"ARROW:extension:name": b"lance.bfloat16"})
    column = Column(b"w:2", 2, [None, values], offset=1, schema={"metadata": metadata})
    assert contents(tde.asarray(ArrayProducer(column))) == ([1.5, -2], torch.bfloat16)


class Opaque(pa.ExtensionType):
    """An extension type that leaves everything to its storage."""

    def __init__(self, storage_type):
        super().__init__(storage_type, "test.opaque")

    def __arrow_ext_serialize__(self):
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type, serialized):
        return cls(storage_type)


class SquaresArray(pa.ExtensionArray):
    """Stores each 2 x 2 matrix as a flat list, and knows the shape only in Python, as Ray's tensors do."""

    def to_numpy(self, *args, **kwargs):
        return self.storage.flatten().to_numpy(zero_copy_only=False).reshape(-1, 2, 2)


class Squares(Opaque):
    def __arrow_ext_class__(self):
        return SquaresArray


def extension(kind, storage):
    return pa.ExtensionArray.from_storage(kind(storage.type), storage)


def test_an_unknown_extension_has_the_shape_that_its_array_method_gives():
    source = extension(Squares, pa.array([[1, 2, 3, 4]]))
    assert contents(tde.tensor(source)) == ([[[1, 2], [3, 4]]], torch.int64)


def test_an_unknown_extension_cannot_turn_nulls_into_nan():
    with pytest.raises(ValueError, match="1 null"):
        tde.tensor(extension(Squares, pa.array([[1, 2, None, 4]])))


@pytest.mark.parametrize("values", [[1, 2], ROWS])
def test_an_unknown_extension_that_means_no_more_is_its_storage(values):
    source = extension(Opaque, pa.array(values))
    assert contents(tde.asarray(source)) == (values, torch.int64)
    assert tde.describe(source).protocol != "sequence"


def test_an_unknown_extension_of_structs_or_of_no_rows_is_its_storage():
    assert tde.asarray(extension(Opaque, pa.array([{"a": 1, "b": 2}]))).tolist() == [[1, 2]]
    empty = tde.asarray(extension(Opaque, pa.array([], pa.list_(pa.int64(), 2))))
    assert (empty.shape, empty.dtype) == ((0, 2), torch.int64)
