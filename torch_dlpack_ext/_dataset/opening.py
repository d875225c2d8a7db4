"""Finds the form in which a Dataset is to hold a source."""

import functools
import mmap
import sys
from collections import UserDict, UserList, deque
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils.data import ConcatDataset, StackDataset, Subset, TensorDataset

from .. import _C
from .._adapters.forms import ArrowColumn
from .._adapters.kinds import is_in_storage, is_instance, owner_of
from . import taking
from .forms import Array, Fields, Foreign, Member, Parsed, Rows, Wrapped
from .joining import join
from .memory import layout_of
from .packing import MOST_LEVELS, pack_samples
from .samples import Samples
from .view import View
from .witnesses import witnesses_of

_LISTS = (list, range, deque, UserList)
_TORCHS = (TensorDataset, Subset, ConcatDataset, StackDataset)
_AS_IT_IS = "give it to the DataLoader as it is, with a Collator for its collate_fn"


def open_dataset(source: Any, path: tuple[Any, ...] = ()) -> Rows:
    """A list is a dataset here. To `open_source`, as inside a mapping or a tuple, it is a column."""
    if isinstance(source, _LISTS) and type(source) is not Samples:
        _require_own_samples(source, path)
        return pack_samples(list(source), wraps=True)
    return open_source(source, path)


def open_source(source: Any, path: tuple[Any, ...] = (), origin: Any = None) -> Rows:
    """`path` has the keys that lead to `source`. `origin` can stand for it in a pickle, if it cannot."""
    if len(path) > MOST_LEVELS:
        raise ValueError(f"the source is nested more than {MOST_LEVELS} levels deep, or has a cycle")
    if type(source) is Samples:
        unchanged = source._source_if_unchanged()
        return open_dataset(list(source), path) if unchanged is None else Rows(unchanged, source._rows)
    _require_own_samples(source, path)
    if isinstance(source, View):
        return Rows(source._source, source._rows)
    if isinstance(source, _TORCHS):
        return _open_torchs(source, path)
    if isinstance(source, torch.Tensor) or is_instance(source, "numpy", "ndarray"):
        return _open_array(source, path)
    if isinstance(source, _LISTS):
        return pack_samples(list(source), wraps=False)
    if is_instance(source, "pyarrow", "RecordBatchReader"):
        return open_source(source.read_all(), path)  # A table can be pickled.
    if any(is_instance(source, "datasets", name) for name in ("Dataset", "Column")):
        return _open_hub(source, path)
    if any(is_instance(source, "datasets", name) for name in ("DatasetDict", "IterableDatasetDict")):
        raise TypeError(
            f"expected {_name(path)} to be one dataset, but found the splits {list(map(str, source))}; "
            "pass one of them"
        )
    if is_instance(source, "h5py", "Group") or is_instance(source, "zarr", "Group"):
        names = source.keys() if isinstance(source, Mapping) else sorted(source.keys())
        return open_source({name: source[name] for name in names}, path)
    if (columns := _C._fields_of(source)) is not None:
        return _open_container(source, columns, path)
    return open_columnar(source, path, origin) or _open_other(source, path)


def dataset_of_table(table: Any) -> Any:
    """For `stack`, when `nulls` is a mapping from columns to fills."""
    is_table = hasattr(table, "columns") or getattr(getattr(table, "dtype", None), "names", None)
    is_source = is_table or isinstance(table, View | Samples | Mapping)
    rows = open_source(table) if is_source else open_columnar(table)
    if rows is None or type(rows.source) is not Fields:
        raise TypeError(
            f"expected nulls to be a number, as {type(table).__name__} has no columns for it to name"
        )
    return rows.dataset()


def dataset_of_taken(taken: Any) -> Any:
    """What a function of taking.py has given, in a form whose memory can be read, if there is one."""
    rows = open_columnar(taken) if is_instance(taken, "numpy", "ndarray") else None
    if rows is not None and isinstance(rows.source, Array):
        numbers = _C.stack(rows.source.array, device="cpu")  # It raises if torch lacks the dtype.
        rows = Rows.whole(Array(numbers), len(numbers))
    return taken if rows is None else rows.dataset()


