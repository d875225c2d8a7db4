"""The same random samples, in every container and order and split into any batches, give the same batches."""

import dataclasses
import random
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from batch_checks import described

import torch_dlpack_ext as tde

FILL, PADDING = -1, -7
WORDS = ["ash", "birch", "a name that no string view holds inline"]


@dataclasses.dataclass
class Field:
    type: pa.DataType
    draw: Callable
    expect: Callable
    function: Callable | None = None
    categories: list | None = None


def filled(values, dtype):
    return torch.tensor([FILL if value is None else value for value in values], dtype=dtype)


def padded(rows, dtype):
    width = max(len(row or ()) for row in rows)
    batch = torch.full((len(rows), width), PADDING, dtype=dtype)
    for into, row in zip(batch, rows, strict=True):
        into[: len(row or ())] = filled(row or (), dtype)
    return batch


def positions(words):
    return words and [None if word is None else WORDS.index(word) for word in words]


def inner(rows, key):
    return [row and row[key] for row in rows]


def some(draw):
    return lambda rng, maybe: [maybe(draw(rng, maybe)) for _ in range(rng.randrange(4))]


def number(rng, maybe):
    return rng.randrange(2**40)


def word(rng, maybe):
    return rng.choice(WORDS)


PAD = partial(tde.pad, value=PADDING)
FIELDS = {
    "label": Field(pa.int64(), number, partial(filled, dtype=torch.int64)),
    "score": Field(pa.float64(), lambda rng, _: rng.randrange(99) / 4, partial(filled, dtype=torch.float32)),
    "name": Field(pa.string(), word, list),
    "kind": Field(pa.string(), word, lambda rows: filled(positions(rows), torch.int64), categories=WORDS),
    "point": Field(
        pa.list_(pa.int64(), 2),
        lambda rng, maybe: [maybe(rng.randrange(9)), maybe(rng.randrange(9))],
        lambda rows: torch.stack([filled(row or [None] * 2, torch.int64) for row in rows]),
    ),
    "ids": Field(pa.list_(pa.int64()), some(number), partial(padded, dtype=torch.int64), PAD),
    "words": Field(pa.list_(pa.string()), some(word), list),
    "tags": Field(
        pa.list_(pa.string()),
        some(word),
        lambda rows: padded([*map(positions, rows)], torch.int64),
        PAD,
        WORDS,
    ),
    "meta": Field(
        pa.struct({"size": pa.int64(), "by": pa.string()}),
        lambda rng, maybe: {"size": maybe(rng.randrange(9)), "by": maybe(rng.choice(WORDS))},
        lambda rows: {"size": filled(inner(rows, "size"), torch.int64), "by": inner(rows, "by")},
    ),
}


def in_numpy(value):
    if isinstance(value, list) and value and all(type(item) is int for item in value):
        return np.array(value)
    if isinstance(value, list) and value:
        return np.array(value, object)
    return np.array(value)[()] if isinstance(value, (int, float)) else value


def in_chunks(table):
    return pa.concat_tables([table.slice(0, 1), table.slice(1)])


def as_objects(table):
    return pd.DataFrame({name: pd.Series(rows, dtype=object) for name, rows in table.to_pydict().items()})


# These have a schema, which says the type of a column that has no values.
TYPED = {
    "arrow": lambda table: table,
    "arrow chunks": in_chunks,
    "struct array": lambda table: table.to_struct_array(),
    "polars": pl.from_arrow,
    "pandas on arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
}
UNTYPED = {
    "samples": lambda table: table.to_pylist(),
    "numpy samples": lambda table: [{key: in_numpy(row[key]) for key in row} for row in table.to_pylist()],
    "pandas objects": as_objects,
}


def make_collator(names):
    return tde.Collator(
        {name: FIELDS[name].function for name in names if FIELDS[name].function},
        categories={name: FIELDS[name].categories for name in names if FIELDS[name].categories},
        nulls=FILL,
        float_dtype=torch.float32,
    )


@pytest.mark.parametrize("container", TYPED | UNTYPED)
@pytest.mark.parametrize("seed", range(12))
def test_a_batch_depends_on_nothing_but_its_samples(container, seed):
    rng = random.Random(seed)
    names = rng.sample(sorted(FIELDS), rng.randint(3, len(FIELDS)))
    schema = pa.schema({name: FIELDS[name].type for name in names})

    def draw(count, rate):
        def maybe(value):
            return None if rng.random() < rate else value

        return [{name: maybe(FIELDS[name].draw(rng, maybe)) for name in names} for _ in range(count)]

    def hold(samples):
        return (TYPED | UNTYPED)[container](pa.Table.from_pylist(samples, schema))

    collator = make_collator(names)
    if container in UNTYPED:
        collator(hold(draw(12, 0)))
    samples = draw(24, rng.choice([0.1, 0.5, 0.8]))
    for _ in range(3):
        rng.shuffle(samples)
        cuts = sorted({0, len(samples), *rng.sample(range(len(samples)), 10)})
        for batch in map(samples.__getitem__, map(slice, cuts, cuts[1:])):
            expected = {name: FIELDS[name].expect([sample[name] for sample in batch]) for name in names}
            if container in TYPED:
                collator = make_collator(names)
            assert described(collator(hold(batch))) == described(expected), batch


ITEMS = [None, 3, 0.5, "text", b"raw", np.zeros(2, "f4"), np.ones(2, "u1"), [1, 2], (1, 2), {"a": 1}, []]


@pytest.mark.parametrize("nulls", [None, FILL])
@pytest.mark.parametrize("seed", range(4))
def test_the_order_of_any_samples_has_no_say(seed, nulls):
    """Most of these samples disagree, and must then be refused in every order."""

    def outline(samples):
        try:
            return described(tde.Collator(nulls=nulls)(samples), values=False)
        except (TypeError, ValueError, OverflowError):
            return "refused"

    rng = random.Random(seed)
    outlines = []
    for _ in range(1500):
        width = rng.choice([None, 1, 2, 3])
        choices = [[None, *rng.sample(ITEMS, rng.choice([1, 1, 2]))] for _ in range(width or 1)]
        samples = [[*map(rng.choice, choices)] if width else rng.choice(choices[0]) for _ in range(3)]
        outlines.append(outline(samples))
        assert outline(samples[::-1]) == outline(samples[1:] + samples[:1]) == outlines[-1], samples
    assert 100 < outlines.count("refused") < 1400
