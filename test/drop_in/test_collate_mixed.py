"""Batches whose samples are not all alike give what default_collate gives."""

import array

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, default_collate
from torch.utils.data._utils import collate as torch_collate

import torch_dlpack_ext as tde

MIXED = {
    "an array of doubles": [np.ones(2, "f4"), array.array("d", [0.1, 0.2])],
    "a bytearray": [np.ones(2, "u1"), bytearray(2)],
    "a list": [np.ones(2), [0.1, 0.2]],
    "a list of tensors": [np.ones(2), [torch.ones(1), torch.ones(1)]],
    "a dict's values": [[1, 2], {"a": 3, "b": 4}.values()],
    "some channels of channels_last": [np.ones((2, 3, 4, 6)).transpose(0, 3, 1, 2)[:, ::2]] * 2,
}


@pytest.mark.parametrize("batch", MIXED.values(), ids=MIXED)
def test_result_is_torchs(batch):
    torch.testing.assert_close(tde.collate(batch), default_collate(batch), rtol=0, atol=0, check_stride=True)


def test_an_ndarray_may_follow_a_tensor():
    batch = [torch.zeros(2), np.ones(2, "f4")]
    with pytest.raises(TypeError):
        default_collate(batch)
    assert tde.collate(batch).tolist() == [[0, 0], [1, 1]]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_in_a_worker_the_first_sample_sets_the_dtype():
    samples = [(np.ones(2, "f4"), torch.ones(2).int()), (np.ones(2), torch.ones(2).long())]
    ours, theirs = (
        list(
            DataLoader(
                samples, 2, num_workers=1, collate_fn=collate, multiprocessing_context="fork", timeout=60
            )
        )
        for collate in (tde.collate, default_collate)
    )
    torch.testing.assert_close(ours, theirs)


def test_a_replaced_map_of_functions_is_used(monkeypatch):
    tde.collate([1])
    monkeypatch.setattr(
        torch_collate, "default_collate_fn_map", {int: lambda batch, collate_fn_map: sum(batch)}
    )
    assert tde.collate([1, 2]) == 3
