"""Collator in one process: samples are turned into columns, and each column becomes a tensor."""

import collections
import copy
import pickle
import types
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from batch_checks import table
from containers import CONTAINERS, Encoding, Frozen, Pair, outline
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from producers import HasArray, Only
from torch.utils.data import DataLoader, default_collate

import torch_dlpack_ext as tde

RAGGED = [[1], [2, 3]]
PADDED = torch.tensor([[1, 0], [2, 3]])


def assert_same(found, expected):
    assert outline(found) == outline(expected)


def column(values, *fields, **options):
    """What becomes of the values, as the field "x" of one sample each."""
    return tde.Collator(*fields, **options)([{"x": value} for value in values])["x"]


@table(CONTAINERS, "make")
@pytest.mark.parametrize("size", [1, 3])
def test_the_batch_has_the_structure_of_a_sample(make, size):
    samples = [make(np.full(2, i, "i2"), i / 2) for i in range(size)]
    before = [repr(sample) for sample in samples]
    expected = make(
        torch.tensor([[i, i] for i in range(size)], dtype=torch.int16), torch.arange(size).double() / 2
    )
    assert_same(tde.Collator()(samples), expected)
    assert [repr(sample) for sample in samples] == before


def test_a_mapping_keeps_its_other_state():
    assert tde.Collator()([Encoding({"x": 1}, "words")] * 2).vocabulary == "words"


def test_keys_may_come_in_any_order_and_from_any_mapping():
    samples = [{"a": 1, "b": 2}, {"b": 4, "a": 3}, types.MappingProxyType({"b": 6, "a": 5})]
    assert_same(tde.Collator()(samples), {"a": torch.tensor([1, 3, 5]), "b": torch.tensor([2, 4, 6])})


def test_a_list_of_an_array_a_number_and_a_string_is_a_record():
    batch = tde.Collator()([[np.full(2, i), i, str(i)] for i in range(2)])
    assert_same(batch, [torch.tensor([[0, 0], [1, 1]]), torch.tensor([0, 1]), ["0", "1"]])
    batch = tde.Collator()([[torch.full((2,), i), i] for i in range(2)])
    assert_same(batch, [torch.tensor([[0, 0], [1, 1]]), torch.tensor([0, 1])])


def test_a_tuple_of_numbers_is_a_record():
    assert_same(column([(1, 0.5), (2, 1.5)]), (torch.tensor([1, 2]), default_collate([0.5, 1.5])))


def test_samples_may_come_in_a_tuple():
    assert_same(tde.Collator()(({"x": 1}, {"x": 2})), {"x": torch.tensor([1, 2])})


PIXELS = np.arange(6, dtype="u1").reshape(2, 3)
LEAVES = {
    "bools": ([True, False], torch.tensor([True, False])),
    "ints": ([1, 2**40], torch.tensor([1, 2**40])),
    "floats": ([1767000001.5, 1e39], default_collate([1767000001.5, 1e39])),
    "an int, then a float": ([1, 0.1], default_collate([1.0, 0.1])),
    "complex numbers": ([1j, 2], torch.tensor([1j, 2])),
    "NumPy scalars": ([np.float16(1)] * 2, torch.ones(2, dtype=torch.float16)),
    "lists": ([[1, 2, 3], [4, 5, 6]], torch.tensor([[1, 2, 3], [4, 5, 6]])),
    "lists of ints and floats": ([[1, 0.5], [2, 3]], torch.tensor([[1, 0.5], [2, 3]])),
    "nested lists": ([[[1], [2]], [[3], [4]]], torch.tensor([[[1], [2]], [[3], [4]]])),
    "lists of arrays": ([[np.ones(3)] * 4] * 2, torch.ones(2, 4, 3, dtype=torch.float64)),
    "empty lists": ([[], []], torch.ones(2, 0)),
    "a list, then an array": ([[1, 2], np.array([3, 4])], torch.tensor([[1, 2], [3, 4]])),
    "0-d tensors": ([torch.tensor(1)] * 2, torch.tensor([1, 1])),
    "one-element tensors": ([torch.tensor([1])] * 2, torch.tensor([[1], [1]])),
    "mixed dtypes": ([np.ones(1, "i1"), torch.ones(1, dtype=torch.uint8)], torch.ones(2, 1).short()),
    "mixed sources": (
        [Image.fromarray(PIXELS), Only(PIXELS), HasArray(PIXELS), PIXELS[::-1].copy()[::-1]],
        torch.tensor(np.stack([PIXELS] * 4)),
    ),
    "Arrow arrays": ([pa.array([1, 2], "int8")] * 2, torch.tensor([[1, 2]] * 2, dtype=torch.int8)),
}


