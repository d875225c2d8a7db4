"""Seeded fuzzers for the strings, validity and dictionaries that as_tensors() reads; see test_fuzz.py."""

import ctypes
import itertools
import struct

import numpy as np
import pytest
from arrow_producers import ArrayProducer, Column, StreamProducer, record_batch
from test_fuzz import attempt, fuzz, garble

import torch_dlpack_ext as tde

WORDS = ["", "a", "é", "twelve bytes", "thirteen byte", "sixteen bytes ab", "a string in a buffer of its own"]
pytestmark = pytest.mark.slow


class WithDictionaries:
    """Exports a Column's `dictionary` attribute, for both kinds of struct."""

    def _struct(self, kind, column, lease=None):
        lease = lease or self._lease()
        exported = super()._struct(kind, column, lease)
        if values := getattr(column, "dictionary", None):
            exported.dictionary = ctypes.addressof(self._struct(kind, values, lease))
        return exported


class Arrays(WithDictionaries, ArrayProducer):
    pass


class Streams(WithDictionaries, StreamProducer):
    pass


def exact(data):
    """A buffer with nothing after it, so that the sanitizer sees a read past its end."""
    return np.frombuffer(data, "u1").copy()


def node(form, values, offset, buffers, children=()):
    """`values` includes the `offset` rows that come before the first."""
    valid = [value is not None for value in values]
    validity = None if all(valid) else np.packbits(valid, bitorder="little")
    fields = {"offset": offset, "null_count": 0 if validity is None else -1}
    return Column(form, len(values) - offset, [validity, *buffers], children, **fields)


def strings(rng, values):
    offset = rng.randrange(10)
    values = rng.choices([*WORDS, None], k=offset) + values
    texts = [b"\xff" if value is None else value.encode() for value in values]
    form = rng.choice([b"u", b"U", b"vu"])
    if form != b"vu":
        ends = np.array([0, *itertools.accumulate(map(len, texts))], "i4" if form == b"u" else "i8")
        return node(form, values, offset, [ends, exact(b"".join(texts))])
    heaps, views = [b"", b""], b""
    for value, text in zip(values, texts, strict=True):
        if value is None:
            views += rng.randbytes(16)  # What a null row holds is arbitrary.
        elif len(text) <= 12:
            views += struct.pack("i12s", len(text), text + rng.randbytes(12))
        else:
            heap = rng.randrange(2)
            views += struct.pack("i4sii", len(text), text, heap, len(heaps[heap]))
            heaps[heap] += text
    sizes = np.array([len(heap) for heap in heaps], "i8")
    return node(form, values, offset, [exact(views).view("i4"), *map(exact, heaps), sizes])


def dictionary(rng, values):
    offset = rng.randrange(10)
    entries = rng.sample([*WORDS, None], len(WORDS) + 1)
    codes = [None if v is None and rng.random() < 0.5 else entries.index(v) for v in [None] * offset + values]
    form, dtype = rng.choice([(b"c", "i1"), (b"S", "u2"), (b"i", "i4"), (b"L", "u8")])
    column = node(form, codes, offset, [np.array([99 if code is None else code for code in codes], dtype)])
    column.dictionary = strings(rng, entries)
    return column


def break_strings(rng, column):
    """Changes one thing a consumer can check. Only the last offset gives a heap's size, so it stays."""
    if hasattr(column, "dictionary") and rng.random() < 0.5:
        column = column.dictionary
    numbers, fault = column.buffers[1], rng.randrange(6)
    if fault == 0:
        column.buffers[rng.randrange(len(column.buffers))] = None
    elif fault == 1:
        column.array |= rng.choice([{"n_buffers": rng.randrange(-1, 3)}, {"length": -1}, {"buffers": None}])
    elif fault == 2 and column.format == b"vu":
        column.buffers[-1][rng.randrange(2)] = rng.choice([-1, 0, -(2**63)])
    elif fault == 3 and len(column.buffers) > 2:
        column.buffers[2 if column.format != b"vu" else rng.choice([2, 3])][:] = 0xC3
    elif len(numbers) > 1:
        wrong = rng.choice([-1, 0, 9, 13, 127, 2**31 - 1, -(2**31)])
        numbers[rng.randrange(len(numbers) - 1)] = np.array(wrong).astype(numbers.dtype)


def test_strings_and_dictionaries():
    def check(rng):
        values = rng.choices([*WORDS, None], k=rng.randint(1, 20))
        column = rng.choice([strings, dictionary])(rng, values)
        well_formed = rng.random() < 0.4
        if not well_formed:
            break_strings(rng, column)
        start = rng.randrange(len(values))
        present = [rng.random() < 0.9 or None for _ in values]
        table = node(b"+s", present, start, [], [column])
        chunks = rng.randrange(3)
        producer = Streams(table, [table] * chunks) if chunks else Arrays(table)
        options = rng.choice([{}, {"categories": {"column": WORDS}, "nulls": -1}])
        result = attempt(lambda data: tde.as_tensors(data, **options)["column"], producer)
        if well_formed:
            expected = [row and value for row, value in zip(present, values, strict=True)][start:]
            if options:
                result, expected = result.tolist(), [-1 if v is None else WORDS.index(v) for v in expected]
            assert result == expected * max(chunks, 1)
        assert producer.released
        return result is not None

    fuzz(check, 1000)


def test_formats_of_decimals_and_times():
    memory = np.arange(1 << 16, dtype="u1")  # Enough for two rows of any width that garbling can make.
    formats = [b"d:9,2,32", b"d:9,-3", b"d:70,400,256", b"d:9,-2147483648,64", b"w:3", b"tsu:UTC", b"tdD"]

    def check(rng):
        form = rng.choice(formats)
        well_formed = rng.random() < 0.3
        column = Column(form if well_formed else garble(rng, form, b"d:,-0123456t"), 2, [None, memory])
        producer = ArrayProducer(record_batch(2, [column]))
        result = attempt(lambda data: len(tde.as_tensors(data)["column"]), producer)
        assert result == 2 or (result is None and not well_formed)
        assert producer.released
        return result is not None

    fuzz(check, 500)
