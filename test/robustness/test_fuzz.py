"""Seeded fuzzers for everything we parse. Each input is either refused or read correctly.

A run is short by default. FUZZ_SECONDS runs each fuzzer for that long, and FUZZ_SEED varies the inputs.
A descriptor that a consumer could not tell from a good one only ever points at memory that the test owns.
"""

import collections
import ctypes
import itertools
import json
import math
import os
import random
import struct
import time

import numpy as np
import pytest
import torch
from arrow_producers import ArrayProducer, Column, StreamProducer, encode_metadata, tensor_metadata
from producers import PADDED, ExchangeProducer, HasArray, HasInterface, Only, Producer

import torch_dlpack_ext as tde

REFUSALS = (BufferError, ValueError, TypeError)
HUGE = [2**61, 2**62, 2**63 - 1, -(2**62), -(2**63)]
MEMORY = (np.arange(1 << 15) % 2 * (np.arange(1 << 15) % 61)).astype("u1")  # No NaN in any float type.
MIDDLE = MEMORY.size // 2
CONSTRUCTORS = [tde.tensor, tde.as_tensor, tde.asarray, lambda data: tde.tensor([data, data])[1]]
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


def fuzz(check, count=1500):
    """Calls `check` with one generator for each case. It returns whether the input was accepted."""
    seed, seconds = os.environ.get("FUZZ_SEED", "0"), os.environ.get("FUZZ_SECONDS")
    deadline = time.monotonic() + float(seconds or 0)
    outcomes = collections.Counter()
    for case in itertools.count():
        if case >= count and time.monotonic() >= deadline:
            break
        try:
            outcomes[check(random.Random(f"{seed}/{case}"))] += 1
        except Exception as error:
            raise AssertionError(f"case {case} of FUZZ_SEED={seed} failed: {error!r}") from error
    assert min(outcomes[True], outcomes[False]) > outcomes.total() // 20, "the fuzzer has lost its balance"


def attempt(convert, data, refusals=REFUSALS):
    try:
        return convert(data)
    except refusals:
        return None


def small_layout(rng):
    """A shape, and strides that stay inside MEMORY from its middle with elements of up to 16 bytes."""
    shape = [rng.choice([0, 1, 1, 2, 2, 3, 4]) for _ in range(rng.randrange(5))]
    return shape, None if rng.random() < 0.3 else [rng.randint(-9, 9) for _ in shape]


def garble(rng, text, alphabet):
    characters = list(text)
    for _ in range(rng.randint(1, 3)):
        position = rng.randint(0, len(characters))
        characters[position : position + rng.randrange(2)] = rng.choices(alphabet, k=rng.randrange(2))
    return bytes(characters)


def assert_reads(result, expected):
    assert result.shape == expected.shape
    assert np.array_equal(result.numpy(), expected, equal_nan=True)


