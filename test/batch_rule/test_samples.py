"""What a Collator makes of samples that have nulls, labels, text or tables, or that lack a key."""

import collections
import copy
import pickle
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from batch_checks import described
from torch import tensor

import torch_dlpack_ext as tde

IMAGE = np.zeros(2, "f4")
Pair = collections.namedtuple("Pair", "left right")


def same(found, expected):
    assert described(found) == described(expected)


@pytest.mark.parametrize("labels", [(None, 3), (3, None)])
def test_a_null_label_takes_its_role_from_the_other_samples(labels):
    batch = tde.Collator(nulls=-1)([[IMAGE, label] for label in labels])
    same(batch, [torch.zeros(2, 2), tensor([label or -1 for label in labels])])


def test_a_label_that_no_sample_has_is_not_spread_over_the_image():
    same(tde.Collator(nulls=-1)([[IMAGE, None]] * 2), [torch.zeros(2, 2), tensor([-1, -1])])


def test_a_missing_frame_is_one_if_earlier_batches_had_frames_there():
    collate = tde.Collator(nulls=-1)
    collate([[IMAGE, IMAGE]])
    same(collate([[IMAGE, None]]), tensor([[[0.0, 0.0], [-1.0, -1.0]]]))


@pytest.mark.parametrize("labels", [1, 31, 32, 400])
def test_a_record_may_have_any_number_of_fields(labels):
    same(tde.Collator()([[IMAGE] + [1] * labels] * 2), [torch.zeros(2, 2)] + [tensor([1, 1])] * labels)


@pytest.mark.parametrize(
    "samples",
    [
        ((1, 2), [3, 4]),
        (Pair(1, 2), (3, 4)),
        (1, "a"),
        ([1], b"a"),
        ([1], ["a"]),
        ({"a": 1}, 1),
        ({"a": 1}, "a"),
    ],
    ids=repr,
)
def test_samples_that_disagree_are_refused_in_either_order(samples):
    for order in (samples, samples[::-1]):
        with pytest.raises((TypeError, ValueError), match=r"batch\['k'\]\[[01]\]"):
            tde.Collator()([{"k": sample} for sample in order])


def test_mappings_of_different_classes_give_a_dict():
    samples = [collections.OrderedDict(a=1), {"a": 1}]
    for order in (samples, samples[::-1]):
        same(tde.Collator()(order), {"a": tensor([1, 1])})


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (1, tensor([-100, -100])),
        (np.ones(2, "i2"), torch.full((2, 2), -100, dtype=torch.int16)),
        ("text", [None, None]),
        ({"a": 1, "b": "text"}, {"a": tensor([-100, -100]), "b": [None, None]}),
        (Pair(1, 0.5), Pair(tensor([-100, -100]), tensor([-100.0, -100.0]).double())),
    ],
    ids=repr,
)
def test_a_key_with_no_value_keeps_the_type_of_earlier_batches(value, expected):
    collate = tde.Collator(nulls=-100)
    same(collate([{"y": None}] * 2)["y"], tensor([-100, -100]))
    collate([{"y": None}, {"y": value}])
    same(collate([{"y": None}] * 2)["y"], expected)


def test_padded_rows_that_are_all_empty_keep_their_dtype_and_axes():
    collate = tde.Collator({"boxes": tde.pad})
    collate([{"boxes": np.ones((1, 4), "i4")}])
    same(collate([{"boxes": []}] * 2)["boxes"], torch.zeros(2, 0, 4, dtype=torch.int32))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_of_a_collator_starts_with_no_memory(duplicate):
    collate = tde.Collator(nulls=-1)
    collate([0.5])
    assert (duplicate(collate)([None]).dtype, collate([None]).dtype) == (torch.int64, torch.float64)


@pytest.mark.parametrize("missing", [np.nan, pd.NA, None])
def test_missing_text_is_none_wherever_it_comes(missing):
    collate = tde.Collator()
    assert collate([missing, "a"]) == [None, "a"]
    assert collate(["a", missing]) == ["a", None]
    assert collate([missing, missing]) == [None, None]
    same(tde.Collator(categories={"c": ["a"]}, nulls=-1)([{"c": missing}] * 2)["c"], tensor([-1, -1]))


def test_a_slice_of_text_that_is_all_missing_is_still_text():
    frame = pd.DataFrame({"c": pd.Series(["a", np.nan], dtype=object)})[1:]
    assert tde.as_tensors(frame) == {"c": [None]}
    same(tde.as_tensors(frame, categories={"c": ["a"]}, nulls=-1), {"c": tensor([-1])})


def test_a_key_that_nulls_names_may_be_absent():
    collate = tde.Collator({"boxes": tde.pad}, nulls={"boxes": 0, "age": -1})
    samples = [{"y": 0, "age": 5}, {"y": 1, "boxes": [[1, 2]]}]
    expected = {"y": tensor([0, 1]), "age": tensor([5, -1]), "boxes": tensor([[[0, 0]], [[1, 2]]])}
    same(collate(samples), expected)
    assert samples == [{"y": 0, "age": 5}, {"y": 1, "boxes": [[1, 2]]}]
    same(collate([{"y": 2}]), {"y": tensor([2]), "age": tensor([-1]), "boxes": torch.zeros(1, 0, 2).long()})


