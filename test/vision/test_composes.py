"""A Compose under install() gives torchvision's own results and draws, wherever it is called."""

import copy
import gc
import io
import os
import pickle
import random
import weakref

import isolated
import numpy as np
import pytest
import torch
from imaging import MEAN, STD, ending, photo, random_transform
from loader_checks import assert_unchanged, installed, to_the_bit
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

import torch_dlpack_ext as tde
from torch_dlpack_ext import _C
from torch_dlpack_ext._planning import recognising
from torch_dlpack_ext._planning.torchvision_steps import fusing, runs, transforms

SEEDS = int(os.environ.get("PLANNER_SEEDS", "4"))
both_versions = pytest.mark.parametrize("T", [v1, v2], ids=["v1", "v2"])


class Own:
    def __init__(self, transform, make=photo):
        self.transform, self.make = transform, make

    def __len__(self):
        return 5

    def __getitem__(self, index):
        given = self.make(index)
        result = self.transform(given)
        return result, result is given


def samples(transform, make=photo):
    return DataLoader(Own(transform, make), None, collate_fn=lambda sample: sample)


@pytest.fixture
def fused(monkeypatch):
    """The number of steps in each run that has given a result."""
    counts, stock = [], fusing.Run.on_image

    def on_image(run, image, generator=None):
        result = stock(run, image, generator)
        counts.extend([run.steps] * (result is not None and generator is None))
        return result

    monkeypatch.setattr(fusing.Run, "on_image", on_image)
    return counts


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_transforms(seed, fused):
    rng = random.Random(seed)
    _C._force_portable(seed % 2 == 1)
    try:
        for _ in range(150):
            transform = random_transform(rng, to_one_size=False)
            mode = rng.choice(["RGB"] * 6 + ["L"] * 3 + ["RGBA", "P", "CMYK", "I", "F", "1"])
            info = rng.choice([{}, {"dpi": (3, 4)}, {"transparency": 3 if mode == "L" else (1, 2, 3)}])

            def make(index, mode=mode, info=info):
                image = photo(index, mode)
                image.info.update(info if mode in ("L", "RGB") else {})
                return image

            try:
                assert_unchanged(lambda transform=transform, make=make: samples(transform, make))
            except AssertionError as error:
                raise AssertionError(f"{transform} on {mode} with {info}: {str(error)[:400]}") from None
    finally:
        _C._force_portable(False)
    assert len(fused) > 200


@both_versions
def test_every_transform_in_the_table_is_taken(T, fused):
    steps = [
        T.Resize(30),
        T.Pad(2),
        T.RandomApply(torch.nn.ModuleList([T.ColorJitter(0.4, 0.4, 0.4, 0.1), T.RandomRotation(9)])),
        T.Compose([T.RandomGrayscale(), T.RandomVerticalFlip(), T.RandomHorizontalFlip()]),
        T.RandomResizedCrop(24),
        T.RandomCrop(20, 1),
        T.CenterCrop(16),
        T.Grayscale(3),
        *ending(T),
        T.RandomErasing(),
        v2.ToPureTensor(),
    ]
    transform = T.Compose(steps)
    assert_unchanged(lambda: samples(transform), epochs=2)
    assert fused[-5:] == [len(steps)] * 5
    assert list(tde.explain(DataLoader(Own(transform))).left) == ["Own"]


@both_versions
def test_the_runs_around_an_unknown_step_are_fused(T, fused):
    transform = T.Compose([T.ToPILImage(), T.Resize(30), T.RandomCrop(9), T.RandAugment(), *ending(T)])
    assert_unchanged(lambda: samples(transform, lambda index: np.array(photo(index))))
    assert fused[-2:] == [2, len(ending(T))]


def replace_forward(step):
    step.forward = lambda image: image.rotate(9)


