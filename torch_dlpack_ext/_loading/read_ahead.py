"""The thread behind `prefetch`, which takes the items of an iterator before they are asked for.

Halting it takes no lock and never waits, because a finalizer does that: the garbage collector may run one
anywhere, the thread itself included, and a Ctrl-C that arrives during one is lost.
"""

import atexit
import contextlib
import contextvars
import queue
import threading
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch

from .. import _C
from .delivery import stream_in_use

_Item = TypeVar("_Item")

# The interpreter's exit gives up on a thread that has had less than this share of a CPU for so many seconds.
_IDLE_SHARE, _PATIENCE = 0.01, 5.0
# How long a thread that has rested lets the consumer run first: a share of its work for one item, in bounds.
_HEAD_START, _LEAST_HEAD_START, _MOST_HEAD_START = 0.03, 20e-6, 2e-3
# Once a library such as polars has set its own handler, Ctrl-C ends only a wait that has a timeout.
_FOR_GOOD = 1e9


class _Thread(threading.Thread):
    def __init__(self, source: object, work: Callable[[], None], ready: queue.SimpleQueue[Any]) -> None:
        super().__init__(target=work, name="prefetch", daemon=True)
        self.source, self.ready, self.is_halted = source, ready, False
        self.nudges: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.ended = threading.Event()  # Before Python 3.13, an interrupted `join` marks a thread as ended.
        self.clock: int | None = None

    def run(self) -> None:
        try:
            self.clock = time.pthread_getcpuclockid(threading.get_ident())
            super().run()
        except BaseException as error:
            self.ready.put(error)
        finally:
            self.ended.set()
            self.ready.put(None)  # It wakes a consumer that waits for an item.

    def halt(self) -> None:
        self.is_halted = True
        self.nudges.put(None)

    def cpu_seconds(self) -> float:
        try:
            return 0 if self.clock is None else time.clock_gettime(self.clock)
        except OSError:  # It has just ended.
            return 0


def _running() -> list[_Thread]:
    """In a forked child, that is none of its parent's."""
    return [each for each in threading.enumerate() if isinstance(each, _Thread) and not each.ended.is_set()]


def end_threads_of(source: object) -> None:
    """Waits for the item that is being loaded. The items that are ready stay."""
    for thread in _running():
        if thread.source is source:
            thread.halt()
            thread.ended.wait(_FOR_GOOD)


@atexit.register
def _end_all() -> None:
    """A thread that is in native code at the end can abort the process, but one may be blocked for good."""
    threads = _running()
    for thread in threads:
        thread.halt()
    for thread in threads:
        while True:
            before = thread.cpu_seconds()
            if thread.ended.wait(_PATIENCE) or thread.cpu_seconds() - before < _PATIENCE * _IDLE_SHARE:
                break


class ReadAhead(Generic[_Item]):
    """Calls `load` for the items of `source`, up to `depth` ahead, on a thread that works on `device`.

    The consumer itself loads the first item, those past `limit`, and the next one after an error or a halt.
    Whatever `load` then draws from a random generator, it draws where it would have with no thread.
    """

    def __init__(
        self, source: object, load: Callable[[], _Item], depth: int, limit: float, device: torch.device | None
    ) -> None:
        self._source, self._load, self._depth, self._device = source, load, depth, device
        self._left = limit
        self._ready: queue.SimpleQueue[_Item | BaseException | None] = queue.SimpleQueue()
        self._thread: _Thread | None = None

    def take(self) -> _Item:
        """The next item, or what `load` raised in its place."""
        while self._thread and (self._thread in _running() or not self._ready.empty()):
            item = self._ready.get(timeout=_FOR_GOOD)
            self._thread.nudges.put(None)
            if isinstance(item, BaseException):
                try:
                    raise item
                finally:
                    del item  # This frame is in the traceback, and the cycle would keep the workers alive.
            if item is not None:
                return item
        end_threads_of(self._source)
        loaded = self._load_next()
        if self._left > 0:
            work = _in_this_threads_settings(self._load_until_halted, self._device)
            self._thread = _Thread(self._source, work, self._ready)
            self._thread.start()
        return loaded

    def halt(self) -> None:
        """Tells the thread to end once it has loaded the item that it is at."""
        if self._thread:
            self._thread.halt()

    def discard(self) -> None:
        """Forgets the items that are ready."""
        end_threads_of(self._source)
        self._ready = queue.SimpleQueue()

    def _load_next(self) -> _Item:
        self._left -= 1
        return self._load()

    def _load_until_halted(self) -> None:
        thread, head_start = self._thread, 0.0
        while thread and not thread.is_halted and self._left > 0:
            if not thread.nudges.empty():
                thread.nudges.get()
            elif self._ready.qsize() >= self._depth:
                thread.nudges.get()
                # The consumer is about to free its last batch, and torch lets go of the GIL for that. A
                # loader that took it then would run before the consumer's step, and not during it.
                if head_start > _LEAST_HEAD_START:
                    time.sleep(min(head_start, _MOST_HEAD_START))
            else:
                start = time.thread_time()
                self._ready.put(self._load_next())
                head_start = (time.thread_time() - start) * _HEAD_START


def _in_this_threads_settings(
    function: Callable[[], None], device: torch.device | None
) -> Callable[[], None]:
    """torch keeps these settings for each thread, and a loader's batches may depend on them."""
    context = contextvars.copy_context()
    settings: list[Any] = [
        torch.inference_mode(torch.is_inference_mode_enabled()),
        torch.enable_grad() if torch.is_grad_enabled() else torch.no_grad(),
    ]
    if (default := torch.get_default_device()).type != "cpu":
        settings.append(default)
    accelerator = torch.accelerator.current_accelerator(check_available=False)
    for kind in {"cpu", accelerator.type if accelerator else "cpu"}:
        if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
            settings.append(torch.autocast(kind, torch.get_autocast_dtype(kind)))
    stream = stream_in_use(device)

    def run() -> None:
        with contextlib.ExitStack() as stack:
            for setting in settings:
                stack.enter_context(setting)
            if stream is None:
                context.run(function)
            else:
                torch.accelerator.set_stream(stream)  # And its device, without starting up device 0.
                context.run(_C._call_beside_captures, stream.device, function)

    return run
