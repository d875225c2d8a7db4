"""`explain`, which says what `install()` does for a loader."""

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.utils.data import ConcatDataset, IterableDataset, StackDataset, Subset, default_convert

from .._dataset.view import View
from .._loading.collator import Collator
from . import image_cache, plan, torch_steps
from .recognising import name_of, users_collator


class Explanation(NamedTuple):
    taken: list[str]
    """The names of the steps that are ours."""
    left: dict[str, str]
    """For each other step, the reason and, where there is one, the remedy."""
    advice: str = ""
    """For files of images, what the cache would need."""

    def __repr__(self) -> str:
        lines = [f"Taken over: {', '.join(self.taken)}." if self.taken else "Nothing is taken over."]
        lines += (f"Left as it is: {name}: {reason}." for name, reason in self.left.items())
        return "\n".join(filter(None, [*lines, self.advice]))


def explain(loader: torch.utils.data.DataLoader[Any]) -> Explanation:
    """Say what `install()` would do for a DataLoader, whether or not it is in effect.

    The result prints as a few lines. Its `taken` has the names of the steps that are ours, and its `left` is
    a dict from each other step's name to the reason. No sample is read, and no random number is drawn.
    """
    if not all(hasattr(loader, name) for name in ("dataset", "collate_fn", "_auto_collation")):
        raise TypeError(f"expected a DataLoader, but found {type(loader).__name__}")
    return explained(loader.dataset, loader.collate_fn, loader._auto_collation)


def explained(dataset: Any, collate_fn: Any, makes_batches: bool) -> Explanation:
    if not makes_batches:
        steps = [dataset] if collate_fn is default_convert else [dataset, collate_fn]
        reason = "with batch_size=None the loader makes no batches; give it a batch_size or a batch_sampler"
        return Explanation([], dict.fromkeys(map(name_of, steps), reason))
    found = Explanation([], {})
    first = torch_steps.first_inside(dataset)
    leaves = list(_explain_dataset(dataset, first, collate_fn, found))
    if found.left:  # A batch is left whole to the libraries if any of its rows is.
        found.taken.clear()
    if "torchvision.transforms" in sys.modules:
        found = _with_transforms(leaves, found)
    name = name_of(users_collator(collate_fn))
    step = plan.step_for(collate_fn, is_from_hub=plan.is_hub(first) and not found.left and len(leaves) == 1)
    if (
        callable(step)
        or isinstance(collate_fn, Collator)
        or (step is None and torch_steps.is_default_collate(collate_fn))
    ):
        found.taken.append(name)
    else:
        found.left[name] = (
            step or "it is not a collator that we know, so it gets the samples that it always got"
        )
    return found._replace(taken=list(dict.fromkeys(found.taken)))


def _explain_dataset(dataset: Any, first: Any, collate_fn: Any, found: Explanation) -> Iterator[Any]:
    """Yields each dataset that it has not gone into."""
    parts: Any = ()
    if isinstance(dataset, Subset | ConcatDataset):
        reason = torch_steps.obstacle_in_wrapper(dataset)
        parts = [dataset.dataset] if isinstance(dataset, Subset) else dataset.datasets
    elif isinstance(dataset, IterableDataset):
        reason = "it is iterable, so its samples come one by one; a map-style dataset can be gathered"
    elif plan.is_hub(dataset) and plan.is_hub(first):
        reason = plan.hub_steps().obstacle_in(dataset)
    elif torch_steps.holds_tensors(first) and (
        torch_steps.holds_tensors(dataset) or isinstance(dataset, torch.Tensor)
    ):
        reason = torch_steps.obstacle_in_tensors(dataset) or plan.obstacle_to_gathering(collate_fn)
        if isinstance(dataset, StackDataset):
            parts = dataset.datasets.values() if isinstance(dataset.datasets, dict) else dataset.datasets
    elif plan.is_vision(dataset) and plan.is_vision(first):
        reason = _obstacle_in_images(dataset, collate_fn)
    elif isinstance(dataset, View):
        reason = None
    elif plan.is_hub(dataset) or plan.is_vision(dataset) or torch_steps.holds_tensors(dataset):
        reason = "it is inside a StackDataset, or is joined with a dataset of another kind"
    else:
        reason = "its own code makes its samples; if it only indexes arrays or tables, use a Dataset of those"
    if reason is None:
        found.taken.append(name_of(dataset))
    else:
        found.left[name_of(dataset)] = reason
    if reason is not None or not parts:
        yield dataset
    for part in () if reason else parts:
        yield from _explain_dataset(part, first, collate_fn, found)


def _obstacle_in_images(dataset: Any, collate_fn: Any) -> str | None:
    from .torchvision_steps import datasets, explaining

    if (reason := datasets.obstacle_in(dataset)) or datasets.is_folder(dataset):
        return reason
    if not torch_steps.is_default_collate(collate_fn):
        return "its collate_fn needs each sample"
    return torch_steps.obstacle_in_default_collate() or explaining.obstacle_to_whole_batches(dataset)


def _with_transforms(leaves: list[Any], found: Explanation) -> Explanation:
    """A Compose is fused even where its dataset is left."""
    from .torchvision_steps import datasets, explaining

    are_ours, needed = not found.left, 0
    for dataset in {id(each): each for each in leaves}.values():
        is_ours = are_ours and plan.is_vision(dataset)
        for transform in [dataset.transform] if is_ours else explaining.composes_in(dataset):
            for name, reason in explaining.steps_of(transform):
                if reason is None:
                    found.taken.append(name)
                else:
                    found.left.setdefault(name, reason)
        needed += explaining.bytes_to_cache(dataset) if is_ours and datasets.is_folder(dataset) else 0
    return found._replace(advice=image_cache.advice(needed))
