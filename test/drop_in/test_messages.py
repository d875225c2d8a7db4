"""The phrases of torch's errors and warnings that callers match on."""

import re
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from torch.utils.data import default_collate

import torch_dlpack_ext as tde

PHRASES = {
    "a string": (lambda m: m.tensor("a"), "invalid data type 'str'"),
    "a later string": (lambda m: m.tensor([1, "a"]), "invalid data type 'str'"),
    "a first string": (lambda m: m.tensor(["a"]), "too many dimensions 'str'"),
    "bytes": (lambda m: m.as_tensor(b"a"), "invalid data type 'bytes'"),
    "a number for a row": (lambda m: m.tensor([[1], 2]), "not a sequence"),
    "a short row": (lambda m: m.tensor([[1, 2], [3]]), "expected sequence of length 2 at dim 1"),
    "None": (lambda m: m.tensor([None]), "Could not infer dtype of NoneType"),
    "sharing a list": (lambda m: m.asarray([1], copy=False), "can't alias arbitrary sequence into a tensor"),
    "sharing a NumPy scalar": (lambda m: m.asarray(np.int8(1), copy=False), "can't alias NumPy scalars"),
}
BATCH_PHRASES = {
    "unequal arrays": ([np.ones(1), np.ones(2)], "stack expects each tensor to be equal size"),
    "unequal tensors": (
        [torch.ones(1, requires_grad=True), torch.ones(2)],
        "stack expects each tensor to be equal size",
    ),
    "unequal lists": ([[1], [1, 2]], "should be of equal size"),
    "None": ([None], "default_collate: batch must contain tensors, numpy arrays"),
}
SHARED = {
    "tensor": lambda: torch.ones(1),
    "ndarray": lambda: np.ones(1, "f4"),
    "capsule": lambda: torch.ones(1).__dlpack__(),
}
CHANGES = {
    "dtype": ({"dtype": torch.float64}, "can't alias tensor with dtype 'Float' into dtype 'Double'"),
    "device": ({"device": "meta"}, "can't alias tensor from device 'cpu' to 'meta'"),
    "both": ({"dtype": torch.float64, "device": "meta"}, "can't alias tensor from device 'cpu' to 'meta'"),
}


def assert_both_say(phrase, theirs, ours):
    with pytest.raises(Exception, match=re.escape(phrase)) as expected:
        theirs()
    with pytest.raises(expected.type, match=re.escape(phrase)):
        ours()


@pytest.mark.parametrize(("call", "phrase"), PHRASES.values(), ids=PHRASES)
def test_constructor_keeps_torchs_phrase(call, phrase):
    assert_both_say(phrase, lambda: call(torch), lambda: call(tde))


@pytest.mark.parametrize("make", SHARED.values(), ids=SHARED)
@pytest.mark.parametrize(("change", "phrase"), CHANGES.values(), ids=CHANGES)
def test_refusal_to_share_keeps_torchs_phrase(make, change, phrase):
    assert_both_say(
        phrase,
        lambda: torch.asarray(make(), copy=False, **change),
        lambda: tde.asarray(make(), copy=False, **change),
    )


@pytest.mark.parametrize(("batch", "phrase"), BATCH_PHRASES.values(), ids=BATCH_PHRASES)
def test_collate_keeps_torchs_phrase(batch, phrase):
    assert_both_say(phrase, lambda: default_collate(batch), lambda: tde.collate(batch))


@pytest.mark.parametrize("sample", [{"x": 1}, (1, 2), np.ones(2), torch.ones(2), 1.5], ids=type)
def test_collate_says_which_sample_is_none(sample):
    with pytest.raises(TypeError, match=r"(?=.*sample 1).*None"):
        tde.collate([sample, None])


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def test_collate_refuses_a_table_for_a_batch(make):
    with pytest.raises(TypeError, match="sequence of samples"):
        tde.collate(make({"a": [1, 2, 3], "b": [4, 5, 6]}))


@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_list_warns_when_it_drops_gradients(warn_always, shape):
    data = [torch.ones(shape, requires_grad=True)] * 2
    with pytest.warns(UserWarning, match="^Converting a tensor with requires_grad=True to a scalar"):
        tde.as_tensor(data)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        tde.as_tensor([tensor.detach() for tensor in data])
        with torch.no_grad():
            tde.as_tensor(data)
