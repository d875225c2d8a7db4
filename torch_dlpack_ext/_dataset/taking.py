"""Takes the rows of the sources whose memory the native code cannot read, and makes samples of them."""

import bisect
import copy
import functools
import itertools
import math
import reprlib
import sys
from typing import Any

import torch

from .. import _C
from .._adapters.kinds import is_instance
from .forms import Array, Foreign, Rows

# Between two rows of an HDF5 file, this many bytes are sooner read than skipped.
_CHEAPER_THAN_A_READ = 64 << 10


def indices_as_tensor(indices: Any) -> torch.Tensor:
    """For indices that are not a list of ints, an ndarray or a host tensor."""
    try:
        if isinstance(indices, tuple | str | bytes | None) or indices is Ellipsis:
            raise TypeError
        return _C.stack([indices], device="cpu")[0].as_subclass(torch.Tensor)
    except OverflowError as error:
        raise IndexError(f"an index is out of range: {error}") from None
    except (TypeError, ValueError):
        raise TypeError(
            "expected an index, a slice, integers or a bool mask in a list or an array, or the name of one "
            f"column, but found {reprlib.repr(indices)}"
        ) from None


def take_rows(array: Any, indices: torch.Tensor) -> Any:
    """For a tensor that only ATen can read, and for an ndarray that is not just numbers."""
    if not isinstance(array, torch.Tensor):
        return array[indices.numpy()]
    indices = indices.to(array.device)
    return array[indices] if array.layout == torch.strided else array.to_sparse().index_select(0, indices)


