"""The forms in which a Dataset holds its source. The native code reads their fields by position."""

import mmap
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import torch

from .. import _C

MIXED = "mixed"


class Rows(NamedTuple):
    """Some rows of a source, which is one of the forms below."""

    source: Any
    rows: Any
    """A capsule with their numbers."""

    @classmethod
    def whole(cls, source: Any, length: int) -> "Rows":
        return cls(source, _C._all_rows(length))

    def select(self, indices: object) -> "Rows":
        return Rows(self.source, _C._select_rows(self.rows, indices))

    @property
    def length(self) -> int:
        return _C._count_rows(self.rows)

    def samples(self) -> list[Any]:
        return _C._samples(self.source, self.rows, True)

    def watched(self, *, may_close: bool = True) -> "Rows":
        """For an Array or a Parsed. Each batch then checks the mapped files that it reads."""
        watch = _C._watch_files(self.source, may_close)
        return Rows(self.source._replace(watch=watch), self.rows)

    def by_row(self) -> "Rows":
        """With the samples that indexing the source gives, where a DataLoader would get others from it."""
        source = self.source
        if type(source) is Fields and source.is_wrapped:
            source = source._replace(columns=tuple(column.by_row() for column in source.columns))
        return Rows(getattr(source, "by_row", None) or source, self.rows)

    def dataset(self) -> Any:
        return _C._index(self.source, self.rows, slice(None))


class Array(NamedTuple):
    """An ndarray or a tensor, which is looked at anew for each batch."""

    array: Any
    mapping: mmap.mmap | None = None
    """The memory map that it lies in."""
    file_size: int = 0
    """How long the file under that was at first, if it has one."""
    nan_is_missing: bool = False
    """Whether it is a column of pandas."""
    watch: Any = None
    """A capsule that notices a change to the file that it lies in, if it lies in one."""


class Parsed(NamedTuple):
    """A column that has been checked, and does not change."""

    capsule: Any
    origin: Any
    """What it was read from: an object of its library, or a Member."""
    watch: Any = None
    """As in Array."""


class Member(NamedTuple):
    """A column that has no object of its own in its library."""

    table: Any
    name: Any


class Level(NamedTuple):
    """Python objects that have been packed into tensors, laid out as in Arrow."""

    kind: Literal["numbers", "python numbers", "text", "lists", "picks"]
    length: int
    validity: torch.Tensor | None
    data: torch.Tensor | None
    """The numbers, the offsets, or the row of `items` that each row picks. Lists of one width have none."""
    width: int = -1
    items: Any = None
    """The Level inside lists or picks, the bytes of strings, or the dtype that numbers get in a batch."""
    holder: Any = None
    """What each row was, unless it was a list, a str or a Python number: `tuple`, `torch.Tensor`, a pair of
    `numpy.ndarray` or `numpy.generic` and a NumPy dtype, or MIXED if the rows were held in several ways."""

    def has_values(self, rows: torch.Tensor) -> torch.Tensor:
        """For one with a validity: whether each of these rows is not null."""
        validity: Any = self.validity
        return (validity[rows >> 3] >> (rows & 7) & 1).bool()  # type: ignore[no-any-return]

    def start_of(self, rows: torch.Tensor) -> torch.Tensor:
        """For lists or text: where the items of each of these rows start."""
        return rows * self.width if self.data is None else self.data[rows]

    def levels(self) -> Iterator["Level"]:
        """This one, and each that lies inside it."""
        yield self
        if isinstance(self.items, Level):
            yield from self.items.levels()


class Foreign(NamedTuple):
    """A source whose rows only Python code can take."""

    origin: Any
    taker: Callable[[Any, torch.Tensor], Any]
    check: Callable[[list[int]], None] | None = None
    """Raises if the mapped files of these rows have changed. With no rows it checks every file."""

    def take(self, indices: torch.Tensor) -> Any:
        if self.check is not None:
            self.check(indices.tolist())
        return self.taker(self.origin, indices)


class Wrapped(NamedTuple):
    """The samples of a source that is a dataset already, or one field of them."""

    samples: Foreign
    """Takes a list of just what the source gives."""
    column: Array | Parsed | Level | Foreign | None = None
    """What the batch calls read in place of the samples, if anything gives them the same result."""
    holder: Literal["python", "arrays", "objects", None] = None
    """What all the samples are, if they are alike: Python's own values and lists, arrays of the column's
    dtype, or objects that a batch call passes through."""
    sample_type: torch.dtype | type[float] | None = None
    """What the numbers of a parsed column become in a sample, if it converts them."""
    members: "Fields | None" = None
    """For lists of structs, those lists of each field. They serve where the caller names a key inside."""
    by_row: "Wrapped | None" = None
    """As in `Rows.by_row`."""


class Fields(NamedTuple):
    model: Any
    """A container of the class that a sample has. What it holds has no say."""
    keys: tuple[Any, ...]
    columns: tuple[Rows, ...]
    structs: Foreign | None = None
    """The column of structs that these are the fields of, if they are."""
    gaps: tuple[torch.Tensor, tuple[tuple[Any, ...] | None, ...]] | None = None
    """If the samples differ in their keys: each sample's position in a tuple of the orders of keys that
    occur, and that tuple, in which None stands for a sample that is None."""
    is_wrapped: bool = False
    """Whether the source is a dataset already."""
    shells: tuple[Any, ...] | None = None
    """Each sample without its values, if the samples are of a class that has more to it than those."""


def is_fixed(source: Any) -> bool:
    """Whether a program cannot change its rows, and a batch call reads them without the program's code."""
    match source:
        case Fields(model, columns=columns, shells=None):
            return type(model) in (dict, tuple, list) and all(is_fixed(each.source) for each in columns)
        case Wrapped(samples, column):
            return type(samples.origin) is Level or is_fixed(column)
        case Array(mapping=mmap.mmap(closed=False) as mapping):
            with memoryview(mapping) as view:
                return view.readonly
    return type(source) in (Parsed, Level)
