"""A batch call on a Dataset gives what it gives for the rows that the source's own library takes."""

import random
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from batch_checks import described

import torch_dlpack_ext as tde

WORDS = ["", "a", "né", "twelve bytes", "sixteen bytes ok", "a string too long to lie inline"]
NUMBERS = [pa.int8(), pa.uint16(), pa.int32(), pa.int64(), pa.float32(), pa.float64(), pa.bool_()]
LEAVES = [*NUMBERS, pa.timestamp("ms"), pa.string(), pa.large_string()]


def outcome(call, data):
    try:
        return repr(described(call(data)))  # As text, in which NaN equals itself.
    except (TypeError, ValueError, OverflowError) as error:
        return type(error)


def random_type(rng, depth=0):
    shape = rng.choice(
        ["leaf", "leaf", "list", "large", "fixed", "struct", "dictionary"][: 1 if depth > 1 else 7]
    )
    if shape in ("leaf", "dictionary"):
        leaf = rng.choice(LEAVES)
        return pa.dictionary(pa.int16(), pa.string()) if shape == "dictionary" and depth == 0 else leaf
    if shape == "struct":
        return pa.struct({name: random_type(rng, depth + 1) for name in "pq"})
    inner = random_type(rng, depth + 1)
    return {"list": pa.list_, "large": pa.large_list, "fixed": partial(pa.list_, list_size=2)}[shape](inner)


def random_value(rng, kind, nulls):
    if rng.random() < nulls:
        return None
    if pa.types.is_struct(kind):
        return {field.name: random_value(rng, field.type, nulls) for field in kind}
    if pa.types.is_dictionary(kind) or "string" in str(kind).partition("<")[0]:
        return rng.choice(WORDS)
    if hasattr(kind, "value_type"):
        length = getattr(kind, "list_size", rng.randrange(4))
        return [random_value(rng, kind.value_type, nulls) for _ in range(length)]
    return rng.random() < 0.5 if kind == pa.bool_() else rng.randrange(100 if kind == pa.int8() else 140)


def random_column(rng, rows):
    """Each chunk is a slice of a longer array, and may be empty."""
    kind, nulls = random_type(rng), rng.choice([0, 0, 0.2])
    cuts = sorted(rng.choices(range(rows + 1), k=rng.choice([0, 0, 3, 40])))
    chunks = []
    for start, end in zip([0, *cuts], [*cuts, rows], strict=True):
        before = rng.randrange(10)
        values = [random_value(rng, kind, nulls) for _ in range(before + end - start + 1)]
        chunks.append(pa.array(values, kind)[before:-1])
    return pa.chunked_array(chunks, kind)


def random_view(rng, data):
    """A view that is reached through up to three kinds of index, and its rows."""
    rows = np.arange(len(data))
    for _ in range(rng.randint(1, 3)):
        listed = rng.choices(range(-len(rows), len(rows)), k=rng.choice([1, 2, 7, 300]))
        mask = np.array([at == 0 or rng.random() < 0.5 for at in range(len(rows))])
        step = rng.choice([1, 2, -1, -3])
        index = rng.choice(
            [listed, np.array(listed, "i2"), mask, slice(rng.randrange(len(rows)), None, step)]
        )
        data, rows = (
            data[torch.tensor(index) if rng.random() < 0.3 and type(index) is list else index],
            rows[index],
        )
    return data, rows


def taken_by_pyarrow(column, rows):
    """Its take() misreads a slice of nested fixed-size lists, so it is given the values afresh."""
    return pa.array(column.to_pylist(), column.type).take(rows)


def categorical(function):
    fields = function and {(): function}
    return partial(tde.as_tensors, fields=fields, nulls=-1, categories={(): [*WORDS, *range(130)]})


CALLS = [
    tde.as_tensors,
    partial(tde.as_tensors, nulls=1, float_dtype=torch.half),
    partial(tde.stack, nulls=0),
    partial(tde.stack, nulls=3, mean=2, std=4),
    partial(tde.stack, nulls=0, dtype=torch.int8),
    tde.pad,
    partial(tde.pad, nulls=1, return_mask=True, dtype=torch.int64),
    partial(tde.pad, nulls=1, dim=(0, 1), side="left", value=1, return_mask=True),
    partial(tde.pad, nulls=0, length=1, truncate="left", dtype=torch.int8),
    partial(tde.pack, nulls=0),
    categorical(None),
    categorical(partial(tde.pad, value=-2)),
    categorical(tde.pack),
]


