"""Unusual inputs on which the obvious bulk reading would differ from torch."""

import array
import io

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import default_collate

import torch_dlpack_ext as tde

pytestmark = pytest.mark.filterwarnings("ignore")
every_constructor = pytest.mark.parametrize("name", ["tensor", "as_tensor", "asarray"])


def assert_as_in_torch(name, data, **options):
    expected = getattr(torch, name)(data, **options)
    torch.testing.assert_close(getattr(tde, name)(data, **options), expected, rtol=0, atol=0, equal_nan=True)


def masked(dtype="f8"):
    return np.ma.array(np.array([1, -99, 3], dtype), mask=[0, 1, 0])


MASKED = {
    "rows": lambda: [masked(), masked()],
    "after an unmasked row": lambda: [np.ma.array([1.0, 2, 3]), masked(), np.ones(3)],
    "items": lambda: list(masked()),
    "a mean of nothing": lambda: [masked()[:1].mean(), masked()[1:2].mean()],
    "integers that a later row widens": lambda: [masked("i8"), [0.5, 1, 2]],
    "float32 planes": lambda: [np.ma.stack([masked("f4"), masked("f4")[::-1]])],
    "outermost": masked,
}


@every_constructor
@pytest.mark.parametrize("dtype", [None, torch.float16])
@pytest.mark.parametrize("make", MASKED.values(), ids=MASKED)
def test_masked_element_is_nan_inside_a_list(name, make, dtype):
    assert_as_in_torch(name, make(), dtype=dtype)


@pytest.mark.parametrize("dtype", [None, torch.int32, torch.bool])
def test_masked_element_is_refused_by_a_dtype_without_nan(dtype):
    with pytest.raises(TypeError, match=r"1 masked values at data\[1\]"):
        tde.tensor([[1, 2, 3], masked("i8")], dtype=dtype)


def test_masked_element_is_nan_to_copy_into_and_in_a_complex_result():
    destination = np.zeros(2)
    tde.copy_into(destination, [1.0, np.ma.masked])
    assert np.array_equal(destination, [1, np.nan], equal_nan=True)
    assert tde.tensor([masked("c8")]).isnan().tolist() == [[False, True, False]]


def test_masked_array_of_objects_keeps_its_mask_inside_a_list():
    assert_as_in_torch("tensor", [masked(object)], dtype=torch.float32)


def test_copy_into_sees_masked_rows_overlap_the_destination():
    grid = np.array([[1.0, 2], [3, 4]])
    tde.copy_into(grid, [np.ma.array(row, mask=[0, 1]) for row in grid[::-1]])
    assert np.array_equal(grid, [[3, np.nan], [1, np.nan]], equal_nan=True)


class Subset:
    """Some items of `whole`, to which it leaves every other attribute."""

    def __init__(self, whole, indices):
        self.whole, self.indices = whole, indices

    def __len__(self):
        return len(self.indices)

    def __getitem__(self, index):
        return self.whole[self.indices[index]]

    def __getattr__(self, name):
        return getattr(self.whole, name)


class Unhelpful(list):
    def __getattr__(self, name):
        raise KeyError(name)


FORWARDING = {
    "to a Series": lambda: Subset(pd.Series([1.0, 2, 3]), [2, 1]),
    "to an ndarray, nested": lambda: [Subset(np.arange(4.0), [3, 2])],
    "to an ndarray, whose DLPack torch takes": lambda: Subset(np.arange(2.0), [0, 1]),
    "with KeyError": lambda: Unhelpful([Unhelpful([1, 2])]),
}


@every_constructor
@pytest.mark.parametrize("make", FORWARDING.values(), ids=FORWARDING)
def test_sequence_that_forwards_attributes_gives_its_own_items(name, make):
    assert_as_in_torch(name, make())


def test_copy_into_allows_for_a_sequence_that_reads_the_destination():
    destination = np.arange(4)
    tde.copy_into(destination, Subset(destination, [3, 2, 1, 0]))
    assert destination.tolist() == [3, 2, 1, 0]


