"""The batch of the collator that joins samples with no padding."""

from typing import Any

import numpy as np
import torch

from .. import _C
from ._features import Columns, on_samples, require, require_integers, require_rows

_INTEGERS = frozenset(
    {torch.bool, torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8, torch.uint16, torch.uint32}
)


def _one_row(values: torch.Tensor) -> Any:
    """A copy as int64, of integers on the host."""
    require(type(values) is torch.Tensor and values.ndim == 1 and values.is_cpu and values.dtype in _INTEGERS)
    return values.numpy().astype(np.int64).reshape(1, -1)


def flatten(collator: Any, columns: Columns, separator: int) -> dict[str, Any]:
    # Older versions of transformers lack the arguments that are given a default here.
    first_position = getattr(collator, "position_ids_start", 0)
    require_integers(separator, first_position)
    require("input_ids" in columns and abs(separator) < 2**63 and abs(first_position) < 2**31)
    require_rows(columns["input_ids"])
    require_rows(columns.get("labels"))
    values, offsets = on_samples(_C.pack, columns["input_ids"])
    ids = _one_row(values)
    bounds = offsets.numpy()
    starts = bounds[:-1]
    lengths = bounds[1:] - starts
    require(0 < np.count_nonzero(lengths) == len(lengths))
    if "labels" in columns:
        values, their_offsets = on_samples(_C.pack, columns["labels"])
        labels = _one_row(values)
        require(torch.equal(their_offsets, offsets))
    else:
        labels = ids.copy()
    labels.put(starts, separator)

    batch: dict[str, Any] = {"input_ids": torch.from_numpy(ids), "labels": torch.from_numpy(labels)}
    if collator.return_position_ids:
        batch["position_ids"] = _C._positions_in_rows(offsets, first_position)
    if getattr(collator, "return_seq_idx", False):
        batch["seq_idx"] = torch.from_numpy(np.arange(len(lengths), dtype=np.int32).repeat(lengths))[None]
    if getattr(collator, "return_flash_attn_kwargs", False):
        batch |= {f"cu_seq_lens_{side}": _C.stack(offsets, dtype=torch.int32) for side in "qk"}
        batch["max_length_q"] = batch["max_length_k"] = int(lengths.max())
    return batch
