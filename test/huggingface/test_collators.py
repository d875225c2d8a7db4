"""Each collator against transformers' class of the same name, on random samples and arguments."""

import copy
import inspect
import pickle
import random
import types
import warnings

import datasets
import numpy as np
import pytest
import torch
import transformers
from batch_checks import table
from tokenizing import WORDS, tokenizer
from torch.utils.data import DataLoader
from transformers.utils import PaddingStrategy

import torch_dlpack_ext as tde
from torch_dlpack_ext import huggingface

PADDING, TOKENS, SEQ2SEQ, FLATTENING = NAMES = [
    "DataCollatorWithPadding",
    "DataCollatorForTokenClassification",
    "DataCollatorForSeq2Seq",
    "DataCollatorWithFlattening",
]
every_class = pytest.mark.parametrize("name", NAMES)

MODEL = types.SimpleNamespace(prepare_decoder_input_ids_from_labels=lambda labels: labels * 2)
TOKENIZERS = [
    tokenizer(),
    tokenizer(padding_side="left", model_max_length=12),
    tokenizer(model_input_names=["input_ids", "token_type_ids", "attention_mask"], model_max_length=5),
    tokenizer(model_input_names=["input_ids"]),
    tokenizer(pad_token=None),
]
TOKENIZERS[2]._pad_token_type_id = 3
# The first value of each is the likeliest.
ARGUMENTS = {
    "tokenizer": TOKENIZERS,
    "model": [None, MODEL, object()],
    "padding": [True, "longest", "max_length", False, "do_not_pad", *PaddingStrategy],
    "max_length": [None, 4, 9, 16],
    "pad_to_multiple_of": [None, 1, 4, 8],
    "label_pad_token_id": [-100, 0],
    "return_tensors": ["pt", "pt", "pt", "np", None],
    "return_position_ids": [True, False],
    "separator_id": [-100, 7],
    "return_flash_attn_kwargs": [False, True, True],
    "return_seq_idx": [False, True, True],
    "position_ids_start": [0, 2],
}
HOLDERS = {
    "lists": lambda value: value,
    "ndarrays": np.array,
    "int32": lambda value: np.array(value, "f4" if np.array(value).dtype.kind == "f" else "i4"),
    "tensors": torch.tensor,
}


def held(samples, rng):
    holders = {key: rng.choice(list(HOLDERS.values())) for key in samples[0]}
    return [{key: holders[key](value) for key, value in sample.items()} for sample in samples]


def partly_formatted(samples, rng):
    columns = rng.sample(list(samples[0]), 1)
    return datasets.Dataset.from_list(samples).with_format("torch", columns, output_all_columns=True)


SOURCES = {
    "list": lambda samples, _: samples,
    "list with arrays": held,
    "hub": lambda samples, _: datasets.Dataset.from_list(samples),
    "hub as torch": lambda samples, _: datasets.Dataset.from_list(samples).with_format("torch"),
    "hub as numpy": lambda samples, _: datasets.Dataset.from_list(samples).with_format("numpy"),
    "hub partly as torch": partly_formatted,
}


def parameters_of(name):
    own = inspect.signature(getattr(transformers, name)).parameters
    return {each for each in own if each not in ("args", "kwargs")} | {"return_tensors"}


def random_arguments(name, rng):
    chosen = {each: ARGUMENTS[each] for each in sorted(parameters_of(name))}
    return {each: values[0] if rng.random() < 0.5 else rng.choice(values) for each, values in chosen.items()}


def random_samples(name, rng):
    def ints(count):
        return [rng.randrange(WORDS) for _ in range(count)]

    optional = {
        "attention_mask": lambda n: [rng.randrange(2) for _ in range(n)],
        "token_type_ids": ints,
        "special_tokens_mask": ints,
        "weight": lambda n: rng.random(),
        "flag": lambda n: rng.random() < 0.5,
        "boxes": lambda n: [[rng.random(), 1], [2, 3]],
    }
    labels = {
        PADDING: [lambda n: rng.randrange(3), lambda n: rng.random(), lambda n: ints(3)],
        TOKENS: [ints, lambda n: ints(max(n - 1, 1))],
        SEQ2SEQ: [lambda n: ints(rng.randint(1, 8))],
        FLATTENING: [ints],
    }[name]
    makers = {"input_ids": ints, **{key: make for key, make in optional.items() if rng.random() < 0.3}}
    for key in rng.choice([[], ["labels"], ["labels"], ["label"], ["label_ids"], ["label", "labels"]]):
        makers[key] = rng.choice(labels)
    keys = rng.sample(list(makers), len(makers))
    shortest, longest = rng.choice([(1, 8), (1, 8), (1, 8), (4, 4), (0, 3)])
    lengths = [rng.randint(shortest, longest) for _ in range(rng.randint(1, 5))]
    return [{key: makers[key](length) for key in keys} for length in lengths]


