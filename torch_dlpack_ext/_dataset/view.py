"""The part of `Dataset` that reads rows. Opening a source needs to know it, and the rest needs opening."""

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


class View(torch.utils.data.Dataset[Any]):
    __slots__ = ("_rows", "_source")
    _rows: Any
    _source: Any

    def __len__(self) -> int:
        return _C._count_rows(self._rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            return column_of(Rows(self._source, self._rows), index)
        found = _C._index(self._source, self._rows, index)
        if isinstance(found, View) or not _differs_by_row(self._source):
            return found
        return _C._index(*Rows(self._source, self._rows).by_row(), index)

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """A list of the samples, which reads them only when it is used as a list."""
        if type(self).__getitem__ is not View.__getitem__:
            return [self[index] for index in indices]
        return Samples.of(self._source, _C._select_rows(self._rows, indices))

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self), _ROWS_READ_AT_ONCE):
            yield from self.__getitems__(range(start, min(start + _ROWS_READ_AT_ONCE, len(self))))
