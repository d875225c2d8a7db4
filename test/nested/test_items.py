"""Items are the truth: an object whose array is not what it yields gives what torch gives."""

import array
import ctypes
import itertools

import astropy.table
import astropy.units
import astropy.utils.masked
import bitarray
import netCDF4
import numpy as np
import pandas as pd
import pint
import polars as pl
import pytest
import sympy
import torch
import warp
from PIL import Image
from producers import HasArray, contents

import torch_dlpack_ext as tde

pytestmark = pytest.mark.filterwarnings("ignore")
_file_numbers = itertools.count()


def netcdf(values, dtype="f4"):
    """A variable with a gap wherever `values` is NaN."""
    values = np.ma.masked_invalid(values)
    file = netCDF4.Dataset(f"{next(_file_numbers)}.nc", "w", diskless=True)
    axes = [file.createDimension(f"axis{i}", extent) for i, extent in enumerate(values.shape)]
    variable = file.createVariable("values", dtype, axes, fill_value=-999)
    variable[:] = values
    return variable


def halves(*values):
    warp.init()
    return warp.vec3h(*values)


def pixels(mode, colour):
    return Image.new(mode, (2, 1), colour).im


class Stored:
    """A sequence of `items` that offers `stored` as its array, and counts the items fetched."""

    def __init__(self, items, stored):
        self.items, self.stored, self.fetched = items, stored, 0

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        self.fetched += 1
        return self.items[index]

    def __array__(self, dtype=None, copy=None):
        return self.stored


class Doubling(array.array):
    def __getitem__(self, index):
        return 2 * super().__getitem__(index)

    def __iter__(self):
        return (2 * value for value in super().__iter__())


class Negating(np.ndarray):
    def __getitem__(self, index):
        return -np.asarray(self)[index]

    def __iter__(self):
        return iter(-np.asarray(self))


AS_IN_TORCH = {
    "bitarray": lambda: bitarray.bitarray("1011"),
    "bitarray of zeros": lambda: bitarray.bitarray(8),
    "bitarray of one bit": lambda: bitarray.bitarray("1"),
    "netCDF": lambda: netcdf([[1, 2, 3], [4, 5, 6]]),
    "netCDF with a gap in the middle": lambda: netcdf([[1, np.nan, 3], [4, 5, 6]]),
    "netCDF with a gap at the end": lambda: netcdf([[1, 2, 3], [4, 5, np.nan]]),
    "Warp matrix": lambda: warp.mat22(1, 2, 3, 4),
    "Warp vector": lambda: warp.vec3(1, 2, 3),
    "PIL pixels": lambda: pixels("RGB", (1, 2, 3)),
    "PIL grey pixels": lambda: pixels("F", 1.5),
    "astropy Table": lambda: astropy.table.Table({"a": [1.0, 2], "b": [3, 4]}),
    "astropy Row": lambda: astropy.table.Table({"a": [1.0, 2], "b": [3, 4]})[1],
    "astropy Column": lambda: astropy.table.Column([1, 2]),
    "astropy MaskedColumn": lambda: astropy.table.MaskedColumn([1.0, 2], mask=[0, 1]),
    "MultiIndex with a float level": lambda: pd.MultiIndex.from_tuples([(1, 0.1), (2, 0.2)]),
    "empty Series of dates": lambda: pd.Series([], dtype="M8[s]"),
    "polars lists of 128-bit integers": lambda: pl.Series([[1, 2]], dtype=pl.List(pl.Int128)),
    "subclass of a class that agrees": lambda: Doubling("i", [1, 2]),
    "subclass of ndarray": lambda: np.arange(1.0, 3).view(Negating),
    "another length": lambda: Stored([1, 2, 3], np.array([1, 3])),
    "another first item": lambda: Stored([1, 2, 3], np.array([0, 2, 3])),
    "another last item": lambda: Stored([[1, 2], [3, 4]], np.array([[1, 2], [3, 0]])),
    "another inner length": lambda: Stored([[1, 1]], np.ones((1, 3), int)),
    "more dimensions": lambda: Stored([1, 2], np.array([[1], [2]])),
    "fewer dimensions": lambda: Stored([[1], [2]], np.array([1, 2])),
    "items of mixed kinds": lambda: Stored([0, 0.5], np.array([0, 0.5])),
    "integers stored as floats": lambda: Stored([1, 2**53 + 1], np.array([1, 2**53 + 1], float)),
    "bools stored as bytes": lambda: Stored([True, False], np.array([1, 0], "u1")),
    "scalars stored wider": lambda: Stored([np.float32(1)], np.ones(1)),
    "rows stored wider": lambda: Stored([np.ones(2, "f4")], np.ones((1, 2))),
    "tensors stored wider": lambda: Stored([torch.ones(())], np.ones(1)),
    "a mask that the items lack": lambda: Stored([1.0, 2.0], np.ma.array([1.0, 2], mask=[0, 1])),
    "other objects": lambda: Stored([1, 2], np.array([3, 4], object)),
}
WITH_A_DTYPE = {
    "sympy column": lambda: sympy.Matrix([1, 2, 3]),
    "sympy matrix": lambda: sympy.Matrix([[1, 2], [3, 4]]),
    "Warp halves": lambda: halves(1, 2, 3),
    "Warp halves with zeros at the ends": lambda: halves(0, 2, 0),
    "Series of long doubles": lambda: pd.Series([1, 2], dtype=np.longdouble),
    "characters": lambda: (ctypes.c_char * 2)(b"a", b"b"),
}