def described(value):
    if isinstance(value, torch.Tensor | np.ndarray):
        return type(value), value.dtype, tuple(value.shape), described(value.tolist())
    if hasattr(value, "items"):
        return type(value), [(key, described(each)) for key, each in value.items()]
    return [described(each) for each in value] if isinstance(value, list) else (type(value), value)


def outcome(collator, features, **options):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        try:
            result = described(collator(features, **options))
        except Exception as error:
            result = type(error), str(error)
    return result, {str(each.message) for each in seen if "max_length" in str(each.message)}


def both(name, *arguments, **options):
    return [getattr(module, name)(*arguments, **options) for module in (huggingface, transformers)]


def plain_pair(name):
    return both(name) if name == FLATTENING else both(name, TOKENIZERS[0])


@pytest.fixture
def parent_calls(monkeypatch):
    """Has an entry for each time that a batch was left to the parent class."""
    calls, samples_of = [], huggingface.samples_of
    monkeypatch.setattr(huggingface, "samples_of", lambda features: calls.append(1) or samples_of(features))
    return calls


def test_every_argument_is_varied():
    assert set().union(*map(parameters_of, NAMES)) == ARGUMENTS.keys()


@every_class
@pytest.mark.parametrize("holder", [*HOLDERS, "mixed"])
def test_random_samples_give_what_transformers_gives(name, holder, parent_calls):
    rng = random.Random(f"{name} {holder}")
    for _ in range(300):
        ours, theirs = both(name, **random_arguments(name, rng))
        samples = random_samples(name, rng)
        holders = {key: HOLDERS.get(holder) or rng.choice(list(HOLDERS.values())) for key in samples[0]}
        samples = [{key: holders[key](value) for key, value in sample.items()} for sample in samples]
        before, expected = described(samples), outcome(theirs, copy.deepcopy(samples))
        assert outcome(ours, samples) == expected, (ours, samples)
        assert described(samples) == before
    assert len(parent_calls) < 250


@every_class
@table(SOURCES, "source")
def test_a_dataset_gives_what_its_samples_give(name, source, parent_calls):
    rng = random.Random(name)
    for _ in range(150):
        ours, theirs = both(name, **random_arguments(name, rng))
        samples = source(random_samples(name, rng), rng)
        data, rows = tde.Dataset(samples), rng.choices(range(len(samples)), k=3)
        (chosen,) = torch.utils.data.DataLoader(samples, batch_sampler=[rows], collate_fn=list)
        expected = outcome(theirs, copy.deepcopy(chosen))
        for features in (data[rows], data.__getitems__(rows)):
            assert outcome(ours, features) == expected, (ours, chosen)
    # The parent also gets a column of NumPy's bools, and a dataset with two formats.
    assert len(parent_calls) < (250 if source in (partly_formatted, SOURCES["hub as numpy"]) else 200)


def text_samples():
    return [{"input_ids": [5] * n, "attention_mask": [1] * n, "labels": [n] * 3} for n in (3, 3, 3)]


@every_class
def test_ordinary_batches_never_reach_the_parent(name, parent_calls):
    ours, theirs = plain_pair(name)
    samples = [{"input_ids": [5] * n, "attention_mask": [1] * n} for n in (3, 1, 2)]
    data = tde.Dataset(samples)
    for features in (samples, tuple(samples), data, data.__getitems__([0, 1, 2]), list(data)):
        assert outcome(ours, features) == outcome(theirs, samples)
    assert parent_calls == []


@every_class
@pytest.mark.parametrize(
    "change",
    [
        {"attention_mask": [1]},
        {"attention_mask": [True] * 3},
        {"attention_mask": torch.ones(3, 3)},
        {"input_ids": [1.5, 2, 3]},
        {"input_ids": [2**70, 1, 1]},
        {"input_ids": [1, None, 2]},
        {"input_ids": [[1, 2]] * 3},
        {"input_ids": (1, 2, 3)},
        {"input_ids": [np.int32(1)] * 3},
        {"input_ids": [torch.tensor(1)] * 3, "extra": np.array(1, "i2")},
        {"input_ids": torch.ones(3).long(), "attention_mask": [np.int32(1)] * 3},
        {"input_ids": 4},
        {"input_ids": None},
        {"labels": None},
        {"labels": [0.5, 1.5, 2.5]},
        {"labels": [1] * 9},
        {"labels": "cat"},
        {"text": "a cat"},
        {"extra": []},
        {"extra": np.zeros(2, "M8[D]")},
        {"extra": {"inner": 1}},
        {"extra": np.float64(0.1)},
        {"extra": np.arange(2, dtype="u1")},
    ],
    ids=str,
)
@pytest.mark.parametrize("changed", [1, 3])
def test_odd_samples_give_the_parents_result_or_error(name, change, changed):
    ours, theirs = plain_pair(name)
    samples = text_samples()
    for sample in samples[:changed]:
        sample.update(change)
    assert outcome(ours, samples) == outcome(theirs, copy.deepcopy(samples))


