"""Resizes a tensor that autograd, a device, a subclass or a tracer holds."""

import functools
import math

import torch

from .. import _C
from .work import Work


def _by_taps(pixels: torch.Tensor, work: Work, axis: int) -> torch.Tensor:
    """One pass of the native code's own arithmetic, which picks from any dtype and blends uint8."""
    *taps, bits = _C._taps(work, axis)
    places, weights = (torch.tensor(each, dtype=torch.int32, device=pixels.device) for each in taps)
    picked = pixels[places] if axis == 0 else pixels[:, places]
    if work.mode == "nearest":
        return picked.squeeze(axis + 1)
    sums = (picked * weights.view(*weights.shape, *[1] * (2 - axis))).sum(axis + 1)
    return ((sums + (1 << (bits - 1))) >> bits).clamp(0, 255).to(torch.uint8)


def _by_interpolate(pixels: torch.Tensor, work: Work) -> torch.Tensor:
    dtype = pixels.dtype
    if dtype == torch.bool or dtype.is_complex:
        raise ValueError(f"expected mode='nearest' for an image of {dtype}, whose values cannot be blended")
    interpolate = functools.partial(torch.nn.functional.interpolate, mode=work.mode, antialias=work.antialias)
    wide = torch.float32 if dtype == torch.float32 or dtype.itemsize <= 2 else torch.float64
    planes = pixels.permute(2, 0, 1)[None].to(wide)
    # interpolate() resizes the width first, which is quadratic from tall to wide. And torch 2.10 antialiases
    # the height wrongly if the result is one pixel wide. So each axis in turn is then made the width.
    if work.size[1] == 1 or (work.size[0] < pixels.shape[0] and work.size[1] > pixels.shape[1]):
        for axis in (0, 1) if work.size[1] > 1 else (1, 0):
            lines = planes.mT.contiguous() if axis == 0 else planes
            lines = interpolate(lines, (lines.shape[2], work.size[axis]))
            planes = lines.mT if axis == 0 else lines
    else:
        planes = interpolate(planes, work.size)
    if not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        highest = math.nextafter(limits.max, 0) if limits.bits == 64 else limits.max
        planes = planes.round().clamp(limits.min, highest)
    top, left, height, width = work.window
    result = planes[0, :, top : top + height, left : left + width].permute(1, 2, 0).to(dtype)
    return result.flip(1) if work.flip else result


def resize(image: torch.Tensor, work: Work) -> torch.Tensor:
    top, left, height, width = work.box
    dense = image if image.layout == torch.strided else image.to_dense()
    pixels: torch.Tensor = torch.atleast_3d(dense[top : top + height, left : left + width])
    if work.mode == "nearest" or image.dtype == torch.uint8:
        for axis in (0, 1) if work.height_first else (1, 0):
            pixels = _by_taps(pixels, work, axis)
    else:
        pixels = _by_interpolate(pixels, work)
    return pixels.reshape(*work.window[2:], *image.shape[2:])
