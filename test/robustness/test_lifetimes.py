"""Leaks, threads, forks, exits, re-entry, interrupts and limits."""

import array
import collections
import contextlib
import functools
import gc
import mmap
import resource
import signal
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import isolated
import numpy as np
import pyarrow as pa
import pytest
import torch
from producers import HasArray, HasInterface, Legacy, Only

import torch_dlpack_ext as tde


class Declines(Only):
    def __dlpack__(self, **keywords):
        raise BufferError("declined")


def read_only(source):
    view = source.view()
    view.flags.writeable = False
    return view


WRAPPERS = {
    "ndarray": np.asarray,
    "read-only": read_only,
    "dlpack": Only,
    "legacy": Legacy,
    "buffer": memoryview,
    "interface": HasInterface,
    "__array__": HasArray,
    "arrow": lambda a: pa.chunked_array([pa.array(a)]),
}


def memory_in_use():
    """The address space and the resident memory, in bytes."""
    return [int(pages) * mmap.PAGESIZE for pages in Path("/proc/self/statm").read_text().split()[:2]]


def workload():
    """Calls that work, calls that fail, and the objects whose reference counts they could disturb."""
    values, target, tensor, number = np.arange(4), np.zeros(4, "i1"), torch.ones(4), float("1.5")
    sources = [wrap(values) for wrap in WRAPPERS.values()]
    sources += [values[::-1], values.astype(">i4"), array.array("d", values), tensor, [number, 2, 3, 4]]
    sample, key = {"x": values, "y": number, "name": "a"}, "x"
    good = [functools.partial(f, source) for source in sources for f in (tde.as_tensor, tde.asarray)]
    good += [
        functools.partial(tde.tensor, sources, dtype=torch.float32),
        functools.partial(tde.from_numpy, values),
        functools.partial(tde.from_dlpack, Only(values)),
        functools.partial(torch.ops.torch_dlpack_ext.tensor, values),
        functools.partial(tde.collate, [sample, sample]),
        functools.partial(tde.copy_into, target, values),
        functools.partial(tde.describe, values),
        lambda: tde.as_tensor(sources[1]).zero_(),
        lambda: tde.export(tensor, dtype=torch.int8).__dlpack__(max_version=(1, 0)),
    ]
    bad = [
        functools.partial(tde.tensor, [values, sources[2], [number]]),
        functools.partial(tde.tensor, [number, key]),
        functools.partial(tde.from_dlpack, Declines(values)),
        functools.partial(tde.as_tensor, pa.array([1, None])),
        functools.partial(tde.asarray, values[::-1], copy=False),
        functools.partial(tde.copy_into, target, values + 1000),
        functools.partial(tde.collate, [sample, {key: values}]),
    ]
    return good, bad, [values, target, tensor, number, sample, Only, torch.float32, torch.int8, *sources]


def exercise(good, bad, rounds):
    failures = 0
    for _ in range(rounds):
        for call in good:
            call()
        for call in bad:
            try:
                call()
            except (ValueError, TypeError, BufferError, OverflowError, KeyError):
                failures += 1
    assert failures == rounds * len(bad)


def test_conversions_leave_reference_counts_alone():
    good, bad, watched = workload()

    def counts_after(rounds):
        exercise(good, bad, rounds)
        while gc.collect():  # Garbage from earlier tests holds dtypes too, and may take several passes.
            pass
        return [sys.getrefcount(each) for each in watched]

    assert counts_after(2) == counts_after(100)


