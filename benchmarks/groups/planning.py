"""One epoch of an unchanged loader under `install()`, against the same loader without it.

The text rows use the loader that `Trainer` builds, with batches of 64 rows of 16 to 512 tokens, or of 512
where the length is fixed. Whisper's row has a collator of the user's own, and its peer has no format.
"""

import gc
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from case import Probe, Row
from torch.utils.data import ConcatDataset, DataLoader, Dataset, TensorDataset, random_split

import torch_dlpack_ext as tde
from groups.wrapping import compare, hub, ragged, spectrograms

ROWS, WORDS = 1024, 30_000


def race(work: str, loader: Any, target: float, peer: Any = None) -> Row:
    def epoch(batches: Any) -> None:
        gc.enable()
        deque(batches, maxlen=0)

    def ours() -> None:
        tde.install()
        try:
            epoch(loader)
        finally:
            tde.uninstall()

    return compare(work, "the loader alone", ours, partial(epoch, loader if peer is None else peer), target)


def tokens(lengths: Any, dtype: Any = np.int32, below: int = WORDS) -> Any:
    return ragged(lengths, np.random.default_rng(0).integers(below, size=sum(lengths), dtype=dtype))


def under_trainer(collator: str, labels: str, target: float, options: Any, work: str) -> Row:
    import transformers
    from tokenizers import Tokenizer, models

    words = models.WordLevel({"[PAD]": 0, "[MASK]": 1, "[SEP]": 2} | {f"word{n}": n for n in range(3, WORDS)})
    names = {"pad_token": "[PAD]", "mask_token": "[MASK]", "sep_token": "[SEP]"}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words), **names)
    is_fixed = collator == "default_data_collator"
    lengths = np.full(ROWS, 512) if is_fixed else np.random.default_rng(0).integers(16, 513, ROWS)
    others: dict[str, Callable[[], dict[str, Any]]] = {
        "a class": lambda: {"label": np.arange(ROWS) % 2},
        "each token": lambda: {"labels": tokens(lengths, np.int64)},
        "a summary": lambda: {"labels": tokens(lengths // 4, np.int64)},
        "none": dict,
    }
    data = hub(input_ids=tokens(lengths), attention_mask=tokens(lengths, np.int8, 2), **others[labels]())
    collate = getattr(transformers, collator)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    with tempfile.TemporaryDirectory() as folder:
        trainer = transformers.Trainer(
            transformers.BertForMaskedLM(transformers.BertConfig(**sizes)),
            transformers.TrainingArguments(folder, per_device_train_batch_size=64, use_cpu=True),
            collate if is_fixed else collate(tokenizer, **options),
            data,
        )
        return race(work, trainer.get_train_dataloader(), target)


def whisper(work: str) -> Row:
    import transformers

    collate, data = partial(transformers.WhisperFeatureExtractor().pad, return_tensors="pt"), spectrograms()
    ours, theirs = (
        DataLoader(each, 8, True, collate_fn=collate) for each in (data.with_format("torch"), data)
    )
    return race(work, ours, 40, theirs)


def tables(work: str) -> Row:
    parts = [TensorDataset(torch.rand(16_384, 32), torch.zeros(16_384).long()) for _ in range(4)]
    return race(work, DataLoader(random_split(ConcatDataset(parts), [0.8, 0.2])[0], 4096, True), 50)


class Own(Dataset[Any]):
    def __len__(self) -> int:
        return 65_536

    def __getitem__(self, index: int) -> Any:
        return {"row": index, "name": f"row {index}"}


def unknown(work: str) -> Row:
    return race(work, DataLoader(Own(), 64, True, collate_fn=list), 1)


def first_epoch(recipe: str, work: str) -> Row:
    from jobs import vision

    def epoch(image_cache: str | None) -> None:
        tde.install(image_cache=image_cache)
        deque(loader, maxlen=0)
        tde.uninstall()

    with tempfile.TemporaryDirectory() as folder:
        loader = vision.usual(vision.make_folder(Path(folder), 128, recipe))
        return compare(work, "no cache", partial(epoch, "1G"), partial(epoch, None), 0.95)


def benchmarks() -> Iterator[Probe]:
    for work, collator, labels, target, options in (
        ("Padded classification", "DataCollatorWithPadding", "a class", 25, {}),
        ("Tagging", "DataCollatorForTokenClassification", "each token", 25, {}),
        ("Summarising", "DataCollatorForSeq2Seq", "a summary", 25, {}),
        ("Fixed-length classification", "default_data_collator", "a class", 40, {}),
        ("Causal language modelling, in blocks", "default_data_collator", "each token", 40, {}),
        ("Causal language modelling, padded", "DataCollatorForLanguageModeling", "none", 25, {"mlm": False}),
        ("Masked language modelling", "DataCollatorForLanguageModeling", "none", 13, {}),
    ):
        yield Probe(work, partial(under_trainer, collator, labels, target, options))
    yield Probe("Whisper's features, after `with_format('torch')` alone", whisper)
    yield Probe("`TensorDataset`s under `random_split` and `ConcatDataset`, in batches of 4,096", tables)
    yield Probe("A loader of which nothing is recognised", unknown)
    for recipe in ("resize and centre crop", "random resized crop"):
        yield Probe(
            f"Filling and freeing the image cache: {recipe}", partial(first_epoch, recipe), large=True
        )
