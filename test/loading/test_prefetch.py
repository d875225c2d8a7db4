"""`prefetch` on the host. test/devices has its transfers, and test/frameworks other libraries' loaders."""

import contextvars
import copy
import gc
import itertools
import pickle
import random
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import isolated
import loaders
import pytest
import torch
from loaders import QUIET, eventually
from torch.utils import data
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

import torch_dlpack_ext as tde
from torch_dlpack_ext._loading import read_ahead

threaded = partial(tde.prefetch, thread=True)
WORKER = {"num_workers": 1, "multiprocessing_context": "fork"}


def threads():
    return [thread for thread in threading.enumerate() if thread.name == "prefetch"]


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    assert eventually(lambda: threads() == [] or (gc.collect() and False))


class Counter:
    """It counts to `length`, and can be resumed. Its state is a list that it goes on changing."""

    def __init__(self, length=100):
        self.length, self.position, self.threads = length, [0], set()

    def __iter__(self):
        while self.position[0] < self.length:
            self.threads.add(threading.get_ident())
            self.position[0] += 1
            yield self.position[0] - 1
        self.position[0] = 0

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = list(state["position"])


def test_it_has_the_loaders_batches_length_and_attributes_on_every_pass():
    loader = DataLoader(range(5), 2)
    ahead = tde.prefetch(loader)
    assert [[batch.tolist() for batch in ahead] for _ in range(2)] == [[[0, 1], [2, 3], [4]]] * 2
    assert (len(ahead), ahead.sampler, ahead.batch_size) == (3, loader.sampler, 2)
    assert not hasattr(ahead, "state_dict")
    assert list(tde.prefetch([])) == []


def test_a_loader_with_no_length_gives_it_none():
    with pytest.raises(TypeError, match="len"):
        len(tde.prefetch(iter([1])))


@pytest.mark.parametrize("depth", [1, 3])
def test_one_thread_keeps_depth_batches_ready_and_no_more(depth):
    counter = Counter()
    batches = iter(threaded(counter, depth=depth))
    for taken in (1, 2):
        next(batches)
        assert eventually(lambda: counter.position == [taken + depth])  # noqa: B023
        assert not eventually(lambda: counter.position != [taken + depth], 0.05)  # noqa: B023
    assert counter.threads == {threading.get_ident(), threads()[0].ident}


class Noisy(data.Dataset):
    def __len__(self):
        return 16

    def __getitem__(self, index):
        return index + torch.rand(())


class Stream(data.IterableDataset):
    """It goes on where it stopped."""

    def __init__(self):
        self.rows = iter(range(40))

    def __iter__(self):
        return self.rows


class Reversed(DataLoader):
    def __iter__(self):
        return (batch.flip(0) + torch.rand(()) for batch in super().__iter__())


class Lazy(data.SequentialSampler):
    def __iter__(self):
        return (random.randrange(16) for _ in range(16))


class Shifted(tde.Dataset):
    def __getitem__(self, index):
        return super().__getitem__(index) + random.random()


def fixed():
    return tde.Dataset(list(range(16)))


def ours(dataset=None, batch_size=2, collate_fn=None, **options):
    dataset = fixed() if dataset is None else dataset
    return DataLoader(dataset, batch_size, collate_fn=collate_fn or tde.Collator(), **options)


def seeded():
    return torch.Generator().manual_seed(0)


def drawing(**options):
    return ours(sampler=data.RandomSampler(range(16), generator=seeded(), **options))


def reusing():
    out = torch.zeros(1)
    return (tde.stack([number], out=out) for number in range(30))


READ_AHEAD = {
    "in order": ours,
    "shuffled": lambda: ours(shuffle=True),
    "own generator": lambda: ours(shuffle=True, generator=seeded()),
    "global generator": lambda: ours(shuffle=True, generator=torch.default_generator),
    "short last batch": lambda: ours(batch_size=3, shuffle=True, generator=seeded()),
    "dropped last batch": lambda: ours(batch_size=3, shuffle=True, generator=seeded(), drop_last=True),
    "more samples than rows": lambda: drawing(num_samples=40),
    "fewer samples than rows": lambda: drawing(num_samples=15),
    "weighted": lambda: ours(sampler=data.WeightedRandomSampler([1] * 16, 16)),
    "distributed": lambda: ours(sampler=data.DistributedSampler(range(16), 2, 1)),
    "some rows": lambda: ours(sampler=data.SubsetRandomSampler(range(16))),
    "subset": lambda: ours(data.random_split(fixed(), [14, 2])[0]),
    "workers": lambda: DataLoader(Noisy(), 2, shuffle=True, generator=seeded(), **WORKER),
}
ON_DEMAND = {
    "a dataset that draws": lambda: DataLoader(Noisy(), 2, shuffle=True),
    "persistent workers": lambda: DataLoader(Noisy(), 2, persistent_workers=True, **WORKER),
    "our code in persistent workers": lambda: ours(shuffle=True, persistent_workers=True, **WORKER),
    "with replacement": lambda: drawing(replacement=True, num_samples=40),
    "own sampler": lambda: ours(sampler=Lazy(range(16))),
    "own iteration": lambda: Reversed(fixed(), 2, collate_fn=tde.Collator()),
    "own indexing": lambda: ours(Shifted(list(range(16)))),
    "own collate_fn": lambda: ours(collate_fn=lambda rows: tde.stack(rows) + torch.rand(())),
    "writable source": lambda: ours(tde.Dataset(torch.arange(16))),
    "stream": lambda: DataLoader(Stream(), 2),
    "reused buffer": reusing,
}