def test_dlpack_descriptors():
    known = {(0, 8): "i1", (0, 64): "i8", (1, 16): "u2", (2, 16): "f2", (2, 32): "f4", (5, 128): "c16"}

    def check(rng):
        shape, strides = small_layout(rng)
        code, bits = rng.choice(list(known))
        offset = MIDDLE + rng.choice([0, 0, 1, 8, 16])
        fields = {
            "shape": shape,
            "strides": strides,
            "dtype": (code, bits, 1),
            "byte_offset": offset,
            "version": rng.choice([None, (1, 0), (1, 3)]),
            "flags": rng.choice([0, 1, 4, 5]),
        }
        faults = [
            {"ndim": rng.choice([-1, -(2**31), 129, 2**31 - 1])},
            {"shape": [2, rng.choice([-1, *HUGE])], "strides": None},
            {"shape": [3], "strides": [rng.choice(HUGE)]},
            {"shape": None, "ndim": 1},
            {"shape": [1], "strides": None, "data": None},
            {"shape": [1], "strides": None, "byte_offset": 2**64 - rng.randint(1, 99)},
            {"device": (rng.choice([0, -1, 5, 6, 19, 2**31 - 1]), 0)},
            {"version": (rng.choice([2, 2**32 - 1]), 0)},
        ]
        kind = rng.choice(["good", "good", "fault", "any dtype", "float4"])
        if kind == "fault":
            fields |= rng.choice(faults)
        elif kind == "any dtype":
            fields["dtype"] = (
                rng.randrange(20),
                rng.choice([0, 1, 4, 6, 8, 16, 32, 64, 128, 255]),
                rng.randrange(4),
            )
        elif kind == "float4":
            fields |= {"dtype": (17, 4, 1), "flags": rng.choice([0, PADDED])}
        produce = rng.choice([Producer, ExchangeProducer]) if fields["version"] else Producer
        producer = produce(MEMORY, **fields)
        result = attempt(rng.choice([*CONSTRUCTORS, tde.from_dlpack]), producer)
        accepted = result is not None
        if kind == "good":
            steps = strides and [stride * bits // 8 for stride in strides]
            assert_reads(result, np.ndarray(shape, known[code, bits], MEMORY, offset, steps))
        assert not (accepted and kind == "fault")
        del result
        assert producer.released
        return accepted

    fuzz(check)


class PyBuffer(ctypes.Structure):
    _fields_ = (
        ("buf", ctypes.c_void_p),
        ("obj", ctypes.c_void_p),
        ("len", ctypes.c_ssize_t),
        ("itemsize", ctypes.c_ssize_t),
        ("readonly", ctypes.c_int),
        ("ndim", ctypes.c_int),
        ("format", ctypes.c_char_p),
        ("shape", ctypes.POINTER(ctypes.c_ssize_t)),
        ("strides", ctypes.POINTER(ctypes.c_ssize_t)),
        ("suboffsets", ctypes.c_void_p),
        ("internal", ctypes.c_void_p),
    )


def test_buffer_formats():
    view_of = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.POINTER(PyBuffer))(
        ("PyMemoryView_FromBuffer", ctypes.pythonapi)
    )
    pair = ctypes.c_ssize_t * 2

    def check(rng):
        text = rng.choice(["", "@", "=", "<", ">", "!"]) + rng.choice("bBhHiIlLqQefd")
        itemsize, form = struct.calcsize(text), text.encode()
        well_formed = rng.random() < 0.4
        if not well_formed:
            form = garble(rng, form, b"@=<>!^?bBhiIlLqnNefdgZOPsxT{}():0129 \xff")
            itemsize = rng.choice([itemsize, 1, 2, 3, 4, 8, 16])
        shape, strides = pair(2, 3), pair(3 * itemsize, itemsize)
        buffer = PyBuffer(MEMORY.ctypes.data, None, 6 * itemsize, itemsize, 1, 2, form, shape, strides)
        result = attempt(rng.choice(CONSTRUCTORS), view_of(buffer), (*REFUSALS, NotImplementedError))
        if well_formed:
            expected = [struct.unpack_from(text, MEMORY, i * itemsize)[0] for i in range(6)]
            assert result.flatten().tolist() == expected
        if result is not None:
            assert (result.shape, result.itemsize) == ((2, 3), itemsize), form
        return result is not None

    fuzz(check)


