"""`Dataset`, a map-style dataset whose batches are gathered whole."""

from typing import Any

from .forms import Fields, Rows
from .opening import open_dataset
from .storing import restored, stored
from .view import View


class Dataset(View):
    """Rows by index, with no Python object for a sample.

    `source` may be a dataset already: a list of samples, a Hugging Face dataset or one of torch's own. Then
    `data[3]` is just what `source[3]` is. It may also be an array, a table, a column, or a mapping or tuple
    of sources, whose samples have tensors for their numbers.

    `data[indices]` and `data["key"]` are views, which have read nothing yet. `stack`, `pad`, `pack`,
    `as_tensors` and a `Collator` gather a view's rows in the pass that converts them.
    """

    __slots__ = ()

    def __init__(self, source: object) -> None:
        self._source, self._rows = open_dataset(source)

    def __repr__(self) -> str:
        columns = f", columns={list(self._source.keys)}" if isinstance(self._source, Fields) else ""
        return f"{type(self).__name__}(rows={len(self)}{columns})"

    def __copy__(self) -> "Dataset":
        copy = object.__new__(type(self))
        copy._source, copy._rows = self._source, self._rows
        vars(copy).update(vars(self))
        return copy

    def __getstate__(self) -> dict[str, Any]:
        return {"version": 2, "data": stored(Rows(self._source, self._rows)), "attributes": vars(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] > 2:
            raise ValueError("this Dataset was pickled by a later release of torch_dlpack_ext; upgrade it")
        self._source, self._rows = restored(state["data"])
        vars(self).update(state["attributes"])
