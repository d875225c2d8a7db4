"""`move` and `prefetch` on a device. Each `*_race` gives VALUES only if one wait is in place."""

import dataclasses
import threading

import pytest
import simulator
import torch
from samples import VALUES, table

import torch_dlpack_ext as tde
from torch_dlpack_ext._loading.delivery import _side_stream


@dataclasses.dataclass
class Batch:
    values: object


class Sub(torch.Tensor):
    pass


class Boxes:
    """It is no container, and moves itself."""

    def __init__(self, values):
        self.values = values

    def to(self, device, non_blocking=False):
        return Boxes(self.values.to(device, non_blocking=non_blocking))


def values():
    return torch.tensor(VALUES)


def other_than(backend, *streams):
    """The pool of streams goes round."""
    taken = [stream.stream_id for stream in streams]
    return next(each for each in iter(backend.new_stream, None) if each.stream_id not in taken)


def arrival_race(backend, make=values):
    side = _side_stream(backend.device())
    backend.hold(side)
    with other_than(backend, side):
        [batch] = tde.prefetch([Batch(make())], backend.type)
        assert not side.query(), "the host waited for the transfer"
        return batch.values.tolist()


def reuse_race(backend, wrap=Batch):
    side, result = _side_stream(backend.device()), torch.zeros(2, 3, device=backend.type)
    backend.drain()
    consumer = other_than(backend, side)
    batches = iter(tde.prefetch([wrap(values()) for _ in range(2)], backend.type, thread=True))
    next(batches)  # The consumer's stream changes between two batches.
    with consumer:
        batch = next(batches)
        backend.hold(consumer)
        result.copy_(batch.values)
        backend.drain(side)
        del batch
        with side:
            [torch.full((2, 3), -1.0, device=backend.type) for _ in range(4)]  # They would take the memory.
        backend.drain(side)
        return result.tolist()


def loaders_own_work_race(backend, names_device=True):
    loaders = other_than(backend, _side_stream(backend.device()))
    made, source = torch.zeros(2, 3, device=backend.type), values().to(backend.type)
    backend.drain()

    def load():
        yield None
        assert backend.module.current_stream().stream_id == loaders.stream_id
        backend.hold(loaders)
        yield made.copy_(source)

    batches = iter(tde.prefetch(load(), backend.type if names_device else None, thread=True))
    with loaders:
        next(batches)
    return next(batches).tolist()


def no_device_race(backend):
    return loaders_own_work_race(backend, names_device=False)


def move_race(backend):
    batch = Batch(values())
    with backend.never_waiting():
        moved = tde.move(batch, backend.type, non_blocking=True)
        batch.values.zero_()
    return moved.values.tolist()


@pytest.mark.parametrize("race", [arrival_race, reuse_race, loaders_own_work_race, no_device_race, move_race])
def test_a_batch_is_neither_read_early_nor_reused_early(backend, race):
    assert race(backend) == VALUES


@pytest.mark.simulated
@pytest.mark.parametrize(
    ("fault", "race"),
    [
        ("stream wait", arrival_race),
        ("pinned lifetime", arrival_race),
        ("device lifetime", reuse_race),
        ("stream wait", loaders_own_work_race),
        ("stream wait", no_device_race),
        ("pinned lifetime", move_race),
    ],
)
def test_each_race_is_lost_without_its_wait(backend, fault, race):
    with simulator.ignoring(fault):
        assert race(backend) != VALUES


@table("make", {"pinned": lambda: values().pin_memory(), "strided": lambda: values().T.contiguous().T})
def test_any_host_tensor_is_sent_aside(backend, make):
    assert arrival_race(backend, make) == VALUES


@table("wrap", {"plain": lambda t: t, "subclass": lambda t: t.as_subclass(Sub), "self-moving": Boxes})
def test_a_pinned_buffer_may_be_reused_while_the_transfer_lags(backend, wrap):
    buffer = torch.zeros(1).pin_memory()
    backend.hold(_side_stream(backend.device()))
    batches = list(tde.prefetch((wrap(buffer.fill_(number)) for number in range(3)), backend.type))
    assert [(each.values if wrap is Boxes else each).tolist() for each in batches] == [[0], [1], [2]]


