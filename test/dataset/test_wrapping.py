"""Wrapping a list or one of torch's datasets changes nothing but the time. The source is the oracle."""

import collections
import dataclasses
import datetime
import decimal
import pickle
import random
import tracemalloc

import jax
import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import torch
from batch_checks import table
from containers import Encoding
from torch import tensor
from torch.utils.data import ConcatDataset, DataLoader, StackDataset, Subset, TensorDataset
from wrapping import check_wrapping, exactly

import torch_dlpack_ext as tde

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Derived:
    value: object

    def __post_init__(self):
        self.twice = (self.value, self.value)


class Marked(torch.Tensor):
    pass


def array_maker(rng):
    shape = rng.choice([(), (3,), (2, 2), (None,), (None, 2), (2, None), (None, None)])
    dtype = rng.choice(["i1", "i8", "f2", "f8", "?", ">i4", ml_dtypes.bfloat16])
    hold = rng.choice(
        [np.array, np.array, np.transpose, tde.tensor, tde.tensor, lambda a: tde.tensor(a).movedim(0, -1)]
    )

    def make():
        extents = [rng.randint(1, 3) if extent is None else extent for extent in shape]
        return hold(
            np.array([rng.random() * 9 for _ in range(int(np.prod(extents)))]).astype(dtype).reshape(extents)
        )

    return make


def regular_maker(rng, depth=0):
    """A function that makes values of one type, none of them empty."""
    leaves = [
        lambda: rng.randrange(3),
        lambda: rng.randrange(2**60),
        lambda: rng.choice([0.1, 1767000001.5, rng.random()]),
        lambda: rng.random() < 0.5,
        lambda: rng.choice(["a", "bc", "", "é"]),
        lambda: rng.choice([b"a", b"bc"]),
        lambda: np.float64(rng.random()),
        lambda: np.int8(rng.randrange(9)),
        array_maker(rng),
        array_maker(rng),
    ]
    if depth > 1 or rng.random() < 0.4:
        return rng.choice(leaves)
    one, other = regular_maker(rng, depth + 1), regular_maker(rng, depth + 1)
    return rng.choice(
        [
            lambda: [one() for _ in range(rng.randint(1, 3))],
            lambda: [one() for _ in range(rng.randint(1, 3))],
            lambda: [one(), one()],
            lambda: [one(), other()],
            lambda: (one(), other()),
            lambda: tuple(one() for _ in range(rng.randint(1, 3))),
            lambda: {"p": one(), "q": other()},
            lambda: Pair(one(), other()),
            lambda: Derived(one()),
            lambda: Encoding({"p": one()}, rng.random()),
            lambda: collections.defaultdict(list, p=one()),
        ]
    )


def irregular_maker(rng):
    usual = regular_maker(rng)
    odd = rng.choice(
        [
            *[lambda: None] * 4,
            list,
            lambda: tensor([]),
            lambda: rng.randrange(9),
            rng.random,
            lambda: float("nan"),
            lambda: pd.NA,
            lambda: [1, None],
            lambda: [1, 0.1],
            regular_maker(rng),
        ]
    )
    return lambda: odd() if rng.random() < 0.3 else usual()


def samples_of(make, count):
    return [{"x": make(), "y": at} for at in range(count)]


@pytest.mark.parametrize("seed", range(200))
def test_a_list_of_like_samples(seed):
    rng = random.Random(seed)
    check_wrapping(
        samples_of(regular_maker(rng), 1) * 2 if seed % 9 == 0 else samples_of(regular_maker(rng), 12),
        rng,
        is_regular=True,
    )


@pytest.mark.parametrize("seed", range(200))
def test_a_list_of_samples_that_differ(seed):
    rng = random.Random(seed)
    check_wrapping(samples_of(irregular_maker(rng), 12), rng, is_regular=False)


def tensors_maker(rng):
    shape, dtype = rng.choice([(), (3,), (2, 3)]), rng.choice([torch.int8, torch.float32, torch.float64])
    hold = rng.choice(
        [
            *[torch.clone] * 4,
            torch.Tensor.numpy,
            torch.Tensor.to_sparse,
            lambda each: each.as_subclass(Marked),
        ]
    )
    return lambda count: hold(tensor(np.random.default_rng(count).random((count, *shape)) * 3).to(dtype))


