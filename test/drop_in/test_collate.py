"""collate: default_collate's results, for every source, alone and in a DataLoader."""

import array
import collections
import enum
import pickle
import types

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from producers import HasArray, Legacy, Only
from torch.utils.data import DataLoader, default_collate
from torch.utils.data._utils.collate import default_collate_fn_map

import torch_dlpack_ext as tde

Point = collections.namedtuple("Point", "x y")


class Label(enum.IntEnum):
    CAT = 3


class Tagged(dict):
    tag = None


class Row(list):
    pass


class Subclass(torch.Tensor):
    pass


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, torch.Tensor):
        assert (ours.stride(), ours.requires_grad) == (theirs.stride(), theirs.requires_grad)
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)
    elif isinstance(theirs, collections.abc.Mapping):
        assert_same(list(ours.items()), list(theirs.items()))
    elif isinstance(theirs, list | tuple | collections.deque | collections.UserList):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert ours == theirs


SAMPLES = {
    "int": lambda i: i,
    "float": lambda i: i + 0.1,
    "bool": lambda i: i == 1,
    "enum": lambda i: Label.CAT,
    "int then float": lambda i: [1, 2.5, 3][i],
    "float then int": lambda i: [0.1, 2, True][i],
    "bool then int": lambda i: [True, 2, 3][i],
    "str": str,
    "bytes": bytes,
    "numpy scalar": np.float16,
    "numpy float64": np.float64,
    "numpy bool": np.bool_,
    "numpy str": np.str_,
    "mixed numpy scalars": lambda i: [np.int8(1), np.float32(2), 3][i],
    "ndarray": lambda i: np.arange(6, dtype="u1").reshape(2, 3) + i,
    "transposed ndarray": lambda i: np.arange(6.0).reshape(2, 3).T + i,
    "0-d ndarray": np.array,
    "one-element ndarray": lambda i: np.array([i]),
    "empty ndarray": lambda i: np.ones((0, 2)),
    "masked": lambda i: np.ma.array([i, 1], mask=[True, False]),
    "mixed ndarray types": lambda i: np.ones(2, ["i1", "f4", "i8"][i]),
    "ndarray then tensor": lambda i: torch.ones(2) if i else np.zeros(2),
    "tensor": lambda i: torch.arange(6).reshape(2, 3).T + i,
    "0-d tensor": torch.tensor,
    "one-element tensor": lambda i: torch.tensor([i]),
    "mixed tensor types": lambda i: torch.ones(2, dtype=[torch.int8, torch.uint8, torch.bfloat16][i]),
    "channels last": lambda i: torch.arange(24.0).reshape(2, 3, 4).permute(2, 0, 1) + i,
    "conj bit": lambda i: torch.tensor([i * 1j]).conj(),
    "requires grad": lambda i: torch.ones(2, requires_grad=i == 1),
    "subclass": lambda i: torch.ones(2).as_subclass(Subclass),
    "list": lambda i: [i, 0.5, "a"],
    "tuple": lambda i: (np.ones(2), (i, "a")),
    "empty containers": lambda i: [[], (), {}],
    "named tuple": lambda i: Point(i, Point("a", np.ones(2))),
    "list subclass": lambda i: Row([i, 2]),
    "deque": lambda i: collections.deque([i, 2]),
    "user list": lambda i: collections.UserList([i, 2]),
    "range": lambda i: range(i, i + 2),
    "array.array": lambda i: array.array("i", [i, 2]),
    "dict": lambda i: {"x": np.ones(2), 3: {"y": i, "name": "a"}},
    "keys in another order": lambda i: {"b": 1, "a": i} if i else {"a": 0, "b": 2},
    "extra keys later": lambda i: dict.fromkeys("abc"[: i + 1], i),
    "ordered dict": lambda i: collections.OrderedDict(b=i, a=1.0),
    "default dict": lambda i: collections.defaultdict(int, {} if i else {"a": 1}),
    "user dict": lambda i: collections.UserDict(a=i),
    "immutable mapping": lambda i: types.MappingProxyType({"a": i}),
}


@pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)
@pytest.mark.parametrize("container", [list, tuple])
@pytest.mark.parametrize("size", [1, 3])
def test_matches_default_collate(sample, container, size):
    def batch():
        return container(sample(i) for i in range(size))

    assert_same(tde.collate(batch()), default_collate(batch()))


structures = st.recursive(
    st.sampled_from(sorted(SAMPLES)),
    lambda inner: (
        st.lists(inner, max_size=3) | st.tuples(inner, inner) | st.dictionaries(st.sampled_from("abc"), inner)
    ),
    max_leaves=6,
)


@given(structures)
def test_matches_default_collate_at_any_depth(structure):
    def build(node, i):
        if isinstance(node, dict):
            return {key: build(value, i) for key, value in node.items()}
        return SAMPLES[node](i) if isinstance(node, str) else type(node)(build(each, i) for each in node)

    ours, theirs = ([build(structure, i) for i in range(3)] for _ in range(2))
    assert_same(tde.collate(ours), default_collate(theirs))


def test_mapping_keeps_its_attributes_and_samples_are_unchanged():
    batch = [Tagged(x=1), Tagged(x=2)]
    batch[0].tag = "first"
    result = tde.collate(batch)
    assert (type(result), result.tag, result["x"].tolist()) == (Tagged, "first", [1, 2])
    assert [type(sample["x"]) for sample in batch] == [int, int]


def test_result_is_a_copy_even_of_one_sample():
    sample = np.ones(2)
    tde.collate([sample]).zero_()
    assert sample.all()


def test_gradients_flow_to_the_samples():
    batch = [torch.ones(2, requires_grad=True) for _ in range(2)]
    tde.collate(batch)[1].sum().backward()
    assert [sample.grad.tolist() for sample in batch] == [[0, 0], [1, 1]]


SOURCES = {
    "flipped": (lambda a: a[::-1].copy()[::-1], torch.uint8),
    "big-endian": (lambda a: a.astype(">i4"), torch.int32),
    "bfloat16": (lambda a: a.astype(ml_dtypes.bfloat16), torch.bfloat16),
    "read-only": (lambda a: np.broadcast_to(a, a.shape), torch.uint8),
    "dlpack": (Only, torch.uint8),
    "legacy": (Legacy, torch.uint8),
    "image": (Image.fromarray, torch.uint8),
    "__array__": (HasArray, torch.uint8),
    "arrow": (lambda a: pa.array(a.tolist(), pa.list_(pa.int16(), 3)), torch.int16),
    "arrow chunks": (lambda a: pa.chunked_array([[row] for row in a.tolist()]), torch.int64),
    "jax": (lambda a: __import__("jax").numpy.asarray(a), torch.uint8),
    "pandas": (lambda a: __import__("pandas").DataFrame(a), torch.uint8),
    "polars": (lambda a: __import__("polars").DataFrame(a), torch.uint8),
}


@pytest.mark.parametrize(("wrap", "dtype"), SOURCES.values(), ids=SOURCES)
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.usefixtures("warn_always")
def test_any_source_is_stacked(wrap, dtype):
    values = np.arange(24, dtype="u1").reshape(4, 2, 3)
    result = tde.collate([{"x": wrap(sample), "y": 0.5} for sample in values])
    assert (result["x"].dtype, result["x"].tolist()) == (dtype, values.tolist())
    assert result["x"].is_contiguous()


@pytest.mark.parametrize(
    ("registered", "sample"),
    [
        (Point, Point(1, 2)),
        (dict, Tagged(a=1)),
        ((complex, type(None)), None),
        (Only, Only(np.ones(1))),
        (Subclass, torch.ones(1).as_subclass(Subclass)),
        (torch.Tensor, torch.ones(1)),
        (np.ndarray, np.ones(1)),
        (int, 1),
        (float, 1.0),
        (str, "a"),
    ],
)
def test_registered_function_wins_whenever_it_is_registered(registered, sample, monkeypatch):
    def count(batch, *, collate_fn_map):
        return len(batch), collate_fn_map is default_collate_fn_map

    tde.collate([[1, 1.0, "a", np.ones(1), torch.ones(1), Point(1, 2)]])
    monkeypatch.setitem(default_collate_fn_map, registered, count)
    assert tde.collate([[sample]] * 3) == [(3, True)]


