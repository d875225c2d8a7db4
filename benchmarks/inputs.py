"""The names that every benchmark statement can use."""

import math
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray

import torch_dlpack_ext as tde

# A prime, so that no power-of-two mistake in a kernel can land on equal values.
PERIOD = 65_521


def sample(shape: int | tuple[int, ...], dtype: DTypeLike = "f4") -> NDArray[Any]:
    """A contiguous array of whole numbers below 256, which every numeric type holds exactly."""
    count = shape if isinstance(shape, int) else math.prod(shape)
    pattern = np.random.default_rng(count).integers(0, 256, min(count, PERIOD))
    values = np.empty(count, dtype)
    whole = count - count % len(pattern)
    values[:whole].reshape(-1, len(pattern))[:] = pattern.astype(dtype)
    values[whole:] = pattern[: count - whole]
    return values.reshape(shape)


def token_ids(rows: int, length: int) -> list[list[int]]:
    ids: list[list[int]] = np.random.default_rng(rows).integers(0, 50_000, (rows, length)).tolist()
    return ids


def destination(like: NDArray[Any], dtype: DTypeLike | None = None) -> tuple[torch.Tensor, NDArray[Any]]:
    """One contiguous buffer, as a tensor and as an ndarray, so that all contenders write the same memory."""
    out = torch.from_numpy(np.empty(like.shape, dtype or like.dtype)).clone()
    return out, out.numpy()


class DLPackOnly:
    """Offers the two DLPack methods and nothing else."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()


NAMES: dict[str, Any] = {
    "DLPackOnly": DLPackOnly,
    "destination": destination,
    "np": np,
    "nullcontext": nullcontext,
    "sample": sample,
    "tde": tde,
    "token_ids": token_ids,
    "torch": torch,
}
