"""Gives a view a source with only its own rows, so that a saved pickle holds none that it leaves out.

The forms made here serve only to be stored. A source that goes by the name of its file stays whole.
"""

import io
import itertools
import sys
from typing import Any

import torch

from .. import _C
from .._adapters.kinds import is_instance
from . import taking
from .files import Finder
from .forms import Array, Fields, Foreign, Level, Member, Parsed, Rows, Wrapped
from .joining import Joined
from .memory import bytes_at, layout_of, tensor_over
from .packing import offsets_of, validity_from
from .witnesses import witnesses_of

# Arrow's take() leaves the values of other rows in these types, or does not know them.
_SHARED_LAYOUTS = ("_view", "dictionary<", "run_end_encoded<")


def trimmed(rows: Rows, files: Finder) -> Rows:
    if _is_named(rows.source, files):
        return rows
    length, indices = _C._list_rows(rows.rows)
    if isinstance(indices, range) and indices == range(length):
        return _keep(rows.source, length, None, files)
    kept, places = _C.as_tensor(indices, dtype=torch.int64, device="cpu").unique(return_inverse=True)
    smaller = _keep(rows.source, length, kept if len(kept) < length else None, files)
    is_in_order = isinstance(indices, range) and indices.step > 0
    return smaller if is_in_order else smaller.select(places)


def _is_named(source: Any, files: Finder) -> bool:
    """Whether a pickle holds no value of this form, or of this object inside one."""
    match source:
        case Fields(structs=Foreign(inner)) | Wrapped(Foreign(inner)) | Array(inner) | Parsed(origin=inner):
            return _is_named(inner, files)
        case Fields(columns=columns, gaps=None, shells=None):
            return all(_is_named(column.source, files) for column in columns)
        case Foreign(origin, taking.take_from_storage):
            store = getattr(origin, "store", None)  # In memory, zarr 2 has a KVStore over a dict.
            is_in_memory = any(
                is_instance(store, "zarr.storage", name) for name in ("MemoryStore", "KVStore")
            )
            return not (hasattr(origin, "toarray") or is_in_memory)
        case Foreign(inner) | Member(inner):
            return _is_named(inner, files)
    if _is_hub_column(source):
        return _is_named(source.column, files)
    if isinstance(source, torch.Tensor) or is_instance(source, "numpy", "ndarray"):
        layout = layout_of(source)
        return layout is not None and files.place_of(layout.start, layout.size) is not None
    chunks = _arrow_chunks(source)
    buffers = [each for chunk in chunks or () for each in chunk.buffers() if each is not None and each.size]
    return bool(buffers) and all(files.place_of(each.address, each.size) for each in buffers)


def _is_hub_column(source: Any) -> bool:
    return is_instance(source, f"{__package__}.hub", "HubColumn")


def _arrow_chunks(source: Any) -> list[Any] | None:
    if is_instance(source, "pyarrow", "ChunkedArray"):
        return list(source.chunks)
    return [source] if is_instance(source, "pyarrow", "Array") else None


def _keep(source: Any, length: int, kept: torch.Tensor | None, files: Finder) -> Rows:
    """The rows `kept`, which ascend, or all. Even all of them may be a slice of something larger."""
    picked = Rows.whole(source, length).select(slice(None) if kept is None else kept)
    if _is_named(source, files):
        return picked
    match source:
        case Fields(columns=columns, structs=None, gaps=gaps, shells=shells):
            smaller: Any = source._replace(
                columns=tuple(
                    trimmed(each if kept is None else each.select(kept), files) for each in columns
                ),
                gaps=gaps and (_take(gaps[0], kept), gaps[1]),
                shells=shells and tuple(_take(list(shells), kept)),
            )
        case Wrapped(Foreign(Joined() as joined)):
            return picked if kept is None else _keep_of_parts(joined, kept, files)
        case Wrapped(Foreign((wrapped, key), taking.take_by_key)):
            inner = _keep(wrapped, length, kept, files)
            return inner._replace(source=Wrapped(Foreign((inner.source, key), taking.take_by_key)))
        case Array(array) | Wrapped(column=Array(array), holder="arrays") if (
            kept is not None and (windows := _blank_other_windows(array, kept)) is not None
        ):
            is_wrapped = type(source) is Wrapped
            smaller = (
                Wrapped(Foreign(windows, taking.take_each), Array(windows)) if is_wrapped else Array(windows)
            )
            return picked._replace(source=smaller)
        case _:
            smaller = _take(source, kept)
    return Rows.whole(smaller, picked.length)