def torchs_dataset(rng, count, part, depth=0):
    """Some of torch's datasets around those that `part(count)` makes."""
    kind = rng.choice(["plain", "subset", "concat"]) if depth < 2 else "plain"
    if kind == "subset":
        rows = rng.choices(range(count + 2), k=count)
        return Subset(
            torchs_dataset(rng, count + 2, part, depth + 1), rng.choice([list, tuple, np.array])(rows)
        )
    if kind == "concat" and count > 1:
        first = rng.randint(1, count - 1)
        return ConcatDataset([torchs_dataset(rng, each, part, depth + 1) for each in (first, count - first)])
    return part(count)


@pytest.mark.parametrize("seed", range(120))
def test_torchs_datasets(seed):
    rng = random.Random(seed)
    make, tensors = regular_maker(rng), tensors_maker(rng)
    part = rng.choice(
        [
            lambda count: samples_of(make, count),
            lambda count: StackDataset(x=[make() for _ in range(count)], y=range(count)),
            lambda count: StackDataset(x=tensors(count), y=tuple(range(count))),
            lambda count: StackDataset(x=TensorDataset(torch.as_tensor(tensors(count)), torch.arange(count))),
        ]
    )
    check_wrapping(torchs_dataset(rng, 9, part), rng, is_regular=True)


def test_the_samples_of_a_tensor_dataset_are_its_own_views():
    source = TensorDataset(torch.zeros(3, 4).T)
    (row,) = tde.Dataset(source)[1]
    assert (row.stride(), row.data_ptr()) == (source[1][0].stride(), source[1][0].data_ptr())


@table(
    {
        "ints among floats": ([1, 0.5], None, torch.float64),
        "an empty tensor among ids": ([tensor([]), tensor([2**24 + 1])], tde.pad, torch.int64),
        "an empty tensor among boxes": (
            [tensor([]), torch.ones(1, 4, dtype=torch.int16)],
            tde.pad,
            torch.int16,
        ),
        "an empty list": ([[], [1]], tde.pad, torch.int64),
        "a null": ([None, np.int8(1)], None, torch.int8),
    },
    ("values", "function", "dtype"),
)
@pytest.mark.parametrize("joined", [False, True])
def test_a_batch_has_its_columns_dtype_however_it_was_looked_at(values, function, dtype, joined):
    samples = [{"x": value} for value in values]
    batch = tde.Dataset(ConcatDataset([samples[:1], samples[1:]]) if joined else samples).__getitems__([0])
    for _ in range(2):
        assert tde.Collator(function and {"x": function}, nulls=0)(batch)["x"].dtype == dtype
        assert exactly(list(batch)) == exactly(samples[:1])


@pytest.mark.parametrize("rows", [[0], [0] * 40])
def test_tensors_that_are_put_end_to_end_have_one_dtype(rows):
    data = tde.Dataset(ConcatDataset([TensorDataset(tensor([1])), TensorDataset(tensor([0.5]))]))
    assert exactly(tde.Collator()(data.__getitems__(rows))) == exactly((torch.ones(len(rows)),))


@table(
    {
        "an item of a list": (lambda batch: batch[1]["x"].__setitem__(0, 9), [[1, 2], [9, 4]]),
        "an int for an equal float": (lambda batch: batch[1]["x"].__setitem__(0, 3.0), [[1.0, 2], [3, 4]]),
        "the order": (lambda batch: batch.reverse(), [[3, 4], [1, 2]]),
        "the length": (lambda batch: batch.pop(), [[1, 2]]),
    },
    ("change", "expected"),
)
def test_a_change_to_a_batch_shows_in_that_batch_alone(change, expected):
    data = tde.Dataset([{"x": [1, 2]}, {"x": [3, 4]}])
    batch = data.__getitems__([0, 1])
    change(batch)
    assert exactly(tde.Collator()(batch)) == exactly({"x": tensor(expected)})
    assert list(data) == [{"x": [1, 2]}, {"x": [3, 4]}]


@pytest.mark.parametrize("make", [lambda: [[1, 0.5]], lambda: [np.ones(2)], lambda: [torch.ones(2, 2).T]])
def test_a_write_to_a_sample_shows_in_its_batch_and_not_in_the_dataset(make):
    data = tde.Dataset(make())
    batch = data.__getitems__([0])
    batch[0][0] = 7
    assert (tde.stack(batch).max(), exactly(list(data))) == (7, exactly(make()))