def ranges(starts: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
    """The integers of each range, one range after another."""
    shifts = (starts - lengths.cumsum(0) + lengths).repeat_interleave(lengths)
    return shifts + torch.arange(len(shifts), device=shifts.device)


def sparse_rows(tensor: torch.Tensor) -> Foreign:
    """ATen's index_select looks at every entry, so rows are found here, in a layout that is sorted by row."""
    is_sorted = (
        tensor.is_coalesced() if tensor.is_sparse else tensor.layout == torch.sparse_csr and tensor.ndim == 2
    )
    return Foreign(tensor if is_sorted else tensor.to_sparse().coalesce(), take_sparse)


def take_sparse(tensor: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    indices = indices.to(tensor.device)
    if tensor.is_sparse:
        tensor = tensor.coalesce()  # It may have been changed in place.
        rows, others = tensor.indices()[0].contiguous(), tensor.indices()[1:]
        starts, ends = torch.searchsorted(rows, indices), torch.searchsorted(rows, indices + 1)
    else:
        bounds, others = tensor.crow_indices(), tensor.col_indices()[None]
        starts, ends = bounds[indices].long(), bounds[indices + 1].long()
    entries = ranges(starts, ends - starts)
    places = torch.cat([torch.repeat_interleave(ends - starts)[None], others[:, entries].long()])
    shape = (len(indices), *tensor.shape[1:])
    return torch.sparse_coo_tensor(
        places,
        tensor.values()[entries],
        shape,
        device=tensor.device,
        check_invariants=False,
        is_coalesced=True,
    )


def take_sparse_samples(tensor: torch.Tensor, indices: torch.Tensor) -> list[Any]:
    return [take_sparse(tensor, row)[0] for row in indices[:, None]]


def take_each(items: Any, indices: torch.Tensor) -> list[Any]:
    return [items[index] for index in indices.tolist()]


def copied(value: Any) -> Any:
    """A copy of nested lists, tuples and arrays that shares nothing which can be changed."""
    if type(value) in (list, tuple):
        return type(value)([each if type(each) in (int, float) else copied(each) for each in value])
    return value.clone() if isinstance(value, torch.Tensor) else copy.copy(value)


def take_copies(items: list[Any], indices: torch.Tensor) -> list[Any]:
    return list(map(copied, take_each(items, indices)))


def take_by_key(origin: tuple[Any, Any], indices: torch.Tensor) -> list[Any]:
    wrapped, key = origin
    return [sample[key] for sample in wrapped.samples.take(indices)]


def column_rows(column: Any, checks_files: bool = True) -> Foreign:
    """For a column of Arrow or polars. pyarrow's take() would join all the chunks for each batch."""
    check = _C._check_for_column(column) if checks_files else None
    if not is_instance(column, "pyarrow", "ChunkedArray"):
        return Foreign(column, _take_from_column, check)
    chunks = column.chunks
    starts = [0, *itertools.accumulate(map(len, chunks))]
    return Foreign(column, functools.partial(_take_from_chunks, chunks, starts), check)


def _take_from_column(column: Any, indices: torch.Tensor) -> Any:
    return (column.take if hasattr(column, "take") else column.gather)(indices.numpy())


def _take_from_chunks(chunks: list[Any], starts: list[int], column: Any, indices: torch.Tensor) -> Any:
    """Gives a chunk for each row."""
    places = ((bisect.bisect_right(starts, row) - 1, row) for row in indices.tolist())
    rows = [chunks[chunk].slice(row - starts[chunk], 1) for chunk, row in places]
    return sys.modules["pyarrow"].chunked_array(rows, column.type)


def _read_hdf5(array: Any, rows: Any) -> Any:
    """h5py takes many times as long for a list of rows as for each by itself, so runs of them are sliced."""
    np = sys.modules["numpy"]
    row_bytes = math.prod(array.shape[1:]) * array.dtype.itemsize
    apart = (np.diff(rows) - 1) * row_bytes > _CHEAPER_THAN_A_READ
    if array.chunks is not None:
        # A chunk that has a filter is read whole for any of its rows, and so should be read once.
        chunks_on = np.diff(rows // array.chunks[0])
        is_filtered = array.id.get_create_plist().get_nfilters() > 0
        apart = (apart & ((chunks_on > 0) | (not is_filtered))) | (chunks_on > 1)
    # No run spans much more than the batch holds, however near its rows are to each other.
    apart |= np.diff(rows // max(16 * _CHEAPER_THAN_A_READ // max(row_bytes, 1), len(rows))) > 0
    block = np.empty((len(rows), *array.shape[1:]), array.dtype)
    bounds, numbers = [0, *(np.flatnonzero(apart) + 1).tolist(), len(rows)], rows.tolist()
    for start, end in itertools.pairwise(bounds):
        run = array[numbers[start] : numbers[end - 1] + 1]
        block[start:end] = run if len(run) == end - start else run[rows[start:end] - numbers[start]]
    return block


def take_from_storage(array: Any, indices: torch.Tensor) -> Any:
    """Asks an array that is not in memory for each row once and in order."""
    np = sys.modules["numpy"]
    rows, places = np.unique(indices.numpy(), return_inverse=True)
    first, end = (int(rows[0]), int(rows[-1]) + 1) if len(rows) else (0, 0)
    is_hdf5 = is_instance(array, "h5py", "Dataset")
    if is_hdf5 and not array.id.valid:
        raise ValueError("the file of this Dataset has been closed")
    if end > array.shape[0]:
        raise RuntimeError(f"the source of this Dataset has shrunk to {array.shape[0]} rows")
    if end - first == len(rows):
        block = array[first:end]
    else:
        block = _read_hdf5(array, rows) if is_hdf5 else getattr(array, "oindex", array)[rows]
    if hasattr(block, "toarray"):  # SciPy's sparse rows stay sparse.
        return block[places]
    block = np.asanyarray(block)
    if block.dtype.kind in "biufc" and type(block) is np.ndarray:
        return Rows.whole(Array(block), len(block)).select(places).dataset()
    return block[places]


def with_gaps(samples: list[Any], gaps: Any, indices: torch.Tensor) -> list[Any]:
    """Gives each sample the keys that it had before it was packed, in their order."""
    numbers, orders = gaps
    for at, number in enumerate(numbers[indices].tolist()):
        if orders[number] is None:
            samples[at] = None
        elif type(samples[at]) is dict:
            samples[at] = {key: samples[at][key] for key in orders[number]}
    return samples


def with_keys_of_samples(batch: dict[Any, Any], data: Any, named: list[Any]) -> dict[Any, Any]:
    """A batch has its keys in the order of its first sample that is not None.

    That of a wrapped dataset lacks those that all its samples lack, unless the caller has `named` them.
    """
    numbers, orders = data._source.gaps
    rows = _C._list_rows(data._rows)[1]
    picked = dict.fromkeys(numbers[_C.as_tensor(rows, dtype=torch.int64, device="cpu")].tolist())
    keys = dict.fromkeys(itertools.chain.from_iterable(orders[number] or () for number in picked))
    is_whole = not data._source.is_wrapped or not keys
    return keys | {key: each for key, each in batch.items() if is_whole or key in keys or key in named}


def rows_of_tuples(data: Any, keeps_digits: bool) -> list[Any]:
    return _C._samples(data._source or data._read_from, data._rows, keeps_digits)


def as_sample(value: Any, dtype: torch.dtype) -> Any:
    """Nested lists of numbers as a tensor, or, where they have nulls or are ragged, as lists of tensors."""
    if value is None:
        return None
    try:
        return _C.stack([value], dtype=dtype, device="cpu")[0]
    except (TypeError, ValueError):
        return [as_sample(each, dtype) for each in value]
