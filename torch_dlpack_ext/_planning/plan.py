"""The plan for one batch: which of its two steps are ours, the taking of the samples and the collating."""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import torch

from .._adapters.kinds import is_instance
from .._loading import workers
from . import torch_steps
from .recognising import (
    DISAGREES,
    PROBED_ROWS,
    Attempt,
    Forwarding,
    Side,
    Step,
    is_watched,
    ours_first,
    probe,
    verdicts,
)

_UNKNOWN = "_torch_dlpack_ext_knows_no_step"
"""Marks a fetcher that need not be looked at again. A loader makes a new one for each epoch."""
_COLLATORS = "transformers.data.data_collator"
_MODULES_OF_COLLATORS = (_COLLATORS, "transformers.trainer_utils")


@functools.cache
def hub_steps() -> Any:
    from . import hub_steps

    return hub_steps


@functools.cache
def _transformers_steps() -> Any:
    from . import transformers_steps

    return transformers_steps


@functools.cache
def vision_datasets() -> Any:
    from .torchvision_steps import datasets

    return datasets


@functools.cache
def _vision_runs() -> Any:
    from .torchvision_steps import runs

    return runs


def is_vision(dataset: object) -> bool:
    """Whether it is one of torchvision's that we know, or of a subclass."""
    is_theirs = is_instance(dataset, "torchvision.datasets.vision", "VisionDataset")
    return is_theirs and vision_datasets().base_of(type(dataset)) is not None


def is_hub(dataset: object) -> bool:
    return is_instance(dataset, "datasets.arrow_dataset", "Dataset")


def step_for(collator: Any, is_from_hub: bool) -> Step | str | None:
    """Our step for a collator, or why we have none. None if it is not one of those that we know."""
    step: Step | str | None = None
    if torch_steps.is_default_collate(collator):
        if is_from_hub:
            disagrees = DISAGREES if verdicts.get(collator) is False else None
            step = disagrees or torch_steps.obstacle_in_default_collate() or hub_steps().default_collated
    elif _COLLATORS in sys.modules:
        kinds = (collator,) if type(collator) is types.FunctionType else type(collator).__mro__
        if any(each.__module__ in _MODULES_OF_COLLATORS for each in kinds):
            step = _transformers_steps().step_for(collator, is_from_hub)
    return step


def obstacle_to_gathering(collator: Any) -> str | None:
    """For a dataset of tensors, whose samples are not worth making sooner, but only worth skipping."""
    if not torch_steps.is_default_collate(collator):
        return "its collate_fn needs each sample; leave that out, or use a Dataset and a Collator"
    return DISAGREES if verdicts.get(_gathered) is False else torch_steps.obstacle_in_default_collate()


def _gathered(dataset: Any, stock: Side, indices: Any) -> Any:
    def gather(rows: Any) -> Any:
        return torch_steps.gather(torch_steps.pieces_of(dataset, rows))

    if verdicts.get(_gathered) is None and type(indices) is list:
        verdicts[_gathered] = probe(
            lambda: gather(indices[:PROBED_ROWS]), lambda: stock(indices[:PROBED_ROWS])
        )
    return workers.for_this_process(gather, indices) if verdicts.get(_gathered) else None


def _of_images(fetcher: Any, stock: Side, attempt: Attempt, indices: Any) -> Any:
    vision, pieces = vision_datasets(), torch_steps.pieces_of(fetcher.dataset, indices)
    if not (sources := pieces and vision.sources_of(pieces)):
        return stock(indices)
    if (
        all(each.is_whole for each in sources)
        and torch_steps.is_default_collate(fetcher.collate_fn)
        and not torch_steps.obstacle_in_default_collate()
    ):
        whole = functools.partial(vision.whole, pieces)
        return attempt(fetcher, stock, lambda _: workers.for_this_process(whole, sources), indices)
    # A check cannot run unknown code twice, and so compares only what each Compose fuses.
    if attempt is ours_first and all(each.paths for each in sources):
        return fetcher.collate_fn(vision.samples(pieces, sources))
    return stock(indices)


def compose(stock: Callable[..., Any], attempt: Attempt, container: Any, *inputs: Any) -> Any:
    """What `stock(container, *inputs)` gives, for the call of either of torchvision's Composes."""
    if torch.compiler.is_dynamo_compiling() or len(inputs) != 1:
        return stock(container, *inputs)
    steps = container.transforms
    if type(steps) not in (list, tuple) or not steps:
        return stock(container, *inputs)
    return _vision_runs().apply(steps, inputs[0], attempt)


def _as_they_are(samples: Any) -> Any:
    return samples


def fetch(stock_fetch: Callable[[Any, Any], Any], attempt: Attempt, fetcher: Any, indices: Any) -> Any:
    """What `stock_fetch(fetcher, indices)` gives."""
    if _UNKNOWN in vars(fetcher):
        return stock_fetch(fetcher, indices)
    if not fetcher.auto_collation or is_watched():
        return stock_fetch(fetcher, indices)
    dataset, collate_fn = fetcher.dataset, fetcher.collate_fn
    first = None if hasattr(fetcher, "dataset_iter") else torch_steps.first_inside(dataset)
    stock_batch = functools.partial(stock_fetch, fetcher)
    if torch_steps.holds_tensors(first) and not obstacle_to_gathering(collate_fn):
        return attempt(fetcher, stock_batch, functools.partial(_gathered, dataset, stock_batch), indices)
    if is_vision(first):
        return _of_images(fetcher, stock_batch, attempt, indices)

    pieces = torch_steps.pieces_of(dataset, indices) if is_hub(first) else None
    samples = pieces and hub_steps().samples(pieces)
    step = step_for(collate_fn, is_from_hub=samples is not None)
    if samples is not None and callable(step):

        def whole(_: object) -> Any:
            batch = step(collate_fn, samples)
            return collate_fn(list(samples)) if batch is None else batch

        return attempt(fetcher, stock_batch, whole, indices)
    if samples is None and not callable(step):
        if step is None and not is_hub(first):
            vars(fetcher)[_UNKNOWN] = True
        return stock_batch(indices)
    stock_samples = functools.partial(
        stock_fetch, Forwarding(fetcher, dataset=dataset, collate_fn=_as_they_are)
    )
    if callable(step):
        return attempt(fetcher, collate_fn, functools.partial(step, collate_fn), stock_samples(indices))
    return collate_fn(attempt(fetcher, stock_samples, lambda _: list(samples or ()), indices))