@pytest.mark.parametrize(("values", "expected"), LEAVES.values(), ids=LEAVES)
def test_leaves_are_stacked(values, expected):
    assert_same(column(values), expected)
    assert_same(tde.Collator()(values), expected)


GATHERED = {
    "strings": ["a", "bc"],
    "bytes": [b"a", b"b"],
    "None": [None, None],
    "paths": [Path("a"), Path("b")],
    "objects": [object(), object()],
    "sets": [{1}, {2, 3}],
    "None, then a string": [None, "a"],
    "a string, then None": ["a", None],
    "lists of strings": [["a", "b"], ["c", "d"]],
    "ragged lists of strings": [["a"], ["b", "c"]],
}


@table(GATHERED, "values")
def test_other_objects_are_gathered_in_a_list(values):
    assert_same(column(values), values)


def test_a_batch_is_a_contiguous_copy_even_of_one_sample():
    sample = np.ones((2, 3)).T
    assert column([sample]).zero_().is_contiguous()
    assert sample.all()


def test_gradients_flow_to_the_samples():
    samples = [torch.ones(2, requires_grad=True) for _ in range(2)]
    column(samples)[1].sum().backward()
    assert [sample.grad.tolist() for sample in samples] == [[0, 0], [1, 1]]


FIELDS = {
    "name": ("x", lambda x: {"x": x}),
    "position": (1, lambda x: ((), x)),
    "name in a named tuple": ("y", lambda x: Pair((), x)),
    "position in a named tuple": (1, lambda x: Pair((), x)),
    "name in a dataclass": ("y", lambda x: Frozen((), x)),
    "path": (("text", 0, "ids"), lambda x: {"text": ({"ids": x},)}),
    "path of one key": (("x",), lambda x: {"x": x}),
}


@pytest.mark.parametrize(("key", "make"), FIELDS.values(), ids=FIELDS)
def test_a_function_is_found_by_its_key(key, make):
    assert_same(tde.Collator({key: tde.pad})([make(row) for row in RAGGED]), make(PADDED))


def test_a_function_gets_the_samples_own_values_once_and_has_the_last_word():
    values, calls, result = [np.ones(1), None, "a"], [], np.ones(2)
    assert column(values, {"x": lambda rows: calls.append(rows) or result}, float_dtype=torch.half) is result
    assert [list(map(id, rows)) for rows in calls] == [list(map(id, values))]


def test_a_function_may_be_another_collator():
    inner = tde.Collator({"ids": tde.pad})
    assert_same(column([{"ids": row} for row in RAGGED], {"x": inner}), {"ids": PADDED})


def test_a_functions_exception_keeps_its_type():
    with pytest.raises(ZeroDivisionError):
        column([1], {"x": lambda rows: 1 / 0})


def test_float_dtype_converts_only_floating_leaves():
    sample = {"array": np.ones(2), "number": 0.5, "row": [0.5], "int": 1, "flag": True}
    batch = tde.Collator(float_dtype=torch.bfloat16)([sample] * 2)
    assert [leaf.dtype for leaf in batch.values()] == [torch.bfloat16] * 3 + [torch.int64, torch.bool]


def test_python_floats_lose_nothing_on_their_way_to_float64():
    assert column([0.1, 0.2], float_dtype=torch.float64).tolist() == [0.1, 0.2]
    assert column([[0.1], [0.2]], float_dtype=torch.float64).tolist() == [[0.1], [0.2]]


NULLS = {
    "first": ([None, 2], -1, torch.tensor([-1, 2])),
    "last": ([0.5, None], -1, torch.tensor([0.5, -1]).double()),
    "in a row": ([[1, None], [3, 4]], -1, torch.tensor([[1, -1], [3, 4]])),
    "among arrays": ([None, np.ones(2, "i1")], -1, torch.tensor([[-1, -1], [1, 1]], dtype=torch.int8)),
    "by key": ([1, None], {"x": 9}, torch.tensor([1, 9])),
    "among NumPy scalars": ([np.int8(1), None], -1, torch.tensor([1, -1], dtype=torch.int8)),
    "among strings": (["a", None], "?", ["a", "?"]),
    "among strings, with a number to fill": (["a", None], 0, ["a", None]),
}


@pytest.mark.parametrize(("values", "nulls", "expected"), NULLS.values(), ids=NULLS)
def test_nulls_are_filled(values, nulls, expected):
    assert_same(column(values, nulls=nulls), expected)


CATEGORIES = {
    "strings": (["b", "a", "b"], ["a", "b"], [1, 0, 1]),
    "integers": ([30, 10], [10, 20, 30], [2, 0]),
    "rows of strings": ([["a", "b"], ["b", "b"]], ["a", "b"], [[0, 1], [1, 1]]),
    "with a null": ([None, "b"], ["a", "b"], [-1, 1]),
}


