"""The five constructors: their keywords, what they share, and how they treat tensors and ndarrays."""

import array
import ctypes
import mmap
import warnings

import numpy as np
import pytest
import torch
from producers import Legacy, Only, contents, skewed

import torch_dlpack_ext as tde

GENERAL = ["tensor", "as_tensor", "asarray"]
SOURCES = {
    "list": lambda: [1.0, 2.0],
    "ndarray": lambda: np.array([1, 2], "f4"),
    "dlpack": lambda: Only(np.array([1, 2], "f4")),
    "tensor": lambda: torch.tensor([1.0, 2.0]),
    "buffer": lambda: array.array("f", [1, 2]),
    "list of arrays": lambda: [np.array(1, "f4"), np.array(2, "f4")],
}
every_constructor = pytest.mark.parametrize("name", GENERAL)
every_source = pytest.mark.parametrize("make", SOURCES.values(), ids=SOURCES)
pytestmark = pytest.mark.filterwarnings("ignore:To copy construct", "ignore:torch.asarray")


class Subclass(torch.Tensor):
    pass


@pytest.fixture
def double_by_default():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def outcome(function, *args, **kwargs):
    """What a call gives, in a form that can be compared between torch and this package."""
    try:
        result = function(*args, **kwargs)
    except Exception as error:
        return type(error)
    values = None if result.is_meta else result.tolist()
    return values, result.dtype, result.stride(), result.device, result.requires_grad, type(result)


SHARING = {
    "as_tensor": (tde.as_tensor, True),
    "as_tensor, same dtype": (lambda a: tde.as_tensor(a, dtype=torch.int64), True),
    "as_tensor, same device": (lambda a: tde.as_tensor(a, device="cpu"), True),
    "as_tensor, other dtype": (lambda a: tde.as_tensor(a, dtype=torch.int32), False),
    "asarray": (tde.asarray, True),
    "asarray, copy=False": (lambda a: tde.asarray(a, copy=False), True),
    "asarray, copy=True": (lambda a: tde.asarray(a, copy=True), False),
    "asarray, other dtype": (lambda a: tde.asarray(a, dtype=torch.float64), False),
    "from_dlpack": (tde.from_dlpack, True),
    "from_dlpack, copy=False": (lambda a: tde.from_dlpack(a, copy=False), True),
    "from_dlpack, copy=True": (lambda a: tde.from_dlpack(a, copy=True), False),
    "from_dlpack, same device": (lambda a: tde.from_dlpack(a, device="cpu"), True),
    "tensor": (tde.tensor, False),
}


@pytest.mark.parametrize("wrap", [np.asarray, Only, Legacy, torch.from_numpy])
@pytest.mark.parametrize(("convert", "shares"), SHARING.values(), ids=SHARING)
def test_shares_or_copies(convert, shares, wrap):
    source = np.arange(3)
    result = convert(wrap(source))
    assert result.tolist() == [0, 1, 2]
    result.fill_(9)
    assert source.tolist() == ([9, 9, 9] if shares else [0, 1, 2])


@pytest.mark.parametrize(
    ("source", "keywords"),
    [
        (np.arange(3)[::-1], {}),
        (np.arange(3, dtype=">i4"), {}),
        (skewed("c16", 8), {}),
        (np.arange(3), {"dtype": torch.float32}),
        (np.arange(3), {"device": "meta"}),
        (Only(np.arange(3)), {"dtype": torch.float32}),
        (torch.arange(3), {"dtype": torch.float32}),
        ([1, 2], {}),
        ([np.arange(2)], {}),
        (1.5, {}),
    ],
)
def test_copy_false_refuses_what_needs_a_copy(source, keywords):
    with pytest.raises(ValueError):
        tde.asarray(source, copy=False, **keywords)


@every_constructor
@every_source
class TestKeywords:
    def test_dtype(self, name, make):
        assert contents(getattr(tde, name)(make(), dtype=torch.int16)) == ([1, 2], torch.int16)

    def test_none_means_the_default(self, name, make):
        assert contents(getattr(tde, name)(make(), dtype=None, device=None)) == ([1, 2], torch.float32)

    def test_device(self, name, make):
        for device in ["meta", torch.device("meta")]:
            result = getattr(tde, name)(make(), device=device, dtype=torch.int8)
            assert (result.is_meta, result.shape, result.dtype) == (True, (2,), torch.int8)


