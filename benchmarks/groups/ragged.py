"""Rows of different lengths to one batch, and a dict of arrays to a dict of tensors."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from case import Case, Probe, Row
from inputs import sample
from numpy.typing import NDArray
from timing import FULL, median_seconds
from torch.nn.utils.rnn import pad_sequence

import torch_dlpack_ext as tde
from groups.memory import Route, growth


def arrays(count: int, shortest: int = 16, longest: int = 512) -> list[NDArray[np.int64]]:
    numbers = np.random.default_rng(count)
    return [numbers.integers(0, 50_000, size) for size in numbers.integers(shortest, longest + 1, count)]


def lists(count: int) -> list[list[int]]:
    return [row.tolist() for row in arrays(count)]


def column(count: int) -> Any:
    offsets = np.cumsum([0, *np.random.default_rng(count).integers(1, 65, count)])
    return pa.ListArray.from_arrays(offsets, sample(int(offsets[-1]), "i8"))


def pad_in_a_loop(rows: Sequence[Any]) -> NDArray[np.int64]:
    batch = np.zeros((len(rows), max(map(len, rows))), np.int64)
    for index, row in enumerate(rows):
        batch[index, : len(row)] = row
    return batch


def pad_by_mask(rows: Any) -> NDArray[np.int64]:
    lengths = np.diff(rows.offsets.to_numpy())
    batch = np.zeros((len(rows), lengths.max()), np.int64)
    batch[np.arange(batch.shape[1]) < lengths[:, None]] = rows.flatten().to_numpy()
    return batch


def pad_as_tensors(rows: Sequence[Any]) -> torch.Tensor:
    return pad_sequence([torch.as_tensor(row) for row in rows], batch_first=True)


def nested(rows: Sequence[Any]) -> Any:
    return torch.nested.nested_tensor(rows, layout=torch.jagged)


def split(rows: Any) -> tuple[torch.Tensor, ...]:
    lengths = np.diff(rows.offsets.to_numpy()).tolist()
    return torch.from_numpy(rows.flatten().to_numpy()).split_with_sizes(lengths)


HELPERS = {
    helper.__name__: helper
    for helper in (arrays, chain, column, lists, nested, pad_by_mask, pad_in_a_loop, pad_sequence, split)
}
ragged_case = partial(Case, helpers=HELPERS)


def peak(ours: Route, theirs: Route, peer: str, make: Callable[[], Any], work: str) -> Row:
    rows = make()
    limit = tde.set_cache_limit(0)  # A reused block would hide the result.
    try:
        grown, result = growth(ours, rows)
    finally:
        tde.set_cache_limit(limit)
    their_growth, _expected = growth(theirs, rows)
    met = grown <= result.nbytes + 32 * len(rows)
    target = "result + 4 words a row"
    return Row(work, peer, grown, their_growth, None, target, "yes" if met else "no", unit="bytes")


def tenfold(call: Route, make: Callable[[int], Any], count: int, work: str) -> Row:
    """Both sides read the same number of distinct rows, so the caches favour neither."""
    rows = make(10 * count)
    parts = [rows[start : start + count] for start in range(0, len(rows), count)]
    peer = "[call(part) for part in tenths]"
    ours, theirs = median_seconds(["call(x)", peer], {"call": call, "x": rows, "tenths": parts}, FULL)
    return Row(work, peer, ours, theirs, theirs / ours, "0.5x", "yes" if ours <= 2 * theirs else "no")


def benchmarks() -> Iterator[Case | Probe]:
    as_rows = "[torch.as_tensor(row) for row in x]"
    for work, setup, peer, target, tensors in (
        ("64 lists of 16 to 512 ints", "x = lists(64)", "pad_in_a_loop(x)", 8, as_rows),
        ("256 ndarrays of 16 to 512 ints", "x = arrays(256)", "pad_in_a_loop(x)", 2, as_rows),
        ("Arrow column of 4,096 lists of 1 to 64", "x = column(4096)", "pad_by_mask(x)", 3, "split(x)"),
    ):
        padding = partial(ragged_case, setup=setup, ours="tde.pad(x)")
        yield padding(f"pad: {work}", peers=[peer], target=target)
        yield padding(f"pad: {work}, by torch", peers=[f"pad_sequence({tensors}, batch_first=True)"])
        yield padding(f"pad: {work}, nested", peers=[f"nested(list({tensors})).to_padded_tensor(0)"])

    packing = partial(ragged_case, setup="x = lists(64)", ours="tde.pack(x).values")
    work = "pack: 64 lists of 16 to 512 ints"
    yield packing(work, peers=["np.fromiter(chain(*x), np.int64, sum(map(len, x)))"], target=6)
    yield packing(f"{work}, nested", peers=["nested(x).values()"])
    yield ragged_case(
        "as_tensors: a dict of 8 small ndarrays",
        "x = {f'key{i}': sample(16 + i) for i in range(8)}",
        "tde.as_tensors(x)",
        ["{key: torch.as_tensor(value) for key, value in x.items()}"],
        3,
    )

    for name, call in (("pad", tde.pad), ("pack", tde.pack)):
        yield Probe(f"{name}: 640 lists at once", partial(tenfold, call, lists, 64))
        yield Probe(f"{name}: 2,560 ndarrays at once", partial(tenfold, call, arrays, 256))
        yield Probe(f"{name}: 40,960 Arrow lists at once", partial(tenfold, call, column, 4096))

    short_arrays, long_column = partial(arrays, 200_000, 1, 64), partial(column, 200_000)
    yield Probe(
        "Peak memory of pad: 200,000 ndarrays of 1 to 64",
        partial(
            peak, tde.pad, pad_as_tensors, "pad_sequence([torch.as_tensor(row) for row in x])", short_arrays
        ),
    )
    yield Probe(
        "Peak memory of pad: 200,000 Arrow lists",
        partial(peak, tde.pad, pad_by_mask, "pad_by_mask(x)", long_column),
    )
    yield Probe(
        "Peak memory of pack: 200,000 Arrow lists, whose values are shared",
        partial(
            peak,
            lambda x: tde.pack(x).offsets,
            lambda x: torch.cat(split(x)),
            "torch.cat(split(x))",
            long_column,
        ),
    )
