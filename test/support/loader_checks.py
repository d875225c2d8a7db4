"""Compares a whole seeded run of a loader under install() with the stock one."""

import contextlib
import itertools
import random
from collections.abc import Mapping

import numpy as np
import torch
from PIL import Image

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
    if isinstance(value, Image.Image):
        return type(value), value.mode, value.size, value.info, value.tobytes()
    if isinstance(value, Mapping):
        return type(value), [(key, to_the_bit(each)) for key, each in value.items()]
    if isinstance(value, list | tuple):
        return type(value), list(map(to_the_bit, value))
    return type(value), repr(value)


def history(make, between=None, epochs=1):
    """Each batch with the next draw of every global generator, and then any error with the next draw."""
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
        seen.append((torch.rand(1).item(),))
    return seen


@contextlib.contextmanager
def installed(**options):
    tde.install(**options)
    try:
        yield
    finally:
        tde.uninstall()


def assert_unchanged(make, between=None, epochs=1, **options):
    expected = history(make, between, epochs)
    with installed(**options):
        found = history(make, between, epochs)
    for at, (ours, theirs) in enumerate(itertools.zip_longest(found, expected)):
        if ours != theirs and type in (type(ours), type(theirs)):
            # The constructors take and refuse a few calls otherwise than torch, as docs/sources.md lists.
            with installed():
                for each in (*install._FETCHES, *install._COMPOSES):
                    each.restore()
                unplanned = history(make, between, epochs)
            assert found[at:] == unplanned[at:], f"{ours} under install(), and {theirs} without it"
            break
        assert ours == theirs, f"{ours} under install(), and {theirs} without it"
    return expected