def _keep_of_parts(joined: Joined, kept: torch.Tensor, files: Finder) -> Rows:
    owners, rows = joined.locate(kept)
    parts = [
        _keep(each.source, each.length, rows[owners == at], files) for at, each in enumerate(joined.parts)
    ]
    lengths, picks = zip(*(_C._list_rows(part.rows) for part in parts), strict=True)
    starts = list(itertools.accumulate(lengths, initial=0))
    whole = tuple(Rows.whole(part.source, length) for part, length in zip(parts, lengths, strict=True))
    shifted = [
        _C.as_tensor(each, dtype=torch.int64, device="cpu") + starts[at] for at, each in enumerate(picks)
    ]
    source = Wrapped(Foreign(joined._replace(parts=whole), taking.take_each))
    return Rows.whole(source, starts[-1]).select(torch.cat(shifted))


def _take(source: Any, kept: torch.Tensor | None) -> Any:
    """Some rows, or all, of a form or of an object inside one."""
    match source:
        case Fields(structs=inner):
            return source._replace(structs=_take(inner, kept))
        case Wrapped(Foreign(_, taking.take_copies) as samples, column):
            return source._replace(samples=_take(samples, kept), column=_take(column, kept))
        case Wrapped(samples, column):
            samples = _take(samples, kept)
            return source._replace(samples=samples, column=column and Array(samples.origin))
        case Parsed(origin=inner) | Foreign(inner):
            return source._replace(origin=_take(inner, kept))
        case Array(array, nan_is_missing=nan_is_missing):
            return Array(_take(array, kept), nan_is_missing=nan_is_missing)
        case Member(table, name):
            return Member(_take(table, kept), name)
        case Level():
            return source if kept is None else _take_level(source, kept)
        case list():
            return source if kept is None else taking.take_each(source, kept)
    if _is_hub_column(source):
        return source._replace(column=_take(source.column, kept))
    if (chunks := _arrow_chunks(source)) is not None:
        is_slice = source.nbytes < source.get_total_buffer_size()
        if kept is None and not is_slice:
            return source
        return _take_arrow(
            chunks, source.type, torch.arange(len(source), device="cpu") if kept is None else kept
        )
    return source if kept is None else _take_of_library(source, kept)


def _take_of_library(source: Any, kept: torch.Tensor) -> Any:
    if isinstance(source, torch.Tensor):
        if source.layout != torch.strided:
            return taking.take_sparse(taking.sparse_rows(source).origin, kept)
        rows = taking.take_rows(source, kept)
        return rows.detach().requires_grad_() if source.requires_grad else rows
    if is_instance(source, "polars", "Series") or is_instance(source, "polars", "DataFrame"):
        # The oldest layout has no views, which would keep the text of other rows.
        polars, file, rows = sys.modules["polars"], io.BytesIO(), source[kept.tolist()]
        frame = rows.to_frame() if hasattr(rows, "to_frame") else rows
        frame.write_ipc(file, compat_level=polars.CompatLevel.oldest())
        read = polars.read_ipc(file.getvalue())
        return read if frame is rows else read.to_series()
    if is_instance(source, "pandas", "Series") and source.dtype == object:
        return type(source)(_take_of_library(source.to_numpy(), kept), dtype=object)
    if is_instance(source, "numpy", "ndarray") and source.dtype.kind == "O" and not hasattr(source, "mask"):
        # Rows that no view picks go on showing the types of all the others, which decide a batch's dtype.
        witnesses = witnesses_of(source)
        blanks = sys.modules["numpy"].frompyfunc(_blank, 1, 1)(witnesses)
        return sys.modules["numpy"].concatenate([source[kept.numpy()], blanks])
    if is_instance(source, "numpy", "ndarray") or not hasattr(source, "take"):
        return source[kept.numpy()]
    if (chunks := _arrow_chunks(getattr(getattr(source, "array", source), "_pa_array", None))) is not None:
        return sys.modules["pandas"].array(_take_arrow(chunks, chunks[0].type, kept), source.dtype)
    rows = source.take(kept.numpy())
    is_categorical = getattr(getattr(rows, "dtype", None), "name", None) == "category"
    return getattr(rows, "cat", rows).remove_unused_categories() if is_categorical else rows


