"""A Parquet file of clicks to model inputs, 4,096 rows at a time. Reading the file is part of the job.

It has 8 float64 columns with nulls, 4 of strings with 50 categories each, a ragged list of ids, a timestamp
and a label.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from torch.nn.utils.rnn import pad_sequence

import torch_dlpack_ext as tde

BATCH = 4096
NUMBERS = [f"number{n}" for n in range(8)]
CATEGORIES = {f"kind{n}": [f"kind{n}_{value}" for value in range(50)] for n in range(4)}


def make_file(folder: Path, samples: int) -> Path:
    rng = np.random.default_rng(0)
    columns = {key: pa.array(rng.random(samples).round(2), mask=rng.random(samples) < 0.1) for key in NUMBERS}
    for key, values in CATEGORIES.items():
        columns[key] = pa.array(values).take(rng.integers(len(values), size=samples))
    offsets = np.append(0, rng.integers(1, 33, samples).cumsum())
    columns["history"] = pa.ListArray.from_arrays(offsets, rng.integers(1, 10_000, offsets[-1]))
    columns["time"] = pa.array(rng.integers(10**15, size=samples), pa.timestamp("us"))
    columns["clicked"] = pa.array(rng.random(samples) < 0.2)
    path = folder / "clicks.parquet"
    pq.write_table(pa.table(columns), path)
    return path


def usual(path: Path) -> Iterator[dict[str, torch.Tensor]]:
    frame = pd.read_parquet(path)
    for start in range(0, len(frame), BATCH):
        rows = frame.iloc[start : start + BATCH]
        batch = {key: torch.tensor(rows[key].fillna(0).to_numpy(), dtype=torch.float32) for key in NUMBERS}
        for key, values in CATEGORIES.items():
            batch[key] = torch.tensor(pd.Categorical(rows[key], values).codes, dtype=torch.int64)
        batch["history"] = pad_sequence([torch.tensor(row) for row in rows["history"]], batch_first=True)
        batch["time"] = torch.tensor(rows["time"].astype("int64").to_numpy())
        batch["clicked"] = torch.tensor(rows["clicked"].to_numpy())
        yield batch


def record_batches(path: Path) -> Any:
    return pq.ParquetFile(path, read_dictionary=list(CATEGORIES)).iter_batches(BATCH)


def by_hand(path: Path) -> Iterator[dict[str, torch.Tensor]]:
    listed = {key: pa.array(values) for key, values in CATEGORIES.items()}
    for rows in record_batches(path):
        batch = {key: rows[key].fill_null(0).to_numpy().astype(np.float32) for key in NUMBERS}
        for key, values in listed.items():
            positions = pc.index_in(rows[key].dictionary, values).to_numpy().astype(np.int64)
            batch[key] = positions.take(rows[key].indices.to_numpy())
        lengths = np.diff(rows["history"].offsets.to_numpy())
        mask = np.arange(lengths.max(), dtype=lengths.dtype) < lengths[:, None]
        batch["history"] = np.zeros(mask.shape, np.int64)
        batch["history"][mask] = rows["history"].flatten().to_numpy()
        batch["time"] = rows["time"].to_numpy().astype(np.int64)
        batch["clicked"] = rows["clicked"].to_numpy(zero_copy_only=False)
        yield {key: torch.from_numpy(array) for key, array in batch.items()}


def ours(path: Path) -> Iterator[dict[str, torch.Tensor]]:
    fields = {"history": tde.pad}
    for rows in record_batches(path):
        yield tde.as_tensors(rows, fields, float_dtype=torch.float32, nulls=0, categories=CATEGORIES)
