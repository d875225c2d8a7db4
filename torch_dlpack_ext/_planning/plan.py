"""The plan for one batch: which of its two steps are ours, the taking of the samples and the collating."""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import torch

from .. import _C
from .._adapters.kinds import is_instance
from .._loading import workers
from . import torch_steps
from .recognising import DISAGREES, PROBED_ROWS, Forwarding, Step, probe, verdicts

Side = Callable[[Any], Any]
Attempt = Callable[[Any, Side, Side, Any], Any]
"""Is given the fetcher, a library's function, ours for the same and their argument. If ours gives a result
and not None, the two ran no code that we don't know, and so may be run again."""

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


def ours_first(fetcher: Any, stock: Side, ours: Side, argument: Any) -> Any:
    result = ours(argument)
    return stock(argument) if result is None else result


def _as_they_are(samples: Any) -> Any:
    return samples


def fetch(stock_fetch: Callable[[Any, Any], Any], attempt: Attempt, fetcher: Any, indices: Any) -> Any:
    """What `stock_fetch(fetcher, indices)` gives."""
    if _UNKNOWN in vars(fetcher):
        return stock_fetch(fetcher, indices)
    # A mode or a tracer would miss the calls that the libraries make.
    if not fetcher.auto_collation or not _C._is_plain_eager() or torch._C._is_torch_function_mode_enabled():
        return stock_fetch(fetcher, indices)
    dataset, collate_fn = fetcher.dataset, fetcher.collate_fn
    first = None if hasattr(fetcher, "dataset_iter") else torch_steps.first_inside(dataset)
    stock_batch = functools.partial(stock_fetch, fetcher)
    if torch_steps.holds_tensors(first) and not obstacle_to_gathering(collate_fn):
        return attempt(fetcher, stock_batch, functools.partial(_gathered, dataset, stock_batch), indices)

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