def _blank(value: Any) -> Any:
    """A value of the same type that says nothing, or else None."""
    if type(value) is dict:
        return {key: _blank(each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_blank, value))
    if is_instance(value, "numpy", "ndarray") or isinstance(value, torch.Tensor):
        return (sys.modules["numpy"] if hasattr(value, "astype") else torch).zeros_like(value)
    is_scalar = type(value) in (bool, int, float, complex, str, bytes) or is_instance(
        value, "numpy", "number"
    )
    return type(value)() if is_scalar else None


def _take_arrow(chunks: list[Any], kind: Any, kept: torch.Tensor) -> Any:
    pa, is_shared = sys.modules["pyarrow"], any(name in str(kind) for name in _SHARED_LAYOUTS)
    starts = list(itertools.accumulate(map(len, chunks), initial=0))
    bounds = torch.searchsorted(kept, _C.tensor(starts, device="cpu")).tolist()
    taken = []
    for at, chunk in enumerate(chunks):
        if len(rows := kept[bounds[at] : bounds[at + 1]] - starts[at]) > 0:
            own = rows.tolist()
            taken.append(
                pa.array([chunk[row].as_py() for row in own], kind) if is_shared else chunk.take(own)
            )
    return pa.chunked_array(taken, kind)


def _take_level(level: Level, rows: torch.Tensor) -> Level:
    data: Any = level.data
    is_there = torch.ones_like(rows, dtype=torch.bool) if level.validity is None else level.has_values(rows)
    level = level._replace(
        length=len(rows), validity=None if level.validity is None else validity_from(is_there)
    )
    if level.kind == "picks":
        picked = data[rows[is_there]]
        items: Any = _take_level(level.items, picked if len(picked) else rows.new_zeros(1))
        if len(picked) == 0:  # One row stays for its length, and is blanked.
            leaf = list(items.levels())[-1]
            (leaf.items if leaf.kind == "text" else leaf.data).zero_()
        return level._replace(data=is_there.cumsum(0).sub_(1).clamp_(min=0), items=items)
    if level.kind not in ("lists", "text"):
        return level._replace(data=data[rows])
    starts = level.start_of(rows)
    lengths = level.start_of(rows + 1) - starts
    inside = taking.ranges(starts, lengths)
    if level.kind == "text":
        items = torch.nn.functional.pad(level.items[inside], (0, 1))
    else:
        items = _take_level(level.items, inside)
    return level._replace(data=None if data is None else offsets_of(lengths), items=items)


def _blank_other_windows(array: Any, kept: torch.Tensor) -> Any:
    """For windows that overlap, whose copies would be far larger: the same over a copy of their memory, in
    which the bytes that no kept window has are zero. None for any other array."""
    layout = layout_of(array) if len(kept) > 0 else None
    row = layout and layout_of(array[:1])
    if layout is None or row is None or row.size > array[:1].nbytes or len(kept) * row.size <= layout.size:
        return None
    starts = kept * layout.strides[0] + layout.before - row.before
    starts = starts.sort().values
    memory = bytearray(bytes_at(layout.start, layout.size))
    ends = torch.cat([starts.new_zeros(1), starts + row.size])
    nexts = torch.cat([starts, starts.new_full((1,), layout.size)])
    for start, end in zip(ends[ends < nexts].tolist(), nexts[ends < nexts].tolist(), strict=True):
        memory[start:end] = bytes(end - start)
    if isinstance(array, torch.Tensor):
        return tensor_over(memory, array.dtype).as_strided(array.shape, array.stride())
    return sys.modules["numpy"].ndarray(array.shape, array.dtype, memory, layout.before, layout.strides)
