"""Wrapping a Hugging Face dataset changes nothing but the time. The oracle is `dataset[row]`."""

import datetime
import random

import datasets
import numpy as np
import pytest
import torch
import transformers
from datasets import Array2D, ClassLabel, LargeList, List, Value
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, Subset
from wrapping import STRANGERS, check_wrapping, collator, exactly, outcome

import torch_dlpack_ext as tde
from torch_dlpack_ext import huggingface

datasets.disable_progress_bars()

LEAVES = ["int8", "int32", "int64", "uint8", "uint32", "uint64", "float16", "float32", "float64", "bool"]
LEAVES += ["int32", "float64", "string", "large_string", "binary", "date32", "timestamp[ms]", "null"]
FORMATS = [
    *[{}] * 3,
    *[{"type": "torch"}] * 2,
    {"type": "numpy"},
    {"type": "torch", "dtype": torch.bfloat16},
    {"type": "torch", "dtype": torch.float64},
    {"type": "torch", "dtype": torch.int16},
    {"type": "numpy", "dtype": np.float16},
    {"type": "torch", "columns": ["x"]},
    {"type": "torch", "columns": ["y"], "output_all_columns": True},
]


def random_feature(rng, depth=0):
    if depth > 1 or rng.random() < 0.35:
        return ClassLabel(names=["no", "yes"]) if rng.random() < 0.05 else Value(rng.choice(LEAVES))
    if depth == 0 and rng.random() < 0.15:
        return Array2D((rng.choice([2, None]), 3), rng.choice(["float32", "float64", "int16"]))
    inner = random_feature(rng, depth + 1)
    return rng.choice(
        [List(inner), List(inner), LargeList(inner), List(inner, length=2), {"p": inner, "q": Value("int8")}]
    )


def random_value(rng, feature, gaps):
    """`gaps` is how often a value is null, or a list empty."""
    if rng.random() < gaps and not isinstance(feature, Array2D):
        return None
    if isinstance(feature, dict):
        return {name: random_value(rng, each, gaps) for name, each in feature.items()}
    if isinstance(feature, Array2D):
        return (
            np.random.default_rng(rng.randrange(99)).random((feature.shape[0] or rng.randint(1, 3), 3)) * 9
        ).astype(feature.dtype)
    if isinstance(feature, List | LargeList):
        length = (
            2
            if getattr(feature, "length", -1) == 2
            else 0
            if rng.random() < gaps
            else rng.choice([1, 2, 2, 2])
        )
        return [random_value(rng, feature.feature, gaps) for _ in range(length)]
    choices = {
        "float": [0.1, 1000.3, rng.random()],
        "string": ["a", "bc", "", "é\0"],
        "binary": [b"a", b"bc"],
        "bool": [True, False],
        "date": [datetime.date(2020, 1, 1)],
        "timestamp": [datetime.datetime(2020, 1, 1, 2)],
        "null": [None],
    }
    return rng.choice(next((each for name, each in choices.items() if name in feature.dtype), [0, 1]))


def random_dataset(rng, gaps):
    features = datasets.Features(x=random_feature(rng), y=Value("int32"))

    def part():
        values = [random_value(rng, features["x"], gaps) for _ in range(6)]
        return datasets.Dataset.from_dict({"x": values, "y": range(6)}, features)

    order = rng.choice(
        [lambda data: data, lambda data: data.shuffle(1), lambda data: data.select(range(3, 10))]
    )
    # The library has no tensor or float for a time.
    has_times = "date" in str(features) or "timestamp" in str(features)
    chosen = rng.choice(
        [each for each in FORMATS if not (has_times and (each.get("type") == "torch" or "dtype" in each))]
    )
    first, second = (
        order(datasets.concatenate_datasets([part(), part()])).with_format(**chosen) for _ in "12"
    )
    return rng.choice(
        [first, first, first, Subset(first, [4, *range(len(first))]), ConcatDataset([first, second])]
    )


@pytest.mark.parametrize("gaps", [0, 0.15])
@pytest.mark.parametrize("seed", range(50))
def test_random_datasets(seed, gaps):
    rng = random.Random(seed)
    strangers = [*STRANGERS, transformers.default_data_collator]
    check_wrapping(random_dataset(rng, gaps), rng, is_regular=not gaps, strangers=strangers)


def tokenized():
    return datasets.Dataset.from_dict(
        {"input_ids": [[5, 6], [7, 8]], "attention_mask": [[1, 0]] * 2, "label": [0.1, 1]}
    )


@pytest.mark.parametrize("kind", [None, "torch", "numpy"])
def test_numbers_and_lists_need_no_formatter(kind, monkeypatch):
    """Otherwise every other test would pass with all of a dataset left to the library."""
    data = tde.Dataset(tokenized().with_format(kind))
    monkeypatch.setattr(datasets.formatting.Formatter, "__call__", None)
    monkeypatch.setattr(datasets.formatting.formatting.NumpyArrowExtractor, "extract_row", None)
    assert all(column.source.column is not None for column in data._source.columns)
    assert len(list(data)) == 2


