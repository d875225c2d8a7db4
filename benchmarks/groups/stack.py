"""Images to model input. `stack` runs batch after batch, and so in reused memory, as it does in a job."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np
import torch
from case import Case
from numpy.typing import NDArray
from PIL import Image
from torchvision import transforms
from torchvision.transforms import v2

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLASSIC = transforms.Compose([transforms.ToTensor(), transforms.Normalize(MEAN, STD)])
BATCHED = v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)])
TO_IMAGE = v2.ToImage()


def blob(frames: Sequence[NDArray[np.uint8]]) -> Any:
    """`blobFromImages` with a scale for each channel, which is what a `std` needs."""
    options = cv2.dnn.Image2BlobParams()
    options.scalefactor = [1 / (255 * std) for std in STD]
    options.mean = [255 * mean for mean in MEAN]
    options.swapRB = True
    return cv2.dnn.blobFromImagesWithParams(frames, options)


def in_place(frames: Sequence[NDArray[np.uint8]]) -> torch.Tensor:
    batch = torch.empty(len(frames), 3, *frames[0].shape[:2])
    for row, frame in zip(batch, frames, strict=True):
        row.copy_(torch.from_numpy(frame).permute(2, 0, 1))
    return batch.sub_(255 * torch.tensor(MEAN)[:, None, None]).div_(255 * torch.tensor(STD)[:, None, None])


HELPERS = {
    "BATCHED": BATCHED,
    "blob": blob,
    "CLASSIC": CLASSIC,
    "cv2": cv2,
    "Image": Image,
    "IMAGENET": {"permute": (2, 0, 1), "scale": 1 / 255, "mean": MEAN, "std": STD},
    "in_place": in_place,
    "TO_IMAGE": TO_IMAGE,
}
image_case = partial(Case, helpers=HELPERS, tolerance=1e-5)


def benchmarks() -> Iterator[Case]:
    for height, width in ((224, 224), (223, 227)):
        size = f"{height} x {width}"
        yield image_case(
            f"32 PIL images, {size}, to normalised NCHW",
            f"x = [Image.fromarray(pixels) for pixels in sample((32, {height}, {width}, 3), 'u1')]",
            "tde.stack(x, **IMAGENET)",
            [
                "torch.stack([CLASSIC(i) for i in x])",
                "torch.stack([BATCHED(TO_IMAGE(i)) for i in x])",
                "BATCHED(torch.stack([TO_IMAGE(i) for i in x]))",
            ],
            8,
        )
        yield image_case(
            f"32 BGR ndarrays, {size}, to normalised NCHW",
            f"x = [pixels.copy() for pixels in sample((32, {height}, {width}, 3), 'u1')]",
            "tde.stack([bgr[..., ::-1] for bgr in x], **IMAGENET)",
            ["blob(x)"],
            3,
        )
        yield image_case(
            f"256 ndarrays, {size}, to normalised NCHW",
            f"x = [pixels.copy() for pixels in sample((256, {height}, {width}, 3), 'u1')]",
            "tde.stack(x, **IMAGENET)",
            ["in_place(x)"],
            3,
            large=True,
        )
        yield image_case(
            f"64 PIL images, {size}, to uint8",
            f"x = [Image.fromarray(pixels) for pixels in sample((64, {height}, {width}, 3), 'u1')]",
            "tde.stack(x)",
            ["np.array(x)"],
            3,
        )
    yield image_case(
        "65,536 rows of 100 float32 features, standardised",
        "x = sample((65_536, 100)); t = torch.from_numpy(x); mean, std = t.mean(0), t.std(0)",
        "tde.stack(x, mean=mean, std=std)",
        ["(t - mean).div_(std)"],
    )