@pytest.mark.parametrize("samples", [[{"y": 0}, {"y": 1, "z": 1}], [{"y": 0, "age": 1}, {"y": 1, "z": 1}]])
def test_no_other_key_may_be_absent(samples):
    for order in (samples, samples[::-1]):
        with pytest.raises((KeyError, ValueError), match="'z'"):
            tde.Collator(nulls={"age": -1})(order)


@pytest.mark.parametrize("call", [tde.stack, tde.pad, tde.pack, tde.Collator()])
def test_the_same_text_labels_in_another_order_are_refused(call):
    with pytest.raises(ValueError, match=r"\['age', 'pay'\] and \['pay', 'age'\]"):
        call([pd.Series({"age": 30, "pay": 900}), pd.Series({"pay": 900, "age": 30})])


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_tables_are_stacked_only_with_their_columns_in_one_order(table):
    tables = [table({"a": [1], "b": [2]}), table({"b": [2], "a": [1]})]
    with pytest.raises(ValueError, match="one order"):
        tde.stack(tables)
    same(tde.Collator()(tables), {"a": tensor([[1], [1]]), "b": tensor([[2], [2]])})


def test_labels_that_are_not_text_have_no_say():
    days = pd.date_range("2020", periods=2)
    same(tde.stack([pd.Series([1, 2], days), pd.Series([3, 4], days[::-1])]), tensor([[1, 2], [3, 4]]))


@pytest.mark.parametrize("word", ["open", b"open"])
@pytest.mark.parametrize("column", [partial(np.array, dtype=object), pd.Series, pl.Series, pa.array])
def test_text_in_a_sample_stays_text(column, word):
    assert tde.Collator()([{"task": column([word])}] * 2) == {"task": [[word]] * 2}
    with pytest.raises((TypeError, ValueError)):
        tde.stack([column([word])] * 2)


def test_records_are_mappings_of_their_fields():
    events = np.array([(1, 5), (2, 6)], "i2,i8")
    same(tde.Collator()([events] * 2), {"f0": tensor([[1, 2]] * 2).short(), "f1": tensor([[5, 6]] * 2)})
    same(tde.Collator()(list(events)), tde.as_tensors(events))


def test_times_are_integers_of_one_unit():
    times = np.array([10, 20, "NaT"], "datetime64[s]")
    same(tde.Collator(nulls=-1)([times]), tensor([[10, 20, -1]]))
    same(tde.Collator(nulls=-1)(list(times)), tde.as_tensors(times, nulls=-1))
    with pytest.raises(ValueError, match="one unit"):
        tde.Collator()([times[:2], times[:2].astype("datetime64[ms]")])


@pytest.mark.parametrize("row", [["x", np.nan], [np.nan, "x"]])
def test_nan_does_not_make_a_record_of_a_list_of_text(row):
    for samples in ([row, ["y", "z"]], [["y"], row]):
        assert tde.Collator()(samples) == samples


def test_nan_stands_for_a_missing_list_or_dict():
    samples = pd.DataFrame([{"ids": [1], "meta": {"n": 2}}, {}]).to_dict("records")
    collate = tde.Collator({"ids": tde.pad}, nulls=0)
    same(collate(samples[::-1]), {"ids": tensor([[0], [1]]), "meta": {"n": tensor([0, 2])}})
    same(collate(samples[1:]), {"ids": torch.zeros(1, 0).long(), "meta": {"n": tensor([0])}})
    assert tde.Collator(nulls=0)([np.nan, tensor(1.0)]).isnan().tolist() == [True, False]


def test_the_text_in_a_multi_index_is_compared():
    series = pd.Series([1, 2], pd.MultiIndex.from_tuples([("a", 0), ("b", 0)]))
    with pytest.raises(ValueError, match="one order"):
        tde.stack([series, series[::-1]])


def test_rows_of_a_frame_are_python_numbers_or_else_mappings():
    frame = pd.DataFrame({"a": [1.5], "b": [True], "s": ["y"]})
    same(tde.stack([row for _, row in frame[["a", "b"]].iterrows()]), tensor([[1.5, 1]]))
    batch = tde.Collator(categories={"s": ["x", "y"]})([row for _, row in frame.iterrows()])
    same(batch, {"a": tensor([1.5]).double(), "b": tensor([True]), "s": tensor([1])})


@pytest.mark.parametrize("hold", [list, pd.DataFrame])
def test_lists_of_structs_keep_their_fields_when_all_are_empty(hold):
    collate = tde.Collator({("objects", "label"): tde.pad})
    assert collate(hold([{"objects": []}]))["objects"]["label"].shape == (1, 0)
    collate(hold([{"objects": [{"label": 1, "name": "a"}]}]))
    same(collate(hold([{"objects": []}])), {"objects": {"label": torch.zeros(1, 0).long(), "name": [[]]}})


def test_categories_keep_their_axes_when_all_are_missing():
    collate = tde.Collator(nulls=-1, categories={"a": ["x"]})
    collate([{"a": ["x", "x"]}])
    same(collate([{"a": None}]), {"a": tensor([[-1, -1]])})


def test_a_function_that_nulls_does_not_reach_is_not_told_to_give_it():
    with pytest.raises(ValueError, match="fill it inside this function"):
        tde.Collator({"a": lambda rows: tde.pad(rows[:1])}, nulls=0)([{"a": [1, None]}])
