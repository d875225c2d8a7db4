"""A large range of a mapped file moves to a private mapping of that file, and never to a copy."""

import ctypes
import fcntl
import io
import mmap
import os
import resource
import shutil
import subprocess
import warnings
from pathlib import Path

import isolated
import numpy as np
import pyarrow as pa
import pytest
import torch
from loaders import status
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


def test_an_ndarray_keeps_the_mapping_that_its_storage_has_left(path):
    source = memmap(path)
    tensor = tde.as_tensor(source)
    array = tensor.numpy()
    tensor.share_memory_()
    del tensor
    assert mappings_of(path) == 2
    assert array[:3].tolist() == [1, 2, 3]
    del array
    assert mappings_of(path) == 1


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


@pytest.fixture
def preload(tmp_path):
    """Calls a function in an interpreter where some C code stands in front of the C library."""
    if shutil.which("cc") is None:
        pytest.skip("needs a C compiler")

    def call(code, function):
        library = tmp_path / "preloaded.so"
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library, "-ldl"]
        subprocess.run(command, input=code, text=True, check=True)
        isolated.call(function, env={"LD_PRELOAD": str(library)})

    return call


@pytest.mark.slow
@pytest.mark.unsanitized
def test_a_kernel_that_only_lists_its_mappings(preload):
    preload(OLD_KERNEL, map_on_an_old_kernel)


COUNTS_ENTRIES = """
#define _GNU_SOURCE
#include <dlfcn.h>
long entries_read;
#define COUNT(name) \\
  void* name(void* folder) { return ++entries_read, ((void* (*)(void*))dlsym(RTLD_NEXT, #name))(folder); }
COUNT(readdir) COUNT(readdir64)
"""


def map_among_many_shards():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 4096), most))
    entries = ctypes.c_long.in_dll(ctypes.CDLL(None), "entries_read")
    paths = [sparse_file(Path(f"{number}.bin").resolve(), first=[number]) for number in range(700)]
    shards = [memmap(path) for path in paths[:600]] + [without_descriptor(path) for path in paths[600:]]
    for path in paths[:300]:
        path.unlink()
    tde.as_tensor(shards[0]).numpy()
    before = entries.value
    for number, shard in enumerate(shards):
        assert tde.as_tensor(shard).numpy()[0] == number
    assert 0 < entries.value - before < 10 * len(shards)
    for number in range(3):  # Each locks through a descriptor that no listing has seen.
        test_the_process_keeps_its_lock_on_the_file(sparse_file(Path(f"locked {number}").resolve()))


@pytest.mark.slow
@pytest.mark.unsanitized
def test_open_files_are_not_listed_for_each_tensor(preload):
    preload(COUNTS_ENTRIES, map_among_many_shards)


ALL_IS_OVERLAY = """
#include <linux/magic.h>
#include <sys/syscall.h>
#include <unistd.h>
int fstatfs(int descriptor, long* type) {
  int result = syscall(SYS_fstatfs, descriptor, type);
  return *type = OVERLAYFS_SUPER_MAGIC, result;
}
int fstatfs64(int descriptor, long* type) { return fstatfs(descriptor, type); }
"""


def map_as_on_overlayfs():
    path = sparse_file(Path("file").resolve())
    source = memmap(path)
    proved = tde.as_tensor(source).numpy()
    assert mappings_of(path) == 2
    proved.sum()  # No page of the source is now mapped only once, so the bytes have to be compared.
    compared = tde.as_tensor(source).numpy()
    assert mappings_of(path) == 3 and compared[0] == 1
    different = np.memmap(path, "i4", "c")
    different[:] = 5
    copied = tde.as_tensor(read_only(different[:])).add_(1)
    assert mappings_of(path) == 4 and (copied == 6).all()

    large = memmap(sparse_file(path.with_name("large"), 1 << 28))
    before = int(status("RssFile"))
    assert tde.as_tensor(large).numpy()[0] == 1
    assert int(status("RssFile")) - before < 100_000


@pytest.mark.slow
@pytest.mark.unsanitized
def test_on_overlayfs_a_file_must_show_the_same_memory(preload):
    preload(ALL_IS_OVERLAY, map_as_on_overlayfs)


def mount_overlay(folder):
    """In namespaces of this process's own, so the mount ends with it. False if the kernel refuses."""
    libc, user, group = ctypes.CDLL(None), os.getuid(), os.getgid()
    new_user_and_mounts = 0x1002_0000
    if libc.unshare(new_user_and_mounts) != 0:
        return False
    try:
        for name, text in {"setgroups": "deny", "uid_map": f"0 {user} 1", "gid_map": f"0 {group} 1"}.items():
            Path("/proc/self", name).write_text(text)
    except PermissionError:
        return False
    options = f"lowerdir={folder}/lower,upperdir={folder}/upper,workdir={folder}/work"
    return libc.mount(b"overlay", bytes(folder / "merged"), b"overlay", 0, options.encode()) == 0


REWRITES = {
    "overwritten": lambda path: overwrite(path, 0, 9),
    "cut short": lambda path: sparse_file(path, 1, first=[9]),
}


@pytest.mark.parametrize("rewrite", REWRITES.values(), ids=REWRITES)
@pytest.mark.parametrize("make", [memmap, through_arrow])
def test_a_file_that_overlayfs_has_copied_up_is_not_the_source(tmp_path, make, rewrite):
    for name in ["lower", "upper", "work", "merged"]:
        (tmp_path / name).mkdir()
    path = tmp_path / "merged" / sparse_file(tmp_path / "lower" / "file").name
    refused = 77

    def check():
        if not mount_overlay(tmp_path):
            os._exit(refused)
        untouched = tde.asarray(through_arrow(path)).numpy()
        assert mappings_of(path) == 2
        del untouched
        with open(path, "rb"):
            source = make(path)
        rewrite(path)
        warnings.filterwarnings("ignore", ".*stopped sharing")
        with open(path, "rb"):  # The lowest descriptor is now the copy's.
            assert tde.asarray(source).numpy()[:3].tolist() == [1, 2, 3]
        return True

    code = isolated.in_fork(check)
    if code == refused:
        pytest.skip("the kernel does not permit mounting an overlay")
    assert code == 0


class Marked(torch.Tensor):
    pass


@pytest.mark.parametrize("rows", [8, 2048])
@pytest.mark.parametrize(
    "write",
    [
        tde.copy_into,
        lambda target, values: tde.copy_into(target, values.numpy()),
        lambda target, values: tde.copy_into(torch.from_numpy(target).as_subclass(Marked), values),
        lambda target, values: tde.copy_into(target, list(values)),
        lambda target, values: tde.stack(list(values), out=target),
    ],
    ids=["tensor", "ndarray", "into a subclass", "list", "stack"],
)
def test_a_write_to_the_file_sees_that_the_second_mapping_overlaps(tmp_path, write, rows):
    before = np.arange(2049 * 2048, dtype="i4").reshape(2049, 2048)
    before.tofile(tmp_path / "rows")
    target = np.memmap(tmp_path / "rows", "i4", "r+", shape=before.shape)
    tensor = tde.as_tensor(read_only(target.view()))
    assert tensor.data_ptr() != target.ctypes.data
    assert mappings_of(tmp_path / "rows") == 2
    write(target[1 : rows + 1], tensor[:rows])
    assert np.array_equal(target[1 : rows + 1], before[:rows])
