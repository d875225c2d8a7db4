"""One dataset of ragged rows, loaded as most programs would, and with this package."""

import socket
from functools import partial

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

import torch_dlpack_ext as tde

ROWS = 38  # Two ranks get a short last batch.
SAMPLES = [{"ids": [row + 1] * (1 + row % 7), "row": row} for row in range(ROWS)]


def collate(samples, length):
    ids = pad_sequence([torch.tensor(sample["ids"]) for sample in samples], batch_first=True)
    ids = torch.nn.functional.pad(ids, (0, length - ids.shape[1])) if length else ids
    return {"ids": ids, "row": torch.tensor([sample["row"] for sample in samples])}


def usual(kind=DataLoader, length=None, **options):
    return kind(SAMPLES, 4, collate_fn=partial(collate, length=length), **options)


def ours(kind=DataLoader, length=None, **options):
    collator = tde.Collator({"ids": partial(tde.pad, length=length)})
    return kind(tde.Dataset(SAMPLES), 4, collate_fn=collator, **options)


def plain(batch):
    assert {value.dtype for value in batch.values()} == {torch.int64}
    return {key: value.tolist() for key, value in batch.items()}


def torchrun():
    """Its options for two ranks on this machine."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        return ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={unused.getsockname()[1]}"]
