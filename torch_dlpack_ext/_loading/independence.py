"""Tells from what a loader is whether a thread can run it beside the training step, and not be noticed."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import data

from .. import _C
from .._adapters.kinds import is_instance
from .._dataset.dataset import Dataset
from .._dataset.forms import is_fixed
from .._vocabulary import Vocabulary
from .collator import Collator


def batches_ahead(loader: Any) -> float:
    """How many batches of a pass may be loaded before they are asked for, once the first has been."""
    if not gives_new_tensors(loader) or isinstance(loader.dataset, data.IterableDataset):
        return 0
    # Persistent workers go on with their generators in the next epoch. They also share one iterator between
    # passes, which others may reset or shut down while the thread still waits on it.
    if loader.persistent_workers:
        return 0
    outstanding: int = loader.num_workers and loader.num_workers * loader.prefetch_factor
    return _items_before_a_draw(loader._index_sampler) - outstanding


def gives_new_tensors(loader: Any) -> bool:
    """Whether its batches come from workers or from our own code, so that it never writes to one again."""
    return _iterates_as_torch(loader) and (loader.num_workers > 0 or _runs_only_our_code(loader))


def _iterates_as_torch(loader: Any) -> bool:
    return all(
        getattr(type(loader), name, None) is getattr(data.DataLoader, name) and name not in vars(loader)
        for name in ("__iter__", "_get_iterator")
    )


def _items_before_a_draw(sampler: Any) -> float:
    """How many it gives before it draws again from a generator that others see. 0 if that is unknown."""
    kind = type(sampler)
    if kind is data.BatchSampler:
        indices = _items_before_a_draw(sampler.sampler)
        return indices if indices == math.inf else indices // int(sampler.batch_size)
    if kind is data.RandomSampler and sampler.generator is not None:
        if sampler.replacement:
            return 0
        rows = len(sampler.data_source)
        return math.inf if sampler.num_samples < rows else rows
    if kind is data.SubsetRandomSampler:
        return math.inf if _are_plain(sampler.indices) else 0
    known = (data.SequentialSampler, data.RandomSampler, data.WeightedRandomSampler, data.DistributedSampler)
    return math.inf if kind in known else 0


def _are_plain(indices: object) -> bool:
    return type(indices) in (list, tuple, range, torch.Tensor) or is_instance(indices, "numpy", "ndarray")


def _runs_only_our_code(loader: Any) -> bool:
    dataset = loader.dataset
    while type(dataset) is data.Subset and _are_plain(dataset.indices):
        dataset = dataset.dataset
    return (
        all(
            getattr(type(dataset), name, None) is getattr(Dataset, name)
            for name in ("__getitem__", "__getitems__")
        )
        and is_fixed(dataset._source)
        and type(loader.collate_fn) is Collator
        and _has_only(_is_batch_call, loader.collate_fn._options["fields"])
        and _has_only(
            lambda each: type(each) in (Vocabulary, tuple), loader.collate_fn._options["categories"]
        )
    )


def _has_only(is_allowed: Callable[[Any], bool], option: Any) -> bool:
    return option is None or (type(option) is dict and all(map(is_allowed, option.values())))


def _is_batch_call(function: Any) -> bool:
    if type(function) is functools.partial:
        return function.keywords.get("out") is None and _is_batch_call(function.func)
    return any(function is call for call in (_C.stack, _C.pad, _C.pack))