@pytest.mark.parametrize("name", ["tensor", "asarray"])
@every_source
def test_requires_grad_gives_a_leaf(name, make):
    result = getattr(tde, name)(make(), requires_grad=True)
    (result * result).sum().backward()
    assert result.is_leaf
    assert result.grad.tolist() == [2, 4]


@every_source
def test_integers_cannot_require_grad(make):
    with pytest.raises(RuntimeError, match="floating point"):
        tde.tensor(make(), dtype=torch.int32, requires_grad=True)


@pytest.mark.parametrize("make", [SOURCES["list"], SOURCES["buffer"], SOURCES["list of arrays"]])
def test_pin_memory_pins_or_fails_as_in_torch(make):
    if torch.cuda.is_available():
        assert tde.tensor(make(), pin_memory=True).is_pinned()
    else:
        expected = outcome(torch.tensor, [1.0, 2.0], pin_memory=True)
        assert outcome(tde.tensor, make(), pin_memory=True) == expected


CALLS = {
    "data by keyword": lambda m: m.tensor(data=[1]),
    "as_tensor's data by keyword": lambda m: m.as_tensor(data=[1]),
    "obj by keyword": lambda m: m.asarray(obj=[1]),
    "ext_tensor by keyword": lambda m: m.from_dlpack(ext_tensor=np.ones(1)),
    "positional dtype": lambda m: m.as_tensor([1], torch.int8),
    "keyword built at run time": lambda m: m.tensor([1], **{"".join(["dt", "ype"]): torch.int8}),
    "python type as dtype": lambda m: m.tensor([1], dtype=float),
    "no data": lambda m: m.tensor(),
    "data twice": lambda m: m.tensor([1], data=[2]),
    "unknown keyword": lambda m: m.tensor([1], colour=1),
    "keyword of another constructor": lambda m: m.as_tensor([1], copy=True),
    "string as dtype": lambda m: m.tensor([1], dtype="float32"),
    "unknown device": lambda m: m.tensor([1], device="nowhere"),
    "float as device": lambda m: m.tensor([1], device=1.5),
    "indexed cpu": lambda m: m.tensor([1], device="cpu:0"),
    "int as requires_grad": lambda m: m.tensor([1.0], requires_grad=1),
    "pin_memory=False": lambda m: m.tensor([1], pin_memory=False),
    "string as copy": lambda m: m.asarray([1], copy="yes"),
    "from_numpy of a list": lambda m: m.from_numpy([1]),
    "from_numpy of a scalar": lambda m: m.from_numpy(np.float32(1)),
    "from_numpy of strings": lambda m: m.from_numpy(np.array(["a"])),
    "from_numpy with no argument": lambda m: m.from_numpy(),
    "from_dlpack of a list": lambda m: m.from_dlpack([1]),
    "None": lambda m: m.tensor(None),
    "set": lambda m: m.tensor({1}),
    "dict": lambda m: m.tensor({0: 1}),
    "generator": lambda m: m.tensor(i for i in range(2)),
    "str": lambda m: m.tensor("ab"),
    "bytes": lambda m: m.tensor(b"ab"),
    "bytearray": lambda m: m.tensor(bytearray(b"ab")),
    "masked array": lambda m: m.tensor(np.ma.array([1, 2], mask=[0, 1])),
    "ndarray subclass": lambda m: m.from_numpy(np.ones((2, 2)).view(np.recarray)),
    "numpy scalar": lambda m: m.asarray(np.float16(1.5)),
    "0-d ndarray": lambda m: m.as_tensor(np.array(3, "i2")),
    "empty list": lambda m: m.tensor([]),
    "transposed": lambda m: m.tensor(np.ones((2, 3)).T),
    "transposed and converted": lambda m: m.as_tensor(np.ones((2, 3)).T, dtype=torch.int8),
    "wrapping ndarray conversion": lambda m: m.tensor(np.array([300]), dtype=torch.uint8),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_call_behaves_as_in_torch(call):
    assert outcome(call, tde) == outcome(call, torch)


@every_constructor
@pytest.mark.parametrize(
    "data",
    [1.5, [], [1, 1.5], [1j], [1], [np.float32(1), 1.5], np.ones(1, "f4"), [np.ones(2, "f2"), [1.0, 2]]],
)
@pytest.mark.filterwarnings("ignore:Creating a tensor from a list")
def test_default_dtype_applies_as_in_torch(double_by_default, name, data):
    assert outcome(getattr(tde, name), data) == outcome(getattr(torch, name), data)


TENSORS = {
    "plain": lambda: torch.arange(3.0),
    "transposed": lambda: torch.arange(6.0).view(2, 3).T,
    "expanded": lambda: torch.arange(3.0).expand(2, 3),
    "channels last": lambda: torch.ones(1, 3, 2, 2).contiguous(memory_format=torch.channels_last),
    "leaf": lambda: torch.ones(2, requires_grad=True),
    "with history": lambda: torch.ones(2, requires_grad=True) * 2,
    "parameter": lambda: torch.nn.Parameter(torch.ones(2)),
    "subclass": lambda: torch.ones(2).as_subclass(Subclass),
    "neg bit": lambda: torch.tensor([2j]).conj().imag,
    "meta": lambda: torch.empty(2, device="meta"),
}


@pytest.mark.parametrize("make", TENSORS.values(), ids=TENSORS)
@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("tensor", {}),
        ("tensor", {"dtype": torch.float64, "requires_grad": True}),
        ("as_tensor", {}),
        ("as_tensor", {"dtype": torch.float64}),
        ("asarray", {}),
        ("asarray", {"copy": True}),
        ("asarray", {"dtype": torch.float64}),
        ("asarray", {"requires_grad": True}),
        ("asarray", {"requires_grad": False}),
    ],
)
def test_tensor_input_keeps_identity_and_history_as_in_torch(make, name, keywords):
    def facts(module):
        source = make()
        try:
            result = getattr(module, name)(source, **keywords)
        except RuntimeError:
            return RuntimeError
        shares = result.data_ptr() == source.data_ptr()
        return outcome(lambda: result), result is source, shares, result.is_leaf, source.requires_grad

    assert facts(tde) == facts(torch)


