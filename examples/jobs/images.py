"""Labelled 224 x 224 images to shuffled, normalised batches of 32, with two workers.

The images are either decoded already or JPEG files. Every way decodes with Pillow, as torchvision's own
decoders are deprecated. None resizes or augments, which would narrow the gaps further.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

import torch_dlpack_ext as tde

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
Sources = Sequence[Image.Image | Path]

loader = partial(DataLoader, batch_size=32, shuffle=True, num_workers=2, persistent_workers=True)


def make_decoded(folder: Path, samples: int) -> list[Image.Image]:
    """Enlarged noise, which compresses about as well as a photograph."""
    noise = np.random.default_rng(0).integers(256, size=(samples, 28, 28, 3), dtype=np.uint8)
    return [Image.fromarray(pixels).resize((224, 224)) for pixels in noise]


def make_files(folder: Path, samples: int) -> list[Path]:
    paths = [folder / f"{n}.jpg" for n in range(samples)]
    for image, path in zip(make_decoded(folder, samples), paths, strict=True):
        image.save(path, quality=90)
    return paths


class Images(Dataset[tuple[Any, int]]):
    def __init__(self, sources: Sources, transform: Callable[[Image.Image], Any] | None = None) -> None:
        self.sources = sources
        self.transform = transform

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        image = self.sources[index]
        if isinstance(image, Path):
            image = Image.open(image)
            image.load()
        return self.transform(image) if self.transform else image, index % 10


def usual(sources: Sources) -> DataLoader[Any]:
    transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize(MEAN, STD)])
    return loader(Images(sources, transform))


class Normalised:
    """Normalises in the main process, so that only a quarter of the bytes cross from the workers."""

    def __init__(self, batches: DataLoader[Any]) -> None:
        self.batches = batches

    def __iter__(self) -> Iterator[Any]:
        mean, std = torch.tensor([MEAN, STD])[..., None, None]
        for pixels, labels in self.batches:
            yield pixels.float().mul_(1 / (255 * std)).sub_(mean / std), labels


def planes(image: Image.Image) -> torch.Tensor:
    return torch.from_numpy(np.stack([np.asarray(band) for band in image.split()]))


def by_hand(sources: Sources) -> Normalised:
    return Normalised(loader(Images(sources, planes)))


def ours(sources: Sources) -> DataLoader[Any]:
    normalise = partial(tde.stack, permute=(2, 0, 1), scale=1 / 255, mean=MEAN, std=STD)
    return loader(Images(sources), collate_fn=tde.Collator({0: normalise}))
