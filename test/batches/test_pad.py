"""pad(): samples of different lengths become one batch, and a mask of its real values."""

import array
import pickle
import random
import re
import time

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from batch_checks import Log, assert_no_reference_leaks, followed, masked, table
from PIL import Image
from producers import HasArray, Only, contents
from ragged_rows import INT32S, as_row, list_column, random_lists
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.functional import scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence

import torch_dlpack_ext as tde

OPERATORS = torch.ops.torch_dlpack_ext


PLAIN = {
    "token lists": ([[1, 2], [], [3]], {}, [[1, 2], [0, 0], [3, 0]], torch.int64),
    "bools": ([[True], [False, True]], {}, [[True, False], [False, True]], torch.bool),
    "a float in a later row": ([[1], [True, 2.5]], {}, [[1, 0], [1, 2.5]], torch.float32),
    "a float is rounded once": ([[0.1], np.zeros(2)], {}, [[0.1, 0], [0, 0]], torch.float64),
    "complex numbers": ([[1j], [1, 2]], {"value": 2j}, [[1j, 2j], [1, 2]], torch.complex64),
    "a tensor of one element is a row": ([torch.ones(1)] * 2, {}, [[1], [1]], torch.float32),
    "bytes": ([b"a", bytearray(b"bc")], {}, [[97, 0], [98, 99]], torch.uint8),
    "mixed sources promote": (
        (
            array.array("b", [1]),
            pa.array([2, 3], "int16"),
            Only(np.ones(1, "u1")),
            pd.Series([4], dtype="i2"),
        ),
        {},
        [[1, 0], [2, 3], [1, 0], [4, 0]],
        torch.int16,
    ),
    "an array of objects": (np.array([np.ones(1, "i1"), []], object), {}, [[1], [0]], torch.int8),
    "a series of lists": (pd.Series([[1], [2, 3]], index=[1, 0]), {}, [[1, 0], [2, 3]], torch.int64),
    "one array": (np.ones((2, 1), "i2"), {"length": 2}, [[1, 0], [1, 0]], torch.int16),
    "one tensor": (torch.eye(2), {"length": 1, "truncate": True}, [[1], [0]], torch.float32),
    "an empty row has no say in the dtype": ([np.zeros(0), np.ones(1, "i1")], {}, [[0], [1]], torch.int8),
    "whatever its shape": ([np.zeros((0, 1)), [[1]]], {}, [[[0]], [[1]]], torch.int64),
    "what is cut off need not fit": (
        [[1, 256]],
        {"length": 1, "truncate": True, "dtype": torch.uint8},
        [[1]],
        torch.uint8,
    ),
    "an empty list has no say in the other axes": (
        [[], np.zeros(0), [[1, 2]]],
        {},
        [[[0, 0]], [[0, 0]], [[1, 2]]],
        torch.int64,
    ),
    "only empty rows": ([[], ()], {}, [[], []], torch.float32),
    "only empty rows, with a length": ([[]], {"length": 1, "dtype": torch.int8}, [[0]], torch.int8),
    "an empty column": (pa.array([], INT32S), {}, [], torch.int32),
    "a column of no chunks": (pa.chunked_array([], INT32S), {}, [], torch.int32),
    "the left side": ([[1], [2, 3]], {"side": "left", "value": -1}, [[-1, 1], [2, 3]], torch.int64),
    "truncating keeps the start on either side": (
        [[1], [2, 3, 4]],
        {"side": "left", "length": 2, "truncate": True},
        [[0, 1], [2, 3]],
        torch.int64,
    ),
    "a length of zero": ([[1]], {"length": 0, "truncate": True}, [[]], torch.int64),
    "the longest is rounded up": ([[1, 2, 3]], {"multiple_of": 2}, [[1, 2, 3, 0]], torch.int64),
    "a length is rounded up after it cuts": (
        [[1, 2, 3, 4]],
        {"length": 3, "multiple_of": 2, "truncate": True},
        [[1, 2, 3, 0]],
        torch.int64,
    ),
    "the last axis": (
        [np.ones((2, 1)), [[2, 3]] * 2],
        {"dim": -1},
        [[[1, 0]] * 2, [[2, 3]] * 2],
        torch.float64,
    ),
    "ragged under an axis that is not padded": (
        [[[1], [2, 3]], [[], [4]]],
        {"dim": 1},
        [[[1, 0], [2, 3]], [[0, 0], [4, 0]]],
        torch.int64,
    ),
    "lengths follow the order of dim": (
        [[[1]]],
        {"dim": (1, 0), "length": (3, 2)},
        [[[1, 0, 0], [0, 0, 0]]],
        torch.int64,
    ),
    "the value has no say in the dtype": ([[1], []], {"value": 2.0}, [[1], [2]], torch.int64),
    "a value that no float holds": ([[1], []], {"value": 2**63 - 1}, [[1], [2**63 - 1]], torch.int64),
    "the largest uint64": ([np.ones(1, "u8"), []], {"value": 2**64 - 1}, [[1], [2**64 - 1]], torch.uint64),
    "an infinite value": ([np.ones(1, "f2"), []], {"value": -np.inf}, [[1], [-np.inf]], torch.float16),
    "a NumPy scalar for a value": ([[1], []], {"value": np.int8(-3)}, [[1], [-3]], torch.int64),
    "the value is not normalised": ([[4], []], {"mean": 2, "std": 2, "value": 9}, [[1], [9]], torch.float32),
    "None": ([[1, None], None], {"nulls": 7}, [[1, 7], [0, 0]], torch.int64),
    "the fill value has no say in the dtype": ([[1, None]], {"nulls": 7.0}, [[1, 7]], torch.int64),
    "masked entries": ([masked([1, 2], [0, 1]), [3]], {"nulls": 7}, [[1, 7], [3, 0]], torch.int64),
    "nulls in a row of Arrow": (
        [pa.array([None, 1], "int8"), []],
        {"nulls": 7},
        [[7, 1], [0, 0]],
        torch.int8,
    ),
    "a null inner list": ([[[1], None]], {"dim": (0, 1), "nulls": 7}, [[[1], [0]]], torch.int64),
    "what is under a null need not fit": (
        pa.ListArray.from_arrays([0, 2], pa.array(np.array([1, 999]), mask=np.array([False, True]))),
        {"nulls": 7, "dtype": torch.uint8},
        [[1, 7]],
        torch.uint8,
    ),
}


