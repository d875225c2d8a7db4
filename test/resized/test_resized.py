"""Resized against torch's interpolate() in float64, and in each call that reads it."""

import copy
import io
import pickle
import random
from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from batch_checks import assert_no_reference_leaks, table
from images import MODES, noise, portable_kernels, random_options
from libraries import library
from PIL import Image, ImageSequence
from torch.utils.data import DataLoader

import torch_dlpack_ext as tde


def oracle(image, size, box=None, window=None, flip=False, mode="bilinear", antialias=True):
    source = image if torch.is_tensor(image) else tde.tensor(np.array(image))
    top, left, height, width = box or (0, 0, *source.shape[:2])
    crop = torch.atleast_3d(source[top : top + height, left : left + width]).contiguous().permute(2, 0, 1)
    how = {"mode": "nearest-exact"} if mode == "nearest" else {"mode": mode, "antialias": antialias}
    if how.get("antialias") and size[1] == 1:  # torch 2.10 is wrong for this, so each axis is made the width.
        narrow = torch.nn.functional.interpolate(crop[None].double(), (height, 1), **how)
        result = torch.nn.functional.interpolate(narrow.mT.contiguous(), size[::-1], **how).mT
    else:
        result = torch.nn.functional.interpolate(crop[None].double(), size, **how)
    result = result[0].permute(1, 2, 0).reshape(*size, *source.shape[2:])
    if not source.is_floating_point() and source.dtype != torch.bool:
        result = result.clamp(torch.iinfo(source.dtype).min, torch.iinfo(source.dtype).max)
    top, left, height, width = window or (0, 0, *size)
    result = result[top : top + height, left : left + width]
    return result.flip(1) if flip else result


def assert_as_oracle(image, size, **options):
    found = tde.tensor(tde.Resized(image, size, **options))
    assert found.dtype == tde.tensor(np.array(image)).dtype
    expected = oracle(image, size, **options)
    tolerance = {torch.float64: 1e-9, torch.float32: 1e-3, torch.float16: 0.25}.get(found.dtype, 1)
    if options.get("mode") == "nearest":
        tolerance = 0
    elif found.dtype == torch.uint8:
        # Bytes are rounded and clamped after the first axis, whichever that is, and a tie may go either way.
        old = (options.get("box") or (0, 0, *np.shape(image)))[2:4]
        first = options | {"window": None, "flip": False}
        halves = (
            oracle(image, each, **first).round().byte() for each in [(size[0], old[1]), (old[0], size[1])]
        )
        wholes = [oracle(each, size, **options | {"box": None}) for each in halves]
        expected, tolerance = min(wholes, key=lambda each: (each - found).abs().max()), 2
    torch.testing.assert_close(found.double(), expected, rtol=0, atol=tolerance)
    return found


