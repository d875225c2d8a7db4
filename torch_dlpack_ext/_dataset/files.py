"""Finds the files that hold a source, so that a pickle can name them, and proves that they are the same."""

import bisect
import functools
import hashlib
import mmap
import os
from typing import Any, NamedTuple

from .. import _C

# A proof reads a file whole if it has no more than this many blocks, and else this many, spread evenly.
_BLOCKS, _BLOCK_BYTES = 256, 64 << 10
_PROVEN_ROWS = 16
_WRITABLE = "writable"

Place = tuple[str, int, int, str | None]
"""The path, offset and size of some bytes. Last comes the file's proof, unless a worker is to read it."""


class _Mapping(NamedTuple):
    start: int
    end: int
    path: str
    offset: int
    is_writable: bool


def _proof_of_file(path: str) -> str:
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        digest, last = hashlib.sha256(str(size).encode()), max(size - _BLOCK_BYTES, 0)
        for start in [*range(0, last, max(last // _BLOCKS, _BLOCK_BYTES)), last]:
            digest.update(os.pread(file.fileno(), _BLOCK_BYTES, start))
    return digest.hexdigest()


def proof_of_rows(array: Any) -> str:
    """For an array that is not in memory. It covers the shape, the dtype, and rows spread evenly."""
    import numpy as np

    digest, length = hashlib.sha256(f"{tuple(array.shape)} {array.dtype}".encode()), array.shape[0]
    for row in sorted({at * (length - 1) // _PROVEN_ROWS for at in range(_PROVEN_ROWS + 1) if length}):
        values = np.asarray(array[row : row + 1])
        is_plain = values.dtype.kind in "biufcSU"
        digest.update(values.tobytes() if is_plain else repr(_as_lists(values)).encode())
    return digest.hexdigest()


def _as_lists(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(map(_as_lists, value)) if isinstance(value, list | tuple) else value


def require_same(proof: str, expected: str, name: str) -> None:
    if proof != expected:
        raise ValueError(f"{name} has changed since this Dataset was pickled; make a new Dataset")


class Finder:
    """A saved pickle names only files that are mapped read-only. A worker maps the writable ones too."""

    def __init__(self, *, for_worker: bool) -> None:
        self._for_worker = for_worker
        self._proof_of = functools.cache(_proof_of_file)

    @functools.cached_property
    def _mappings(self) -> list[_Mapping]:
        """In order of address. Advice about a part of a mapping splits it, so such parts are joined again."""
        found: list[_Mapping] = []
        for here in map(_Mapping._make, _C._file_mappings()):
            last = found[-1] if found else here
            if last[1:] == (here.start, here.path, here.offset - (here.start - last.start), here.is_writable):
                found[-1] = last._replace(end=here.end)
            elif not here.path.startswith("/dev/shm/"):
                found.append(here)
        return found

    def place_of(self, address: int, size: int) -> Place | None:
        at = bisect.bisect_right(self._mappings, address, key=lambda each: each.start) - 1
        if size == 0 or at < 0 or address + size > (mapping := self._mappings[at]).end:
            return None
        path, offset = mapping.path, mapping.offset + address - mapping.start
        if not (os.path.isabs(path) and os.path.isfile(path)):
            return None
        if self._for_worker:
            return path, offset, size, _WRITABLE if mapping.is_writable else None
        return None if mapping.is_writable else (path, offset, size, self._proof_of(path))


class Opener:
    def __init__(self) -> None:
        self._files: dict[tuple[str, str | None], mmap.mmap] = {}

    def bytes_at(self, path: str, offset: int, size: int, proof: str | None = None) -> memoryview:
        if os.path.getsize(path) < offset + size:
            raise ValueError(f"{path} has shrunk since this Dataset was pickled")
        if (path, proof) not in self._files:
            is_writable = proof == _WRITABLE
            if proof is not None and not is_writable:
                require_same(_proof_of_file(path), proof, path)
            with open(path, "r+b" if is_writable else "rb") as file:
                access = mmap.ACCESS_WRITE if is_writable else mmap.ACCESS_READ
                self._files[path, proof] = mmap.mmap(file.fileno(), 0, access=access)
        return memoryview(self._files[path, proof])[offset : offset + size]