def test_interface_dicts():
    junk = [None, -1, 1.5, "x", b"", (), [], {}, (None,), ("a", "b"), (-1,), (2**70,), ((),), object()]

    def check(rng):
        shape, strides = small_layout(rng)
        typestr = rng.choice("<>") + rng.choice(["i1", "u2", "i4", "u8", "f2", "f4", "f8", "c8", "c16"])
        strides = strides and tuple(stride * rng.choice([1, 4, 16]) for stride in strides)
        expected = np.ndarray(shape, typestr, MEMORY, MIDDLE, strides)
        source = HasInterface(expected, typestr=typestr)
        if rng.random() < 0.5:
            # A buffer has a known length, so here any offset and extent must be safe.
            source.interface |= {"data": MEMORY.data, "offset": MIDDLE}
            faults = [
                {"offset": rng.choice([-1, 0, MEMORY.size - 1, MEMORY.size, *HUGE, *junk])},
                {"strides": tuple(rng.choice([MIDDLE, -MIDDLE, *HUGE]) for _ in shape)},
                {"shape": (rng.choice([MIDDLE, MEMORY.size, *HUGE]),), "strides": None},
            ]
        else:
            faults = []
        faults += [
            {
                rng.choice(["shape", "strides", "typestr", "data", "version", "descr", "mask"]): rng.choice(
                    junk
                )
            },
            {"typestr": garble(rng, typestr.encode(), b"<>|=biufcOSUVMm0123468-[\0").decode()},
        ]
        well_formed = rng.random() < 0.4
        if not well_formed:
            source.interface |= rng.choice(faults)
        result = attempt(rng.choice(CONSTRUCTORS), source)
        if well_formed:
            assert_reads(result, expected)
        return result is not None

    fuzz(check)


