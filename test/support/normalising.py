"""Samples and terms on which any other order or width of the arithmetic gives other bits."""

import torch

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.float8_e4m3fn, torch.float8_e5m2]
SOURCES = [
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int16,
    torch.uint16,
    torch.int32,
    torch.uint32,
    torch.int64,
    torch.uint64,
    *FLOATS,
]
TERMS = {
    "ImageNet": {"scale": 1 / 255, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]},
    "one std": {"std": 0.229},
    "only rounding": {"scale": -1.0},
    "extreme": {"scale": 1e-42, "std": [3e-42, 7e-42, 1e-41]},
    "one extreme mean": {"scale": 0.1, "mean": [0.3, 1e-40, 0.7]},
}
# By way of the nearest float32, the first three become ties of a narrower type.
EDGES = [1 + 2**-11 + 2**-40, 1 + 3 * 2**-8 - 2**-40, 1 + 2**-4 + 2**-40, 1e300, -1e-300, float("inf")]


def samples(dtype):
    values = torch.arange(258, dtype=torch.float64)
    if dtype.is_floating_point:
        values = torch.cat([values[:-6] / 3, torch.tensor(EDGES, dtype=torch.float64)])
    else:
        values = values.long() * (2**20 + 1) if dtype.itemsize > 2 else values.long()
    return values.to(dtype).view(2, -1, 3)


def assert_same_bits(found, expected):
    """Any NaN stands for any other."""
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    found, expected = (each.detach().double() for each in (found, expected))
    assert torch.equal(found.isnan(), expected.isnan())
    assert torch.equal(*(each[~each.isnan()].view(torch.int64) for each in (found, expected)))