CHANGES = {
    "a probability": lambda steps: setattr(steps[1], "p", 1 - steps[1].p),
    "a size": lambda steps: setattr(steps[0], "size", [steps[0].size[0] + 1, 9]),
    "a list in place": lambda steps: steps[-1].mean.__setitem__(0, steps[-1].mean[0] + 0.1),
    "a tensor in place": lambda steps: steps[-1].std[0].mul_(2),
    "a new step": lambda steps: steps.insert(2, v1.Pad(1)),
    "a hook": lambda steps: steps[1].register_forward_hook(lambda _, __, image: image.rotate(9)),
    "a method": lambda steps: replace_forward(steps[1]),
    "the class": lambda steps: setattr(steps[1], "__class__", v1.RandomVerticalFlip),
}


@both_versions
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_shows_in_the_next_sample(T, change, fused):
    def make():
        normalise = T.Normalize(list(MEAN), torch.tensor(STD))
        return samples(T.Compose([T.Resize((9, 9)), T.RandomHorizontalFlip(0.9), *ending(T)[:-1], normalise]))

    def sometimes(loader):
        if random.random() < 0.3:
            CHANGES[change](loader.dataset.transform.transforms)

    assert_unchanged(make, sometimes, epochs=3)
    assert fused


PATCHES = {
    "a class": (v1.RandomHorizontalFlip, "forward", lambda self, image: image.rotate(9)),
    "a function": (v1.functional, "hflip", lambda image: image.rotate(9)),
    "a kernel": (v1._functional_pil, "hflip", lambda image: image.rotate(9)),
    "Pillow": (Image.Image, "transpose", lambda self, method: self.rotate(9)),
    "torch": (torch, "rand", lambda *size: torch.ones(size)),
    "the limit": (Image, "MAX_IMAGE_PIXELS", 20),
}


@pytest.mark.parametrize("patch", PATCHES)
def test_a_patch_is_followed(patch, monkeypatch, fused):
    transform = v1.Compose([v1.RandomHorizontalFlip(1), v1.CenterCrop(9), v1.ToTensor()])
    before = assert_unchanged(lambda: samples(transform))
    assert fused[-1] == 3
    monkeypatch.setattr(*PATCHES[patch])
    assert assert_unchanged(lambda: samples(transform)) != before


@both_versions
def test_subclasses(T, fused):
    class Renamed(T.RandomHorizontalFlip):
        def __repr__(self):
            return "renamed"

    class Moody(T.RandomHorizontalFlip):
        p = property(lambda self: random.random(), lambda self, value: None)

    for kind, count in ((Renamed, 2), (Moody, 1)):
        assert_unchanged(lambda kind=kind: samples(T.Compose([kind(), T.PILToTensor()])))
        assert fused[-1] == count


def test_settings_that_change_torchvisions_results(fused):
    transform = v2.Compose([v2.RandomResizedCrop(9), *ending(v2), v2.RandomErasing()])
    assert_unchanged(lambda: samples(transform))
    with tv_tensors.set_return_type("TVTensor"), torch.inference_mode():
        assert_unchanged(lambda: DataLoader(Own(transform), 2))
    torch.set_default_dtype(torch.float64)
    try:
        assert_unchanged(lambda: samples(transform))
    finally:
        torch.set_default_dtype(torch.float32)


def test_v2_with_more_than_an_image():
    def with_mask(image):
        mask = tv_tensors.Mask(np.array(image)[..., 0])
        return transform(image, mask), transform({"image": image, "mask": mask})

    transform = v2.Compose([v2.RandomResizedCrop(9), *ending(v2)])
    assert_unchanged(lambda: samples(with_mask))


@pytest.mark.parametrize("keep", [0.5, 1])
def test_an_image_that_is_not_loaded_yet(keep, fused):
    def opened(index):
        photo(index, least=60).save(file := io.BytesIO(), "JPEG")
        return Image.open(io.BytesIO(file.getvalue()[: int(file.tell() * (keep if index == 3 else 1))]))

    transform = v1.Compose([v1.RandomResizedCrop(9), v1.RandomHorizontalFlip(), v1.ToTensor()])
    assert (OSError in assert_unchanged(lambda: samples(transform, opened))) == (keep < 1)
    assert fused