@pytest.mark.parametrize("pad", [tde.pad, OPERATORS.pad], ids=["function", "operator"])
@table(PLAIN, ("rows", "options", "values", "dtype"))
def test_rows_are_padded(pad, rows, options, values, dtype):
    result = pad(rows, **options)
    assert contents(result) == (values, dtype)
    assert result.is_contiguous()


def test_a_leading_null_does_not_hide_the_inner_axes():
    assert tde.pad([[None, [1, 2]]], nulls=0).tolist() == [[[0, 0], [1, 2]]]


@pytest.mark.parametrize(
    ("rows", "options", "expected"),
    [
        ([pa.array([1, None], "f4")], {"nulls": 2**24 + 1, "dtype": torch.int64}, [[1, 2**24 + 1]]),
        ([pa.array([1, None], "u1"), [300]], {"nulls": -1}, [[1, -1], [300, 0]]),
        ([pa.array([1, None], "u1")], {"nulls": -1, "scale": 2.0}, [[2, -2]]),
        ([pa.array([1, 2, None])], {"length": 2, "truncate": True}, [[1, 2]]),
        (pd.Series([[1], np.nan]), {"nulls": 5}, [[1], [0]]),
    ],
)
def test_a_null_in_a_row_is_filled_in_the_dtype_of_the_result(rows, options, expected):
    assert tde.pad(rows, **options).tolist() == expected


def test_nested_and_sparse_tensors_are_rows():
    nested = torch.nested.nested_tensor([torch.ones(2), torch.ones(1)], layout=torch.jagged)
    assert tde.pad(nested).tolist() == [[1, 1], [1, 0]]
    assert tde.pad([torch.eye(3).to_sparse()], length=2, truncate=True).equal(torch.eye(3)[None, :2])


