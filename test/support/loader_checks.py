"""Compares a whole seeded run of a loader under install() with the stock one."""

import contextlib
import itertools
import random
from collections.abc import Mapping

import numpy as np
import torch

import torch_dlpack_ext as tde
from torch_dlpack_ext._reroute import install


def to_the_bit(value):
    """Equal only for the same classes, order of keys, dtypes, strides and bits."""
    if isinstance(value, torch.Tensor):
        dense = torch.empty(value.shape, dtype=value.dtype).copy_(value.detach()).flatten()
        layout = value.shape, value.stride() if value.numel() else None
        return (
            type(value),
            value.dtype,
            layout,
            value.requires_grad,
            dense.view(torch.uint8).numpy().data.hex(),
        )
    if isinstance(value, np.ndarray):
        return type(value), value.dtype, value.shape, to_the_bit(value.tolist())
    if isinstance(value, Mapping):
        return type(value), [(key, to_the_bit(each)) for key, each in value.items()]
    if isinstance(value, list | tuple):
        return type(value), list(map(to_the_bit, value))
    return type(value), repr(value)


def history(make, between=None, epochs=1):
    """Each batch with the next draw of every global generator, and then the error if there is one."""
    torch.manual_seed(0), np.random.seed(0), random.seed(0)
    loader, seen = make(), []
    try:
        for _ in range(epochs):
            for batch in loader:
                seen.append((to_the_bit(batch), torch.rand(1).item(), np.random.rand(), random.random()))
                if between is not None:
                    between(loader)
    except Exception as error:
        seen.append(type(error))
    return seen


@contextlib.contextmanager
def installed():
    tde.install()
    try:
        yield
    finally:
        tde.uninstall()


def assert_unchanged(make, between=None, epochs=1):
    expected = history(make, between, epochs)
    with installed():
        found = history(make, between, epochs)
    for at, (ours, theirs) in enumerate(itertools.zip_longest(found, expected)):
        if ours != theirs and type in (type(ours), type(theirs)):
            # The constructors take and refuse a few calls otherwise than torch, as docs/differences.md lists.
            with installed():
                for fetch in install._FETCHES:
                    fetch.restore()
                unplanned = history(make, between, epochs)
            assert found[at:] == unplanned[at:], f"{ours} under install(), and {theirs} without it"
            break
        assert ours == theirs, f"{ours} under install(), and {theirs} without it"
    return expected
