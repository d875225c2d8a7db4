"""The user's code can run during a conversion, and change what has been read or is being written."""

import signal
import threading
import time

import dask
import dask.array
import isolated
import numpy as np
import pytest
import torch
from producers import read_only

import torch_dlpack_ext as tde

# So large that freed memory goes back to the kernel, and touching it is a crash.
LENGTH = 10_000_000


def computed_by(task, shape, dtype="f4"):
    return dask.array.from_delayed(dask.delayed(task, pure=False)(), shape, dtype)


CHANGES = {
    "rebound": lambda tensor: setattr(tensor, "data", torch.zeros(1)),
    "freed": lambda tensor: tensor.untyped_storage().resize_(0),
    "overwritten": lambda tensor: tensor.fill_(7),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("call", [tde.tensor, tde.stack, tde.as_tensors])
def test_a_tensor_is_copied_before_a_dask_task_changes_it(call, change):
    tensors = [torch.ones(LENGTH), torch.ones(LENGTH)]

    def task():
        for tensor in tensors:
            change(tensor)
        return np.ones(LENGTH, "f4")

    assert call([*tensors, computed_by(task, (LENGTH,))]).eq(1).all()


def test_a_subclass_may_refill_one_buffer_for_each_instance():
    buffer = np.zeros(4096, "u1")

    class Refilled(bytearray):
        def __dlpack__(self, **keywords):
            buffer[:] = self[0]
            return buffer.__dlpack__(**keywords)

    assert tde.stack([Refilled([value]) for value in (1, 2, 3)])[:, 0].tolist() == [1, 2, 3]


def test_a_new_class_may_run_code_when_it_is_examined():
    tensor = torch.ones(LENGTH)

    class Meddling(type):
        @property
        def __module__(cls):
            tensor.untyped_storage().resize_(0)
            return __name__

    class Row(np.ndarray, metaclass=Meddling):
        pass

    assert tde.stack([tensor, np.ones(LENGTH, "f4").view(Row)]).eq(1).all()


DESTINATIONS = {
    "a tensor whose storage shrinks": (torch.zeros, CHANGES["freed"]),
    "a tensor that is rebound": (torch.zeros, CHANGES["rebound"]),
    "an ndarray that is resized": (np.zeros, lambda array: array.resize(1, refcheck=False)),
}
WRITES = {"copy_into": tde.copy_into, "stack": lambda out, rows: tde.stack(rows, out=out)}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize(("make", "change"), DESTINATIONS.values(), ids=DESTINATIONS)
@pytest.mark.parametrize("turn", [1, 2])
def test_a_destination_is_checked_after_the_last_of_the_users_code(write, make, change, turn):
    destination, turns = make((1, LENGTH)), []

    class Rows(list):
        def __iter__(self):
            turns.append(None)
            if len(turns) == turn:
                change(destination)
            return super().__iter__()

    with pytest.raises(RuntimeError, match="changed while the source was being read"):
        write(destination, Rows([np.ones(LENGTH, "f4")]))


def interrupt_writes_to_a_big_endian_array():
    def interrupt_once_written_to(*_):
        if destination[0, 0] != 5:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, interrupt_once_written_to)
    for source in (np.ones((4000, 4000), "i8"), [[1] * 4000] * 4000):
        destination = np.full((4000, 4000), 5, ">i4")
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
            tde.copy_into(destination, source)
            time.sleep(10)
        assert ((destination == 1) | (destination == 5)).all()


@pytest.mark.slow
def test_ctrl_c_leaves_each_value_of_a_big_endian_destination_old_or_new():
    isolated.call(interrupt_writes_to_a_big_endian_array)


def fork_during_first_writes():
    """A child that is forked in the middle of another thread's copy makes one of its own."""
    source = read_only(np.ones(2**26, "f4"))
    for _ in range(3):
        tensor = tde.as_tensor(source)
        writers = [threading.Thread(target=tensor[at : at + 1].zero_) for at in range(2)]
        for writer in writers:
            writer.start()
        time.sleep(0.01)
        assert isolated.in_fork(lambda tensor=tensor: tensor[-1:].add_(1).item() == 2) == 0
        for writer in writers:
            writer.join()
        assert (tensor[:3].tolist(), tensor[-1].item(), source[0]) == ([0, 0, 1], 1, 1)


@pytest.mark.slow
@pytest.mark.unsanitized  # A fork can inherit a lock of the sanitizer's allocator from another thread.
def test_a_fork_during_a_first_write_leaves_both_processes_whole():
    isolated.call(fork_during_first_writes)


@pytest.mark.parametrize("dtypes", [("f4", "f4", "f8"), ("i8", "f4", "f8")])
@pytest.mark.parametrize("options", [{}, {"permute": (1, 0)}])
def test_a_wider_sample_does_not_have_the_earlier_ones_computed_again(dtypes, options):
    values, computed = np.arange(6).reshape(2, 3), []

    def sample(dtype):
        return computed_by(lambda: computed.append(dtype) or values.astype(dtype), (2, 3), dtype)

    batch = tde.stack([sample(dtype) for dtype in dtypes], **options)
    assert batch.tolist() == [(values.T if options else values).tolist()] * 3
    assert tuple(computed) == dtypes
