"""What is to be done to one image, in the form that the native code reads by name."""

from collections.abc import Callable
from typing import Literal, NamedTuple

Rect = tuple[int, ...]
"""(top, left, height, width)"""
Size = tuple[int, ...]
"""(height, width)"""
Order = Callable[[Size, Size], bool]
"""Says whether an image of the first size has its height resized before its width, to reach the second."""
Method = Literal["as an array", "as Pillow", "by Pillow"]
"""The first two differ only in the pixels that "nearest" picks. For the third, Pillow is called."""


class Work(NamedTuple):
    """The native code trusts that the box lies inside `image_shape`, and the window inside `size`."""

    image_shape: tuple[int, ...]
    box: Rect
    size: Size
    window: Rect
    flip: bool
    mode: str
    antialias: bool
    height_first: bool
    """It matters for uint8, which is rounded between the two passes."""
    method: Method


def newest_order(old: Size, new: Size) -> bool:
    """That of Pillow 13, which arrays follow too, whatever is installed."""
    return old[0] > new[0] and old[0] - new[0] > 2 * (old[1] - new[1])


AS_AN_ARRAY: tuple[Method, Order] = ("as an array", newest_order)
