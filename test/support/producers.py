"""Stand-in producers: wrappers that offer one protocol, and a DLPack producer that can describe anything."""

import ctypes
import sys
import weakref

import numpy as np

CPU, CUDA, CUDA_HOST, ROCM, ROCM_HOST, CUDA_MANAGED = 1, 2, 3, 10, 11, 13
INT, UINT, FLOAT, OPAQUE, BFLOAT, COMPLEX, BOOL, FLOAT4 = 0, 1, 2, 3, 4, 5, 6, 17
READ_ONLY, IS_COPIED, PADDED = 1, 2, 4


class Only:
    """Offers the two DLPack methods of `source` and nothing else."""

    def __init__(self, source):
        self.source = source

    def __dlpack__(self, **kwargs):
        return self.source.__dlpack__(**kwargs)

    def __dlpack_device__(self):
        return self.source.__dlpack_device__()


class Legacy(Only):
    """Has the signature from before DLPack 1.0, and so gives legacy capsules."""

    def __dlpack__(self, stream=None):
        return self.source.__dlpack__() if stream is None else self.source.__dlpack__(stream=stream)


class NeverIterate(Only):
    """Looks like a sequence too, but fails when it is read as one."""

    def __len__(self):
        return len(self.source)

    def __getitem__(self, index):
        raise AssertionError("read element by element")


class HasArray:
    """Offers `__array__` alone, and counts the calls."""

    def __init__(self, source):
        self.source = source
        self.calls = 0

    def __array__(self, dtype=None, copy=None):
        self.calls += 1
        return self.source


class HasInterface:
    """Offers the `__array_interface__` of `source` alone, with any entries replaced."""

    def __init__(self, source, **changes):
        self.source = source
        self.interface = {**source.__array_interface__, **changes}

    @property
    def __array_interface__(self):
        return self.interface


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


class DLManagedTensor(ctypes.Structure):
    _fields_ = (("tensor", DLTensor), ("context", ctypes.c_void_p), ("deleter", ctypes.c_void_p))


class DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", DLTensor),
    )


class DLPackExchangeAPI(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("previous", ctypes.c_void_p),
        ("allocator", ctypes.c_void_p),
        ("managed_from_object", ctypes.c_void_p),
        ("managed_to_object", ctypes.c_void_p),
        ("tensor_from_object", ctypes.c_void_p),
        ("current_work_stream", ctypes.c_void_p),
    )


_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_names = {}  # A capsule only borrows its name.


def new_capsule(struct, name):
    """A capsule with no destructor: one written in Python could not run while an exception is pending."""
    return _new_capsule(ctypes.addressof(struct), _names.setdefault(name, name), None)


def function_address(function):
    return ctypes.cast(function, ctypes.c_void_p).value


def _int64_array(values):
    return None if values is None else np.array([*values, 0], np.int64)  # Never empty, so never NULL.


_exports = weakref.WeakValueDictionary()
_awaiting_deleter = set()


@ctypes.CFUNCTYPE(None, ctypes.c_void_p)
def _deleter(address):
    _exports[address].delete()


class _Export:
    """One managed tensor. It holds the memory, but not the producer, until it is deleted."""

    def __init__(self, producer):
        self.memory = producer.array
        self.shape = _int64_array(producer.shape)
        self.strides = _int64_array(producer.strides)
        tensor = DLTensor(
            producer.data,
            *producer.device,
            producer.ndim,
            *producer.dtype,
            None if self.shape is None else self.shape.ctypes.data,
            None if self.strides is None else self.strides.ctypes.data,
            producer.byte_offset,
        )
        deleter = function_address(_deleter) if producer.has_deleter else None
        if producer.version is None:
            self.struct = DLManagedTensor(tensor, None, deleter)
        else:
            self.struct = DLManagedTensorVersioned(*producer.version, None, deleter, producer.flags, tensor)
        self.capsule = None
        self.deleted = 0
        _exports[ctypes.addressof(self.struct)] = self
        _awaiting_deleter.add(self)

    def delete(self):
        self.deleted += 1
        _awaiting_deleter.discard(self)

    def settle(self):
        """Does the work of a capsule's destructor: deletes a tensor that was dropped and never consumed."""
        if self.capsule is not None and sys.getrefcount(self.capsule) == 2:
            if not capsule_name(self.capsule).startswith(b"used_"):
                self.delete()
            self.capsule = None


