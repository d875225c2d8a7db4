"""Whole jobs, with the package and with the best code that does without it.

The first rows are one epoch of each job in [examples/jobs](../examples/jobs), which has the code of every
contender. `usual` is what most programs do, and `by_hand` is the fastest code we found. In a row for
`install()` alone, ours is the usual code, unchanged. "Index tensors" has a sampler that yields a tensor for
each batch. "One changed import" has our collator for transformers on Hugging Face's own dataset, and "general
collator" has `Collator` in its place, on ours. The garbage collector runs, as it does in a job. Only the rows
that say so include a model's step. A cached job is timed from its second epoch,
and its ways do not take turns.
"""

import gc
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from case import Case, Probe, Row
from numpy.typing import NDArray
from race import verdict
from timing import Effort, median_seconds
from torch.utils.data import DataLoader, Dataset, default_collate

from groups.libraries import ARROW_CHUNK_ROUTES, arrow_rows, embeddings

sys.path.append(str(Path(__file__).resolve().parents[2] / "examples"))

# An epoch of the usual code takes about half a second, so it gets fewer rounds than other rows do.
EPOCHS = Effort(seconds=2, least_rounds=5, most_rounds=21)
# The end of a row's name, our contender and the peer.
COMPARISONS = (
    ("against the usual code", "ours", "usual"),
    ("against the best by hand", "ours", "by_hand"),
    ("install() alone", "installed", "usual"),
)


class MirroredImages(Dataset[Any]):
    """Left-right flips, as views with a negative stride, or as the copies that torch needs."""

    def __init__(self, images: NDArray[np.uint8], *, copied: bool = False) -> None:
        self._images = images
        self._copied = copied

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> NDArray[np.uint8]:
        mirrored: NDArray[np.uint8] = self._images[index, :, ::-1]
        return mirrored.copy() if self._copied else mirrored


def last(batches: Iterable[Any]) -> Any:
    """Drops each batch as the next arrives, as a training loop does."""
    return deque(batches, maxlen=1).pop()


def epoch(dataset: Dataset[Any], collate: Callable[[list[Any]], Any], workers: int) -> Any:
    return last(DataLoader(dataset, batch_size=32, collate_fn=collate, num_workers=workers))


def numpy_stack(batch: list[NDArray[np.uint8]]) -> torch.Tensor:
    return torch.from_numpy(np.stack(batch))


def token_batches() -> Case:
    return Case(
        "Token ids: 64 batches of 32 lists of 512",
        "ids = token_ids(2048, 512); batches = [ids[i : i + 32] for i in range(0, 2048, 32)]",
        "last(tde.tensor(b) for b in batches)",
        [
            "last(torch.tensor(b) for b in batches)",
            "last(torch.from_numpy(np.array(b, np.int64)) for b in batches)",
        ],
        helpers={"last": last},
    )


def image_epoch(workers: int) -> Case:
    return Case(
        f"DataLoader epoch: 1,024 mirrored 224 x 224 images, {workers} workers",
        "images = sample((1024, 224, 224, 3), 'u1'); "
        "views, copies = MirroredImages(images), MirroredImages(images, copied=True)",
        f"epoch(views, tde.collate, {workers})",
        [f"epoch(copies, default_collate, {workers})", f"epoch(views, numpy_stack, {workers})"],
        helpers={
            "default_collate": default_collate,
            "epoch": epoch,
            "MirroredImages": MirroredImages,
            "numpy_stack": numpy_stack,
        },
        large=workers > 0,
    )


def parquet_embeddings(path: Path) -> Case:
    def write() -> None:
        table = pa.table({"embedding": embeddings(20_000)})
        pq.write_table(table, path, row_group_size=5000, use_dictionary=False, compression="none")

    def read() -> Any:
        return pq.read_table(path)["embedding"]

    return Case(
        "Parquet file to tensor: 20,000 x 768 embeddings",
        "write()",
        "tde.asarray(read())",
        [f"(lambda x: {route})(read())" for route in ARROW_CHUNK_ROUTES],
        helpers={"arrow_rows": arrow_rows, "read": read, "write": write},
    )


def example_jobs() -> Iterator[Probe]:
    """The rows of a job come from one race between all its ways."""
    # Here, so that the other groups run without these libraries in the process.
    from jobs import JOBS
    from jobs.harness import Job, checked_epochs, running

    @cache
    def seconds(job: Job) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as folder, running(job):
            epochs = checked_epochs(job, job.make_data(Path(folder), job.samples))
            names: dict[str, Any] = {**epochs, "gc": gc}
            calls = [f"gc.enable(); {way}()" for way in epochs]
            # The cache lasts only until another way runs, so those ways do not take turns.
            races = [[call] for call in calls] if job.image_cache else [calls]
            medians = [median for race in races for median in median_seconds(race, names, EPOCHS)]
            names.clear()  # timeit's functions keep `names`, and so the workers, in a cycle.
        return dict(zip(epochs, medians, strict=True))

    def compare(job: Job, way: str, peer: str, target: float, work: str) -> Row:
        ours, theirs = seconds(job)[way], seconds(job)[peer]
        return Row(work, peer, ours, theirs, theirs / ours, f"{target:g}x", verdict(theirs / ours, target))

    def share(job: Job, work: str) -> Row:
        ours = seconds(job).get("ours", seconds(job)["installed"])
        return Row(work, job.floor, ours, seconds(job)[job.floor], None)

    for job in JOBS:
        rows = [(*comparison, target) for comparison, target in zip(COMPARISONS, job.targets, strict=True)]
        rows = [row for row in rows if row[1] == "installed" or hasattr(job.ways, row[1])]
        for way, *targets in job.variants:
            for (ending, _, peer), target in zip(COMPARISONS, targets, strict=False):
                rows += [(f"{way.replace('_', ' ')}, {ending}", way, peer, target)] if target else []
        for ending, way, peer, target in rows:
            yield Probe(f"{job.name}, {ending}", partial(compare, job, way, peer, target), large=True)
        if job.floor:
            yield Probe(f"{job.name}, against {job.floor.replace('_', ' ')}", partial(share, job), large=True)


def benchmarks() -> Iterator[Case | Probe]:
    yield from example_jobs()
    yield token_batches()
    yield image_epoch(workers=0)
    yield image_epoch(workers=2)
    with tempfile.TemporaryDirectory() as folder:
        yield parquet_embeddings(Path(folder) / "embeddings.parquet")
