"""Seeded fuzzers for the offsets, validity bits and dictionary codes that pad() and pack() follow.

FUZZ_SECONDS and FUZZ_SEED work as in test_fuzz.py. Each buffer is exactly as long as its column needs, so
that a sanitizer sees any read past it.
"""

import ctypes
import itertools

import numpy as np
import pytest
from arrow_producers import ArrayProducer, Column, StreamProducer
from test_fuzz import attempt, break_column, fuzz

import torch_dlpack_ext as tde

pytestmark = pytest.mark.slow
LEAVES = {b"b": "?", b"C": "u1", b"s": "i2", b"g": "f8"}
LISTS = {b"+l": "i4", b"+L": "i8", b"+vl": "i4", b"+vL": "i8"}
CODES = {b"c": "i1", b"S": "u2", b"i": "i4", b"l": "i8"}
FILL, PADDING = 1, 0


class Encoded(Column):
    """A column of codes. The producers know of children only, so its dictionary travels as one."""


class WithDictionaries:
    def _struct(self, kind, column, lease=None):
        exported = super()._struct(kind, column, lease)
        if isinstance(column, Encoded):
            exported.dictionary = ctypes.c_void_p.from_address(exported.children).value
            exported.n_children = 0
        return exported


class Array(WithDictionaries, ArrayProducer):
    pass


class Stream(WithDictionaries, StreamProducer):
    pass


def bits(flags):
    return np.packbits(np.array(flags, bool), bitorder="little")


def random_item(rng, depth, null_rate=0.0):
    if rng.random() < null_rate:
        return None
    if depth == 0:
        return rng.randrange(2)
    return [random_item(rng, depth - 1, null_rate) for _ in range(rng.choice([0, 1, 2, 3, 9]))]


def build(rng, items, formats):
    """A column of `items`, behind an offset and with junk under its nulls."""
    form, depth = formats[0], sum(form in LISTS for form in formats)
    offset = rng.choice([0, 1, 7, 9])
    stored = [random_item(rng, depth, 0.3) for _ in range(offset)] + items
    valid = [item is not None for item in stored]
    validity = bits(valid) if not all(valid) or rng.random() < 0.3 else None
    fields = {"offset": offset, "null_count": 0 if validity is None else rng.choice([-1, items.count(None)])}
    stored = [random_item(rng, depth, 0) if item is None else item for item in stored]
    if form in LEAVES:
        data = bits(stored) if form == b"b" else np.array(stored, LEAVES[form])
        return Column(form, len(items), [validity, data], **fields)
    if form in CODES:
        entries = [None, *{repr(item): item for item in stored}.values()]
        rng.shuffle(entries)
        codes = [entries.index(item) for item in stored]
        if rng.random() < 0.5:  # A null is either a valid code for a null entry, or else any code at all.
            codes = [code if ok else entries.index(None) for code, ok in zip(codes, valid, strict=True)]
            validity, fields["null_count"] = None, 0
        else:
            codes = [code if ok else 127 for code, ok in zip(codes, valid, strict=True)]
        buffers = [validity, np.array(codes, CODES[form])]
        return Encoded(form, len(items), buffers, [build(rng, entries, formats[1:])], **fields)
    in_memory = stored[::-1] if b"v" in form else stored
    child = build(rng, [inner for item in in_memory for inner in item], formats[1:])
    offsets = [0, *itertools.accumulate(map(len, in_memory))]
    arrays = [offsets[:-1][::-1], list(map(len, stored))] if b"v" in form else [offsets]
    return Column(
        form, len(items), [validity, *(np.array(a, LISTS[form]) for a in arrays)], [child], **fields
    )


def random_formats(rng, depth, encoded):
    formats = [*rng.choices(list(LISTS), k=depth), rng.choice(list(LEAVES))]
    if encoded:
        formats.insert(rng.choice([0, depth]), rng.choice(list(CODES)))
    return formats


