"""What a pickle holds of a Dataset: plain tuples, each led by a tag, which must stay readable for good.

Memory in a mapped file goes by the file's name. torch sends tensors to a worker through shared memory.
It needs them alive until the worker has started, so none is made for that.
"""

import multiprocessing.context
import os
import pickle
from typing import Any

import torch

from .. import _C
from .._adapters.kinds import is_instance
from . import opening, taking
from .files import Finder, Opener, Place, proof_of_rows, require_same
from .forms import Array, Fields, Foreign, Level, Member, Parsed, Rows, Wrapped
from .joining import Joined, join_whole
from .memory import address_of, bytes_at, layout_of, taken_apart, tensor_over
from .packing import wrapped_level
from .trimming import trimmed

# Each takes a file descriptor, and a forkserver passes fewer than 256 to a worker.
_MOST_SHARED_STORAGES = 128


class _Storer:
    def __init__(self, files: Finder, *, for_worker: bool) -> None:
        self._files, self._for_worker = files, for_worker
        self._memories: dict[tuple[int, int], Place | bytes] = {}
        self._origins: dict[int, object] = {}
        self._buffers: list[object] = []  # While they live, no other memory can have their addresses.
        self._shared: set[int] = set()

    def _memory(self, address: int, size: int) -> Place | bytes:
        """Slices of one array share their buffers, which are stored once."""
        if (address, size) not in self._memories:
            self._memories[address, size] = self._files.place_of(address, size) or bytes_at(address, size)
        return self._memories[address, size]

    def _may_share(self, tensor: torch.Tensor) -> bool:
        storage = tensor.untyped_storage()
        # torch would move borrowed memory to share it, and so part the tensor from its source.
        if not self._for_worker or not (storage.resizable() or storage.is_shared()):
            return False
        if len(self._shared) < _MOST_SHARED_STORAGES:
            self._shared.add(storage._cdata)
        return storage._cdata in self._shared

    def _packed(self, part: Any) -> Any:
        """Our own tensors are saved as bytes, out of the reach of `map_location`."""
        if not isinstance(part, torch.Tensor) or self._may_share(part):
            return part
        return "bytes", bytes_at(part.data_ptr(), part.nbytes), part.dtype

    def rows(self, rows: Rows) -> tuple[Any, ...]:
        length, indices = _C._list_rows(rows.rows)
        numbers = indices if isinstance(indices, range) else bytes_at(indices.data_ptr(), indices.nbytes)
        return self._source(rows.source, length), length, numbers

    def _source(self, source: Any, length: int) -> tuple[Any, ...]:
        match source:
            case Fields(structs=Foreign(origin)):
                return self._origin(origin)
            case Fields(model, keys, columns, _, gaps, is_wrapped, shells):
                gaps = gaps and (self._packed(gaps[0]), gaps[1])
                return "record", model, keys, list(map(self.rows, columns)), gaps, is_wrapped, shells
            case Wrapped():
                return self._wrapped(source, length)
            case Array(nan_is_missing=True):
                return "pandas floats", self._source(source._replace(nan_is_missing=False), length)
            case Array():
                return self._array(source.array)
            case Parsed(origin=origin):
                return self._origin(origin)
            case Level():
                items = self._source(source.items, 0) if isinstance(source.items, Level) else source.items
                return "level", *map(self._packed, source._replace(items=items))
            case Foreign(origin, taking.take_each):
                return "list", origin
            case Foreign(origin) if is_instance(origin, "h5py", "Dataset") and origin.file.driver == "sec2":
                origin.file.flush()
                path = os.readlink(f"/proc/self/fd/{origin.file.id.get_vfd_handle()}")
                if not os.path.isfile(path):
                    raise FileNotFoundError(f"cannot pickle this Dataset, as its file is gone: {path}")
                return self._proven(origin, ("h5py", path, origin.name), path)
            case Foreign(origin) if is_instance(origin, "zarr", "Array"):
                path = getattr(origin.store, "root", None) or getattr(origin.store, "path", "a zarr array")
                return self._proven(origin, ("source", origin), str(path))
        return "source", source.origin

    def _proven(self, array: Any, state: tuple[Any, ...], name: str) -> tuple[Any, ...]:
        return state if self._for_worker else ("proven", state, proof_of_rows(array), name)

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
            case Foreign(tuple((column, *how))):  # A newer NumPy's arrays match a bare sequence.
                return "hub column", self._origin(column), *how
        array = source.samples.origin
        return "wrapped array", ("source", array) if source.column is None else self._source(
            source.column, length
        )

    def _array(self, array: Any) -> tuple[Any, ...]:
        layout, is_tensor = layout_of(array), isinstance(array, torch.Tensor)
        if layout is None or (is_tensor and self._may_share(array)):
            return "source", array
        start, size, before, strides = layout
        if is_tensor and self._for_worker:  # The columns of one tensor share its storage.
            before = array.storage_offset() * array.itemsize
            start, size = start - before, array.untyped_storage().nbytes()
        # Windows that overlap take far less than a copy of each.
        elif size >= array.nbytes and not self._files.place_of(start, size):
            is_slice = is_tensor and array.untyped_storage().nbytes() > array.nbytes
            return "source", array.clone() if is_slice else array
        library = "torch" if is_tensor else "numpy"
        return library, self._memory(start, size), array.dtype, tuple(array.shape), strides, before

    def _origin(self, origin: Any) -> tuple[Any, ...]:
        if isinstance(origin, Member):
            return "member", self._origin(origin.table), origin.name
        if id(origin) not in self._origins:
            skeleton, views = taken_apart(origin)
            self._buffers += views
            memories = [self._memory(address_of(view), len(view)) if len(view) else b"" for view in views]
            self._origins[id(origin)] = "pickle", skeleton, memories
        return self._origins[id(origin)]  # type: ignore[return-value]


