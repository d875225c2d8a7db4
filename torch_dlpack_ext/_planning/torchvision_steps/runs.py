"""Finds the fused run for some transforms as they are just now, and applies a list of steps with it.

A run is kept under a fingerprint of all that it depends on. So it follows any change, it serves every Compose
that is like another, and it keeps none of the program's objects alive.
"""

import enum
import functools
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageOps

from ... import _C
from ..recognising import Attempt, is_from, is_watched, ours_first
from . import arguments
from .fusing import Run, fuse, one_by_one
from .probes import require_agreement
from .transforms import HOOKS, TABLE, Kind, kind_of, own_kind, steps_in

_MOST_KEPT = 256
_OF_IMAGES = ("convert", "crop", "resize", "rotate", "transform", "transpose", "tobytes")
_OF_PILLOW = (
    *((Image.Image, name) for name in _OF_IMAGES),
    (ImageEnhance._Enhance, "enhance"),
    (vars(Image), "blend"),
    (vars(ImageOps), "expand"),
)
_OF_TORCH = tuple((vars(torch), name) for name in ("rand", "randint", "randperm"))
_GLOBAL_HOOKS = tuple((vars(torch.nn.modules.module), f"_global{name}") for name in HOOKS)


class _Surroundings:
    """In a fingerprint it stands for what all transforms depend on."""


def obstacle_in_surroundings() -> str | None:
    if torch.get_default_dtype() is not torch.float32 or torch._C._get_default_device() != "cpu":
        return "it draws its numbers in the default dtype and device, which are not float32 and the CPU"
    return None


def _require(kind: Kind) -> None:
    for holder, name in _OF_PILLOW:
        if not is_from(holder.get(name) if isinstance(holder, dict) else getattr(holder, name), "PIL"):
            raise arguments.Left(f"Pillow's {name} has been replaced")
    for module, name in _OF_TORCH:
        if type(module[name]) is not types.BuiltinFunctionType:
            raise arguments.Left(f"torch.{name} has been replaced")
    if any(module[name] for module, name in _GLOBAL_HOOKS):
        raise arguments.Left("a hook is registered for all modules")
    require_agreement(kind)


class _Ways(dict[type, Any]):
    """How `_C._fingerprint` goes into a value of each class."""

    def __missing__(self, own_class: type) -> Any:
        way: Any = None
        if (kind := kind_of(own_class)) is not None:
            way = (*kind.row.attributes.split(), *kind.methods, *kind.functions, *HOOKS)
            way = tuple(sys.intern(each) if type(each) is str else each for each in way)
            if (setting := sys.modules.get("torchvision.tv_tensors._torch_function_helpers")) and kind.is_v2:
                way += ((vars(setting), "_TORCHFUNCTION_SUBCLASS"),)
        elif issubclass(own_class, enum.Enum | torch.dtype | type):
            way = True
        elif issubclass(own_class, torch.Tensor | np.ndarray | np.generic):
            way = arguments.contents
        if len(self) > _MOST_KEPT:
            self.clear()
        self[_Surroundings] = (*_OF_PILLOW, *_OF_TORCH, *_GLOBAL_HOOKS, (vars(Image), "MAX_IMAGE_PIXELS"))
        self[torch.nn.ModuleList] = ("_modules",)
        return self.setdefault(own_class, way)


_ways, _surroundings = _Ways(), _Surroundings()
kept: dict[object, Run | None] = {}
"""None marks steps that have been seen once."""


def run_of(steps: Sequence[Any], waits: bool = False) -> Run | None:
    """One that `waits` is made at the second sight, as a program may make new steps for each sample."""
    key = _C._fingerprint((_surroundings, steps), _ways)
    if (run := kept.get(key)) is None and key is not None:
        if not waits or key in kept:
            run = fuse(steps, _require)
        if len(kept) > _MOST_KEPT:
            kept.clear()
        kept[key] = run
    return run


def flattened(transform: Any, depth: int = 0) -> list[Any]:
    """The steps that it calls in turn, with every Compose opened that is torchvision's own."""
    kind = kind_of(type(transform))  # type: ignore[arg-type]
    if kind is None or kind.row is not TABLE["Compose"] or depth > 8:
        return [] if transform is None and depth == 0 else [transform]
    try:
        require_agreement(own_kind(transform))
        return [each for step in steps_in(transform) for each in flattened(step, depth + 1)]
    except (arguments.Left, AttributeError):
        return [transform]


@functools.lru_cache(_MOST_KEPT)
def _is_pillows(own_class: type) -> bool:
    return issubclass(own_class, Image.Image) and all(
        getattr(own_class, name) is getattr(Image.Image, name)
        for name in (*_OF_IMAGES, "__array_interface__")
    )


def _failing_once(image: Any, error: Exception) -> Callable[[], None]:
    waiting = [error]  # A name for it in the frame that raises would make a cycle with its traceback.

    def load() -> None:
        del image.load
        raise waiting.pop()

    return load


def _fused(run: Run, steps: Sequence[Any], image: Any, attempt: Attempt) -> Any:
    if run.classes is None and run.fixed == 0 and getattr(image, "tile", None):
        return one_by_one(steps, image)  # They may all be skipped, and leave the file unread.
    try:
        image.load()
    except Exception as error:
        # It is raised again where torchvision would load, after as many draws. Pillow's second attempt at a
        # broken file may succeed, with half an image.
        image.load = _failing_once(image, error)
        return one_by_one(steps, image)
    return attempt(None, functools.partial(one_by_one, steps), run.on_image, image)


def apply(steps: Sequence[Any], value: Any, attempt: Attempt = ours_first) -> Any:
    """What calling each step in turn gives."""
    at = 0
    while at < len(steps):
        run = None
        if _is_pillows(type(value)) and not (is_watched() or obstacle_in_surroundings()):  # type: ignore[arg-type]
            run = run_of(steps[at:], waits=True) if type(_ways[type(steps[at])]) is tuple else None
        if run is None or run.steps == 0:
            value = steps[at](value)
            at += 1
        else:
            value = _fused(run, steps[at : at + run.steps], value, attempt)
            at += run.steps
    return value