MASKS = {
    "a value equal to the padding is real": ([[0], [0, 0]], {}, [[1, 0], [1, 1]]),
    "other axes are left out": ([np.ones((3, 1)), np.ones((3, 2))], {"dim": 1}, [[1, 0], [1, 1]]),
    "ragged lists": ([[[1], [2, 3]]], {"dim": (0, 1), "side": "left"}, [[[0, 1], [1, 1]]]),
    "axes are in the result's order": ([np.ones((1, 2))], {"dim": (1, 0), "length": 2}, [[[1, 1], [0, 0]]]),
    "and are permuted with it": (
        [np.ones((1, 2))],
        {"dim": (0, 1), "length": 2, "permute": (1, 0)},
        [[[1, 0], [1, 0]]],
    ),
    "a filled null is real and a null row is not": (
        pa.array([[1, None], None]),
        {"nulls": 0},
        [[1, 1], [0, 0]],
    ),
    "through ATen": ([followed([1.0]), [1, 2, 3]], {"length": 2, "truncate": True}, [[1, 0], [1, 1]]),
}


@table(MASKS, ("rows", "options", "expected"))
def test_the_mask_marks_real_values(rows, options, expected):
    for batch, mask in (tde.pad(rows, return_mask=True, **options), OPERATORS.pad_with_mask(rows, **options)):
        assert contents(mask) == (expected, torch.bool)
        assert mask.is_contiguous()
        assert torch.equal(batch, tde.pad(rows, **options))


def longest(lists, axis):
    """The greatest length among the lists that are `axis` levels down in each of `lists`."""
    return max((len(one) if axis == 0 else longest(one, axis - 1) for one in lists if one), default=0)


