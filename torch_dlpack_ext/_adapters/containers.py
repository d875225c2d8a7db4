"""Containers that know the size of their batch: TensorDict, tensorclasses and BatchEncoding."""

import sys
from collections import UserDict
from collections.abc import Sequence
from typing import Any

import torch


def _storage_of(container: Any) -> Any:
    return container._tensordict if getattr(type(container), "_is_tensorclass", False) else container


def _is_object(entry: Any) -> bool:
    """Whether it is tensordict's wrapper for strings and other objects."""
    return bool(getattr(type(entry), "_is_non_tensor", False))


def _entries(storage: Any) -> dict[str, Any]:
    """An entry whose shape differs between the members of a lazy stack is a list of them."""
    if not isinstance(storage, sys.modules["tensordict"].LazyStackedTensorDict):
        return dict(storage.items())
    entries = {}
    for key in storage.keys():  # noqa: SIM118  (Iterating over a TensorDict gives its rows.)
        parts = [member.get(key) for member in storage.tensordicts]
        entries[key] = parts if len({part.shape for part in parts}) > 1 else storage.get(key)
    return entries


def take_apart(container: Any) -> dict[Any, Any] | None:
    """The fields that are to be converted. None for an object of these libraries that is no container."""
    if isinstance(container, UserDict):
        return dict(container)
    if _is_object(container) or not sys.modules["tensordict"].is_tensor_collection(container):
        return None
    return {key: entry for key, entry in _entries(_storage_of(container)).items() if not _is_object(entry)}


def _rebuild_encoding(model: Any, items: dict[Any, Any], samples: Sequence[Any] | None) -> Any:
    parts = [getattr(sample, "encodings", None) for sample in samples or [model]]
    encodings = None if None in parts else [encoding for part in parts for encoding in part or ()]
    batch = object.__new__(type(model))
    vars(batch).update(vars(model), data=items, _encodings=encodings)
    return batch


def _common_start(shapes: list[Any], most: int) -> list[int]:
    """The longest batch size, of at most so many axes, that entries of these shapes can share."""
    size = []
    for extents in list(zip(*shapes, strict=False))[:most]:
        if len(set(extents)) > 1:
            break
        size.append(extents[0])
    return size


def rebuild(model: Any, items: dict[Any, Any], samples: Sequence[Any] | None) -> Any:
    """A container of `model`'s class with these items. It is a batch of `samples`, unless that is None."""
    if isinstance(model, UserDict):
        return _rebuild_encoding(model, items, samples)
    tensordict, storage = sys.modules["tensordict"], _storage_of(model)
    new_axes = [] if samples is None else [len(samples)]
    objects = {key: entry for key, entry in _entries(storage).items() if _is_object(entry)}
    if samples is not None:
        objects = {key: torch.stack([_storage_of(each).get(key) for each in samples]) for key in objects}
    arrays = [
        item for item in items.values() if torch.is_tensor(item) or tensordict.is_tensor_collection(item)
    ]
    shapes = [item.shape for item in (*arrays, *objects.values())] or [[*new_axes, *storage.batch_size]]
    size = _common_start(shapes, len(new_axes) + storage.batch_dims)
    devices = {item.device for item in arrays}
    result = tensordict.TensorDict(
        items | objects,
        size,
        device=devices.pop() if storage.device is not None and len(devices) == 1 else None,
        names=([None] * len(new_axes) + storage.names)[: len(size)] if any(storage.names) else None,
    )
    if (
        samples is None
        and isinstance(storage, tensordict.LazyStackedTensorDict)
        and len(size) > storage.stack_dim
    ):
        result = type(storage)(*result.unbind(storage.stack_dim), stack_dim=storage.stack_dim)
    return result if storage is model else type(model)._from_tensordict(result, dict(model._non_tensordict))