def test_samples_keep_their_own_keys_and_a_batch_has_those_of_its_first():
    samples = [{"a": 1, "b": 2}, {"b": 3, "a": 4}, {}, None]
    data = pickle.loads(pickle.dumps(tde.Dataset(samples)))
    assert exactly(list(data)) == exactly(samples)
    assert exactly(tde.Collator()(data[[1, 0]])) == exactly(tde.Collator()(samples[1::-1]))


def test_a_key_that_no_sample_of_a_batch_has_is_left_out_unless_it_is_named():
    batch = tde.Dataset([{"a": 1}, {"a": 2, "b": 3}]).__getitems__([0])
    assert exactly(tde.Collator()(batch)) == exactly({"a": tensor([1])})
    assert exactly(tde.Collator(nulls={"b": -1})(batch)) == exactly({"a": tensor([1]), "b": tensor([-1])})


@pytest.mark.parametrize("value", [b"a", datetime.date(2020, 1, 1), decimal.Decimal(1), "a"], ids=repr)
def test_nulls_among_objects_are_never_numbers(value):
    assert tde.Collator(nulls=-1)(tde.Dataset([None, value]).__getitems__([0])) == [None]


def test_jax_takes_a_batch_for_a_list():
    assert jax.tree.map(lambda each: each * 2, tde.Dataset([2, 1]).__getitems__([0, 1])) == [4, 2]


def test_samples_that_stay_in_a_list_still_have_columns():
    data = tde.Dataset([{"a": 1}, collections.OrderedDict(a=2)])
    assert tde.stack(pickle.loads(pickle.dumps(data["a"]))[::-1]).tolist() == [2, 1]


@pytest.mark.parametrize("base", [list, TensorDataset, Subset, ConcatDataset, StackDataset, tde.Dataset])
@pytest.mark.parametrize("name", ["__getitem__", "__getitems__", "__len__"])
def test_a_source_that_makes_its_own_samples_is_refused(base, name):
    kind = type(
        "Own", (base,), dict.fromkeys({name, "__getitems__"} if base is Subset else {name}, lambda *_: 1)
    )
    source = kind(
        *{TensorDataset: [torch.ones(1)], Subset: [[1], [0]], ConcatDataset: [[[1]]]}.get(base, [[1]])
    )
    for outer in (source, Subset(source, [0]), {"x": source}):
        with pytest.raises(
            TypeError, match=r"Own has a __\w+__ of its own; give it to the DataLoader as it is"
        ):
            tde.Dataset(outer)


@pytest.mark.parametrize("base", [torch.utils.data.Dataset, collections.abc.Sequence])
def test_no_error_advises_reading_random_samples_once(base):
    augmented = type("Augmented", (base,), {"__len__": lambda _: 2, "__getitem__": lambda *_: torch.rand(1)})
    with pytest.raises(TypeError, match="as it is") as caught:
        tde.Dataset(augmented())
    assert "list(" not in str(caught.value)


def test_a_list_that_holds_itself_many_times_is_refused_at_once():
    loop = []
    loop += [loop] * 1000
    for source in (loop, [{"x": loop}], {"x": [loop]}):
        with pytest.raises(ValueError, match="cycle"):
            tde.Dataset(source)


@pytest.mark.parametrize("row", [np.ones(10_000), [1.0] * 10_000], ids=["ndarray", "list"])
def test_null_rows_take_no_room(row):
    tracemalloc.start()
    data = tde.Dataset([row] + [None] * 2000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(peak, len(pickle.dumps(data))) < 1_000_000
    assert tde.stack(data[[1, 0]], nulls=0).sum(1).tolist() == [0, 10_000]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_workers_get_the_same_samples(start):
    samples = [{"a": [at], "b": np.ones(at, "f2"), "c": at / 2 or 0, "d": Derived(at)} for at in range(4)]
    source = StackDataset(samples, ConcatDataset([TensorDataset(torch.arange(2))] * 2))
    loader = DataLoader(tde.Dataset(source), 2, collate_fn=list, num_workers=1, multiprocessing_context=start)
    assert exactly(list(loader)) == exactly(list(DataLoader(source, 2, collate_fn=list)))
