"""One DataLoader epoch with two workers, through `Collator`. The workers are persistent, and have started."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from case import Case
from torch.utils.data import DataLoader, Dataset

from groups.stack import HELPERS as IMAGE_HELPERS

BATCH = 32


class Repeated(Dataset[Any]):
    """An epoch of `batches` batches that goes round and round `samples`."""

    def __init__(self, samples: Sequence[Any], batches: int, transform: Callable[[Any], Any] | None) -> None:
        self._samples = samples
        self._length = batches * BATCH
        self._transform = transform

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Any:
        sample = self._samples[index % len(self._samples)]
        return self._transform(sample) if self._transform else sample


def loader(samples: Sequence[Any], batches: int, collate: Any = None, transform: Any = None) -> Any:
    dataset = Repeated(samples, batches, transform)
    return DataLoader(dataset, BATCH, collate_fn=collate, num_workers=2, persistent_workers=True)


def epoch(batches: DataLoader[Any]) -> Any:
    """Drops each batch as the next arrives, as a training loop does, and returns the last."""
    return deque(batches, maxlen=1).pop()


def loader_case(work: str, setup: str, target: float, tolerance: float = 0) -> Case:
    helpers = {**IMAGE_HELPERS, "epoch": epoch, "loader": loader, "partial": partial}
    peers = ["epoch(default_collate_loader)"]
    return Case(work, setup, "epoch(ours)", peers, target, tolerance=tolerance, helpers=helpers)


def benchmarks() -> Iterator[Case]:
    yield loader_case(
        "64 batches of 32 samples of 8 fields, 128 int64 each",
        "x = [{f'field{n}': row for n, row in enumerate(rows)} for rows in sample((256, 8, 128), 'i8')]; "
        "ours, default_collate_loader = loader(x, 64, tde.Collator()), loader(x, 64)",
        6,
    )
    yield loader_case(
        "16 batches of 32 float32 images of 3 x 224 x 224",
        "x = list(torch.from_numpy(sample((128, 3, 224, 224)))); "
        "ours, default_collate_loader = loader(x, 16, tde.Collator()), loader(x, 16)",
        3.5,
    )
    yield loader_case(
        "16 batches of 32 PIL images of 224 x 224, normalised, against torchvision's transforms",
        "x = [{'image': Image.fromarray(pixels)} for pixels in sample((128, 224, 224, 3), 'u1')]; "
        "ours = loader(x, 16, tde.Collator({'image': partial(tde.stack, **IMAGENET)})); "
        "default_collate_loader = loader(x, 16, transform=lambda row: {'image': CLASSIC(row['image'])})",
        5,
        tolerance=1e-5,
    )
