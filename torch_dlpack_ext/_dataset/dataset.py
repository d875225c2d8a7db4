"""`Dataset`, a map-style dataset whose batches are gathered whole."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch.utils.data

from .. import _C
from .forms import Fields, Rows
from .samples import Samples, column_of

_ROWS_READ_AT_ONCE = 64


def _differs_by_row(source: Any) -> bool:
    if type(source) is Fields:
        return source.is_wrapped and any(_differs_by_row(column.source) for column in source.columns)
    return getattr(source, "by_row", None) is not None


class Dataset(torch.utils.data.Dataset[Any]):
    """Rows by index, with no Python object for a sample.

    `source` may be a dataset already: a list of samples, a Hugging Face dataset or one of torch's own. Then
    `data[3]` is just what `source[3]` is. It may also be an array, a table, a column, or a mapping or tuple
    of sources, whose samples have tensors for their numbers.

    `data[indices]` and `data["key"]` are views, which have read nothing yet. `stack`, `pad`, `pack`,
    `as_tensors` and a `Collator` gather a view's rows in the pass that converts them.
    """

    __slots__ = ("_rows", "_source")

    def __init__(self, source: object) -> None:
        from .opening import open_dataset

        self._source, self._rows = open_dataset(source)

    def __len__(self) -> int:
        return _C._count_rows(self._rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            return column_of(Rows(self._source, self._rows), index)
        found = _C._index(self._source, self._rows, index)
        if type(found) is Dataset or not _differs_by_row(self._source):
            return found
        return _C._index(*Rows(self._source, self._rows).by_row(), index)

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """A list of the samples, which reads them only when it is used as a list."""
        if type(self).__getitem__ is not Dataset.__getitem__:
            return [self[index] for index in indices]
        return Samples.of(self._source, _C._select_rows(self._rows, indices))

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self), _ROWS_READ_AT_ONCE):
            yield from self.__getitems__(range(start, min(start + _ROWS_READ_AT_ONCE, len(self))))

    def __repr__(self) -> str:
        columns = f", columns={list(self._source.keys)}" if isinstance(self._source, Fields) else ""
        return f"{type(self).__name__}(rows={len(self)}{columns})"

    def __copy__(self) -> "Dataset":
        copy = object.__new__(type(self))
        copy._source, copy._rows = self._source, self._rows
        vars(copy).update(vars(self))
        return copy

    def __getstate__(self) -> dict[str, Any]:
        from .storing import stored

        return {"version": 2, "data": stored(Rows(self._source, self._rows)), "attributes": vars(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        from .storing import restored

        if state["version"] > 2:
            raise ValueError("this Dataset was pickled by a later release of torch_dlpack_ext; upgrade it")
        self._source, self._rows = restored(state["data"])
        vars(self).update(state["attributes"])