MISMATCHES = {
    "ndarray shape": (np.ones(2), np.ones(3), RuntimeError),
    "ndarray rank": (np.ones(2), np.ones((2, 1)), RuntimeError),
    "tensor shape": (torch.ones(2, 3), torch.ones(3, 2), RuntimeError),
    "dlpack shape": (Only(np.ones(2)), Only(np.ones(1)), RuntimeError),
    "shorter list": ([1, 2], [1], RuntimeError),
    "longer tuple": ((1, 2), (1, 2, 3), RuntimeError),
    "missing key": ({"inner": 1}, {"other": 1}, KeyError),
    "none for an array": (np.ones(2), None, TypeError),
    "string for a number": (1.5, "a", TypeError),
}


@pytest.mark.parametrize(("usual", "odd", "error"), MISMATCHES.values(), ids=MISMATCHES)
def test_mismatch_names_the_key_and_the_sample(usual, odd, error):
    batch = [{"id": i, "tokens": odd if i == 5 else usual} for i in range(7)]
    with pytest.raises(error) as caught:
        tde.collate(batch)
    assert "tokens" in str(caught.value) and "sample 5" in str(caught.value)


def test_missing_key_is_named():
    with pytest.raises(KeyError) as caught:
        tde.collate([{"label": 1}, {}])
    assert "label" in str(caught.value) and "sample 1" in str(caught.value)


@pytest.mark.parametrize(
    ("batch", "error"),
    [
        ([], IndexError),
        ([None], TypeError),
        ([object()], TypeError),
        ([{1, 2}], TypeError),
        ([np.array(["a"])], TypeError),
        ([torch.eye(2).to_sparse()], RuntimeError),
    ],
)
def test_what_default_collate_rightly_refuses_stays_an_error(batch, error):
    for collate in (default_collate, tde.collate):
        with pytest.raises(error):
            collate(batch)


def test_cyclic_sample_is_an_error():
    sample = {}
    sample["self"] = [sample]
    with pytest.raises(ValueError, match="cycle"):
        tde.collate([sample, sample])


def test_batch_emptied_during_the_walk_is_an_error():
    class Empties(HasArray):
        def __array__(self, dtype=None, copy=None):
            batch.clear()
            return self.source

    batch = [Empties(np.full(2, i)) for i in range(50)]
    with pytest.raises(RuntimeError, match="length 0"):
        tde.collate(batch)


class Frames(torch.utils.data.Dataset):
    """Big enough for a batch to be worth threads."""

    def __init__(self, flip):
        self.flip = flip

    def __len__(self):
        return 10

    def __getitem__(self, index):
        frame = np.random.default_rng(index).integers(0, 256, (201, 203, 3), "u1")
        return {
            "frame": self.flip(frame),
            "embedding": torch.full((5,), float(index)),
            "target": Point(index, index / 3),
            "name": f"frame {index}",
        }


def flip_as_view(frame):
    return Only(frame[..., ::-1])


def flip_by_copy(frame):
    return frame[..., ::-1].copy()


def collate_and_report_sharing(batch):
    result = tde.collate(batch)
    return result, [result["frame"].is_shared(), result["embedding"].is_shared()]


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "context"), [(0, None), (2, "fork"), (2, "spawn")])
@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
def test_feeds_a_data_loader_from_shared_memory(workers, context):
    tde.tensor(np.ones((1024, 1024)).T)  # Starts the thread pool, which a fork then loses.
    expected = list(DataLoader(Frames(flip_by_copy), batch_size=4))
    loader = DataLoader(
        Frames(flip_as_view),
        batch_size=4,
        collate_fn=collate_and_report_sharing,
        num_workers=workers,
        multiprocessing_context=context,
        timeout=120 if workers else 0,
    )
    batches, sharing = zip(*loader, strict=True)
    assert_same(list(batches), expected)
    assert list(sharing) == [[workers > 0] * 2] * 3


def test_can_be_sent_to_a_spawned_worker():
    assert pickle.loads(pickle.dumps(tde.collate)) is tde.collate