@pytest.mark.parametrize("name", [each for each in NAMES if each != FLATTENING])
@pytest.mark.parametrize("options", [{"pad_to_multiple_of": 0}, {"max_length": "8", "pad_to_multiple_of": 1}])
def test_odd_options_give_the_parents_error(name, options):
    ours, theirs = both(name, TOKENIZERS[0], **{"padding": False, "max_length": 4} | options)
    assert outcome(ours, text_samples()) == outcome(theirs, text_samples())


@every_class
def test_a_fault_of_ours_is_not_taken_for_a_reason_to_decline(name, monkeypatch):
    def broken(*arguments):
        raise TypeError("a bug")

    for module in (huggingface._padding, huggingface._flattening):
        monkeypatch.setattr(module, "require_rows", broken)
    with pytest.raises(TypeError, match="a bug"):
        plain_pair(name)[0](text_samples())


@every_class
@pytest.mark.parametrize("features", [[], {"input_ids": [[1], [2, 3]]}, [{"labels": [1]}], [[1, 2]]], ids=str)
def test_other_features_go_to_the_parent(name, features):
    ours, theirs = plain_pair(name)
    assert outcome(ours, features) == outcome(theirs, copy.deepcopy(features))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        (TOKENS, {"return_tensors": "np"}),
        (SEQ2SEQ, {"return_tensors": "np"}),
        (FLATTENING, {"return_tensors": "np"}),
        (FLATTENING, {"separator_id": 9}),
    ],
)
def test_arguments_of_the_call(name, options):
    ours, theirs = plain_pair(name)
    expected = outcome(theirs, text_samples(), **options)
    assert expected != outcome(theirs, text_samples())
    assert outcome(ours, tde.Dataset(text_samples()), **options) == expected


@every_class
def test_a_column_of_structs_is_no_row_of_numbers(name):
    ours, theirs = plain_pair(name)
    samples = [{"input_ids": [5, 6], "labels": {"start": 0, "end": 1}}] * 2
    assert outcome(ours, tde.Dataset(samples)) == outcome(theirs, samples)


def test_a_mapping_of_columns_is_left_unchanged():
    rows = [torch.tensor([5]), torch.tensor([6, 7])]
    features = {"input_ids": rows}
    assert plain_pair(PADDING)[0](features)["input_ids"].tolist() == [[5, 1], [6, 7]]
    assert features["input_ids"] is rows


def test_a_tokenizer_that_pads_in_its_own_way_is_left_to():
    class Doubling(transformers.PreTrainedTokenizerFast):
        def _pad(self, inputs, **options):
            return super()._pad(inputs, **options) | {"twice": 2}

    batch = huggingface.DataCollatorWithPadding(tokenizer(Doubling))(tde.Dataset(text_samples()))
    assert batch["twice"].tolist() == [2, 2, 2]


def test_a_subclass_of_dataset_is_asked_for_its_samples():
    class Shortened(tde.Dataset):
        def __getitem__(self, index):
            return {"input_ids": super().__getitem__(index)["input_ids"][:1]}

    assert plain_pair(PADDING)[0](Shortened(text_samples()))["input_ids"].tolist() == [[5]] * 3


@every_class
def test_a_batch_shares_no_memory_with_its_samples(name):
    ids = torch.tensor([5, 6, 7])
    for value in plain_pair(name)[0]([{"input_ids": ids, "labels": ids}]).values():
        value.zero_()
    assert ids.tolist() == [5, 6, 7]


@every_class
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_pickled_collator_works_in_workers(name):
    ours, theirs = plain_pair(name)
    pickled = pickle.dumps(ours)
    assert b"torch_dlpack_ext.huggingface" in pickled
    samples = [{"input_ids": [5] * n, "labels": [n] * (2 if name == PADDING else n)} for n in range(1, 8)]
    loader = DataLoader(
        tde.Dataset(samples),
        3,
        num_workers=1,
        collate_fn=pickle.loads(pickled),
        multiprocessing_context="fork",
    )
    batches = list(loader)
    assert described(batches) == described(list(DataLoader(samples, 3, collate_fn=theirs)))
    assert not batches[0]["input_ids"].is_shared()  # It came in a reused segment, and not in torch's way.