@pytest.mark.simulated
def test_a_subclass_is_pinned_and_keeps_what_its_own_method_keeps(backend):
    class Framed(torch.Tensor):
        def to(self, *arguments, **options):
            moved = super().to(*arguments, **options)
            moved.canvas = self.canvas
            return moved

    boxes = values().as_subclass(Framed)
    boxes.canvas = (4, 5)
    with simulator.counting() as counts:
        [moved] = tde.prefetch([boxes], backend.type)
    assert (counts.pinned_uploads, counts.pageable_uploads, counts.host_waits) == (1, 0, 0)
    assert (type(moved), moved.canvas, moved.tolist()) == (Framed, (4, 5), VALUES)


def test_the_thread_stays_on_the_device_that_is_named(backend, two_devices):
    current = (torch.accelerator.current_device_index() for _ in range(4))
    assert list(tde.prefetch(current, backend.device(1), thread=True)) == [0, 1, 1, 1]


def test_an_object_that_moves_itself_is_safe_on_the_consumers_stream(backend):
    assert reuse_race(backend, Boxes) == VALUES


def test_every_kind_of_leaf_arrives(backend):
    leaves = [values().as_subclass(Sub), values().requires_grad_(), values().to(backend.type)]
    [[*moved, boxes, name]] = tde.prefetch([[*leaves, Boxes(values()), "name"]], backend.type)
    assert [(each.device, each.tolist()) for each in [*moved, boxes.values]] == [
        (backend.device(), VALUES)
    ] * 4
    assert (type(moved[0]), moved[1].requires_grad, name) == (Sub, True, "name")


def test_the_transfer_does_not_wait_for_the_consumers_work(backend):
    side = _side_stream(backend.device())
    with other_than(backend, side), backend.never_waiting():
        [batch] = tde.prefetch([values()], backend.type)
        backend.drain(side)
    assert batch.tolist() == VALUES


def test_two_threads_keep_each_its_own_stream(backend):
    def load():
        for _ in range(100):
            yield backend.module.current_stream().stream_id, [values()] * 8

    streams, passes = [backend.new_stream(), backend.new_stream()], []
    for stream in streams:
        with stream:
            passes.append(iter(tde.prefetch(load(), backend.type, thread=True)))
            next(passes[-1])
    seen = {(first[0], second[0]) for first, second in zip(*passes, strict=True)}
    assert seen == {tuple(stream.stream_id for stream in streams)}


def test_a_device_with_no_index_is_the_callers_current_one(backend, two_devices):
    with torch.accelerator.device_index(1):
        [batch] = tde.prefetch([values()], backend.type)
    [named] = tde.prefetch([values()], backend.device(1))
    assert [(each.device, each.tolist()) for each in (batch, named)] == [(backend.device(1), VALUES)] * 2
    assert torch.accelerator.current_device_index() == 0


def test_a_move_to_the_host_waits(backend):
    tensor, source = torch.zeros(2, 3, device=backend.type), values().to(backend.type)
    backend.hold(backend.module.current_stream())
    assert tde.move([tensor.copy_(source)], "cpu", non_blocking=True)[0].tolist() == VALUES


@pytest.mark.simulated
@pytest.mark.parametrize("pinned", [False, True])
def test_each_tensor_is_one_pinned_transfer(backend, pinned):
    batch = Batch([values().pin_memory() if pinned else values() for _ in range(2)])
    with simulator.counting() as counts:
        tde.move(batch, backend.type, non_blocking=True)
        list(tde.prefetch([batch], backend.type))
    assert (counts.pinned_uploads, counts.pageable_uploads, counts.host_waits) == (4, 0, 0)


def capture_while_loading(backend):
    is_capturing, has_sent = threading.Event(), threading.Event()

    def load():
        try:
            yield values()
            is_capturing.wait()
            yield values()
        finally:
            has_sent.set()

    batches = iter(tde.prefetch(load(), backend.type, thread=True))
    first = next(batches)
    with backend.graph(other_than(backend, _side_stream(backend.device()))):
        copy = first.clone()
        is_capturing.set()
        has_sent.wait(1)
    return [copy.tolist(), next(batches).tolist()]


def test_the_thread_does_not_end_the_consumers_capture(backend):
    assert capture_while_loading(backend) == [VALUES] * 2


@pytest.mark.simulated
def test_the_thread_would_end_it_in_the_default_mode(backend):
    with simulator.ignoring("capture mode"), pytest.raises(RuntimeError, match="during capture"):
        capture_while_loading(backend)
