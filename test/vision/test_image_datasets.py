"""A loader over one of torchvision's datasets gives the same batches, draws and errors under install()."""

import os
import random
import threading
from pathlib import Path

import isolated
import numpy as np
import pytest
import torch
from imaging import ending, in_memory, noise, random_transform, write_folder
from loader_checks import assert_unchanged, installed
from PIL import Image, ImageFile
from torch.utils.data import ConcatDataset, DataLoader, Subset, SubsetRandomSampler, random_split
from torchvision import datasets
from torchvision import transforms as v1

import torch_dlpack_ext as tde
from torch_dlpack_ext._planning.torchvision_steps import datasets as ours
from torch_dlpack_ext._planning.torchvision_steps import files

SEEDS = int(os.environ.get("PLANNER_SEEDS", "4"))
KINDS = ["MNIST", "FashionMNIST", "CIFAR10", "CIFAR100", "SVHN", "STL10"]
pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("photos"))


@pytest.fixture
def whole(monkeypatch):
    """For each batch that we have tried to make whole, whether we did."""
    outcomes, stock = [], ours.whole
    monkeypatch.setattr(ours, "whole", lambda *given: (outcomes.append(bool(x := stock(*given))), x)[1])
    monkeypatch.setattr(files, "_BYTES_FOR_THREADS", 0)
    return outcomes


def training():
    return v1.Compose([v1.RandomResizedCrop(12), v1.RandomHorizontalFlip(), v1.ToTensor()])


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_loaders(seed, folder, threads, whole):
    rng = random.Random(seed + 1000 * threads)
    for _ in range(40):
        transforms = [random_transform(rng, to_one_size=rng.random() < 0.85)] * 2
        if rng.random() < 0.3:
            transforms[1] = random_transform(rng, to_one_size=True)
        parts = [
            datasets.ImageFolder(folder, each) if rng.random() < 0.5 else in_memory(rng.choice(KINDS), each)
            for each in transforms
        ]
        if rng.random() < 0.1:
            parts[0].target_transform = lambda label: label + torch.rand(1)
        data = rng.choice([parts[0], parts[0], ConcatDataset(parts), Subset(parts[0], [5, 0, -1, 2, 2])])
        options = {"batch_size": rng.choice([1, 5, 5]), "collate_fn": rng.choice([None] * 5 + [list])}
        cache = rng.choice([None, 2**13, 2**20])
        try:
            assert_unchanged(
                lambda data=data, options=options: DataLoader(data, shuffle=True, **options),
                epochs=2,
                image_cache=cache,
            )
        except AssertionError as error:
            raise AssertionError(f"{parts} with {options} and {cache}: {str(error)[:400]}") from None
    assert sum(whole) > 30


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "transform", [v1.ToTensor(), v1.PILToTensor(), training()], ids=lambda x: type(x).__name__
)
def test_each_dataset_is_made_whole(kind, transform, whole):
    def make():
        return DataLoader(random_split(in_memory(kind, transform), [9, 3])[0], 4, True)

    assert_unchanged(make)
    assert whole == [True] * 3 and not tde.explain(make()).left


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers(start, folder):
    data = ConcatDataset([datasets.ImageFolder(folder, training()), in_memory("CIFAR10", training())])
    assert_unchanged(
        lambda: DataLoader(data, 3, True, num_workers=1 + (start == "fork"), multiprocessing_context=start)
    )


CHANGES = {
    "transform": lambda data: v1.Compose([v1.Pad(2), *ending()]),
    "target_transform": lambda data: str,
    "data": lambda data: data.data[::-1, :, ::-1],
    "data, as floats": lambda data: data.data.astype("f4"),
    "data, as a list": lambda data: list(data.data),
    "data, in grey": lambda data: noise(12, 9, 9),
    "data, with alpha": lambda data: noise(12, 9, 9, 4),
    "targets, as an ndarray": lambda data: np.arange(12, dtype="i2"),
    "targets, as a tensor": lambda data: torch.rand(12, 2),
    "targets, as floats": lambda data: [0.1] * 12,
    "targets, as text": lambda data: list("abcdefghijkl"),
    "targets, as None": lambda data: [None] * 12,
    "targets, too few": lambda data: [0],
    "targets, too large": lambda data: [2**70] * 12,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_shows_in_the_next_batch(change):
    def between(loader):
        setattr(loader.dataset, change.partition(",")[0], CHANGES[change](in_memory("CIFAR10", None)))

    assert_unchanged(lambda: DataLoader(in_memory("CIFAR10", training()), 4, True), between)


def test_a_subclass_with_its_own_samples_is_left(whole):
    class Indexed(datasets.CIFAR10):
        def __getitem__(self, index):
            return *super().__getitem__(index), index

    assert_unchanged(lambda: DataLoader(in_memory(Indexed, training()), 4))
    found = tde.explain(DataLoader(in_memory(Indexed, training()), 4))
    assert not whole and "__getitem__" in str(found.left) and "RandomResizedCrop" in found.taken


def truncate(path):
    Image.fromarray(noise(90, 90, 3)).save(path)
    os.truncate(path, 2000)


@pytest.mark.parametrize("allowed", [False, True])
@pytest.mark.parametrize("spoil", [truncate, os.remove, lambda path: os.truncate(path, 0)])
def test_a_broken_file(spoil, allowed, tmp_path, threads, whole, monkeypatch):
    data = datasets.ImageFolder(write_folder(tmp_path), training())
    spoil(path := data.samples[5][0])
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", allowed)
    before = threading.active_count()
    assert_unchanged(lambda: DataLoader(data, 4))
    assert threading.active_count() == before
    if not (allowed and spoil is truncate):
        with installed(), pytest.raises(OSError, match=path):
            list(DataLoader(data, 4))


def test_pillows_limit_on_pixels_holds(folder, threads, whole, monkeypatch):
    loader = DataLoader(datasets.ImageFolder(folder, training()), 8)
    assert not tde.explain(loader).left
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 900)
    with installed(), pytest.warns(Image.DecompressionBombWarning):
        list(loader)
    with pytest.warns(Image.DecompressionBombWarning):
        assert_unchanged(lambda: loader)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert Image.DecompressionBombError in assert_unchanged(lambda: loader)


