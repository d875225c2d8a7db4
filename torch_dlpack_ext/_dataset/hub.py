"""Wraps Hugging Face's datasets. A batch call reads the Arrow data, and a sample is the dataset's own.

Numbers, text and lists of them are made into samples here, a column at a time. Whatever else a column holds,
and any row that is not regular, goes to the library's own formatter.
"""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from datasets import Dataset
from datasets.features.features import require_decoding
from datasets.formatting import get_formatter

from .. import _C
from .._adapters.datasets import chosen_columns
from .forms import Fields, Foreign, Rows, Wrapped
from .samples import are_same, column_of
from .taking import column_rows

_TABLE_FORMATS = ("arrow", "pandas", "polars")


class HubColumn(NamedTuple):
    column: Any
    """A ChunkedArray."""
    format: str | None
    options: dict[str, Any]
    by_row: bool = False
    """Whether samples are those of `dataset[row]` where a DataLoader's differ: the numpy format converts
    single numbers only in a batch."""

    @property
    def converts_in_batches(self) -> bool:
        return self.format == "numpy" and not self.by_row and pa.types.is_primitive(self.column.type)


def refusal_of(source: Any) -> str | None:
    """Why the samples of a dataset, or of one of its columns, cannot be made from its Arrow data alone."""
    data, names = _columns_under(source)
    if data.format["type"] == "custom":
        return (
            "cannot gather from a Hugging Face dataset that has a transform, which works on Python samples; "
            "give the dataset to the DataLoader as it is"
        )
    for name in names:
        if require_decoding(data.features[name]):
            return (
                f"cannot gather the column {name!r} of a Hugging Face dataset, which would decode it as "
                f"{data.features[name]}; give the dataset to the DataLoader as it is, or remove that column"
            )
    return None


def is_table(data: Any) -> bool:
    """Whether its format makes it a table, which gives a DataLoader no samples."""
    return data.format["type"] in _TABLE_FORMATS


def chosen_table(data: Any) -> pa.Table:
    return data.data.table.select(chosen_columns(data))


def in_its_order(rows: Rows, data: Any) -> Rows:
    """`rows` are those of the table under a dataset, which may have been shuffled or filtered."""
    return rows if data._indices is None else rows.select(data._indices.column(0).to_numpy())


def _columns_under(source: Any) -> tuple[Any, list[str]]:
    """The dataset that a source is, or is a column of, and the names of the columns that it reads."""
    if isinstance(source, Dataset):
        return source, chosen_columns(source)
    is_nested = not isinstance(source.source, Dataset)
    return _columns_under(source.source) if is_nested else (source.source, [source.column_name])


def open_dataset(source: Any) -> Rows:
    """For a dataset, or for what `dataset["name"]` gives."""
    data, _ = _columns_under(source)
    rows = in_its_order(open_table(source), data)
    return rows if source is data else _column_in(rows.by_row(), source)


def open_table(source: Any, *, checks_files: bool = True) -> Rows:
    """All the rows of the table under it, as they are stored."""
    data, names = _columns_under(source)
    chosen, table = data.format, data.data.table
    formatted = [name for name in names if chosen["columns"] is None or name in chosen["columns"]]
    columns = {name: HubColumn(table[name], chosen["type"], chosen["format_kwargs"]) for name in formatted}
    for name in names:
        columns.setdefault(name, HubColumn(table[name], None, {}))
    return _open_fields(columns, len(table), checks_files)


def formats_rows_apart(form: Any) -> bool:
    """Whether we make a column's samples, and the library's for one row do not depend on the batch."""
    origin = form.samples.origin if type(form) is Wrapped else None
    if origin is None or origin.format is None:
        return True
    return form.samples.taker.func is not _take_formatted and not any(map(_has_nulls, origin.column.chunks))


def _column_in(rows: Rows, column: Any) -> Rows:
    outer = rows if isinstance(column.source, Dataset) else _column_in(rows, column.source)
    opened = column_of(outer, column.column_name)
    return Rows(opened._source, opened._rows)


def _open_fields(columns: dict[str, HubColumn], length: int, checks_files: bool) -> Rows:
    opened = tuple(open_column(each, checks_files) for each in columns.values())
    return Rows.whole(Fields(dict.fromkeys(columns), tuple(columns), opened, is_wrapped=True), length)


def open_column(origin: HubColumn, checks_files: bool = True) -> Rows:
    column = origin.column
    if origin.format is None and pa.types.is_struct(column.type) and column.null_count == 0:
        fields = zip(column.type, column.flatten(), strict=True)
        columns = {field.name: origin._replace(column=each) for field, each in fields}
        return _open_fields(columns, len(column), checks_files)
    formatter = get_formatter(origin.format, **origin.options)
    rows = column_rows(column, checks_files)
    by_library = Foreign(origin, functools.partial(_take_formatted, formatter, rows.taker), rows.check)
    wrapped = _read_natively(origin, by_library, checks_files)
    # Another version of the library may format in another way.
    first = torch.arange(min(len(column), 1), device="cpu")
    if wrapped is None or not are_same(wrapped.samples.take(first), by_library.take(first)):
        wrapped = Wrapped(by_library, holder="objects" if _passes_through(origin) else None)
    if origin.converts_in_batches:
        wrapped = wrapped._replace(by_row=open_column(origin._replace(by_row=True), checks_files).source)
    if origin.format is None and _holds_structs(column.type):
        members = {
            name: origin._replace(column=pa.chunked_array(each)) for name, each in _C._take_apart(column)
        }
        wrapped = wrapped._replace(members=_open_fields(members, len(column), checks_files).source)
    return Rows.whole(wrapped, len(column))


