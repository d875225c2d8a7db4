"""as_tensors() on trees: the structure is kept, and each leaf becomes a tensor."""

import array
import collections
import functools
import pickle
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse
import torch
from batch_checks import Log, assert_no_reference_leaks, followed, masked, table
from containers import CONTAINERS, Encoding, Frozen, Pair, outline
from PIL import Image
from producers import HasArray, Only, address_of, contents, read_only
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import torch_dlpack_ext as tde

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
RAGGED = [[1], [2, 3]]


@table(CONTAINERS, "make")
def test_a_container_keeps_its_type_and_is_not_changed(make):
    data = make(np.ones(1, "i2"), [0.5])
    before = outline(data)
    assert outline(tde.as_tensors(data)) == outline(make(torch.ones(1).short(), torch.tensor([0.5])))
    assert outline(data) == before


def test_a_mapping_keeps_its_other_state():
    assert tde.as_tensors(Encoding({"x": 1}, "words")).vocabulary == "words"
    assert tde.as_tensors(collections.defaultdict(list, x=1)).default_factory is list


def test_containers_with_rules_of_their_own_keep_their_values():
    assert tde.as_tensors(collections.Counter(a=1, b=2)) == {"a": 1, "b": 2}
    largest = tde.as_tensors(torch.tensor([[1.0, 5], [7, 2]]).max(0))
    assert (largest.values.tolist(), largest.indices.dtype) == ([7, 5], torch.int64)


def test_any_tree_matches_the_model():
    rng = random.Random(0)

    def grow(depth):
        if depth and rng.random() < 0.8:
            return rng.choice(list(CONTAINERS.values()))(grow(depth - 1), grow(depth - 1))
        values = np.arange(rng.randrange(4)).astype(rng.choice(["?", "u1", "i8", "f2", "f8"]))
        return rng.choice([values, values[::-1], values[None], torch.from_numpy(values), None, "text"])

    def expected(leaf, float_dtype):
        tensor = torch.from_numpy(np.asarray(leaf).copy())
        return tensor.to(float_dtype) if float_dtype and tensor.is_floating_point() else tensor

    for _ in range(150):
        data, float_dtype = grow(3), rng.choice([None, torch.bfloat16])
        model = outline(data, functools.partial(expected, float_dtype=float_dtype))
        assert outline(tde.as_tensors(data, float_dtype=float_dtype)) == model


LEAVES = {
    "a bool": (True, {}, True, torch.bool),
    "an int": (3, {}, 3, torch.int64),
    "a float": (0.5, {}, 0.5, torch.float32),
    "a NumPy scalar": (np.float64(0.1), {}, 0.1, torch.float64),
    "lists of numbers": ([[1, 2], [3, 4.5]], {}, [[1, 2], [3, 4.5]], torch.float32),
    "an empty list": ([], {}, [], torch.float32),
    "a range": (range(2), {}, [0, 1], torch.int64),
    "a list of arrays": ([np.ones(1, "i1"), torch.ones(1).char()], {}, [[1], [1]], torch.int8),
    "a typed sequence": (array.array("h", [1]), {}, [1], torch.int16),
    "an image": (Image.new("L", (2, 1), 7), {}, [[7, 7]], torch.uint8),
    "DLPack": (Only(np.ones(1, "u1")), {}, [1], torch.uint8),
    "__array__": (HasArray(np.ones(1, ">i4")), {}, [1], torch.int32),
    "float_dtype for an array": (np.ones(1), {"float_dtype": torch.float16}, [1], torch.float16),
    "float_dtype for a tensor": (torch.ones(1), {"float_dtype": torch.float64}, [1], torch.float64),
    "float_dtype rounds a number once": (0.1, {"float_dtype": torch.float64}, 0.1, torch.float64),
    "float_dtype rounds a list once": ([1, 0.1], {"float_dtype": torch.float64}, [1, 0.1], torch.float64),
    "float_dtype spares integers": ([1], {"float_dtype": torch.float16}, [1], torch.int64),
    "float_dtype spares complex": (np.ones(1, "c16"), {"float_dtype": torch.float16}, [1], torch.complex128),
    "None in a list": ([1, None], {"nulls": -1}, [1, -1], torch.int64),
    "None first in a list": ([None, 0.5], {"nulls": {"k": -1}}, [-1, 0.5], torch.float32),
    "masked entries": (masked([[1, 2]], [[0, 1]]), {"nulls": {("k",): 7}}, [[1, 7]], torch.int64),
    "a fill value that another leaf needs": (np.ones(1, "u1"), {"nulls": np.nan}, [1], torch.uint8),
}


