"""Sends a worker's batches through torch's own queue as references to shared memory.

multiprocessing pickles what a worker sends, and lets a function be registered for each class. Ours stands in
front of torch's for tensors, in the worker only, and passes on every tensor that lies elsewhere.

A thread in the worker does what cannot wait for its next batch: it gives back memory that has been freed, and
hands its parent the descriptors that /proc hides.
"""

import contextlib
import functools
import multiprocessing
import os
import socket
import struct
import threading
import time
import weakref
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.utils.data import get_worker_info

from .. import _C

_SECONDS_BETWEEN_TRIMS = 0.5
_SECONDS_FOR_AN_ANSWER = 60
_DESCRIPTOR = struct.Struct("i")
_CREDENTIALS = struct.Struct("iII")


def for_this_process(build: Callable[[Any], Any], argument: Any) -> Any:
    return build(argument) if get_worker_info() is None else for_parent(lambda: build(argument))


def for_parent(build: Callable[[], Any]) -> Any:
    """Runs `build` in a worker, with the results of its batch calls in memory that the parent maps too.

    `build` can move any other tensor there with `_C._into_batch_memory`.
    """
    _send_by_reference()
    return _C._build_for_parent(build)


@functools.cache
def _send_by_reference() -> None:
    reduce_otherwise = ForkingPickler._extra_reducers[torch.Tensor]  # type: ignore[attr-defined]
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("")  # The kernel picks a name, which is in no folder.
    listener.listen()
    listener.settimeout(_SECONDS_BETWEEN_TRIMS)
    address = listener.getsockname()
    threading.Thread(target=_tend_segments, args=(listener,), name=__name__, daemon=True).start()

    def reduce(tensor: torch.Tensor) -> Any:
        reference = _C._make_reference(tensor)
        return reduce_otherwise(tensor) if reference is None else (receive, (reference, address))

    ForkingPickler.register(torch.Tensor, reduce)


def _tend_segments(listener: socket.socket) -> None:
    parent = multiprocessing.parent_process()
    while True:
        try:
            with listener.accept()[0] as connection:
                if parent is not None and _peer_of(connection) == parent.pid:
                    request = connection.recv(_DESCRIPTOR.size)
                    socket.send_fds(connection, [request], _DESCRIPTOR.unpack(request))
        except (OSError, struct.error) as error:
            if not isinstance(error, TimeoutError):
                time.sleep(_SECONDS_BETWEEN_TRIMS)  # With no descriptor to spare, accept() fails at once.
            _C._trim_idle_segments()


def _peer_of(connection: socket.socket) -> int:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return int(_CREDENTIALS.unpack(credentials)[0])


def receive(reference: bytes, address: bytes) -> torch.Tensor:
    return _C._follow_reference(reference, _keep_mapped, functools.partial(_ask_for_descriptor, address))


def _ask_for_descriptor(address: bytes, pid: int, descriptor: int) -> int:
    """A copy of a worker's descriptor, or -1."""
    with contextlib.suppress(OSError, IndexError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_SECONDS_FOR_AN_ANSWER)
        connection.connect(address)
        if _peer_of(connection) == pid:
            connection.sendall(_DESCRIPTOR.pack(descriptor))
            return socket.recv_fds(connection, _DESCRIPTOR.size, 1)[1][0]
    return -1


def _keep_mapped(pid: int) -> bool:
    """A child's segments stay mapped for as long as its Process exists, which its loader's iterator holds."""
    for child in multiprocessing.active_children():
        if child.pid == pid:
            weakref.finalize(child, _C._forget_segments_of, pid)
            return True
    return False


os.register_at_fork(after_in_child=_C._forget_all_segments)
