"""`Resized`, an image that is cropped, resized and flipped only when something reads it."""

import enum
import mmap
import operator
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import torch

from .. import _C
from .._adapters.kinds import is_in_storage, is_instance, owner_of
from . import aten, pillow
from .work import AS_AN_ARRAY, Order, Rect, Size, Work

Mode = Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"]

_LONGEST_SIDE = 2**20
_MOST_VALUES = 2**33
_MOST_COLOURS = 4
_TV_TENSORS = "torchvision.tv_tensors"


def _integers(given: Any, name: str, parts: tuple[str, ...]) -> tuple[int, ...]:
    try:
        if len(numbers := tuple(map(operator.index, given))) == len(parts):
            return numbers
    except TypeError:
        pass
    raise ValueError(f"expected {name} to be the integers ({', '.join(parts)}), but found {given!r}")


def _part_of(size: Size, given: Sequence[int] | None, name: str) -> Rect:
    if given is None:
        return 0, 0, size[0], size[1]
    top, left, height, width = part = _integers(given, name, ("top", "left", "height", "width"))
    if not (0 <= top < top + height <= size[0] and 0 <= left < left + width <= size[1]):
        raise ValueError(
            f"expected {name}, as (top, left, height, width), to have pixels and to lie inside an image of "
            f"{size[0]} x {size[1]}, but found {part}"
        )
    return part


def _name_of_mode(mode: object, is_pil: bool) -> str:
    """torchvision's enum has names for its values. Pillow's has numbers, which it also offers bare.

    OpenCV numbers its filters otherwise, so a bare number is taken only with a PIL image.
    """
    if type(mode) is str and mode in pillow.NATIVE_MODES:
        return mode
    name = mode.value if isinstance(mode, enum.Enum) else mode
    name = pillow.MODES_BY_NUMBER.get(name) if type(name) is int and (is_pil or name is not mode) else name
    name = "nearest" if isinstance(mode, enum.Enum) and name == "nearest-exact" else name
    known = pillow.NATIVE_MODES + pillow.OTHER_MODES * is_pil
    if not isinstance(name, str) or name not in known:
        raise ValueError(f"expected mode to be one of {known} for this image, but found {mode!r}")
    return name


def _refuse_channels_first(image: torch.Tensor) -> None:
    """torchvision's classes have them first as a rule. A tensor that has been permuted has them slowest."""
    is_mask = is_instance(image, _TV_TENSORS, "Mask")
    looks_so = len(image) <= _MOST_COLOURS < min(image.shape[1:]) and not (
        image.layout == torch.strided and image.stride(2) > max(image.stride()[:2]) and image.stride(1) == 1
    )
    looks_otherwise = image.shape[2] <= _MOST_COLOURS < min(image.shape[:2])
    if looks_so or (not looks_otherwise and (is_mask or is_instance(image, _TV_TENSORS, "Image"))):
        raise ValueError(
            f"expected an image of shape (H, W, C), but found a tensor of shape {tuple(image.shape)}, whose "
            "channels come first; pass image.permute(1, 2, 0)"
            + (" and mode='nearest'" if is_mask else ", or image.numpy() if its first axis is the height")
        )


def _opened(image: Any) -> tuple[Any, tuple[int, ...]]:
    """The image as an ndarray, a tensor or an array in storage, and its shape."""
    if is_instance(image, "numpy.ma", "MaskedArray"):
        raise TypeError("cannot resize a masked array; call .filled() first")
    if isinstance(image, list | tuple):
        image = _C.stack(image, device="cpu")
    elif not (
        isinstance(image, torch.Tensor) or is_instance(image, "numpy", "ndarray") or is_in_storage(image)
    ):
        if isinstance(image, str | bytes) or (shared := _C._tensor_to_read(image)) is None:
            raise TypeError(
                f"expected a decoded image, as an array or a PIL image, but found {type(image).__name__}"
            )
        image = shared
    return image, tuple(image.shape)


