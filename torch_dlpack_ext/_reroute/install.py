"""Routes torch's constructors, default_collate and fetchers through ours, keeping each object's identity."""

import functools
import multiprocessing
import os
import sys
import threading
import traceback
import types
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol

import torch.utils.data
import torch.utils.dlpack
from torch._C._dynamo import eval_frame
from torch.utils.data._utils import fetch

from .. import _C
from .._planning import plan

ReadOnly = Literal["protect", "share"]


class Observer(Protocol):
    """Gives the program torch's outcome of each rerouted call, and compares ours with it."""

    @property
    def observe(self) -> Callable[..., None]: ...
    def fetch(self, stock: Callable[[Any, Any], Any], fetcher: Any, indices: Any) -> Any: ...


def keep_from_dynamo(function: Callable[..., Any]) -> None:
    """At a graph break dynamo compiles each Python frame that starts. It now skips this one and all below."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))


class _PythonFunction:
    """One of torch's Python functions, which is rerouted by giving it the code of `stub`.

    That code then runs in torch's module, so the one global that it calls is put there.
    """

    def __init__(self, name: str, function: Any, stub: Any) -> None:
        self._name, self._function, self._stub = name, function, stub
        keep_from_dynamo(stub)

    def require_expected(self) -> None:
        function = self._function
        if (
            not isinstance(function, types.FunctionType)
            or function.__closure__
            or function.__kwdefaults__ != self._stub.__kwdefaults__
        ):
            raise RuntimeError(
                f"cannot reroute torch's constructors: {self._name} is not the expected function"
            )

    @functools.cached_property
    def stock(self) -> Callable[..., Any]:
        """A copy with torch's own code, which is taken before the first swap."""
        copy = types.FunctionType(self._function.__code__, self._function.__globals__)
        copy.__kwdefaults__ = self._function.__kwdefaults__
        return copy

    def reroute(self, ours: Callable[..., Any], observed: bool) -> None:
        name, stock = self._name, self.stock

        def observe(*args: Any, **keywords: Any) -> Any:
            if torch.compiler.is_dynamo_compiling():
                return stock(*args, **keywords)
            return _C._choose_side(name, stock, ours, *args, **keywords)

        (target,) = self._stub.__code__.co_names
        self._function.__globals__[target] = observe if observed else ours
        self._function.__code__ = self._stub.__code__

    def restore(self) -> None:
        # The global stays, as another thread may be inside the stub.
        self._function.__code__ = self.stock.__code__


_torch_dlpack_ext_from_dlpack: Callable[..., torch.Tensor]
_torch_dlpack_ext_collate: Callable[[Any], Any]
_torch_dlpack_ext_fetch: Callable[[Any, Any], Any]
_torch_dlpack_ext_fetch_next: Callable[[Any, Any], Any]


def _from_dlpack_stub(ext_tensor: Any, *, device: Any = None, copy: bool | None = None) -> torch.Tensor:
    return _torch_dlpack_ext_from_dlpack(ext_tensor, device=device, copy=copy)  # noqa: F821


def _collate_stub(batch: Any) -> Any:
    return _torch_dlpack_ext_collate(batch)  # noqa: F821


def _fetch_stub(self: Any, possibly_batched_index: Any) -> Any:
    return _torch_dlpack_ext_fetch(self, possibly_batched_index)  # noqa: F821


def _fetch_next_stub(self: Any, possibly_batched_index: Any) -> Any:
    return _torch_dlpack_ext_fetch_next(self, possibly_batched_index)  # noqa: F821


_FROM_DLPACK = _PythonFunction("torch.from_dlpack", torch.utils.dlpack.from_dlpack, _from_dlpack_stub)
_COLLATE = _PythonFunction("default_collate", torch.utils.data.default_collate, _collate_stub)
# Profilers wrap these methods, and a DataLoader is then left as they have it.
_FETCHES = [
    _PythonFunction("DataLoader", fetcher.fetch, stub)
    for fetcher, stub in (
        (fetch._MapDatasetFetcher, _fetch_stub),
        (fetch._IterableDatasetFetcher, _fetch_next_stub),
    )
    if getattr(fetcher.fetch, "__globals__", None) is vars(fetch)
]


def _collate(batch: Any) -> Any:
    # torch indexes a batch where we iterate, which is sure to be the same only for these two classes.
    # Dynamo breaks the graph at torch's code in silence, but warns at a builtin that it does not know.
    if type(batch) in (list, tuple) and not torch.compiler.is_dynamo_compiling():
        return _C._collate(batch)
    return _COLLATE.stock(batch)


class _ForWorkers(NamedTuple):
    """multiprocessing pickles its settings for each process that it spawns, and this is put among them."""

    read_only: ReadOnly

    def __reduce__(self) -> tuple[Any, ...]:
        callers = (frame.f_globals for frame, _ in traceback.walk_stack(sys._getframe()))
        is_worker = any(each is vars(torch.utils.data.dataloader) for each in callers)
        return (functools.partial(install, read_only=self.read_only), ()) if is_worker else (type(None), ())


def _settings() -> dict[str, Any]:
    return multiprocessing.current_process()._config  # type: ignore[attr-defined, no-any-return]


_installed = False
_observer: Observer | None = None
# A fork waits for the lock, so that a child inherits neither a held lock nor half an installation.
_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def set_observer(observer: Observer) -> None:
    """From the next `install` on, rerouted calls get torch's outcome and are reported to `observer`."""
    global _observer
    _observer = observer


def install(*, read_only: ReadOnly = "protect") -> None:
    """Make torch's own constructors and `default_collate` run ours, on every thread.

    That covers `torch.tensor`, `as_tensor`, `asarray`, `from_dlpack`, `from_numpy`, `Tensor.new_tensor`, and
    the data forms of `torch.Tensor`, its subclasses, `FloatTensor` and its kin. A DataLoader over the
    datasets and collators of torch and Hugging Face makes the same batches whole, as `explain` tells.

    With `read_only="share"` the constructors share read-only memory
    as torch does, with no protection from writes. The latest call's choice holds.

    Raises RuntimeError, and changes nothing, if this torch or CPython doesn't allow it.
    """
    global _installed
    if read_only not in ("protect", "share"):
        raise ValueError(f"expected read_only to be 'protect' or 'share', but found {read_only!r}")
    shares, observed = read_only == "share", _observer is not None
    with _lock:
        _FROM_DLPACK.require_expected()
        _COLLATE.require_expected()
        _C._install(shares, _observer.observe if _observer else None)
        _FROM_DLPACK.reroute(_C._from_dlpack_sharing if shares else _C.from_dlpack, observed)
        _COLLATE.reroute(_collate, observed)
        for each in _FETCHES:
            planned = functools.partial(plan.fetch, each.stock, plan.ours_first)
            each.reroute(
                functools.partial(_observer.fetch, each.stock) if _observer else planned, observed=False
            )
        _settings()[__name__] = _ForWorkers(read_only)
        _installed = True


def uninstall() -> None:
    """Give torch back all that `install` took. Does nothing if `install` is not in effect."""
    global _installed
    with _lock:
        if _installed:
            _FROM_DLPACK.restore()
            _COLLATE.restore()
            for each in _FETCHES:
                each.restore()
            _settings().pop(__name__, None)
            _C._uninstall()
            _installed = False


def is_installed() -> bool:
    """Whether `install` is in effect in this process."""
    with _lock:
        return _installed
