"""A large range of a mapped file moves to a private mapping of that file, and never to a copy."""

import fcntl
import io
import mmap
import os
import shutil
import subprocess
from pathlib import Path

import isolated
import numpy as np
import pyarrow as pa
import pytest
import torch
from producers import HasInterface, Only, address_of, read_only

import torch_dlpack_ext as tde

COUNT = 4_200_000  # Of int32, which is large on any kernel.
pytestmark = [pytest.mark.filterwarnings("error::UserWarning"), pytest.mark.usefixtures("warn_always")]
moves_lazily = pytest.mark.skipif(torch.__version__ < "2.13", reason="older torch maps or copies at once")


def sparse_file(path, count=COUNT, first=(1, 2, 3)):
    with open(path, "wb") as file:
        file.write(np.array(first, "i4").tobytes())
        file.truncate(4 * count)
    return path


@pytest.fixture
def path(tmp_path):
    return sparse_file(tmp_path / "with a space.bin")


def mappings_of(path):
    return sum(str(path) in line for line in Path("/proc/self/maps").read_text().splitlines())


def overwrite(path, index, value):
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), np.int32(value).tobytes(), 4 * index)


def through_arrow(path):
    with pa.memory_map(str(path)) as file:
        return pa.Array.from_buffers(pa.int32(), COUNT, [None, file.read_buffer()])


def memmap(path):
    return np.memmap(path, "i4", "r")


def without_descriptor(path):
    return read_only(torch.from_file(str(path), shared=True, size=COUNT, dtype=torch.int32).numpy())


SOURCES = {
    "memmap": memmap,
    "dlpack": lambda path: Only(memmap(path)),
    "interface": lambda path: HasInterface(memmap(path)),
    "memoryview": lambda path: memoryview(memmap(path)),
    "arrow, which maps privately": through_arrow,
    "no open descriptor": without_descriptor,
}


@pytest.mark.parametrize("make", SOURCES.values(), ids=SOURCES)
def test_writes_stay_private_and_the_rest_follows_the_file(path, make):
    source = make(path)
    tensor = tde.asarray(source)
    tensor[:2].numpy()[0] = 7
    tensor[1] = 8
    overwrite(path, COUNT - 1, 9)
    assert (tensor[:3].tolist(), tensor[-1].item()) == ([7, 8, 3], 9)
    assert memmap(path)[:3].tolist() == tde.asarray(source)[:3].tolist() == [1, 2, 3]


def test_offsets_within_the_file_and_the_page(tmp_path):
    path = sparse_file(tmp_path / "file", COUNT + 50_000)
    overwrite(path, 30_003, 5)
    overwrite(path, COUNT + 49_999, 6)
    tensor = tde.as_tensor(np.memmap(path, "i4", "r", offset=80_004)[10_002:])
    assert tensor.numpy()[[0, 1, -1]].tolist() == [5, 0, 6]


def test_a_mapping_that_advice_has_split(path):
    source = memmap(path)
    source.base.madvise(mmap.MADV_RANDOM, 1 << 20, 1 << 20)
    assert tde.as_tensor(source).numpy()[:3].tolist() == [1, 2, 3]


@pytest.mark.parametrize("fate", ["deleted", "replaced", "renamed"])
def test_the_path_no_longer_names_the_file(path, fate):
    source = memmap(path)
    if fate == "renamed":
        path.rename(path.with_name("other"))
    else:
        path.unlink()
    if fate != "deleted":
        for name in [path.name, f"{path.name} (deleted)"]:
            sparse_file(path.with_name(name), first=[9, 9, 9])
    assert tde.as_tensor(source).numpy()[:3].tolist() == [1, 2, 3]


@pytest.mark.parametrize("impostor", [lambda name: sparse_file(name, first=[9]), os.mkfifo])
def test_a_file_out_of_reach_is_copied(path, impostor):
    source = without_descriptor(path)
    path.unlink()
    impostor(path.with_name(f"{path.name} (deleted)"))
    assert tde.as_tensor(source).add_(1)[:3].tolist() == [2, 3, 4]


