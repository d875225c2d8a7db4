"""Under install(), loaders of Hugging Face's datasets and collators give what they gave, by our code."""

import contextlib
import gc
import io
import itertools
import os
import random
import re
import sys

import datasets
import isolated
import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers
from batch_checks import table
from loader_checks import assert_unchanged, history, installed
from tokenizing import WORDS, tokenizer
from torch.utils.data import ConcatDataset, DataLoader, IterableDataset, Subset, default_collate
from transformers.data import data_collator
from transformers.trainer_utils import RemoveColumnsCollator

import torch_dlpack_ext as tde
from torch_dlpack_ext import huggingface
from torch_dlpack_ext._planning import hub_steps, recognising
from torch_dlpack_ext.huggingface import _padding

datasets.disable_progress_bars()
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*fork", "ignore:.*extremely slow", "ignore:.*is ignored when"
)

SPECIAL = {"mask_token": "word2", "sep_token": "word3"}
TOKENIZERS = [tokenizer(**SPECIAL), tokenizer(**SPECIAL, padding_side="left")]
LEAVES = {
    "int8": lambda rng: rng.randint(-9, 9),
    "int32": lambda rng: rng.randint(-9, 9),
    "uint8": lambda rng: rng.randint(0, 255),
    "uint64": lambda rng: rng.choice([1, 2, 2**63]),
    "int64": lambda rng: rng.choice([0, 2**53 + 1]),
    "float32": lambda rng: rng.choice([0.1, -0.0, float("nan")]),
    "float64": lambda rng: rng.choice([0.1, 1767000001.5, 1e39]),
    "bool": lambda rng: rng.random() < 0.5,
    "string": lambda rng: rng.choice(["", "a", "bc\0"]),
    "date32": lambda rng: rng.randint(0, 9),
}


def random_column(rng, rows):
    leaf, nulls = rng.choice(list(LEAVES)), rng.choice([0] * 6 + [0.2])
    widths = [rng.choice([0, 1, 2, 3, None]) for _ in range(rng.choice([0, 0, 0, 1, 1, 2]))]

    def value(widths):
        if rng.random() < nulls:
            return None
        if not widths:
            return LEAVES[leaf](rng)
        return [value(widths[1:]) for _ in range(rng.randint(0, 2) if widths[0] is None else widths[0])]

    kind = pa.type_for_alias(leaf)
    for _ in widths:
        kind = pa.list_(kind)
    column = pa.array([value(widths) for _ in range(rows)], kind)
    return pa.StructArray.from_arrays([column], ["inner"]) if rng.random() < 0.05 else column


def token_columns(rng, rows, length=None):
    ids = [[rng.randrange(WORDS) for _ in range(length or rng.randint(1, 9))] for _ in range(rows)]
    like_ids = {
        "attention_mask": "int8",
        "token_type_ids": "int8",
        "special_tokens_mask": "int8",
        "labels": "int64",
    }
    columns = {"input_ids": pa.array(ids, pa.list_(pa.int32()))}
    for name in rng.sample(list(like_ids), rng.randint(0, 3)):
        columns[name] = pa.array(
            [[n % 2 for n in row] for row in ids], pa.list_(pa.type_for_alias(like_ids[name]))
        )
    return columns


def random_dataset(rng, columns):
    whole = pa.table(columns)
    cut = rng.randrange(len(whole) + 1)
    data = datasets.Dataset(pa.concat_tables([whole[:cut], whole[cut:]]) if 0 < cut < len(whole) else whole)
    if rng.random() < 0.4:
        data = data.select(rng.choices(range(len(data)), k=len(data)))
    chosen = rng.sample(data.column_names, rng.randint(1, len(columns))) if rng.random() < 0.2 else None
    kind = rng.choice([None, "torch", "numpy"])
    options = {"dtype": torch.float64} if kind == "torch" and rng.random() < 0.1 else {}
    data = data.with_format(kind, chosen, output_all_columns=rng.random() < 0.6, **options)
    wrap = rng.choice([None] * 4 + [Subset, ConcatDataset])
    if wrap is Subset:
        return Subset(data, rng.choice([list, np.array, torch.tensor])(rng.choices(range(len(data)), k=7)))
    return ConcatDataset([data, Subset(data, [1, 0])]) if wrap else data