class Producer:
    """A DLPack producer over a NumPy array. Any field of the descriptor can be replaced by keyword.

    `data`, `shape` and `strides` (in elements) may be None for NULL, `dtype` is (code, bits, lanes), `device`
    is (type, id), and `version=None` gives legacy capsules. `calls` holds the keywords of each `__dlpack__`
    call and `streams` the stream among them; `exported` and `deleted` count managed tensors.
    """

    def __init__(self, array=None, **fields):
        array = np.arange(6, dtype=np.float32) if array is None else array
        codes = {"i": INT, "u": UINT, "f": FLOAT, "c": COMPLEX, "b": BOOL}
        self.array = array
        self.data = array.ctypes.data
        self.shape = fields.pop("shape", array.shape)
        self.ndim = array.ndim if self.shape is None else len(self.shape)
        self.strides = [s // array.itemsize for s in array.strides] if self.shape == array.shape else None
        self.dtype = (codes[array.dtype.kind], 8 * array.itemsize, 1)
        self.device = (CPU, 0)
        self.byte_offset = 0
        self.version = (1, 3)
        self.flags = 0
        self.name = None
        self.has_deleter = True
        if unknown := fields.keys() - vars(self).keys():
            raise TypeError(f"unknown fields: {unknown}")
        vars(self).update(fields)
        self.calls = []
        self._exports = []

    def export(self):
        self._exports.append(_Export(self))
        return self._exports[-1]

    def capsule(self):
        export = self.export()
        name = self.name or (b"dltensor" if self.version is None else b"dltensor_versioned")
        export.capsule = new_capsule(export.struct, name)
        return export.capsule

    def __dlpack__(self, **kwargs):
        self.calls.append(kwargs)
        return self.capsule()

    def __dlpack_device__(self):
        return self.device

    @property
    def streams(self):
        return [call.get("stream") for call in self.calls]

    @property
    def exported(self):
        return len(self._exports)

    @property
    def deleted(self):
        for export in self._exports:
            export.settle()
        return sum(export.deleted for export in self._exports)

    @property
    def released(self):
        """Whether any managed tensor has been handed out, and each has been deleted exactly once."""
        return self.deleted == self.exported > 0 and all(export.deleted == 1 for export in self._exports)


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(ctypes.c_void_p))
def _managed_from_object(producer, out):
    if producer.fails:
        return -1
    out[0] = ctypes.addressof(producer.export().struct)
    return 0


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int32, ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p))
def _current_work_stream(device_type, device_id, out):
    out[0] = None
    return 0


_tables = []


def exchange_api(major=1, previous=None):
    """A capsule holding a C exchange API table for `ExchangeProducer`, which may chain to an older one."""
    table = DLPackExchangeAPI(major, 3)
    table.managed_from_object = function_address(_managed_from_object)
    table.current_work_stream = function_address(_current_work_stream)
    if previous is not None:
        exchange_api(previous)
        table.previous = ctypes.addressof(_tables[-1])
    _tables.append(table)
    return new_capsule(table, b"dlpack_exchange_api")


class ExchangeProducer(Producer):
    """Also offers the C exchange API. `calls` stays empty when that route is taken."""

    __dlpack_c_exchange_api__ = exchange_api()
    fails = False


def skewed(dtype, offset, values=(1, 2, 3)):
    """An array that starts `offset` bytes past a 64-byte boundary."""
    size = len(values) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64 + offset, np.uint8)
    start = -raw.ctypes.data % 64 + offset
    result = raw[start : start + size].view(dtype)
    result[:] = values
    return result


def read_only(array):
    array.flags.writeable = False
    return array


def address_of(tensor):
    """Where a tensor's data is, found without triggering a copy on first write."""
    return tensor.const_data_ptr() if hasattr(tensor, "const_data_ptr") else tensor.data_ptr()


def contents(tensor):
    return tensor.tolist(), tensor.dtype
