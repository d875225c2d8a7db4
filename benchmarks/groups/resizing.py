"""32 images to a normalised 224 x 224 batch with `Resized`, on one thread and on two.

torchvision v2 and OpenCV round at other steps, so their values may differ from ours by two levels of a byte.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import cv2
import numpy as np
import torch
from case import Case
from torchvision import transforms
from torchvision.transforms import v2

from groups.stack import BATCHED, CLASSIC, HELPERS, MEAN, STD

SIZE = (224, 224)


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads(), cv2.getNumThreads()
    torch.set_num_threads(count)
    cv2.setNumThreads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before[0])
        cv2.setNumThreads(before[1])


def frames(height: int, width: int, spread: int) -> list[Any]:
    """Each is up to `spread` pixels larger or smaller."""
    rng = np.random.default_rng(0)
    sizes = rng.integers(-spread, spread + 1, (32, 2)) + np.array([height, width])
    return [rng.integers(256, size=(*size, 3), dtype=np.uint8) for size in sizes]


def by_pillow(images: Sequence[Any]) -> torch.Tensor:
    resize = transforms.Resize(SIZE)
    return torch.stack([CLASSIC(resize(image)) for image in images])


def by_v2(images: Sequence[torch.Tensor]) -> Any:
    """The tensors are channels-last, which its kernel is fastest for."""
    return BATCHED(torch.stack([v2.functional.resize(image, list(SIZE)) for image in images]))


def by_opencv(images: Sequence[Any]) -> Any:
    options = cv2.dnn.Image2BlobParams()
    options.scalefactor = [1 / (255 * std) for std in STD]
    options.mean = [255 * mean for mean in MEAN]
    options.size = SIZE
    return cv2.dnn.blobFromImagesWithParams(images, options)


def benchmarks() -> Iterator[Case]:
    helpers = {each.__name__: each for each in (threads, frames, by_pillow, by_v2, by_opencv)}
    ours = "tde.stack([tde.Resized(i, (224, 224){}) for i in x], **IMAGENET)"
    as_tensors = "t = [torch.from_numpy(i).permute(2, 0, 1) for i in x]"
    photographs, video = "frames(375, 500, 40)", "frames(1080, 1920, 0)"
    for count, label in ((1, "1 thread"), (2, "2 threads")):
        case = partial(
            Case, helpers={**HELPERS, **helpers}, context=f"threads({count})", tolerance=2.01 / 255 / min(STD)
        )
        yield case(
            f"PIL images of about 500 x 375, {label}",
            f"x = [Image.fromarray(i) for i in {photographs}]",
            ours.format(""),
            ["by_pillow(x)"],
            7,
        )
        yield case(
            f"Arrays of about 500 x 375, {label}",
            f"x = {photographs}; {as_tensors}",
            ours.format(""),
            ["by_v2(t)"],
            2.2,
        )
        yield case(
            f"The same with antialias=False, {label}",
            f"x = {photographs}",
            ours.format(", antialias=False"),
            ["by_opencv(x)"],
            1.5,
        )
        yield case(f"1080p frames, {label}", f"x = {video}; {as_tensors}", ours.format(""), ["by_v2(t)"], 2)
