"""Where the values of an array, or of an object that pickles its buffers, lie in memory."""

import ctypes
import pickle
import warnings
from typing import Any, NamedTuple

import torch

from .. import _C


class Layout(NamedTuple):
    start: int
    """The lowest address that it reaches."""
    size: int
    before: int
    """How many of those bytes come before its first value."""
    strides: tuple[int, ...]
    """In bytes."""


def layout_of(array: Any) -> Layout | None:
    """None unless it is an ndarray or a host tensor whose bytes are all there is to it."""
    if isinstance(array, torch.Tensor):
        is_plain = type(array) is torch.Tensor and array.is_cpu and array.layout == torch.strided
        if not is_plain or array.requires_grad or array.is_quantized or array.is_conj() or array.is_neg():
            return None
        address, strides = _C._address_of(array), tuple(each * array.itemsize for each in array.stride())
    elif array.dtype.hasobject or array.dtype.kind == "T" or hasattr(array, "mask"):
        return None
    else:
        address, strides = array.__array_interface__["data"][0], array.strides
    if array.nbytes == 0:
        return None
    reaches = [(extent - 1) * stride for extent, stride in zip(array.shape, strides, strict=True)]
    before = -sum(each for each in reaches if each < 0)
    return Layout(address - before, sum(map(abs, reaches)) + array.itemsize, before, strides)


def bytes_at(address: int, size: int) -> bytes:
    return bytes((ctypes.c_char * size).from_address(address))


def tensor_over(buffer: Any, dtype: torch.dtype) -> torch.Tensor:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It may be read-only, and nothing is written here.
        return torch.frombuffer(buffer, dtype=dtype)


def address_of(buffer: memoryview) -> int:
    return tensor_over(buffer, torch.uint8).data_ptr() if len(buffer) else 0


def taken_apart(origin: Any) -> tuple[bytes, list[memoryview]]:
    """Its pickle, and the buffers that this leaves out."""
    buffers: list[pickle.PickleBuffer] = []
    skeleton = pickle.dumps(origin, protocol=5, buffer_callback=buffers.append)
    return skeleton, [buffer.raw() for buffer in buffers]