def convert_a_million_times():
    good, bad, watched = workload()

    def state_after(rounds):
        exercise(good, bad, rounds)
        gc.collect()
        return memory_in_use()[1], sys.getallocatedblocks(), [sys.getrefcount(each) for each in watched]

    before, after = state_after(500), state_after(1_000_000 // len(good + bad) + 1)
    # One call of the workload that leaked 32 bytes, or one object, would exceed these.
    assert after[0] - before[0] < 700_000, (before, after)
    assert after[1] - before[1] < 2_000, (before, after)
    assert after[2] == before[2], (before, after)


@pytest.mark.slow
@pytest.mark.unsanitized
def test_a_million_conversions_grow_nothing():
    isolated.call(convert_a_million_times)


def test_eight_threads_at_once():
    good, bad, _ = workload()
    shared = np.arange(300 * 301).reshape(300, 301)
    start = threading.Barrier(8)

    def work(number):
        start.wait()
        for _ in range(20):
            exercise(good, bad, 2)
            fresh = type("Fresh", (Only,), {})(np.full(2, number))
            assert tde.tensor([fresh, (number, number)]).tolist() == [[number] * 2] * 2
            assert np.array_equal(tde.tensor(shared.T[::-1]).numpy(), shared.T[::-1])
        return number

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(work, range(8))) == list(range(8))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("kind", [kind for kind in WRAPPERS if kind not in {"read-only", "arrow"}])
@pytest.mark.parametrize("where", ["another thread", "an unwinding frame"])
def test_source_lives_until_the_tensor_is_freed(kind, where):
    memory = np.arange(4)
    alive, held = weakref.ref(memory), [tde.asarray(WRAPPERS[kind](memory))[1:]]
    del memory
    assert alive() is not None and held[0].tolist() == [1, 2, 3]
    if where == "another thread":
        thread = threading.Thread(target=held.clear)
        thread.start()
        thread.join()
    else:
        with pytest.raises(ZeroDivisionError):
            print(held.pop(), 1 / 0)
    assert alive() is None


def exit_with_tensors_alive():
    def tensors():
        return [tde.asarray(wrap(np.arange(4))) for wrap in WRAPPERS.values()]

    def convert_for_ever():
        source = np.ones((300, 300)).T
        while True:
            results = [tde.tensor(source), tde.asarray(Only(source)), tde.asarray(memoryview(source))]
            kept.append(results)

    cycle = [tensors()]
    cycle.append(cycle)
    sys.kept = tensors(), cycle, tde.export(tensors()[2]), tde.export(tensors()[2]).__dlpack__()
    # Only C++ holds this one, in a thread-local that outlives the interpreter.
    torch._C._stash_obj_in_tls("kept", tensors())
    leaf = torch.ones(4, requires_grad=True)
    sys.graph = [leaf * tensor for tensor in tensors()]
    # Freeing a tensor in a daemon thread during exit can abort torch itself, so this thread frees none.
    kept = collections.deque()
    threading.Thread(target=convert_for_ever, daemon=True).start()
    while not kept:
        time.sleep(0.001)
    tde.install()
    print("leaving")


@pytest.mark.slow
def test_interpreter_exits_cleanly_with_tensors_alive():
    assert isolated.call(exit_with_tensors_alive) == "leaving\n"


def fork_while_threads_convert():
    good, bad, _ = workload()
    source = np.arange(400 * 401).reshape(400, 401).T
    inherited = tde.as_tensor(read_only(np.arange(4)))
    stop = threading.Event()

    def convert():
        exercise(good, bad, 1)
        tde.as_tensor(read_only(source))[0, 0] = 1
        return np.array_equal(tde.tensor(source).numpy(), source) and source[0, 0] == 0

    def keep_converting():
        while not stop.is_set():
            assert convert()

    assert convert()
    with ThreadPoolExecutor(2) as pool:
        workers = [pool.submit(keep_converting) for _ in range(2)]
        try:
            for _ in range(10):
                assert (
                    isolated.in_fork(lambda: convert() and inherited.add_(1).tolist() == [1, 2, 3, 4], 20)
                    == 0
                )
        finally:
            stop.set()
    assert [worker.result() for worker in workers] == [None, None]
    assert inherited.tolist() == [0, 1, 2, 3]


@pytest.mark.slow
@pytest.mark.unsanitized  # A fork can inherit a lock of the sanitizer's allocator from another thread.
def test_fork_during_use():
    isolated.call(fork_while_threads_convert)


def inner_conversion():
    rows = [type("Fresh", (Only,), {})(np.array([1.0, 2.0])), [3, 4]]
    return tde.collate([{"x": tde.tensor(rows)}])["x"][0, 0]


class CallsBackInDLPack(Only):
    def __dlpack__(self, **keywords):
        return tde.export(inner_conversion()).__dlpack__(**keywords)


class CallsBackInArray:
    def __array__(self, dtype=None, copy=None):
        return inner_conversion().numpy()


class CallsBackInSequence:
    def __len__(self):
        return len(inner_conversion())

    def __getitem__(self, index):
        return inner_conversion().tolist()[index]