def assert_as_in_torch(make, **options):
    for name, wrap in itertools.product(["tensor", "as_tensor"], [lambda x: x, lambda x: [x, x]]):
        expected = getattr(torch, name)(wrap(make()), **options)
        actual = getattr(tde, name)(wrap(make()), **options)
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("make", AS_IN_TORCH.values(), ids=AS_IN_TORCH)
def test_result_is_torchs(make):
    assert_as_in_torch(make)
    assert_as_in_torch(make, dtype=torch.float64)


@pytest.mark.parametrize("make", WITH_A_DTYPE.values(), ids=WITH_A_DTYPE)
def test_result_is_torchs_given_a_dtype(make):
    assert_as_in_torch(make, dtype=torch.float64)


def test_a_sequence_that_agrees_is_read_in_bulk():
    source = Stored(list(range(1000)), np.arange(1000))
    assert tde.tensor(source).tolist() == source.items
    assert source.fetched <= 3


def test_rows_of_equal_bytes_and_unequal_bits_are_ragged():
    with pytest.raises(ValueError, match=r"data\[1\]"):
        tde.tensor([bitarray.bitarray("1011"), bitarray.bitarray("10")])


def test_every_call_reads_the_items():
    bits, gaps = bitarray.bitarray("1011"), netcdf([np.nan, 1])
    tde.copy_into(destination := np.zeros(4, "?"), bits)
    assert destination.tolist() == [1, 0, 1, 1]
    assert tde.describe(bits).shape == (4,)
    for result in [tde.asarray(gaps), tde.collate([gaps])[0], tde.tensor(HasArray(gaps[:]))]:
        assert (result.isnan().tolist(), result.dtype) == ([True, False], torch.float32)


def test_asarray_takes_raw_bytes_as_torch_does():
    bits = bitarray.bitarray("10110000")
    assert contents(tde.asarray(bits, dtype=torch.uint8)) == contents(torch.asarray(bits, dtype=torch.uint8))


def test_gaps_in_integers_are_refused():
    with pytest.raises(TypeError, match="1 masked values"):
        tde.tensor(netcdf([1, np.nan], "i4"))


def test_astropys_own_mask_is_seen_in_a_list():
    masked = astropy.utils.masked.Masked(np.ones(2), mask=[0, 1])
    assert tde.tensor([masked]).isnan().tolist() == [[False, True]]


@pytest.mark.parametrize("quantity", [astropy.units.Quantity, pint.Quantity], ids=["astropy", "pint"])
class TestUnits:
    @pytest.mark.parametrize("magnitude", [1, np.ones(2)])
    @pytest.mark.parametrize("dtype", [None, torch.float32])
    def test_they_are_not_dropped_in_a_list(self, quantity, magnitude, dtype):
        with pytest.raises(TypeError):
            tde.tensor([quantity(magnitude, "km"), quantity(magnitude, "m")], dtype=dtype)

    def test_a_ratio_gives_its_number(self, quantity):
        data = [1.0, quantity(2.0, "km/m"), quantity(3.0, "")]
        assert tde.tensor(data, dtype=torch.float32).tolist() == [1, 2000, 3]
        assert torch.tensor(data, dtype=torch.float32).tolist() == [1, 2000, 3]
