"""Packs a list of samples into columns.

Reading a Python object changes its reference count, so a forked worker comes to copy every page of a list
that it reads from. Tensors are only read. What they cannot hold stays in a list.

If the list is wrapped as a dataset, its samples must come back as they went in. Each level therefore notes
the class that held its rows, and a column whose rows were held in several ways keeps a copy of them besides.
"""

import contextlib
import dataclasses
import itertools
import math
import sys
from collections.abc import Mapping
from typing import Any

import torch

from .. import _C
from .._adapters.objects import mark_nulls
from .forms import MIXED, Array, Fields, Foreign, Level, Rows, Wrapped
from .taking import copied, take_copies, take_each
from .unpacking import holds_arrays, is_plain_python, take_unpacked

MOST_LEVELS = 128
_HOST = torch.device("cpu")
_NONE = type(None)
_PYTHON_NUMBERS = {bool, int, float, complex}


def pack_samples(samples: list[Any], *, wraps: bool) -> Rows:
    """Unless it `wraps` the list as a dataset, the samples of the result have tensors for their numbers."""
    with torch._C.DisableTorchFunction(), torch.utils._python_dispatch._disable_current_modes():
        return Rows.whole(_form_of(samples, 0, wraps), len(samples))


def wrapped_level(level: Level) -> Wrapped:
    """For one from which the samples can be made again."""
    holder: Any = "python" if is_plain_python(level) else "arrays" if holds_arrays(level) else None
    return Wrapped(Foreign(level, take_unpacked), _column_of(level), holder)


def _form_of(samples: list[Any], depth: int, wraps: bool) -> object:
    if depth > MOST_LEVELS or _C._has_lists_too_deep(samples):
        raise ValueError(f"the samples are nested more than {MOST_LEVELS} levels deep, or have a cycle")
    marked = mark_nulls(samples)
    if (marked is samples or not wraps) and (fields := _as_fields(marked, depth, wraps)):
        return fields
    try:
        level = _level_of(marked, 0)
    except (OverflowError, UnicodeEncodeError, TypeError):
        level = None
    if not wraps:
        return Foreign(samples, take_each) if level is None else _column_of(level)
    if level is None or not _collates_alike(level, has_markers=marked is not samples):
        return Wrapped(Foreign(samples, take_each), holder="objects" if _pass_through(marked) else None)
    if marked is samples and all(each.holder != MIXED for each in level.levels()):
        return wrapped_level(level)
    return Wrapped(Foreign(copied(samples), take_copies), _column_of(level))


def _pass_through(values: list[Any]) -> bool:
    """Whether those that are not null are all objects that a batch call leaves as they are."""
    examples = list({type(each): each for each in values if each is not None}.values())
    may_be_arrays = any(hasattr(each, "__len__") and not isinstance(each, str | bytes) for each in examples)
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        return bool(examples) and not may_be_arrays and _C.as_tensors(examples, device="meta") is examples
    return False


def _collates_alike(level: Level, *, has_markers: bool) -> bool:
    """A batch call passes text on in whatever held it, and takes NaN among bools for a number."""
    leaf = list(level.levels())[-1]
    return is_plain_python(level) if leaf.kind == "text" else not (has_markers and level.items is torch.bool)


def _present(values: list[Any]) -> tuple[list[Any], set[type]]:
    """The values that are not null, and their classes."""
    kinds = set(map(type, values))
    return [each for each in values if each is not None] if _NONE in kinds else values, kinds - {_NONE}


def _can_be_made_again(sample: Any) -> bool:
    """Whether a container of its class can be given other values, with no constructor of the user's."""
    kind = type(sample)
    if hasattr(sample, "batch_dims") or _C._fields_of(sample) is None:
        return False
    if isinstance(sample, tuple | list):
        return kind in (tuple, list) or "_fields" in vars(kind)
    return type(_C._without_values(sample)) is kind


