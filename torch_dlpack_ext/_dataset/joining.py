"""Puts the rows of several sources end to end, for a ConcatDataset."""

import functools
import itertools
import sys
from typing import Any, NamedTuple

import torch

from .. import _C
from .forms import Array, Fields, Foreign, Rows, Wrapped

# A part is asked for all its rows at once only if a batch has about this many for each part.
_ROWS_WORTH_A_GATHER = 16


class Joined(NamedTuple):
    parts: tuple[Rows, ...]
    """Each has all the rows of its source."""
    starts: torch.Tensor

    def locate(self, indices: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The part of each row, and its row there."""
        parts = torch.searchsorted(self.starts, indices, right=True) - 1
        return parts, indices - self.starts[parts]


def join(parts: list[Rows]) -> Rows:
    parts = [part for part in parts if part.length > 0] or parts[:1]
    first = parts[0].source
    if len(parts) == 1:
        return parts[0]
    if all(_has_fields_of(part.source, first) for part in parts):
        fields = ([_C._field(*part, at) for part in parts] for at in range(len(first.keys)))
        columns = tuple(join([Rows(each._source, each._rows) for each in field]) for field in fields)
        return Rows.whole(first._replace(columns=columns), sum(part.length for part in parts))
    lengths, picks = zip(*(_C._list_rows(part.rows) for part in parts), strict=True)
    whole = join_whole([Rows.whole(part.source, length) for part, length in zip(parts, lengths, strict=True)])
    if all(
        type(rows) is range and rows == range(length) for rows, length in zip(picks, lengths, strict=True)
    ):
        return whole
    starts = itertools.accumulate(lengths, initial=0)
    shifted = [_C.as_tensor(rows, device="cpu") + start for rows, start in zip(picks, starts, strict=False)]
    return whole.select(torch.cat(shifted))


def _has_fields_of(source: Any, first: Any) -> bool:
    return (
        type(source) is type(first) is Fields
        and (type(source.model), source.keys, source.is_wrapped)
        == (type(first.model), first.keys, first.is_wrapped)
        and source.gaps is source.shells is source.structs is None
    )


def join_whole(parts: list[Rows]) -> Rows:
    """For parts that each have all the rows of their source."""
    origins = [part.source.samples.origin if type(part.source) is Wrapped else None for part in parts]
    if (column := _joined_hub_column(origins)) is not None:
        return column
    ends = list(itertools.accumulate(part.length for part in parts))
    joined = Joined(tuple(parts), _C.tensor([0, *ends[:-1]], device="cpu"))
    if not all(_is_like(origin, origins[0]) for origin in origins):
        return Rows.whole(Wrapped(Foreign(joined, _take_samples)), ends[-1])
    dtypes = {origin.dtype for origin in origins}  # type: ignore[union-attr]
    dtype = _C.stack([torch.zeros((), dtype=each, device="cpu") for each in dtypes], device="cpu").dtype
    batches = Foreign(joined, functools.partial(_take_batch, dtype))
    return Rows.whole(Wrapped(Foreign(joined, _take_rows), batches), ends[-1])


def _joined_hub_column(origins: list[Any]) -> Rows | None:
    """Columns of Hugging Face datasets that are alike are one column with all their chunks."""
    hub, first = sys.modules.get(f"{__package__}.hub"), origins[0]
    if hub is None or not all(type(origin) is hub.HubColumn for origin in origins):
        return None
    if not all(origin[1:] == first[1:] and origin.column.type == first.column.type for origin in origins):
        return None
    chunks = [chunk for origin in origins for chunk in origin.column.chunks]
    rows: Rows = hub.open_column(first._replace(column=hub.pa.chunked_array(chunks, first.column.type)))
    return rows


def _is_like(tensor: Any, first: Any) -> bool:
    """Whether both are plain tensors on the host whose rows have one shape."""
    return (
        type(tensor) is type(first) is torch.Tensor
        and tensor.shape[1:] == first.shape[1:]
        and tensor.layout == torch.strided
        and tensor.is_cpu
        and not (tensor.requires_grad or tensor.is_quantized)
    )


def _take_samples(joined: Joined, indices: torch.Tensor) -> list[Any]:
    parts, rows = joined.locate(indices)
    taken = {at: iter(joined.parts[at].select(rows[parts == at]).samples()) for at in set(parts.tolist())}
    return [next(taken[at]) for at in parts.tolist()]


def _take_rows(joined: Joined, indices: torch.Tensor) -> list[Any]:
    parts, rows = joined.locate(indices)
    return [
        joined.parts[at].source.samples.origin[row]
        for at, row in zip(parts.tolist(), rows.tolist(), strict=True)
    ]


def _take_batch(dtype: torch.dtype, joined: Joined, indices: torch.Tensor) -> Any:
    if len(indices) < _ROWS_WORTH_A_GATHER * len(joined.parts) and len(indices) > 0:
        batch = _C.stack(_take_rows(joined, indices), dtype=dtype, device="cpu")
        return Rows.whole(Array(batch), len(batch)).dataset()
    parts, rows = joined.locate(indices)
    places = [(parts == at).nonzero()[:, 0] for at in range(len(joined.parts))]
    pieces = [part.select(rows[own]).dataset() for part, own in zip(joined.parts, places, strict=True)]
    batch = torch.cat([_C.stack(piece, dtype=dtype, device="cpu") for piece in pieces])
    order = torch.empty_like(indices)
    order[torch.cat(places)] = torch.arange(len(indices), device="cpu")
    return Rows.whole(Array(batch), len(batch)).select(order).dataset()
