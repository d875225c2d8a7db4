"""The copy engine: every kernel, at odd sizes, on the vector path and the portable one."""

import ctypes
import itertools
import mmap
import os
import sys
import threading

import isolated
import numpy as np
import pyarrow as pa
import pytest
import torch

import torch_dlpack_ext as tde

SIZES = [1, 2, 3, 5, 7, 8, 15, 16, 17, 31, 32, 33, 63, 65, 127, 257, 1031]
WORDS = ["u1", "u2", "u4", "u8", "c16"]
NUMBERS = [
    *[torch.bool, torch.uint8, torch.int8, torch.int16, torch.uint16, torch.int32, torch.uint32, torch.int64],
    *[torch.uint64, torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.float8_e4m3fn],
    *[torch.float8_e5m2, torch.complex64, torch.complex128],
]

# name: (the shape of the source's memory for a size, the view of it that is copied)
LAYOUTS = {
    "contiguous": (lambda n: (n,), lambda a: a),
    "reversed": (lambda n: (n,), lambda a: a[::-1]),
    "every second": (lambda n: (2 * n - 1,), lambda a: a[::2]),
    "every third, backwards": (lambda n: (3 * n - 2,), lambda a: a[::-3]),
    "rows reversed": (lambda n: (3, n), lambda a: a[::-1]),
    "columns reversed": (lambda n: (3, n), lambda a: a[:, ::-1]),
    "cropped": (lambda n: (5, n + 2), lambda a: a[:, 1:-1]),
    "broadcast row": (lambda n: (n,), lambda a: np.broadcast_to(a, (5, len(a)))),
    "broadcast column": (lambda n: (n, 1), lambda a: np.broadcast_to(a, (len(a), 19))),
    "transposed tall": (lambda n: (n, 37), np.transpose),
    "transposed wide": (lambda n: (37, n), np.transpose),
    "transposed and reversed": (lambda n: (n, 33), lambda a: a[::-1, ::-1].T),
    "batched transpose": (lambda n: (2, n, 17), lambda a: a.transpose(0, 2, 1)),
    "alpha dropped": (lambda n: (n, 4), lambda a: a[:, :3]),
    "alpha dropped, channels reversed": (lambda n: (n, 4), lambda a: a[:, 2::-1]),
    **{
        f"{channels} channels {name}": layout
        for channels in (2, 3, 4)
        for name, layout in {
            "reversed": (lambda n, c=channels: (3, n, c), lambda a: a[..., ::-1]),
            "mirrored": (lambda n, c=channels: (3, n, c), lambda a: a[:, ::-1]),
            "to planes": (lambda n, c=channels: (3, n, c), lambda a: a.transpose(2, 0, 1)),
            "reversed to planes": (
                lambda n, c=channels: (3, n, c),
                lambda a: a[..., ::-1].transpose(2, 0, 1),
            ),
            "from planes": (lambda n, c=channels: (c, 3, n), lambda a: a.transpose(1, 2, 0)),
        }.items()
    },
}
CONVERSIONS = [
    *[("u1", "f4"), ("f4", "u1"), ("f8", "f4"), ("f4", "f8"), ("f2", "f4"), ("f4", "f2")],
    *[("i8", "i4"), ("i4", "i8"), (">u2", "u2"), (">f4", "f4"), (">i8", "i4"), (">c16", "c8")],
]
layouts = pytest.mark.parametrize(("shape_of", "view"), LAYOUTS.values(), ids=LAYOUTS)


def use_default_path():
    tde._C._force_portable(os.environ.get("TORCH_DLPACK_EXT_PORTABLE") == "1")


@pytest.fixture(autouse=True)
def restore_path():
    yield
    use_default_path()


@pytest.fixture(params=["vector", "portable"])
def path(request):
    tde._C._force_portable(request.param == "portable")


def noise(shape, dtype):
    """Random bits, NaN patterns included."""
    count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(np.random.default_rng(count).bytes(count), dtype).reshape(shape).copy()


def small_numbers(shape, dtype):
    return (noise(shape, "u1") % 127).astype(dtype)


def copied(source, dtype=None):
    destination = np.ones(source.shape, dtype or source.dtype)
    tde.copy_into(destination, source)
    return destination


@layouts
@pytest.mark.parametrize("dtype", WORDS)
def test_layout_changes_keep_every_bit(path, shape_of, view, dtype):
    for size in SIZES:
        source = view(noise(shape_of(size), dtype))
        assert copied(source).tobytes() == source.tobytes(), size
        assert tde.tensor(source).numpy().tobytes() == source.tobytes(), size


