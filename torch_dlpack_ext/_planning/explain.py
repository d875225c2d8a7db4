"""`explain`, which says what `install()` does for a loader."""

from typing import Any, NamedTuple

import torch
from torch.utils.data import ConcatDataset, IterableDataset, StackDataset, Subset, default_convert

from .._dataset.view import View
from .._loading.collator import Collator
from . import plan, torch_steps
from .recognising import name_of, users_collator


class Explanation(NamedTuple):
    taken: list[str]
    """The names of the steps that are ours."""
    left: dict[str, str]
    """For each other step, the reason and, where there is one, the remedy."""

    def __repr__(self) -> str:
        lines = [f"Taken over: {', '.join(self.taken)}." if self.taken else "Nothing is taken over."]
        return "\n".join(
            [*lines, *(f"Left as it is: {name}: {reason}." for name, reason in self.left.items())]
        )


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
    _explain_dataset(dataset, first, collate_fn, found)
    if found.left:  # A batch is left whole to the libraries if any of its rows is.
        found.taken.clear()
    name = name_of(users_collator(collate_fn))
    step = plan.step_for(collate_fn, is_from_hub=plan.is_hub(first) and not found.left)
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


def _explain_dataset(dataset: Any, first: Any, collate_fn: Any, found: Explanation) -> None:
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
    elif isinstance(dataset, View):
        reason = None
    elif plan.is_hub(dataset) or torch_steps.holds_tensors(dataset):
        reason = "it is joined with a dataset of another kind"
    else:
        reason = "its own code makes its samples; if it only indexes arrays or tables, use a Dataset of those"
    if reason is not None:
        found.left[name_of(dataset)] = reason
        return
    found.taken.append(name_of(dataset))
    for part in parts:
        _explain_dataset(part, first, collate_fn, found)
