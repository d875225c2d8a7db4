"""The cache of decoded images saves the decoding, stays within its size, and never gives a wrong pixel."""

import multiprocessing
import os
import random
import resource
import signal
import time
from pathlib import Path

import isolated
import numpy as np
import pytest
from imaging import ending, noise, photo, write_folder
from loader_checks import assert_unchanged, history, installed
from PIL import Image, ImageFile
from torch.utils.data import DataLoader
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

import torch_dlpack_ext as tde
from torch_dlpack_ext import _C
from torch_dlpack_ext._planning import image_cache
from torch_dlpack_ext._planning.torchvision_steps import files

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")


def resizing(side=16):
    return v1.Compose([v1.Resize(side), v1.CenterCrop(side), v1.RandomHorizontalFlip(), *ending()])


@pytest.fixture
def data(tmp_path):
    return ImageFolder(write_folder(tmp_path), resizing())


@pytest.fixture
def decoded(monkeypatch):
    """The paths that we decode in this process."""
    paths, stock = [], files._load
    monkeypatch.setattr(
        files, "_load", lambda path, *rest, **more: paths.append(path) or stock(path, *rest, **more)
    )
    return paths


def memory_of_cache():
    return os.fstat(image_cache.store().descriptor).st_blocks * 512


def by_info(image):
    return image.rotate(image.info.get("dpi", [0])[0])


@pytest.mark.parametrize(
    "steps", [[resizing()], [v1.RandomResizedCrop(9), *ending()], [v1.Resize((9, 9)), by_info, *ending()]]
)
def test_later_epochs_decode_nothing(steps, data, decoded):
    data.transform = v1.Compose(steps)
    assert_unchanged(lambda: DataLoader(data, 3, True), epochs=3, image_cache="1M")
    assert len(decoded) == len(data)


def test_it_is_off_by_default_and_goes_with_uninstall(data, decoded):
    def descriptors():
        return [each for each in Path("/proc/self/fd").iterdir() if "ext cache" in str(each.resolve())]

    assert_unchanged(lambda: DataLoader(data, 3), epochs=2)
    assert len(decoded) == 2 * len(data)
    with installed(image_cache="64G"):
        list(DataLoader(data, 3))
        assert len(descriptors()) == 1 and memory_of_cache() < 9 * 2**20
    assert not descriptors()


@pytest.mark.parametrize("start", ["fork", "spawn", "forkserver"])
def test_workers_fill_it_for_others(start, data, decoded):
    def run():
        expected = history(lambda: DataLoader(data, 2, True))
        with installed(image_cache="1M"):
            list(DataLoader(data, 2, num_workers=1, multiprocessing_context=start))
            room = image_cache.store().room
            if start == "fork":
                list(DataLoader(data, 2, num_workers=2))
            assert history(lambda: DataLoader(data, 2, True)) == expected
            return not decoded and image_cache.store().room == room

    assert isolated.in_fork(run, timeout=120) == 0


def test_loaders_with_other_steps_share_it(data, decoded):
    other = ImageFolder(data.root, resizing(12))
    assert_unchanged(
        lambda: [*DataLoader(data, 3), *DataLoader(other, 3), *DataLoader(data, 3)], image_cache="1M"
    )
    assert len(decoded) == 2 * len(data)


def overwrite(path, number):
    """With the same length and the same time of change."""
    before = os.stat(path)
    Image.fromarray(noise(20, 20, 3, seed=number)).save(path, "BMP")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def rename_over(path, number):
    (spare := Path(path).with_suffix(".new")).touch()
    overwrite(spare, number)
    os.replace(spare, path)


@pytest.mark.parametrize("pause", [0, 0.03])
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("replace", [overwrite, rename_over])
def test_a_replaced_file_is_decoded_again(replace, workers, pause, data):
    def epochs():
        for number in range(4):
            replace(data.samples[0][0], number)
            time.sleep(pause)
            yield from DataLoader(data, 8, num_workers=workers)

    assert_unchanged(epochs, image_cache="1M")


def test_a_file_that_is_gone_is_missed(data):
    with installed(image_cache="1M"):
        list(DataLoader(data, 8))
        os.remove(data.samples[3][0])
        with pytest.raises(FileNotFoundError):
            list(DataLoader(data, 8))


def test_a_truncated_file_is_refused_once_that_is_asked_for(data, monkeypatch):
    photo(0, least=90).save(path := data.samples[0][0])
    os.truncate(path, 2000)
    time.sleep(0.05)
    with installed(image_cache="1M"):
        monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
        list(DataLoader(data, 8))
        monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", False)
        with pytest.raises(OSError, match="truncated"):
            list(DataLoader(data, 8))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_changed_transform_is_followed(workers, data):
    def epochs():
        data.transform = resizing()
        for filter_ in ("BILINEAR", "NEAREST", "BILINEAR", "LANCZOS"):
            data.transform.transforms[0].interpolation = v1.InterpolationMode[filter_]
            yield from DataLoader(data, 4, num_workers=workers)

    assert_unchanged(epochs, image_cache="1M")