@pytest.mark.parametrize("seed", range(150))
def test_arrow_columns_agree_with_take(seed):
    rng = random.Random(seed)
    column = random_column(rng, rng.choice([1, 9, 70]))
    view, rows = random_view(rng, tde.Dataset(column))
    for call in CALLS:
        expected, found = outcome(call, taken_by_pyarrow(column, rows)), outcome(call, view)
        # Input that is wrong in two ways may be refused for either.
        assert found == expected or (isinstance(found, type) and isinstance(expected, type)), (
            call,
            column.type,
        )


def in_polars(table):
    """Older versions cannot import a slice of fixed-size lists with nulls, so it cuts its own slices."""
    whole = pl.from_arrow(pa.Table.from_pylist(table.to_pylist(), table.schema))
    return pl.concat([whole[:3], whole[3:20], whole[20:]], rechunk=False)


TABLES = {
    "pyarrow": (
        lambda table: table,
        lambda table, rows: pa.table(
            [taken_by_pyarrow(each, rows) for each in table.columns], table.schema.names
        ),
    ),
    "polars": (in_polars, lambda frame, rows: frame[rows]),
    "pandas": (lambda table: table.to_pandas(), lambda frame, rows: frame.take(rows)),
    "pandas on Arrow": (
        lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
        lambda frame, rows: frame.take(rows),
    ),
}


@pytest.mark.parametrize("library", TABLES)
@pytest.mark.parametrize("seed", range(25))
def test_tables_agree_with_take(library, seed):
    rng = random.Random(seed)
    make, take = TABLES[library]
    columns = {f"c{at}": random_column(rng, 50) for at in range(8)}
    # In pandas' own columns a nested type has no schema, so that its rows alone do not show it.
    flat = {key: each for key, each in columns.items() if library != "pandas" or not each.type.num_fields}
    table = make(pa.table({**flat, "ids": [[at] * (at % 3 + 1) for at in range(50)]}))
    view, rows = random_view(rng, tde.Dataset(table))
    for key in [*flat, "ids"]:
        taken = take(table, rows)[key]
        for call in (partial(tde.as_tensors, nulls=0), partial(tde.pad, nulls=0)):
            expected, found = outcome(call, taken), outcome(call, view[key])
            assert found == expected or (isinstance(found, type) and isinstance(expected, type)), key


@pytest.mark.parametrize("library", TABLES)
@pytest.mark.parametrize("seed", range(10))
def test_a_table_of_numbers_is_one_matrix(library, seed):
    rng = random.Random(seed)
    make, take = TABLES[library]
    kinds, nulls = rng.choices(NUMBERS[:-1], k=4), rng.choice([0, 0.2])
    columns = [[random_value(rng, kind, nulls * (library != "pandas")) for _ in range(900)] for kind in kinds]
    cut = [
        pa.chunked_array([each[: 100 * at], each[100 * at :]], kinds[at]) for at, each in enumerate(columns)
    ]
    table = make(pa.table(cut, names=list("abcd")))
    rows = np.array(rng.choices(range(900), k=1500))
    terms = {"mean": [1, 2, 3, 4], "std": [2, 4, 8, 1], "dtype": torch.float32}
    for options in ({}, {"nulls": 7}, {"nulls": 7, **terms}, {"nulls": 0, "dtype": torch.int8}):
        call = partial(tde.stack, **options)
        assert outcome(call, tde.Dataset(table)[rows]) == outcome(call, take(table, rows))


def random_array(rng):
    shape = [40, *rng.choice([(), (1,), (3,), (33,), (700,), (2, 5), (20, 30, 3)])]
    array = (
        np.random.default_rng(0)
        .integers(0, 130, shape)
        .astype(rng.choice(["u1", "<i2", ">i4", "f4", "c8", "?"]))
    )
    for axis in range(array.ndim):
        array = array[(slice(None),) * axis + (slice(None, None, rng.choice([1, 1, 1, 2, -1])),)]
    return np.asfortranarray(array) if rng.random() < 0.2 else array


@pytest.mark.parametrize("seed", range(80))
def test_arrays_agree_with_fancy_indexing(seed):
    rng = random.Random(seed)
    array = random_array(rng)
    source = tde.tensor(array) if seed % 2 else array
    view, rows = random_view(rng, tde.Dataset(source))
    reverse = tuple(reversed(range(array.ndim - 1)))
    calls = [
        *CALLS[:10],
        partial(tde.stack, permute=reverse, scale=0.5, mean=np.arange(array.shape[-1]) if reverse else 1),
        partial(tde.stack, mean=torch.ones((), requires_grad=True)),
        partial(tde.pad, dim=-1, multiple_of=8, side="left", value=1, return_mask=True, permute=reverse),
        partial(tde.as_tensors, categories={(): range(130)}),
    ]
    for call in calls:
        assert outcome(call, view) == outcome(call, array[rows]), call


