"""No digit is lost, no null is taken for a value, and a key's type does not depend on the batch."""

import dataclasses
import datetime as dt
import functools
import itertools
import pickle
import random
from decimal import Decimal
from functools import partial

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from batch_checks import described, masked, table
from torch import tensor
from torch.utils.data import TensorDataset, default_collate

import torch_dlpack_ext as tde


def same(found, expected):
    assert described(found) == described(expected)


def objects(values):
    return np.fromiter(values, object, len(values))


# Each makes what a Collator is given of a list of values, as the column "x".
BATCHES = {
    "samples": lambda values: [{"x": value} for value in values],
    "a mapping of lists": lambda values: {"x": values},
    "a mapping of objects": lambda values: {"x": objects(values)},
    "pandas objects": lambda values: pd.DataFrame({"x": objects(values)}),
}
# Each makes a source of them.
SOURCES = BATCHES | {
    "Arrow": lambda values: pa.table({"x": values}),
    "polars": lambda values: pl.DataFrame({"x": pa.array(values)}),
    "pandas": lambda values: pa.table({"x": values}).to_pandas(),
}


def every_way(source):
    """The source itself, and a Dataset of it that has been through a pickle."""
    return [
        source,
        pickle.loads(pickle.dumps(tde.Dataset(source))).__getitems__(range(len(tde.Dataset(source)))),
    ]


@table(SOURCES, "hold")
def test_floats_have_the_digits_that_default_collate_keeps(hold):
    rng = random.Random(0)
    values = [
        1767000001.5,
        1e39,
        1e-50,
        *(rng.uniform(-1, 1) * 10 ** rng.randint(-99, 99) for _ in range(50)),
    ]
    for batch in every_way(hold(values)):
        same(tde.Collator()(batch)["x"], default_collate(values))
        same(tde.Collator(float_dtype=torch.float32)(batch)["x"], default_collate(values).float())


def test_a_list_of_floats_has_the_default_dtype():
    for batch in every_way([{"x": [0.1, 1]}]):
        same(tde.Collator()(batch)["x"], tensor([[0.1, 1]]))


@table(BATCHES, "hold")
@pytest.mark.parametrize("seed", range(10))
def test_a_key_has_the_type_of_all_its_values_so_far(hold, seed):
    rng, collate, seen = random.Random(seed), tde.Collator(nulls=-100), []
    for _ in range(6):
        values = rng.choices([None, None, 1, 2**40 + 1, 0.1], k=rng.randint(1, 2))
        seen += values
        dtype = torch.float64 if 0.1 in seen else torch.int64
        same(
            collate(hold(values))["x"],
            tensor([-100 if each is None else each for each in values], dtype=dtype),
        )


@pytest.mark.parametrize("function", [None, tde.stack, tde.pad])
def test_rows_of_ints_after_rows_of_floats_are_floats(function):
    collate = tde.Collator(function and {(): function})
    collate([[0.5]])
    for row in ([1], np.array([1]), tensor([1])):
        same(collate([row]), tensor([[1.0]]))


def test_integers_after_a_half_type_keep_their_digits():
    collate = tde.Collator()
    collate([tensor(1).half()])
    same(collate([tensor(70_001)]), tensor([70_001]))


def test_empty_arrays_in_an_earlier_batch_have_no_say():
    collate = tde.Collator({(): tde.pad})
    collate([tensor([])])
    same(collate([tensor([2**24 + 1])]), tensor([[2**24 + 1]]))


@pytest.mark.parametrize("fill", [-100, True, 0.5])
@pytest.mark.parametrize("nulls", [[None], objects([None]), pa.nulls(1), pl.Series([None])], ids=type)
def test_with_no_values_a_fill_gives_its_own_type(nulls, fill):
    for call in (tde.stack, tde.as_tensors):
        same(call(nulls, nulls=fill), tensor([fill]))
    same(tde.Collator(nulls=fill)({"x": nulls})["x"], default_collate([fill]))


def test_a_column_of_the_null_type_with_no_fill_stays_none():
    for batch in every_way(pa.table({"x": [None, None]})):
        assert tde.Collator()(batch) == {"x": [None, None]}


@table(
    {
        "ints among floats": ([1, 0.5], tensor([1.0]).double()),
        "a null": ([None, np.int8(1)], tensor([7], dtype=torch.int8)),
        "rows": ([np.array([1]), np.array([0.5], "f2")], tensor([[1.0]]).half()),
        "dicts": ([{"n": None, "t": None}, {"n": 0.5, "t": "a"}], {"n": tensor([7.0]).double(), "t": [None]}),
    },
    ("values", "expected"),
)
@pytest.mark.parametrize(
    "hold", [objects, lambda values: pd.Series(objects(values))], ids=["NumPy", "pandas"]
)
def test_a_column_of_objects_has_one_type_in_every_batch(hold, values, expected):
    data = tde.Dataset(hold(values))
    for each in (data, pickle.loads(pickle.dumps(data))):
        same(tde.Collator(nulls=7)(each[[0]]), expected)


