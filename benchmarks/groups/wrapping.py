"""A `Dataset` against its source without the wrapping. A row that names a loader's job is one epoch of it."""

import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from case import Probe, Row
from race import verdict
from timing import Effort, median_seconds
from torch.utils.data import ConcatDataset, DataLoader, TensorDataset, default_collate

import torch_dlpack_ext as tde

EFFORT = Effort(seconds=1.5, least_rounds=3, most_rounds=15)


def compare(
    work: str, peer: str, ours: Callable[[], object], theirs: Callable[[], object], target: float
) -> Row:
    mine, other = median_seconds(["ours()", "theirs()"], {"ours": ours, "theirs": theirs}, EFFORT)
    return Row(work, peer, mine, other, other / mine, f"{target:g}x", verdict(other / mine, target))


def epoch(source: Any, size: int, collate: Any) -> Callable[[], object]:
    loader = DataLoader(source, size, shuffle=True, collate_fn=collate)
    return lambda: deque(loader, maxlen=0)


def hub(**columns: Any) -> Any:
    import datasets

    return datasets.Dataset(pa.table(columns))


def ragged(lengths: Any, values: Any) -> Any:
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)).astype(np.int32), values)


def spectrograms() -> Any:
    """Whisper's features: 80 bins for each of 3,000 frames."""
    frames = ragged([3000] * 80 * 16, np.random.default_rng(0).random(3000 * 80 * 16, np.float32))
    return hub(input_features=ragged([80] * 16, frames))


def waveforms() -> Any:
    """wav2vec2's input: 2 to 10 seconds at 16 kHz."""
    lengths = np.random.default_rng(0).integers(32_000, 160_000, 32)
    return hub(input_values=ragged(lengths, np.random.default_rng(0).random(lengths.sum(), np.float32)))


def speech(make: Callable[[], Any], extractor: str, work: str) -> Row:
    """A collator of the user's own, as in the usual recipes."""
    import transformers

    collate = partial(getattr(transformers, extractor)().pad, return_tensors="pt")
    source = make()
    ours = epoch(tde.Dataset(source.with_format("torch")), 8, lambda batch: collate(list(batch)))
    return compare(work, "the dataset, with no format", ours, epoch(source, 8, collate), 20)


def audio_through_our_collator(work: str) -> Row:
    import transformers

    from torch_dlpack_ext import huggingface

    source, extractor = waveforms().with_format("torch"), transformers.Wav2Vec2FeatureExtractor()
    ours = epoch(tde.Dataset(source), 8, huggingface.DataCollatorWithPadding(extractor))
    theirs = epoch(source, 8, transformers.DataCollatorWithPadding(extractor))
    return compare(work, "transformers' own, unwrapped", ours, theirs, 1)


def tokens() -> Any:
    ids = np.random.default_rng(0).integers(30_000, size=1024 * 128, dtype=np.int32)
    lengths = [128] * 1024
    return hub(
        input_ids=ragged(lengths, ids),
        attention_mask=ragged(lengths, np.ones_like(ids, np.int8)),
        label=ids[:1024] % 2,
    )


def same_collator(kind: str | None, work: str) -> Row:
    from transformers import default_data_collator

    source = tokens().with_format(kind)
    ours, theirs = (epoch(each, 64, default_data_collator) for each in (tde.Dataset(source), source))
    return compare(work, "the dataset", ours, theirs, 1)


def column(work: str) -> Row:
    ids = tokens()["input_ids"]
    return compare(work, "torch.tensor(column[:])", lambda: tde.stack(ids), lambda: torch.tensor(ids[:]), 10)


def concatenated(work: str) -> Row:
    source: Any = ConcatDataset([TensorDataset(torch.rand(8192, 32), torch.zeros(8192)) for _ in range(4)])
    ours = epoch(tde.Dataset(source), 4096, tde.Collator())
    return compare(work, "the dataset, with default_collate", ours, epoch(source, 4096, default_collate), 10)


def hdf5(options: dict[str, Any], work: str) -> Row:
    import h5py

    with tempfile.TemporaryDirectory() as folder, h5py.File(Path(folder, "file.h5"), "w") as file:
        stored = file.create_dataset(
            "x", data=np.random.default_rng(0).random((20_000, 256), np.float32), **options
        )
        data, rows = tde.Dataset(stored), np.random.default_rng(0).integers(len(stored), size=256).tolist()
        return compare(
            work,
            "a loop over the rows",
            lambda: tde.stack(data[rows]),
            lambda: torch.from_numpy(np.stack([stored[row] for row in rows])),
            1,
        )


def benchmarks() -> Iterator[Probe]:
    yield Probe(
        "Whisper's features, in the torch format", partial(speech, spectrograms, "WhisperFeatureExtractor")
    )
    yield Probe(
        "wav2vec2's waveforms, in the torch format", partial(speech, waveforms, "Wav2Vec2FeatureExtractor")
    )
    yield Probe("The same through our `DataCollatorWithPadding`", audio_through_our_collator)
    yield Probe("Tokens through `default_data_collator`", partial(same_collator, None))
    yield Probe("The same, in the torch format", partial(same_collator, "torch"))
    yield Probe("`stack` of a Hugging Face column", column)
    yield Probe("A `ConcatDataset` of four `TensorDataset`s, through a `Collator`", concatenated)
    yield Probe("256 random rows of HDF5, in chunks of 8 rows", partial(hdf5, {"chunks": (8, 256)}))
    yield Probe("The same, in h5py's own choice of chunks", partial(hdf5, {"chunks": True}))
    yield Probe(
        "The same, compressed in chunks of 64 rows",
        partial(hdf5, {"chunks": (64, 256), "compression": "lzf"}),
    )
