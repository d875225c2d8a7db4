"""Arrow C interface producers that can describe anything, and count the releases of each struct."""

import ctypes
import errno
import itertools
import struct
import weakref

import numpy as np
from producers import function_address, new_capsule


class ArrowSchema(ctypes.Structure):
    _fields_ = (
        ("format", ctypes.c_char_p),
        ("name", ctypes.c_char_p),
        ("metadata", ctypes.c_char_p),
        ("flags", ctypes.c_int64),
        ("n_children", ctypes.c_int64),
        ("children", ctypes.c_void_p),
        ("dictionary", ctypes.c_void_p),
        ("release", ctypes.c_void_p),
        ("private_data", ctypes.c_void_p),
    )


class ArrowArray(ctypes.Structure):
    _fields_ = (
        ("length", ctypes.c_int64),
        ("null_count", ctypes.c_int64),
        ("offset", ctypes.c_int64),
        ("n_buffers", ctypes.c_int64),
        ("n_children", ctypes.c_int64),
        ("buffers", ctypes.c_void_p),
        ("children", ctypes.c_void_p),
        ("dictionary", ctypes.c_void_p),
        ("release", ctypes.c_void_p),
        ("private_data", ctypes.c_void_p),
    )


class ArrowArrayStream(ctypes.Structure):
    _fields_ = (
        ("get_schema", ctypes.c_void_p),
        ("get_next", ctypes.c_void_p),
        ("get_last_error", ctypes.c_void_p),
        ("release", ctypes.c_void_p),
        ("private_data", ctypes.c_void_p),
    )


class Column:
    """One node of a type and its data. `schema` and `array` replace fields of the two structs."""

    def __init__(self, format, length, buffers, children=(), /, *, schema=None, **array):
        self.format = format
        self.length = length
        self.buffers = buffers
        self.children = children
        self.schema = schema or {}
        self.array = array


def int32s(values, validity=None, **fields):
    return Column(b"i", fields.pop("length", len(values)), [validity, np.array(values, np.int32)], **fields)


def fixed_size_list(width, length, child, **fields):
    return Column(b"+w:%d" % width, length, [None], [child], **fields)


def variable_list(offsets, child, **fields):
    return Column(b"+l", len(offsets) - 1, [None, np.array(offsets, np.int32)], [child], **fields)


def record_batch(length, columns, **fields):
    return Column(b"+s", length, [None], columns, **fields)


def encode_metadata(pairs):
    texts = [text for pair in pairs.items() for text in pair]
    return struct.pack("i", len(pairs)) + b"".join(struct.pack("i", len(text)) + text for text in texts)


def tensor_metadata(json):
    return encode_metadata(
        {b"ARROW:extension:name": b"arrow.fixed_shape_tensor", b"ARROW:extension:metadata": json}
    )


_keys = itertools.count(1)
_leases = weakref.WeakValueDictionary()
_awaiting_release = set()


class _Lease:
    """Holds what one exported struct points at. Its key is in `private_data`, so it survives a move."""

    def __init__(self):
        self.key = next(_keys)
        self.held = []
        self.releases = 0
        _leases[self.key] = self
        _awaiting_release.add(self)

    def pointers(self, addresses):
        self.held.append((ctypes.c_void_p * (len(addresses) + 1))(*addresses))
        return ctypes.addressof(self.held[-1])


def _releaser(kind):
    @ctypes.CFUNCTYPE(None, ctypes.POINTER(kind))
    def release(pointer):
        lease = _leases[pointer[0].private_data]
        lease.releases += 1
        pointer[0].release = None
        _awaiting_release.discard(lease)

    return release


_RELEASE = {kind: _releaser(kind) for kind in (ArrowSchema, ArrowArray, ArrowArrayStream)}


class _Exporter:
    def __init__(self):
        self._leases = []
        self._in_capsules = []

    def _lease(self):
        self._leases.append(_Lease())
        return self._leases[-1]

    def _struct(self, kind, column, lease=None):
        """A root has a lease of its own. Children use it too, so releasing one counts as a second release."""
        lease = lease or self._lease()
        children = [child and ctypes.addressof(self._struct(kind, child, lease)) for child in column.children]
        fields = {
            "n_children": len(children),
            "children": lease.pointers(children),
            "release": function_address(_RELEASE[kind]),
            "private_data": lease.key,
        }
        if kind is ArrowSchema:
            fields |= {"format": column.format, "name": b"column", **column.schema}
        else:
            buffers = lease.pointers([None if b is None else b.ctypes.data for b in column.buffers])
            fields |= {"length": column.length, "n_buffers": len(column.buffers), "buffers": buffers}
            fields |= column.array
        lease.held += [column, kind(**fields)]
        return lease.held[-1]

    def _capsule(self, exported, name):
        self._in_capsules.append(exported)
        return new_capsule(exported, name)

    @property
    def outstanding(self):
        """How many structs the consumer has taken and not yet released."""
        left_behind = {exported.private_data for exported in self._in_capsules if exported.release}
        return sum(lease.releases == 0 and lease.key not in left_behind for lease in self._leases)

    @property
    def released(self):
        """Does the work of the capsules' destructors, then says if each struct was released exactly once."""
        for exported in self._in_capsules:
            if exported.release:
                _RELEASE[type(exported)](ctypes.pointer(exported))
        return {lease.releases for lease in self._leases} == {1}  # False too if none was handed out.


class ArrayProducer(_Exporter):
    """Offers `__arrow_c_array__` alone."""

    def __init__(self, column, names=(b"arrow_schema", b"arrow_array")):
        super().__init__()
        self.column = column
        self.names = names

    def __arrow_c_array__(self, requested_schema=None):
        schema, array = self._struct(ArrowSchema, self.column), self._struct(ArrowArray, self.column)
        return self._capsule(schema, self.names[0]), self._capsule(array, self.names[1])


_STREAM_CALL = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ArrowArrayStream), ctypes.c_void_p)
_MESSAGE = ctypes.create_string_buffer(b"the disk is on fire")


def _deliver(exported, out):
    ctypes.memmove(out, ctypes.addressof(exported), ctypes.sizeof(exported))
    return 0


@_STREAM_CALL
def _get_schema(stream, out):
    producer = _leases[stream[0].private_data].producer
    if producer.column is None:
        return errno.EIO
    return _deliver(producer._struct(ArrowSchema, producer.column), out)


@_STREAM_CALL
def _get_next(stream, out):
    lease = _leases[stream[0].private_data]
    if not lease.chunks:
        return _deliver(ArrowArray(), out)
    chunk = lease.chunks.pop(0)
    return errno.EIO if chunk is None else _deliver(lease.producer._struct(ArrowArray, chunk), out)


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
def _get_last_error(stream):
    return ctypes.addressof(_MESSAGE)


class StreamProducer(_Exporter):
    """Offers `__arrow_c_stream__` alone. `column` gives the schema; it or a chunk fails if it is None."""

    def __init__(self, column, chunks=None, **fields):
        super().__init__()
        self.column = column
        self.chunks = [column] if chunks is None else chunks
        self.fields = fields

    def __arrow_c_stream__(self, requested_schema=None):
        lease = self._lease()
        lease.producer, lease.chunks = self, list(self.chunks)
        functions = (_get_schema, _get_next, _get_last_error, _RELEASE[ArrowArrayStream])
        stream = ArrowArrayStream(*map(function_address, functions), lease.key)
        for field, value in self.fields.items():
            setattr(stream, field, value)
        return self._capsule(stream, b"arrow_array_stream")
