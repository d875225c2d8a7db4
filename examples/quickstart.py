"""A few conversions, each with its result and its time beside torch's. Needs NumPy and JAX."""

import timeit
import warnings
from typing import Any

import jax.numpy as jnp
import numpy as np
import torch

import torch_dlpack_ext as tde


class DLPackOnly:
    """Stands for an array library that torch has never heard of."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()


def microseconds(function: Any, data: Any) -> float:
    timer = timeit.Timer("function(data)", globals={"function": function, "data": data})
    calls = max(1, int(0.02 / min(timer.repeat(2, 1))))
    return min(timer.repeat(3, calls)) / calls * 1e6


def show(title: str, name: str, data: Any) -> None:
    """Converts `data` with the function called `name`, ours and then torch's."""
    ours, theirs = getattr(tde, name), getattr(torch, name)
    result = ours(data)
    our_time = microseconds(ours, data)
    print(f"{title}: {name}(x)")
    print(f"  result  {result.dtype} {tuple(result.shape)}, starting {result.flatten()[:4].tolist()}")
    print(f"  ours    {our_time:,.2f} us")
    try:
        expected = theirs(data)
    except (TypeError, ValueError, RuntimeError) as error:
        print(f"  torch   raises {type(error).__name__}\n")
        return
    assert torch.equal(result, expected)
    their_time = microseconds(theirs, data)
    print(f"  torch   {their_time:,.2f} us, {their_time / our_time:,.1f}x as long\n")


def main() -> None:
    warnings.filterwarnings("ignore", message="Creating a tensor from a list of numpy.ndarrays")
    small = np.arange(16, dtype=np.float32)
    frame = np.arange(1080 * 1920 * 3).astype(np.uint8).reshape(1080, 1920, 3)

    show("NumPy array, shared", "as_tensor", small)
    show("JAX array, shared", "as_tensor", jnp.arange(12.0).reshape(3, 4))
    show("DLPack-only object, shared", "as_tensor", DLPackOnly(small))
    show("Nested lists of ints", "tensor", np.arange(256 * 512).reshape(256, 512).tolist())
    show("List of NumPy rows", "tensor", [np.arange(768, dtype=np.float32) + row for row in range(1000)])
    show("List of mixed rows", "tensor", [small, DLPackOnly(small), jnp.arange(16.0), list(range(16))])
    show("1080p frame, BGR to RGB", "as_tensor", frame[..., ::-1])
    print("Why was that last one copied?", tde.describe(frame[..., ::-1]).copy_reason)


if __name__ == "__main__":
    main()
