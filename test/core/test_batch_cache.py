"""Large batches reuse freed memory, within a limit."""

import isolated
import numpy as np
import pytest
import torch

import torch_dlpack_ext as tde

MB = 1 << 20


@pytest.fixture(autouse=True)
def empty_cache():
    limit = tde.set_cache_limit(0)
    tde.set_cache_limit(limit)
    yield
    tde.set_cache_limit(limit)


def batch(megabytes, value=1):
    return tde.stack(np.broadcast_to(np.uint8(value), (megabytes, MB)))


def resident():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("RssAnon")) * 1024


def test_a_block_is_reused_only_once_its_last_view_is_gone():
    first = batch(8)
    address, view = first.data_ptr(), first.numpy()[3]
    del first
    second = batch(8, 2)
    assert second.data_ptr() != address
    assert (view == 1).all()
    del view
    assert tde.tensor(np.ones(8 * MB, "u1")).data_ptr() != address
    assert batch(7).data_ptr() == address


@pytest.mark.parametrize(
    ("view_of", "move"),
    [
        (torch.Tensor.numpy, torch.Tensor.share_memory_),
        (np.from_dlpack, lambda tensor: tensor.resize_(9, MB)),
    ],
    ids=["shared", "resized"],
)
def test_a_view_keeps_the_block_that_its_storage_has_left(view_of, move):
    first = batch(4)
    address, view = first.data_ptr(), view_of(first)
    move(first)
    del first
    second = batch(4, 2)
    assert (view == 1).all() and (second == 2).all()
    del view
    assert batch(4).data_ptr() == address


def test_a_batch_is_an_ordinary_tensor():
    result = batch(2)
    assert result.untyped_storage().nbytes() == 2 * MB
    assert result.resize_(3, MB)[:2].all()
    assert batch(2).share_memory_().all()


@pytest.mark.unsanitized
def test_the_cache_is_bounded_and_shrinks():
    tde.set_cache_limit(100 * MB)
    before = resident()
    batches = [batch(40) for _ in range(5)]
    del batches
    assert 70 * MB < resident() - before < 100 * MB
    assert tde.set_cache_limit(50 * MB) == 100 * MB
    assert 30 * MB < resident() - before < 50 * MB
    for _ in range(40):
        batch(1)
    assert resident() - before < 20 * MB


def test_a_forked_child_makes_batches_of_its_own():
    kept, _ = batch(4, 1), batch(4).sum()
    assert isolated.in_fork(lambda: (batch(4, 2).numpy() == 2).all() and (kept.numpy() == 1).all()) == 0
    assert torch.equal(batch(4, 1), kept)


def test_a_negative_limit_is_refused():
    with pytest.raises(ValueError, match="-1"):
        tde.set_cache_limit(-1)