@pytest.mark.parametrize(("values", "listed", "expected"), CATEGORIES.values(), ids=CATEGORIES)
def test_categories_become_positions(values, listed, expected):
    assert_same(column(values, categories={"x": listed}, nulls=-1), torch.tensor(expected))


TABLES = {
    "mapping": dict,
    "other mapping": collections.UserDict,
    "pyarrow Table": pa.table,
    "pyarrow RecordBatch": pa.record_batch,
    "polars": pl.DataFrame,
    "pandas": pd.DataFrame,
}


@table(TABLES, "make")
def test_a_batch_of_columns_is_not_turned(make):
    batch = make({"ids": RAGGED, "score": np.array([0.5, 1.5]), "city": ["b", "a"], "name": ["p", "q"]})
    collator = tde.Collator({"ids": tde.pad}, float_dtype=torch.float32, categories={"city": ["a", "b"]})
    assert_same(
        dict(collator(batch)),
        {"ids": PADDED, "score": torch.tensor([0.5, 1.5]), "city": torch.tensor([1, 0]), "name": ["p", "q"]},
    )


def test_a_record_array_is_a_batch_of_columns():
    batch = tde.Collator()(np.array([(1, 0.5), (2, 1.5)], [("a", "i8"), ("b", "f4")]))
    assert_same(batch, {"a": torch.tensor([1, 2]), "b": torch.tensor([0.5, 1.5])})


def test_feeds_a_loader_from_a_dataset_that_fetches_tables():
    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return 4

        def __getitems__(self, indices):
            return pa.table({"ids": RAGGED * 2}).take(indices)

    batches = DataLoader(Rows(), batch_size=2, collate_fn=tde.Collator({"ids": tde.pad}))
    assert_same(list(batches), [{"ids": PADDED}] * 2)


@table({"pickle": lambda each: pickle.loads(pickle.dumps(each)), "deepcopy": copy.deepcopy}, "duplicate")
def test_a_copy_has_every_option(duplicate):
    collator = tde.Collator(
        {"ids": partial(tde.pad, value=-1)}, float_dtype=torch.half, nulls={"y": 9}, categories={"z": ["a"]}
    )
    samples = [{"ids": [1], "y": None, "z": "a"}, {"ids": [2, 3], "y": 0.5, "z": "a"}]
    expected = {
        "ids": torch.tensor([[1, -1], [2, 3]]),
        "y": torch.tensor([9, 0.5]).half(),
        "z": torch.tensor([0, 0]),
    }
    assert_same(collator(samples), expected)
    assert_same(duplicate(collator)(samples), expected)
    assert duplicate(tde.Collator(device="meta"))([1]).is_meta


def test_is_pickled_under_its_public_name():
    pickled = pickle.dumps(tde.Collator(), protocol=0)
    assert b"torch_dlpack_ext\nCollator\n" in pickled and b"torch_dlpack_ext._" not in pickled


PLACED = {
    "samples": [{"x": np.ones(3), "y": 1, "z": "a", "ids": row} for row in RAGGED],
    "columns": {"x": np.ones((2, 3)), "y": [1, 1], "z": ["a", "a"], "ids": RAGGED},
    "table": pa.table({"x": [[1.0] * 3] * 2, "y": [1, 1], "z": ["a", "a"], "ids": RAGGED}),
}


def devices(batch, **options):
    result = tde.Collator({"ids": tde.pad}, categories={"z": ["a"]}, **options)(batch)
    assert [leaf.shape for leaf in result.values()] == [(2, 3), (2,), (2,), (2, 2)]
    return {leaf.device.type for leaf in result.values()}


@table(PLACED, "batch")
def test_every_field_goes_to_the_device(batch):
    assert devices(batch, device="meta", non_blocking=True) == {"meta"}


@table(PLACED, "batch")
def test_the_default_device_applies_unless_one_is_named(batch):
    with torch.device("meta"):
        assert (devices(batch), devices(batch, device="cpu")) == ({"meta"}, {"cpu"})


def test_the_default_device_is_that_of_the_call():
    with torch.device("meta"):
        collator = tde.Collator()
        assert collator([1]).is_meta
    assert collator([1]).is_cpu


def test_the_device_does_not_outlast_a_call_that_fails():
    with pytest.raises(ZeroDivisionError):
        column([1], {"x": lambda rows: 1 / 0}, device="meta")
    assert tde.pad(RAGGED).is_cpu