def _as_fields(samples: list[Any], depth: int, wraps: bool) -> Fields | None:
    present, kinds = _present(samples)
    if len(kinds) != 1 or not _can_be_made_again(present[0]):
        return None
    if isinstance(present[0], list) and not _C._are_records(present):
        return None
    model, shells = _C._without_values(present[0]), None
    if isinstance(model, tuple | list):
        if len(set(map(len, present))) > 1:
            return None
        keys, blank = tuple(_C._fields_of(model) or ()), [None] * len(model)
        orders = [None if sample is None else keys for sample in samples]
        columns = [[(sample or blank)[at] for sample in samples] for at in range(len(model))]
    else:
        rows = samples if kinds == {dict} else [None if s is None else _C._fields_of(s) for s in samples]
        known: dict[Any, Any] = {}  # So that equal orders share one tuple.
        orders = [None if row is None else known.setdefault(own := tuple(row), own) for row in rows]
        keys = tuple(dict.fromkeys(itertools.chain.from_iterable(known)))
        # Keys that few samples share, such as words, would make a table that is nearly all nulls.
        if len(keys) * len(present) > 8 * sum(map(len, filter(None, rows))):
            return None
        if kinds == {dict}:
            model = dict.fromkeys(keys)
        elif len(known) > 1:
            return None
        elif isinstance(model, Mapping) or not dataclasses.is_dataclass(model):
            if present is not samples:
                return None
            shells = tuple(map(_C._without_values, samples))
        columns = [[row.get(key) if row else None for row in rows] for key in keys]
    packed = tuple(Rows.whole(_form_of(column, depth + 1, wraps), len(samples)) for column in columns)
    distinct: dict[Any, int] = {}
    numbers = [distinct.setdefault(order, len(distinct)) for order in orders]
    gaps = (
        (_C.tensor(numbers, dtype=torch.int32, device=_HOST), tuple(distinct)) if len(distinct) > 1 else None
    )
    return Fields(model, keys, packed, gaps=gaps, is_wrapped=wraps, shells=shells)


def _column_of(level: Level) -> Level | Array:
    """Rows of one shape and dtype are an array, which is gathered sooner."""
    *lists, leaf = level.levels()
    is_even = all(each.width >= 0 for each in lists) and all(each.validity is None for each in level.levels())
    if is_even and leaf.kind == "numbers" and leaf.data is not None and leaf.data.dtype == leaf.items:
        return Array(leaf.data.view(level.length, *(each.width for each in lists)))
    return level


def _validity_of(values: list[Any]) -> torch.Tensor:
    return validity_from([each is not None for each in values])


def validity_from(is_there: Any) -> torch.Tensor:
    flags = _C.pad([is_there], multiple_of=8, dtype=torch.uint8, device=_HOST)
    return (flags.view(-1, 8) << torch.arange(8, dtype=torch.uint8, device=_HOST)).sum(1, dtype=torch.uint8)


def offsets_of(lengths: Any) -> torch.Tensor:
    return torch.nn.functional.pad(_C.as_tensor(lengths, dtype=torch.int64, device=_HOST).cumsum(0), (1, 0))


def _lists(lengths: torch.Tensor, validity: torch.Tensor | None, items: Level) -> Level:
    if validity is None and len(lengths) > 0 and bool((lengths == lengths[0]).all()):
        return Level("lists", len(lengths), None, None, int(lengths[0]), items)
    return Level("lists", len(lengths), validity, offsets_of(lengths), items=items)


def _level_of(values: list[Any], depth: int) -> Level | None:
    """None if they are not all text, all numbers, or all lists or arrays of one rank of those."""
    present, kinds = _present(values)
    if not kinds or depth >= MOST_LEVELS - 1:
        return None
    validity = None if present is values else _validity_of(values)
    np = sys.modules.get("numpy")
    if kinds == {str}:
        encoded = [b"" if each is None else each.encode() for each in values]
        # The last byte keeps the heap from being empty.
        heap = torch.frombuffer(bytearray().join([*encoded, b"\0"]), dtype=torch.uint8).clone()
        return Level("text", len(values), validity, offsets_of(list(map(len, encoded))), items=heap)
    if all(kind in _PYTHON_NUMBERS or (np and issubclass(kind, np.number | np.bool_)) for kind in kinds):
        return None if np and np.timedelta64 in kinds else _numbers(values, kinds, validity)
    if validity is not None and _are_rows_of_one_length(present):
        # They are kept apart from the nulls, so that a batch of nulls still has their length.
        rows = _level_of(present, depth)
        picks = _C.tensor([each is not None for each in values], device=_HOST).cumsum(0).sub_(1).clamp_(min=0)
        return rows and Level("picks", len(values), validity, picks, items=rows)
    if kinds == {list} or (depth > 0 and kinds <= {list, tuple}):
        inside = list(itertools.chain.from_iterable(present))
        items = _level_of(marked := mark_nulls(inside), depth + 1)
        lengths = _C.tensor([len(each or ()) for each in values], device=_HOST)
        holder = MIXED if len(kinds) > 1 or marked is not inside else tuple if tuple in kinds else None
        return items and _lists(lengths, validity, items)._replace(holder=holder)
    arrays = [each for each in present if type(each) is not list]
    if not kinds <= {list, torch.Tensor, np and np.ndarray} or not all(map(_is_plain_array, arrays)):
        return None
    if any(each for each in present if type(each) is list):
        return None
    # An empty list, or what torch.tensor makes of one, says nothing of the dtype or the other axes.
    example = next((each for each in arrays if each.shape != (0,)), arrays[0])
    if example.ndim > 0:
        nothing = example[:0]
        values = [
            nothing if each is not None and getattr(each, "shape", (0,)) == (0,) else each for each in values
        ]
    elif list in kinds:
        return None
    level = _arrays(values, [each for each in values if each is not None], validity)
    return level and level._replace(holder=_holder_of_arrays(present))


