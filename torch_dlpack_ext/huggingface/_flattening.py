"""The batch of the collator that joins samples with no padding."""

from typing import Any

import numpy as np
import torch

from .. import _C
from ._features import Columns, require


def _one_row(values: torch.Tensor) -> Any:
    """A copy, which NumPy refuses with a TypeError for anything but integers on the host."""
    require(values.ndim == 1)
    return values.numpy().astype(np.int64, casting="safe")[None]


def flatten(collator: Any, columns: Columns, separator: int) -> dict[str, Any]:
    values, offsets = _C.pack(columns["input_ids"])
    bounds = offsets.numpy()
    starts = bounds[:-1]
    lengths = bounds[1:] - starts
    require(0 < np.count_nonzero(lengths) == len(lengths))
    ids = _one_row(values)
    if "labels" in columns:
        values, their_offsets = _C.pack(columns["labels"])
        require(torch.equal(their_offsets, offsets))
        labels = _one_row(values)
    else:
        labels = ids.copy()
    labels.put(starts, separator)

    batch: dict[str, Any] = {"input_ids": torch.from_numpy(ids), "labels": torch.from_numpy(labels)}
    # Older versions of transformers lack the arguments that have a default here.
    if collator.return_position_ids:
        batch["position_ids"] = _C._positions_in_rows(offsets, getattr(collator, "position_ids_start", 0))
    if getattr(collator, "return_seq_idx", False):
        batch["seq_idx"] = torch.from_numpy(np.arange(len(lengths), dtype=np.int32).repeat(lengths)[None])
    if getattr(collator, "return_flash_attn_kwargs", False):
        batch |= {f"cu_seq_lens_{side}": _C.stack(offsets, dtype=torch.int32) for side in "qk"}
        batch["max_length_q"] = batch["max_length_k"] = int(lengths.max())
    return batch