def model(rows, ndim, dim, value=0, side="right", length=None, multiple_of=1, nulls=None, **_):
    """The plain meaning for nested lists, truncating: the batch, and which of its elements are real."""
    kept = [longest(rows, axis) for axis in range(ndim)]
    shape = list(kept)
    for index, axis in enumerate(dim):
        kept[axis] = kept[axis] if length is None else length[index]
        shape[axis] = -(-kept[axis] // multiple_of) * multiple_of
    batch, real = np.full((len(rows), *shape), value, "f8"), np.zeros((len(rows), *shape), bool)

    def write(item, index):
        axis = len(index) - 1
        if axis == ndim:
            batch[index], real[index] = nulls if item is None else item, True
            return
        items = (item or [])[: kept[axis]]
        for position, inner in enumerate(items, shape[axis] - len(items) if side == "left" else 0):
            write(inner, (*index, position))

    for position, row in enumerate(rows):
        write(row, (position,))
    return batch, real


def random_options(rng, dim):
    options = {"dim": dim, "value": rng.randrange(2), "side": rng.choice(["left", "right"])}
    if rng.random() < 0.4:
        options |= {"length": tuple(rng.randrange(6) for _ in dim), "truncate": True}
    return options | {"multiple_of": rng.choice([1, 1, 2, 8])}


def assert_padded(rows, batch, real, options):
    result, mask = tde.pad(rows, return_mask=True, **options)
    order = options.get("permute", range(batch.ndim - 1))
    axes = (0, *(axis + 1 for axis in order))
    others = tuple(at + 1 for at, axis in enumerate(order) if axis not in options["dim"])
    assert result.is_contiguous()
    assert np.array_equal(result.detach().double().numpy(), batch.transpose(axes)), (rows, options)
    assert np.array_equal(mask.numpy(), real.transpose(axes).any(others)), (rows, options)
    return result


@pytest.mark.parametrize("route", ["engine", "ATen"])
@pytest.mark.parametrize("seed", range(2))
def test_any_mix_of_sources_matches_the_model(route, seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    for _ in range(100):
        shape = [rng.randint(1, 3) for _ in range(rng.randint(1, 3))]
        dim = tuple(rng.sample(range(len(shape)), rng.randint(1, len(shape))))
        lengths = [1, 2, 3, 5, 70] if len(dim) == 1 else [1, 2, 3, 5]
        arrays = [
            numbers.integers(
                2, 100, [rng.choice(lengths) if axis in dim else n for axis, n in enumerate(shape)]
            )
            for _ in range(rng.randint(1, 4))
        ]
        rows = [as_row(rng, values.astype(rng.choice(["u1", "i2", "i8", "f2", "f8"]))) for values in arrays]
        options = random_options(rng, dim) | {"dtype": rng.choice([None, torch.bfloat16, torch.float64])}
        if route == "ATen":
            rows[-1] = followed(arrays[-1].astype("f4"))
        if rng.random() < 0.5:
            options["permute"] = rng.sample(range(len(shape)), len(shape))
        lists = [values.tolist() for values in arrays]
        if rng.random() < 0.3:
            position = rng.randint(0, len(rows))
            rows.insert(position, rng.choice([[], np.zeros(0)]))
            lists.insert(position, [])
        batch, real = model(lists, len(shape), **options)
        if rng.random() < 0.4:
            options |= {"scale": 2, "mean": 4, "std": 0.5}
            batch = np.where(real, (batch * 2 - 4) / 0.5, batch)
        assert assert_padded(rows, batch, real, options).requires_grad == (route == "ATen")


@pytest.mark.parametrize("widths", [[None], [None, None], [None, 2], [3], [None, 2, None]], ids=str)
@pytest.mark.parametrize("null_rate", [0, 0.2])
def test_a_list_column_matches_the_model_as_its_python_lists_do(widths, null_rate):
    rng = random.Random(f"{widths}{null_rate}")
    for _ in range(25):
        kind = rng.choice(["?", "u1", "i4", "i8", "f4", "f8"])
        rows = [random_lists(rng, widths, kind, null_rate) for _ in range(rng.choice([0, 3, 10]))]
        rows.insert(rng.randint(0, len(rows)), np.ones([width or 1 for width in widths], kind).tolist())
        dim = tuple(range(len(widths))) if widths != [None, 2] else (0,)
        options = random_options(rng, dim) | ({"nulls": 1} if null_rate else {})
        batch, real = model(rows, len(widths), **options)
        column = list_column(rng, rows, widths, kind)
        assert assert_padded(column, batch, real, options).numpy().dtype == kind
        assert_padded(column, batch, real, options | {"dtype": torch.float16})
        assert_padded(rows, batch, real, options)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_large_batch_owes_nothing_to_the_memory_it_reuses(side):
    lengths = np.random.default_rng(0).integers(0, 300, 2000)
    offsets = np.cumsum([0, *lengths])
    column = pa.LargeListArray.from_arrays(offsets, np.arange(offsets[-1]))
    rows = torch.arange(offsets[-1]).split(lengths.tolist())
    for value, source in enumerate([column, rows, column]):
        expected = pad_sequence(rows, True, value, side)
        assert torch.equal(tde.pad(source, value=value, side=side), expected)


def test_images_of_any_size_are_normalised_and_the_padding_is_not():
    numbers = np.random.default_rng(0)
    images = [numbers.integers(0, 256, (*size, 3), "u1") for size in [(40, 67), (65, 33), (1, 1)]]
    options = {"permute": (2, 0, 1), "scale": 1 / 255, "mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.4]}
    rows = [Image.fromarray(images[0]), images[1][..., ::-1].copy()[..., ::-1], torch.from_numpy(images[2])]
    batch, mask = tde.pad(rows, dim=(0, 1), multiple_of=32, value=-9, return_mask=True, **options)
    expected = torch.full((3, 3, 96, 96), -9.0)
    for row, image in zip(expected, images, strict=True):
        row[:, : image.shape[0], : image.shape[1]] = tde.stack([image], **options)[0]
    torch.testing.assert_close(batch, expected)
    assert torch.equal(mask, expected[:, 0] != -9)


@pytest.mark.parametrize("side", ["left", "right"])
def test_attention_over_the_batch_is_attention_over_each_row(side):
    rows = [torch.rand(length, 4) for length in (3, 1, 5)]
    batch, mask = tde.pad(rows, side=side, value=9, return_mask=True)
    attended = scaled_dot_product_attention(batch, batch, batch, attn_mask=mask[:, None])
    torch.testing.assert_close(
        attended[mask], torch.cat([scaled_dot_product_attention(r, r, r) for r in rows])
    )


@pytest.mark.parametrize("side", ["left", "right"])
def test_values_and_gradients_are_those_of_pad_sequence(side):
    rows = [torch.rand(length, 2, requires_grad=length != 2) for length in (2, 3, 1)]
    ours, theirs = (
        tde.pad([rows[0].numpy(), *rows[1:]], value=-1, side=side),
        pad_sequence(rows, True, -1, side),
    )
    assert torch.equal(ours, theirs)
    weights = torch.rand_like(theirs)
    torch.testing.assert_close(*(torch.autograd.grad(batch, rows[1:], weights) for batch in (ours, theirs)))


def test_no_gradient_comes_from_the_padding_or_goes_to_what_is_cut_off():
    row, mean = followed([1.0, 2, 3]), followed(1.0)
    tde.pad([[1], row], length=2, truncate=True, mean=mean).sum().backward()
    assert (row.grad.tolist(), mean.grad.item()) == ([1, 1, 0], -3)


def cycle():
    rows = [[]]
    rows[0].append(rows)
    return rows


ROWS = [[1], [2, 3]]
BAD = {
    "another axis differs": ([np.ones((2, 4)), np.ones((5, 3))], {}, ValueError, "rows[1]"),
    "another axis differs in lists": ([[[1, 2]], [[3, 4], [5]]], {}, ValueError, "rows[1]"),
    "another axis differs in a column": (pa.array([[[1, 2]], [[3]]]), {}, ValueError, "rows[1]"),
    "another axis differs through ATen": ([followed([[1.0]]), np.ones((1, 2))], {}, ValueError, "rows[1]"),
    "an axis more": ([np.ones(2), np.ones((2, 1))], {}, ValueError, "rows[1]"),
    "a number for a row": ([[1], 2], {}, ValueError, "rows[1]"),
    "a string for a value": ([[1], [2, "a"]], {}, TypeError, "rows[1][1]"),
    "a column of strings": (pa.array([["a"]]), {}, TypeError, "string"),
    "a column of numbers": (pa.array([1, 2]), {}, ValueError, "single numbers"),
    "one number": (1, {}, TypeError, "rows"),
    "no rows": ([], {}, ValueError, "at least one"),
    "a cycle": (cycle(), {}, ValueError, "cycle"),
    "a long row": (ROWS, {"length": 1}, ValueError, "rows[1]"),
    "a long row that the multiple would hold": (ROWS, {"length": 1, "multiple_of": 8}, ValueError, "rows[1]"),
    "a long row in a later chunk": (
        pa.chunked_array([[[1]] * 2, ROWS]),
        {"length": 1},
        ValueError,
        "rows[3]",
    ),
    "a long inner list": ([[[1]], ROWS], {"dim": (0, 1), "length": (2, 1)}, ValueError, "rows[1]"),
    "a null row": ([[1], None], {}, ValueError, "rows[1]"),
    "a null value": ([[1], [2, None]], {}, ValueError, "rows[1]"),
    "a masked entry": ([[1], masked([1, 2], [0, 1])], {}, ValueError, "rows[1]"),
    "a null row of a column": (pa.array([[9], [1], None])[1:], {}, ValueError, "rows[1]"),
    "a null value of a column": (pl.Series([[1, 2], [], [3, None]]), {}, ValueError, "rows[2]"),
    "narrowing a list": ([[1], [2, -1]], {"dtype": torch.uint8}, OverflowError, "rows[1][1]"),
    "narrowing an array": ([[1], np.array([2, 256])], {"dtype": torch.uint8}, OverflowError, "rows[1][1]"),
    "narrowing a column": (pa.array([[1, 2], [3, 256]]), {"dtype": torch.uint8}, OverflowError, "rows[1]"),
    "an integer past int64": ([[1], [2**63]], {}, OverflowError, "rows[1][0]"),
    "complex into real": ([[1], np.ones(1, "c8")], {"dtype": torch.float32}, TypeError, "rows[1]"),
    "a value out of range": ([np.ones(1, "u1")], {"value": -100}, OverflowError, "value"),
    "a value that is no bool": ([[True]], {"value": 2}, OverflowError, "value"),
    "a value that would be infinite": ([np.ones(1, "f2")], {"value": -1e9}, OverflowError, "value"),
    "a fraction for integers": (ROWS, {"value": 0.5}, ValueError, "value"),
    "NaN for integers": (ROWS, {"value": np.nan}, ValueError, "value"),
    "a value that is no number": (ROWS, {"value": "0"}, TypeError, "value"),
    "a fill value out of range": (pa.array([[None]], INT32S), {"nulls": 2**31}, OverflowError, "nulls"),
    "a fraction to fill integers": ([[1, None]], {"nulls": 0.5}, ValueError, "nulls"),
    "an axis out of range": (ROWS, {"dim": 1}, ValueError, "dim"),
    "an axis twice": ([[[1]]], {"dim": (1, -1)}, ValueError, "dim"),
    "an axis that is no integer": (ROWS, {"dim": 0.0}, TypeError, "dim"),
    "an unknown side": (ROWS, {"side": "both"}, ValueError, "side"),
    "a negative length": (ROWS, {"length": -1, "truncate": True}, ValueError, "length"),
    "too many lengths": (ROWS, {"length": (2, 2)}, ValueError, "length"),
    "a multiple of zero": (ROWS, {"multiple_of": 0}, ValueError, "multiple_of"),
    "a mean along a padded axis": ([[1, 2]] * 2, {"mean": [1, 2]}, ValueError, "mean"),
    "a std along a padded axis": ([[1, 2]] * 2, {"std": [1, 2]}, ValueError, "std"),
    "normalising into integers": (ROWS, {"scale": 2, "dtype": torch.int32}, TypeError, "floating"),
    "a mask that needs an axis more": ([ROWS], {"dim": 1, "return_mask": True}, ValueError, "mask"),
}


@table(BAD, ("rows", "options", "error", "naming"))
def test_bad_input_is_named(rows, options, error, naming):
    with pytest.raises(error, match=re.escape(naming)):
        tde.pad(rows, **options)


@pytest.mark.parametrize("call", [tde.pad, tde.pack])
def test_a_leading_empty_item_does_not_hide_the_others(call):
    with pytest.raises(ValueError, match=r"rows\[0\]\[1\]"):
        call([[[], [1, 2]], [[], [3]]])


def test_a_null_in_a_row_that_is_a_column_is_named():
    with pytest.raises(ValueError, match=r"null at rows\[1\]\[1\]"):
        tde.pad([[3], pd.Series([1, None], dtype="Int64")])


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("rows", "options", "error"),
    [
        (ROWS, {"length": 2**50}, RuntimeError),
        (ROWS, {"length": 2**62}, MemoryError),
        (ROWS, {"length": 2**70}, MemoryError),
        (ROWS, {"length": 2**63 - 1, "multiple_of": 2}, MemoryError),
        (pa.array(ROWS), {"multiple_of": 2**63 - 1}, MemoryError),
        ([ROWS], {"dim": (0, 1), "length": 2**32}, MemoryError),
        ([np.broadcast_to(1, (2**25, 1)), np.broadcast_to(1, (1, 2**25))], {"dim": (0, 1)}, RuntimeError),
        ([np.ones((1, 0))], {"length": 2**60, "return_mask": True}, MemoryError),
    ],
)
def test_a_size_that_cannot_be_allocated_is_a_quick_exception(rows, options, error):
    """A size that the address space could hold reaches torch's allocator, whose error is RuntimeError."""
    start = time.process_time()
    with pytest.raises(error, match="allocate") as caught:
        tde.pad(rows, **options)
    assert time.process_time() - start < 1
    assert "INTERNAL ASSERT" not in str(caught.value)


class Meddler:
    """A row that calls `meddle` when it is read."""

    def __init__(self, meddle):
        self.meddle = meddle

    def __array__(self, dtype=None, copy=None):
        self.meddle()
        return np.array([5.0])


MEDDLING = {
    "the batch is emptied": lambda rows: rows.clear(),
    "the batch grows": lambda rows: rows.extend([[5.0] * 999] * 99),
    "an earlier row is emptied": lambda rows: rows[0].clear(),
    "an earlier row grows": lambda rows: rows[0].extend([5.0] * 9999),
    "an earlier row is replaced": lambda rows: rows.__setitem__(0, np.full(9999, 5.0)),
    "an earlier value is replaced": lambda rows: rows[0].__setitem__(0, [5.0] * 9999),
    "a later row grows": lambda rows: rows[2].extend([5.0] * 9999),
}


@pytest.mark.parametrize("call", [tde.pad, lambda rows: tde.pack(rows).values], ids=["pad", "pack"])
@table(MEDDLING, "meddle")
def test_lists_that_change_during_the_call_give_an_error_or_their_own_values(call, meddle):
    rows = [[float("5") for _ in range(50)], Meddler(lambda: meddle(rows)), [5.0]]
    try:
        values = call(rows)
    except (RuntimeError, ValueError, TypeError):
        return
    assert set(values.unique().tolist()) <= {0, 5}


def test_reference_counts_are_left_alone():
    number, values, tensor, length = float("1.5"), np.ones(2), followed([1.0]), [int("300")]
    rows = [[number, None], values, Only(values), HasArray(values), pa.array([1.0])]
    calls = [
        lambda: tde.pad(rows, value=number, nulls=number, length=length, return_mask=True),
        lambda: tde.pad([*rows, tensor], nulls=number, mean=number),
        lambda: OPERATORS.pad_with_mask(rows, value=number, nulls=number),
        lambda: tde.pad(rows),
        lambda: tde.pad(rows, nulls=number, length=1),
        lambda: tde.pad(rows, nulls=number, dtype=torch.int8),
    ]
    assert_no_reference_leaks(calls, [number, tensor, length, length[0], rows, *rows])


def test_tracers_and_transforms_follow_it():
    def call(row):
        return tde.pad([row, [7.0]], value=-1, side="left")

    assert make_fx(call)(torch.zeros(2))(torch.ones(2)).tolist() == [[1, 1], [-1, 7]]
    assert torch.vmap(call)(torch.eye(2)).tolist() == [[[1, 0], [-1, 7]], [[0, 1], [-1, 7]]]
    with FakeTensorMode() as mode:
        for rows in ([torch.ones(2), np.ones(3)], pa.array([[1], [2, 3, 4]])):
            results = tde.pad(rows, return_mask=True)
            assert [(result.shape, result.fake_mode) for result in results] == [((2, 3), mode)] * 2


def test_devices_and_modes_apply():
    results = [*tde.pad(ROWS, device="meta", return_mask=True)]
    results += tde.pad([torch.ones(1, device="meta"), [1, 2]], return_mask=True)
    with torch.device("meta"):
        results += [*tde.pad(ROWS, return_mask=True), OPERATORS.pad(ROWS), *OPERATORS.pad_with_mask(ROWS)]
        assert tde.pad(ROWS, device="cpu").tolist() == [[1, 0], [2, 3]]
    assert {(result.device.type, result.shape) for result in results} == {("meta", (2, 2))}
    with Log() as log:
        tde.pad(ROWS)
    assert log.seen == [tde.pad]


def test_the_function_can_be_sent_to_a_worker():
    assert pickle.loads(pickle.dumps(tde.pad)) is tde.pad


@pytest.mark.parametrize("construct", [tde.tensor, tde.as_tensor, tde.asarray, tde.stack])
@pytest.mark.parametrize(
    "rows", [ROWS, [np.ones(2), np.ones(3)], pa.array(ROWS)], ids=["lists", "arrays", "Arrow"]
)
def test_a_call_that_refuses_ragged_rows_names_pad(construct, rows):
    with pytest.raises(ValueError, match=r"\bpad\b"):
        construct(rows)