@table(LEAVES, ("leaf", "options", "values", "dtype"))
def test_a_leaf_becomes_a_tensor(leaf, options, values, dtype):
    assert contents(tde.as_tensors({"k": leaf}, **options)["k"]) == (values, dtype)


def test_a_leading_null_does_not_hide_the_inner_axes():
    assert tde.as_tensors([None, np.ones(2)], nulls=0).tolist() == [[0, 0], [1, 1]]


@pytest.mark.parametrize("leaf", ["text", b"bytes", None, Path("a"), object(), Frozen, len, {1}])
def test_other_objects_pass_through(leaf):
    assert tde.as_tensors(leaf) is leaf
    assert tde.as_tensors({"k": leaf})["k"] is leaf


@pytest.mark.parametrize("data", [{}, (), ["a", "b"], [["a"], ["b", "c"]], [Path("a"), None]], ids=str)
def test_a_container_of_nothing_to_convert_is_kept(data):
    assert outline(tde.as_tensors(data)) == outline(data)


def test_arrays_are_shared_and_tensors_are_kept():
    values, tensor, parameter = np.ones((2, 3), "f4").T, followed([1.0]), torch.nn.Parameter(torch.ones(1))
    result = tde.as_tensors((values, Only(values), tensor, parameter), float_dtype=torch.float32)
    assert address_of(result[0]) == address_of(result[1]) == values.ctypes.data
    assert result[2] is tensor and result[3] is parameter


def test_a_read_only_leaf_is_never_written():
    values = read_only(np.ones(2))
    tde.as_tensors({"k": values})["k"].zero_()
    assert values.all()


def test_a_converted_tensor_keeps_its_history():
    tensor = followed([1.0])
    converted, stacked = tde.as_tensors((tensor, [tensor, tensor]), float_dtype=torch.float64)
    (converted.sum() + stacked.sum()).backward()
    assert tensor.grad.tolist() == [3]


KEYS = {
    "a name": ({"x": RAGGED}, "x", lambda tree: tree["x"]),
    "a position": (("a", RAGGED), 1, lambda tree: tree[1]),
    "a field of a dataclass": (Frozen("a", RAGGED), "y", lambda tree: tree.y),
    "a field of a named tuple": (Pair("a", RAGGED), "y", lambda tree: tree.y),
    "a path": ({"x": ("a", Frozen(RAGGED, "b"))}, ("x", 1, "x"), lambda tree: tree["x"][1].x),
    "a path through a list": ([{"x": RAGGED}], (0, "x"), lambda tree: tree[0]["x"]),
}


@table(KEYS, ("data", "key", "find"))
def test_a_function_gets_what_is_at_its_key_and_replaces_it(data, key, find):
    assert find(tde.as_tensors(data, {key: lambda column: column is RAGGED})) is True
    assert find(tde.as_tensors(data, fields={key: tde.pad})).tolist() == [[1, 0], [2, 3]]


def test_a_name_means_the_top_level_only():
    result = tde.as_tensors({"x": [1], "inner": {"x": [1]}}, {"x": len})
    assert result["x"] == 1 and result["inner"]["x"].tolist() == [1]


def test_what_a_function_returns_is_not_converted():
    values = np.ones(1)
    data = {"tree": {"x": values}, "floats": [[0.5]]}
    result = tde.as_tensors(data, {"tree": dict, "floats": tde.pack}, float_dtype=torch.float16)
    assert result["tree"]["x"] is values
    assert type(result["floats"]) is tde.Packed and result["floats"].values.dtype == torch.float32


def unsorted(kind):
    """Has its indices out of order, and one entry twice."""
    return kind((np.array([1.0, 2, 3, 4]), [2, 0, 2, 1], [0, 3, 3, 4]), shape=(3, 3))


