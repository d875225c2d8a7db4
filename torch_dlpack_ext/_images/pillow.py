"""Gives a PIL image the bits of the installed Pillow: by our kernels if they agree with it, or by Pillow."""

import functools
import hashlib
import sys
from collections.abc import Callable
from typing import Any

from .. import _C
from .work import AS_AN_ARRAY, Method, Order, Rect, Work, newest_order

NATIVE_MODES = ("nearest", "bilinear", "bicubic")
OTHER_MODES = ("lanczos", "box", "hamming")
MODES_BY_NUMBER = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box", 5: "hamming"}

# Pillow blends the bands of these as they are. In others it premultiplies alpha, or signs LAB's a and b.
_PLAIN_BANDS = frozenset({"RGB", "L", "CMYK", "YCbCr", "HSV", "RGBX", "RGBa", "La"})
_ORDERS: tuple[Order, ...] = (
    newest_order,
    lambda old, new: old[0] > new[0] and old[0] > 100 * old[1],  # Version 12.3.
    lambda old, new: False,
)
# These sizes lie on both sides of each condition in the orders above.
_PROBES = (
    ((30, 20), (10, 10)),
    ((31, 20), (10, 10)),
    ((20, 5), (19, 9)),
    ((4, 6), (14, 21)),
    ((300, 3), (25, 7)),
    ((301, 3), (25, 7)),
)


def opened(image: Any, mode: str) -> tuple[Any, tuple[int, ...]]:
    """An image whose pixels no longer depend on its file, and the shape of its array."""
    image.load()
    # An animation moves on to other frames, and a file that Pillow has mapped may be overwritten.
    if getattr(image, "is_animated", False) or getattr(image, "map", None) is not None:
        image = image.copy()
    if mode != "nearest" and image.mode in ("P", "PA", "1"):
        raise ValueError(
            f"expected mode='nearest' for a PIL image of mode {image.mode!r}, which has palette indices "
            "or bits; convert it to 'RGB' or 'L' first"
        )
    bands = len(image.getbands())
    return image, (image.height, image.width, bands) if bands > 1 else (image.height, image.width)


def method_for(
    image: Any, mode: str, antialias: bool, described: Callable[[Any, Work], object]
) -> tuple[Method, Order]:
    """`described` makes a Resized of an image and its work."""
    if mode in NATIVE_MODES:
        if image.mode[0] in "IF" or not (antialias or mode == "nearest"):
            return AS_AN_ARRAY  # Its values are wider than bytes, or Pillow has no such filter.
        if (image.mode in _PLAIN_BANDS or mode == "nearest") and (order := installed_order(described)):
            return "as Pillow", order
    elif not antialias:
        raise ValueError(f"expected antialias=True with mode={mode!r}, which is Pillow's own filter")
    return "by Pillow", newest_order


@functools.cache
def installed_order(described: Callable[[Any, Work], object]) -> Order | None:
    """The order with which the kernels give Pillow's bits for every probe. None if there is no such order."""

    def agrees(order: Order, old: tuple[int, int], new: tuple[int, int], mode: str) -> bool:
        noise = hashlib.shake_128().digest(old[0] * old[1] * 3)
        image = sys.modules["PIL.Image"].frombytes("RGB", old[::-1], noise)
        work = Work(
            (*old, 3), (0, 0, *old), new, (0, 0, *new), False, mode, True, order(old, new), "as Pillow"
        )
        ours = bytearray(new[0] * new[1] * 3)
        _C.copy_into(memoryview(ours).cast("B", (*new, 3)), described(image, work))
        return bool(ours == resize(image, work).tobytes())

    cases = [(*probe, mode) for probe in _PROBES for mode in NATIVE_MODES]
    return next((order for order in _ORDERS if all(agrees(order, *case) for case in cases)), None)


def _cut(image: Any, part: Rect) -> Any:
    top, left, height, width = part
    return image if (width, height) == image.size else image.crop((left, top, left + width, top + height))


def resize(image: Any, work: Work) -> Any:
    """A new PIL image."""
    pil = sys.modules["PIL.Image"]
    result = _cut(_cut(image, work.box).resize(work.size[::-1], getattr(pil, work.mode.upper())), work.window)
    return result.transpose(pil.FLIP_LEFT_RIGHT) if work.flip else result
