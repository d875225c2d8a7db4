"""How a batch gets from the thread that loaded it to the device, and into the hands of the consumer."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from .move import is_accelerator, is_one_block, map_leaves, move, upload

# Called on the consumer's thread, for a batch that is ready to use there.
Receive = Callable[[], Any]


def with_index(device: torch.device | None) -> torch.device | None:
    """Call it where the consumer's device is the current one."""
    return torch.accelerator.current_stream(device).device if is_accelerator(device) else device


def stream_in_use(device: torch.device | None) -> torch.Stream | None:
    """This thread's current stream, on `device` if that has streams. A job on the CPU has none."""
    if is_accelerator(device):
        return torch.accelerator.current_stream(device)
    accelerator = torch.accelerator.current_accelerator()
    # Asking for a stream would start the device up.
    if accelerator and getattr(torch.get_device_module(accelerator), "is_initialized", lambda: True)():
        return torch.accelerator.current_stream()
    return None


def send(batch: Any, device: torch.device | None, is_new: bool) -> Receive:
    """Call it on the thread that loaded the batch. Unless it `is_new`, the loader may write to it again."""
    if device is None:
        return _hand_over(batch, None)
    if is_accelerator(device):
        return _send_aside(batch, device, is_new)
    moved = move(batch, device)
    return lambda: moved


def _hand_over(batch: Any, device: torch.device | None) -> Receive:
    """Makes what lies on a device, or is still being made there, safe to use on the consumer's streams."""
    if (own := stream_in_use(device)) is None:
        return lambda: batch
    tensors: list[torch.Tensor] = []

    def note(leaf: Any) -> Any:
        if is_one_block(leaf) and is_accelerator(leaf.device):
            tensors.append(leaf)
        return leaf

    map_leaves(batch, note)
    others = {tensor.device for tensor in tensors} - {own.device}
    makers = [own, *map(torch.accelerator.current_stream, others)]

    def receive() -> Any:
        consumers = {maker.device: torch.accelerator.current_stream(maker.device) for maker in makers}
        for maker in makers:
            if consumers[maker.device] != maker:
                consumers[maker.device].wait_stream(maker)
        for tensor in tensors:
            tensor.record_stream(consumers[tensor.device])
        return batch

    return receive


@functools.cache
def _side_stream(device: torch.device) -> torch.Stream:
    """One for the process, because torch reuses a freed block only on the stream that allocated it."""
    return torch.Stream(device)


def _send_aside(batch: Any, device: torch.device, is_new: bool) -> Receive:
    side, own = _side_stream(device), torch.accelerator.current_stream(device)
    is_whole = True

    def send_leaf(leaf: Any) -> Any:
        nonlocal is_whole
        if is_one_block(leaf) and leaf.is_cpu:
            return upload(leaf, device, may_change=not is_new)
        if hasattr(leaf, "to") and not (is_one_block(leaf) and leaf.device == device):
            # Its memory on the device could not be tied to the consumer's stream, so it is moved there.
            is_whole = False
        return leaf

    # Unlike a stream's own context, this does not start up the device that it goes back to.
    with torch.accelerator.device_index(device.index):
        try:
            torch.accelerator.set_stream(side)
            sent = map_leaves(batch, send_leaf)
            arrived = side.record_event()
        finally:
            torch.accelerator.set_stream(own)
    take_over = _hand_over(sent, device)

    def receive() -> Any:
        torch.accelerator.current_stream(device).wait_event(arrived)
        return take_over() if is_whole else move(take_over(), device, non_blocking=is_new)

    return receive