@pytest.mark.parametrize("base", [list, tuple])
def test_copy_into_allows_for_a_builtin_sequence_that_iterates_over_the_destination(base):
    destination = np.arange(4)
    lazy = type("Lazy", (base,), {"__iter__": lambda self: (destination[3 - i] for i in range(4))})
    tde.copy_into(destination, lazy(range(4)))
    assert destination.tolist() == [3, 2, 1, 0]


def test_copy_into_allows_for_a_number_that_reads_the_destination():
    destination = np.array([1.0, 2])
    first = type("First", (), {"__float__": lambda self: float(destination[0])})()
    tde.copy_into(destination, [5.0, first])
    assert destination.tolist() == [5, 1]


@pytest.mark.parametrize("name", ["as_tensor", "asarray", "from_dlpack"])
@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
def test_cpu_with_an_index_shares_only_where_torch_does(name, wrap):
    values = np.zeros(2)
    ours, theirs = (getattr(module, name)(wrap(values), device="cpu:0") for module in (tde, torch))
    assert (ours.data_ptr() == values.ctypes.data) == (theirs.data_ptr() == values.ctypes.data)
    assert ours.device == theirs.device


def test_from_dlpack_of_a_slice_leaves_the_rest_of_the_storage_behind():
    whole = torch.arange(100_000)
    part = tde.from_dlpack(whole[5:7])
    part += 10
    assert whole[4:8].tolist() == [4, 15, 16, 7]
    del whole
    assert part.as_strided((2,), (1,), 0).tolist() == [15, 16]
    torch.save(part, saved := io.BytesIO())
    assert saved.tell() < 10_000


@pytest.mark.parametrize("copy", [0, 1, np.True_])
def test_from_dlpack_takes_any_truth_value_as_copy(copy):
    values = np.zeros(2)
    assert (tde.from_dlpack(values, copy=copy).data_ptr() != values.ctypes.data) == bool(copy)


RECORDS = np.array([(1, 2.5), (3, 4.5)], "i4,f8")
ONLY_WITH_A_DTYPE = {
    "records": list(RECORDS),
    "arrays of records": [RECORDS, RECORDS],
    "durations": [np.timedelta64(5, "ns")],
    "int4": [ml_dtypes.int4(3)],
}


@pytest.mark.parametrize("data", ONLY_WITH_A_DTYPE.values(), ids=ONLY_WITH_A_DTYPE)
def test_numpy_types_that_torch_lacks_need_a_dtype(data):
    assert_as_in_torch("tensor", data, dtype=torch.float32)
    with pytest.raises(TypeError):
        tde.tensor(data)


def test_one_record_needs_a_dtype():
    """torch gives the same, except that it fails on a record of NumPy 2.6, which has `__dlpack__`."""
    assert tde.tensor(RECORDS[0], dtype=torch.float32).equal(torch.tensor(RECORDS[0].item()))
    with pytest.raises(TypeError):
        tde.tensor(RECORDS[0])


def test_missing_category_is_nan():
    assert_as_in_torch("tensor", pd.Series([1.0, np.nan], dtype="category"))


def test_empty_quantized_tensor():
    assert tde.tensor([], dtype=torch.qint8).is_quantized == torch.tensor([], dtype=torch.qint8).is_quantized


def test_collate_takes_a_tensor_among_lists():
    batch = [[1, 2], torch.tensor([3, 4])]
    torch.testing.assert_close(tde.collate(batch), default_collate(batch))


def test_collate_keeps_channels_last_ndarrays_as_torch_does():
    batch = [np.arange(120.0).reshape(2, 3, 4, 5).transpose(0, 3, 1, 2)] * 2
    torch.testing.assert_close(tde.collate(batch), default_collate(batch), check_stride=True)


@pytest.mark.parametrize("size", [1, 3])
def test_collate_stacks_the_float_arrays_that_torch_cannot_rebuild(size):
    batch = tde.collate([array.array("d", [1, 2])] * size)
    assert (batch.dtype, batch.tolist()) == (torch.float64, [[1, 2]] * size)
