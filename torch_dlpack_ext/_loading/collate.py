"""A Python function, so that spawned DataLoader workers can unpickle it by name."""

from collections.abc import Sequence
from typing import Any

from .. import _C


def collate(batch: Sequence[Any]) -> Any:
    """A drop-in for `torch.utils.data.default_collate` that stacks every kind of array.

    In a DataLoader worker it stacks straight into shared memory. A mismatch names the key and the sample.
    """
    return _C._collate(batch)
