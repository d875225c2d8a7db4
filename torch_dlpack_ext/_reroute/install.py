"""Routes torch's constructors, its loaders and torchvision's Compose through ours, keeping each identity."""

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
from .._planning import image_cache as cache
from .._planning import plan
from .._planning.recognising import is_own, ours_first
from .startup._torch_dlpack_ext_hook import AfterImport

ReadOnly = Literal["protect", "share"]


class Observer(Protocol):
    """Gives the program torch's outcome of each rerouted call, and compares ours with it."""

    @property
    def observe(self) -> Callable[..., None]: ...
    def fetch(self, stock: Callable[[Any, Any], Any], fetcher: Any, indices: Any) -> Any: ...
    def attempt(self, fetcher: Any, stock: Any, ours: Any, argument: Any) -> Any: ...


def keep_from_dynamo(function: Callable[..., Any]) -> None:
    """At a graph break dynamo compiles each Python frame that starts. It now skips this one and all below."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))


class _PythonFunction:
    """One of a library's Python functions, which is rerouted by giving it the code of `stub`.

    That code then runs in the library's module, so the one global that it calls is put there.
    """

    def __init__(self, name: str, function: Any, stub: Any) -> None:
        self._name, self._function, self._stub = name, function, stub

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
_torch_dlpack_ext_compose: Callable[..., Any]


def _from_dlpack_stub(ext_tensor: Any, *, device: Any = None, copy: bool | None = None) -> torch.Tensor:
    return _torch_dlpack_ext_from_dlpack(ext_tensor, device=device, copy=copy)  # noqa: F821


def _collate_stub(batch: Any) -> Any:
    return _torch_dlpack_ext_collate(batch)  # noqa: F821


def _fetch_stub(self: Any, possibly_batched_index: Any) -> Any:
    return _torch_dlpack_ext_fetch(self, possibly_batched_index)  # noqa: F821


def _fetch_next_stub(self: Any, possibly_batched_index: Any) -> Any:
    return _torch_dlpack_ext_fetch_next(self, possibly_batched_index)  # noqa: F821


def _compose_stub(self: Any, img: Any) -> Any:
    return _torch_dlpack_ext_compose(self, img)  # noqa: F821


def _compose_v2_stub(self: Any, *inputs: Any) -> Any:
    return _torch_dlpack_ext_compose(self, *inputs)  # noqa: F821


for _stub in (_from_dlpack_stub, _collate_stub, _fetch_stub, _fetch_next_stub):
    keep_from_dynamo(_stub)


class _Compose:
    """One of torchvision's two. Its module may be imported long after `install`, or never."""

    def __init__(self, module: str, method: str, stub: Any) -> None:
        self._module, self._method, self._stub = module, method, stub
        self._hook = AfterImport((module,), self._reroute_if_installed)
        self._rerouted: _PythonFunction | None = None

    def _reroute_if_installed(self) -> None:
        with _lock:
            if _installed:
                self.reroute()

    def reroute(self) -> None:
        self.restore()
        if not hasattr(module := sys.modules.get(self._module), "Compose"):
            sys.meta_path.insert(0, self._hook)
            return
        function: Any = getattr(module.Compose, self._method, None)  # type: ignore[union-attr]
        if is_own(function, self._module) and not function.__closure__:
            self._rerouted = _PythonFunction("Compose", function, self._stub)
            attempt = _observer.attempt if _observer else ours_first
            ours = functools.partial(plan.compose, self._rerouted.stock, attempt)
            self._rerouted.reroute(ours, observed=False)

    def restore(self) -> None:
        if self._hook in sys.meta_path:
            sys.meta_path.remove(self._hook)
        if self._rerouted is not None:
            self._rerouted.restore()
            self._rerouted = None


_COMPOSES = (
    _Compose("torchvision.transforms.transforms", "__call__", _compose_stub),
    _Compose("torchvision.transforms.v2._container", "forward", _compose_v2_stub),
)
_FROM_DLPACK = _PythonFunction("torch.from_dlpack", torch.utils.dlpack.from_dlpack, _from_dlpack_stub)
_COLLATE = _PythonFunction("default_collate", torch.utils.data.default_collate, _collate_stub)
# Profilers wrap these methods, and a DataLoader is then left as they have it.
_FETCHES = [
    _PythonFunction("DataLoader", fetcher.fetch, stub)
    for fetcher, stub in (
        (fetch._MapDatasetFetcher, _fetch_stub),
        (fetch._IterableDatasetFetcher, _fetch_next_stub),
    )
    if is_own(fetcher.fetch, fetch.__name__)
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
        return (
            (_install_in_worker, (self.read_only, *cache.for_spawned_worker()))
            if is_worker
            else (type(None), ())
        )


def _install_in_worker(read_only: ReadOnly, cache_size: int, parents_cache: Any) -> None:
    cache.join(cache_size, parents_cache)
    install(read_only=read_only, image_cache=cache_size)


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


def install(*, read_only: ReadOnly = "protect", image_cache: int | str | None = None) -> None:
    """Make torch's own constructors and `default_collate` run ours, on every thread.

    That covers `torch.tensor`, `as_tensor`, `asarray`, `from_dlpack`, `from_numpy`, `Tensor.new_tensor`, and
    the data forms of `torch.Tensor`, its subclasses, `FloatTensor` and its kin. A DataLoader over the
    datasets, transforms and collators of torch, torchvision and Hugging Face makes the same batches sooner,
    as `explain` tells.

    With `read_only="share"` the constructors share read-only memory as torch does, with no protection from
    writes. `image_cache` is the most bytes, as a number or as in "8G", in which an ImageFolder's decoded
    files are kept for later epochs. The latest call's choices hold.

    Raises RuntimeError, and changes nothing, if this torch or CPython doesn't allow it.
    """
    global _installed
    if read_only not in ("protect", "share"):
        raise ValueError(f"expected read_only to be 'protect' or 'share', but found {read_only!r}")
    cache_size = cache.bytes_in(image_cache)
    shares, observed = read_only == "share", _observer is not None
    with _lock:
        _FROM_DLPACK.require_expected()
        _COLLATE.require_expected()
        _C._install(shares, _observer.observe if _observer else None)
        _FROM_DLPACK.reroute(_C._from_dlpack_sharing if shares else _C.from_dlpack, observed)
        _COLLATE.reroute(_collate, observed)
        for each in _FETCHES:
            planned = functools.partial(plan.fetch, each.stock, ours_first)
            each.reroute(
                functools.partial(_observer.fetch, each.stock) if _observer else planned, observed=False
            )
        for compose in _COMPOSES:
            compose.reroute()
        _settings()[__name__] = _ForWorkers(read_only)
        _installed = True
        cache.resize(cache_size)


def uninstall() -> None:
    """Give torch back all that `install` took. Does nothing if `install` is not in effect."""
    global _installed
    with _lock:
        if _installed:
            _FROM_DLPACK.restore()
            _COLLATE.restore()
            for each in (*_FETCHES, *_COMPOSES):
                each.restore()  # type: ignore[attr-defined]
            cache.resize(0)
            _settings().pop(__name__, None)
            _C._uninstall()
            _installed = False


def is_installed() -> bool:
    """Whether `install` is in effect in this process."""
    with _lock:
        return _installed
