"""The walker for nested sequences, and the operators that take any Python object."""

import collections
import enum
import re

import numpy as np
import pytest
import torch
from producers import HasArray, Legacy, Only, Producer, contents

import torch_dlpack_ext as tde

Point = collections.namedtuple("Point", "x y")
OPS = torch.ops.torch_dlpack_ext


class Level(enum.IntEnum):
    HIGH = 3


class Squares:
    """A sequence by duck typing alone."""

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return [0, 1, 4][index]


class Real:
    def __init__(self, effect=lambda: None):
        self.effect = effect

    def __float__(self):
        self.effect()
        return 1.0


def nest(value, depth):
    for _ in range(depth):
        value = [value]
    return value


GOOD = {
    "bools": ([True, False], [True, False], torch.bool),
    "bool and int": ([True, 2], [1, 2], torch.int64),
    "bool, int and float": ([True, 2, 3.5], [1, 2, 3.5], torch.float32),
    "complex last": ([1, 2.5, 1j], [1, 2.5, 1j], torch.complex64),
    "float after many ints": ([1] * 5000 + [0.5], [1] * 5000 + [0.5], torch.float32),
    "double after floats": ([0.1] * 99 + [np.float64(0.2)], [0.1] * 99 + [0.2], torch.float64),
    "huge int beside a float": ([2**70, 0.5], [2.0**70, 0.5], torch.float32),
    "wide ints": (
        [2**30, -(2**30), 2**63 - 1, -(2**63)],
        [2**30, -(2**30), 2**63 - 1, -(2**63)],
        torch.int64,
    ),
    "tuples and lists": (([1, 2], (3, 4)), [[1, 2], [3, 4]], torch.int64),
    "ranges": ([range(2), range(9, 3, -3)], [[0, 1], [9, 6]], torch.int64),
    "deque": (collections.deque([[1], [2]]), [[1], [2]], torch.int64),
    "named tuples": ([Point(1, 2.5)], [[1, 2.5]], torch.float32),
    "duck-typed sequences": ([Squares(), [1, 2, 3]], [[0, 1, 4], [1, 2, 3]], torch.int64),
    "int subclass": ([Level.HIGH], [3], torch.int64),
    "empty rows": ([[], []], [[], []], torch.float32),
    "numpy scalars": ([np.int8(-1), np.uint8(200)], [-1, 200], torch.int16),
    "numpy and python scalars": ([np.float16(1.5), 2], [1.5, 2], torch.float16),
    "0-d ndarrays": ([np.array(1.5), np.array(2.5)], [1.5, 2.5], torch.float64),
    "ndarrays promote": ([np.ones(2, "f4"), np.zeros(2, "f8")], [[1, 1], [0, 0]], torch.float64),
    "ndarray beside a list": ([np.ones(2, "i1"), [1.5, 2]], [[1, 1], [1.5, 2]], torch.float32),
    "list beside an ndarray": ([[1, 2], np.ones(2, "f2")], [[1, 2], [1, 1]], torch.float16),
    "one-element ndarrays": ([np.ones(1, "i2")] * 2, [[1], [1]], torch.int16),
    "strided ndarrays": ([np.arange(2)[::-1], np.arange(4)[::2]], [[1, 0], [0, 2]], torch.int64),
    "arrays at two depths": (
        [np.eye(2, dtype="i8"), [np.arange(2), (5, 6)]],
        [[[1, 0], [0, 1]], [[0, 1], [5, 6]]],
        torch.int64,
    ),
    "tensors": ([torch.ones(2), torch.zeros(2)], [[1, 1], [0, 0]], torch.float32),
    "one-element tensors are scalars": ([torch.ones(1), torch.zeros(1, 1)], [1, 0], torch.float32),
    "tensor beside a number": ([torch.tensor(1, dtype=torch.int8), 2.5], [1, 2.5], torch.float32),
    "transposed tensor": ([torch.arange(4).view(2, 2).T], [[[0, 2], [1, 3]]], torch.int64),
    "conj bit": ([torch.tensor([1j, 2j]).conj()], [[-1j, -2j]], torch.complex64),
    "neg bit": ([torch.tensor([1j, 2j]).conj().imag], [[-1, -2]], torch.float32),
    "every kind of row": (
        [
            torch.arange(2),
            np.arange(2),
            Only(np.arange(2)),
            Legacy(np.arange(2)),
            HasArray(np.arange(2)),
            range(2),
        ],
        [[0, 1]] * 6,
        torch.int64,
    ),
}


@pytest.mark.parametrize("convert", [tde.tensor, tde.as_tensor, tde.asarray])
@pytest.mark.parametrize(("data", "values", "dtype"), GOOD.values(), ids=GOOD)
def test_nested_data_is_stacked(convert, data, values, dtype):
    result = convert(data)
    assert contents(result) == (values, dtype)
    assert result.is_contiguous()