class CallsBackWhenFreed(HasArray):
    def __del__(self):
        inner_conversion()


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: CallsBackInDLPack(np.ones(2)), id="__dlpack__"),
        pytest.param(CallsBackInArray, id="__array__"),
        pytest.param(CallsBackInSequence, id="sequence"),
        pytest.param(lambda: CallsBackWhenFreed(np.array([1.0, 2.0])), id="__del__"),
    ],
)
def test_producer_may_call_back_into_us(make):
    assert tde.as_tensor(make()).tolist() == [1, 2]
    assert tde.tensor([np.zeros(2), make(), [5, 6], make()]).tolist() == [[0, 0], [1, 2], [5, 6], [1, 2]]


def convert_for_ever(limit):
    class Endless:
        def __array__(self, dtype=None, copy=None):
            return tde.tensor([self])

    sys.setrecursionlimit(limit)
    with pytest.raises(RecursionError):
        tde.tensor(Endless())


@pytest.mark.slow
@pytest.mark.parametrize("limit", [1000, 1_000_000])
def test_producer_that_converts_itself_for_ever_is_a_recursion_error(limit):
    isolated.call(convert_for_ever, limit)


def test_thousands_of_classes_are_told_apart_and_collected():
    bases, classes = [Only, HasArray, Legacy, HasInterface, list], []
    for number in range(5000):
        fresh = type("Fresh", (bases[number % 5],), {})
        assert tde.tensor(fresh(np.array([number, 1]))).tolist() == [number, 1]
        classes.append(weakref.ref(fresh))
        if number % 7 == 0:
            gc.collect(0)  # Frees addresses for the next classes to take.
    del fresh
    gc.collect()
    assert sum(each() is not None for each in classes) < 1100


def test_class_changed_after_use_is_looked_at_again():
    class Base:
        def __array__(self, dtype=None, copy=None):
            return np.array([1])

    class Derived(Base):
        pass

    assert tde.tensor(Derived()).tolist() == [1]
    Base.__dlpack__ = lambda self, **keywords: np.array([2]).__dlpack__(**keywords)
    Base.__dlpack_device__ = lambda self: (1, 0)
    assert tde.tensor(Derived()).tolist() == [2]
    del Base.__dlpack__
    assert tde.tensor(Derived()).tolist() == [1]


def interrupt_long_conversions():
    def interrupt_on_third_tick(*_):
        # Signals that wait for a call to end arrive as one, so three prove that it looked for them.
        ticks.append(None)
        if len(ticks) == 3:
            raise KeyboardInterrupt

    row = np.ones(4, "u1")
    floats, ints, rows = [[0.5] * 20_000] * 20_000, [[1] * 20_000] * 20_000, [[row] * 5_000] * 5_000
    stretched = np.broadcast_to(np.ones(2**14), (2**16, 2**14))
    calls = {
        "floats": lambda: tde.tensor(floats, dtype=torch.float16),
        "inferred ints": lambda: tde.tensor(ints),
        "arrays": lambda: tde.tensor(rows),
        "range": lambda: tde.tensor(range(2**29), dtype=torch.float16),
        "one large copy": lambda: tde.tensor(stretched, dtype=torch.bool),
        "copy_into": lambda: tde.copy_into(np.empty((20_000, 20_000), "i1"), ints),
    }
    signal.signal(signal.SIGALRM, interrupt_on_third_tick)
    references = sys.getrefcount(row)
    for name, call in calls.items():
        print(name, flush=True)
        ticks = []
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
            try:
                call()
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
    assert sys.getrefcount(row) == references
    assert tde.tensor([row]).tolist() == [[1] * 4]


@pytest.mark.slow
def test_long_conversions_answer_ctrl_c():
    isolated.call(interrupt_long_conversions)


def nested(levels, copies=1, leaf=1):
    for _ in range(levels):
        leaf = [leaf] * copies
    return leaf


def cyclic(copies):
    outer = []
    outer += [outer] * copies
    return outer


class Enormous:
    def __len__(self):
        return 2**62

    def __getitem__(self, index):
        return 1


def test_128_levels_are_accepted():
    assert tde.tensor(nested(128)).dim() == 128
    assert tde.tensor(nested(126, leaf=np.ones((2, 2)))).dim() == 128