def _holder_of_arrays(rows: list[Any]) -> object:
    first = rows[0]
    if any(type(row) is not type(first) or type(row) is list for row in rows):
        return MIXED
    if any(row.dtype != first.dtype or row.ndim != first.ndim for row in rows):
        return MIXED
    if isinstance(first, torch.Tensor):
        return torch.Tensor if all(row.is_contiguous() for row in rows) else MIXED
    is_plain = first.dtype.isnative and all(row.flags.c_contiguous for row in rows)
    return (type(first), first.dtype) if is_plain else MIXED


def _are_rows_of_one_length(rows: list[Any]) -> bool:
    are_rows = all(type(row) in (list, tuple) or getattr(row, "ndim", 0) > 0 for row in rows)
    return are_rows and len(set(map(len, rows))) == 1


def _is_plain_array(array: Any) -> bool:
    if not isinstance(array, torch.Tensor):
        return array.dtype.kind in "biufc" or array.dtype.type.__module__.startswith("ml_dtypes")
    is_special = array.requires_grad or array.is_quantized or array.is_nested
    return array.is_cpu and array.layout == torch.strided and not is_special


def _numbers(values: list[Any], kinds: set[type], validity: torch.Tensor | None) -> Level | None:
    dtype = _C.stack([kind() for kind in kinds], device=_HOST).dtype
    is_weak = bool(kinds & {float, complex}) and dtype.to_real() == torch.get_default_dtype()
    stored = _widened(dtype) if is_weak or len(kinds) > 1 else dtype
    data = _C.stack(values, nulls=0, dtype=stored, device=_HOST)
    kind = next(iter(kinds))
    if len(kinds) > 1:
        holder: object = MIXED
        if stored != torch.int64 and any(
            hasattr(each, "__index__") and abs(int(each)) > 2**53 for each in values
        ):
            return None  # No float has all its digits.
    else:
        holder = None if kind in _PYTHON_NUMBERS else (sys.modules["numpy"].generic, kind().dtype)
    name: Any = "python numbers" if is_weak else "numbers"
    return Level(name, len(values), validity, data, items=dtype, holder=holder)


def _widened(dtype: torch.dtype) -> torch.dtype:
    """What keeps the digits of all the values that promote to `dtype`, for a call that asks for more."""
    return torch.complex128 if dtype.is_complex else torch.float64 if dtype.is_floating_point else dtype


def _arrays(values: list[Any], present: list[Any], validity: torch.Tensor | None) -> Level | None:
    shapes = [each.shape for each in present]
    if len(set(map(len, shapes))) > 1:
        return None
    filled = [each for each in present if 0 not in each.shape]  # An empty array has no say in the dtype.
    examples = list({each.dtype: each for each in filled or present[:1]}.values())
    dtype = _C.stack(
        [_C.as_tensor(each.reshape(-1)[:1]).new_zeros(1) for each in examples], device=_HOST
    ).dtype
    stored = _widened(dtype) if len(examples) > 1 else dtype
    if not shapes[0]:
        data = _C.stack(values, nulls=0, dtype=stored, device=_HOST)
        return Level("numbers", len(values), validity, data, items=dtype)
    # The last axes, along which all agree, keep their extents even in an array with no values.
    ragged = max(
        (at for at in range(1, len(shapes[0])) if len({shape[at] for shape in shapes}) > 1), default=0
    )
    rest = shapes[0][ragged + 1 :]
    parts = (
        present
        if ragged == 0
        else [each.reshape(math.prod(each.shape[: ragged + 1]), *rest) for each in present]
    )
    data = _C.pack(parts, dtype=stored, device=_HOST).values
    level = Level("numbers", data.numel(), None, data.view(-1), items=dtype)
    for axis in reversed(range(1, data.ndim)):
        level = Level("lists", math.prod(data.shape[:axis]), None, None, data.shape[axis], level)
    extents = _C.stack([list(shape) for shape in shapes], device=_HOST)
    for axis in reversed(range(1, ragged + 1)):
        if bool((extents[:, :axis] == 0).any()):
            return None  # No list would be left to have this extent.
        level = _lists(extents[:, axis].repeat_interleave(extents[:, :axis].prod(1)), None, level)
    return _lists(
        _C.tensor([0 if each is None else len(each) for each in values], device=_HOST), validity, level
    )