def _unpacked(part: Any) -> Any:
    """The native code reads our own tensors as host memory, wherever `map_location` has put older ones."""
    match part:
        case "bytes", values, dtype:
            return tensor_over(values, dtype).clone() if values else torch.empty(0, dtype=dtype, device="cpu")
        case torch.Tensor(is_meta=True):
            raise ValueError("map_location has discarded the values of this Dataset; load it on the CPU")
        case torch.Tensor():
            return part.cpu()
    return part


class _Restorer:
    def __init__(self) -> None:
        self._files = Opener()
        self._opened: dict[int, Rows] = {}
        self._copies: dict[int, bytearray] = {}

    def _memory(self, memory: Place | bytes) -> memoryview:
        return memoryview(memory) if isinstance(memory, bytes) else self._files.bytes_at(*memory)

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
            case "record", model, keys, columns, gaps, *rest:
                columns, gaps = tuple(map(self.rows, columns)), gaps and (_unpacked(gaps[0]), gaps[1])
                return Rows.whole(Fields(model, keys, columns, None, gaps, *rest), length)
            case "level", *parts:
                level = Level(*map(_unpacked, parts))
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
            case "torch", memory, dtype, shape, strides, offset:
                if isinstance(memory, bytes) and id(memory) not in self._copies:
                    self._copies[id(memory)] = bytearray(memory)  # A sample may be a view, and be written to.
                flat = tensor_over(self._copies.get(id(memory)) or self._memory(memory), torch.uint8)
                flat = flat[: len(flat) - len(flat) % dtype.itemsize].view(dtype)
                steps = [stride // dtype.itemsize for stride in strides]
                return flat.as_strided(shape, steps, offset // dtype.itemsize)
            case "proven", inner, proof, name:
                array = self._object(inner)
                require_same(proof_of_rows(array), proof, name)
                return array
            case "h5py", path, name:
                import h5py

                try:
                    return h5py.File(path, "r")[name]
                except BlockingIOError:  # The process that made the pickle still has the file open to write.
                    return h5py.File(path, "r", locking=False)[name]
        return state[1]


def _require_intact(rows: Rows) -> None:
    """Reading none of a source's rows raises if it has been closed, has shrunk or has been rewritten."""
    match rows.source:
        case Fields(columns=parts) | Wrapped(Foreign(Joined(parts))):
            for part in parts:
                _require_intact(part)
        case (Array() | Parsed() as column) | Wrapped(column=Array() | Parsed() as column):
            Rows(column, rows.rows).select([]).samples()
        case Foreign(check=check) | Wrapped(Foreign(check=check)) if check is not None:
            check([])


def stored(rows: Rows) -> tuple[Any, ...]:
    _require_intact(rows)
    for_worker = multiprocessing.context.get_spawning_popen() is not None
    files = Finder(for_worker=for_worker)
    return _Storer(files, for_worker=for_worker).rows(rows if for_worker else trimmed(rows, files))


def restored(state: tuple[Any, ...]) -> Rows:
    return _Restorer().rows(state)
