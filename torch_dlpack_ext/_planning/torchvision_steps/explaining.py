"""What `explain` says of torchvision's transforms, and of the cache for an ImageFolder."""

import math
import os
from collections.abc import Iterator
from typing import Any

import torch

from .. import image_cache
from ..recognising import name_of
from ..torch_steps import Piece
from . import datasets, runs
from .transforms import TABLE, kind_of

_FILES_FOR_AN_ESTIMATE = 64
_PIXELS_PER_BYTE = {".jpg": 4, ".jpeg": 4, ".webp": 6, ".png": 0.6}


def steps_of(transform: Any) -> Iterator[tuple[str, str | None]]:
    """The name of each step, and why it is left. It is taken that the first gets a PIL image."""
    steps, at = runs.flattened(transform), 0
    while at < len(steps):
        run = runs.run_of(steps[at:])
        reason = runs.obstacle_in_surroundings() or (run.stop if run else "its arguments are too large")
        count = 0 if run is None or runs.obstacle_in_surroundings() else run.steps
        yield from ((name_of(step), None) for step in steps[at : at + count])
        at += count
        if at < len(steps):
            yield name_of(steps[at]), reason
            at += 1
        if run is not None and run.classes is not None:
            while at < len(steps) and name_of(steps[at - 1]) != "ToPILImage":
                yield name_of(steps[at]), "it gets a tensor from a step that is left"
                at += 1


def composes_in(dataset: Any) -> list[Any]:
    """Those that a dataset of the program's own has as attributes, and so is likely to call."""
    kinds = ((each, kind_of(each.__class__)) for each in getattr(dataset, "__dict__", {}).values())
    return [each for each, kind in kinds if kind is not None and kind.row is TABLE["Compose"]]


def obstacle_to_whole_batches(dataset: Any) -> str | None:
    steps = runs.flattened(dataset.transform)
    if dataset.target_transform is not None:
        return "its target_transform needs each sample; apply that to the labels once"
    if not datasets.is_whole(dataset, steps, runs.run_of(steps)):
        return "its samples are made one by one, as its transform is not ours from the image to a tensor"
    return None


def bytes_to_cache(dataset: Any) -> int:
    """No file is read, so the pixels of each are guessed from its length."""
    samples = dataset.samples
    some = range(0, len(samples), len(samples) // _FILES_FOR_AN_ESTIMATE + 1)
    sizes = []
    for source in filter(None, (datasets.sources_of([Piece(dataset, [row], None)]) for row in some)):
        (path,) = source[0].paths
        if os.path.isfile(path):
            pixels = os.path.getsize(path) * _PIXELS_PER_BYTE.get(os.path.splitext(path)[1].lower(), 1 / 3)
            height = max(round(math.sqrt(pixels * 3 / 4)), 3)
            recipe = source[0].prefix.run.pipeline.draw(3, height, height * 4 // 3, torch.Generator())
            sizes.append((math.prod(recipe.shape) if recipe else 4 * height**2) + image_cache.BYTES_PER_ENTRY)
    return len(samples) * sum(sizes) // max(len(sizes), 1)