def history(make, steps):
    """Two seeded epochs: each batch, and the draws and gradients of a step that rewinds the generator."""
    torch.manual_seed(0)
    random.seed(0)
    loader, weight, seen = make(), torch.ones(8, requires_grad=True), []

    def layer(inputs):
        time.sleep(0.001)  # A thread runs now.
        return torch.nn.functional.dropout(inputs * weight).square().sum()

    for _ in range(2):
        batches = iter(loader)
        seen.append(torch.rand(()).item())
        for batch in itertools.islice(batches, steps):
            checkpoint(layer, batch.float().sum(), use_reentrant=False).backward()
            seen.append((batch.tolist(), weight.grad.tolist(), random.random()))
    return seen


@QUIET
@pytest.mark.parametrize("name", READ_AHEAD | ON_DEMAND)
def test_a_whole_run_is_the_bare_loaders_wherever_it_breaks(name):
    make = (READ_AHEAD | ON_DEMAND)[name]
    for steps in (4, 5, 7, None):
        assert history(lambda: tde.prefetch(make(), "cpu"), steps) == history(make, steps)


def has_thread(loader):
    batches = iter(tde.prefetch(loader, depth=1))
    next(batches)
    return threads() != []


@QUIET
@pytest.mark.parametrize("name", READ_AHEAD | ON_DEMAND)
def test_the_thread_is_used_just_where_it_cannot_be_noticed(name):
    assert has_thread((READ_AHEAD | ON_DEMAND)[name]()) == (name in READ_AHEAD)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"fields": {"x": tde.stack}}, True),
        ({"fields": {"x": partial(tde.stack, dtype=torch.float32)}}, True),
        ({"fields": {"x": partial(tde.stack, out=torch.zeros(2))}}, False),
        ({"fields": {"x": lambda column: tde.stack(column)}}, False),
        ({"categories": {"x": tde.Vocabulary([1])}}, True),
        ({"categories": {"x": (1,)}}, True),
        ({"categories": {"x": [1]}}, False),
    ],
)
def test_a_collator_is_judged_by_its_arguments(options, expected):
    assert has_thread(ours(tde.Dataset([{"x": 1}] * 16), collate_fn=tde.Collator(**options))) == expected


def test_each_pass_decides_anew():
    loader = ours()
    ahead = tde.prefetch(loader)
    assert len(list(ahead)) == 8
    loader.collate_fn = lambda rows: threading.get_ident()
    assert set(ahead) == {threading.get_ident()}


def test_a_dataloader_stays_one_and_its_class_makes_others_that_prefetch():
    loader = Reversed(range(4), 2)
    ahead = tde.prefetch(loader, "meta")
    assert isinstance(ahead, Reversed) and vars(ahead) is vars(loader)
    rebuilt = type(ahead)(range(4), 1, sampler=[0, 2, 3])
    for each, length in [(ahead, 2), (rebuilt, 3), (tde.prefetch(ahead), 2), (copy.copy(ahead), 2)]:
        for loaded in (each, pickle.loads(pickle.dumps(each))):
            assert isinstance(loaded, Reversed) and [batch.is_meta for batch in loaded] == [True] * length
    assert vars(copy.copy(ahead)) is not vars(loader) and next(iter(loader)).is_cpu


def test_a_dataloader_is_finalized_once_and_after_its_last_use():
    closed = []

    class Closing(DataLoader):
        def __del__(self):
            closed.append(1)

    ahead = tde.prefetch(Closing(range(4)))
    assert (len(list(ahead)), closed) == (4, [])
    del ahead
    assert closed == [1]


