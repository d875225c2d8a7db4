"""The list of samples that a Dataset gives a DataLoader."""

import contextlib
import functools
import math
import sys
from collections.abc import Callable
from typing import Any, SupportsIndex

import torch

from .. import _C
from .._adapters.kinds import is_instance
from .forms import Fields, Foreign, Rows, Wrapped
from .taking import take_by_key

_PLAIN = frozenset({bool, int, float, str, bytes, type(None)})


def column_of(rows: Rows, key: str) -> Any:
    """A Dataset of one column of those rows."""
    source = rows.source
    if isinstance(source, Wrapped) and all(hasattr(each, "keys") for each in rows.select(slice(1)).samples()):
        return Rows(Wrapped(Foreign((source, key), take_by_key)), rows.rows).dataset()
    keys = source.keys if isinstance(source, Fields) else ()
    if key not in keys:
        raise KeyError(f"expected one of the Dataset's columns, {list(keys)}, but found {key!r}")
    return _C._field(*rows, keys.index(key))


def are_same(one: Any, other: Any) -> bool:
    """Whether two samples are sure to have the same classes, order of keys, dtypes and values."""
    if one is other or type(one) is not type(other):
        return one is other
    if isinstance(one, torch.Tensor) or is_instance(one, "numpy", "ndarray"):
        return _are_same_arrays(one, other)
    if isinstance(one, list | tuple):
        kinds = {*map(type, one), *map(type, other)}
        is_plain = len(kinds) == 1 and kinds <= _PLAIN
        return len(one) == len(other) and ((is_plain and one == other) or all(map(are_same, one, other)))
    if type(one) is dict:
        return list(one) == list(other) and all(map(are_same, one.values(), other.values()))
    if (fields := _C._fields_of(one)) is not None:
        return are_same(list(fields.items()), list((_C._fields_of(other) or {}).items())) and are_same(
            getattr(one, "__dict__", None), getattr(other, "__dict__", None)
        )
    is_nan = isinstance(one, float) or is_instance(one, "numpy", "floating")
    equal = one == other
    return (is_nan and math.isnan(one) and math.isnan(other)) or (
        not hasattr(equal, "__len__") and bool(equal)
    )


def _are_same_arrays(one: Any, other: Any) -> bool:
    if isinstance(one, torch.Tensor) and not all(
        each.is_cpu and each.layout == torch.strided and not (each.requires_grad or each.is_nested)
        for each in (one, other)
    ):
        return False
    if one.dtype != other.dtype or one.shape != other.shape:
        return False
    if one.dtype == object:
        return are_same(one.tolist(), other.tolist())
    if isinstance(one, torch.Tensor) and torch.equal(one, other):
        return True
    return bool(((one == other) | ((one != one) & (other != other))).all())


class _Unread:
    """Stands for each sample in a list that has not read them. Only compiled code can come upon it."""

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        def read(argument: Any) -> Any:
            if isinstance(argument, Samples):
                return list(argument)
            return type(argument)(map(read, argument)) if type(argument) in (list, tuple) else argument

        return function(*read(args), **{name: read(each) for name, each in (kwargs or {}).items()})


_Unread.__name__ = "an unread sample of a Dataset; pass list(batch)"  # Their errors name its class.
_UNREAD = (_Unread(),)


class Samples(list[Any]):
    """What a DataLoader hands its `collate_fn`.

    Other functions expect a real list, which they may sort or change, so it becomes one at the first use of
    any method but `len` and indexing by a column's name. To our batch calls it is a view of the Dataset, for
    as long as it holds just what the Dataset gives.
    """

    __slots__ = ("_read_from", "_rows", "_source")
    _rows: object
    _source: object
    """None once the samples have been read."""
    _read_from: object
    """The source that they were read from, until they are found to have been changed."""

    @classmethod
    def of(cls, source: object, rows: object) -> "Samples":
        if "jax" in sys.modules:
            _register_with_jax()
        samples = cls(_UNREAD)
        list.__imul__(samples, _C._count_rows(rows))
        samples._source, samples._rows = source, rows
        return samples

    def __getattr__(self, name: str) -> None:
        """One that other code has made, as `type(batch)(items)` does, has no source."""
        if name not in ("_source", "_read_from"):
            raise AttributeError(f"'list' object has no attribute {name!r}")

    def _read(self) -> None:
        if self._source is not None:
            list.__setitem__(self, slice(None), Rows(self._source, self._rows).samples())
            self._source, self._read_from = None, self._source

    def _source_if_unchanged(self) -> object:
        if self._read_from is not None:
            rows, held = Rows(self._read_from, self._rows), list.copy(self)
            # Code that changes any sample has nearly always changed the first.
            if not all(
                are_same(held[part], rows.select(part).samples()) for part in (slice(1), slice(1, None))
            ):
                self._read_from = None
        return self._source or self._read_from

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, str):
            self._read()
            return super().__getitem__(index)
        if (source := self._source_if_unchanged()) is None:
            return [sample[index] for sample in self]
        return column_of(Rows(source, self._rows), index)

    def __radd__(self, other: list[Any]) -> list[Any]:
        return other + list(self)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return list, (list(self),)


def _reading_first(name: str) -> Callable[..., Any]:
    def method(*args: Any, **keywords: Any) -> Any:
        for each in args:
            if isinstance(each, Samples):
                each._read()
        return getattr(list, name)(*args, **keywords)

    return method


_OPERATORS = "add contains delitem eq ge gt iadd imul iter le lt mul ne repr reversed rmul setitem"
for _name in (*(f"__{each}__" for each in _OPERATORS.split()), *(n for n in vars(list) if n[0] != "_")):
    setattr(Samples, _name, _reading_first(_name))


def _flattened(samples: Samples) -> tuple[list[Any], None]:
    return list(samples), None


@functools.cache
def _register_with_jax() -> None:
    with contextlib.suppress(ValueError):  # Another thread has done it.
        sys.modules["jax"].tree_util.register_pytree_node(Samples, _flattened, lambda _, items: list(items))


# To tree_map and its kin, a subclass of list is a leaf unless they are told of it.
torch.utils._pytree.register_pytree_node(Samples, _flattened, lambda items, _: list(items))


def call_with_samples(function: Callable[[Any], object], column: Any) -> object:
    """Gives a function in `fields` the list that it would get without the wrapping."""
    samples = Samples.of(column._source, column._rows)
    result = function(samples)
    return list(samples) if result is samples else result
