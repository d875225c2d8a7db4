"""A few rows of a large Arrow source: what they use is checked and read, and the rest is left alone."""

import decimal
import random

import numpy as np
import pyarrow as pa
import pytest
from arrow_producers import ArrayProducer, Column, int32s

import torch_dlpack_ext as tde

SIZE = 1000
coded = pa.DictionaryArray.from_arrays
VALUES = {
    pa.int16(): lambda i: i,
    pa.bool_(): lambda i: i % 3 == 0,
    pa.decimal128(9, 2): lambda i: decimal.Decimal(i) / 4,
    pa.string(): lambda i: str(i) * (i % 4),
    pa.large_binary(): lambda i: b"%d" % i,
    pa.string_view(): lambda i: str(i) * (i % 9),
    pa.binary(4): lambda i: b"%04d" % i,
}


def plain_values(rng, kind, count):
    values = [VALUES[kind](i) if rng.random() < 0.9 else None for i in range(count)]
    return pa.array(values, kind)


def picks_of(rng, count, limit):
    """Scattered, close together or repeated."""
    start = rng.randrange(limit)
    among = rng.choice([range(limit), range(start, min(start + 5, limit)), [start, limit - 1]])
    return rng.choices(among, k=count)


def layered(rng, kind, count, layers):
    """An array of `count` rows that is a slice at every level."""
    skipped = rng.randrange(10)
    rows = count + skipped
    if not layers:
        return plain_values(rng, kind, rows)[skipped:]
    nulls = np.array([rng.random() < 0.1 for _ in range(rows)])
    child = layered(rng, kind, max(SIZE, 2 * rows), layers[1:])
    if layers[0] == "codes":
        array = coded(pa.array(picks_of(rng, rows, len(child)), "int32", mask=nulls), child)
    elif layers[0] == "views":
        starts, sizes = picks_of(rng, rows, len(child) - 2), rng.choices(range(3), k=rows)
        array = pa.ListViewArray.from_arrays(starts, sizes, child, mask=pa.array(nulls))
    elif layers[0] == "runs":
        ends = [*sorted(rng.sample(range(1, rows), rows // 8)), rows]
        array = pa.RunEndEncodedArray.from_arrays(pa.array(ends, "int16"), child[: len(ends)])
    elif layers[0] == "lists":
        array = pa.ListArray.from_arrays(np.cumsum([0, *rng.choices(range(3), k=rows)]), child)
    else:
        array = pa.FixedSizeListArray.from_arrays(child[: 2 * rows], 2)
    return array[skipped:]


@pytest.mark.parametrize("outer", ["codes", "views", "runs"])
@pytest.mark.parametrize("inner", [None, "codes", "views", "runs", "lists", "pairs"])
def test_a_few_rows_of_text_have_the_values_that_pyarrow_gives(outer, inner):
    rng = random.Random(f"{outer} {inner}")
    for kind in 2 * [pa.string(), pa.large_binary(), pa.string_view(), pa.binary(4)]:
        source = layered(rng, kind, 30, [outer, inner] if inner else [outer])
        chunks = pa.chunked_array([source[:1], source[1:7], source[7:]])
        assert tde.as_tensors(chunks) == source.to_pylist(), kind


@pytest.mark.parametrize("layers", [["codes"], ["runs"], ["codes", "codes"], ["codes", "runs"]], ids=str)
@pytest.mark.parametrize("kind", [pa.int16(), pa.bool_(), pa.decimal128(9, 2)], ids=str)
def test_a_few_rows_of_numbers_have_the_values_that_pyarrow_gives(layers, kind):
    rng = random.Random(f"{layers} {kind}")
    for _ in range(5):
        source = layered(rng, kind, 20, layers)
        assert tde.as_tensors(source, nulls=1).tolist() == [1 if v is None else v for v in source.to_pylist()]


def test_a_few_rows_of_a_list_view_are_padded():
    rows = pa.ListViewArray.from_arrays([900, 5, 901, 999], [3, 1, 1, 0], np.arange(SIZE))
    assert tde.pad(rows).tolist() == [[900, 901, 902], [5, 0, 0], [901, 0, 0], [0, 0, 0]]


def test_string_views_with_more_heaps_than_rows():
    words = [None if i % 7 == 3 else str(i) * (1, 20)[i % 2] for i in range(40)]
    source = pa.concat_arrays([pa.array([word], pa.string_view()) for word in words])
    assert len(source.buffers()) > 10
    chunks = pa.chunked_array([source[start : start + 4] for start in range(0, 40, 4)])
    assert tde.as_tensors(chunks) == words


def with_offset(form, at, wrong):
    """SIZE strings or lists of one item each, but for one offset. pyarrow checks only the first and last."""
    offsets = np.arange(SIZE + 1, dtype="i4")
    offsets[at] = wrong
    if form == "strings":
        return pa.Array.from_buffers(pa.string(), SIZE, [None, *map(pa.py_buffer, [offsets, b"x" * SIZE])])
    return pa.Array.from_buffers(
        pa.list_(pa.string()), SIZE, [None, pa.py_buffer(offsets)], children=[pa.array(["x"] * SIZE)]
    )


PICKERS = {
    "dictionary": lambda rows, values: coded(rows, values),
    "list view": lambda rows, values: pa.ListViewArray.from_arrays(rows, [1] * len(rows), values),
}


@pytest.mark.parametrize("pick", PICKERS.values(), ids=PICKERS)
@pytest.mark.parametrize("form", ["strings", "lists"])
@pytest.mark.parametrize("wrong", [-1, 0, 2**31 - 1])
def test_a_value_is_checked_if_and_only_if_a_row_uses_it(pick, form, wrong):
    values = with_offset(form, 500, wrong)
    for used in ([998], [3, 998]):
        assert tde.as_tensors(pick(used, values)) == pick(used, with_offset(form, 0, 0)).to_pylist()
    for used in ([499], [3, 499], [499, 998], [499, 500]):
        with pytest.raises(ValueError, match="malformed"):
            tde.as_tensors(pick(used, values))


def test_a_run_is_checked_if_and_only_if_a_row_uses_it():
    ends = np.arange(1, SIZE + 1)
    ends[10] = 0

    def rows(start):
        return ArrayProducer(Column(b"+r", 2, [], [int32s(ends), int32s(range(SIZE))], offset=start))

    assert tde.tensor(rows(900)).tolist() == [900, 901]
    with pytest.raises(ValueError, match="increase"):
        tde.tensor(rows(9))
