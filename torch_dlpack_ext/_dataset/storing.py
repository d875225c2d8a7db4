"""What a pickle holds of a Dataset: plain tuples, each led by a tag, which must stay readable for good.

Memory in a mapped file goes by the file's name. Tensors are left to torch, which sends them to a worker
through shared memory, and writes their values into any other pickle. It needs them alive until the worker has
started, so none is made here.
"""

import bisect
import ctypes
import functools
import mmap
import os
import pickle
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import torch

from .. import _C
from .._adapters.kinds import is_instance
from . import opening, taking
from .forms import Array, Fields, Foreign, Level, Member, Parsed, Rows, Wrapped
from .joining import Joined, join_whole
from .packing import wrapped_level

# Some bytes, or the path, offset and size at which a file has them.
Memory = bytes | tuple[str, int, int]


class _Mapping(NamedTuple):
    start: int
    end: int
    path: str
    offset: int


def _file_mappings() -> list[_Mapping]:
    """Those through which the process sees just what a file holds, in order of address."""
    found: list[_Mapping] = []
    for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).split("\n")[:-1]:
        addresses, access, offset, _, _, *path = line.split(maxsplit=5)
        if path and ("s" in access or "w" not in access) and not path[0].startswith("/dev/shm/"):
            start, end = (int(address, 16) for address in addresses.split("-"))
            here = _Mapping(start, end, path[0], int(offset, 16))
            if found and (last := found[-1])[1:] == (start, here.path, here.offset - (start - last.start)):
                found[-1] = last._replace(end=end)  # Advice about a part splits a mapping.
            else:
                found.append(here)
    return found


def _address_of(buffer: memoryview) -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Nothing is written.
        return torch.frombuffer(buffer, dtype=torch.uint8).data_ptr()


def _bytes_at(address: int, size: int) -> bytes:
    return bytes((ctypes.c_char * size).from_address(address))


class _Storer:
    def __init__(self) -> None:
        self._memories: dict[tuple[int, int], Memory] = {}
        self._origins: dict[int, object] = {}
        self._buffers: list[object] = []  # While they live, no other memory can have their addresses.

    @functools.cached_property
    def _mappings(self) -> list[_Mapping]:
        return _file_mappings()

    def _place_in_file(self, address: int, size: int) -> Memory | None:
        at = bisect.bisect_right(self._mappings, address, key=lambda each: each.start) - 1
        if size == 0 or at < 0 or address + size > (mapping := self._mappings[at]).end:
            return None
        is_there = os.path.isabs(mapping.path) and os.path.isfile(mapping.path)
        return (mapping.path, mapping.offset + address - mapping.start, size) if is_there else None

    def _memory(self, address: int, size: int) -> Memory:
        """Slices of one array share their buffers, which are stored once."""
        if (address, size) not in self._memories:
            self._memories[address, size] = self._place_in_file(address, size) or _bytes_at(address, size)
        return self._memories[address, size]

    def rows(self, rows: Rows) -> tuple[Any, ...]:
        length, indices = _C._list_rows(rows.rows)
        numbers = indices if isinstance(indices, range) else _bytes_at(indices.data_ptr(), indices.nbytes)
        return self._source(rows.source, length), length, numbers

    def _source(self, source: Any, length: int) -> tuple[Any, ...]:
        match source:
            case Fields(structs=Foreign(origin)):
                return self._origin(origin)
            case Fields(model, keys, columns, _, gaps, is_wrapped, shells):
                return "record", model, keys, list(map(self.rows, columns)), gaps, is_wrapped, shells
            case Wrapped():
                return self._wrapped(source, length)
            case Array(nan_is_missing=True):
                return "pandas floats", self._source(source._replace(nan_is_missing=False), length)
            case Array():
                # Reading none of its rows raises if it has been closed, or has shrunk.
                Rows.whole(source, length).select([]).samples()
                return self._array(source.array)
            case Parsed(origin=origin):
                return self._origin(origin)
            case Level():
                items = self._source(source.items, 0) if isinstance(source.items, Level) else source.items
                return "level", *source._replace(items=items)
            case Foreign(origin, taking.take_each):
                return "list", origin
            case Foreign(origin) if is_instance(origin, "h5py", "Dataset") and os.path.isfile(
                origin.file.filename
            ):
                origin.file.flush()
                return "h5py", os.path.abspath(origin.file.filename), origin.name
        return "source", source.origin

    def _wrapped(self, source: Wrapped, length: int) -> tuple[Any, ...]:
        match source.samples:
            case Foreign(Level() as level):
                return "wrapped level", self._source(level, length)
            case Foreign(items, taking.take_copies):
                return "wrapped copies", items, self._source(source.column, length)
            case Foreign(list() as items):
                return "wrapped list", items, source.holder
            case Foreign((wrapped, key), taking.take_by_key):
                return "wrapped key", self._wrapped(wrapped, length), key
            case Foreign(Joined(parts)):
                return "joined", list(map(self.rows, parts))
            case Foreign((column, *how)):
                return "hub column", self._origin(column), *how
        array = source.samples.origin
        return "wrapped array", ("source", array) if source.column is None else self._source(
            source.column, length
        )

    def _array(self, array: Any) -> tuple[Any, ...]:
        if isinstance(array, torch.Tensor):
            is_plain = type(array) is torch.Tensor and array.is_cpu and array.layout == torch.strided
            if not is_plain or array.requires_grad or array.is_quantized or array.is_conj() or array.is_neg():
                return "source", array
            library, address, size = "torch", _C._address_of(array), array.element_size()
            strides = tuple(stride * size for stride in array.stride())
        elif array.dtype.hasobject or array.dtype.kind == "T" or hasattr(array, "mask"):
            return "source", array
        else:
            library, address, size = "numpy", array.__array_interface__["data"][0], array.itemsize
            strides = array.strides
        reaches = [(extent - 1) * stride for extent, stride in zip(array.shape, strides, strict=True)]
        before, span = -sum(each for each in reaches if each < 0), sum(map(abs, reaches)) + size
        # torch would move borrowed memory to share it, and so part the tensor from its source.
        is_borrowed = library == "torch" and not (array.untyped_storage().resizable() or array.is_shared())
        overlaps = library == "numpy" and span < array.nbytes  # Windows take far less than a copy of each.
        if array.nbytes == 0 or not (is_borrowed or overlaps or self._place_in_file(address - before, span)):
            return "source", array
        return library, self._memory(address - before, span), array.dtype, tuple(array.shape), strides, before

    def _origin(self, origin: Any) -> tuple[Any, ...]:
        if isinstance(origin, Member):
            return "member", self._origin(origin.table), origin.name
        if id(origin) not in self._origins:
            buffers: list[pickle.PickleBuffer] = []
            skeleton = pickle.dumps(origin, protocol=5, buffer_callback=buffers.append)
            views = [buffer.raw() for buffer in buffers]
            self._buffers += views
            memories = [self._memory(_address_of(view), len(view)) if len(view) else b"" for view in views]
            self._origins[id(origin)] = "pickle", skeleton, memories
        return self._origins[id(origin)]  # type: ignore[return-value]


