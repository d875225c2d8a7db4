"""Checks that any function gives for a Dataset's batch what it gives for the source's own samples."""

import copy
import dataclasses
import pickle
import warnings
from collections.abc import Mapping
from functools import partial

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils._pytree import tree_map
from torch.utils.data import default_collate

import torch_dlpack_ext as tde


def exactly(value):
    """A description that is equal only for the same classes, order of keys, dtypes and bits."""
    if isinstance(value, torch.Tensor):
        dense = value.to_dense()
        return type(value), value.layout, value.dtype, tuple(value.shape), repr(dense.tolist())
    if isinstance(value, np.ndarray):
        return type(value), value.dtype, value.shape, exactly(value.tolist())
    if isinstance(value, Mapping):
        others = {name: each for name, each in getattr(value, "__dict__", {}).items() if name != "data"}
        return type(value), [(key, exactly(each)) for key, each in value.items()], repr(others)
    if isinstance(value, list | tuple):
        return type(value), [exactly(each) for each in value]
    if dataclasses.is_dataclass(value):
        return type(value), exactly(vars(value))
    return type(value), repr(value)


def outcome(function, batch):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return exactly(function(batch))
        except (TypeError, ValueError, OverflowError, LookupError, RuntimeError, AttributeError) as error:
            return type(error)


def changed_then_collated(batch):
    for sample in batch:
        sample["x"] = [sample["x"]]
    return tde.Collator(nulls=0)(batch)


# These know nothing of a Dataset. The samples are mappings with the key "x".
STRANGERS = [
    list,
    default_collate,
    tde.collate,
    lambda batch: [sample["x"] + sample["x"] for sample in batch],
    lambda batch: [{0: "no", 1: "yes"}.get(sample["x"]) for sample in batch],
    lambda batch: [(1 - sample["x"]) * -10000 for sample in batch],
    lambda batch: pad_sequence([torch.as_tensor(sample["x"]) for sample in batch]),
    lambda batch: tde.Collator({"x": list}, nulls=0)(batch)["x"],
    lambda batch: tde.Collator({"x": lambda rows: rows}, nulls=0)(batch)["x"],
    lambda batch: tree_map(repr, batch),
    tde.as_tensors,
    lambda batch: tde.as_tensors([batch, batch]),
    changed_then_collated,
]


def collator(fields=None, **options):
    """A new one for each batch, so that none remembers another."""
    return lambda batch: tde.Collator(fields and {"x": fields}, **options)(batch)


VOCABULARY = tde.Vocabulary([*range(100), 0.1, "a", "bc"], unknown=-1)
BATCH_CALLS = [
    collator(),
    collator(nulls=0),
    collator(nulls=1, float_dtype=torch.float16),
    collator(nulls=1, float_dtype=torch.float64),
    collator(nulls=-1, categories={"x": VOCABULARY}),
    collator(tde.pad, nulls=-1, categories={"x": VOCABULARY}),
    collator(tde.stack, nulls=0),
    collator(partial(tde.stack, dtype=torch.float64), nulls=0),
    collator(partial(tde.stack, mean=0.1, std=0.3), nulls=0),
    collator(tde.pad, nulls=0),
    collator(partial(tde.pad, dim=(0, 1), dtype=torch.int32), nulls=0),
    collator(partial(tde.pad, scale=1 / 255, return_mask=True), nulls=0),
    collator(tde.pack, nulls=0),
    collator(lambda rows: tde.pad(rows, nulls=0), nulls=0),
    lambda batch: tde.Collator({("x", 0): tde.stack}, nulls=0)(batch),
]


def has_fields(value):
    if isinstance(value, list):
        return any(map(has_fields, value))
    return isinstance(value, Mapping | tuple) or dataclasses.is_dataclass(value)


def as_loaded(source, row):
    """What a DataLoader gets, which is `source[row]` except for single numbers in the numpy format."""
    is_numpy = getattr(getattr(source, "dataset", source), "format", {}).get("type") == "numpy"
    sample = source[row]
    for key, value in source.__getitems__([row % len(source)])[0].items() if is_numpy else ():
        sample[key] = value if isinstance(value, np.generic) else sample[key]
    return sample


def check_wrapping(source, rng, *, is_regular, strangers=STRANGERS):
    """`is_regular` says that no batch of the source has other dtypes or axes than the rest."""
    data = tde.Dataset(source)
    data = pickle.loads(pickle.dumps(data)) if rng.random() < 0.3 else data
    everything = rng.sample(range(len(source)), len(source))
    rows = rng.choices(range(-len(source), len(source)), k=rng.choice([1, 2, 5, 40]))
    assert exactly(data[rows[0]]) == exactly(source[rows[0]])

    def check(function, rows):
        expected = outcome(function, [copy.copy(as_loaded(source, row)) for row in rows])
        found = outcome(function, data.__getitems__(rows))
        # Input that is wrong in two ways may be refused for either. And the fields of a container are the
        # columns of a table, which can be one matrix, and can have nulls with no fill.
        is_table = function in BATCH_CALLS and any(has_fields(source[row]["x"]) for row in rows)
        assert found == expected or (isinstance(expected, type) and (is_table or isinstance(found, type))), (
            [*strangers, *BATCH_CALLS].index(function),
            [source[row] for row in rows[:8]],
            found,
            expected,
        )

    for function in strangers:
        check(function, rows)
    for function in BATCH_CALLS:
        check(function, rows if is_regular else everything)
        looked_at = data.__getitems__(rows)
        repr(looked_at), looked_at[0]
        assert outcome(function, looked_at) == outcome(function, data.__getitems__(rows))