@pytest.mark.parametrize("shape", [(200_000,), (30_000, 24), (600, 3000), (5, 900, 700)])
def test_batches_large_enough_for_several_threads(shape):
    array = np.random.default_rng(0).integers(0, 200, shape, "i2")
    rows = np.random.default_rng(1).integers(len(array), size=len(array))
    for dtype in (torch.int16, torch.float32, torch.uint8):
        assert torch.equal(
            tde.stack(tde.Dataset(array)[rows], dtype=dtype), torch.from_numpy(array[rows]).to(dtype)
        )


def test_ragged_batches_large_enough_for_several_threads():
    rng = np.random.default_rng(0)
    offsets = np.append(0, rng.integers(0, 90, 9000).cumsum())
    whole = pa.LargeListArray.from_arrays(offsets, np.arange(offsets[-1]))
    column, rows = pa.chunked_array([whole[:10], whole[10:]]), rng.permutation(9000)
    view = tde.Dataset(column)[rows]
    assert torch.equal(tde.pad(view), tde.pad(column.take(rows)))
    assert all(map(torch.equal, tde.pack(view), tde.pack(column.take(rows))))


ENCODINGS = {
    "runs": pa.RunEndEncodedArray.from_arrays([2, 3, 5], [7, None, 9]),
    "list views": pa.array([[1], None, [2, 3], [], [4]], pa.list_view(pa.int8())),
    "string views": pa.array([*WORDS[2:], None], pa.string_view()),
    "decimals": pa.array([1, 2, None, 4, 5]).cast(pa.decimal128(22, 2)),
    "only nulls": pa.nulls(5),
    "tensors": pa.ExtensionArray.from_storage(
        pa.fixed_shape_tensor(pa.int8(), (2, 3), permutation=[1, 0]),
        pa.FixedSizeListArray.from_arrays(pa.array(range(30), pa.int8()), 6),
    ),
}


@pytest.mark.parametrize("name", ENCODINGS)
@pytest.mark.parametrize("rows", [[4, 0, 7, 1, 7], [6], []])
def test_the_rarer_encodings(name, rows):
    """pyarrow has no take() for some of them, so the rows are sliced one by one."""
    column = pa.chunked_array([ENCODINGS[name]] * 2)
    taken = pa.chunked_array([chunk for row in rows for chunk in column[row : row + 1].chunks], column.type)
    for call in (CALLS[1], CALLS[6], CALLS[9]):
        assert outcome(call, tde.Dataset(column)[rows]) == outcome(call, taken)


def test_only_the_picked_rows_are_checked():
    data = tde.Dataset(pa.table({"n": [1, 300, None], "l": [[1], [2, 300], [None]]}))
    narrow = {"n": partial(tde.stack, dtype=torch.int8), "l": partial(tde.pad, dtype=torch.int8)}
    assert tde.as_tensors(data[[0]], narrow)["l"].tolist() == [[1]]
    with pytest.raises(OverflowError, match=r"arrays\[1\].*300"):
        narrow["n"](data["n"][[0, 1]])
    with pytest.raises(OverflowError, match=r"rows\[1\]\[1\].*300"):
        narrow["l"](data["l"][[0, 1]])
    with pytest.raises(ValueError, match=r"null at data\['n'\]\[1\]"):
        tde.as_tensors(data[[0, 2]])
    with pytest.raises(OverflowError, match=r"arrays\[2\]\[1\].*300"):
        narrow["n"](tde.Dataset(np.array([[1, 2], [3, 300]]))[[0, 0, 1]])


def test_out_may_be_the_source_itself():
    ring = torch.arange(6.0).view(3, 2)
    assert tde.stack(tde.Dataset(ring)[[2, 0, 1]], out=ring) is ring
    assert ring.tolist() == [[4, 5], [0, 1], [2, 3]]


def test_a_batch_is_never_the_sources_memory():
    ring = np.zeros((4, 2))
    batch, sample = tde.as_tensors(tde.Dataset(ring)[:2]), tde.Dataset(ring)[0]
    ring += 1
    assert not batch.any()
    assert not sample.any()


def test_operators_and_a_default_device_take_a_dataset():
    view = tde.Dataset(np.arange(4))[[3, 1]]
    assert torch.ops.torch_dlpack_ext.stack(view).tolist() == [3, 1]
    with torch.device("meta"):
        assert tde.stack(view).is_meta
        assert tde.Dataset({"x": [[1.5], None]})[0]["x"].tolist() == [1.5]
        assert tde.Dataset([(np.ones(1),), (np.ones(2),), None])[1][0].tolist() == [1, 1]
