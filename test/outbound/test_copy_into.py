"""copy_into: any source into a caller's buffer, in that buffer's type and layout."""

import array
import collections
import ctypes
import math
import mmap
import re
from pathlib import Path

import isolated
import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided
from PIL import Image
from producers import HasArray, HasInterface, Legacy, Only
from torch.utils.flop_counter import FlopCounterMode

import torch_dlpack_ext as tde

FORMS = {"function": tde.copy_into, "operator": torch.ops.torch_dlpack_ext.copy_into}
both_forms = pytest.mark.parametrize("copy_into", FORMS.values(), ids=FORMS)
VALUES = [[1, 2, 3], [4, 5, 6]]
INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
DTYPES = ["?", *INTEGERS, "f2", "f4", "f8", "c8", "c16"]


def table(name, rows):
    return pytest.mark.parametrize(name, rows.values(), ids=rows)


def grid(dtype="i8"):
    return np.array(VALUES, dtype)


SOURCES = {
    "list": lambda: VALUES,
    "mixed rows": lambda: [np.arange(1, 4), (4, np.int8(5), torch.tensor(6.0))],
    "ranges": lambda: [range(1, 4), range(4, 7)],
    "tensors": lambda: list(torch.tensor(VALUES)),
    "tensor": lambda: torch.tensor(VALUES),
    "negated tensor": lambda: (torch.tensor(VALUES) * -1j).conj().imag,
    "sparse tensor": lambda: torch.tensor(VALUES).to_sparse(),
    "ndarray": grid,
    "big-endian": lambda: grid(">f8"),
    "objects": lambda: grid(object),
    "dlpack": lambda: Only(grid()),
    "legacy": lambda: Legacy(grid()),
    "capsule": lambda: grid().__dlpack__(),
    "buffer": lambda: memoryview(grid("u2")),
    "image": lambda: Image.fromarray(grid("u1")),
    "__array__": lambda: HasArray(grid()),
    "arrow": lambda: pa.array(VALUES, pa.list_(pa.int16(), 3)),
    "arrow chunks": lambda: pa.chunked_array([VALUES[:1], VALUES[1:]]),
    "arrow table": lambda: pa.table({"a": [1, 4], "b": [2.0, 5.0], "c": [3, 6]}),
}
LAYOUTS = {
    "contiguous": lambda a: a.reshape(-1)[:6].reshape(2, 3),
    "transposed": lambda a: a[:3, :2].T,
    "stepped": lambda a: a[::2, 1::2],
    "reversed": lambda a: a[2:0:-1, 3:0:-1],
}
WRAPPERS = {
    "ndarray": lambda a: a,
    "tensor": torch.from_numpy,
    "dlpack": Only,
    "legacy": Legacy,
    "buffer": memoryview,
    "interface": HasInterface,
}


@both_forms
@table("make", SOURCES)
@table("layout", LAYOUTS)
def test_writes_the_destination_and_nothing_around_it(copy_into, make, layout):
    memory = np.full((4, 6), -1, "i4")
    expected = memory.copy()
    layout(expected)[...] = VALUES
    assert copy_into(layout(memory), make()) is None
    assert memory.tolist() == expected.tolist()


@both_forms
@table("wrap", WRAPPERS)
def test_any_writable_array_is_a_destination(copy_into, wrap):
    memory = np.zeros((3, 2), "f4").T
    copy_into(wrap(memory), grid())
    assert memory.tolist() == VALUES


@table(
    "make",
    {
        "array": lambda: array.array("d", [0, 0, 0]),
        "bytearray": lambda: bytearray(3),
        "ctypes": lambda: (ctypes.c_int16 * 3)(),
        "mmap": lambda: mmap.mmap(-1, 3),
        "big-endian": lambda: np.zeros(3, ">i4"),
        "big-endian stepped": lambda: np.zeros(6, ">c8")[::-2],
        "unaligned field": lambda: np.zeros(3, "u1,f8")["f1"],
        "negated tensor": lambda: torch.zeros(3, dtype=torch.complex64).conj().imag,
    },
)
@pytest.mark.parametrize("source", [[1, 2, 3], Only(np.arange(1, 4))], ids=["list", "dlpack"])
def test_destination_keeps_its_own_encoding(make, source):
    destination = make()
    tde.copy_into(destination, source)
    assert [destination[i] for i in range(3)] == [1, 2, 3]


@pytest.mark.parametrize("conjugate_source", [False, True])
@pytest.mark.parametrize("conjugate_destination", [False, True])
def test_conj_bits_are_honoured(conjugate_source, conjugate_destination):
    source, destination = torch.tensor([1 + 2j]), torch.tensor([0j])
    source = source.conj() if conjugate_source else source
    destination = destination.conj() if conjugate_destination else destination
    tde.copy_into(destination, source)
    assert destination.item() == (1 - 2j if conjugate_source else 1 + 2j)


