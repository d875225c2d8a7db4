"""The drop-in rule, with torch as the oracle: a call that works there gives the same result here."""

import functools
import warnings

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from producers import Only

import torch_dlpack_ext as tde

NUMPY_TYPES = ["?", "u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "c8", "c16"]
DTYPES = [
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int16,
    torch.int32,
    torch.int64,
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
    torch.complex64,
    torch.complex128,
]
dtypes = st.none() | st.sampled_from(DTYPES)
every_constructor = pytest.mark.parametrize("name", ["tensor", "as_tensor", "asarray"])
pytestmark = pytest.mark.filterwarnings("ignore")

EDGES = [
    0,
    -1,
    127,
    128,
    -128,
    -129,
    255,
    256,
    -255,
    -256,
    2**15,
    2**24 + 1,
    2**31,
    2**53 + 1,
    2**63 - 1,
    2**63,
]
integers = st.integers(-100, 100) | st.sampled_from(EDGES) | st.integers(-(2**64), 2**64)
reals = (
    st.floats(-200, 200) | st.floats() | st.sampled_from([-0.0, 255.5, -0.5, 65520.0, 1 + 2**-11 + 2**-30])
)
small = st.integers(0, 100)
numpy_scalars = st.builds(lambda kind, value: np.dtype(kind).type(value), st.sampled_from(NUMPY_TYPES), small)
tensor_scalars = st.builds(
    lambda dtype, value, shape: torch.full(shape, value).to(dtype),
    st.sampled_from(DTYPES),
    small,
    st.sampled_from([(), (1,)]),
)
LEAVES = [
    st.booleans(),
    integers,
    reals,
    st.complex_numbers(max_magnitude=100),
    numpy_scalars,
    tensor_scalars,
]


@st.composite
def nested_data(draw):
    """Regular nested data whose leaves are of one or two kinds, and whose rows may be ndarrays."""
    leaves = st.one_of(draw(st.lists(st.sampled_from(LEAVES), min_size=1, max_size=2)))
    containers = st.sampled_from(draw(st.sampled_from([[list], [list, tuple], [list, np.ndarray, range]])))

    def build(shape, top):
        if not shape:
            return draw(leaves)
        container = draw(containers)
        if container is np.ndarray and not top:
            values = np.arange(int(np.prod(shape))).reshape(shape) + draw(small)
            return values.astype(draw(st.sampled_from(NUMPY_TYPES)))
        if container is range and len(shape) == 1:
            return range(shape[0])
        items = [build(shape[1:], False) for _ in range(shape[0])]
        return tuple(items) if container is tuple else items

    return build(draw(st.lists(st.sampled_from([0, 1, 2, 2, 3, 3]), max_size=3)), True)


@st.composite
def strided_arrays(draw, steps):
    shape = draw(st.lists(st.sampled_from([0, 1, 2, 3, 4, 5, 9]), max_size=4))
    kind = draw(st.sampled_from([*NUMPY_TYPES, "u2", "u4", "u8"]))
    array = (np.arange(int(np.prod(shape))) % 101).astype(kind).reshape(shape)
    array = array[(*(slice(None, None, draw(st.sampled_from(steps))) for _ in shape), ...)]
    array = array.transpose(draw(st.permutations(range(len(shape)))))
    if draw(st.integers(0, 5)) == 0:
        array = np.lib.stride_tricks.as_strided(array, (2, *array.shape), (0, *array.strides))
    return array


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape, actual.device) == (expected.dtype, expected.shape, expected.device)
    assert repr(actual.tolist()) == repr(expected.tolist())  # Tells -0.0 from 0.0, and equates NaNs.
    assert actual.stride() == expected.stride()


def leaves_of(data):
    if isinstance(data, list | tuple | range) or (isinstance(data, np.ndarray) and data.ndim):
        return [leaf for item in data for leaf in leaves_of(item)]
    return [data]


def as_python(data):
    """The same numbers, as Python's own in nested lists."""
    if isinstance(data, list | tuple | range):
        return [as_python(item) for item in data]
    if isinstance(data, torch.Tensor):
        return data.item()
    return data.tolist() if isinstance(data, np.ndarray | np.generic) else data


def dtype_of(leaf):
    return torch.int64 if type(leaf) is int else torch.as_tensor(leaf).dtype  # An int may be too big to ask.


def cast_by_numpy(numbers, dtype):
    """Each number is cast alone, so that none is first rounded to the type of its neighbours."""
    boxed, kind = np.array(numbers, object), torch.empty(0, dtype=dtype).numpy().dtype
    values = np.array([np.array(number).astype(kind) for number in boxed.flat], kind)
    return torch.from_numpy(values).view(boxed.shape)


def error_of(construct, data, dtype):
    try:
        construct(data, dtype=dtype)
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        return type(error)
    return None