def test_objects_with_float_are_read_when_a_dtype_is_given():
    assert tde.tensor([Real(), 2], dtype=torch.float64).tolist() == [1, 2]


@pytest.mark.filterwarnings("ignore:Converting a tensor with requires_grad")
def test_stacked_tensors_leave_their_history_behind():
    assert not tde.tensor([torch.ones(2, requires_grad=True)] * 2).requires_grad


def test_many_rows_keep_their_order():
    rows = np.arange(3000 * 301, dtype="f4").reshape(3000, 301)
    assert np.array_equal(tde.tensor(list(rows)).numpy(), rows)
    assert np.array_equal(tde.tensor(list(torch.from_numpy(rows)), dtype=torch.int32).numpy(), rows)


def test_eager_data_is_not_handed_to_torch(monkeypatch):
    for name in ["tensor", "as_tensor", "asarray", "from_numpy", "stack"]:
        monkeypatch.setattr(torch, name, None)
    assert tde.tensor([[1, 2.5], np.ones(2), torch.ones(2)]).tolist() == [[1, 2.5], [1, 1], [1, 1]]


BAD = {
    "short row": ([[1, 2], [3]], None, ValueError, "data[1]"),
    "long row, deep": ([[[1], [2]], [[3], [4, 5]]], None, ValueError, "data[1][1]"),
    "row after an empty one": ([[], [1, 2]], None, ValueError, "data[1]"),
    "ragged ndarrays": ([np.ones(2), np.ones(3)], None, ValueError, "data[1]"),
    "ragged tensors": ([torch.ones(2), torch.ones(3)], None, ValueError, "data[1]"),
    "same size, other shape": ([np.ones((2, 3)), np.ones((3, 2))], None, ValueError, "data[1]"),
    "scalar for a row": ([[1], 2], None, TypeError, "data[1]"),
    "row for a scalar": ([1, [2]], None, TypeError, "data[1]"),
    "string first": (["a"], None, ValueError, "'str'"),
    "string later": ([[1, 2], [3, "a"]], None, TypeError, "data[1][1]"),
    "None": ([1, None], None, RuntimeError, "data[1]"),
    "None with a dtype": ([1, None], torch.float32, TypeError, "data[1]"),
    "complex into real": ([1, 1j], torch.float32, TypeError, "data[1]"),
    "int beyond int64": ([1, 2**63], None, ValueError, "data[1]"),
    "int beyond the dtype": ([[1, 300]], torch.uint8, RuntimeError, "data[0][1]"),
    "NaN into an integer": ([float("nan")], torch.int32, RuntimeError, "data[0]"),
    "ndarray beyond the dtype": ([np.array([1, 300])], torch.uint8, RuntimeError, "data[0][1]"),
}


@pytest.mark.parametrize(("data", "dtype", "error", "naming"), BAD.values(), ids=BAD)
def test_wrong_data_is_an_error_that_says_where(data, dtype, error, naming):
    with pytest.raises(error, match=re.escape(naming)):
        tde.tensor(data, dtype=dtype)


def test_ragged_error_gives_both_lengths():
    with pytest.raises(ValueError, match=r"expected.*\b5\b.*\b7\b"):
        tde.tensor([[0] * 5, [0] * 7])


def test_128_levels_are_accepted():
    assert tde.tensor(nest(1, 128)).ndim == 128


@pytest.mark.parametrize(
    "data", [nest(1, 129), nest(1, 900), nest(np.ones((1, 1, 1)), 126)], ids=["129", "900", "mixed"]
)
def test_more_levels_are_refused(data):
    with pytest.raises(ValueError, match="128"):
        tde.tensor(data)


def test_cycles_are_refused():
    first = []
    first.append(first)
    with pytest.raises(ValueError, match="cycle"):
        tde.tensor(first)
    later = [1]
    later.append([later])
    with pytest.raises(ValueError, match="cycle"):
        tde.tensor(later)


def test_an_error_in_user_code_comes_through():
    with pytest.raises(ZeroDivisionError):
        tde.tensor([1.0, Real(lambda: 1 / 0)], dtype=torch.float32)


@pytest.mark.parametrize("claimed", [2, 4])
def test_a_sequence_that_lies_about_its_length_is_not_trusted(claimed):
    liar = type("Liar", (Squares,), {"__len__": lambda self: claimed})()
    with pytest.raises(ValueError, match=f"expected sequence of length {claimed}"):
        tde.tensor(liar)


def meddling_float(effect):
    return [Real(effect), *(float(i) for i in (1, 1, 1))]


def meddling_len(effect):
    class Row:
        def __len__(self):
            effect()
            return 4

        def __getitem__(self, index):
            return [1.0] * 4 if isinstance(index, slice) else ([1.0] * 4)[index]

    return Row()


