"""Other libraries' arrays, against the fastest route that one could write for that library alone."""

import array
from collections.abc import Iterator
from functools import partial

import pandas as pd
import polars as pl
import pyarrow as pa
import torch
from case import Case
from inputs import sample
from PIL import Image

import torch_dlpack_ext as tde

WIDTH = 768


def embeddings(rows: int) -> pa.FixedSizeListArray:
    return pa.FixedSizeListArray.from_arrays(pa.array(sample(rows * WIDTH)), WIDTH)


def arrow_rows(column: pa.FixedSizeListArray) -> torch.Tensor:
    return torch.from_numpy(column.flatten().to_numpy().reshape(-1, WIDTH))


def chunked_table() -> pa.Table:
    """40 MB, in chunks of ten rows."""
    columns = {f"c{i}": column for i, column in enumerate(sample((100, 50_000), "f8"))}
    return pa.Table.from_batches(pa.table(columns).to_batches(max_chunksize=10))


def wide_frame(rows: int) -> pd.DataFrame:
    return pd.DataFrame(sample((rows, 10_000), "f8")).assign(label=range(rows))


def row_major(frame: pl.DataFrame) -> torch.Tensor:
    result = torch.empty(frame.shape)
    tde.copy_into(result, frame)
    return result


ARROW_CHUNK_ROUTES = (
    "arrow_rows(x.combine_chunks())",
    "torch.cat([arrow_rows(c) for c in x.chunks])",
    f"torch.from_numpy(np.concatenate([c.flatten().to_numpy() for c in x.chunks]).reshape(-1, {WIDTH}))",
)

HELPERS = {
    "array": array,
    "arrow_rows": arrow_rows,
    "chunked_table": chunked_table,
    "embeddings": embeddings,
    "Image": Image,
    "pa": pa,
    "pd": pd,
    "pl": pl,
    "row_major": row_major,
    "wide_frame": wide_frame,
}
library_case = partial(Case, helpers=HELPERS)


def columns() -> Iterator[Case]:
    floats = "x = array.array('f', sample(1_000_000).tobytes())"
    yield library_case(
        "array.array of 1,000,000 floats, shared",
        floats,
        "tde.asarray(x)",
        ["torch.frombuffer(x, dtype=torch.float32)", "torch.from_numpy(np.asarray(x))"],
    )
    yield library_case(
        "array.array of 1,000,000 floats, copied",
        floats,
        "tde.tensor(x)",
        ["torch.frombuffer(x, dtype=torch.float32).clone()", "torch.from_numpy(np.array(x))"],
        bytes_read="len(x) * x.itemsize",
    )
    series = "x = pd.Series(sample(1_000_000))"
    yield library_case(
        "pandas Series of 1,000,000 floats, shared",
        series,
        "tde.asarray(x)",
        ["torch.from_numpy(x.to_numpy())", "torch.from_numpy(x.values)"],
    )
    yield library_case(
        "pandas Series of 1,000,000 floats, copied",
        series,
        "tde.tensor(x)",
        ["torch.from_numpy(x.to_numpy(copy=True))", "torch.from_numpy(x.values).clone()"],
        bytes_read="x.nbytes",
    )


def tables() -> Iterator[Case]:
    frame = "x = pl.DataFrame({f'c{i}': column.copy() for i, column in enumerate(sample((32, 100_000)))})"
    yield library_case(
        "polars DataFrame, 100,000 x 32, in any layout",
        frame,
        "tde.asarray(x)",
        ["x.to_torch()", "torch.from_numpy(x.to_numpy())"],
        bytes_read="x.estimated_size()",
    )
    yield library_case(
        "polars DataFrame, 100,000 x 32, row-major",
        frame,
        "row_major(x)",
        ["x.to_torch().contiguous()", "torch.from_numpy(x.to_numpy(order='c'))"],
    )
    yield library_case(
        f"Arrow column, 100,000 x {WIDTH}, one chunk, shared",
        "x = embeddings(100_000)",
        "tde.asarray(x)",
        [
            f"torch.from_numpy(x.values.to_numpy().reshape(-1, {WIDTH}))",
            f"torch.from_dlpack(x.values).view(-1, {WIDTH})",
        ],
        large=True,
    )
    yield library_case(
        f"Arrow column, 100,000 x {WIDTH}, ten chunks, copied",
        "x = pa.chunked_array([embeddings(10_000) for _ in range(10)])",
        "tde.asarray(x)",
        ARROW_CHUNK_ROUTES,
        bytes_read="x.nbytes",
        large=True,
    )


def small_pieces() -> Iterator[Case]:
    yield library_case(
        "Arrow table, 50,000 x 100, in 5,000 chunks",
        "x = chunked_table()",
        "tde.asarray(x)",
        [
            "torch.from_numpy(np.asarray(x))",
            "torch.from_numpy(np.stack([c.to_numpy() for c in x.columns]).T)",
            "torch.from_numpy(x.combine_chunks().to_batches()[0].to_tensor(row_major=False).to_numpy())",
        ],
    )
    for rows in (10, 1000):
        yield library_case(
            f"pandas DataFrame, {rows:,} rows of 10,000 floats and an int",
            f"x = wide_frame({rows})",
            "tde.asarray(x)",
            ["torch.from_numpy(x.to_numpy())"],
        )


def benchmarks() -> Iterator[Case]:
    yield from columns()
    yield from tables()
    yield from small_pieces()
    yield library_case(
        "64 PIL images of 224 x 224",
        "x = [Image.fromarray(pixels) for pixels in sample((64, 224, 224, 3), 'u1')]",
        "tde.tensor(x)",
        ["torch.from_numpy(np.array(x))"],
        target=3,
        bytes_read="64 * 224 * 224 * 3",
    )
