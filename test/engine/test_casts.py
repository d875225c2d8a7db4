"""Every pair of dtypes converts to ATen's bits, on the vector kernels and on the portable ones."""

import functools
import os
import warnings

import numpy as np
import pytest
import torch

import torch_dlpack_ext as tde

NAMES = [
    *["bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"],
    *["float16", "bfloat16", "float32", "float64", "complex32", "complex64", "complex128"],
    *["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"],
    "float8_e5m3fnu",
]
DTYPES = [getattr(torch, name) for name in NAMES if hasattr(torch, name)]
WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@pytest.fixture(autouse=True)
def quiet_and_restored():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About complex32, and about imaginary parts that are dropped.
        yield
    tde._C._force_portable(os.environ.get("TORCH_DLPACK_EXT_PORTABLE") == "1")


def neighbours(words):
    return np.concatenate([words - 1, words, words + 1])


@functools.cache
def hard_values(dtype):
    """Every value of a small type. For the rest, ties of each narrower type with their neighbours."""
    if dtype == torch.bool:
        return torch.arange(131) % 3 == 0
    if dtype.is_complex:
        parts = hard_values(dtype.to_real())
        zeros = torch.zeros(67, dtype=parts.dtype)
        real, imaginary = torch.cat([parts, zeros, zeros]), torch.cat([parts.flip(0), -zeros, parts[:67]])
        return torch.view_as_complex(torch.stack([real, imaginary], dim=1))
    word = np.dtype(f"u{dtype.itemsize}")
    noise = np.frombuffer(np.random.default_rng(0).bytes(1003 * dtype.itemsize), word)
    if dtype.itemsize <= 2:
        words = np.arange(256**dtype.itemsize).astype(word)
    elif dtype.is_floating_point:
        # Each float8 mantissa with its tie, then ties of the 16-bit types, for every sign and exponent.
        ties = [*range(0, 1 << 23, 1 << 19), *(odd << bit for odd in (1, 3) for bit in range(12, 19))]
        ties += [0x7F8000, 0x7FF000]
        words = ((np.arange(512, dtype="u4")[:, None] << 23) | np.array(ties, "u4")).ravel()
        words = neighbours(words if dtype == torch.float32 else words.view("f4").astype("f8").view("u8"))
    else:
        ties = [
            (1 << top) + (odd << (top - digits))
            for digits in (1, 3, 4, 8, 11, 24, 53)
            for top in range(digits, 8 * dtype.itemsize)
            for odd in (0, 1, 3)
        ]
        words = np.array([tie % 2**64 for tie in ties], "u8").astype(word)
        words = neighbours(np.concatenate([words, -words]))
    return torch.from_numpy(np.concatenate([words, noise])).view(dtype)


def parts_of(tensor):
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def bits_of(tensor):
    parts = parts_of(tensor)
    return parts.view(WORDS[parts.itemsize])


def defined_values(source, to_type):
    """Leaves out the floats that an integer cannot hold, for which C++ defines no result."""
    inexact = [dtype.is_floating_point or dtype.is_complex for dtype in (source.dtype, to_type)]
    if inexact != [True, False] or to_type == torch.bool:
        return source
    real, limits = source.to(torch.float64), torch.iinfo(to_type)
    inside = (real > float(limits.min) - 1) & (real < float(limits.max) + 1)
    kept = bits_of(source)[inside].view(parts_of(source).dtype)
    return torch.view_as_complex(kept) if source.is_complex() else kept


def cast(source, to_type, *, portable=False):
    tde._C._force_portable(portable)
    return tde.asarray(source, dtype=to_type)


@pytest.mark.parametrize("from_type", DTYPES, ids=str)
def test_hard_values_convert_to_atens_bits_on_both_tables(from_type):
    for to_type in DTYPES:
        source = defined_values(hard_values(from_type), to_type)
        vector, expected = cast(source, to_type), source.to(to_type)
        assert torch.equal(bits_of(vector), bits_of(cast(source, to_type, portable=True))), to_type
        same = bits_of(vector) == bits_of(expected)
        if to_type.itemsize > 1:  # ATen's vector loops and its scalar ones give a NaN different payloads.
            same |= parts_of(vector).isnan() & parts_of(expected).isnan()
        assert same.all(), to_type


@pytest.mark.parametrize(
    ("stored", "shape"),
    [
        ((1,), (5003,)),
        ((1, 67), (131, 67)),
        ((131, 1), (131, 67)),
        ((3, 1, 5, 1), (3, 41, 5, 7)),
        ((1, 3, 50_021), (4, 3, 50_021)),
        ((70_001, 1), (70_001, 5)),
    ],
    ids=str,
)
@pytest.mark.parametrize(("from_type", "to_type"), [("f8", "f2"), ("u1", "f4"), (">i4", "i4"), ("i2", "c16")])
def test_broadcast_values_convert_into_any_layout(stored, shape, from_type, to_type):
    values = np.random.default_rng(0).integers(0, 127, stored).astype(from_type)
    source = np.broadcast_to(values[::-1], shape)
    for destination in (np.empty(shape, to_type), np.empty(shape[::-1], to_type).T[::-1]):
        tde.copy_into(destination, source)
        assert np.array_equal(destination, source)


@pytest.mark.parametrize("integer", [torch.int64, torch.uint64], ids=str)
@pytest.mark.parametrize("real", [torch.float32, torch.float64], ids=str)
def test_long_integers_convert_on_both_sides_of_the_vector_kernels_limits(integer, real):
    """A large value sends its neighbours to scalar code too, so each run here has only one value."""
    edges = [sign * 2**bits + step for sign in (1, -1) for bits in (0, 24, 51, 52, 53) for step in (-1, 0, 1)]
    for edge in (edge for edge in edges if edge >= torch.iinfo(integer).min):
        integers = torch.full((19,), edge).view(integer)
        reals = torch.full((19,), edge * (1 + 2**-20), dtype=real)
        for source, to_type in [(integers, real), (integers.to(real), integer), (reals, integer)]:
            assert torch.equal(bits_of(cast(source, to_type)), bits_of(source.to(to_type))), edge
