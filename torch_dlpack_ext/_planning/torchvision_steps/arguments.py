"""Reads a transform's attributes. Each function raises Left for a value that we have no kernel for."""

import enum
import math
from typing import Any

import numpy as np
import torch
from PIL import Image

_LONGEST_SIDE = 2**20
_LARGEST_NUMBER = 1e6


class Left(Exception):
    """A step is left to torchvision, for this reason."""


def refuse(name: str, value: object) -> Left:
    return Left(f"we have no kernel for its {name}, {value!r:.60}")


def number(value: Any, name: str) -> float:
    if type(value) not in (int, float, np.float64) or not abs(value) <= _LARGEST_NUMBER:
        raise refuse(name, value)
    return float(value)


def span(value: Any, name: str, least: float = -math.inf, most: float = math.inf) -> tuple[float, float]:
    if type(value) not in (list, tuple) or len(value) != 2:
        raise refuse(name, value)
    low, high = (number(each, name) for each in value)
    if not least <= low <= high <= most:
        raise refuse(name, value)
    return low, high


def integers(value: Any, name: str, counts: tuple[int, ...], least: int = 1) -> list[int]:
    given = list(value) if type(value) in (list, tuple) else [value]
    if len(given) not in counts or not all(
        type(each) is int and least <= each <= _LONGEST_SIDE for each in given
    ):
        raise refuse(name, value)
    return given


def size(value: Any) -> list[int]:
    return integers(value, "size", (2,))


def widths(value: Any) -> list[int]:
    """Left, top, right and bottom."""
    return (integers(value, "padding", (1, 2, 4), least=-_LONGEST_SIDE) * 4)[:4]


def filter_of(own: dict[str, Any], is_v2: bool) -> str:
    if own.get("antialias") is False:
        raise Left("torchvision warns that it ignores antialias=False for a PIL image; leave that out")
    given = own["interpolation"]
    name = given.value if isinstance(given, enum.Enum) else given
    names = {"nearest-exact": "nearest", 0: "nearest", 2: "bilinear", 3: "bicubic"}
    is_taken = type(name) in (str, int) and (is_v2 or type(given) is not str)
    if not is_taken or (name := names.get(name, name)) not in names.values():
        raise refuse("interpolation", given)
    return str(name)


def fill_of(own: dict[str, Any]) -> list[int]:
    """One level, or one for each of three channels. v2 keeps a fill for each class of input."""
    given = own["fill"]
    if "_fill" in own:
        by_class = own["_fill"]
        is_for_pillow = any(isinstance(key, type) and issubclass(key, Image.Image) for key in by_class)
        if type(by_class) is not dict or is_for_pillow or "others" not in by_class:
            raise refuse("fill", given)
        given = by_class["others"]
    listed = given if type(given) in (list, tuple) else [0 if given is None else given]
    levels = [int(number(each, "fill")) for each in listed]
    if len(levels) not in (1, 3) or not 0 <= min(levels) <= max(levels) <= 255:
        raise refuse("fill", given)
    return levels


def contents(value: Any) -> Any:
    """A few numbers in a tensor, an ndarray or one of NumPy's scalars, as plain values. Otherwise None."""
    is_tensor = type(value) is torch.Tensor and value.is_cpu and not value.requires_grad
    is_array = type(value) is np.ndarray or isinstance(value, np.generic)
    if (is_tensor or (is_array and value.dtype.kind in "fiu")) and math.prod(value.shape) <= 3:
        return str(value.dtype), value.tolist()
    return None


def require_few_numbers(value: Any, name: str) -> None:
    for each in value if type(value) in (list, tuple) else [value]:
        if type(each) not in (int, float) and contents(each) is None:
            raise refuse(name, value)
