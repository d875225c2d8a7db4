"""An epoch of 50 batches under `prefetch`'s thread, against the longer of loading alone and stepping alone.

The step sleeps, and so releases the GIL, as one does that waits for a device. A ratio of 1 hides the shorter
of the two completely, and the target allows 15% more time than that.
"""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from case import Probe, Row
from race import verdict
from timing import FULL, median_seconds
from torch.utils.data import DataLoader

import torch_dlpack_ext as tde

BATCHES = 50
TARGET = 0.87


def python_loader() -> DataLoader[Any]:
    """It holds the GIL throughout."""
    samples: Any = [{"values": [0.5] * 100, "label": 1}] * (256 * BATCHES)
    return DataLoader(samples, 256, shuffle=True)


def image_loader() -> DataLoader[Any]:
    images = np.random.default_rng(0).integers(0, 256, (64, 375, 500, 3), np.uint8)
    samples: Any = [{"image": tde.Resized(image, (224, 224))} for image in images] * (BATCHES // 2)
    collator = tde.Collator({"image": partial(tde.stack, permute=(2, 0, 1), scale=1 / 255)})
    return DataLoader(samples, 32, shuffle=True, collate_fn=collator)


def train(batches: Iterable[Any], step: float) -> None:
    for _ in batches:
        time.sleep(step)


def measure(loader: DataLoader[Any], step_over_load: float, work: str) -> Row:
    names: dict[str, Any] = {"loader": loader, "deque": deque, "train": train, "prefetch": tde.prefetch}
    [loading] = median_seconds(["deque(loader, 0)"], names, FULL)
    names["step"] = loading / BATCHES * step_over_load
    statements = [
        "train(prefetch(loader, thread=True), step)",
        "deque(loader, 0)",
        f"train(range({BATCHES}), step)",
    ]
    ours, *alone = median_seconds(statements, names, FULL)
    longer, peer = max(zip(alone, ("loading alone", "stepping alone"), strict=True))
    return Row(work, peer, ours, longer, longer / ours, f"{TARGET}x", verdict(longer / ours, TARGET))


def benchmarks() -> Iterator[Probe]:
    for name, loader in (
        ("default_collate of Python lists", python_loader()),
        ("Resized images", image_loader()),
    ):
        for words, ratio in (("half as long", 0.5), ("as long", 1), ("twice as long", 2)):
            yield Probe(f"{name}, with a step {words}", partial(measure, loader, ratio))