def test_later_writes_to_an_array_of_objects_show():
    ring = objects([None, 0.5])
    data = tde.Dataset(ring)
    ring[0] = 3
    same(tde.stack(data[[0]]), tensor([3.0]).double())


@pytest.mark.parametrize("hold", [list, objects, lambda values: pd.Series(objects(values))])
@pytest.mark.parametrize(
    "values", [*itertools.permutations(["a", 1, None]), ([1], b"a"), (b"a", [1])], ids=repr
)
def test_numbers_and_text_in_one_column_are_an_error_in_every_order(hold, values):
    samples = [{"x": value} for value in values]
    for call in (
        lambda: tde.as_tensors({"x": hold(list(values))}, nulls=0),
        lambda: tde.as_tensors(tde.Dataset({"x": hold(list(values))}), nulls=0),
        lambda: tde.Collator(nulls=0)(samples),
    ):
        with pytest.raises(TypeError, match=r"\['x'\]\[\d\], as in the other rows"):
            call()


NOON = dt.datetime(2024, 2, 29, 12)
CATEGORIES = {
    "dates": [dt.date(2020, 1, 1), dt.date(1969, 1, 1), dt.date(2021, 1, 1)],
    "times": [NOON, NOON + dt.timedelta(microseconds=1), NOON + dt.timedelta(1)],
    "zoned times": [NOON.replace(hour=hour, tzinfo=dt.timezone.utc) for hour in range(3)],
    "durations": [dt.timedelta(seconds=at) for at in range(3)],
    "decimals": [Decimal("0.1"), Decimal("0.10000000000000000001"), Decimal("2.5")],
    "large ids": [Decimal(2**60 + at) for at in range(3)],
}


@table(SOURCES, "hold")
@table(CATEGORIES, "values")
def test_a_category_is_found_by_its_value_in_any_table(hold, values):
    listed = [values[2], values[0]]
    for vocabulary in (listed, pa.array(listed), pa.array(listed).to_pandas()):
        categories = {"x": tde.Vocabulary(vocabulary, unknown=-1)}
        for batch in every_way(hold([*values, None])):
            same(tde.Collator(categories=categories, nulls=-2)(batch)["x"], tensor([1, -1, 0, -2]))
    for batch in every_way(hold([values[:1], values[1:]])):
        found = tde.Collator({"x": partial(tde.pad, value=9)}, categories=categories)(batch)
        same(found["x"], tensor([[1, 9], [-1, 0]]))


@pytest.mark.parametrize("units", itertools.product(["D", "s", "ns"], repeat=2), ids="-".join)
def test_a_time_is_one_category_in_every_unit(units):
    days = np.array(["2020-01-01", "2021-01-01"], "M8[D]")
    column, listed = (days.astype(f"M8[{unit}]") for unit in units)
    for data in (column, list(column), tde.Dataset(column)):
        same(tde.as_tensors(data, categories={(): tde.Vocabulary(listed[::-1], unknown=-1)}), tensor([1, 0]))


@pytest.mark.parametrize("hold", [torch.tensor, np.array, jnp.array, pa.scalar])
def test_a_category_is_found_in_an_array_of_a_sample(hold):
    for listed in ([30, 10], [hold(30), hold(10)]):
        collate = partial(tde.Collator, categories={(): tde.Vocabulary(listed, unknown=-1)})
        same(collate()([hold(10), hold(30), hold(5)]), tensor([1, 0, -1]))
    if hold is not pa.scalar:
        same(collate()([hold([10, 30])]), tensor([[1, 0]]))
        same(collate({(): tde.pad})([hold([10, 5]), hold([30])]), tensor([[1, -1], [0, 0]]))


def test_the_ids_of_a_tensor_dataset_are_categories():
    source = TensorDataset(tensor([10, 30]))
    for batch in (list(source), tde.Dataset(source)):
        same(tde.Collator(categories={0: tde.Vocabulary([30, 10], unknown=-1)})(batch), (tensor([1, 0]),))


@pytest.mark.parametrize("hold", [list, torch.tensor, np.array])
def test_ragged_rows_are_never_unknown_categories(hold):
    collate = tde.Collator(categories={(): tde.Vocabulary([1], unknown=-1)}, nulls=-2)
    with pytest.raises(ValueError, match="pad or pack"):
        collate([hold([1]), hold([1, 1])])
    same(collate([pd.NA, hold([1, 2])]), tensor([[-2, -2], [0, -1]]))


