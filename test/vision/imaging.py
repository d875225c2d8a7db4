"""torchvision's datasets with no download, and seeded random transforms."""

import random
import time
import warnings

import numpy as np
import torch
from PIL import Image
from torchvision import datasets
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode, v2

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


def photo(seed, mode="RGB", least=20):
    rng = random.Random(seed)
    size = rng.randint(least, 2 * least), rng.randint(least, 2 * least)
    return Image.fromarray(noise(*size, 3, seed=seed)).convert(mode)


def ending(package=v1):
    to_floats = [v1.ToTensor()] if package is v1 else [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    return [*to_floats, package.Normalize(MEAN, STD)]


def in_memory(kind, transform, rows=12):
    """As it stands once its files are read."""
    kind = getattr(datasets, kind) if isinstance(kind, str) else kind
    data = object.__new__(kind)
    datasets.VisionDataset.__init__(data, "unused", transform=transform)
    if issubclass(kind, datasets.MNIST):
        vars(data).update(data=torch.from_numpy(noise(rows, 28, 28)), targets=torch.arange(rows) % 10)
    elif issubclass(kind, datasets.CIFAR10):
        vars(data).update(data=noise(rows, 3, 32, 32).transpose(0, 2, 3, 1), targets=list(range(rows)))
    else:
        vars(data).update(data=noise(rows, 3, 32, 32), labels=np.arange(rows, dtype="u1"))
    return data


def write_folder(root, count=8, least=20):
    """Every file is named .jpg, whatever it holds. They are old enough to be cached."""
    kinds = [("RGB", "JPEG"), ("L", "JPEG"), ("CMYK", "JPEG"), ("RGBA", "PNG"), ("P", "GIF"), ("L", "BMP")]
    for number in range(count):
        mode, kind = kinds[number % len(kinds)]
        (root / str(number % 2)).mkdir(exist_ok=True)
        path = root / str(number % 2) / f"{number}.jpg"
        photo(number, mode, least).save(path, kind, progressive=number >= len(kinds), dpi=(number + 9, 72))
    time.sleep(0.05)
    return root


def random_step(rng, package, depth=0):
    def size():
        return rng.choice([rng.randint(2, 40), (rng.randint(2, 40), rng.randint(2, 40))])

    def some(**choices):
        return {name: rng.choice(values) for name, values in choices.items() if rng.random() < 0.4}

    def inner():
        return [random_step(rng, package, depth + 1) for _ in range(rng.randint(1, 2))]

    filters = [*InterpolationMode][:6]
    fills = [0, 200, 7.9, (1, 2, 3), [5], 300]
    padding = rng.choice([3, (1, 4), [2], (1, 0, 5, 2), (-2, 1, 0, -3), 0, 30])
    border = some(fill=fills, padding_mode=["constant", "edge", "reflect", "symmetric"])
    amounts = [0.4, 1.5, (0.5, 0.5), (0, 0)]
    makers = [
        lambda: package.Resize(size(), **some(interpolation=filters, max_size=[None, None, 41])),
        lambda: package.CenterCrop(size()),
        lambda: package.Pad(padding, **border),
        lambda: package.RandomCrop(size(), rng.choice([None, padding]), rng.random() < 0.8, **border),
        lambda: package.RandomResizedCrop(
            size(),
            **some(scale=[(0.5, 1), (1, 3)], ratio=[(1, 1), (0.1, 0.2), (3, 9)], interpolation=filters),
        ),
        lambda: package.RandomHorizontalFlip(**some(p=[0, 0.3, 1])),
        lambda: package.RandomVerticalFlip(**some(p=[0, 0.3, 1])),
        lambda: package.RandomRotation(
            rng.choice([15, 180, 0, (90, 90), (-270, -270), (180, 180), (10, 700)]),
            **some(interpolation=filters, expand=[True], center=[(0, 0), (7.5, 3)], fill=fills),
        ),
        lambda: package.ColorJitter(
            **some(brightness=amounts, contrast=amounts, saturation=amounts, hue=[0.1, 0.5, (0.2, 0.3)])
        ),
        lambda: package.Grayscale(rng.choice([1, 3, 3])),
        lambda: package.RandomGrayscale(0.5),
        lambda: package.Lambda(lambda image: image.rotate(float(torch.rand(1)) + len(image.info))),
        lambda: package.RandomApply(rng.choice([list, tuple])(inner()), rng.random()),
        lambda: package.Compose(inner()),
    ]
    return rng.choice(makers[: -2 if depth > 1 else None])()


def random_ending(rng, package):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # v2's ToTensor is deprecated.
        steps = [rng.choice([package.ToTensor, package.ToTensor, package.PILToTensor, v2.ToImage])()]
    if type(steps[0]).__name__ != "ToTensor" and rng.random() < 0.9:
        dtype = rng.choice(
            [torch.float32, torch.float32, torch.bfloat16, torch.float64, torch.half, torch.int16]
        )
        steps.append(v2.ToDtype(dtype, scale=rng.random() < 0.8))
    mean, std = rng.choice([(MEAN, STD), ((0.5,), (0.25,)), (torch.tensor([0.1]), np.array([3.0]))])
    value = rng.choice([0, 0.3, "random", (1, 2, 3)])
    later = [
        (0.7, package.Normalize(mean, std, inplace=rng.random() < 0.2)),
        (0.3, package.RandomErasing(0.7, rng.choice([(0.02, 0.33), (0, 0.01), (0.9, 1)]), value=value)),
        (0.1, package.RandomHorizontalFlip()),
        (0.1, package.Normalize((1.0,), (2.0,))),
        (0.2, v2.ToPureTensor()),
    ]
    return steps + [step for chance, step in later if rng.random() < chance]


def random_transform(rng, to_one_size):
    package = rng.choice([v1, v2])
    steps = [random_step(rng, package if rng.random() < 0.9 else v1) for _ in range(rng.randrange(5))]
    if to_one_size:
        steps.append(rng.choice([package.Resize, package.CenterCrop, package.RandomResizedCrop])((9, 14)))
    if to_one_size or not steps or rng.random() < 0.7:
        steps += random_ending(rng, package)
    return package.Compose(steps)