TOO_BIG = (MemoryError, RuntimeError, ValueError, OverflowError)
PAST_A_LIMIT = {
    "129 levels": (lambda: nested(129), ValueError),
    "a million levels": (lambda: nested(1_000_000), ValueError),
    "129 dimensions with an array's": (lambda: nested(127, leaf=np.ones((2, 2))), ValueError),
    "cycle": (lambda: cyclic(1), ValueError),
    "branching cycle": (lambda: cyclic(3), ValueError),
    "length of 2**62": (Enormous, TOO_BIG),
    "length of 2**62 in a list": (lambda: [Enormous()] * 8, TOO_BIG),
    "range of 2**62": (lambda: range(2**62), TOO_BIG),
    "2**100 repeated references": (lambda: nested(100, 2), TOO_BIG),
    "10**12 repeated references": (lambda: nested(4, 1000, 0.5), TOO_BIG),
    "repeated arrays": (lambda: nested(3, 1000, np.ones(1000)), TOO_BIG),
    "8 GB of bools": (lambda: nested(3, 2000, True), TOO_BIG),
    "8 GB of ints": (lambda: nested(3, 1000), TOO_BIG),
    "stretched array": (lambda: np.broadcast_to(np.ones(1), (2**20, 2**20)), TOO_BIG),
}


@contextlib.contextmanager
def headroom(size):
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (memory_in_use()[0] + size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def refuse_input_past_a_limit():
    for name, (make, error) in PAST_A_LIMIT.items():
        data = make()
        for options in ({}, {"dtype": torch.float64}):
            print(name, options, flush=True)
            started = time.process_time()
            with headroom(4 << 30), pytest.raises(error):
                tde.tensor(data, **options)
            assert time.process_time() - started < 1


@pytest.mark.slow
@pytest.mark.unsanitized
def test_input_past_a_limit_is_refused_within_a_second():
    isolated.call(refuse_input_past_a_limit, timeout=120)


def fail_to_allocate():
    torch.set_num_threads(1)
    source = np.zeros(2**28, "u1")
    tensor, halves = torch.from_numpy(source), [source[: 2**27], source[2**27 :]]
    calls = {
        "copy": lambda: tde.tensor(Only(source)),
        "conversion": lambda: tde.as_tensor(source, dtype=torch.int16),
        "stack": lambda: tde.tensor(halves),
        "collate": lambda: tde.collate(halves),
        "export": lambda: tde.export(tensor, copy=True),
        "overlap": lambda: tde.copy_into(source, source[::-1]),
        "first write": lambda: tde.as_tensor(read_only(source))[:1].fill_(1),
    }
    references = sys.getrefcount(source)
    with headroom(64 << 20):
        for name, call in calls.items():
            print(name, flush=True)
            with pytest.raises((MemoryError, RuntimeError), match=r"(?i)alloc|memory"):
                call()
            assert tde.tensor([source[:2]]).tolist() == [[0, 0]]
    gc.collect()
    assert sys.getrefcount(source) == references


@pytest.mark.slow
@pytest.mark.unsanitized
def test_failed_allocation_is_an_exception_that_releases_the_source():
    isolated.call(fail_to_allocate)


@pytest.mark.parametrize("size", [0, 16])
def test_shrunk_storage_is_refused(size):
    tensor = torch.ones(1024)
    producer = tde.export(tensor)
    tensor.untyped_storage().resize_(size)
    for convert in (lambda: np.from_dlpack(producer), lambda: tde.from_dlpack(tensor)):
        with pytest.raises(RuntimeError, match="storage was resized"):
            convert()


def test_from_dlpack_of_a_tensor_of_implicit_zeros():
    assert tde.from_dlpack(torch._efficientzerotensor(3), copy=True).tolist() == [0, 0, 0]


def test_read_only_export_of_a_lazy_clone_stays_with_that_clone():
    clone = torch._lazy_clone(original := torch.ones(4))
    array = np.from_dlpack(tde.export(clone, read_only=True))
    assert array.ctypes.data == clone.data_ptr() != original.data_ptr()


def transpose_on_a_small_stack():
    source, results = np.arange(600 * 700.0).reshape(600, 700).T, []
    threading.stack_size(80 << 10)
    thread = threading.Thread(target=lambda: results.append(tde.tensor([source])))
    thread.start()
    thread.join()
    assert np.array_equal(results[0][0].numpy(), source)


@pytest.mark.slow
@pytest.mark.unsanitized
def test_copy_fits_a_small_thread_stack():
    isolated.call(transpose_on_a_small_stack)