def test_a_loader_on_demand_has_its_own_state():
    ahead = tde.prefetch(counter := Counter(), "cpu")
    assert list(itertools.islice(ahead, 2)) == [0, 1]
    assert ahead.state_dict() == counter.state_dict() == {"position": [2]}


def test_a_break_never_waits_and_the_next_loop_waits_until_ctrl_c(request):
    former = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, former))
    signal.siginterrupt(signal.SIGINT, False)  # The kernel resumes a wait, as under polars' handler.
    is_loading, may_end, starts = threading.Event(), threading.Event(), []

    class Slow:
        def __iter__(self):
            starts.append(may_end.is_set())
            yield 0
            is_loading.set()
            may_end.wait(20)
            yield 1

    ahead = threaded(Slow())
    for _ in ahead:
        is_loading.wait()
        break
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
            iter(ahead)
    may_end.set()
    assert (list(ahead), starts) == ([0, 1], [False, True])


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_error_comes_in_its_place_and_the_loop_can_go_on_as_the_loaders_can(error):
    def check(number):
        if number == 2:
            raise error("at two")
        return number

    batches = iter(threaded(map(check, range(5)), depth=4))
    assert [next(batches), next(batches)] == [0, 1]
    with pytest.raises(error, match="at two") as raised:
        next(batches)
    assert raised.traceback[-1].name == "check"
    assert list(batches) == [3, 4]
    assert list(batches) == []


def test_a_batch_may_be_none_or_an_exception():
    items = [None, ValueError("a batch")]
    assert list(threaded(items)) == items


@QUIET
def test_dropping_the_iterator_stops_the_thread_and_the_workers():
    ahead = tde.prefetch(DataLoader(range(50), **WORKER))
    children = set(torch.multiprocessing.active_children())
    for _ in ahead:
        [worker] = set(torch.multiprocessing.active_children()) - children
        break
    assert eventually(lambda: threads() == []) and not worker.is_alive()


def test_a_delivered_batch_is_not_kept():
    batches = iter(threaded(torch.ones(1) for _ in range(9)))
    batch = weakref.ref(next(batches))
    assert eventually(lambda: batch() is None)


@QUIET
@pytest.mark.parametrize("wraps_anew", [False, True])
def test_a_pass_that_is_left_does_not_disturb_persistent_workers(wraps_anew):
    plan = loaders.steps(6)
    loader = loaders.loader(plan, persistent_workers=True)
    ahead = threaded(loader)
    for _ in range(20):
        left = iter(ahead)
        next(left)
        batches = threaded(loader) if wraps_anew else ahead
        assert all(step.matches(batch) for step, batch in zip(plan, batches, strict=True))


@QUIET
def test_the_thread_has_ended_before_a_framework_can_shut_persistent_workers_down():
    ahead = threaded(DataLoader(range(50), persistent_workers=True, **WORKER))
    batches = iter(ahead)
    next(batches)
    ahead._iterator._shutdown_workers()
    assert read_ahead._running() == []
    ahead._iterator = None
    assert len(list(ahead)) == 50


def test_two_passes_over_a_list_are_independent():
    ahead = threaded(range(9))
    first = iter(ahead)
    assert next(first) == 0
    assert list(zip(first, ahead, strict=False)) == list(zip(range(1, 9), range(8), strict=True))


def test_a_new_loop_over_an_iterator_loses_nothing():
    ahead = threaded(number for number in range(9))
    assert [list(itertools.islice(ahead, 4)) for _ in range(3)] == [[0, 1, 2, 3], [4, 5, 6, 7], [8]]


def test_an_iterator_that_starts_again_gives_no_stale_batch():
    class Restarting:
        def __iter__(self):
            self.numbers = iter(range(9))
            return self

        def __next__(self):
            return next(self.numbers)

    ahead = threaded(Restarting())
    assert [list(itertools.islice(ahead, 2)) for _ in range(2)] == [[0, 1]] * 2


def test_the_state_is_that_of_the_last_batch_delivered():
    counter = Counter(6)
    ahead = threaded(counter)
    assert ahead.state_dict() == {"position": [0]}
    for number in ahead:
        assert eventually(lambda: counter.position == [number + 3])  # noqa: B023
        assert ahead.state_dict() == {"position": [number + 1]}
        if number == 2:
            break
    state = ahead.state_dict()
    for resumed in (ahead, threaded(Counter(6))):
        resumed.load_state_dict(state)
        assert resumed.state_dict() == state
        assert list(resumed) == [3, 4, 5]
        assert resumed.state_dict() == {"position": [0]}


