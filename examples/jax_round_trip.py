"""From torch to XLA and back, with one copy in all.

XLA wants row-major int32, and the tensor here is transposed int64. `export` changes both in one pass.
"""

import jax
import jax.numpy as jnp
import torch

import torch_dlpack_ext as tde


@jax.jit
def running_totals(values: jax.Array) -> jax.Array:
    return jnp.cumsum(values, axis=1)


def main() -> None:
    counts = torch.arange(12).reshape(3, 4).T
    print(f"torch: {counts.dtype}, shape {tuple(counts.shape)}, strides {counts.stride()}")

    in_xla = jnp.from_dlpack(tde.export(counts, dtype=torch.int32, dim_order=(0, 1)))
    totals = running_totals(in_xla)
    print(f"XLA:   {totals.dtype}, shape {totals.shape}")

    back = tde.as_tensor(totals)
    print(f"back:  {back.tolist()}, shared: {tde.describe(totals).shares_memory}")
    assert torch.equal(back, counts.cumsum(1, dtype=torch.int32))

    # JAX arrays are immutable, so the first write moves the tensor to memory of its own.
    back.zero_()
    print(f"after zeroing the tensor, JAX still has {totals[-1].tolist()}")
    assert totals[-1].tolist() == [3, 10, 21]

    # Or send the result straight into the original buffer, transposed and int64 as it is.
    tde.copy_into(counts, totals)
    assert counts.tolist() == totals.tolist()

    try:
        tde.export(torch.tensor([1, 2**40]), dtype=torch.int32)
    except OverflowError as error:
        print(f"narrowing is checked: {error}")


if __name__ == "__main__":
    main()