def random_collator(rng):
    """A function that makes it, as it may have a generator of its own."""
    words, multiple = rng.choice(TOKENIZERS), rng.choice([None, None, 4])
    padding = rng.choice([{}, {}, {"padding": "max_length", "max_length": 12}, {"padding": False}])
    masking = rng.choice(
        [{"mlm": False}, {}, {"mlm_probability": 0.6}, {"seed": 3}, {"random_replace_prob": 0}]
    )
    masking = {name: value for name, value in masking.items() if hasattr(LANGUAGE, name)}
    return rng.choice(
        [
            lambda: transformers.DataCollatorWithPadding(words, pad_to_multiple_of=multiple, **padding),
            lambda: transformers.DataCollatorForTokenClassification(
                words, pad_to_multiple_of=multiple, **padding
            ),
            lambda: transformers.DataCollatorForSeq2Seq(words, pad_to_multiple_of=multiple, **padding),
            lambda: LANGUAGE(words, pad_to_multiple_of=multiple, **masking),
            lambda: LANGUAGE(words, pad_to_multiple_of=multiple, **masking),
            transformers.DataCollatorWithFlattening,
        ]
    )


LANGUAGE = transformers.DataCollatorForLanguageModeling


def as_they_are(samples):
    assert type(samples) is list
    return samples


@pytest.mark.parametrize("seed", range(int(os.environ.get("PLANNER_SEEDS", "20"))))
@pytest.mark.parametrize("collate", [default_collate, transformers.default_data_collator, as_they_are])
def test_random_columns(collate, seed):
    rng = random.Random(seed)
    for _ in range(8):
        names = rng.sample(["a", "b", "label", "label_ids"], rng.choice([1, 1, 2]))
        data, size = (
            random_dataset(rng, {name: random_column(rng, 9) for name in names}),
            rng.choice([1, 4, 9]),
        )
        assert_unchanged(lambda data=data, size=size: DataLoader(data, size, True, collate_fn=collate))


@pytest.mark.parametrize("seed", range(int(os.environ.get("PLANNER_SEEDS", "20")) * 2))
def test_random_tokens(seed):
    rng = random.Random(seed)
    for _ in range(8):
        columns = token_columns(rng, 9, rng.choice([None, None, 5]))
        if rng.random() < 0.3:
            columns[rng.choice(["label", "extra", "attention_mask"])] = random_column(rng, 9)
        data, make = random_dataset(rng, columns), random_collator(rng)
        if rng.random() < 0.15:
            with contextlib.suppress(TypeError):  # The library cannot make every kind of sample.
                data = [data[row] for row in range(len(data))]
        assert_unchanged(lambda data=data, make=make: DataLoader(data, 4, True, collate_fn=make()))


def tokens(length=None, rows=14):
    rng = random.Random(1)
    ids = [[rng.randrange(WORDS) for _ in range(length or rng.randint(2, 9))] for _ in range(rows)]
    masks = [[1] * len(row) for row in ids]
    return datasets.Dataset.from_dict({"input_ids": ids, "attention_mask": masks, "labels": ids})


class Shifting:
    def prepare_decoder_input_ids_from_labels(self, labels):
        return labels.roll(1, 1) + torch.randint(2, ())


class Unchanged(transformers.DataCollatorForSeq2Seq):
    """It overrides nothing."""


COLLATORS = {
    "default_collate": lambda: default_collate,
    "default_data_collator": lambda: transformers.default_data_collator,
    "DefaultDataCollator": transformers.DefaultDataCollator,
    "DataCollatorWithPadding": lambda: transformers.DataCollatorWithPadding(TOKENIZERS[0]),
    "DataCollatorForTokenClassification": lambda: huggingface.DataCollatorForTokenClassification(
        TOKENIZERS[0]
    ),
    "Unchanged": lambda: Unchanged(TOKENIZERS[0], Shifting()),
    "DataCollatorForLanguageModeling": lambda: LANGUAGE(TOKENIZERS[0]),
    "DataCollatorWithFlattening": transformers.DataCollatorWithFlattening,
}


def calls_made(loader):
    """The names of the Python functions that run in an epoch."""
    names = set()
    sys.setprofile(lambda frame, event, _: names.add(frame.f_code.co_name))
    try:
        list(loader)
    finally:
        sys.setprofile(None)
    return names


@pytest.mark.parametrize("name", COLLATORS)
@pytest.mark.parametrize("kind", [None, "torch", "numpy"])
def test_the_usual_loaders_make_no_sample(name, kind):
    data = tokens(5).shuffle(seed=0).with_format("torch" if name == "default_collate" and not kind else kind)

    def make():
        return DataLoader(data, 4, True, collate_fn=COLLATORS[name]())

    assert len(assert_unchanged(make, epochs=2)) == 8
    assert tde.explain(make())[:2] == (["Dataset", name], {})
    slow = {"_getitem", "_pad", "torch_default_data_collator", "get_special_tokens_mask", "_read"}
    assert calls_made(make()) & slow
    with installed():
        list(make())  # The probes.
        assert not calls_made(make()) & slow