def padded(item, shape, side):
    if not shape:
        return FILL if item is None else item
    items = [padded(inner, shape[1:], side) for inner in (item or [])[: shape[0]]]
    padding = np.full((shape[0] - len(items), *shape[1:]), PADDING).tolist()
    return padding + items if side == "left" else items + padding


def has_null(item):
    return item is None or (isinstance(item, list) and any(map(has_null, item)))


def convert(rng, chunks, rows, depth, nulls):
    """Pads or packs the chunks, and returns whether they were accepted. If so they must give `rows`."""
    producer = Stream(chunks[0], chunks) if len(chunks) > 1 or rng.random() < 0.3 else Array(chunks[0])
    if depth == 1 and rng.random() < 0.5:
        result = attempt(lambda column: [t.tolist() for t in tde.pack(column, nulls=nulls)], producer)
        if result is not None and rows is not None:
            assert result[0] == [padded(value, (), None) for row in rows for value in row or []]
            assert result[1] == [0, *itertools.accumulate(len(row or []) for row in rows)]
    else:
        side, length = rng.choice(["left", "right"]), rng.choice([None, None, 2])
        options = {"dim": tuple(range(depth)), "side": side, "length": length, "truncate": True}
        result = attempt(lambda column: tde.pad(column, nulls=nulls, value=PADDING, **options), producer)
        if result is not None and rows is not None:
            inner = [item for row in rows for item in row or []]
            longest = [max((len(item or []) for item in items), default=0) for items in (rows, inner)[:depth]]
            shape = longest if length is None else [length] * depth
            assert result.tolist() == [padded(row, shape, side) for row in rows]
    assert producer.released
    return result is not None


def random_case(rng, null_rate, encoded):
    depth = rng.randint(1, 2)
    formats = random_formats(rng, depth, encoded)
    groups = [
        [random_item(rng, depth, null_rate) for _ in range(rng.choice([0, 1, 3, 10]))]
        for _ in range(rng.randint(1, 3))
    ]
    return [build(rng, group, formats) for group in groups], [row for group in groups for row in group], depth


@pytest.mark.parametrize("encoded", [False, True], ids=["plain", "dictionary"])
def test_validity(encoded):
    def check(rng):
        chunks, rows, depth = random_case(rng, rng.choice([0, 0.05, 0.5]), encoded)
        nulls = rng.choice([None, FILL])
        accepted = convert(rng, chunks, rows, depth, nulls)
        assert accepted or (nulls is None and has_null(rows))
        return accepted

    fuzz(check, 200)


def spoil(rng, column, is_root):
    """Sends one offset, size or code of a row out of range. Returns False if the column has no such row."""
    if not column.length or not column.children:
        return False
    row, size = column.array["offset"] + rng.randrange(column.length), column.children[0].length
    buffer = rng.choice(column.buffers[1:])
    limits = np.iinfo(buffer.dtype)
    if column.format in (b"+l", b"+L"):
        row += rng.randrange(2)
        # Further down, the row that then runs backwards may be unused, and the next one merely longer.
        if is_root and row > column.array["offset"] and rng.random() < 0.3:
            buffer[row] = buffer[row - 1] - 1
            return True
    first_past = size if isinstance(column, Encoded) else size + 1
    buffer[row] = rng.choice([first_past, limits.max, *([-1, limits.min] if limits.min else [])])
    return True


@pytest.mark.parametrize("encoded", [False, True], ids=["offsets", "codes"])
def test_positions_out_of_range(encoded):
    def check(rng):
        chunks, rows, depth = random_case(rng, 0, encoded)
        column = root = rng.choice(chunks)
        while rng.random() < 0.4 and column.children[0].children:
            column = column.children[0]
        spoiled = spoil(rng, column, column is root)
        # What no row refers to may go unchecked, so long as the rows come out right.
        accepted = convert(rng, chunks, rows, depth, None)
        assert accepted or spoiled
        return accepted

    fuzz(check, 300)


def test_malformed_structs():
    def check(rng):
        chunks, _, depth = random_case(rng, 0.2, False)
        break_column(rng, rng.choice(chunks))
        return convert(rng, chunks, None, depth, FILL)

    fuzz(check, 300)