class _Restorer:
    def __init__(self) -> None:
        self._files: dict[str, mmap.mmap] = {}
        self._opened: dict[int, Rows] = {}

    def _memory(self, memory: Memory) -> memoryview:
        if isinstance(memory, bytes):
            return memoryview(memory)
        path, offset, size = memory
        if os.path.getsize(path) < offset + size:
            raise ValueError(f"{path} has shrunk since this Dataset was pickled")
        if path not in self._files:
            with open(path, "rb") as file:
                self._files[path] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return memoryview(self._files[path])[offset : offset + size]

    def rows(self, state: tuple[Any, ...]) -> Rows:
        source, length, indices = state
        rows = self._source(source, length)
        if rows.length < length:
            raise ValueError(f"the source of this Dataset had {length} rows, and now has {rows.length}")
        if isinstance(indices, range):
            indices = slice(indices.start, None if indices.stop < 0 else indices.stop, indices.step)
        else:
            indices = memoryview(indices).cast("q") if indices else []
        return rows.select(indices)

    def _source(self, state: tuple[Any, ...], length: int) -> Rows:
        match state:
            case "fields", model, keys, columns, gaps:
                if gaps is not None:  # Version 1 has the keys that each sample lacks.
                    orders = (
                        gap if gap is None else tuple(k for k in keys if k not in gap) for gap in gaps[1]
                    )
                    gaps = gaps[0], tuple(orders)
                return self._source(("record", model, keys, columns, gaps, False, None), length)
            case "record", model, keys, columns, *rest:
                return Rows.whole(Fields(model, keys, tuple(map(self.rows, columns)), None, *rest), length)
            case "level", *parts:
                level = Level(*parts)
                if level.kind in ("lists", "picks"):
                    level = level._replace(items=self._source(level.items, 0).source)
                return Rows.whole(level, level.length)
            case "list", items:
                return Rows.whole(Foreign(items, taking.take_each), len(items))
            case "pandas floats", array:
                rows = self._source(array, length)
                return rows._replace(source=rows.source._replace(nan_is_missing=True))
            case "wrapped level", level:
                return Rows.whole(wrapped_level(self._source(level, length).source), length)
            case "wrapped copies", items, column:
                samples = Foreign(items, taking.take_copies)
                return Rows.whole(Wrapped(samples, self._source(column, length).source), length)
            case "wrapped list", items, holder:
                return Rows.whole(Wrapped(Foreign(items, taking.take_each), holder=holder), len(items))
            case "wrapped key", wrapped, key:
                samples = Foreign((self._source(wrapped, length).source, key), taking.take_by_key)
                return Rows.whole(Wrapped(samples), length)
            case "wrapped array", array:
                return opening.wrap_array(self._object(array))
            case "joined", parts:
                return join_whole(list(map(self.rows, parts)))
            case "hub column", column, *how:
                from . import hub

                return hub.open_column(hub.HubColumn(self._object(column), *how))
            case "member", table, name:
                fields = self._source(table, length).source
                return fields.columns[fields.keys.index(name)]  # type: ignore[no-any-return]
            case "pickle", _, _:
                if id(state) not in self._opened:
                    origin = self._object(state)
                    self._opened[id(state)] = opening.open_columnar(origin) or opening.open_source(origin)
                return self._opened[id(state)]
        return opening.open_source(self._object(state))

    def _object(self, state: tuple[Any, ...]) -> Any:
        match state:
            case "pickle", skeleton, memories:
                return pickle.loads(skeleton, buffers=map(self._memory, memories))
            case "numpy", memory, dtype, shape, strides, offset:
                import numpy as np

                return np.ndarray(shape, dtype, self._memory(memory), offset, strides)
            case "torch", memory, dtype, shape, strides, _:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # Nothing is written.
                    flat = torch.frombuffer(self._memory(memory), dtype=dtype)
                return flat.as_strided(shape, [stride // dtype.itemsize for stride in strides])
            case "h5py", path, name:
                import h5py

                try:
                    return h5py.File(path, "r")[name]
                except BlockingIOError:  # The process that made the pickle still has the file open to write.
                    return h5py.File(path, "r", locking=False)[name]
        return state[1]


def stored(rows: Rows) -> tuple[Any, ...]:
    return _Storer().rows(rows)


def restored(state: tuple[Any, ...]) -> Rows:
    return _Restorer().rows(state)
