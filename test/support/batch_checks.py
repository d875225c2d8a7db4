"""What the tests of every batch call use: tables of cases, special rows, and watchers."""

import contextlib
import gc
import hashlib
import sys

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import torch_dlpack_ext as tde


def table(cases, names):
    return pytest.mark.parametrize(names, cases.values(), ids=cases)


def followed(value, dtype=None):
    """A tensor that requires grad, which sends its batch through ATen."""
    return torch.tensor(value, dtype=dtype, requires_grad=True)


def masked(values, mask):
    return np.ma.array(values, mask=mask)


def assert_no_reference_leaks(calls, watched):
    def counts_after(rounds):
        for call in calls * rounds:
            with contextlib.suppress(ValueError, TypeError, OverflowError, KeyError):
                call()
        gc.collect(0)
        return [sys.getrefcount(each) for each in watched]

    gc.disable()  # So that what the calls leave in cycles is still young.
    try:
        assert counts_after(2) == counts_after(20)
    finally:
        gc.enable()


class Log(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.seen.append(func)
        return func(*args, **(kwargs or {}))


def by_torch(samples, mean):
    return ((torch.stack(samples) * 2 - mean) / 4).permute(0, 2, 1)


def by_stack(samples, mean, **options):
    return tde.stack(samples, permute=(1, 0), scale=2, mean=mean, std=4, **options)


def described(tree, values=True):
    """A batch in a form that compares equal only if classes, shapes, dtypes and values all do."""
    if isinstance(tree, torch.Tensor) and values and tree.numel() > 10_000:  # A list of them would be slow.
        stored = tree.detach().flatten().contiguous().view(torch.uint8).numpy()
        return type(tree), tree.dtype, tuple(tree.shape), hashlib.sha256(stored).hexdigest()
    if isinstance(tree, torch.Tensor):
        return type(tree), tree.dtype, tuple(tree.shape), tree.tolist() if values else None
    if isinstance(tree, dict):
        return type(tree), {key: described(item, values) for key, item in tree.items()}
    if isinstance(tree, (list, tuple)):
        items = [described(item, values) for item in tree]
        return type(tree), items if values or "Tensor" in repr(items) else "objects"
    return tree if values else None