class Resized:
    """An image at a new size, of which nothing has been computed yet.

    A dataset returns it, and any constructor or batch call reads it as an array, in the pass that permutes,
    normalises and pads. `image` has the shape (H, W) or (H, W, C), and `size` is (height, width). Only the
    pixels in `box` are read, and only those in `window` of the resized image are computed. Both are
    (top, left, height, width). `flip` then mirrors left and right.

    A PIL image of 8-bit bands gets the bits of Pillow's `crop(box).resize(size).crop(window)`, and a uint8
    array is blended in the same way. Any other gets the values of `torch.nn.functional.interpolate`.
    """

    __slots__ = ("_image", "_mapping", "_work")
    _image: Any
    _mapping: mmap.mmap | None
    """The memory map that the image lies in, which NumPy does not keep from being closed."""
    _work: Work

    def __init__(
        self,
        image: object,
        size: Sequence[int],
        *,
        box: Sequence[int] | None = None,
        window: Sequence[int] | None = None,
        flip: bool = False,
        mode: Mode | enum.Enum | int = "bilinear",
        antialias: bool = True,
    ) -> None:
        if isinstance(image, torch.Tensor) and image.ndim == 3:
            _refuse_channels_first(image)
        self._describe(image, size, box, window, flip, mode, antialias)

    def _describe(
        self, image: Any, size: Any, box: Any, window: Any, flip: bool, mode: Any, antialias: bool
    ) -> None:
        is_pil = is_instance(image, "PIL.Image", "Image")
        mode = _name_of_mode(mode, is_pil)
        mode = "nearest" if not is_pil and is_instance(image, _TV_TENSORS, "Mask") else mode
        image, shape = pillow.opened(image, mode) if is_pil else _opened(image)
        if len(shape) not in (2, 3) or 0 in shape:
            raise ValueError(f"expected an image of shape (H, W) or (H, W, C) with pixels, but found {shape}")
        size = _integers(size, "size", ("height", "width"))
        if min(size) < 1 or max(size) > _LONGEST_SIDE or size[0] * size[1] * (*shape, 1)[2] > _MOST_VALUES:
            raise ValueError(
                f"expected a size with sides from 1 to {_LONGEST_SIDE}, and at most {_MOST_VALUES} values in "
                f"all, but found {size} for an image of shape {shape}"
            )
        box, window = _part_of(shape, box, "box"), _part_of(size, window, "window")
        if not is_pil and is_in_storage(image):
            image = _C.asarray(image[box[0] : box[0] + box[2], box[1] : box[1] + box[3]], device="cpu")
            shape, box = (*box[2:], *shape[2:]), (0, 0, *box[2:])
        method, order = pillow.method_for(image, mode, antialias, _described) if is_pil else AS_AN_ARRAY
        # Without antialias there is no library to agree with, and shrinking the height first is faster.
        height_first = order(box[2:], size) if antialias else size[0] <= box[2]
        self._image = image
        self._work = Work(shape, box, size, window, bool(flip), mode, bool(antialias), height_first, method)
        self._mapping = owner if isinstance(owner := owner_of(image), mmap.mmap) else None

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the result."""
        return (*self._work.window[2:], *self._work.image_shape[2:])

    @property
    def ndim(self) -> int:
        return len(self._work.image_shape)

    if not TYPE_CHECKING:

        @property
        def __class__(self) -> type:
            """torchvision's v2 transforms pass over any class that they don't know, and offer no hook.

            They do ask `isinstance`, which looks here, so this is where they can be stopped.
            """
            caller = sys._getframe().f_back
            if caller and caller.f_globals.get("__name__", "").startswith("torchvision.transforms."):
                raise TypeError(
                    "a torchvision transform cannot take a Resized; apply it to the image first, or use the "
                    "arguments of Resized and of stack in its place"
                )
            return type(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy is False:
            raise ValueError("a Resized has no memory to share")
        array = _C.export(_C.as_tensor(self, device="cpu")).__array__()
        return array if dtype is None else array.astype(dtype, copy=False)

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self._options().items())
        return f"{type(self).__name__}(<{type(self._image).__name__}>, {options})"

    def _options(self) -> dict[str, Any]:
        names = ("size", "box", "window", "flip", "mode", "antialias")
        return {name: getattr(self._work, name) for name in names}

    # Stored pickles have the arguments, by name. Those of version 0.3 lack `window`.
    def __getstate__(self) -> dict[str, Any]:
        return {"image": self._image, **self._options()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state.setdefault("window", None)
        self._describe(**state)


def _described(image: Any, work: Work) -> Resized:
    resized = object.__new__(Resized)
    resized._image, resized._mapping, resized._work = image, None, work
    return resized


def installed_order() -> Order | None:
    return pillow.installed_order(_described)


def resize_by_library(image: Any, work: Work) -> Any:
    """For a tensor that only ATen can read, and for a PIL image that is left to Pillow."""
    is_tensor = isinstance(image, torch.Tensor)
    shape = tuple(image.shape) if is_tensor else pillow.opened(image, work.mode)[1]
    if shape != work.image_shape:
        raise ValueError(f"the image of a Resized had the shape {work.image_shape}, and now has {shape}")
    return aten.resize(image, work) if is_tensor else pillow.resize(image, work)
