"""A collator's features as columns, and the choice between our code and the parent class.

Our code raises `Declined` wherever it cannot be sure of the parent's result, and the parent then gives the
batch or its own error. Any other exception is a fault of ours, and reaches the caller.
"""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info

from .. import _C
from .._dataset.dataset import Dataset
from .._dataset.forms import Array, Fields, Level, Parsed, Wrapped
from .._dataset.samples import Samples
from .._loading import workers

Columns = dict[Any, Any]


class Declined(Exception):
    pass


def require(condition: object) -> None:
    if not condition:
        raise Declined


def require_integers(*values: object) -> None:
    require(all(type(value) is int for value in values))


def on_samples(call: Callable[..., Any], values: Any, **options: Any) -> Any:
    """Makes a batch call, and declines if it refuses the `values`. The caller has checked the `options`."""
    try:
        return call(values, **options)
    except (TypeError, ValueError, OverflowError) as error:
        raise Declined from error


def collated(build: Callable[..., Any], collator: Any, features: Any, kind: object, *arguments: Any) -> Any:
    """`build(collator, columns, *arguments)`, or None if the batch is for the parent class to make."""
    if kind != "pt":
        return None
    try:
        columns = _columns_of(features)
        if get_worker_info() is None:
            return build(collator, columns, *arguments)
        return workers.for_parent(lambda: _in_batch_memory(build(collator, columns, *arguments)))
    except Declined:
        return None


def _in_batch_memory(batch: Any) -> Any:
    batch.update({key: _C._into_batch_memory(each) for key, each in batch.items() if torch.is_tensor(each)})
    return batch


def _is_unread(features: object) -> bool:
    if type(features) is Samples:
        return features._source is not None
    return isinstance(features, Dataset) and type(features).__getitem__ is Dataset.__getitem__


def _columns_of(features: Any) -> Columns:
    """Each is a Dataset, or a list of the samples' values."""
    source = features._source if _is_unread(features) and len(features) > 0 else None
    if (
        type(source) is Fields
        and source.gaps is None
        and (type(source.model) is dict or isinstance(source.model, Mapping))
    ):
        return {key: _column_of(_C._field(source, features._rows, at)) for at, key in enumerate(source.keys)}
    samples = samples_of(features)
    require(isinstance(samples, list | tuple) and samples)
    require(all(issubclass(kind, Mapping) for kind in set(map(type, samples))))
    try:
        return {key: [sample[key] for sample in samples] for key in samples[0]}
    except KeyError as error:  # A sample lacks a key of the first.
        raise Declined from error


def _column_of(data: Dataset) -> Any:
    """A column stays a Dataset only if all its samples are alike, so that any batch of them has its dtype."""
    source = data._source
    is_alike = (
        source.holder in ("python", "arrays")
        if type(source) is Wrapped
        else type(source) in (Array, Level, Parsed)
    )
    return data if is_alike else list(data)


def holds_arrays(column: Any) -> bool:
    """Whether the samples have tensors or ndarrays in this column, and not Python's lists."""
    if type(column) is list:
        return type(column[0]) is not list
    return type(column._source) is not Wrapped or column._source.holder == "arrays"


def is_array_of_numbers(value: object) -> bool:
    """The batch calls would also take times, as integers."""
    return isinstance(value, torch.Tensor) or (type(value) is np.ndarray and value.dtype.kind in "biuf")


def require_rows(column: Any) -> None:
    """transformers has its own ways with tuples, and with lists that start with another library's number."""
    for row in column if type(column) is list else ():
        is_plain = type(row) is list and (not row or type(row[0]) is int)
        if not (is_plain or is_array_of_numbers(row)):
            raise Declined


def samples_of(features: Any) -> Any:
    if isinstance(features, Mapping):
        return copy.copy(features)  # A tokenizer's `pad` replaces the values of the mapping that it is given.
    return list(features) if isinstance(features, Dataset | Samples) else features
