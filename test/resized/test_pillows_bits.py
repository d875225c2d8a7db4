"""Resized against Pillow itself, whichever version is installed."""

import functools
import random
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from images import MODES, noise, portable_kernels, random_options, random_part
from libraries import library
from PIL import Image

import torch_dlpack_ext as tde
from torch_dlpack_ext._images import pillow

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

BANDS = ["RGB"] * 4 + ["L", "L", "RGBA", "LA", "LAB", "CMYK", "YCbCr", "HSV", "RGBX", "RGBa", "La"]


def cut(image, part):
    return image.crop((part[1], part[0], part[1] + part[3], part[0] + part[2])) if part else image


def by_pillow(image, size, box=None, window=None, flip=False, mode="bilinear"):
    values = np.asarray(cut(cut(image, box).resize(size[::-1], Image.Resampling[mode.upper()]), window))
    return values[:, ::-1] if flip else values


def picture(bands, rows, columns, seed=0):
    """Half of them have only the two extremes, for which a cubic overshoots most."""
    values = np.random.default_rng(seed).integers(0, 256, (Image.getmodebands(bands), rows, columns), "u1")
    return Image.merge(bands, list(map(Image.fromarray, values // 128 * 255 if seed % 2 else values)))


def random_case(rng):
    rows, columns = (rng.choice([1, 2, rng.randint(3, 40), rng.randint(40, 300)]) for _ in "hw")
    options = random_options(rng, rows, columns)
    del options["antialias"]
    return rows, columns, options


def assert_on_both_tables(image, expected, options):
    assert np.array_equal(tde.Resized(image, **options), expected), options
    with portable_kernels():
        assert np.array_equal(tde.Resized(image, **options), expected), options


@pytest.mark.parametrize("seed", range(40))
def test_random_pictures(seed):
    rng = random.Random(seed)
    for turn in range(15):
        rows, columns, options = random_case(rng)
        image = picture(rng.choice(BANDS), rows, columns, turn)
        assert_on_both_tables(image, by_pillow(image, **options), options)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("bands", ["L", "RGB"])
@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((1080, 1920), (224, 224)),
        ((500, 375), (224, 224)),
        ((9000, 40), (3, 41)),
        ((8, 9000), (7, 2)),
        ((3, 2), (900, 700)),
    ],
)
def test_extreme_scales_and_large_images(shape, size, bands, mode):
    image = picture(bands, *shape, seed=1)
    assert_on_both_tables(image, by_pillow(image, size, mode=mode), {"size": size, "mode": mode})


def laid_out_at_random(rng, values):
    """The same values, which end with their memory, so that AddressSanitizer sees any read past it."""
    order = rng.choice([(0, 1, 2)] * 4 + [(2, 0, 1), (1, 0, 2)])
    steps = [rng.choice([1, 1, 1, -1, -1, 2]) for _ in order]
    room = [side * abs(step) for side, step in zip(values.shape, steps, strict=True)]
    room[2] += rng.random() < 0.3
    memory = np.zeros([room[axis] for axis in order], "u1").transpose(np.argsort(order))
    array = memory[tuple(slice(None, None, step) for step in steps)][..., : values.shape[2]]
    array[...] = values
    return array


@pytest.mark.parametrize("seed", range(40))
def test_an_array_of_any_layout_has_pillows_arithmetic_in_the_order_of_version_13(seed):
    rng = random.Random(seed)
    for _ in range(10):
        rows, columns, options = random_case(rng)
        options["mode"] = rng.choice(MODES[1:])
        values = noise(rows, columns, rng.choice([1, 2, 3, 3, 3, 4, 5]))
        (height, width), old = options["size"], (options["box"] or (0, 0, rows, columns))[2:]
        is_height_first = old[0] > height and old[0] - height > 2 * (old[1] - width)
        between = (height, old[1]) if is_height_first else (old[0], width)
        planes = (Image.fromarray(values[..., at].copy()) for at in range(values.shape[2]))
        planes = (by_pillow(each, between, options["box"], mode=options["mode"]) for each in planes)
        planes = [by_pillow(Image.fromarray(each), **options | {"box": None}) for each in planes]
        assert_on_both_tables(laid_out_at_random(rng, values), np.stack(planes, -1), options)


@pytest.mark.parametrize("bands", ["P", "1", "PA"])
def test_indices_and_bits_are_picked_as_pillow_picks(bands):
    image, rng = picture("L", 50, 60).convert(bands), random.Random(0)
    for side in range(1, 130):
        options = {"size": (side, 131 - side), "box": random_part(rng, 50, 60), "mode": "nearest"}
        assert np.array_equal(tde.Resized(image, **options), by_pillow(image, **options))


@pytest.mark.parametrize("mode", MODES)
def test_the_usual_modes_never_call_pillow(mode, monkeypatch):
    images = [tde.Resized(picture(bands, 9, 9), (4, 5), mode=mode) for bands in ("RGB", "L")]
    monkeypatch.setattr(Image.Image, "resize", None)
    assert [tde.tensor(each).shape for each in images] == [(4, 5, 3), (4, 5)]


def test_a_pillow_with_other_values_does_the_work_itself(monkeypatch):
    resize, image = Image.Image.resize, picture("RGB", 30, 40)
    monkeypatch.setattr(Image.Image, "resize", lambda *each: resize(*each).point(lambda level: level ^ 1))
    monkeypatch.setattr(pillow, "installed_order", functools.cache(pillow.installed_order.__wrapped__))
    assert np.array_equal(tde.Resized(image, (7, 9), flip=True), by_pillow(image, (7, 9), flip=True))


def test_images_that_pillow_resizes_join_the_others_in_a_batch():
    images = [picture(bands, 30, 40, at) for at, bands in enumerate(["RGBA", "CMYK", "RGBA"])]
    found = tde.stack([tde.Resized(each, (7, 9)) for each in images], permute=(2, 0, 1), scale=0.5)
    assert np.array_equal(found.permute(0, 2, 3, 1), [by_pillow(each, (7, 9)) / 2 for each in images])


@pytest.mark.parametrize("name", ["NEAREST", "BILINEAR", "BICUBIC", "LANCZOS", "BOX", "HAMMING"])
def test_pillows_names_for_a_mode(name):
    image = picture("RGB", 30, 40)
    for mode in (name.lower(), Image.Resampling[name], int(Image.Resampling[name])):
        assert np.array_equal(tde.Resized(image, (7, 50), mode=mode), by_pillow(image, (7, 50), mode=name))


@pytest.mark.jobs
def test_torchvisions_names_for_a_mode():
    transforms, image = library("torchvision.transforms"), picture("RGB", 30, 40)
    for mode in transforms.InterpolationMode:
        assert np.array_equal(tde.Resized(image, (7, 50), mode=mode), transforms.Resize((7, 50), mode)(image))


@pytest.mark.parametrize("suffix", ["bmp", "tiff", "pgm"])
def test_a_file_that_pillow_maps_may_be_overwritten(suffix, tmp_path):
    image, path = picture("L", 300, 400), tmp_path / f"grey.{suffix}"
    image.save(path)
    resized = tde.Resized(Image.open(path), (7, 9))
    path.write_bytes(b"")
    assert np.array_equal(resized, by_pillow(image, (7, 9)))


def test_a_window_of_a_huge_result_costs_only_itself():
    image = picture("RGB", 20, 20)
    found = tde.tensor(tde.Resized(image, (50_000, 50_000), window=(0, 0, 2, 3)))
    assert torch.equal(found, torch.tensor(image.getpixel((0, 0)), dtype=torch.uint8).expand(2, 3, 3))


@pytest.mark.jobs
def test_the_manuals_centre_crop_is_torchvisions():
    page = (Path(__file__).parents[2] / "docs" / "images.md").read_text(encoding="utf-8")
    names = {"tde": tde}
    exec(re.search(r"def centre_crop.*?\n\n", page, re.DOTALL)[0], names)
    transforms, rng = library("torchvision.transforms"), random.Random(0)
    usual = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224)])
    for _ in range(20):
        image = picture("RGB", rng.randint(100, 600), rng.randint(100, 600))
        assert np.array_equal(names["centre_crop"](image), usual(image))
