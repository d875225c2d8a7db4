"""The drop-in rule, with torch as the oracle: a call that works there gives the same result here."""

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


def check_against_torch(name, data, dtype):
    try:
        expected = getattr(torch, name)(data, dtype=dtype)
    except TypeError:
        return  # Lack of support, such as a NumPy float for an integer dtype, which may be served here.
    except (RuntimeError, ValueError, OverflowError) as error:
        if "overflow" in str(error).lower():
            with pytest.raises((RuntimeError, ValueError, OverflowError, TypeError)):
                getattr(tde, name)(data, dtype=dtype)
        return
    assert_same(getattr(tde, name)(data, dtype=dtype), expected)


@every_constructor
@settings(max_examples=300)
@given(data=nested_data(), dtype=dtypes)
@example(data=[np.array([], "c8")], dtype=torch.uint8)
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