def test_a_model_trains_on_the_batches_of_the_default_collator():
    config = transformers.BertConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, num_labels=1)
    model = transformers.BertForSequenceClassification(config).eval()
    bare, wrapped = (
        model(**next(iter(DataLoader(data, 2, collate_fn=transformers.default_data_collator)))).loss
        for data in (tokenized(), tde.Dataset(tokenized()))
    )
    assert torch.equal(wrapped, bare)


@pytest.mark.parametrize("kind", [None, "torch", "numpy"])
@pytest.mark.parametrize("outer", [lambda data: data, lambda data: ConcatDataset([data, data])])
@pytest.mark.parametrize("collate", [None, transformers.default_data_collator])
def test_a_loader_gives_the_same_batches(kind, outer, collate):
    columns = {"mask": np.int8([1, 0]), "label": np.int32([0, 1]), "y": [0.1, 0.2], "flag": [True, False]}
    source = outer(datasets.Dataset.from_dict(columns).with_format(kind))
    bare, wrapped = (list(DataLoader(data, 2, collate_fn=collate)) for data in (source, tde.Dataset(source)))
    assert exactly(wrapped) == exactly(bare)


def test_the_schema_gives_the_type_of_a_batch_with_no_values():
    rows = [{"objects": [], "day": None}, {"objects": [{"box": [1.0], "label": 1}], "day": datetime.date.min}]
    data = tde.Dataset(datasets.Dataset.from_list(rows))
    fields = {("objects", "box"): tde.pad, ("objects", "label"): tde.pad}
    empty = tde.Collator(fields, nulls=-1)(data.__getitems__([0]))
    assert (empty["objects"]["label"].dtype, empty["objects"]["box"].ndim, empty["day"]) == (
        torch.int64,
        3,
        [None],
    )
    assert exactly(tde.Collator(fields)(data.__getitems__([1, 0]))) == exactly(
        tde.Collator(fields)(rows[::-1])
    )


def test_audio_reaches_the_feature_extractor_as_the_format_made_it(monkeypatch):
    source = datasets.Dataset.from_dict({"input_values": [[0.1] * 9, [0.2] * 4]}).with_format("torch")
    ours, theirs = (
        each.DataCollatorWithPadding(transformers.Wav2Vec2FeatureExtractor())
        for each in (huggingface, transformers)
    )
    expected = exactly(dict(theirs([source[0], source[1]])))
    monkeypatch.setattr(
        torch.Tensor,
        "tolist",
        lambda each: list(map(int, each.numpy())) if each.dtype == torch.int64 else 1 / 0,
    )
    batch = ours(tde.Dataset(source).__getitems__([0, 1]))
    monkeypatch.undo()
    assert exactly(dict(batch)) == expected


@pytest.mark.parametrize("kind", [None, "torch"])
def test_a_column_is_read_whole(kind, monkeypatch):
    source = tokenized().add_column("meta", [{"n": 1}, {"n": 2}]).shuffle(0).with_format(kind)
    columns = [source["input_ids"], source["label"], source["meta"]["n"]]
    calls = [tde.stack, tde.pad, tde.as_tensors, collator(), lambda each: list(tde.Dataset(each))]
    expected = [outcome(call, list(column)) for column in columns for call in calls]
    monkeypatch.setattr(datasets.Dataset, "__iter__", None)
    assert [outcome(call, column) for column in columns for call in calls] == expected


def test_a_column_with_a_transform_is_read_by_its_items():
    source = tokenized().with_transform(lambda rows: {"label": [each * 2 for each in rows["label"]]})
    assert tde.stack(source["label"], dtype=torch.float64).tolist() == [0.2, 2]


@pytest.mark.parametrize("kind", ["arrow", "pandas"])
def test_a_format_that_gives_tables_makes_it_a_table(kind):
    batch = tde.Collator()(tde.Dataset(tokenized().select([1, 0]).with_format(kind, ["input_ids"]))[[0]])
    assert exactly(batch) == exactly({"input_ids": torch.tensor([[7, 8]], dtype=torch.int32)})


def test_what_cannot_be_gathered_is_refused():
    class Doubled(datasets.Dataset):
        def _getitem(self, key, **options):
            return [super()._getitem(key, **options)] * 2

    images = datasets.Dataset.from_dict({"photo": [Image.new("L", (1, 1))]})
    for source, message in [
        (tokenized().train_test_split(0.5), r"splits \['train', 'test'\]"),
        (tokenized().with_transform(dict), "transform"),
        (images, "'photo'.*decode"),
        (Doubled(tokenized().data), "Doubled has a _getitem"),
    ]:
        with pytest.raises(TypeError, match=message):
            tde.Dataset(source)
    undecoded = images.cast_column("photo", datasets.Image(decode=False))
    assert tde.Dataset(undecoded)[0] == undecoded[0]
