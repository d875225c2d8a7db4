"""Each call against itself on a source a tenth the size. Linear cost gives 0.1x, and constant cost 1x."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from case import Probe, Row
from race import verdict
from timing import Effort, median_seconds

import torch_dlpack_ext as tde

# The targets leave room for a larger source's cache misses.
LINEAR = 0.07
CONSTANT = 0.5
EFFORT = Effort(seconds=0.3, least_rounds=5, most_rounds=21)
ROWS = 32


def growth(
    work: str, call: Callable[[Any], object], make: Callable[[int], Any], size: int, target: float
) -> Probe:
    """Times `call` on `make(size)` and on `make(size // 10)`."""

    def measure(name: str) -> Row:
        names = {"call": call, "large": make(size), "small": make(size // 10)}
        large, small = median_seconds(["call(large)", "call(small)"], names, EFFORT)
        ratio = small / large
        return Row(name, "a tenth the size", large, small, ratio, f"{target:g}x", verdict(ratio, target))

    return Probe(work.format(size), measure)


def numbers(count: int, *, nulls: bool = False) -> Any:
    return pa.array(np.arange(count), mask=np.arange(count) % 10 == 0 if nulls else None)


def words(count: int, *, nulls: bool = False) -> Any:
    return numbers(count, nulls=nulls).cast(pa.string())


def runs(count: int) -> Any:
    return pa.RunEndEncodedArray.from_arrays(np.arange(1, count + 1), numbers(count))


def string_views(count: int) -> Any:
    return pa.array([f"a string that is not inline {at}" for at in range(count)], pa.string_view())


def list_views(count: int, rows: int | None = None) -> Any:
    starts = np.random.default_rng(0).permutation(count)[:rows]
    return pa.ListViewArray.from_arrays(starts, np.ones_like(starts), numbers(count, nulls=True))


def coded(values: Callable[[int], Any], count: int, rows: int | None = None) -> Any:
    return pa.DictionaryArray.from_arrays(np.random.default_rng(0).permutation(count)[:rows], values(count))


def in_chunks(make: Callable[[int], Any], chunks: int) -> Any:
    whole = make(chunks * ROWS)
    return pa.chunked_array([whole.slice(at * ROWS, ROWS) for at in range(chunks)])


SLICED: dict[str, Callable[[int], Any]] = {
    "run-end array": runs,
    "string-view array": string_views,
    "list view": list_views,
    "dictionary array": partial(coded, words),
}
PICKED: dict[str, Callable[[int], Any]] = {
    "a dictionary of {:,} strings": partial(coded, words, rows=ROWS),
    "a dictionary of {:,} strings with nulls": partial(coded, partial(words, nulls=True), rows=ROWS),
    "a dictionary of {:,} numbers": partial(coded, numbers, rows=ROWS),
    "a dictionary of {:,} numbers with nulls": partial(coded, partial(numbers, nulls=True), rows=ROWS),
    "a list view of {:,} numbers with nulls": partial(list_views, rows=ROWS),
    "{:,} runs": lambda count: runs(count).slice(count // 2, ROWS),
}


def keys_with_nulls(count: int) -> Any:
    """A call of a Collator that has a fill for each key of its samples."""
    keys = [f"key {at}" for at in range(count)]
    return partial(tde.Collator(nulls=dict.fromkeys(keys, 0)), [{key: [1, None] for key in keys}] * 2)


def categorical_rows(count: int) -> Any:
    codes = np.random.default_rng(0).permutation(count)[:ROWS]
    return pd.DataFrame({"user": pd.Categorical.from_codes(codes, [f"user {at}" for at in range(count)])})


def long_rows(length: int, *, has_null: bool = True) -> Any:
    values = pa.array(np.arange(4 * length), mask=np.arange(4 * length) == 7 if has_null else None)
    return [values.slice(at * length, length) for at in range(4)]


def sparse_rows(count: int) -> Any:
    places = torch.stack([torch.arange(count), torch.arange(count) % 100])
    whole = torch.sparse_coo_tensor(places, torch.ones(count), check_invariants=True).coalesce()
    return tde.Dataset(whole)[np.random.default_rng(0).integers(count, size=ROWS)]


def map_rows(count: int) -> Any:
    maps = pa.MapArray.from_arrays(np.arange(count + 1), words(count), numbers(count))
    data = tde.Dataset(pa.chunked_array([maps.slice(at, 1000) for at in range(0, count, 1000)]))
    return data[np.random.default_rng(0).integers(count, size=ROWS)]


def one_null(name: str) -> Row:
    names = {"pad": tde.pad, "one": long_rows(50_000), "none": long_rows(50_000, has_null=False)}
    one, none = median_seconds(["pad(one, nulls=0)", "pad(none, nulls=0)"], names, EFFORT)
    return Row(name, "no null", one, none, none / one, f"{CONSTANT:g}x", verdict(none / one, CONSTANT))


def benchmarks() -> Iterator[Probe]:
    yield Probe("pad, 4 Arrow rows of 50,000 with one null", one_null)
    yield growth(
        "pad, 4 Arrow rows of {:,} with one null", partial(tde.pad, nulls=0), long_rows, 50_000, LINEAR
    )
    yield growth(
        "Collator, {:,} keys with their own nulls", lambda call: call(), keys_with_nulls, 3000, LINEAR
    )
    categorical = f"{ROWS} rows of a pandas Categorical with {{:,}} categories"
    yield growth(categorical, tde.as_tensors, categorical_rows, 1_000_000, CONSTANT)
    of_dataset = f"{ROWS} rows of a Dataset of {{:,}} "
    yield growth(of_dataset + "sparse rows", tde.as_tensors, sparse_rows, 1_000_000, CONSTANT)
    yield growth(of_dataset + "Arrow maps", list, map_rows, 1_000_000, CONSTANT)
    convert = partial(tde.as_tensors, nulls=0)
    for name, make in SLICED.items():
        yield growth(f"{{:,}} chunks sliced from one {name}", convert, partial(in_chunks, make), 3000, LINEAR)
    for name, make in PICKED.items():
        yield growth(f"{ROWS} rows of {name}", convert, make, 1_000_000, CONSTANT)