def meddling_dlpack(effect):
    class Row(Only):
        def __dlpack__(self, **kwargs):
            effect()
            return super().__dlpack__(**kwargs)

    return Row(np.ones(4))


def meddling_array(effect):
    class Row:
        def __array__(self, dtype=None, copy=None):
            effect()
            return np.ones(4)

    return Row()


def clear_rows(data):
    for row in data:
        if isinstance(row, list):
            row.clear()


def grow_rows(data):
    for row in data:
        if isinstance(row, list):
            row.extend([1.0] * 1000)


def replace_rows(data):
    data[:] = [np.ones(4) for _ in data]


MUTATIONS = [
    list.clear,
    list.pop,
    lambda data: data.extend([[1.0] * 4] * 1000),
    clear_rows,
    grow_rows,
    replace_rows,
]


@pytest.mark.parametrize("meddler", [meddling_float, meddling_len, meddling_dlpack, meddling_array])
@pytest.mark.parametrize("mutate", MUTATIONS)
def test_changing_a_list_mid_walk_is_an_error_or_harmless(meddler, mutate):
    for position in range(4):
        data = [[float(i) for i in (1, 1, 1, 1)], np.ones(4), [float(i) for i in (1, 1, 1, 1)]]
        ran = []

        def effect(data=data, ran=ran):
            if not ran:
                ran.append(True)
                mutate(data)

        data.insert(position, meddler(effect))
        lists_are_read = position == 3 and meddler is not meddling_float  # That one sits in a list itself.
        if mutate is replace_rows or (mutate in (clear_rows, grow_rows) and lists_are_read):
            # Nothing was left unfilled, or read from freed memory.
            assert tde.tensor(data, dtype=torch.float64).tolist() == [[1] * 4] * 4
        else:
            # A list is found to be ragged if it changes before it is entered.
            with pytest.raises((RuntimeError, ValueError), match=r"changed size|sequence of length 4"):
                tde.tensor(data, dtype=torch.float64)
        assert ran


def test_resizing_an_earlier_tensor_mid_walk_is_an_error():
    row = torch.ones(4)
    with pytest.raises(ValueError, match=r"data\[0\].*100000"):
        tde.tensor([row, meddling_dlpack(lambda: row.resize_(100_000).fill_(1))])


def test_reshaping_an_earlier_ndarray_mid_walk_is_harmless():
    row = np.ones(4)
    assert tde.tensor([row, meddling_dlpack(lambda: setattr(row, "shape", (2, 2)))]).tolist() == [[1] * 4] * 2
    assert row.shape == (2, 2)


def test_each_nested_producer_is_asked_once():
    rows = [Producer(), Producer(), HasArray(np.ones(6))]
    assert tde.tensor([[row] for row in rows]).shape == (3, 1, 6)
    assert [rows[0].exported, rows[1].exported, rows[2].calls] == [1, 1, 1]


class TestOperators:
    @pytest.mark.parametrize("name", ["tensor", "as_tensor", "asarray"])
    @pytest.mark.parametrize(
        "data",
        [
            1,
            2.5,
            True,
            [1, 2],
            [1, 2.5],
            (1, 2),
            [],
            range(3),
            np.ones(2, "f2"),
            [np.ones(2)],
            Only(np.arange(2)),
        ],
    )
    def test_take_any_object(self, name, data):
        assert contents(getattr(OPS, name)(data)) == contents(getattr(tde, name)(data))

    @pytest.mark.parametrize(
        ("name", "keywords", "shares"),
        [
            ("tensor", {}, False),
            ("as_tensor", {}, True),
            ("asarray", {}, True),
            ("asarray", {"copy": True}, False),
            ("from_dlpack", {}, True),
            ("from_dlpack", {"copy": True}, False),
        ],
    )
    def test_share_as_the_functions_do(self, name, keywords, shares):
        source = np.arange(3)
        assert (getattr(OPS, name)(source, **keywords).data_ptr() == source.ctypes.data) == shares

    def test_take_keywords(self):
        assert contents(OPS.tensor(Only(np.arange(2)), dtype=torch.int8)) == ([0, 1], torch.int8)
        assert OPS.as_tensor([1], device=torch.device("meta")).is_meta
        assert OPS.tensor.default([1.0], requires_grad=True).requires_grad

    def test_keep_autograd_history(self):
        source = torch.ones(2, requires_grad=True)
        OPS.as_tensor(source, dtype=torch.float64).sum().backward()
        assert source.grad.tolist() == [1, 1]

    def test_keep_the_error_type(self):
        with pytest.raises(ValueError, match=r"data\[1\]"):
            OPS.tensor([[1], [2, 3]])

    def test_release_the_producer(self):
        producer = Producer()
        OPS.from_dlpack(producer)
        assert producer.deleted == 1