EYE = np.eye(2, 3, dtype="f4")
SPARSE = {
    "CSR": (scipy.sparse.csr_array(EYE), torch.sparse_csr),
    "CSC": (scipy.sparse.csc_array(EYE), torch.sparse_csc),
    "COO": (scipy.sparse.coo_array(EYE), torch.sparse_coo),
    "the older class": (scipy.sparse.csr_matrix(EYE.astype("i2")), torch.sparse_csr),
    "no entries": (scipy.sparse.csc_matrix((2, 0)), torch.sparse_csc),
    "unsorted CSR": (unsorted(scipy.sparse.csr_array), torch.sparse_csr),
    "unsorted CSC": (unsorted(scipy.sparse.csc_array), torch.sparse_csc),
    "unsorted COO": (unsorted(scipy.sparse.csr_array).tocoo(), torch.sparse_coo),
}


@table(SPARSE, ("matrix", "layout"))
def test_a_scipy_matrix_becomes_a_valid_sparse_tensor(matrix, layout):
    stored, dense = matrix.data.tolist(), torch.from_numpy(matrix.toarray())
    result = tde.as_tensors({"k": matrix})["k"]
    assert (result.layout, contents(result.to_dense())) == (layout, contents(dense))
    assert matrix.data.tolist() == stored
    expected = dense.to_sparse(layout=layout).values()
    assert torch.equal((result.coalesce() if result.is_sparse else result).values(), expected)
    narrowed = tde.as_tensors(matrix, float_dtype=torch.float16)
    assert narrowed.dtype == (torch.float16 if dense.is_floating_point() else dense.dtype)


@pytest.mark.parametrize(
    ("kind", "indices"), [(scipy.sparse.csr_array, "indices"), (scipy.sparse.coo_array, "col")]
)
def test_a_sparse_index_out_of_range_is_refused(kind, indices):
    matrix = kind(EYE)
    getattr(matrix, indices)[1] = 99
    with pytest.raises(ValueError, match="'k'"):
        tde.as_tensors({"k": matrix})


def holding_itself(container, key):
    container[key] = container
    return container


BAD = {
    "a ragged list": ({"a": {"ids": RAGGED}}, {}, ValueError, r"\['a'\]\['ids'\].*pad.*pack"),
    "ragged arrays": ({"ids": [np.ones(1), np.ones(2)]}, {}, ValueError, "'ids'.*pad.*pack"),
    "a string among numbers": ({"k": [1, "a"]}, {}, TypeError, r"\['k'\].*\[1\]"),
    "an integer past int64": ({"k": 2**64}, {}, OverflowError, "'k'"),
    "None among numbers": ({"k": [1, None]}, {}, ValueError, "'k'"),
    "masked entries": ({"k": masked([1], [1])}, {}, ValueError, "'k'"),
    "nulls under another key": ({"j": [1], "k": [1, None]}, {"nulls": {"j": 0}}, ValueError, "'k'"),
    "a fill value out of range": ({"k": masked(np.ones(1, "u1"), [1])}, {"nulls": -1}, OverflowError, "'k'"),
    "NaN to fill integers": ({"k": [1, None]}, {"nulls": np.nan}, ValueError, "'k'"),
    "a function for no key": ({"ids": [1]}, {"fields": {"idz": tde.pad}}, KeyError, "idz"),
    "a function for no position": (([1],), {"fields": {1: tde.pad}}, KeyError, "1"),
    "a path past a leaf": ({"k": [1]}, {"fields": {("k", "z"): tde.pad}}, KeyError, "'z'"),
    "a fill value for no key": ({"k": [1]}, {"nulls": {"z": 0}}, KeyError, "'z'"),
    "categories for no key": ({"k": [1]}, {"categories": {"z": ["a"]}}, KeyError, "'z'"),
    "fields that are no mapping": ({"k": [1]}, {"fields": [tde.pad]}, TypeError, "fields"),
    "a function that is none": ({"k": [1]}, {"fields": {"k": 3}}, TypeError, "'k'"),
    "a float_dtype of integers": ({"k": [0.5]}, {"float_dtype": torch.int8}, TypeError, "float_dtype"),
    "a function that refuses a row": (
        {"ids": RAGGED},
        {"fields": {"ids": functools.partial(tde.pad, length=1)}},
        ValueError,
        r"(?s)(?=.*'ids')(?=.*\[1\])",
    ),
    "a dict that holds itself": (holding_itself({}, "k"), {}, ValueError, "cycle"),
    "a list that holds itself": (holding_itself([0], 0), {}, ValueError, "cycle"),
    "a mapping that holds itself": (holding_itself(collections.UserDict(), "k"), {}, ValueError, "cycle"),
}


