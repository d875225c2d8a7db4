"""`prefetch`, which changes when a batch is ready, and nothing else."""

import copy
import functools
import math
import operator
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar, overload

import torch
from torch.utils.data import DataLoader

from . import delivery, independence
from .read_ahead import ReadAhead, end_threads_of

_Batch = TypeVar("_Batch")
_Loader = TypeVar("_Loader", bound=DataLoader[Any])
_Device = torch.device | str | int | None


@overload
def prefetch(loader: _Loader, device: _Device = None, *, depth: int = 2, thread: bool = False) -> _Loader: ...
@overload
def prefetch(
    loader: Iterable[_Batch], device: _Device = None, *, depth: int = 2, thread: bool = False
) -> "_Prefetcher[_Batch]": ...
def prefetch(loader: Any, device: _Device = None, *, depth: int = 2, thread: bool = False) -> Any:
    """Wrap any iterable of batches, so that they are ready sooner. Given a DataLoader, it returns one.

    With a `device`, each is pinned and sent there on a side stream, and is safe to use on the consumer's. A
    thread keeps `depth` batches ready if the program cannot notice that, or if `thread` vouches that the
    loader is independent of the loop. The result has the loader's length, attributes and state, can be
    iterated again, and raises the loader's error in its place.
    """
    if not (isinstance(loader, Iterable) or hasattr(loader, "__getitem__")):
        raise TypeError(f"expected loader to be an iterable of batches, but found {type(loader).__name__}")
    if isinstance(depth, bool) or not hasattr(depth, "__index__"):
        raise TypeError(f"expected depth to be an int, but found {type(depth).__name__}")
    if depth < 1:
        raise ValueError(f"expected depth to be 1 or more, but found {depth}")
    if not isinstance(thread, bool):
        raise TypeError(f"expected thread to be a bool, but found {type(thread).__name__}")
    options = _Options(None if device is None else torch.device(device), operator.index(depth), thread)
    if not isinstance(loader, DataLoader):
        return options.wrap(loader)
    base: type = type(loader)
    twin = _twin_of(loader, _prefetching(base, options))
    object.__setattr__(twin, "_prefetcher", options.wrap(loader))
    return twin


class _Options(NamedTuple):
    device: torch.device | None
    depth: int
    thread: bool

    def wrap(self, loader: Any) -> Any:
        return (_Resumable if _has_state(loader) else _Prefetcher)(loader, self)


def _has_state(loader: object) -> bool:
    return hasattr(loader, "state_dict") and hasattr(loader, "load_state_dict")


def _twin_of(loader: Any, kind: type[Any]) -> Any:
    """An object of another class that shares the loader's attributes."""
    twin = object.__new__(kind)
    object.__setattr__(twin, "__dict__", vars(loader))
    return twin


@functools.cache
def _prefetching(base: type[Any], options: _Options) -> type[Any]:
    """A subclass that takes the same arguments, as Lightning calls a loader's class to add its sampler."""

    def prefetcher_of(self: Any) -> Any:
        if not hasattr(self, "_prefetcher"):
            object.__setattr__(self, "_prefetcher", options.wrap(_twin_of(self, base)))
        return self._prefetcher

    def forward(name: str) -> Callable[..., Any]:
        return lambda self, *arguments, **named: getattr(prefetcher_of(self), name)(*arguments, **named)

    def iterator_at_rest(self: Any) -> Any:
        """Lightning shuts persistent workers down through it, and a thread would wait for them for good."""
        end_threads_of(bare := prefetcher_of(self)._loader)
        return bare._iterator

    names = ["__iter__", "__repr__", "__reduce__", "__copy__"]
    names += ["state_dict", "load_state_dict"] if _has_state(base) else []
    members: dict[str, Any] = {name: forward(name) for name in names}
    members |= {"__module__": __name__, "__slots__": ("_prefetcher",)}
    members["_iterator"] = property(iterator_at_rest, lambda self, value: vars(self).update(_iterator=value))
    if hasattr(base, "__del__"):
        members["__del__"] = lambda self: None  # The bare twin closes what the two share.
    return type(f"Prefetching{base.__name__}", (base,), members)