ODD = {
    "longer list": ([1], [1, 2], {}, ValueError),
    "other shape": (np.ones((2, 3)), np.ones((3, 2)), {}, ValueError),
    "other rank": (torch.ones(1), torch.tensor(1.0), {}, ValueError),
    "null among numbers": (1, None, {}, ValueError),
    "null among arrays": (np.ones(2), None, {}, ValueError),
    "string among numbers": (1, "a", {}, TypeError),
    "huge integer": (1, 2**70, {}, OverflowError),
    "missing key": ({"a": 1, "b": 2}, {"a": 1}, {}, ValueError),
    "extra key": ({"a": 1}, {"a": 1, "b": 2}, {}, ValueError),
    "other key": ({"a": 1}, {"b": 1}, {}, KeyError),
    "key that a defaultdict lacks": ({"a": 1}, collections.defaultdict(int, b=1), {}, ValueError),
    "longer tuple": ((1, 2), (1, 2, 3), {}, ValueError),
    "shorter tuple": ((1, 2), (1,), {}, ValueError),
    "number among mappings": ({"a": 1}, 1, {}, ValueError),
    "None among dataclasses": (Frozen(1, 2), None, {}, ValueError),
    "unlisted category": ("a", "b", {"categories": {"ids": ["a"]}}, ValueError),
}


@pytest.mark.parametrize(("usual", "odd", "options", "error"), ODD.values(), ids=ODD)
def test_an_error_names_the_key_and_the_sample(usual, odd, options, error):
    with pytest.raises(error) as caught:
        tde.Collator(**options)([{"y": i, "ids": odd if i == 3 else usual} for i in range(5)])
    assert "batch['ids'][3]" in caught.value.args[0]


def test_an_error_in_pad_names_the_key_and_the_sample():
    with pytest.raises(ValueError) as caught:
        column(RAGGED, {"x": partial(tde.pad, length=1)})
    message = " ".join([str(caught.value), *getattr(caught.value, "__notes__", [])])
    assert "'x'" in message and "[1]" in message


def test_ragged_rows_suggest_pad_and_pack():
    with pytest.raises(ValueError, match=r"batch\['x'\]\['ids'\].*pad.*pack"):
        column([{"ids": row} for row in RAGGED])


@pytest.mark.parametrize(("option", "value"), [("fields", tde.pad), ("nulls", 0), ("categories", [1])])
def test_a_key_that_is_not_in_the_samples_is_an_error(option, value):
    with pytest.raises(KeyError, match="idz"):
        tde.Collator(**{option: {"idz": value}})([{"ids": [1]}])


def test_an_empty_batch_is_an_error():
    with pytest.raises(ValueError, match="batch"):
        tde.Collator()([])


def test_a_cyclic_sample_is_an_error():
    sample = {}
    sample["self"] = (sample,)
    with pytest.raises(ValueError, match="cycle"):
        tde.Collator()([sample, sample])


def test_a_batch_that_is_emptied_on_the_way_is_still_whole():
    def empty(rows):
        samples.clear()
        return len(rows)

    samples = [{"a": 0, "b": {"c": np.full(2, i)}} for i in range(50)]
    assert tde.Collator({"a": empty})(samples)["b"]["c"].tolist() == [[i, i] for i in range(50)]


# For each kind of leaf: its value from a number, and the plain way to make a column of such values.
MODEL = {
    "int": (int, torch.tensor),
    "float": (lambda n: n / 10, default_collate),
    "bool": (lambda n: n % 2 == 0, torch.tensor),
    "row": (lambda n: [n, n + 1], torch.tensor),
    "ndarray": (lambda n: (PIXELS + np.int16(n)).T, lambda values: torch.tensor(np.stack(values))),
    "tensor": (lambda n: torch.full((1,), n, dtype=torch.float64), torch.stack),
    "str": (str, list),
    "path": (lambda n: Path(str(n)), list),
    "none": (lambda n: None, list),
}
structures = st.recursive(
    st.tuples(st.sampled_from(sorted(MODEL)), st.integers(-100, 100)),
    lambda inner: st.tuples(st.sampled_from(sorted(CONTAINERS)), inner, inner),
    max_leaves=8,
)


@given(structures, st.lists(st.integers(-100, 100), min_size=1, max_size=5))
def test_matches_a_plain_model_at_any_depth(structure, numbers):
    def build(node, leaf):
        kind, *rest = node
        return (
            leaf(*MODEL[kind], *rest) if kind in MODEL else CONTAINERS[kind](*(build(n, leaf) for n in rest))
        )

    samples = [build(structure, lambda value, _, start, n=n: value(start + n)) for n in numbers]
    expected = build(structure, lambda value, join, start: join([value(start + n) for n in numbers]))
    assert_same(tde.Collator()(samples), expected)