def test_an_address_that_is_reused_for_another_part_of_the_file(tmp_path):
    path = sparse_file(tmp_path / "file", 2 * COUNT)
    step = mmap.ALLOCATIONGRANULARITY
    for window in range(4):
        overwrite(path, window * step // 4, 10 + window)
    for window in range(4):
        source = np.memmap(path, "i4", "r", offset=window * step, shape=COUNT)
        assert tde.as_tensor(source).numpy()[0] == 10 + window
        del source


def test_pages_that_a_private_source_has_written(path):
    source = np.memmap(path, "i4", "c")
    source[[0, 5, 2_000_000, -1]] = [4, 5, 6, 7]
    tensor = tde.as_tensor(read_only(source[5:]))
    tensor[1] = 8
    assert tensor[[0, 1, 1_999_995, -1]].tolist() == [5, 8, 6, 7]
    assert (tensor.sum().item(), source[6]) == (26, 0)


@moves_lazily
def test_leaving_a_private_source_that_can_change_warns(path):
    tensor = tde.as_tensor(read_only(np.memmap(path, "i4", "c")[:]))
    with pytest.warns(UserWarning, match="stopped sharing"):
        tensor.numpy()


def test_a_column_is_protected_and_follows_the_file(path):
    source = memmap(path).reshape(-1, 1000)[:, 1]
    assert tde.describe(source).shares_memory
    tensor = tde.as_tensor(source)
    tensor[0] += 5
    overwrite(path, COUNT - 999, 9)
    assert (tensor.stride(), tensor[[0, -1]].tolist(), source[0]) == ((1000,), [7, 9], 2)


def test_nothing_stays_open_or_mapped(path):
    source = without_descriptor(path)
    descriptors = os.listdir("/proc/self/fd")
    tensors = [tde.as_tensor(source) for _ in range(3)]
    for index, tensor in enumerate(tensors):
        tensor[0] = index
    tde.describe(source[::1000])
    assert [tensor[0].item() for tensor in tensors] == [0, 1, 2]
    assert (mappings_of(path), len(os.listdir("/proc/self/fd"))) == (4, len(descriptors))
    del tensor, tensors
    assert mappings_of(path) == 1


@moves_lazily
def test_reading_maps_nothing(path):
    source = memmap(path)
    tensor = tde.as_tensor(source)
    assert (tensor.sum().item(), address_of(tensor), mappings_of(path)) == (6, source.ctypes.data, 1)


def test_the_process_keeps_its_lock_on_the_file(path):
    def is_locked():
        with open(path, "r+b") as other, pytest.raises((BlockingIOError, PermissionError)):
            fcntl.lockf(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True

    source = without_descriptor(path)
    with open(path, "r+b") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        tde.as_tensor(source).numpy()
        assert mappings_of(path) == 1
        assert isolated.in_fork(is_locked) == 0


def test_a_forked_child_writes_to_its_own_pages(path):
    tensor = tde.as_tensor(memmap(path))
    assert isolated.in_fork(lambda: tensor[:1].add_(1).item() == 2 and mappings_of(path) == 2) == 0
    assert tensor[0] == 1


def test_saving_is_silent_and_goes_on_following(path):
    tensor = tde.as_tensor(memmap(path))
    torch.save(tensor, io.BytesIO())
    overwrite(path, 0, 9)
    assert tensor[0] == 9


def test_many_tensors_leave_mappings_for_the_rest_of_the_process(path):
    source = memmap(path)[:: COUNT - 1]
    tensors = [tde.as_tensor(source) for _ in range(13_000)]
    assert mappings_of(path) <= 12_289
    assert "thinly" in tde.describe(source).copy_reason
    assert tensors[-1].add_(1).tolist() == [2, 1]
    assert tde.as_tensor(memmap(path)).numpy()[0] == 1  # A copy of this one would warn.
    del tensors
    assert tde.describe(source).shares_memory


@pytest.mark.unsanitized
def test_a_file_larger_than_memory_costs_only_the_pages_written(tmp_path):
    def private_kilobytes():
        lines = Path("/proc/self/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith("RssAnon"))

    path = sparse_file(tmp_path / "file", 1 << 36)
    source = memmap(path)
    path.unlink()
    before = private_kilobytes()
    tensor = tde.as_tensor(source)
    tensor[:32].numpy()
    tensor[-1] = 5
    grown = private_kilobytes() - before
    values = (tensor[0].item(), tensor[-1].item(), int(source[-1]))
    assert grown < 10_000
    assert values == (1, 5, 0)


# As a kernel before 6.11 does, it knows no ioctl for /proc/self/maps.
OLD_KERNEL = """
#define _GNU_SOURCE
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>
int ioctl(int descriptor, unsigned long request, void* argument) {
  if ((request & 0xffff) == ('f' << 8 | 17)) return errno = ENOTTY, -1;
  return syscall(SYS_ioctl, descriptor, request, argument);
}
"""


def map_on_an_old_kernel():
    path = sparse_file(Path("with a space.bin").resolve())
    for make in SOURCES.values():
        test_writes_stay_private_and_the_rest_follows_the_file(sparse_file(path), make)
    test_offsets_within_the_file_and_the_page(path.parent)
    test_an_address_that_is_reused_for_another_part_of_the_file(path.parent)
    test_pages_that_a_private_source_has_written(sparse_file(path))
    small = tde.as_tensor(memmap(path)[:1_000_000])
    small[0] = 0
    assert mappings_of(path) <= 1  # The slow search is kept for costly copies.


@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.skipif(shutil.which("cc") is None, reason="needs a C compiler")
def test_a_kernel_that_only_lists_its_mappings(tmp_path):
    library = tmp_path / "old_kernel.so"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(command, input=OLD_KERNEL, text=True, check=True)
    isolated.call(map_on_an_old_kernel, env={"LD_PRELOAD": str(library)})