def random_image(rng):
    """It ends with its memory, so that AddressSanitizer sees any read past it."""
    rows, columns = (rng.choice([1, 2, rng.randint(3, 40), rng.randint(40, 200)]) for _ in "hw")
    channels = rng.choice([(), (1,), (2,), (3,), (3,), (4,), (5,)])
    dtype = rng.choice(["u1"] * 8 + ["i1", ">u2", "i4", "i8", "f2", "f4", "f8"])
    values = np.random.default_rng(rng.getrandbits(32)).integers(0, 256, (rows, columns, *channels))
    image = (values // 128 * 255 if rng.random() < 0.3 else values).astype(dtype)
    if rng.random() < 0.2:
        image = np.moveaxis(np.moveaxis(image, -1, 0).copy(), 0, -1)
    steps = [1, 1, 1, -1, -1, 2]
    image = image[tuple(slice(None, None, rng.choice(steps)) for _ in image.shape)]
    return image[..., :3] if rng.random() < 0.3 and image.ndim == 3 else image


@pytest.mark.parametrize("seed", range(60))
def test_random_images_on_both_tables_of_kernels(seed):
    rng = random.Random(seed)
    for _ in range(12):
        image = random_image(rng)
        options = random_options(rng, *np.shape(image)[:2])
        found = assert_as_oracle(image, **options)
        with portable_kernels():
            assert torch.equal(tde.tensor(tde.Resized(image, **options)), found)


@pytest.mark.parametrize("mode", MODES[1:])
@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((1080, 1920, 3), (224, 224)),
        ((9000, 40), (3, 40)),
        ((8, 2500, 4), (8, 41)),
        ((4, 9000), (4, 2)),
        ((3, 2), (900, 700)),
    ],
)
def test_extreme_scales(shape, size, mode):
    assert_as_oracle((noise(*shape) // 128 * 255).astype("f4"), size, mode=mode)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", ["u1", "i8", "u8", "f4"])
def test_the_same_size_and_a_flat_image_lose_nothing(mode, dtype):
    image = noise(9, 40, 3).astype(dtype)
    assert np.array_equal(tde.Resized(image, (9, 40), mode=mode), image)
    assert np.allclose(tde.Resized(np.full_like(image, 255), (20, 7), mode=mode), 255, 1e-6, 0)


def test_the_widest_integers_are_clamped():
    image = np.array([[2**63 - 1] * 2 + [-(2**63)] * 2])
    found = np.asarray(tde.Resized(image, (1, 16), mode="bicubic"))[0]
    assert (found[:4] > 2**62).all()
    assert (found[-4:] < -(2**62)).all()


@pytest.mark.parametrize("mode", MODES)
def test_pixels_outside_the_box_have_no_say(mode):
    image = np.full((9, 9), np.nan)
    image[2:5, 3:8] = 1
    for size in [(2, 2), (20, 20)]:
        assert np.allclose(tde.Resized(image, size, box=(2, 3, 3, 5), mode=mode), 1)


@pytest.mark.parametrize("mode", ["I", "I;16", "F"])
def test_a_pil_image_of_wide_values_has_the_values_of_its_array(mode):
    assert_as_oracle(Image.fromarray(noise(30, 50)).convert(mode), (11, 70), box=(1, 2, 20, 40))


@pytest.mark.parametrize(
    "image", [Image.fromarray(noise(9, 9)).convert(mode) for mode in "P1"] + [noise(9, 9) > 9]
)
def test_indices_and_bits_take_only_nearest(image):
    assert_as_oracle(image, (27, 3), mode="nearest")
    with pytest.raises(ValueError, match="mode='nearest'"):
        tde.tensor(tde.Resized(image, (4, 20)))


def test_it_keeps_the_frame_that_a_file_was_at():
    file = io.BytesIO()
    first, *others = (Image.new("L", (3, 3), level) for level in (10, 100, 200))
    first.save(file, "TIFF", save_all=True, append_images=others)
    with Image.open(file) as opened:
        frames = [tde.Resized(frame, (1, 1)) for frame in ImageSequence.Iterator(opened)]
    assert tde.stack(frames).flatten().tolist() == [10, 100, 200]


def test_it_outlasts_the_file(tmp_path):
    Image.new("L", (3, 3), 7).save(tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as opened:
        image = tde.Resized(opened, (1, 1))
    assert tde.tensor(image).item() == 7


@pytest.mark.skipif(int(Image.__version__.partition(".")[0]) < 12, reason="an older Pillow's image is copied")
@pytest.mark.parametrize("mode", ["RGB", "F"])
def test_a_pil_image_in_several_blocks_is_read_where_it_lies(mode, monkeypatch):
    image = Image.fromarray(noise(2200, 2100)).convert(mode)
    expected = tde.tensor(tde.Resized(image.crop((7, 1800, 307, 2200)), (99, 50)))
    monkeypatch.setattr(Image.Image, "tobytes", None)
    assert torch.equal(tde.tensor(tde.Resized(image, (99, 50), box=(1800, 7, 400, 300))), expected)


def test_an_array_in_storage_is_asked_for_just_the_box():
    class Stored:
        shape = (10**6, 10**6)

        def __getitem__(self, box):
            assert box == (slice(5, 7), slice(9, 12))
            return noise(2, 3)

    assert np.array_equal(tde.Resized(Stored(), (2, 3), box=(5, 9, 2, 3)), noise(2, 3))


@pytest.mark.parametrize("image", [None, "photo.jpg", b"\xff\xd8"])
def test_what_is_not_decoded_is_refused(image):
    with pytest.raises(TypeError, match=f"decoded image.*{type(image).__name__}"):
        tde.Resized(image, (4, 4))


@pytest.mark.parametrize(
    "hold", [torch.from_numpy, jnp.asarray, memoryview, lambda a: tde.Resized(a, a.shape[:2])]
)
def test_any_array_is_an_image(hold):
    image = noise(20, 30, 3)
    assert np.array_equal(tde.Resized(hold(image), (7, 9)), tde.Resized(image, (7, 9)))


def resized_images(count=3, size=(6, 5)):
    return [tde.Resized(noise(20 + at, 50 - at, 3), size, flip=at % 2) for at in range(count)]


def written(shape, source):
    destination = np.zeros(shape[::-1], "i2").T
    tde.copy_into(destination, source)
    return torch.from_numpy(destination)


NORMALISE = {"permute": (2, 0, 1), "scale": 1 / 255, "mean": (0.1, 0.2, 0.3), "std": (1, 2, 3)}


@table(
    {
        "tensor": (tde.tensor,),
        "one image": (lambda images: tde.asarray(images[0], dtype=torch.half),),
        "collate": (tde.collate,),
        "Collator": (lambda images: tde.Collator()([{"x": image} for image in images])["x"],),
        "lists as records": (lambda images: tde.Collator()([[image, 1] for image in images])[0],),
        "as_tensors": (lambda images: tde.as_tensors({"x": images[0]})["x"],),
        "a Dataset": (lambda images: tde.stack(tde.Dataset(images)[[2, 0]], **NORMALISE),),
        "normalised": (partial(tde.stack, **NORMALISE, dtype=torch.bfloat16),),
        "a mean for each row": (partial(tde.stack, mean=np.arange(6).reshape(6, 1, 1)),),
        "a mean that is learnt": (partial(tde.stack, mean=torch.ones(3, requires_grad=True)),),
        "out": (lambda images: tde.stack(images, out=torch.zeros(3, 6, 5, 3)),),
        "copy_into": (partial(written, (3, 6, 5, 3)),),
        "padded": (partial(tde.pad, dim=(0, 1), multiple_of=4, side="left", value=7, **NORMALISE),),
        "cut": (partial(tde.pad, dim=1, length=3, truncate="left"),),
        "packed": (lambda images: tde.pack(images).values,),
        "mixed with arrays": (lambda images: tde.stack([images[0], np.ones((6, 5, 3)), images[0]]),),
        "an operator": (torch.ops.torch_dlpack_ext.stack,),
    },
    ("call",),
)
def test_every_call_reads_it_as_an_array(call):
    images = resized_images()
    torch.testing.assert_close(call(images), call([np.asarray(image) for image in images]), rtol=0, atol=0)


def test_a_large_batch_on_several_threads():
    images = resized_images(40, (131, 97)) * 8
    assert torch.equal(
        tde.stack(images, **NORMALISE), tde.stack([np.asarray(each) for each in images], **NORMALISE)
    )


def test_narrowing_is_checked():
    assert tde.stack([tde.Resized(np.full((4, 4), 300), (2, 2))], dtype=torch.int16).max() == 300
    with pytest.raises(OverflowError, match=r"arrays\[0\]\[0\]\[0\].*300"):
        tde.stack([tde.Resized(np.full((4, 4), 300), (2, 2))], dtype=torch.uint8)


def test_it_may_be_written_over_its_own_image():
    image = noise(90, 80, 3)
    expected = np.asarray(tde.Resized(image, (90, 80), box=(0, 0, 30, 30)))
    tde.copy_into(image, tde.Resized(image, (90, 80), box=(0, 0, 30, 30)))
    assert np.array_equal(image, expected)


def test_it_has_no_memory_to_share_or_to_write():
    (image,) = resized_images(1)
    assert (tde.describe(image).shape, tde.describe(image).shares_memory) == ((6, 5, 3), False)
    with pytest.raises(ValueError, match="resized"):
        tde.asarray(image, copy=False)
    with pytest.raises((ValueError, TypeError), match="dst"):
        tde.copy_into(image, np.zeros((6, 5, 3), "u1"))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("width", [1, 40])
def test_aten_resizes_what_requires_grad(mode, width):
    image = torch.rand(20, 30, 3, requires_grad=True)
    resized = tde.Resized(image, (7, width), box=(1, 2, 15, 20), flip=True, mode=mode)
    with torch.no_grad():
        expected = tde.tensor(resized)
    for batch in (tde.stack([resized])[0], tde.pad([resized], dim=(0, 1))[0], tde.as_tensor(resized)):
        torch.testing.assert_close(batch, expected)
        (gradient,) = torch.autograd.grad(batch.sum(), image)
        assert gradient[1:16, 2:22].sum().item() == pytest.approx(7 * width * 3)


class Marked(torch.Tensor):
    pass


@pytest.mark.parametrize("seed", range(20))
def test_aten_gives_bytes_the_same_bits(seed):
    rng = random.Random(seed)
    image = torch.from_numpy(noise(rng.randint(5, 60), rng.randint(5, 60), *rng.choice([(), (3,)])))
    options = random_options(rng, *image.shape[:2])
    found = tde.as_tensor(tde.Resized(image.as_subclass(Marked), **options))
    assert torch.equal(found, tde.tensor(tde.Resized(image, **options)))


@pytest.mark.parametrize("dtype", ["u1", "f4"])
@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("shape", [(1, 2**19), (2**19, 1)])
def test_a_line_is_turned_without_ever_being_a_square(shape, antialias, dtype):
    """The square would take hours."""
    found = np.asarray(tde.Resized(np.full(shape, 7, dtype), shape[::-1], antialias=antialias))
    assert found.shape == shape[::-1]
    assert np.allclose(found, 7, atol=1)
    if dtype == "f4":
        learnt = torch.full(shape, 7.0, requires_grad=True)
        assert np.allclose(
            tde.as_tensor(tde.Resized(learnt, shape[::-1], antialias=antialias)).detach(), 7, 0.01
        )


@pytest.mark.unsanitized
def test_a_sample_that_lacks_memory_for_its_scratch_is_named():
    endless = np.broadcast_to(np.uint8(1), (1, 2**50))
    with pytest.raises(MemoryError, match=r"arrays\[1\]"):
        tde.stack([tde.Resized(noise(9, 9), (2, 2)), tde.Resized(endless, (2, 2))])


@pytest.mark.parametrize("shape", [(3, 40, 50), (1, 5, 5), (4, 224, 224)])
def test_a_tensor_with_its_channels_first_is_told_how_to_permute(shape):
    image = torch.from_numpy(noise(*shape))
    with pytest.raises(ValueError, match=r"permute\(1, 2, 0\)"):
        tde.Resized(image, (8, 8))
    assert tde.Resized(image.permute(1, 2, 0), (8, 8)).shape == (8, 8, shape[0])
    assert tde.Resized(image.numpy(), (8, 8)).shape == (8, 8, shape[2])


def test_a_low_feature_map_that_has_been_permuted_is_taken():
    assert tde.Resized(torch.zeros(64, 3, 40).permute(1, 2, 0), (8, 8)).shape == (8, 8, 64)


@pytest.mark.jobs
@pytest.mark.parametrize("mode", MODES)
def test_a_mask_is_never_blended(mode):
    tv_tensors = library("torchvision.tv_tensors")
    classes = torch.from_numpy(noise(9, 12) // 128 * 20)
    found = tde.tensor(tde.Resized(tv_tensors.Mask(classes), (20, 7), mode=mode))
    assert torch.equal(found.double(), oracle(classes, (20, 7), mode="nearest"))
    assert torch.equal(
        tde.tensor(tde.Resized(tv_tensors.Mask(classes[..., None]), (20, 7), mode=mode))[..., 0], found
    )
    with pytest.raises(ValueError, match=r"permute.*mode='nearest'"):
        tde.Resized(tv_tensors.Mask(torch.zeros(7, 3, 3)), (2, 2), mode=mode)
    with pytest.raises(ValueError, match="permute"):
        tde.Resized(tv_tensors.Image(torch.zeros(3, 2, 2)), (2, 2), mode=mode)


@pytest.mark.jobs
def test_no_transform_of_torchvisions_passes_over_it():
    transforms, v2 = library("torchvision.transforms"), library("torchvision.transforms.v2")
    image = tde.Resized(Image.fromarray(noise(9, 9, 3)), (4, 4))
    steps = [v2.RandomVerticalFlip(1), v2.ColorJitter(1), v2.Normalize([0], [1]), v2.ToImage(), v2.Pad(1)]
    for step in steps:
        for sample in (image, {"image": image, "other": torch.zeros(3, 4, 4)}):
            with pytest.raises(TypeError, match="cannot take a Resized"):
                step(sample)
    for step in (transforms.RandomVerticalFlip(1), transforms.ToTensor(), v2.functional.vflip):
        with pytest.raises(TypeError):
            step(image)
    last = v2.Compose([v2.RandomVerticalFlip(1), v2.Lambda(lambda each: tde.Resized(each, (4, 4)))])
    assert last(Image.new("RGB", (9, 9))).shape == (4, 4, 3)


def test_aten_resizes_what_is_on_a_device():
    batch = tde.stack([tde.Resized(torch.empty(9, 9, 3, dtype=torch.uint8, device="meta"), (4, 5))])
    assert (batch.device.type, batch.dtype, batch.shape) == ("meta", torch.uint8, (1, 4, 5, 3))


def test_in_a_worker():
    samples = [(image, at) for at, image in enumerate(resized_images(4))]
    collator = tde.Collator({0: partial(tde.stack, **NORMALISE)})
    torch.testing.assert_close(
        list(DataLoader(samples, 4, num_workers=1, collate_fn=collator)), [collator(samples)]
    )


def test_it_pickles():
    image = tde.Resized(
        Image.fromarray(noise(9, 9)),
        (4, 5),
        box=(1, 2, 3, 4),
        window=(1, 1, 2, 3),
        flip=True,
        mode="bicubic",
        antialias=False,
    )
    for other in (pickle.loads(pickle.dumps(image)), copy.deepcopy(image)):
        assert (repr(other), np.asarray(other).tolist()) == (repr(image), np.asarray(image).tolist())


@table(
    {
        "box outside": ({"box": (5, 5, 5, 4)}, r"box.*9 x 9.*\(5, 5, 5, 4\)"),
        "box before": ({"box": (-1, 0, 2, 2)}, "box"),
        "empty box": ({"box": (0, 0, 0, 2)}, "box"),
        "box of floats": ({"box": (0.5, 0, 2, 2)}, "box"),
        "short box": ({"box": (2, 2)}, "box"),
        "window outside": ({"window": (1, 0, 4, 4)}, r"window.*4 x 4.*\(1, 0, 4, 4\)"),
        "a filter that only Pillow has": ({"mode": "lanczos"}, "mode.*this image.*'lanczos'"),
        "one number": ({"size": 4}, r"size.*\(height, width\)"),
        "no size": ({"size": (0, 4)}, "size"),
        "absurd size": ({"size": (10**6, 10**6)}, "size"),
        "endless side": ({"size": (1, 2**70)}, "size"),
        "mode": ({"mode": "area"}, "mode.*'area'"),
        "a number of OpenCV's": ({"mode": 2}, "mode.*found 2"),
        "Pillow's filter without antialias": (
            {"image": Image.new("L", (9, 9)), "mode": "box", "antialias": False},
            "antialias=True",
        ),
        "one axis": ({"image": noise(9)}, r"image.*\(9,\)"),
        "no pixels": ({"image": noise(0, 9)}, "image"),
    },
    ("options", "message"),
)
def test_a_bad_argument_is_named_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        tde.Resized(**{"image": noise(9, 9, 3), "size": (4, 4), **options})


def test_an_image_that_has_changed_is_an_error():
    array, tensor, picture = noise(9, 9), torch.zeros(9, 9), Image.new("L", (9, 9))
    images = [tde.Resized(each, (4, 4)) for each in (array, tensor, picture)]
    images.append(tde.Resized(picture, (4, 4), mode="lanczos"))
    array.resize((2, 2), refcheck=False)
    tensor.resize_(2, 2)
    picture.thumbnail((2, 2))
    for image in images:
        with pytest.raises(ValueError, match=r"\(9, 9\).*\(2, 2\)"):
            tde.stack([image])


def test_nothing_is_leaked():
    sources = [noise(9, 9), Image.new("L", (9, 9))]
    images = [tde.Resized(each, (4, 4)) for each in sources]
    assert_no_reference_leaks(
        [lambda: tde.stack(images), lambda: tde.stack([*images, 1])], [*sources, *images]
    )


def test_a_mean_for_channels_that_come_first_is_told_its_shape():
    with pytest.raises(ValueError, match=r"torch.tensor\(mean\).view\(3, 1, 1\)"):
        tde.stack([torch.ones(3, 4, 5)], mean=(1, 2, 3))


def test_values_do_not_depend_on_how_threads_share_the_rows():
    """Rows at the edge have larger weights than the others, and only some shares have such rows."""
    image, threads = tde.Resized(noise(2100, 900, 3), (260, 900)), torch.get_num_threads()
    try:
        results = []
        for count in (1, 2):
            torch.set_num_threads(count)
            results.append(tde.tensor(image))
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(*results)
