"""An Arrow table of 25 mixed columns to a dict of tensors, against the fastest pyarrow and NumPy code.

It has 6 plain numeric columns, 8 with nulls, 3 of timestamps, 3 of strings and 3 of dictionaries with 50
categories each, and 2 of id lists, which are padded.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from case import Case, Probe, Row
from timing import FULL, median_seconds

import torch_dlpack_ext as tde
from groups.memory import peak_resident

ROWS = 65_536
LABELS = [f"{'category'[: 2 + n % 7]}_{n}" for n in range(50)]
LABEL_ARRAY = pa.array(LABELS)
CATEGORIES = {f"{kind}{n}": LABELS for kind in ("text", "coded") for n in range(3)}
FIELDS = {"ids0": tde.pad, "ids1": tde.pad}


def mixed_table(rows: int) -> Any:
    rng = np.random.default_rng(0)
    columns = {}
    for n, dtype in enumerate(["f4", "f8", "i8"] * 2):
        columns[f"plain{n}"] = pa.array(rng.integers(1000, size=rows).astype(dtype))
    for n, dtype in enumerate(["f4", "f8", "i4", "i8"] * 2):
        columns[f"gaps{n}"] = pa.array(
            rng.integers(1000, size=rows).astype(dtype), mask=rng.random(rows) < 0.1
        )
    for n in range(3):
        columns[f"time{n}"] = pa.array(rng.integers(10**15, size=rows), pa.timestamp("us"))
        columns[f"text{n}"] = LABEL_ARRAY.take(rng.integers(50, size=rows))
        columns[f"coded{n}"] = LABEL_ARRAY.take(rng.integers(50, size=rows)).dictionary_encode()
    for key in FIELDS:
        offsets = np.append(0, rng.integers(1, 17, size=rows).cumsum())
        columns[key] = pa.ListArray.from_arrays(offsets, rng.integers(10**6, size=offsets[-1]))
    return pa.table(columns)


def padded(lists: Any) -> Any:
    lengths = np.diff(lists.offsets.to_numpy())
    mask = np.arange(lengths.max(), dtype=lengths.dtype) < lengths[:, None]
    result = np.zeros(mask.shape, np.int64)
    result[mask] = lists.flatten().to_numpy()
    return result


def with_pyarrow(table: Any) -> dict[str, torch.Tensor]:
    """Shares what it can, with no protection, and looks up only the entries of a dictionary."""
    result = {}
    for key, chunks in zip(table.column_names, table.columns, strict=True):
        column = chunks.chunk(0)
        if key in FIELDS:
            values = padded(column)
        elif pa.types.is_dictionary(column.type):
            positions = pc.index_in(column.dictionary, LABEL_ARRAY).to_numpy().astype(np.int64)
            values = positions.take(column.indices.to_numpy())
        elif key in CATEGORIES:
            values = pc.index_in(column, LABEL_ARRAY).to_numpy().astype(np.int64)
        elif pa.types.is_timestamp(column.type):
            values = column.to_numpy().view(np.int64)
        else:
            values = (column.fill_null(0) if column.null_count else column).to_numpy()
        result[key] = torch.from_numpy(values)
    return result


def with_as_tensors(table: Any) -> Any:
    return tde.as_tensors(table, FIELDS, nulls=0, categories=CATEGORIES)


def peak_memory(work: str) -> Row:
    table = mixed_table(10 * ROWS)
    limit = tde.set_cache_limit(0)  # Memory kept from an earlier call would not count as growth.
    grown, results = [], []
    for route in (with_as_tensors, with_pyarrow):
        route(table[:512])
        pa.default_memory_pool().release_unused()
        Path("/proc/self/clear_refs").write_text("5")
        before = peak_resident()
        results.append(route(table))
        grown.append(peak_resident() - before)
    tde.set_cache_limit(limit)
    copied = sum(t.nbytes for key, t in results[0].items() if not key.startswith(("plain", "time")))
    met = grown[0] <= copied + 32 * len(table)
    target = "copied columns + 4 words a row"
    return Row(
        work, "with_pyarrow(x)", grown[0], grown[1], None, target, "yes" if met else "no", unit="bytes"
    )


def ten_times_the_rows(work: str) -> Row:
    """Both sizes are too large for the processor's caches."""
    large = mixed_table(20 * ROWS)
    names = {"convert": with_as_tensors, "large": large, "small": large[: 2 * ROWS]}
    ours, tenth = median_seconds(["convert(large)", "convert(small)"], names, FULL)
    met = ours <= 15 * tenth
    peer = "ten times the time for a tenth of the rows"
    return Row(work, peer, ours, 10 * tenth, 10 * tenth / ours, "0.67x", "yes" if met else "no")


def benchmarks() -> Iterator[Case | Probe]:
    yield Case(
        "as_tensors, 65,536 rows of 25 mixed columns",
        f"x = mixed_table({ROWS})",
        "with_as_tensors(x)",
        ["with_pyarrow(x)"],
        2,
        helpers={
            "mixed_table": mixed_table,
            "with_as_tensors": with_as_tensors,
            "with_pyarrow": with_pyarrow,
        },
    )
    yield Probe("as_tensors, peak memory for 655,360 such rows", peak_memory)
    yield Probe("as_tensors, 1,310,720 such rows", ten_times_the_rows, large=True)
