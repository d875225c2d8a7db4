"""Nulls, empty items and unusual containers at the edges of pad, pack and as_tensors."""

from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import torch_dlpack_ext as tde


def test_a_leading_null_does_not_hide_the_inner_axes():
    assert tde.pad([[None, [1, 2]]], nulls=0).tolist() == [[[0, 0], [1, 2]]]
    assert tde.as_tensors([None, np.ones(2)], nulls=0).tolist() == [[0, 0], [1, 1]]


@pytest.mark.parametrize("call", [tde.pad, tde.pack])
def test_a_leading_empty_item_does_not_hide_the_others(call):
    with pytest.raises(ValueError, match=r"rows\[0\]\[1\]"):
        call([[[], [1, 2]], [[], [3]]])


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


def test_a_null_in_a_row_that_is_a_column_is_named():
    with pytest.raises(ValueError, match=r"null at rows\[1\]\[1\]"):
        tde.pad([[3], pd.Series([1, None], dtype="Int64")])


def test_nested_and_sparse_tensors_are_rows():
    nested = torch.nested.nested_tensor([torch.ones(2), torch.ones(1)], layout=torch.jagged)
    assert tde.pad(nested).tolist() == [[1, 1], [1, 0]]
    assert tde.pad([torch.eye(3).to_sparse()], length=2, truncate=True).equal(torch.eye(3)[None, :2])


def test_complex_categoricals_are_gathered_whole():
    frame = pd.DataFrame({"a": pd.Categorical([1j, 2j] * 1500)})
    assert tde.as_tensors(frame)["a"].tolist() == [1j, 2j] * 1500


def test_a_null_does_not_change_the_dtype_of_a_column_of_lists():
    frame = pd.DataFrame({"a": [[0.5, 2.0]], "b": [[0.5, None]]})
    assert [column.dtype for column in tde.as_tensors(frame, nulls=0).values()] == [torch.float32] * 2


def test_containers_with_rules_of_their_own_keep_their_values():
    assert tde.as_tensors(Counter(a=1, b=2)) == {"a": 1, "b": 2}
    largest = tde.as_tensors(torch.tensor([[1.0, 5], [7, 2]]).max(0))
    assert (largest.values.tolist(), largest.indices.dtype) == ([7, 5], torch.int64)


@pytest.mark.parametrize("listed", [torch.tensor, np.array, pa.array, pd.Index])
def test_categories_may_be_any_ordered_column(listed):
    assert tde.as_tensors({"a": [3, 4]}, categories={"a": listed([4, 3])})["a"].tolist() == [1, 0]


@pytest.mark.parametrize("listed", [{"x": 5}, {"x"}, "x"])
def test_categories_that_are_no_list_are_refused(listed):
    with pytest.raises(TypeError, match="list of values"):
        tde.as_tensors({"a": ["x"]}, categories={"a": listed})
