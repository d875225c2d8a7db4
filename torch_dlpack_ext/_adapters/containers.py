"""Containers that know the size of their batch: TensorDict, tensorclasses and BatchEncoding."""

import dataclasses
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
    is_lazy = isinstance(storage, sys.modules["tensordict"].LazyStackedTensorDict)
    entries = {}
    for key in storage.keys():  # noqa: SIM118  (Iterating over a TensorDict gives its rows.)
        parts = [member.get(key) for member in storage.tensordicts] if is_lazy else []
        entry = parts if len({part.shape for part in parts}) > 1 else storage.get(key)
        entries[key] = entry.tolist() if _is_object(entry) else entry  # type: ignore[union-attr]
    return entries


def take_apart(container: Any) -> dict[Any, Any] | None:
    """Its fields. None for an object of these libraries that is no container."""
    if isinstance(container, UserDict):
        return dict(container)
    if _is_object(container) or not sys.modules["tensordict"].is_tensor_collection(container):
        return None
    storage = _storage_of(container)
    if storage is container:
        return _entries(storage)
    unset = dict.fromkeys(field.name for field in dataclasses.fields(container))
    return {**unset, **container._non_tensordict, **_entries(storage)}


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


def _as_objects(item: Any, size: list[int]) -> Any:
    """Wraps text, or whatever a function has returned, which a TensorDict would try to make a tensor of."""
    tensordict = sys.modules["tensordict"]
    if size and type(item) is list and len(item) == size[0] > 0:
        return tensordict.NonTensorStack(*(_as_objects(each, size[1:]) for each in item))
    return tensordict.NonTensorData(data=item, batch_size=size)


def _is_unset(item: Any) -> bool:
    return item is None or (type(item) is list and all(each is None for each in item))


def rebuild(model: Any, items: dict[Any, Any], samples: Sequence[Any] | None) -> Any:
    """A container of `model`'s class with these items. It is a batch of `samples`, unless that is None."""
    if isinstance(model, UserDict):
        return _rebuild_encoding(model, items, samples)
    tensordict, storage = sys.modules["tensordict"], _storage_of(model)
    new_axes = [] if samples is None else [len(samples)]
    unset = {} if storage is model else {key: None for key, item in items.items() if _is_unset(item)}
    arrays = {
        key: item
        for key, item in items.items()
        if torch.is_tensor(item) or tensordict.is_tensor_collection(item)
    }
    shapes = [item.shape for item in arrays.values()] or [
        [*new_axes, *each.batch_size] for each in samples or [model] if each is not None
    ]
    size = _common_start(shapes, len(new_axes) + storage.batch_dims)
    devices = {item.device for item in arrays.values()}
    result = tensordict.TensorDict(
        {
            key: item if key in arrays else _as_objects(item, size)
            for key, item in items.items()
            if key not in unset
        },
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
    return result if storage is model else type(model)._from_tensordict(result, unset)