@every_constructor
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_sparse_tensor_stays_sparse(name):
    result = getattr(tde, name)(torch.eye(2).to_sparse())
    assert result.is_sparse
    assert result.to_dense().tolist() == [[1, 0], [0, 1]]


def test_from_dlpack_keeps_the_neg_bit():
    assert contents(tde.from_dlpack(torch.tensor([2j]).conj().imag)) == ([-2], torch.float32)


def test_from_dlpack_refuses_a_tensor_that_requires_grad():
    with pytest.raises(BufferError, match="detach"):
        tde.from_dlpack(torch.ones(1, requires_grad=True))


@pytest.mark.parametrize("convert", [tde.tensor, tde.as_tensor, tde.asarray, tde.from_dlpack])
def test_flipped_image_is_copied(convert):
    image = np.arange(12, dtype="u1").reshape(2, 2, 3)[..., ::-1]
    assert contents(convert(image)) == (image.tolist(), torch.uint8)


@pytest.mark.parametrize("convert", [tde.tensor, tde.as_tensor, tde.asarray, tde.from_dlpack])
def test_misaligned_complex128_is_copied(convert):
    result = convert(skewed("c16", 8))
    assert result.data_ptr() % 16 == 0
    assert contents(result * 2) == ([2, 4, 6], torch.complex128)


def test_unaligned_ndarray_is_shared():
    source = skewed("f4", 1)
    assert tde.as_tensor(source).data_ptr() == source.ctypes.data


def test_from_numpy_shares():
    source = np.arange(6).reshape(2, 3).T[::2]
    tde.from_numpy(source).fill_(9)
    assert (source == 9).all()