IDS = [Decimal(2**60 + 1), Decimal(-(2**63)), Decimal("7.0")]
DECIMAL_COLUMNS = {
    "list": list,
    "objects": objects,
    "pandas": pd.Series,
    "Arrow": pa.array,
    "Arrow, 256 bits": lambda values: pa.array(values, pa.decimal256(60, 5)),
    "chunks": lambda values: pa.chunked_array([pa.array(values)[:1], pa.array(values)[1:]]),
    "dictionary": lambda values: pa.array(values).dictionary_encode(),
    "polars": lambda values: pl.Series(pa.array(values)),
}


@table(DECIMAL_COLUMNS, "hold")
def test_a_decimal_reaches_an_integer_exactly_or_not_at_all(hold):
    stack = partial(tde.stack, dtype=torch.int64, nulls=0)
    for wrap in (lambda column: column, tde.Dataset):
        assert stack(wrap(hold([*IDS, None]))).tolist() == [*IDS, 0]
        assert stack(wrap(hold([Decimal(2**64 - 1)])), dtype=torch.uint64).tolist() == [2**64 - 1]
        for wrong in (Decimal("1.5"), Decimal(2**63), Decimal(2**70)):
            with pytest.raises(OverflowError):
                stack(wrap(hold([Decimal(1), wrong])))
    assert stack(tde.Dataset(hold([Decimal("0.5"), IDS[0]]))[[1]]).tolist() == IDS[:1]
    assert stack([hold(IDS)]).tolist() == [IDS]


@pytest.mark.parametrize("hold", [pa.table, pl.DataFrame, lambda columns: pa.table(columns).to_pandas()])
def test_decimals_in_lists_and_matrices_are_exact(hold):
    source = hold({"id": pa.array(IDS), "n": pa.array([1, 2, 3]), "rows": pa.array([IDS, [], IDS[:1]])})
    fields = {"rows": partial(tde.pack, dtype=torch.int64)}
    for wrap in (lambda each: each, tde.Dataset):
        assert tde.as_tensors(wrap(source), fields)["rows"].values.tolist() == IDS + IDS[:1]
        matrix = hold({"id": pa.array(IDS), "n": pa.array([1, 2, 3])})
        assert tde.stack(wrap(matrix), dtype=torch.int64)[:, 0].tolist() == IDS


HIDDEN = masked([1.0, -9999], [0, 1])


@table(
    {
        "the whole": (HIDDEN[None], [[1, 0]]),
        "a sample": ([HIDDEN], [[1, 0]]),
        "its items": ([list(HIDDEN)], [[1, 0]]),
        "a Dataset": (tde.Dataset(HIDDEN[None]), [[1, 0]]),
        "a wrapped list": (tde.Dataset([HIDDEN]), [[1, 0]]),
    },
    ("rows", "filled"),
)
@pytest.mark.parametrize(
    "call", [tde.stack, tde.pad, tde.as_tensors, lambda rows, **options: tde.Collator(**options)(rows)]
)
def test_what_is_masked_is_a_null(call, rows, filled):
    with pytest.raises(ValueError, match="null"):
        call(rows)
    assert call(rows, nulls=0).tolist() == filled


def test_a_masked_item_has_no_say_in_the_dtype():
    same(tde.stack(list(masked([1, 2], [1, 0])), nulls=0), tensor([0, 2]))


def times(unit):
    return pa.array([NOON], pa.timestamp(unit))


@pytest.mark.parametrize("hold", [pa.table, pl.DataFrame, lambda columns: pa.table(columns).to_pandas()])
@pytest.mark.parametrize("wrap", [lambda each: each, tde.Dataset], ids=["bare", "Dataset"])
def test_times_of_two_units_never_meet(hold, wrap):
    with pytest.raises(ValueError, match=r"one unit.*'ms' and 'us'"):
        tde.stack(wrap(hold({"a": times("ms"), "b": times("us")})))
    assert tde.stack(wrap(hold({"a": times("ms"), "b": times("ms")}))).shape == (1, 2)
    for fields in (None, {"t": tde.stack}):
        collate = tde.Collator(fields)
        collate(wrap(hold({"t": times("ms")})))
        for later in (wrap(hold({"t": times("us")})), [{"t": np.datetime64(NOON, "us")}]):
            with pytest.raises(ValueError, match=r"\['t'\].*one unit"):
                collate(later)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "Float64", object, "Sparse[float64]"])