def samples_of_taken(taken: Any) -> list[Any]:
    taken = dataset_of_taken(taken)
    return taken.to_pylist() if hasattr(taken, "to_pylist") else list(taken)


def _require_own_samples(source: Any, path: tuple[Any, ...]) -> None:
    """A dataset's storage is read in place of its samples, which is right only if they are what is stored."""
    kinds = (*_LISTS, *_TORCHS, View, getattr(sys.modules.get("datasets"), "Dataset", View))
    base = next((kind for kind in kinds if isinstance(source, kind)), None)
    if base is None:
        return
    for name in ("__getitem__", "__getitems__", "__len__", *["_getitem"] * hasattr(base, "_getitem")):
        is_inherited = getattr(type(source), name, None) is getattr(base, name, None)
        if not is_inherited or name in getattr(source, "__dict__", ()):
            raise TypeError(
                f"cannot gather from {_name(path)}, as {type(source).__name__} has a {name} of its own; "
                + _AS_IT_IS
            )


def _open_torchs(source: Any, path: tuple[Any, ...]) -> Rows:
    if isinstance(source, Subset):
        indices = source.indices
        return _open_part(source.dataset, path).select(list(indices) if type(indices) is tuple else indices)
    if isinstance(source, ConcatDataset):
        if _has_only_lists(source):  # They are packed together, so that each column has one dtype.
            return pack_samples([source[row] for row in range(len(source))], wraps=True)
        # It has no __getitems__, so even a DataLoader gets its samples one by one.
        return join([_open_part(part, (*path, at)).by_row() for at, part in enumerate(source.datasets)])
    parts = source.tensors if isinstance(source, TensorDataset) else source.datasets
    parts = parts if isinstance(parts, dict) else dict(enumerate(parts))
    model = (
        dict.fromkeys(parts) if isinstance(getattr(source, "datasets", None), dict) else (None,) * len(parts)
    )
    opened = {key: _open_part(part, (*path, key)) for key, part in parts.items()}
    fields = _fields_of(model, opened, path)
    return fields._replace(source=fields.source._replace(is_wrapped=True))


def _has_only_lists(source: Any) -> bool:
    if type(source) is ConcatDataset:
        return all(map(_has_only_lists, source.datasets))
    return _has_only_lists(source.dataset) if type(source) is Subset else type(source) is list


def _open_part(part: Any, path: tuple[Any, ...]) -> Rows:
    """One of torch's datasets indexes what it is made of, so a tuple or an array is a dataset to it too."""
    if isinstance(part, torch.Tensor) and part.is_nested:
        return pack_samples(list(part.unbind()), wraps=True)
    if (isinstance(part, torch.Tensor) or is_instance(part, "numpy", "ndarray")) and part.ndim > 0:
        return wrap_array(part)
    return open_dataset(list(part) if type(part) is tuple else part, path)


def wrap_array(array: Any) -> Rows:
    """The samples are what indexing gives, which for a subclass need not be the rows of its memory."""
    samples = Foreign(array, taking.take_each)
    if not isinstance(array, torch.Tensor):
        np = sys.modules["numpy"]
        is_plain = type(array) in (np.ndarray, np.memmap) and array.dtype.kind in "biufc"
    elif array.layout != torch.strided and not array.requires_grad:
        samples, is_plain = taking.sparse_rows(array)._replace(taker=taking.take_sparse_samples), False
    else:
        is_plain = type(array) in (torch.Tensor, torch.nn.Parameter) and array.layout == torch.strided
    if not is_plain:
        return Rows.whole(Wrapped(samples), len(array))
    holder: Any = "arrays" if array.ndim > 1 or isinstance(array, torch.Tensor) else None
    return Rows.whole(Wrapped(samples, _open_array(array, ()).source, holder), len(array))