def test_files_are_decoded_on_as_many_threads_as_torch_has(folder, threads, whole, monkeypatch):
    loader, seen, stock = DataLoader(datasets.ImageFolder(folder, training()), 8), set(), files._decoded
    tde.explain(loader)
    monkeypatch.setattr(files, "_decoded", lambda file: seen.add(threading.current_thread()) or stock(file))
    with installed():
        list(loader)
    assert len(seen) <= threads and (threading.current_thread() in seen) == (threads == 1)


def test_a_loader_of_ones_own_is_called(folder):
    data = datasets.ImageFolder(folder, training(), loader=lambda path: Image.open(path).convert("L"))
    assert_unchanged(lambda: DataLoader(data, 4))
    assert tde.explain(DataLoader(data, 4)).left == {"ImageFolder": "it has a loader of its own"}


def test_explain_draws_nothing_and_opens_no_file(tmp_path):
    data = datasets.ImageFolder(write_folder(tmp_path), v1.Compose([v1.RandomRotation(9), *ending()]))
    [os.truncate(path, 0) for path, _ in data.samples]
    state = torch.get_rng_state()
    assert tde.explain(DataLoader(data, 4)).taken == [
        "ImageFolder",
        "RandomRotation",
        "ToTensor",
        "Normalize",
        "default_collate",
    ]
    assert torch.equal(torch.get_rng_state(), state)


def test_check_compares_whole_batches(folder, tmp_path):
    (tmp_path / "train.py").write_text(
        "import torch, torchvision.transforms as T, torchvision.datasets as D\n"
        f"data = D.ImageFolder({str(folder)!r}, T.Compose([T.RandomResizedCrop(9), T.ToTensor()]))\n"
        "list(torch.utils.data.DataLoader(data, 4))"
    )
    done = isolated.python("-m", "torch_dlpack_ext", "--check", tmp_path / "train.py")
    assert done.returncode == 0, done.stderr
    assert (
        "  2  DataLoader of an ImageFolder (RandomResizedCrop, ToTensor)" in done.stderr
        and "--image-cache" in done.stderr
    )


def test_the_readme_has_the_real_output_of_explain():
    transform = v1.Compose([v1.RandomCrop(32, padding=4), v1.RandomHorizontalFlip(), *ending()])
    printed = tde.explain(DataLoader(in_memory("CIFAR10", transform), 4))
    assert f"```text\n{printed}\n```" in (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")


def test_a_sampler_of_tensors(folder, whole):
    data = datasets.ImageFolder(folder, training())
    assert_unchanged(lambda: DataLoader(data, 4, sampler=SubsetRandomSampler(torch.randperm(8))))
    assert whole == [True] * 2


@pytest.mark.parametrize("cache", [None, "1M"])
@pytest.mark.parametrize("what", ["size", "transform"])
def test_a_change_in_the_middle_of_a_batch(what, cache, folder, threads, whole):
    def make():
        def grow(value):
            first.size = [first.size[0] + 1] if what == "size" else first.size
            data.transform = data.transform if what == "size" else v1.CenterCrop(5)
            return value

        first = v1.Resize([9])
        data = datasets.ImageFolder(folder, v1.Compose([first, grow]))
        return DataLoader(data, 4, collate_fn=list)

    assert_unchanged(make, epochs=2, image_cache=cache)


def test_an_argument_that_torchvision_refuses():
    transform = v1.Compose([v1.Resize(20, "bicubic"), v1.ToTensor()])
    assert TypeError in assert_unchanged(lambda: DataLoader(in_memory("CIFAR10", transform), 4))