@layouts
def test_layout_and_type_change_together(path, shape_of, view):
    for (from_type, to_type), size in itertools.product(CONVERSIONS, [3, 33, 257]):
        source = view(small_numbers(shape_of(size), from_type))
        assert np.array_equal(copied(source, to_type), source), (from_type, to_type, size)


@pytest.mark.parametrize("name", [name for name in LAYOUTS if "broadcast" not in name])
def test_destination_may_have_the_layout(path, name):
    shape_of, view = LAYOUTS[name]
    for (from_type, to_type), size in itertools.product([("u1", "u1"), ("f4", "f4"), ("i8", "i2")], [5, 67]):
        memory, expected = np.ones((2, *shape_of(size)), to_type)
        view(expected)[...] = source = small_numbers(view(memory).shape, from_type)
        tde.copy_into(view(memory), source)
        assert np.array_equal(memory, expected), (from_type, to_type, size)


@pytest.mark.parametrize("dtype", ["u2", "f2", "i4", "f4", "i8", "f8", "c8", "c16"])
@pytest.mark.parametrize("offset", [0, 1])
def test_byte_swaps_keep_every_bit(path, dtype, offset):
    for size in SIZES:
        source = np.frombuffer(bytes(offset) + noise(size, dtype).tobytes(), ">" + dtype, offset=offset)
        assert copied(source, dtype).tobytes() == source.byteswap().tobytes(), size


@pytest.mark.parametrize("lead", [1, 16, 31, 32])
@pytest.mark.parametrize("size", [2047, 2048, 2175, 5003])
def test_plain_copy_at_a_nearby_page_offset(path, lead, size):
    memory = noise(16384, "u1")
    expected = memory.copy()
    expected[8192 + lead :][:size] = memory[:size]
    tde.copy_into(memory[8192 + lead :][:size], memory[:size])
    assert np.array_equal(memory, expected)


@pytest.mark.parametrize("offset", [0, 1, 7, 8, 13])
def test_bits_unpack_from_any_offset(path, offset):
    for size in [*SIZES, 300_001]:
        values = noise(size + offset, "u1") > 127
        source = pa.array(values)[offset:]
        assert tde.tensor(source).numpy().tobytes() == values[offset:].tobytes(), size
        assert np.array_equal(tde.tensor(source, dtype=torch.float32).numpy(), values[offset:]), size


@pytest.mark.parametrize("from_type", NUMBERS, ids=str)
def test_every_pair_of_types_converts_as_in_torch(path, from_type):
    source = torch.from_numpy(small_numbers(131, "f4") / 2).to(from_type)
    for to_type in NUMBERS:
        if from_type.is_complex and not to_type.is_complex:
            continue
        destination = torch.empty(131, dtype=to_type)
        tde.copy_into(destination, source)
        assert torch.equal(destination.view(torch.uint8), source.to(to_type).view(torch.uint8)), to_type


def hard_floats(dtype):
    """Every 16-bit pattern; or every tie and near-tie of the 16-bit types, and random bits."""
    if dtype.itemsize == 2:
        return torch.from_numpy(np.arange(2**16 + 3).astype("u2")).view(dtype)
    if dtype == torch.float64:
        return torch.cat(
            [torch.from_numpy(noise(10_001, "f8")), hard_floats(torch.float32).double() * (1 + 2**-24)]
        )
    low = np.array([0, 1, 0xFFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001, 0xFFFF], "u4")
    return torch.from_numpy(((np.arange(2**16, dtype="u4")[:, None] << 16) | low).reshape(-1)[3:].view("f4"))