def _open_hub(source: Any, path: tuple[Any, ...]) -> Rows:
    from . import hub

    if refusal := hub.refusal_of(source):
        raise TypeError(refusal)
    if is_instance(source, "datasets", "Dataset") and hub.is_table(source):
        return hub.in_its_order(open_source(hub.chosen_table(source), path), source)
    return hub.open_dataset(source)


def dataset_of_column(column: Any) -> Any:
    """For a batch call that is given a Hugging Face column. None if it has to be read item by item."""
    from . import hub

    return None if len(column) == 0 or hub.refusal_of(column) else hub.open_dataset(column).dataset()


def _name(path: tuple[Any, ...]) -> str:
    return "source" + "".join(f"[{key!r}]" for key in path)


def _open_array(array: Any, path: tuple[Any, ...]) -> Rows:
    if array.ndim == 0:
        raise TypeError(f"expected {_name(path)} to have rows, but found an array with no axis")
    if isinstance(array, torch.Tensor):
        if array.is_nested:
            return pack_samples(list(array.unbind()), wraps=False)
        is_for_aten = array.layout == torch.strided or array.requires_grad
        rows = Rows.whole(Array(array) if is_for_aten else taking.sparse_rows(array), len(array))
        return rows.watched() if _may_be_mapped(array) else rows
    if array.dtype.names is not None:
        columns = {name: array[name] for name in array.dtype.names}
        return _open_fields(dict.fromkeys(columns), columns, path, len(array))
    if array.dtype.kind == "O" and not hasattr(array, "mask") and len(witnesses := witnesses_of(array)) > 1:
        return Rows.whole(Foreign(array, functools.partial(_take_objects, witnesses)), len(array))
    owner = owner_of(array)
    mapping = owner if isinstance(owner, mmap.mmap) else None
    try:
        file_size = 0 if mapping is None else mapping.size()
    except OSError:  # It is anonymous.
        file_size = 0
    rows = Rows.whole(Array(array, mapping, file_size), len(array))
    is_on_the_heap = is_instance(owner, "numpy", "ndarray")
    return rows if is_on_the_heap else rows.watched(may_close=mapping is None)


def _may_be_mapped(tensor: torch.Tensor) -> bool:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or layout_of(tensor.detach()) is None:
        return False
    storage = tensor.untyped_storage()
    return storage.filename is not None or not (storage.resizable() or storage.is_shared())


def _take_objects(witnesses: Any, array: Any, indices: torch.Tensor) -> Any:
    both = sys.modules["numpy"].concatenate([witnesses, array[indices.numpy()]])
    rows = open_columnar(both)
    return rows and rows.select(slice(len(witnesses), None)).dataset()


def _open_container(container: Any, columns: dict[Any, Any], path: tuple[Any, ...]) -> Rows:
    if not hasattr(container, "batch_size") or not hasattr(container, "batch_dims"):
        model = _C._without_values(container)
        if isinstance(model, UserDict) and hasattr(model, "_encodings"):
            model._encodings = None  # They describe all the rows, and not those of a batch.
        return _open_fields(model, columns, path)
    if not container.batch_size:
        raise TypeError(f"expected {_name(path)} to have rows, but found an empty batch_size")
    # A TensorDict, or a tensorclass, in which a field may be unset. One object may stand for all its rows.
    length = container.batch_size[0]
    columns = {
        key: column if hasattr(column, "shape") or type(column) is list else [column] * length
        for key, column in columns.items()
    }
    sample = container[0].clone() if length else container.new_zeros(container.batch_size[1:])
    return _open_fields(sample, columns, path, length)


def _open_fields(
    model: Any, columns: Mapping[Any, Any], path: tuple[Any, ...], length: int = 0, table: Any = None
) -> Rows:
    opened = {}
    for key in _C._fields_of(model) or ():
        column, inside = columns[key], (*path, key)
        # An ndarray that a library has made of a column is ours alone, and so can be packed once.
        is_private = (
            table is not None and is_instance(column, "numpy", "ndarray") and column.dtype.kind == "O"
        )
        origin = Member(table, key) if isinstance(column, ArrowColumn) else None
        opened[key] = (is_private and open_columnar(column, inside)) or open_source(column, inside, origin)
    return _fields_of(model, opened, path, length)