def arrow_column(rng, values):
    """A column holding `values`, behind a random offset at each level."""
    offset, rows = rng.randrange(3), len(values)
    padded = np.concatenate([np.zeros((offset, *values.shape[1:]), values.dtype), values])
    validity = np.full(len(padded) // 8 + 1, 255, "u1") if rng.random() < 0.3 else None
    fields = {"offset": offset, "null_count": 0 if validity is None else -1}
    if values.ndim == 1:
        data = np.packbits(padded, bitorder="little") if values.dtype == bool else padded
        form = {"bool": b"b", "int16": b"s", "float64": b"g"}[values.dtype.name]
        return Column(form, rows, [validity, data], **fields)
    width = values.shape[1]
    child = arrow_column(rng, padded.reshape(len(padded) * width, *values.shape[2:]))
    form = rng.choice([b"+w:%d" % width, b"+l", b"+L"])
    offsets = np.arange(len(padded) + 1, dtype="i4" if form == b"+l" else "i8") * width
    return Column(form, rows, [validity] if b"w" in form else [validity, offsets], [child], **fields)


def break_column(rng, column):
    """Changes one thing a consumer can check. Buffers have no length, so no leaf is made to reach further."""
    while column.children and rng.random() < 0.5:
        column = column.children[0]
    fault = rng.randrange(7)
    if fault == 0:
        column.format = rng.choice(
            [None, b"", b"u", b"tin", b"+m", b"+w:", b"+w:-1", b"+w:" + b"9" * 30, b"\xff"]
        )
    elif fault == 1 and column.format.startswith(b"+w"):
        column.format = b"+w" + garble(rng, column.format[2:], b":0123456789-+ x")
    elif fault == 2:
        column.array[rng.choice(["length", "offset"])] = rng.choice([-1, -(2**63), 2**63 - 1])
    elif fault == 3:
        column.array |= rng.choice(
            [{"buffers": None}, {"children": None}, {"n_buffers": 0}, {"n_children": -1}]
        )
    elif fault == 4:
        column.schema |= rng.choice(
            [{"children": None}, {"n_children": 0}, {"n_children": -1}, {"name": None}]
        )
    elif fault == 5 and column.format in (b"+l", b"+L"):
        column.buffers[1][rng.randrange(len(column.buffers[1]))] = rng.choice([-1, 0, 1, 2**31 - 1])
    else:
        column.buffers[-1] = None


def test_arrow_structs():
    def check(rng):
        shape = [rng.randint(1, 4) for _ in range(rng.randint(1, 3))]
        values = (np.arange(math.prod(shape)) % 3).reshape(shape).astype(rng.choice(["?", "i2", "f8"]))
        column = arrow_column(rng, values)
        well_formed = rng.random() < 0.4
        if not well_formed:
            break_column(rng, column)
        chunks = rng.randrange(3)
        producer = StreamProducer(column, [column] * chunks) if chunks else ArrayProducer(column)
        result = attempt(rng.choice(CONSTRUCTORS), producer)
        accepted = result is not None
        if well_formed:
            assert_reads(result, np.concatenate([values] * max(chunks, 1)))
        del result
        assert producer.released
        return accepted

    fuzz(check)


def test_arrow_metadata():
    def check(rng):
        shape = [rng.randint(1, 3) for _ in range(rng.randint(1, 4))]
        order = rng.sample(range(len(shape)), len(shape))
        entries = [("shape", shape), ("permutation", order), ("dim_names", ['"shape":[9]'] * len(shape))]
        text = json.dumps(dict(rng.sample(entries, 3)), indent=rng.choice([None, 1])).encode()
        kind = rng.choice(["good", "garbled", "garbled", "wrong entry", "wrong length"])
        if kind == "garbled":
            text = garble(rng, text, b'{}[]",:\\-.e0123456789 \0\xff')
        elif kind == "wrong entry":
            wrong = rng.choice([None, 1, "x", [[1]], [1.5], [2**64], [2**32] * 2, [1] * 200, [-1], {}])
            text = json.dumps({**dict(entries), rng.choice(["shape", "permutation"]): wrong}).encode()
        metadata = tensor_metadata(text)
        if kind == "wrong length":
            metadata = bytearray(encode_metadata({b"key": text}))
            struct.pack_into("i", metadata, rng.choice([0, 4, 11]), rng.choice([-1, -(2**31)]))
        values = np.arange(2 * math.prod(shape), dtype="i4")
        child = Column(b"i", values.size, [None, values])
        column = Column(b"+w:%d" % math.prod(shape), 2, [None], [child], schema={"metadata": bytes(metadata)})
        producer = ArrayProducer(column)
        result = attempt(tde.tensor, producer)
        if kind == "good":
            assert_reads(result, values.reshape(2, *shape).transpose(0, *(axis + 1 for axis in order)))
        elif result is not None:
            assert sorted(result.flatten().tolist()) == values.tolist()
        assert producer.released
        return result is not None

    fuzz(check)


def test_nested_data():
    wrappers = [np.asarray, Only, HasArray, HasInterface, lambda a: a.astype(object)]
    intruders = [
        None,
        "ab",
        bytes(7),
        {},
        {*range(7)},
        object(),
        [[[[[[1]]]]]],
        [0] * 7,
        np.ones(7),
        np.array(["a"]),
    ]

    def build(rng, values):
        if values.ndim == 0:
            return rng.choice([int, float, np.int16, np.float32, np.array, torch.tensor])(values.item())
        if rng.random() < 0.3:
            extra = [torch.from_numpy] if values.size > 1 else []  # One-element tensors count as scalars.
            return rng.choice(wrappers + extra)(values.astype(rng.choice(["u1", "i4", "f2", "f8"])))
        return rng.choice([list, list, tuple, collections.deque])(build(rng, row) for row in values)

    def check(rng):
        shape = [rng.randint(2, 4)] + [rng.randint(1, 4) for _ in range(rng.randrange(3))]
        values = np.array([rng.randrange(100) for _ in range(math.prod(shape))]).reshape(shape)
        data = [build(rng, row) for row in values]
        dtype = rng.choice([None, None, torch.float32, torch.complex128])
        if rng.random() < 0.6:
            assert_reads(tde.tensor(data, dtype=dtype), values)
            return True
        target = data
        while rng.random() < 0.6 and isinstance(inner := rng.choice(target), list):
            target = inner
        target[rng.randrange(len(target))] = rng.choice([*intruders, data])
        try:
            tde.tensor(data, dtype=dtype)
        except (ValueError, TypeError, RuntimeError) as error:
            assert "INTERNAL ASSERT" not in str(error)
            return False
        raise AssertionError(f"accepted {data}")

    fuzz(check)
