"""PIL images are read from their own memory where that is safe, and always give what NumPy gives."""

import io
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from PIL import Image

import torch_dlpack_ext as tde


def noise(mode="RGB", size=(7, 5)):
    data = np.random.default_rng(0).integers(0, 256, size[0] * size[1] * 4, np.uint8)
    if mode == "F":
        data = np.arange(size[0] * size[1], dtype="f4")
    return Image.frombytes(mode, size, data.tobytes())


def assert_reads_as_numpy(image):
    results = [convert(image) for convert in (tde.as_tensor, tde.asarray, tde.tensor)]
    array = np.asarray(image)
    native = array.view("u1") != 0 if array.dtype == bool else array.astype(array.dtype.name)
    expected = torch.from_numpy(native)
    for result in results:
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
        assert result.tolist() == expected.tolist()
        assert result.stride() == expected.stride() or result.numel() == 0
    assert tde.tensor([image, image]).tolist() == [expected.tolist()] * 2


@contextmanager
def allocating_with(setting, value):
    before = getattr(Image.core, f"get_{setting}")()
    getattr(Image.core, f"set_{setting}")(value)
    try:
        yield
    finally:
        getattr(Image.core, f"set_{setting}")(before)


@pytest.mark.parametrize("size", [(7, 5), (2, 2), (67, 33), (1, 4), (4, 1), (1, 1), (0, 3), (3, 0)])
@pytest.mark.parametrize("mode", Image.MODES)
def test_every_mode_and_size(mode, size):
    assert_reads_as_numpy(noise(mode, size))


@pytest.mark.parametrize("mode", Image.MODES)
def test_own_memory_is_read_but_never_shared(mode):
    image = noise(mode)
    description = tde.describe(image)
    assert description.protocol == ("array_interface" if mode == "LAB" else "arrow")
    assert not description.shares_memory
    before = image.tobytes()
    for convert in (tde.as_tensor, tde.asarray):
        convert(image).zero_()
    assert image.tobytes() == before
    with pytest.raises(ValueError, match="cannot share"):
        tde.asarray(image, copy=False)
    with pytest.raises(ValueError, match="read-only"):
        tde.copy_into(image, tde.tensor(image))


def test_a_later_change_to_the_image_is_not_seen():
    image = Image.new("L", (4, 4), 1)
    result = tde.as_tensor(image)
    image.paste(2, (0, 0, 4, 4))
    assert result.eq(1).all()


@pytest.mark.parametrize("clears_flag", [False, True])
@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("mode", ["L", "RGBA", "I;16"])
def test_image_over_a_foreign_buffer(mode, direction, clears_flag):
    image = Image.frombuffer(mode, (7, 5), bytes(range(140)), "raw", mode, 0, direction)
    if clears_flag:
        image.readonly = 0
    assert_reads_as_numpy(image)


@pytest.mark.parametrize(
    ("setting", "value"), [("alignment", 64), ("block_size", 4096), ("use_block_allocator", 1)]
)
@pytest.mark.parametrize("size", [(67, 129), (64, 129)])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_image_that_was_allocated_another_way(mode, size, setting, value):
    with allocating_with(setting, value):
        image = noise(mode, size)
    assert_reads_as_numpy(image)


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "gif", "tiff", "ppm"])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_file_that_is_not_loaded_yet(tmp_path, mode, suffix):
    noise(mode).save(tmp_path / f"image.{suffix}")
    with Image.open(tmp_path / f"image.{suffix}") as image:
        assert_reads_as_numpy(image)


def test_truncated_and_closed_images_raise_pillows_error():
    file = io.BytesIO()
    noise(size=(64, 64)).save(file, "png")
    with pytest.raises(OSError, match="truncated"):
        tde.tensor(Image.open(io.BytesIO(file.getvalue()[:2000])))
    closed = noise()
    closed.close()
    with pytest.raises(ValueError, match="closed image"):
        tde.tensor(closed)


def test_subclass_that_redefines_its_array():
    class Constant(Image.Image):
        __array_interface__ = property(lambda self: {"shape": (2,), "typestr": "|u1", "data": b"\1\2"})

    class Reversed(Image.Image):
        def tobytes(self):
            return super().tobytes()[::-1]

    for subclass in (Constant, Reversed):
        image = noise()
        image.__class__ = subclass
        assert_reads_as_numpy(image)


def test_image_that_is_closed_while_its_copy_is_queued():
    first = noise(size=(300, 300))
    expected = np.array(first)

    class Closer:
        def __array__(self, dtype=None, copy=None):
            first.close()
            return np.array(Image.new("RGB", (300, 300)))

    assert np.array_equal(tde.tensor([first, Closer()])[0], expected)