@pytest.mark.parametrize("name", ["default_data_collator", "Unchanged", "DataCollatorForLanguageModeling"])
@pytest.mark.parametrize("persistent", [False, True])
def test_in_workers(name, persistent):
    def make():
        options = {"num_workers": 2, "persistent_workers": persistent, "multiprocessing_context": "fork"}
        return DataLoader(tokens(5), 4, True, collate_fn=COLLATORS[name](), **options)

    assert len(assert_unchanged(make, epochs=2)) == 8
    with installed():
        assert not any(batch["input_ids"].is_shared() for batch in make())


def doubled(batch):
    return {key: [row * 2 for row in rows] for key, rows in batch.items()}


@table(
    {
        "a transform": lambda loader: loader.dataset.set_transform(doubled),
        "the columns": lambda loader: loader.dataset.set_format("torch", ["attention_mask"]),
        "the order": lambda loader: setattr(loader.dataset, "_indices", tokens().shuffle(seed=1)._indices),
        "a probability": lambda loader: setattr(loader.collate_fn, "mlm_probability", 1.0),
        "the side": lambda loader: setattr(loader.collate_fn.tokenizer, "padding_side", "left"),
        "a special token": lambda loader: setattr(loader.collate_fn.tokenizer, "cls_token", "word7"),
        "a method": lambda loader: setattr(
            loader.collate_fn, "torch_mask_tokens", lambda ids, **_: (ids, ids)
        ),
    },
    "change",
)
def test_a_change_between_batches_shows(change):
    def make():
        data = tokens().remove_columns("labels")
        return DataLoader(data, 4, True, collate_fn=LANGUAGE(tokenizer(**SPECIAL), mlm_probability=0.9))

    assert assert_unchanged(make, change, epochs=2) != history(make, epochs=2)


def reversing(function):
    return lambda *arguments, **options: function(arguments[0], arguments[1][::-1], *arguments[2:], **options)


@table(
    {
        "Dataset": (datasets.Dataset, "__getitems__"),
        "the tokenizer": (transformers.PreTrainedTokenizerBase, "pad"),
        "the collator": (transformers.DataCollatorForSeq2Seq, "__call__"),
        "a function": (data_collator, "pad_without_fast_tokenizer_warning"),
    },
    ("owner", "name"),
)
def test_what_a_program_has_patched_is_respected(owner, name, monkeypatch):
    def make():
        return DataLoader(tokens(), 4, collate_fn=transformers.DataCollatorForSeq2Seq(TOKENIZERS[0]))

    unpatched = assert_unchanged(make)
    monkeypatch.setattr(owner, name, reversing(getattr(owner, name)))
    assert assert_unchanged(make) != unpatched
    assert tde.explain(make()).left


def test_a_step_that_fails_its_probe_is_left_to_the_library(monkeypatch):
    def make():
        return DataLoader(tokens(), 4, collate_fn=transformers.DataCollatorForSeq2Seq(TOKENIZERS[0]))

    base = transformers.DataCollatorForSeq2Seq
    monkeypatch.setitem(recognising.verdicts, base, None)
    monkeypatch.setattr(_padding, "_padded_labels", lambda *_: torch.zeros(1))
    assert_unchanged(make)
    assert "probe" in tde.explain(make()).left[base.__name__]
    monkeypatch.setattr(hub_steps._Opened, "_samples", lambda self, rows, by_row: [{}] * len(rows))
    assert_unchanged(make)


class Stream(IterableDataset):
    def __iter__(self):
        return iter(tokens().to_list())


@table(
    {
        "a list, as Trainer has it": lambda: DataLoader(
            tokens().to_list(), 4, collate_fn=RemoveColumnsCollator(LANGUAGE(TOKENIZERS[0]), ["input_ids"])
        ),
        "a stream": lambda: DataLoader(Stream(), 4, collate_fn=COLLATORS["Unchanged"]()),
        "a transform": lambda: DataLoader(
            tokens().with_transform(doubled), 4, collate_fn=COLLATORS["Unchanged"]()
        ),
    },
    "make",
)
def test_the_collator_is_ours_after_samples_that_are_not(make):
    assert len(assert_unchanged(make)) == 4
    assert len(tde.explain(make()).taken) == len(tde.explain(make()).left) == 1
    with installed():
        assert "_pad" not in calls_made(make())


@table(
    {
        "a transform": (lambda: tokens().with_transform(dict), "transform.*map"),
        "a table": (lambda: tokens().with_format("pandas"), "format is 'pandas'"),
        "nulls": (lambda: datasets.Dataset.from_dict({"x": [1, None]}).with_format("torch"), "'x'.*nulls"),
        "an image": (
            lambda: datasets.Dataset.from_dict({"x": [None]}, datasets.Features({"x": datasets.Image()})),
            "decodes its column 'x'",
        ),
    },
    ("make", "words"),
)
def test_explain_says_why_a_dataset_is_left(make, words):
    assert re.search(words, tde.explain(DataLoader(make(), 2)).left["Dataset"])


