"""Sends a worker's batches through torch's own queue as references to shared memory.

multiprocessing pickles what a worker sends, and lets a function be registered for each class. Ours stands in
front of torch's for tensors, in the worker only, and passes on every tensor that a Collator did not place.
"""

import functools
import multiprocessing
import os
import weakref
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

from .. import _C


@functools.cache
def send_by_reference() -> None:
    """Call it in a worker, before a batch is sent."""
    reduce_otherwise = ForkingPickler._extra_reducers[torch.Tensor]  # type: ignore[attr-defined]

    def reduce(tensor: torch.Tensor) -> Any:
        reference = _C._make_reference(tensor)
        return reduce_otherwise(tensor) if reference is None else (receive, (reference,))

    ForkingPickler.register(torch.Tensor, reduce)


def receive(reference: bytes) -> torch.Tensor:
    return _C._follow_reference(reference, _keep_mapped)


def _keep_mapped(pid: int) -> bool:
    """A child's segments stay mapped for as long as its Process exists, which its loader's iterator holds."""
    for child in multiprocessing.active_children():
        if child.pid == pid:
            weakref.finalize(child, _C._forget_segments_of, pid)
            return True
    return False


os.register_at_fork(after_in_child=_C._forget_all_segments)