@pytest.mark.parametrize(
    ("from_type", "to_type"),
    list(itertools.permutations([torch.float16, torch.bfloat16, torch.float32, torch.float64], 2)),
    ids=str,
)
def test_both_paths_round_to_identical_bits_and_as_torch_does(from_type, to_type):
    source = hard_floats(from_type)
    vector, portable = torch.empty(2, len(source), dtype=to_type)
    for destination in (vector, portable):
        tde._C._force_portable(destination is portable)
        tde.copy_into(destination, source)
    assert torch.equal(vector.view(torch.uint8), portable.view(torch.uint8))
    expected = source.to(to_type)
    torch.testing.assert_close(vector, expected, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(vector[expected == 0].signbit(), expected[expected == 0].signbit())


@pytest.mark.parametrize(
    ("from_type", "to_type"),
    [("u1", "f4"), ("f4", "f2"), ("f4", "f8"), ("f8", "f4"), ("i4", "i8"), ("i8", "i4")],
)
def test_long_runs_convert_as_in_numpy(threads, from_type, to_type):
    source = small_numbers(1_000_003, from_type)
    assert np.array_equal(copied(source, to_type), source)


@pytest.mark.parametrize(
    ("from_type", "to_type", "value"),
    [
        ("i8", "i4", 2**31),
        ("i8", "i4", -(2**31) - 1),
        (">i8", "i4", 2**32),
        ("u8", "i8", 2**63),
        ("i2", "u1", -1),
        ("f4", "u1", 256),
        ("f2", "i1", np.inf),
        ("f8", "i4", np.nan),
    ],
)
def test_narrowing_check_finds_one_value_anywhere(path, from_type, to_type, value):
    for size, places in [(67, range(67)), (300_007, [0, 150_001, 300_006])]:
        source, destination = np.ones(size, from_type), np.zeros(size, to_type)
        for place in places:
            source[place] = value
            with pytest.raises(OverflowError, match=rf"src\[{place}\]"):
                tde.copy_into(destination, source)
            source[place] = 1
        assert not destination.any()


def test_narrowing_check_ignores_skipped_elements(path):
    source = np.full((67, 67), 2**40)
    source[::2, ::2] = 3
    assert (copied(source[::2, ::2].T, "i4") == 3).all()


class Fenced:
    """Memory between two pages that may be neither read nor written."""

    SIZE = 1 << 26

    def __init__(self):
        self.pages = np.frombuffer(mmap.mmap(-1, self.SIZE + 2 * mmap.PAGESIZE), "u1")
        for offset in (0, mmap.PAGESIZE + self.SIZE):
            address = ctypes.c_void_p(self.pages.ctypes.data + offset)
            assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0

    def like(self, view, at_end):
        """A copy of `view`, strides included, whose lowest or highest byte touches a fence."""
        reaches = [(extent - 1) * stride for extent, stride in zip(view.shape, view.strides, strict=True)]
        below = -sum(reach for reach in reaches if reach < 0)
        span = sum(map(abs, reaches)) + view.itemsize
        start = mmap.PAGESIZE + (self.SIZE - span if at_end else 0)
        placed = np.ndarray(view.shape, view.dtype, self.pages, start + below, view.strides)
        placed[...] = view
        return placed


def copy_between_fences():
    inputs, outputs = Fenced(), Fenced()
    pairs = [*[(word, word) for word in WORDS], *CONVERSIONS]
    for name, (shape_of, view) in LAYOUTS.items():
        print(name, flush=True)
        for (from_type, to_type), size in itertools.product(pairs, [1, 5, 11, 16, 17, 32, 43, 130]):
            values = view(small_numbers(shape_of(size), from_type))
            blank = np.ones(values.shape, to_type)
            for portable, at_end in itertools.product([False, True], repeat=2):
                tde._C._force_portable(portable)
                destination = outputs.like(blank, at_end)
                tde.copy_into(destination, inputs.like(values, at_end))
                assert np.array_equal(destination, values), (from_type, to_type, size)
                if "broadcast" not in name and to_type in WORDS:
                    tde.copy_into(inputs.like(values, at_end), destination)

    print("transposes that are written past the caches", flush=True)
    tde._C._force_portable(False)
    for from_type, to_type in [*[(word, word) for word in WORDS], ("i8", "i4")]:
        columns = (17 << 20) // (1301 * np.dtype(to_type).itemsize) | 1
        values = small_numbers((columns, 1301), from_type).T
        for at_end in (False, True):
            destination = outputs.like(np.ones(values.shape, to_type), at_end)
            tde.copy_into(destination, inputs.like(values, at_end))
            assert np.array_equal(destination, values), (from_type, to_type)

    print("channels that are normalised where they lie", flush=True)
    for portable, at_end, size in itertools.product([False, True], [False, True], SIZES):
        tde._C._force_portable(portable)
        pixels = noise((1, size, 4), "u1")[..., :3]
        destination = outputs.like(np.ones((1, 3, size), "f4"), at_end)
        tde.stack(inputs.like(pixels, at_end), permute=(1, 0), mean=[1, 2, 3], out=destination)
        assert np.array_equal(destination.transpose(0, 2, 1), pixels - np.array([1, 2, 3]))

    print("bits and bfloat16", flush=True)
    for portable, at_end, size in itertools.product([False, True], [False, True], SIZES):
        tde._C._force_portable(portable)
        for offset in (0, 3):
            bits = noise(size + offset, "u1") > 127
            packed = pa.py_buffer(inputs.like(np.packbits(bits, bitorder="little"), at_end))
            destination = outputs.like(np.ones(size, "?"), at_end)
            tde.copy_into(destination, pa.Array.from_buffers(pa.bool_(), size, [None, packed], offset=offset))
            assert np.array_equal(destination, bits[offset:])
        values = small_numbers(size, "f4")
        narrow = torch.from_numpy(outputs.like(np.ones(size, "i2"), at_end)).view(torch.bfloat16)
        tde.copy_into(narrow, inputs.like(values, at_end))
        wide = inputs.like(np.ones(size, "f4"), at_end)
        tde.copy_into(wide, narrow)
        assert np.array_equal(wide, values)


@pytest.mark.slow
def test_kernels_stay_inside_both_arrays():
    isolated.call(copy_between_fences)


LARGE = {
    "frame flipped": lambda: (noise((541, 959, 3), "u1")[..., ::-1], "u1"),
    "frame to planes": lambda: (noise((541, 959, 3), "u1").transpose(2, 0, 1), "f4"),
    "transposed": lambda: (small_numbers((701, 1003), "f4").T, "f4"),
    "transposed and narrowed": lambda: (small_numbers((701, 1003), "i8").T, "i4"),
    "swapped": lambda: (small_numbers(1_000_003, ">f4"), "f4"),
    "five dimensions": lambda: (noise((7, 11, 13, 17, 19), "u4").transpose(3, 0, 4, 2, 1)[::-1], "u4"),
}


@pytest.fixture(params=[1, 3])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("make", LARGE.values(), ids=LARGE)
def test_large_copies_are_right_on_any_number_of_threads(path, threads, make):
    source, dtype = make()
    assert np.array_equal(copied(source, dtype), source)


@pytest.mark.parametrize("rows", [17, 2051])
def test_streamed_transpose_keeps_to_a_padded_unaligned_destination(threads, rows):
    source = noise(((17 << 20) // (4 * rows), rows), "u4").T
    memory = np.zeros((rows, 4 * source.shape[1] + 7), "u1")
    destination = memory[:, 3:-4].view("u4")[::-1]
    tde.copy_into(destination, source)
    assert np.array_equal(destination, source)
    assert not memory[:, :3].any()
    assert not memory[:, -4:].any()


def test_large_batches_are_right_on_any_number_of_threads(threads):
    rows = [row[::-1] if i % 7 == 0 else row for i, row in enumerate(noise((5003, 131), "i4"))]
    assert np.array_equal(tde.tensor(rows).numpy(), rows)
    assert np.array_equal(tde.collate(rows).numpy(), rows)


@pytest.mark.parametrize(
    "work",
    [
        pytest.param(lambda source, target: tde.copy_into(target, source), id="copy_into"),
        pytest.param(lambda source, target: tde.tensor(source), id="tensor"),
        pytest.param(lambda source, target: tde.collate(list(source)), id="collate"),
    ],
)
def test_large_copies_release_the_gil(work):
    source, target = np.ones((1024, 1024), "f4").T, np.ones((1024, 1024), "f4")
    go, ran, results = threading.Event(), [], []
    thread = threading.Thread(target=lambda: go.wait() and ran.append(True))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # The other thread now runs only if this one lets go.
    try:
        thread.start()
        go.set()
        while not ran and len(results) < 100:
            results.append(work(source, target))  # Kept, because freeing a tensor also lets go.
        assert ran
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def count_threads_and_fork():
    source, dtype = LARGE["transposed and narrowed"]()

    def threads_started(limit):
        torch.set_num_threads(limit)
        before = len(os.listdir("/proc/self/task"))
        copied(source, dtype)
        return len(os.listdir("/proc/self/task")) - before

    assert threads_started(1) == 0
    assert threads_started(3) == 2

    def copy_in_child():
        results = [copied(source, dtype), tde.tensor(source).numpy(), tde.collate(list(source)).numpy()]
        contiguous = np.ascontiguousarray(source)
        results += [tde.tensor(contiguous).numpy(), tde.tensor(contiguous, dtype=torch.float32).numpy()]
        results.append(copied(contiguous, "i4"))
        return all(np.array_equal(result, source) for result in results)

    assert isolated.in_fork(copy_in_child) == 0


@pytest.mark.slow
def test_pool_obeys_set_num_threads_and_survives_a_fork():
    isolated.call(count_threads_and_fork)


def convert_and_fork():
    torch.set_num_threads(2)
    rows = [np.ones(768, "f4")] * 1000  # torch would start no thread for these.
    for _ in range(2):
        data = tde.tensor(rows)
        assert isolated.in_fork(lambda data=data: (data * 2).sum() == 1_536_000, timeout=20) == 0


@pytest.mark.slow
def test_our_threads_do_not_hang_torch_in_a_forked_child():
    isolated.call(convert_and_fork)