def test_a_step_that_gives_other_bits_than_the_library_is_handed_back(monkeypatch, fused):
    transform = v1.Compose([v1.CenterCrop(9), v1.RandomHorizontalFlip(1), v1.ToTensor()])
    wrong = transforms.TABLE["RandomVerticalFlip"]
    monkeypatch.setitem(transforms.TABLE, "RandomHorizontalFlip", wrong)
    forgetting = (transforms.kind_of.cache_clear, recognising.verdicts.clear, runs.kept.clear)
    try:
        [forget() for forget in forgetting]
        assert_unchanged(lambda: samples(transform))
        assert set(fused) == {1}
        assert tde.explain(DataLoader(Own(transform))).left["RandomHorizontalFlip"] == recognising.DISAGREES
    finally:
        [forget() for forget in forgetting]


def test_an_argument_with_no_kernel_is_named():
    transform = v1.Compose([v1.Resize(9, v1.InterpolationMode.LANCZOS), v1.ToTensor(), v1.CenterCrop(4)])
    found = tde.explain(DataLoader(Own(transform)))
    assert "ToTensor" in found.taken
    assert "no kernel for its interpolation" in found.left["Resize"] and "tensor" in found.left["CenterCrop"]


@both_versions
def test_a_compose_is_left_as_it_was_and_is_not_kept_alive(T):
    data = Own(None)
    data.transform = T.Compose([T.Resize(9), lambda image, data=data: image, *ending(T)])
    plain = T.Compose([T.Resize(9), *ending(T)])
    pickled, code = pickle.dumps(plain), (v1.Compose.__call__.__code__, v2.Compose.forward.__code__)
    with installed():
        [(data[index], plain(photo(index))) for index in range(3)]
        assert pickle.dumps(plain) == pickled
        assert to_the_bit(copy.deepcopy(plain)(photo(0))) == to_the_bit(plain(photo(0)))
        reference = weakref.ref(data)
        del data
        gc.collect()
        assert reference() is None
    assert code == (v1.Compose.__call__.__code__, v2.Compose.forward.__code__)


def test_a_compiled_compose_is_still_one_graph():
    transform = v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)])
    pixels, graphs = transform_input(), []
    with installed():
        compiled = torch.compile(transform, backend=lambda graph, _: graphs.append(graph) or graph)
        assert torch.equal(compiled(pixels), transform(pixels))
    ours = len(graphs)
    torch._dynamo.reset()
    torch.compile(transform, backend=lambda graph, _: graphs.append(graph) or graph)(pixels)
    assert len(graphs) == 2 * ours > 0


def transform_input():
    return v1.PILToTensor()(photo(0))


PROGRAM = """
import sys
assert "torchvision" not in sys.modules
from PIL import Image
from torchvision import transforms as v1
assert "torchvision.transforms.v2" not in sys.modules
from torchvision.transforms import v2
for T in (v1, v2):
    for _ in range(3):
        T.Compose([T.RandomResizedCrop(9), T.PILToTensor()])(Image.effect_noise((30, 20), 9))
"""


def test_the_launcher_reaches_a_later_import_and_checks_each_call(tmp_path):
    (tmp_path / "serve.py").write_text(PROGRAM)
    done = isolated.python("-m", "torch_dlpack_ext", "--check", tmp_path / "serve.py")
    assert done.returncode == 0, done.stderr
    assert "  4  torchvision's Compose" in done.stderr
    assert "a mode or a tracer" not in done.stderr


def test_the_sign_of_a_zero_counts():
    for zero in (0.0, -0.0):
        assert_unchanged(
            lambda zero=zero: samples(v1.Compose([v1.ToTensor(), v1.RandomErasing(1, value=zero)]))
        )


def test_a_file_that_no_step_touches_stays_unread():
    photo(0).save(file := io.BytesIO(), "JPEG")
    with installed():
        assert all(v1.Compose([v1.RandomHorizontalFlip(0)])(Image.open(file)).tile for _ in range(3))


def test_a_replaced_kernel_of_v2_is_followed(monkeypatch):
    transform = v2.Compose([v2.RandomHorizontalFlip(1), v2.ToImage()])
    before = assert_unchanged(lambda: samples(transform))
    kernels = v2.functional._utils._KERNEL_REGISTRY[v2.functional.horizontal_flip]
    monkeypatch.setitem(kernels, Image.Image, lambda image: image.rotate(9))
    assert assert_unchanged(lambda: samples(transform)) != before