def check_against_torch(name, data, dtype):
    ours, theirs = getattr(tde, name), getattr(torch, name)
    error = error_of(theirs, data, dtype)
    if error is None:
        assert_same(ours(data, dtype=dtype), theirs(data, dtype=dtype))
        return

    if error is TypeError:
        # For an integer or bool dtype, torch lacks support for any scalar of NumPy's or its own that has no
        # __index__. The call is really wrong only if torch also refuses the same numbers as Python's.
        leaves = leaves_of(data)
        target = dtype or functools.reduce(torch.promote_types, map(dtype_of, leaves))
        numbers = as_python(data)
        error = error_of(theirs, numbers, target)
        if error is None:
            assert_same(ours(data, dtype=dtype), cast_by_numpy(numbers, target))
            return

    assert error_of(ours, data, dtype) is error


@every_constructor
@settings(max_examples=300)
@given(data=nested_data(), dtype=dtypes)
@example(data=[np.array([], "c8")], dtype=torch.uint8)
@example(data=[np.float32(2.5), np.True_, torch.tensor(3.5)], dtype=torch.int8)
@example(data=[np.True_, 2], dtype=None)
@example(data=[np.float32(1), 300], dtype=torch.uint8)
@example(data=[np.float32(1), 1j], dtype=torch.int8)
def test_nested_data_matches_torch(name, data, dtype):
    check_against_torch(name, data, dtype)


@pytest.mark.parametrize(
    "dtype", [None, *DTYPES, torch.uint16, torch.uint32, torch.uint64, torch.float8_e5m2]
)
def test_edge_values_give_torchs_value_or_error_type(dtype):
    def outcome(module, value):
        try:
            return repr(module.tensor([value], dtype=dtype).tolist())
        except Exception as error:
            return type(error)

    floats = [float("nan"), float("inf"), -0.0, -0.5, -1.5, 127.5, 255.5, 65520.0, 2.0**31, 2.0**63, 1e300]
    values = [
        *EDGES,
        -(2**63),
        -(2**63) - 1,
        2**64 - 1,
        2**64,
        2**2000,
        *floats,
        1 + 2**-11 + 2**-30,
        True,
        1j,
    ]
    if dtype == torch.uint64:  # torch lacks support for floats there.
        assert [outcome(tde, value) for value in (-0.0, 127.5, 2.0**63)] == ["[0]", "[127]", f"[{2**63}]"]
        assert {outcome(tde, value) for value in (float("nan"), float("inf"), -1.5, 1e300)} == {OverflowError}
        values = [value for value in values if not isinstance(value, float)]
    if dtype == torch.int64:  # Older versions of torch wrap this one round to -2**63.
        assert outcome(tde, 2.0**63) is RuntimeError
        values = [value for value in values if repr(value) != repr(2.0**63)]
    assert [(v, outcome(tde, v)) for v in values] == [(v, outcome(torch, v)) for v in values]


@every_constructor
@given(array=strided_arrays([1, 1, 2, 3]), dtype=dtypes)
def test_strided_ndarrays_match_torch(name, array, dtype):
    expected = getattr(torch, name)(array, dtype=dtype)
    actual = getattr(tde, name)(array, dtype=dtype)
    assert_same(actual, expected)
    if array.size and (array.ndim or name != "asarray"):  # torch.asarray copies a 0-d array; we share it.
        assert (actual.data_ptr() == array.ctypes.data) == (expected.data_ptr() == array.ctypes.data)


@given(array=strided_arrays([1, 1, 2, 3]))
def test_shared_views_match_torch(array):
    assert_same(tde.from_numpy(array), torch.from_numpy(array))
    ours, theirs = tde.from_dlpack(array), torch.from_dlpack(array)
    assert (ours.dtype, ours.shape, ours.tolist()) == (theirs.dtype, theirs.shape, theirs.tolist())
    # A stride that is never stepped along depends on the version of NumPy's exporter.
    assert not array.size or ours.squeeze().stride() == theirs.squeeze().stride()
    assert_same(tde.as_tensor(Only(array)), torch.as_tensor(Only(array)))


@settings(max_examples=200)
@given(array=strided_arrays([1, -1, 2, -2]), swap=st.booleans(), dtype=dtypes, stack=st.booleans())
def test_layouts_torch_refuses_match_a_plain_copy(array, swap, dtype, stack):
    source = array.astype(array.dtype.newbyteorder()) if swap else array
    plain = np.stack([array, array]) if stack else array.copy()
    if stack and plain.dtype.kind == "c":
        dtype = None  # Inside a list, complex into real is an error and not a cast.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = torch.tensor(plain, dtype=dtype)
        actual = tde.tensor([source, source] if stack else source, dtype=dtype)
    assert (actual.dtype, actual.tolist()) == (expected.dtype, expected.tolist())
