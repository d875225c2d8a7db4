"""Whole input jobs with real libraries, each written three ways. Run them with `python -m examples.jobs`.

A job has data that is made locally, and three functions from that data to the same batches: `usual` is what
most programs do, `by_hand` is the fastest code we found without this package, and `ours` uses it. A fourth
way is `usual` again, unchanged, under `install()`. torchvision's jobs have only that and `usual`.
"""

from functools import partial
from typing import Any

from . import detection, images, padding_free, recommender, ring, series, tabular, text, tokens, vision
from .harness import Job, Variant

_CROP, _CENTRE, _JITTER = vision.RECIPES


def _unedited(
    name: str, make_data: Any, samples: int, target: float, threads: int = 1, **options: Any
) -> Job:
    return Job(name, vision, make_data, samples, targets=(1, 1, target), threads=threads, **options)


def _folder(recipe: str, how: str, target: float, workers: int = 0, **options: Any) -> Job:
    make_data = partial(vision.make_folder, recipe=recipe, workers=workers)
    return _unedited(f"ImageFolder, {recipe}, {how}", make_data, 256, target, **options)


JOBS = [
    _unedited("MNIST", vision.make_mnist, 8192, 100),
    _unedited("CIFAR, padded crop and flip", vision.make_cifar, 4096, 80),
    _unedited("CIFAR's Compose in a dataset of one's own", vision.make_own, 4096, 5),
    *(
        _folder(recipe, "one thread", target, floor="decoding_alone")
        for recipe, target in ((_CROP, 1.9), (_CENTRE, 2.1), (_JITTER, 2.7))
    ),
    *(_folder(recipe, "two threads", 3.3, threads=2) for recipe in (_CROP, _CENTRE)),
    *(
        _folder(recipe, f"cached, {workers} workers", target, workers, image_cache="1G")
        for recipe, target in ((_CENTRE, 40), (_JITTER, 10), (_CROP, 8))
        for workers in (0, 2)
    ),
    Job(
        "Hugging Face dataset to padded batches",
        text,
        text.make_dataset,
        2048,
        variants=(Variant("one_changed_import", 6, None), Variant("general_collator", 120, 2)),
        targets=(100, 1.5, 90),
    ),
    Job(
        "Hugging Face dataset to padding-free batches",
        padding_free,
        padding_free.make_dataset,
        2048,
        targets=(30, 1, 27),
    ),
    Job("Token windows from a mapped file", tokens, tokens.make_file, 16_384, targets=(6, 1, 1)),
    Job("Time-series windows", series, series.make_series, 32_768),
    Job(
        "TensorDataset",
        tabular,
        tabular.make_dataset,
        131_072,
        variants=(Variant("index_tensors"),),
        targets=(50, 3, 50),
    ),
    Job(
        "TensorDataset, with a small model's training step",
        tabular,
        tabular.make_dataset,
        131_072,
        consume=tabular.train,
    ),
    Job("Shuffled recommender table", recommender, recommender.make_file, 131_072, 1e-6, targets=(1, 3, 1)),
    Job("Ring buffer", ring, ring.make_ring, 100_000, targets=(1, 1.5, 1)),
    *(
        Job(
            f"JPEG files to random crops, {workers} workers",
            images,
            partial(images.make_files, workers=workers),
            256,
            images.TOLERANCE,
            targets=(2.5, 1, 1),
            floor="decoding_alone",
        )
        for workers in (0, 2)
    ),
    Job(
        "JPEG files to padded detection batches",
        detection,
        images.make_files,
        48,
        images.TOLERANCE,
        targets=(2.5, 1, 1),
    ),
]