@pytest.mark.parametrize(
    "source",
    [
        np.arange(3)[::-1],
        np.arange(3, dtype=">f4"),
        np.zeros(2, "u1,f8")["f1"],
        np.array([1, 2], object),
        skewed("c16", 8),
    ],
    ids=["reversed", "big-endian", "packed field", "objects", "misaligned complex128"],
)
def test_from_numpy_names_as_tensor_where_it_cannot_share(source):
    with pytest.raises(TypeError if source.dtype == object else ValueError, match="as_tensor"):
        tde.from_numpy(source)


def anonymous_map(data):
    memory = mmap.mmap(-1, len(data))
    memory.write(data)
    return memory


@pytest.mark.filterwarnings("ignore:The given buffer is not writable")
@pytest.mark.parametrize("make", [bytes, bytearray, anonymous_map, lambda b: memoryview(bytearray(b))])
class TestRawBytes:
    def test_asarray_reinterprets_them(self, make):
        assert contents(tde.asarray(make(b"\1\0\2\0"), dtype=torch.int16)) == ([1, 2], torch.int16)

    def test_without_a_dtype_torch_decides(self, make):
        assert contents(tde.asarray(make(b"\0\0\x80?"))) == contents(torch.asarray(make(b"\0\0\x80?")))

    def test_a_partial_element_is_refused(self, make):
        with pytest.raises(ValueError, match="multiple"):
            tde.asarray(make(b"\1\0\2"), dtype=torch.int16)


@pytest.mark.parametrize(("copy", "after"), [(None, 0), (False, 0), (True, 1)])
def test_raw_bytes_are_shared_unless_a_copy_is_asked_for(copy, after):
    source = bytearray([1, 1])
    tde.asarray(source, dtype=torch.int16, copy=copy).zero_()
    assert list(source) == [after, after]


@pytest.mark.parametrize(
    "source", [array.array("i", [1, 2]), np.array([1, 2], "u1"), Only(np.array([1, 2], "i4"))]
)
def test_asarray_converts_the_values_of_a_typed_array(source):
    assert contents(tde.asarray(source, dtype=torch.float32)) == ([1, 2], torch.float32)


def test_no_warning_where_its_cause_is_gone(warn_always):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert tde.tensor([np.ones(2), np.ones(2)]).shape == (2, 2)
        assert tde.tensor(np.frombuffer(b"ab", "u1")).tolist() == [97, 98]


def test_a_copy_is_an_ordinary_resizable_tensor():
    result = tde.tensor(np.arange(3))
    assert result.untyped_storage().nbytes() == 24
    assert result.resize_(100)[:3].tolist() == [0, 1, 2]


@pytest.mark.parametrize("flip", [1, -1])
def test_large_copy_is_complete(flip):
    source = np.arange(3_000_017, dtype="i4")[::flip]
    assert np.array_equal(tde.tensor(source).numpy(), source)


def test_sharing_does_not_depend_on_the_size():
    source = np.lib.stride_tricks.as_strided(np.ones(1), (2**20, 2**20), (0, 0))
    result = tde.as_tensor(source)
    assert (result.shape, result.data_ptr()) == (source.shape, source.ctypes.data)


def test_from_dlpack_of_an_inference_tensor_is_an_ordinary_tensor():
    with torch.inference_mode():
        source = torch.ones(2)
    result = tde.from_dlpack(source).add_(1)
    assert not result.is_inference()
    assert source.tolist() == [2, 2]


def test_asarray_reinterprets_a_record_as_the_dtype_given():
    class Pair(ctypes.Structure):
        _fields_ = (("a", ctypes.c_int32), ("b", ctypes.c_int32))

    assert tde.asarray(Pair(1, 2), dtype=torch.int32).tolist() == [1, 2]


def test_copy_false_refuses_a_copy_that_the_source_made():
    class Computed:
        def __array__(self, dtype=None, copy=None):
            return np.ones(2)

    assert not tde.describe(Computed()).shares_memory
    with pytest.raises(ValueError, match="hands out a copy"):
        tde.asarray(Computed(), copy=False)