def test_whatever_pandas_calls_missing_is_filled(dtype):
    column = pd.Series([1, np.nan, 3]).astype(dtype)
    frame, expected = pd.DataFrame({"x": column, "n": [4, 5, 6]}), column.astype(float).fillna(20)
    for wrap in (lambda each: each, tde.Dataset, lambda each: pickle.loads(pickle.dumps(tde.Dataset(each)))):
        assert tde.stack(wrap(column), nulls=20, dtype=torch.int8).tolist() == expected.tolist()
        assert tde.as_tensors(wrap(frame), nulls={"x": 20})["x"].tolist() == expected.tolist()
        assert tde.stack(wrap(frame), nulls=20, mean=1)[:, 0].tolist() == (expected - 1).tolist()
    assert tde.pad([column, column[:1]], nulls=20).tolist() == [[1, 20, 3], [1, 0, 0]]
    rows = [row for _, row in frame.iterrows()]
    assert tde.Collator(nulls={"x": 20})(rows)["x"].tolist() == expected.tolist()


@pytest.mark.parametrize("hold", [list, np.array, pa.array, pl.Series])
def test_outside_pandas_nan_is_a_value(hold):
    for column in (hold([np.nan]), tde.Dataset(hold([np.nan]))):
        assert tde.stack(column, nulls=0).isnan().all()


@pytest.mark.parametrize("hold", [pa.table, pl.DataFrame, pd.DataFrame])
@pytest.mark.parametrize("wrap", [lambda each: each, tde.Dataset], ids=["bare", "Dataset"])
def test_each_column_of_a_matrix_may_have_its_own_fill(hold, wrap):
    source = wrap(hold({"age": [None, 30.0], "price": [1.0, None]}))
    fills = {"price": 2, "age": 20}
    assert tde.stack(source, nulls=fills, mean=(20, 1)).tolist() == [[0, 0], [10, 1]]
    assert tde.as_tensors(source, {(): partial(tde.stack, nulls=fills)}).tolist() == [[20, 1], [30, 2]]
    with pytest.raises(KeyError, match="'agee'"):
        tde.stack(source, nulls={"agee": 20})


def test_a_mapping_of_fills_needs_a_table_and_fills_only_what_it_names():
    with pytest.raises(TypeError, match="list has no columns"):
        tde.stack([None], nulls={"a": 0})
    with pytest.raises(ValueError, match=r"null at arrays\[0\]\[1\]"):
        tde.stack(pa.table({"a": [None, 1], "b": [None, 1]}), nulls={"a": 0})


@dataclasses.dataclass
class Tokens:
    ids: torch.Tensor

    def __post_init__(self):
        self.mask, self.text = self.ids > 0, str(self.ids.tolist())

    @functools.cached_property
    def total(self):
        return int(self.ids.sum())


def test_what_a_dataclass_sets_for_itself_is_collated():
    samples = [Tokens(tensor([1, 0])), Tokens(tensor([0, 2]))]
    assert samples[0].total == 1
    for batch in map(tde.Collator(), every_way(samples)):
        assert (batch.mask.tolist(), batch.text, batch.total) == ([[1, 0], [0, 1]], ["[1, 0]", "[0, 2]"], 3)


@pytest.mark.parametrize("shape", [(3,), (40, 1), (70, 70), (3, 2000)])
def test_a_copy_of_bools_has_only_zeros_and_ones(shape):
    loose = np.random.default_rng(0).choice(np.uint8([0, 1, 2, 255]), shape).view(bool)
    rows = np.arange(len(loose))[::-1]
    for found, source in [
        (tde.tensor(loose), loose),
        (tde.tensor(loose[..., ::2]), loose[..., ::2]),
        (tde.stack([loose.T] * 2)[1], loose.T),
        (tde.pad([loose])[0], loose),
        (tde.stack(tde.Dataset(loose)[rows]), loose[rows]),
    ]:
        assert found.view(torch.uint8).tolist() == (source.view("u1") != 0).astype(int).tolist()


@pytest.mark.parametrize("wrap", [lambda each: each, tde.Dataset], ids=["bare", "Dataset"])
def test_views_of_two_sizes_are_not_advised_to_be_padded(wrap):
    views = [torch.ones(3, 4, 4), torch.ones(3, 2, 2)]
    with pytest.raises(ValueError, match="hold them in a tuple") as caught:
        tde.Collator()(wrap([{"views": views}] * 2))
    assert "pad" not in str(caught.value)
    batch = tde.Collator()(wrap([{"views": tuple(views)}] * 2))["views"]
    assert [each.shape for each in batch] == [(2, 3, 4, 4), (2, 3, 2, 2)]