@table(BAD, ("data", "options", "error", "naming"))
def test_bad_input_is_named(data, options, error, naming):
    with pytest.raises(error, match=naming):
        tde.as_tensors(data, **options)


def test_an_exception_from_a_function_keeps_its_type():
    with pytest.raises(ZeroDivisionError):
        tde.as_tensors({"k": 0}, {"k": lambda column: 1 / column})


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict, list])
@pytest.mark.parametrize("change", ["clear", "grow"])
def test_a_container_that_changes_during_the_call_gives_an_error_or_its_own_values(kind, change):
    def meddle(column):
        if change == "clear":
            data.clear()
        elif kind is list:
            data.extend({"x": [5.0]} for _ in range(99))
        else:
            data.update({key: {"x": [5.0]} for key in range(9, 99)})
        return column

    data = [{"x": [float("5")]} for _ in range(9)]
    data = data if kind is list else kind(enumerate(data))
    try:
        result = tde.as_tensors(data, {(0, "x"): meddle})
    except RuntimeError:
        return
    assert all(list(result[key]["x"]) == [5] for key in range(len(result)))


def test_reference_counts_are_left_alone():
    key, number, values, tensor = "".join("ke"), float("1.5"), np.ones(2), torch.ones(1)
    inner = [make(values, [number, None]) for make in CONTAINERS.values()]
    data, fields = {key: RAGGED, "inner": tuple(inner), "tensor": tensor, "text": key}, {key: tde.pack}
    calls = [
        lambda: tde.as_tensors(data, fields, nulls=number),
        lambda: tde.as_tensors(data, fields),
        lambda: tde.as_tensors(data, {(key, key): tde.pack, **fields}, nulls=number),
        lambda: tde.as_tensors(data),
    ]
    assert_no_reference_leaks(
        calls, [key, number, values, tensor, data, fields, RAGGED, Frozen, Pair, *inner]
    )


def test_every_tensor_goes_to_the_device():
    data = {"a": np.ones(2), "b": (1, torch.ones(1), [2.5]), "ids": RAGGED, "own": None, "text": "a"}
    fields = {"ids": tde.pack, "own": lambda _: {"x": torch.ones(1, device="cpu")}}
    results = [tde.as_tensors(data, fields, device="meta", non_blocking=True)]
    with torch.device("meta"):
        results.append(tde.as_tensors(data, fields))
        assert tde.as_tensors(data["a"], device="cpu").tolist() == [1, 1]
    for result in results:
        assert all(t.is_meta for t in [result["a"], *result["b"], *result["ids"], result["own"]["x"]])
        assert result["text"] == "a"


def test_modes_tracers_and_transforms_follow_it():
    def call(row):
        result = tde.as_tensors({"x": row, "y": np.ones(2)}, float_dtype=torch.float16)
        return result["x"] + result["y"]

    assert contents(make_fx(call)(torch.zeros(2))(torch.ones(2))) == ([2, 2], torch.float16)
    assert torch.vmap(call)(torch.eye(2)).tolist() == [[2, 1], [1, 2]]
    with FakeTensorMode() as mode:
        assert all(t.fake_mode is mode for t in tde.as_tensors((np.ones(2), [1], 2, pa.array([1]))))
    with Log() as log:
        tde.as_tensors({"k": [1]})
    assert log.seen == [tde.as_tensors]


def test_the_function_can_be_sent_to_a_worker():
    assert pickle.loads(pickle.dumps(tde.as_tensors)) is tde.as_tensors


@pytest.mark.parametrize("construct", [tde.tensor, tde.as_tensor, tde.asarray])
@pytest.mark.parametrize(
    ("data", "error"),
    [({"k": [1]}, RuntimeError), ([{"k": 1}], RuntimeError), (SPARSE["CSR"][0], TypeError)],
    ids=["dict", "dicts", "sparse"],
)
def test_a_constructor_that_refuses_a_tree_names_as_tensors(construct, data, error):
    with pytest.raises(error, match="as_tensors"):
        construct(data)