def test_a_state_that_is_loaded_during_a_loop_leaves_no_stale_batch():
    batches = iter(ahead := threaded(Counter()))
    assert [next(batches) for _ in range(4)] == [0, 1, 2, 3]
    ahead.load_state_dict({"position": [1]})
    assert [next(batches) for _ in range(4)] == [1, 2, 3, 4]


def test_an_attribute_is_set_on_the_loader():
    counter = Counter()
    threaded(counter).length = 2
    assert counter.length == 2


def test_a_pass_goes_on_though_another_thread_keeps_starting_new_ones():
    ahead = threaded(range(300))
    with ThreadPoolExecutor(1) as pool:
        batches = pool.submit(list, iter(ahead))
        for _ in range(20):
            iter(ahead)
            eventually(batches.done, 0.001)
        assert batches.result(60) == list(range(300))


def test_threads_may_share_one_pass():
    batches = iter(threaded(range(500)))
    with ThreadPoolExecutor(2) as pool:
        assert sorted(itertools.chain(*pool.map(list, [batches] * 2, timeout=60))) == list(range(500))


def test_a_state_that_cannot_be_had_is_an_error_only_when_it_is_asked_for():
    counter = Counter()
    counter.state_dict = lambda: 1 / 0
    ahead = threaded(counter)
    assert next(iter(ahead)) == 0
    with pytest.raises(ZeroDivisionError):
        ahead.state_dict()


@pytest.mark.parametrize(
    "setting",
    [torch.no_grad, torch.inference_mode, lambda: torch.device("meta"), lambda: torch.autocast("cpu")],
)
def test_the_loader_runs_in_the_callers_settings(setting):
    variable, weight = contextvars.ContextVar("variable"), torch.ones(1, requires_grad=True)
    variable.set(1)

    def load():
        while True:
            yield (
                torch.is_autocast_enabled("cpu"),
                (weight * 2).requires_grad,
                torch.ones(1).is_inference(),
                torch.ones(1).device,
                variable.get(),
            )

    with setting():
        assert list(itertools.islice(threaded(load()), 3)) == [next(load())] * 3


def test_a_device_with_no_streams_gets_every_tensor():
    [batch] = threaded([{"x": [torch.ones(1)], "name": "a"}], "meta")
    assert batch["x"][0].is_meta and batch["name"] == "a"


def test_it_pickles_as_a_call_by_its_public_name():
    pickled = pickle.dumps(threaded([torch.ones(1)], "meta", depth=3))
    assert b"_loading" not in pickled
    assert (
        repr(pickle.loads(pickled)) == "prefetch([tensor([1.])], device(type='meta'), depth=3, thread=True)"
    )


def test_a_pickle_of_the_last_release_opens():
    class Released:
        def __reduce__(self):
            return partial(tde.prefetch, depth=3), ([torch.ones(1)], torch.device("meta"))

    assert [batch.is_meta for batch in pickle.loads(pickle.dumps(Released()))] == [True]


@QUIET
def test_a_forked_child_goes_on_with_a_thread_of_its_own():
    counter = Counter(9)
    batches = iter(threaded(counter))
    next(batches)
    assert eventually(lambda: counter.position == [3]) and not eventually(lambda: False, 0.05)
    assert isolated.in_fork(lambda: list(batches) == list(range(1, 9))) == 0


@pytest.mark.parametrize(
    ("arguments", "options", "error", "words"),
    [
        ((3,), {}, TypeError, "iterable of batches, but found int"),
        (([],), {"depth": 0}, ValueError, "1 or more, but found 0"),
        (([],), {"depth": 1.5}, TypeError, "an int, but found float"),
        (([],), {"thread": 2}, TypeError, "a bool, but found int"),
        (([], "nowhere"), {}, RuntimeError, "nowhere"),
    ],
)
def test_bad_arguments_are_named_at_once(arguments, options, error, words):
    with pytest.raises(error, match=words):
        tde.prefetch(*arguments, **options)


def leave_while_loading():
    def load(work):
        yield
        has_begun.release()
        work()
        print("finished", flush=True)
        yield

    def compute():
        rows, end = [torch.ones(1 << 18)] * 16, time.monotonic() + 1.5
        while time.monotonic() < end:
            tde.stack(rows)

    global kept
    read_ahead._PATIENCE, has_begun = 0.3, threading.Semaphore(0)
    kept = [iter(threaded(load(work))) for work in (compute, threading.Event().wait)]
    for batches in kept:
        next(batches)
        has_begun.acquire()


@pytest.mark.slow
def test_the_exit_waits_for_a_long_batch_and_not_for_a_blocked_one():
    assert isolated.call(leave_while_loading) == "finished\n"
