"""A tokenized Hugging Face dataset to shuffled, padded batches of 64, in the main process.

`by_hand` goes around the dataset's own indexing: it holds an ndarray for each row, made once before the first
epoch, and works out the attention mask from the lengths.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import transformers
from datasets import Dataset, disable_progress_bars
from tokenizers import Tokenizer, models
from torch.utils.data import DataLoader

import torch_dlpack_ext as tde
from torch_dlpack_ext import huggingface

BATCH = 64
VOCABULARY = 30_000


def make_dataset(folder: Path, samples: int) -> Any:
    """Rows of 16 to 512 tokens, with the columns and types that `dataset.map(tokenizer)` leaves."""
    rng = np.random.default_rng(0)
    offsets = np.append(0, rng.integers(16, 513, samples).cumsum()).astype(np.int32)
    columns = {
        "input_ids": pa.ListArray.from_arrays(offsets, rng.integers(1, VOCABULARY, offsets[-1], np.int32)),
        "attention_mask": pa.ListArray.from_arrays(offsets, np.ones(offsets[-1], np.int8)),
        "labels": rng.integers(2, size=samples),
    }
    disable_progress_bars()
    Dataset(pa.table(columns)).save_to_disk(folder)
    return Dataset.load_from_disk(folder)


def make_tokenizer() -> Any:
    words = models.WordLevel({"[PAD]": 0} | {f"word{n}": n for n in range(1, VOCABULARY)})
    return transformers.PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words), pad_token="[PAD]")


def usual(dataset: Any) -> DataLoader[Any]:
    collator = transformers.DataCollatorWithPadding(make_tokenizer())
    return DataLoader(dataset, BATCH, shuffle=True, collate_fn=collator)


def by_hand(dataset: Any) -> DataLoader[Any]:
    table = dataset.with_format("arrow")[:]
    rows, labels = table["input_ids"].to_numpy(), table["labels"].to_numpy()
    lengths = np.array([len(row) for row in rows], np.int16)

    def collate(indices: list[int]) -> dict[str, torch.Tensor]:
        chosen = np.array(indices)
        ends = lengths[chosen, None]
        mask = np.arange(ends.max(), dtype=np.int16) < ends
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate(rows[chosen].tolist(), dtype=np.int64)
        batch = {"input_ids": ids, "attention_mask": mask.astype(np.int64), "labels": labels[chosen]}
        return {key: torch.from_numpy(array) for key, array in batch.items()}

    numbers: Any = range(len(dataset))
    return DataLoader(numbers, BATCH, shuffle=True, collate_fn=collate)


def one_changed_import(dataset: Any) -> DataLoader[Any]:
    collator = huggingface.DataCollatorWithPadding(make_tokenizer())
    return DataLoader(dataset, BATCH, shuffle=True, collate_fn=collator)


def ours(dataset: Any) -> DataLoader[Any]:
    return one_changed_import(tde.Dataset(dataset))


def general_collator(dataset: Any) -> DataLoader[Any]:
    collator = tde.Collator({"input_ids": tde.pad, "attention_mask": tde.pad})
    return DataLoader(tde.Dataset(dataset), BATCH, shuffle=True, collate_fn=collator)