@pytest.mark.parametrize(
    ("shape", "source"), [((), 5), ((), np.float32(5)), ((1, 1), [[5]]), ((0,), []), ((2, 0), [[], []])]
)
def test_scalar_and_empty_shapes(shape, source):
    destination = np.zeros(shape, "i2")
    tde.copy_into(destination, source)
    assert destination.tolist() == source


@pytest.mark.parametrize(
    ("value", "dtype"), [(0.1, "f8"), (2**63 - 1, "i8"), (2**64 - 1, "u8"), (0.1j, "c16")]
)
def test_python_numbers_keep_their_precision(value, dtype):
    destination = np.zeros(1, dtype)
    tde.copy_into(destination, [value])
    assert destination.tolist() == [value]


@st.composite
def strided(draw, shape, dtype):
    """Some memory, and a function that views it as `shape` with permuted, stepped dimensions."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 1, -1, 2, -2, 3])) for _ in shape]
    memory = np.ones([shape[d] * abs(step) for d, step in zip(order, steps, strict=True)], dtype)
    index = (*(slice(None, None, step) for step in steps), ...)
    return memory, lambda base: base[index].transpose(np.argsort(order).tolist())


@given(st.data())
def test_agrees_with_numpy_copyto(data):
    extents = st.sampled_from([0, 1, 2, 2, 3, 3, 4, 5, 8, 17, 33, 70])
    shape = data.draw(st.lists(extents, max_size=4).filter(lambda s: math.prod(s) < 20_000))
    from_type = np.dtype(data.draw(st.sampled_from("<>")) + data.draw(st.sampled_from(DTYPES)))
    to_type = np.dtype(data.draw(st.sampled_from(DTYPES[-2:] if from_type.kind == "c" else DTYPES)))
    source_memory, source_view = data.draw(strided(shape, from_type))
    memory, view = data.draw(strided(shape, to_type))

    # Quarters are exact in every floating type, so only truncation is left to differ.
    lowest = 0 if "u" in (from_type.kind, to_type.kind) else -400
    values = np.random.default_rng(data.draw(st.integers(0, 99))).integers(lowest, 400, shape) / 4
    source = source_view(source_memory)
    source[...] = values * (1 + 2j) if from_type.kind == "c" else values

    expected = memory.copy()
    np.copyto(view(expected), source, casting="unsafe")
    tde.copy_into(view(memory), source)
    np.testing.assert_array_equal(memory, expected)


@table(
    "pair",
    {
        "itself": lambda a: (a, a),
        "reversed": lambda a: (a, a[::-1]),
        "shifted up": lambda a: (a[1:], a[:-1]),
        "shifted down": lambda a: (a[:-1], a[1:]),
        "transposed": lambda a: (a, a.T),
        "interleaved": lambda a: (a[:, :-1:2], a[:, 1::2]),
        "own row broadcast": lambda a: (a, np.broadcast_to(a[:, 0], a.shape)),
        "another type": lambda a: (a.view("f8"), a),
        "widened": lambda a: (a.reshape(-1), a.view("i4").reshape(-1)[: a.size]),
        "byte order": lambda a: (a.view(">i8"), a),
        "own rows in a list": lambda a: (a, list(a[::-1])),
        "own columns in a list": lambda a: (a, list(a.T)),
    },
)
@pytest.mark.parametrize("side", [3, 301])
def test_overlapping_memory_gives_the_right_answer(pair, side):
    destination, source = pair(np.arange(side * side).reshape(side, side))
    expected = np.array(source)
    tde.copy_into(destination, source)
    np.testing.assert_array_equal(destination, expected)


def test_overlapping_tensors_give_the_right_answer():
    tensor = torch.arange(9).reshape(3, 3)
    tde.copy_into(tensor, tensor.T)
    assert tensor.tolist() == [[0, 3, 6], [1, 4, 7], [2, 5, 8]]


REFUSED = {
    "another shape": (lambda: np.ones((3, 2)), ValueError, "shape"),
    "broadcastable shape": (lambda: np.ones(3), ValueError, "shape"),
    "scalar": (lambda: 1, ValueError, "shape"),
    "list of another shape": (lambda: [[1, 2], [3, 4]], ValueError, "shape"),
    "ragged": (lambda: [[1, 2, 3], [4, 5]], ValueError, r"\[1\]"),
    "ragged arrays": (lambda: [np.ones(3), np.ones(4)], ValueError, r"\[1\]"),
    "null": (lambda: pa.array([[1, 2, 3], [4, 5, None]]), ValueError, "null"),
    "string": (lambda: [[1, 2, 3], [4, 5, "6"]], TypeError, r"src\[1\]\[2\].*'str'"),
    "complex array": (lambda: grid("c8"), TypeError, "(?i)complex"),
    "complex tensor": (lambda: torch.ones(2, 3) * 1j, TypeError, "(?i)complex"),
    "complex in a list": (lambda: [[1, 2, 3], [4, 5, 6j]], TypeError, "(?i)complex"),
    "complex row": (lambda: [np.ones(3), np.ones(3, "c8")], TypeError, "(?i)complex"),
    "big in an array": (lambda: np.array([[1, 2, 3], [4, 5, 2**40]]), OverflowError, rf"{2**40}"),
    "big in a list": (lambda: [[1, 2, 3], [4, 5, 2**40]], OverflowError, rf"{2**40}"),
    "big in a row": (lambda: [np.ones(3), np.array([4, 5, 2**40])], OverflowError, rf"{2**40}"),
    "big in a chunk": (lambda: pa.chunked_array([[[1, 2, 3]], [[4, 5, 2**40]]]), OverflowError, rf"{2**40}"),
    "huge in a list": (lambda: [[1, 2, 3], [4, 5, 2**80]], OverflowError, None),
    "nan": (lambda: np.array([[1, 2, 3], [4, 5, math.nan]]), OverflowError, "(?i)nan"),
    "nan in a list": (lambda: [[1, 2, 3], [4, 5, math.nan]], OverflowError, "(?i)nan"),
    "infinity": (lambda: torch.tensor([[1, 2, 3], [4, 5, -math.inf]]), OverflowError, "-inf"),
}


@both_forms
@pytest.mark.parametrize(("make", "error", "naming"), REFUSED.values(), ids=REFUSED)
@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy], ids=["ndarray", "tensor"])
def test_refusal_leaves_the_destination_untouched(copy_into, make, error, naming, wrap):
    memory = np.full((2, 3), -1, "i4")
    with pytest.raises(error, match=naming):
        copy_into(wrap(memory), make())
    assert (memory == -1).all()


@pytest.mark.parametrize("nest", [np.asarray, np.asfortranarray, list, np.ndarray.tolist])
def test_overflow_names_the_first_value_and_its_index(nest):
    source = np.ones((301, 401), "i8")
    source[298, 377], source[300, 5] = 70000, 80000
    destination = np.zeros(source.shape, "i2")
    with pytest.raises(OverflowError, match=r"298\D+377") as caught:
        tde.copy_into(destination, nest(source))
    assert "70000" in str(caught.value)
    assert not destination.any()


@pytest.mark.parametrize("to_type", INTEGERS)
@pytest.mark.parametrize("from_type", [*INTEGERS, "f4", "f8", "list"])
def test_integer_limits_are_exact(from_type, to_type):
    limits = np.iinfo(to_type)
    values = [limits.min - 1, limits.min, limits.max, limits.max + 1]
    if from_type in INTEGERS:
        own = np.iinfo(from_type)
        values = [own.min, *(value for value in values if own.min < value < own.max), own.max]
    for value in values:
        source = [value] if from_type == "list" else np.array([value], from_type)
        stored, destination = int(source[0]), np.ones(1, to_type)
        if limits.min <= stored <= limits.max:
            tde.copy_into(destination, source)
            assert destination.tolist() == [stored]
        else:
            with pytest.raises(OverflowError):
                tde.copy_into(destination, source)


@pytest.mark.parametrize("nest", [list, np.array, torch.tensor])
@pytest.mark.parametrize(
    ("dtype", "values", "expected"),
    [("i1", [1.9, -1.9, 127.9, -128.9], [1, -1, 127, -128]), ("u1", [-0.9, 255.9], [0, 255])],
)
def test_floats_truncate_toward_zero(nest, dtype, values, expected):
    destination = np.ones(len(values), dtype)
    tde.copy_into(destination, nest(values))
    assert destination.tolist() == expected


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float8_e5m2, torch.bool]
)
def test_floats_round_as_in_torch(dtype):
    source = torch.tensor(
        [0.0, 0.1, 1 + 2**-8, 1 + 2**-11, 1 + 3 * 2**-11, 1e-7, 7e4, 1e300, -math.inf, math.nan],
        dtype=torch.float64,
    )
    destination = torch.empty(len(source), dtype=dtype)
    tde.copy_into(destination, source.numpy())
    torch.testing.assert_close(
        destination.double(), source.to(dtype).double(), rtol=0, atol=0, equal_nan=True
    )


def frozen():
    return np.frombuffer(bytes(3), "u1")


@both_forms
@table(
    "make",
    {
        "ndarray": frozen,
        "dlpack": lambda: Only(frozen()),
        "interface": lambda: HasInterface(frozen()),
        "bytes": lambda: bytes(3),
        "memoryview": lambda: memoryview(bytearray(3)).toreadonly(),
        "mmap": lambda: mmap.mmap(-1, 3, access=mmap.ACCESS_READ),
        "arrow": lambda: pa.array([0, 0, 0]),
        "jax": lambda: __import__("jax").numpy.zeros(3),
        "tensor that shares read-only memory outright": lambda: tde.from_numpy(frozen()),
    },
)
@pytest.mark.filterwarnings("ignore:.*not writable")
def test_read_only_destination_is_refused(copy_into, make):
    with pytest.raises(ValueError, match="read-only"):
        copy_into(make(), [1, 2, 3])


def test_copy_on_first_write_destination_spares_its_source():
    source = frozen()
    destination = tde.as_tensor(source)
    tde.copy_into(destination, destination.new_tensor([1, 2, 3]))
    assert (destination.tolist(), source.tolist()) == ([1, 2, 3], [0, 0, 0])


@pytest.mark.parametrize("destination", [[0, 0, 0], 3, None, "abc"])
def test_destination_must_be_an_array(destination):
    with pytest.raises(TypeError):
        tde.copy_into(destination, [1, 2, 3])


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy], ids=["ndarray", "tensor"])
@pytest.mark.parametrize("strides", [(0, 8), (24, 0), (8, 8), (16, 8)])
def test_self_overlapping_destination_is_refused(wrap, strides):
    memory = np.zeros(16)
    with pytest.raises(ValueError, match="overlap"):
        tde.copy_into(wrap(as_strided(memory, (2, 3), strides)), VALUES)
    assert not memory.any()


@pytest.mark.parametrize(("shape", "strides"), [((1, 3), (0, 8)), ((2, 3), (24, 16))])
def test_odd_strides_that_do_not_overlap_are_accepted(shape, strides):
    destination = as_strided(np.zeros(16), shape, strides)
    tde.copy_into(destination, VALUES[: shape[0]])
    assert destination.tolist() == VALUES[: shape[0]]


@both_forms
@pytest.mark.parametrize("source", [[1, 2], np.ones(2), torch.ones(2)], ids=["list", "ndarray", "tensor"])
class TestAutograd:
    def test_write_invalidates_a_saved_tensor(self, copy_into, source):
        saved = torch.ones(4)
        loss = (torch.ones(4, requires_grad=True) * saved).sum()
        copy_into(saved[:2], source)
        assert saved._version > 0
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()

    def test_leaf_is_written_only_without_grad(self, copy_into, source):
        leaf = torch.zeros(2, requires_grad=True)
        with pytest.raises(RuntimeError, match="leaf"):
            copy_into(leaf, source)
        assert not leaf.any()
        with torch.no_grad():
            copy_into(leaf, source)
        assert leaf.all() and leaf.is_leaf and leaf._version > 0

    def test_overwritten_values_get_no_gradient(self, copy_into, source):
        leaf = torch.ones(4, requires_grad=True)
        result = leaf * 2
        copy_into(result[:2], source)
        result.sum().backward()
        assert leaf.grad.tolist() == [0, 0, 2, 2]

    def test_inference_tensor_is_written_only_in_inference_mode(self, copy_into, source):
        with torch.inference_mode():
            destination = torch.zeros(2)
            copy_into(destination, source)
        assert destination.all()
        with pytest.raises(RuntimeError, match=r"[Ii]nference"):
            copy_into(destination, source)


@both_forms
def test_gradient_flows_to_a_tensor_source(copy_into):
    source, destination = torch.ones(2, requires_grad=True), torch.zeros(2, dtype=torch.float64)
    copy_into(destination, source)
    (destination * 3).sum().backward()
    assert source.grad.tolist() == [3, 3]


def hand_over_256_megabytes():
    def peak():  # getrusage would start from the parent's peak.
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024

    tde.copy_into(np.ones((512, 512), "i4"), np.ones((512, 512), "i8").T)
    source, destination = np.full((4096, 8192), 7, "i8").T, np.ones((8192, 4096), "i4")
    before = peak()
    for form in [source, torch.from_numpy(source), list(source)]:
        tde.copy_into(destination, form)
        assert peak() - before < destination.nbytes / 8, type(form)
    assert (destination == 7).all()


@pytest.mark.slow
@pytest.mark.unsanitized
def test_type_and_layout_change_with_no_temporary():
    isolated.call(hand_over_256_megabytes)


@pytest.mark.parametrize("container", [list, collections.deque])
def test_any_sequence_of_tensors_is_written_under_a_dispatch_mode(container):
    destination = torch.zeros(2, 2)
    with FlopCounterMode(display=False):
        tde.copy_into(destination, container([torch.tensor([1.0, 2]), torch.tensor([3.0, 4])]))
    assert destination.tolist() == [[1, 2], [3, 4]]