def _take_formatted(formatter: Any, take: Any, origin: HubColumn, indices: torch.Tensor) -> list[Any]:
    taken = take(origin.column, indices)
    if origin.format is None:
        return list(taken.to_pylist())
    # Row by row, as a null in one row would change the dtype of all that are formatted with it.
    tables = (pa.Table.from_arrays([row], ["value"]) for row in taken.chunks)
    if origin.converts_in_batches:
        return [formatter.format_column(table)[0] for table in tables]
    return [formatter.format_row(table)["value"] for table in tables]


def _passes_through(origin: HubColumn) -> bool:
    """Whether its values are objects that a Collator gathers in a list."""
    tests = (pa.types.is_temporal, pa.types.is_decimal, pa.types.is_binary, pa.types.is_large_binary)
    return origin.format is None and any(test(origin.column.type) for test in tests)


def _holds_structs(kind: Any) -> bool:
    """Whether it is of lists of structs."""
    return _is_list(kind) and (pa.types.is_struct(kind.value_type) or _holds_structs(kind.value_type))


def _is_list(kind: Any) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _has_nulls(array: Any) -> bool:
    array = getattr(array, "storage", array)
    return array.null_count > 0 or (_is_list(array.type) and _has_nulls(array.values))


def _read_natively(origin: HubColumn, by_library: Foreign, checks_files: bool) -> Wrapped | None:
    column, leaf, depth = origin.column, origin.column.type, 0
    if getattr(leaf, "extension_name", "").startswith("datasets.features.features.Array"):
        if any(map(_has_nulls, column.chunks)):
            return None
        leaf = leaf.storage_type
    while _is_list(leaf):
        leaf, depth = leaf.value_type, depth + 1
    is_text = leaf in (pa.string(), pa.large_string())
    is_float = leaf in (pa.float32(), pa.float64())
    if not (is_text or is_float or pa.types.is_integer(leaf) or leaf == pa.bool_()):
        return None
    data = _C._take_apart(column)
    stored = Rows(data._source, data._rows)
    stored = stored.watched(may_close=False) if checks_files else stored
    if origin.format is None:
        kind = float if is_float else torch.int64 if pa.types.is_integer(leaf) else None
        return Wrapped(Foreign(origin, functools.partial(_take_plain, stored)), stored.source, "python", kind)
    if origin.format not in ("torch", "numpy") or leaf == pa.uint64():
        return None
    if is_text:
        is_regular = depth == 0 or origin.format == "torch"
        samples = Foreign(origin, functools.partial(_take_text, stored), by_library.check)
        return Wrapped(samples, holder="objects" if depth == 0 else None) if is_regular else None
    dtype = _dtype_of_samples(origin, leaf, depth, stored)
    if dtype is None:
        return None
    samples = Foreign(origin, functools.partial(_take_arrays, stored, depth, dtype, by_library))
    if any(map(_has_nulls, column.chunks)):  # The format makes NaN of some, and a float of what holds them.
        return Wrapped(samples._replace(check=by_library.check))
    is_scalar = origin.format == "numpy" and depth == 0
    return Wrapped(samples, stored.source, None if is_scalar else "arrays", dtype)


def _dtype_of_samples(origin: HubColumn, leaf: Any, depth: int, stored: Rows) -> torch.dtype | None:
    """None if the format's options are for the library to follow."""
    usual = torch.bool if leaf == pa.bool_() else torch.int64 if pa.types.is_integer(leaf) else torch.float32
    if origin.format == "numpy":
        own = (
            _C.stack(stored.select([]).dataset(), device="cpu").dtype
            if origin.by_row and depth == 0
            else usual
        )
        return None if origin.options else own
    named = origin.options.get("dtype", usual)
    is_known = named in (usual, torch.float16, torch.bfloat16, torch.float32, torch.float64)
    return named if is_known and origin.options.keys() <= {"dtype"} else None


def _take_plain(stored: Rows, origin: HubColumn, indices: torch.Tensor) -> list[Any]:
    return _C._python_rows(*stored.select(indices))


def _take_text(stored: Rows, origin: HubColumn, indices: torch.Tensor) -> list[Any]:
    """A single string passes through an array of NumPy's, which drops the NULs at its end."""
    kind = np.str_ if origin.format == "numpy" else str
    return [
        kind(row.rstrip("\0")) if type(row) is str else row for row in _take_plain(stored, origin, indices)
    ]


def _take_arrays(
    stored: Rows,
    depth: int,
    dtype: torch.dtype,
    by_library: Foreign,
    origin: HubColumn,
    indices: torch.Tensor,
) -> list[Any]:
    is_numpy = origin.format == "numpy"
    call: Any = _C.pack if depth > 0 else _C.stack
    try:
        batch = call(stored.select(indices).dataset(), dtype=dtype, **({"device": "cpu"} if is_numpy else {}))
    except ValueError:  # Some row has a null, or its inner lists are not as long as the others.
        if len(indices) == 1:
            return list(by_library.take(indices))
        parts = indices.chunk(8)
        return [row for part in parts for row in _take_arrays(stored, depth, dtype, by_library, origin, part)]
    if depth == 0 and is_numpy:
        return (
            list(map(np.asarray, batch.numpy()))
            if dtype == torch.bool and origin.by_row
            else list(batch.numpy())
        )
    if depth == 0:
        return list(batch.unbind())
    values = batch.values.numpy() if is_numpy else batch.values
    rows = [values[start:end] for start, end in itertools.pairwise(batch.offsets.tolist())]
    for at, row in enumerate(rows):
        if depth > 1 and 0 in row.shape:  # The format makes no array of an empty list of lists.
            (rows[at],) = by_library.take(indices[at : at + 1])
    return rows
