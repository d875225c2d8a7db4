"""torchvision's own datasets and transforms, as most training scripts have them, with no edits.

MNIST and CIFAR have batches of 128, and random pixels in the shape and layout of the real data. The
folders have the JPEG files of images.py, in batches of 32.
"""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import datasets
from torchvision import transforms as T

from .images import MEAN, STD, make_files

ENDING = [T.ToTensor(), T.Normalize(MEAN, STD)]
PADDED_CROP = T.Compose([T.RandomCrop(32, padding=4), T.RandomHorizontalFlip(), *ENDING])
RECIPES = {
    "random resized crop": [T.RandomResizedCrop(224), T.RandomHorizontalFlip()],
    "resize and centre crop": [T.Resize(256), T.CenterCrop(224)],
    "resize, flip, rotation and colour jitter": [
        T.Resize((224, 224)),
        T.RandomHorizontalFlip(),
        T.RandomRotation(15),
        T.ColorJitter(0.2, 0.2, 0.2, 0.1),
    ],
}


class Data(NamedTuple):
    dataset: Any
    batch: int
    workers: int = 0


def as_if_downloaded(kind: Any, transform: Callable[[Any], Any], data: Any, targets: Any) -> Data:
    dataset = object.__new__(kind)
    datasets.VisionDataset.__init__(dataset, "unused", transform=transform)
    dataset.data, dataset.targets = data, targets
    return Data(dataset, 128)


def noise(*shape: int) -> Any:
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def make_mnist(folder: Path, samples: int) -> Data:
    transform = T.Compose([T.ToTensor(), T.Normalize((0.1307,), (0.3081,))])
    pixels, digits = torch.from_numpy(noise(samples, 28, 28)), torch.arange(samples) % 10
    return as_if_downloaded(datasets.MNIST, transform, pixels, digits)


def make_cifar(folder: Path, samples: int) -> Data:
    pixels, classes = noise(samples, 3, 32, 32).transpose(0, 2, 3, 1), [n % 10 for n in range(samples)]
    return as_if_downloaded(datasets.CIFAR10, PADDED_CROP, pixels, classes)


class Own(Dataset[tuple[Any, int]]):
    def __init__(self, pixels: Any, transform: Callable[[Any], Any]) -> None:
        self.pixels, self.transform = pixels, transform

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.transform(Image.fromarray(self.pixels[index])), index % 10


def make_own(folder: Path, samples: int) -> Data:
    return Data(Own(noise(samples, 32, 32, 3), PADDED_CROP), 128)


def make_folder(folder: Path, samples: int, recipe: str, workers: int = 0) -> Data:
    (folder / "photos").mkdir()
    make_files(folder / "photos", samples)
    time.sleep(0.1)  # A file that has only just been written is not cached.
    return Data(datasets.ImageFolder(folder, T.Compose([*RECIPES[recipe], *ENDING])), 32, workers)


def usual(data: Data) -> DataLoader[Any]:
    lasting = data.workers > 0
    return DataLoader(data.dataset, data.batch, True, num_workers=data.workers, persistent_workers=lasting)


def decoding_alone(data: Data) -> DataLoader[Any]:
    def decode(rows: list[int]) -> None:
        for row in rows:
            Image.open(data.dataset.samples[row][0]).load()

    rows: Any = range(len(data.dataset))
    return DataLoader(rows, data.batch, True, collate_fn=decode)