@pytest.mark.parametrize("workers", [0, 2])
def test_ten_times_more_images_than_fit(workers, tmp_path, decoded):
    data, size = ImageFolder(write_folder(tmp_path, 100), resizing(64)), 10 * 64 * 64 * 3 + 3000
    expected = history(lambda: DataLoader(data, 16, True, num_workers=workers), epochs=2)
    with installed(image_cache=size):
        assert history(lambda: DataLoader(data, 16, True, num_workers=workers), epochs=2) == expected
        assert 0.8 * size < memory_of_cache() <= size
        decoded.clear()
        list(DataLoader(data, 16))
    assert len(decoded) == 91


def value_of(key):
    return key * 500_000


def test_a_writer_that_is_killed_leaves_no_half_entry():
    store, rng, lost = _C._SharedStore(2**30, None), random.Random(0), 0

    def write(name, begun):
        values = {key: value_of(key) for key in (b"%02d %d" % (name, number) for number in range(8))}
        begun.set()
        for key, value in values.items():
            store.keep(key, b"", value)
        signal.pause()

    forking = multiprocessing.get_context("fork")
    for name in range(20):
        room, begun = store.room, forking.Event()
        (writer := forking.Process(target=write, args=(name, begun))).start()
        assert begun.wait(60)
        time.sleep(rng.uniform(0, 0.002))
        writer.kill(), writer.join()
        starts = {key: store.find(key) for key in (b"%02d %d" % (name, number) for number in range(8))}
        kept = {key: at for key, at in starts.items() if at is not None}
        assert all(bytes(memoryview(store)[at : at + 2_000_000]) == value_of(key) for key, at in kept.items())
        lost += room - store.room > (len(kept) + 0.5) * 2_000_000
    assert lost > 0  # Some did die in the middle of an entry.


def test_it_stops_growing_if_the_kernel_refuses(data):
    def run():
        expected = history(lambda: DataLoader(data, 4), epochs=2)
        with installed(image_cache="1M"):
            resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
            return (
                history(lambda: DataLoader(data, 4), epochs=2) == expected and image_cache.store().room == 0
            )

    assert isolated.in_fork(run) == 0


@pytest.mark.parametrize("size", [-1, True, "lots", "8X", "", 8, 1e30, float("nan"), [2**20]])
def test_a_size_that_is_not_one(size):
    with pytest.raises(ValueError, match="size of the image cache"):
        tde.install(image_cache=size)
    assert not tde.is_installed()


def test_explain_estimates_the_size(data):
    data.samples, data.transform = data.samples * 1000, resizing(224)
    assert "With --image-cache 2G" in str(tde.explain(DataLoader(data)))  # 8,000 images of 150 KB.
    with installed(image_cache="576M"):
        assert "room for 50%" in tde.explain(DataLoader(data)).advice


@pytest.mark.parametrize("workers", [0, 2])
def test_explain_says_when_images_have_found_no_room(data, workers):
    data.transform = resizing(64)
    for size, is_too_small in (("4K", True), ("32K", True), ("1M", False)):
        with installed(image_cache=size):
            loader = DataLoader(data, 4, num_workers=workers)
            assert "too small" not in tde.explain(loader).advice
            list(loader)
            assert ("too small" in tde.explain(loader).advice) == is_too_small


def test_explain_says_when_a_loader_cannot_use_the_cache(data):
    data.loader = lambda path: Image.open(path).convert("RGB")
    assert tde.explain(DataLoader(data)).advice == ""
    with installed(image_cache="1M"):
        assert "The image cache is not used" in tde.explain(DataLoader(data)).advice


def test_the_launchers_option():
    code = "from torch_dlpack_ext._planning import image_cache; print(len(memoryview(image_cache.store())))"
    assert (
        isolated.output("-m", "torch_dlpack_ext", "--image-cache", "1.5M", "python", "-c", code)
        == "1572864\n"
    )
    done = isolated.python("-m", "torch_dlpack_ext", "--image-cache=big", "python")
    assert done.returncode == 2 and "found 'big'" in done.stderr


def test_a_file_that_is_edited_through_a_memory_map(data):
    overwrite(path := data.samples[0][0], 0)

    def epochs():
        pixels = np.memmap(path, mode="r+", offset=54)
        for level in (3, 200):
            pixels[:] = level
            time.sleep(0.05)
            yield from DataLoader(data, 8)

    assert_unchanged(epochs, image_cache="1M")
