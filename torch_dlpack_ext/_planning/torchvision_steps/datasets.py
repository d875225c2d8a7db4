"""torchvision's datasets: those that hold an array of images, and ImageFolder."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch.utils.data import default_collate
from torchvision import datasets

from ... import _C
from ..recognising import DISAGREES, Forwarding, own_method, probe, verdicts
from ..torch_steps import Piece
from . import files, runs
from .fusing import Run, noise

_METHODS = ("__getitem__", "__getitems__")
_TABLES = (list, tuple, np.ndarray, torch.Tensor)


class Layout(NamedTuple):
    labels: str
    """The attribute that has them."""
    makes_ints: bool
    holder: type = np.ndarray
    is_planar: bool = False


LAYOUTS = {
    datasets.MNIST: Layout("targets", makes_ints=True, holder=torch.Tensor),
    datasets.CIFAR10: Layout("targets", makes_ints=False),
    datasets.SVHN: Layout("labels", makes_ints=True, is_planar=True),
    datasets.STL10: Layout("labels", makes_ints=True, is_planar=True),
    datasets.DatasetFolder: Layout("samples", makes_ints=False),
}


@functools.lru_cache(256)
def base_of(own_class: type) -> Any:
    return next((each for each in own_class.__mro__ if each in LAYOUTS), None)


def is_folder(dataset: object) -> bool:
    return isinstance(dataset, datasets.DatasetFolder)


def _images_of(dataset: Any, layout: Layout) -> Any:
    """With the axes (image, height, width), and one more for colours. None if they are in another form."""
    if type(dataset.data) is not layout.holder:
        return None
    data = vars(dataset)["data"]
    if layout.holder is torch.Tensor:
        is_plain = data.is_cpu and data.layout == torch.strided
        return data if is_plain and data.dtype is torch.uint8 and data.ndim == 3 else None
    if layout.is_planar:
        data = data.transpose(0, 2, 3, 1) if data.ndim == 4 else None
    return (
        data
        if data is not None and data.dtype == np.uint8 and data.ndim > 2 and data.shape[3:] in ((), (3,))
        else None
    )


def _agrees(base: Any, dataset: Any) -> bool | None:
    """The library's `__getitem__` runs on a stand-in with one sample, whose steps mark their input."""
    layout, marks = LAYOUTS[base], {"transform": lambda x: [x], "target_transform": lambda y: [y]}
    if base is datasets.DatasetFolder:
        stand_in = Forwarding(dataset, samples=[("path", 7)], loader=str.upper, **marks)
        return probe(lambda: (["PATH"], [7]), lambda: base.__getitem__(stand_in, 0))
    is_tensor = layout.holder is torch.Tensor
    image = noise("L" if is_tensor else "RGB")
    data = np.array(image)[None].transpose(0, 3, 1, 2) if layout.is_planar else np.array(image)[None]
    own = {"data": torch.from_numpy(data) if is_tensor else data, layout.labels: [7.0]}
    return probe(
        lambda: ([image], [7 if layout.makes_ints else 7.0]),
        lambda: base.__getitem__(Forwarding(dataset, **own, **marks), 0),
    )


def obstacle_in(dataset: Any) -> str | None:
    if (base := base_of(type(dataset))) is None:  # type: ignore[arg-type]
        return "its own code makes its samples"
    layout, own = LAYOUTS[base], vars(dataset)
    if reason := own_method(dataset, base, _METHODS):
        return reason
    for name in (
        layout.labels,
        "loader" if base is datasets.DatasetFolder else "data",
        "transform",
        "target_transform",
    ):
        if name not in own or hasattr(type(dataset), name):
            return f"its {name} is not a plain attribute"
    if type(own[layout.labels]) not in _TABLES:
        return f"its {layout.labels} are a {type(own[layout.labels]).__name__}; make them a list"
    if base is datasets.DatasetFolder:
        reason = files.obstacle_in_loader(dataset.loader)
    elif _images_of(dataset, layout) is None:
        reason = "its data is not the usual array of uint8"
    if verdicts.get(base) is None:
        verdicts[base] = _agrees(base, dataset)
    return reason or (None if verdicts[base] else DISAGREES) or runs.obstacle_in_surroundings()


class Source:
    """One dataset's part in a batch."""

    def __init__(self, dataset: Any, rows: list[Any]) -> None:
        """Raises for a row or a label that the dataset would refuse too."""
        layout = LAYOUTS[base_of(type(dataset))]  # type: ignore[arg-type]
        self.dataset, self.rows = dataset, rows
        self.steps = runs.flattened(dataset.transform)
        self.run = runs.run_of(self.steps)
        self.is_whole = is_whole(dataset, self.steps, self.run)
        self.paths: list[str] = []
        self.labels: Any = None
        table = getattr(dataset, layout.labels)
        if layout.labels == "samples":
            paths, self.labels = zip(*[table[row] for row in rows], strict=True)
            self.paths = [os.fsdecode(path) for path in paths]
            return
        self.images = _images_of(dataset, layout)
        if (
            layout.makes_ints
            and type(table) is torch.Tensor
            and table.dtype is torch.int64
            and table.ndim == 1
        ):
            self.labels = next(iter(_C._gather_tensors([((table,), rows, None)]) or ()), None)
        if self.labels is None:
            self.labels = (
                [int(table[row]) for row in rows] if layout.makes_ints else [table[row] for row in rows]
            )

    @functools.cached_property
    def prefix(self) -> files.Prefix:
        assert self.run is not None
        run = runs.run_of(self.steps[: self.run.fixed])
        assert run is not None
        return files.Prefix.of(run, needs_info=self.run.classes is None)

    @functools.cached_property
    def after_prefix(self) -> Run | None:
        return runs.run_of(self.steps[self.prefix.run.steps :])

    def is_as_it_was(self, at: int) -> bool:
        """Code that we don't know may change the dataset or its transform in the middle of a batch."""
        steps = runs.flattened(self.dataset.transform)
        path, label = self.dataset.samples[self.rows[at]]
        return (
            list(map(id, steps)) == list(map(id, self.steps))
            and runs.run_of(steps) is self.run
            and os.fsdecode(path) == self.paths[at]
            and (label is self.labels[at] or type(self.dataset.samples) is np.ndarray)
        )

    def finished(self, loaded: files.Loaded) -> Any:
        return runs.apply(
            self.steps[0 if loaded.info is None else self.prefix.run.steps :], loaded.as_image()
        )


