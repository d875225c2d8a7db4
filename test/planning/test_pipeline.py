"""The native edits against Pillow and NumPy. It needs no torchvision, so it runs under the sanitizers too."""

import random
from types import SimpleNamespace as Native

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps

from torch_dlpack_ext import _C
from torch_dlpack_ext._images.resized import installed_order

FILTERS = {"nearest": Image.NEAREST, "bilinear": Image.BILINEAR, "bicubic": Image.BICUBIC}
ENHANCERS = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)


@pytest.fixture(params=["fastest", "portable"], autouse=True)
def kernels(request):
    _C._force_portable(request.param == "portable")
    yield
    _C._force_portable(False)


def pipeline(steps, levels=None):
    endings = {count: (None if levels is None else levels[:count], levels is not None) for count in (1, 3)}
    return _C._Pipeline(steps, installed_order(), 2**28, endings)


def turned_hue(image, steps):
    hue, *others = image.convert("HSV").split()
    return Image.merge("HSV", [hue.point(lambda level: (level + steps) % 256), *others]).convert("RGB")


def jitter(tone, amount):
    return Native(kind="Jitter", amounts=[(amount, amount) if at == tone else None for at in range(4)])


def random_edit(rng, image):
    """A step with nothing left to chance, and what Pillow makes of the image."""
    kind, name = rng.randrange(7), rng.choice(list(FILTERS))
    fill = [rng.randrange(256) for _ in image.getbands()]
    if kind == 0:
        size = rng.randint(2, 40), rng.randint(2, 40)
        step = Native(kind="Resize", size=size, shorter=0, longest=0, filter=name)
        return step, image.resize(size[::-1], FILTERS[name])
    if kind == 1:
        axis = rng.choice(["down", "across"])
        return Native(kind="Flip", axis=axis), (ImageOps.flip if axis == "down" else ImageOps.mirror)(image)
    if kind == 2:
        left, top, right, bottom = widths = [rng.randrange(min(image.size)) for _ in range(4)]
        border = rng.choice(["constant", "edge", "reflect", "symmetric"])
        step = Native(kind="Pad", widths=widths, border=border, fill=fill)
        if border == "constant":
            return step, ImageOps.expand(image, tuple(widths), tuple(fill))
        around = [(top, bottom), (left, right), (0, 0)][: np.asarray(image).ndim]
        return step, Image.fromarray(np.pad(np.asarray(image), around, border))
    if kind == 3:
        widths = [rng.randrange(side // 2) for side in image.size * 2]
        step = Native(kind="Pad", widths=[-each for each in widths], border="edge", fill=[0])
        return step, ImageOps.crop(image, tuple(widths))
    if kind == 4:
        degrees = float(np.float32(rng.choice([rng.uniform(-400, 400), 90 * rng.randint(-4, 4)])))
        centre = (rng.uniform(-9, 40), rng.randint(1, 9)) if degrees % 180 and rng.random() < 0.3 else None
        expand = rng.random() < 0.5
        step = Native(
            kind="RandomRotation",
            degrees=(degrees, degrees),
            centre=centre,
            expand=expand,
            filter=name,
            fill=fill,
        )
        return step, image.rotate(degrees, FILTERS[name], expand, centre, fillcolor=tuple(fill))
    if kind == 5:
        tone, factor = rng.randrange(3), float(np.float32(rng.uniform(0, 2)))
        return jitter(tone, factor), ENHANCERS[tone](image).enhance(factor)
    mode = rng.choice(["L", "RGB"])
    return Native(kind="Grey", channels=len(mode)), image.convert("L").convert(mode)


def layouts(image):
    pixels = np.array(image)
    yield image
    yield pixels
    yield pixels[::-1, ::-1].copy()[::-1, ::-1]
    yield np.asfortranarray(pixels)


@pytest.mark.parametrize("seed", range(4))
def test_random_edits(seed):
    rng = random.Random(seed)
    levels = (
        torch.randn(3, 256, dtype=torch.float64)
        .mul(99)
        .to([torch.half, torch.float, torch.double, torch.int8][seed])
    )
    for _ in range(100):
        mode, size = rng.choice(["L", "RGB"]), (rng.randint(2, 50), rng.randint(2, 50))
        source = expected = Image.frombytes(mode, size, rng.randbytes(size[0] * size[1] * len(mode)))
        steps = []
        for _ in range(rng.randrange(5)):
            step, expected = random_edit(rng, expected)
            steps.append(step)
        planes = torch.from_numpy(np.atleast_3d(np.array(expected))).permute(2, 0, 1)
        mapped = torch.stack([levels[at][plane.long()] for at, plane in enumerate(planes)])
        for given in layouts(source):
            for fused, wanted in ((pipeline(steps), planes), (pipeline(steps, levels), mapped)):
                recipe = fused.draw(len(mode), *size[::-1], torch.Generator())
                assert torch.equal(fused.sample(recipe, given), wanted), steps
        batch = fused.batch(np.stack([np.zeros_like(source), source]), [1, 1])
        assert torch.equal(batch, torch.stack([mapped, mapped])), steps


@pytest.mark.slow
def test_the_hue_of_every_colour():
    colours = np.arange(2**24, dtype="<u4").view("u1").reshape(4096, 4096, 4)[..., :3]
    fused = pipeline([jitter(3, -0.3)])
    found = fused.sample(fused.draw(3, 4096, 4096, torch.Generator()), colours).permute(1, 2, 0)
    assert np.array_equal(found, turned_hue(Image.fromarray(colours), -76))


def test_an_image_of_another_shape_than_was_drawn_for_is_refused():
    fused = pipeline([])
    with pytest.raises(ValueError, match="has changed its mode or its size"):
        fused.sample(fused.draw(3, 9, 9, None), np.zeros((9, 8, 3), "u1"))


def test_the_store_finds_what_fits_and_nothing_else():
    store, rng = _C._SharedStore(2**17, None), random.Random(0)
    values = {b"key %d" % number: rng.randbytes(rng.randrange(1, 2000)) for number in range(400)}
    for key, value in values.items():
        store.keep(key, value[:7], value[7:])
    found = {key: start for key in values if (start := store.find(key)) is not None}
    assert 100 < len(found) < 200 and 0 <= store.room < 2000
    assert all(memoryview(store)[at : at + len(values[key])] == values[key] for key, at in found.items())