@pytest.mark.parametrize("rows", [[0, 14], [-1, 0], [0.5], [], [True]], ids=str)
def test_odd_indices(rows):
    assert_unchanged(lambda: DataLoader(tokens(5).with_format("torch"), batch_sampler=[[0, 1], rows]))


def test_a_file_that_is_touched_is_still_read(tmp_path):
    tokens(5).save_to_disk(tmp_path)
    (file,) = tmp_path.glob("*.arrow")

    def touch(_):
        os.utime(file, ns=(0, file.stat().st_mtime_ns + 10**9))

    found = assert_unchanged(
        lambda: DataLoader(datasets.load_from_disk(tmp_path).with_format("torch"), 4), touch
    )
    assert len(found) == 4


def test_a_large_dataset_is_not_opened_for_one_batch():
    whole = pa.Table.from_batches(pa.table({"x": np.arange(1000)}).to_batches(10))
    loader = DataLoader(datasets.Dataset(whole), 4)
    with installed():
        assert "open_table" not in calls_made(itertools.islice(loader, 2))
        assert "open_table" in calls_made(loader)


def test_nothing_is_kept_of_a_dataset_that_is_gone():
    with installed():
        list(DataLoader(tokens(5).with_format("torch"), 4))
        gc.collect()
        assert hub_steps.opened == {}


CHECKED = """
import sys, torch, transformers
sys.path.append({folder!r})
from test_planned_loaders import LANGUAGE, TOKENIZERS, DataLoader, tokens
torch.manual_seed(0)
own = lambda rows: dict(labels=torch.rand(1))
for collate in (LANGUAGE(TOKENIZERS[0]), LANGUAGE(TOKENIZERS[0], seed=1), own):
    data = tokens().remove_columns("labels")
    print([batch["labels"].sum().item() for batch in DataLoader(data, 4, True, collate_fn=collate)])
"""


def test_check_compares_each_loader_and_leaves_its_draws_alone(tmp_path):
    script = CHECKED.format(folder=os.path.dirname(__file__))
    (tmp_path / "job.py").write_text(script)
    done = isolated.python("-m", "torch_dlpack_ext", "--check", tmp_path / "job.py")
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed):
        exec(script, {})
    assert (done.returncode, done.stdout) == (0, printed.getvalue()), done.stderr
    assert re.search(r" 8  DataLoader of a Dataset with DataCollatorForLanguageModeling", done.stderr)
    assert "Left as it is: <lambda>: it is not a collator that we know" in done.stderr


def test_a_patch_to_the_formatter_shows_in_the_next_batch(monkeypatch):
    from datasets.formatting.torch_formatter import TorchFormatter

    stock = TorchFormatter._tensorize

    def make():
        monkeypatch.setattr(TorchFormatter, "_tensorize", stock)
        return DataLoader(datasets.Dataset.from_dict({"x": [[0.5, 1.0]] * 16}).with_format("torch"), 4)

    def patch(loader):
        monkeypatch.setattr(TorchFormatter, "_tensorize", lambda *given: stock(*given).double())

    assert_unchanged(make, patch)


def test_a_probe_runs_none_of_the_users_code(monkeypatch):
    class Varying(transformers.DataCollatorForLanguageModeling):
        mlm_probability = property(lambda self: random.uniform(0.1, 0.9), lambda self, value: None)

    class Drawing(transformers.PreTrainedTokenizerFast):
        def get_special_tokens_mask(self, ids, **options):
            return [int(random.random() < 0.5) for _ in ids]

    data = datasets.Dataset.from_dict({"input_ids": [[5, 6, 7], [8, 9]] * 6})
    base = transformers.DataCollatorForLanguageModeling
    for collator in (Varying(tokenizer(mask_token="word2")), base(tokenizer(Drawing, mask_token="word2"))):
        monkeypatch.setitem(recognising.verdicts, base, None)
        assert_unchanged(lambda collator=collator: DataLoader(data, 4, collate_fn=collator))
        assert recognising.verdicts[base] is None


@pytest.mark.parametrize(
    "batches",
    [
        [(0, 1), (3, 2)],
        np.arange(4, dtype="i4").reshape(2, 2),
        torch.arange(4).view(2, 2),
        [list(torch.arange(3))],
    ],
)
def test_other_holders_of_rows(batches):
    data = datasets.Dataset.from_dict({"x": [0.5, 1.5, 2.5, 3.5]})
    for each in (data, torch.utils.data.TensorDataset(torch.arange(4))):
        assert len(assert_unchanged(lambda each=each: DataLoader(each, batch_sampler=batches))) == len(
            batches
        )