def is_whole(dataset: Any, steps: list[Any], run: Run | None) -> bool:
    """Whether no code that we don't know has a part in a sample."""
    return run is not None and run.steps == len(steps) and run.stacks and dataset.target_transform is None


def sources_of(pieces: list[Piece]) -> list[Source] | None:
    sources = []
    for dataset, rows, _ in pieces:
        if obstacle_in(dataset) or set(map(type, rows)) != {int}:
            return None
        try:
            sources.append(Source(dataset, rows))
        except (LookupError, TypeError, ValueError, RuntimeError, OverflowError):
            return None
    return sources if all(each.run is not None for each in sources) else None


def _in_order(pieces: list[Piece], sources: list[Source]) -> list[tuple[Source, int]]:
    """For each sample, its source and its place among that source's rows."""
    placed = [
        (at if piece.places is None else piece.places[at], source, at)
        for piece, source in zip(pieces, sources, strict=True)
        for at in range(len(source.rows))
    ]
    return [(source, at) for _, source, at in sorted(placed, key=lambda each: each[0])]


def _loaded(order: list[tuple[Source, int]]) -> contextlib.closing[Any]:
    return contextlib.closing(
        files.loaded([(each.paths[at], each.prefix) for each, at in order if each.paths])
    )


def samples(pieces: list[Piece], sources: list[Source]) -> list[Any]:
    """Those of folders, for a batch in which code that we don't know has a part."""
    order, made = _in_order(pieces, sources), []
    with _loaded(order) as images:
        for (source, at), loaded in zip(order, images, strict=True):
            if not source.is_as_it_was(at):
                made.append(source.dataset[source.rows[at]])
                continue
            image, label, change = source.finished(loaded), source.labels[at], source.dataset.target_transform
            made.append((image, label if change is None else change(label)))
    return made


def _collated_labels(labels: Any) -> Any:
    """None for labels that are to be left to `default_collate`, which may refuse them."""
    if type(labels) is torch.Tensor:
        return labels
    kinds = set(map(type, labels))
    is_plain = all(
        kind in (int, float, bool, str, np.ndarray, torch.Tensor) or issubclass(kind, np.number)
        for kind in kinds
    )
    try:
        if kinds == {int}:
            return _C.stack(labels, dtype=torch.int64, device="cpu")
        return default_collate(cast(Any, tuple(labels))) if is_plain else None
    except (TypeError, ValueError, RuntimeError, OverflowError):
        return None


def whole(pieces: list[Piece], sources: list[Source]) -> list[Any] | None:
    """What `default_collate` makes of the samples. If it is None, then nothing has been drawn."""
    first = sources[0]
    assert first.run is not None
    if len(sources) == 1 and not first.paths:
        labels = _collated_labels(first.labels)
        images = None if labels is None else first.run.pipeline.batch(first.images, first.rows)
        return None if images is None else [images, labels]
    order = _in_order(pieces, sources)
    listed = {
        each: each.labels.tolist() if type(each.labels) is torch.Tensor else each.labels for each in sources
    }
    are_inside = all(
        each.paths or 0 <= min(each.rows) <= max(each.rows) < len(each.images) for each in sources
    )
    if not are_inside or (labels := _collated_labels([listed[source][at] for source, at in order])) is None:
        return None
    with _loaded(order) as images:
        return [_stacked(order, images), labels]


def _stacked(order: list[tuple[Source, int]], from_files: Iterator[files.Loaded]) -> Any:
    batch, apart = None, {}
    for place, (source, at) in enumerate(order):
        run = source.run
        if source.paths:
            loaded = next(from_files)
            pixels, shape, run = (
                loaded.pixels,
                loaded.shape,
                run if loaded.info is None else source.after_prefix,
            )
        else:
            pixels = source.images[source.rows[at]]
            shape = (1 if pixels.ndim == 2 else 3, pixels.shape[0], pixels.shape[1])
        assert run is not None
        if (recipe := run.pipeline.draw(*shape, None)) is None:
            apart[place] = source.finished(loaded) if source.paths else source.dataset[source.rows[at]][0]
            continue
        if batch is None:
            batch = run.pipeline.new_batch(recipe, len(order))
        if not run.pipeline.write(recipe, pixels, batch, place):
            apart[place] = run.result(recipe, pixels)
    if not apart:
        return batch
    return default_collate(
        [apart[at] if at in apart or batch is None else batch[at] for at in range(len(order))]
    )