class _Loaded(NamedTuple):
    receive: delivery.Receive
    state: Any
    """The loader's just after this batch, or the error that it gave for that. None if it is not kept."""


def _state_of(loader: Any) -> Any:
    try:
        return copy.deepcopy(loader.state_dict())
    except Exception as error:  # A loader may have the method and no state.
        return error.with_traceback(None)


def _goes_on(loader: object) -> bool:
    """Whether it is an iterator whose `__iter__` only returns it, so that a new loop continues the last."""
    trivial = (lambda self: self).__code__
    return (
        isinstance(loader, Iterator)
        and getattr(type(loader).__iter__, "__code__", trivial).co_code == trivial.co_code
    )


class _Prefetcher(Generic[_Batch]):
    def __init__(self, loader: Any, options: _Options) -> None:
        self._loader, self._options = loader, options
        self._state: Any = None  # That of the last batch delivered, while the loader is ahead of it.
        self._readers: weakref.WeakSet[ReadAhead[_Loaded]] = weakref.WeakSet()
        # For a loader that goes on where it stopped: the reader that has its next batches.
        self._unfinished: ReadAhead[_Loaded] | None = None

    def __len__(self) -> int:
        return len(self._loader)

    def __bool__(self) -> bool:
        return bool(self._loader)

    def __getattr__(self, name: str) -> Any:
        """Frameworks look for `sampler`, `dataset` and `set_epoch` on a loader."""
        if name.startswith("_") or name in ("state_dict", "load_state_dict"):
            raise AttributeError(f"the result of prefetch() has no attribute {name!r}")
        return getattr(self._loader, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        else:
            setattr(self._loader, name, value)

    def __repr__(self) -> str:
        device, depth, thread = self._options
        return f"prefetch({self._loader!r}, {device!r}, depth={depth}, thread={thread})"

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(prefetch, **self._options._asdict()), (self._loader,)

    def __copy__(self) -> Any:
        return prefetch(copy.copy(self._loader), **self._options._asdict())

    def __iter__(self) -> Iterator[_Batch]:
        loader, (device, depth, thread) = self._loader, self._options
        end_threads_of(loader)
        if self._unfinished is not None:
            return _Pass(self, self._unfinished)
        self._state = None
        batches: Iterator[_Batch] = iter(loader)
        limit = math.inf if thread else independence.batches_ahead(loader)
        if device is None and limit <= 1:
            return batches
        device = delivery.with_index(device)
        is_new, keeps_state = independence.gives_new_tensors(loader), thread and _has_state(loader)

        def load() -> _Loaded:
            receive = delivery.send(next(batches), device, is_new)
            return _Loaded(receive, _state_of(loader) if keeps_state else None)

        reader = ReadAhead(loader, load, depth, limit, device)
        self._readers.add(reader)
        if thread and _goes_on(loader):
            self._unfinished = reader
        return _Pass(self, reader)


class _Resumable(_Prefetcher[_Batch]):
    def state_dict(self) -> Any:
        if self._state is None:
            return self._loader.state_dict()
        if isinstance(self._state, Exception):
            raise copy.copy(self._state)
        return copy.deepcopy(self._state)

    def load_state_dict(self, state: Any) -> Any:
        if self._options.thread:
            for reader in list(self._readers):
                reader.discard()
        self._state = None
        return self._loader.load_state_dict(state)


class _Pass(Iterator[_Batch]):
    """One loop over the loader. The thread has no reference to it, so dropping it is noticed."""

    def __init__(self, owner: _Prefetcher[_Batch], reader: ReadAhead[_Loaded]) -> None:
        self._owner, self._reader = owner, reader
        self._one_consumer = threading.Lock()
        weakref.finalize(self, reader.halt).atexit = False

    def __next__(self) -> _Batch:
        with self._one_consumer:
            try:
                receive, self._owner._state = self._reader.take()
            except StopIteration:
                self._owner._state = self._owner._unfinished = None
                raise
        batch: _Batch = receive()
        return batch