def _fields_of(model: Any, columns: dict[Any, Rows], path: tuple[Any, ...], length: int = 0) -> Rows:
    first = next(iter(columns), None)
    length = columns[first].length if columns else length
    for key, column in columns.items():
        if column.length != length:
            raise ValueError(
                f"expected {length} rows in {_name((*path, key))}, "
                f"as in {_name((*path, first))}, but found {column.length}"
            )
    return Rows.whole(Fields(model, tuple(columns), tuple(columns.values())), length)


def open_columnar(source: Any, path: tuple[Any, ...] = (), origin: Any = None) -> Rows | None:
    """For a table or a column. What it checks of an ndarray, such as its nulls, it copies."""
    if getattr(getattr(source, "dtype", None), "name", None) == "category":
        source = source.copy()  # pandas changes its codes in place, and they are checked only once.
    elif is_instance(source, "pandas", "Series"):
        source = source.copy(deep=False)  # It stands for the column in a pickle, and may be sorted in place.
    elif is_instance(source, "polars", "Series"):
        source = source.clone()
    try:
        parts = _C._take_apart(source)
    except TypeError:
        if not hasattr(source, "__len__"):
            raise
        parts = None  # Its type has no dtype, which matters only if a batch call comes to convert it.
    if isinstance(parts, View):
        parsed: Parsed = parts._source
        whole = Rows(parsed if origin is None else parsed._replace(origin=origin), parts._rows)
        return whole if is_instance(source, "numpy", "ndarray") else whole.watched()
    if isinstance(parts, tuple):
        columns = dict(parts)
        if len(columns) < len(parts):
            raise ValueError(f"expected columns with distinct names in {_name(path)}; rename or drop one")
        length = 0 if columns or not hasattr(source, "__len__") else len(source)
        fields = _open_fields(dict.fromkeys(columns), columns, path, length, origin or source)
        if hasattr(source, "columns") or not _can_take(source):
            return fields
        return fields._replace(source=fields.source._replace(structs=taking.column_rows(source)))
    rows = None if parts is None else open_source(parts, path)
    if rows and type(rows.source) is Array and type(source).__module__.startswith("pandas"):
        is_float = is_instance(parts, "numpy", "ndarray") and parts.dtype.kind == "f"
        return rows._replace(source=rows.source._replace(nan_is_missing=is_float))
    return rows


def _can_take(column: object) -> bool:
    return hasattr(type(column), "take") or hasattr(type(column), "gather")


def _open_other(source: Any, path: tuple[Any, ...]) -> Rows:
    kind = type(source)
    if hasattr(kind, "__arrow_c_stream__") or hasattr(kind, "__arrow_c_array__"):
        if hasattr(getattr(source, "array", None), "__arrow_array__"):
            source = source.array.__arrow_array__()  # pandas would pass its take() on to pyarrow.
        if _can_take(source):
            return Rows.whole(taking.column_rows(source), len(source))
        if not hasattr(source, "shape"):
            _C._take_apart(source)  # It says why not.
    if is_in_storage(source):
        return Rows.whole(Foreign(source, taking.take_from_storage), int(source.shape[0]))
    may_be_array = not isinstance(source, str | torch.utils.data.Dataset)
    if may_be_array and (tensor := _C._tensor_to_read(source)) is not None:
        return _open_array(tensor, path)
    is_map_style = hasattr(kind, "__getitem__") and hasattr(kind, "__len__") and not isinstance(source, str)
    raise TypeError(
        f"expected {_name(path)} to be an array, a table, a list of samples, or a mapping or tuple of those, "
        f"but found {kind.__name__}{f'; {_AS_IT_IS}' * is_map_style}"
    )
