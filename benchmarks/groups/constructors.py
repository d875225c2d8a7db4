"""Small arrays, where the call is the cost, and lists, where the walk is."""

from array import array
from collections.abc import Iterator
from struct import pack
from typing import Any

from case import Case
from torch.utils._python_dispatch import TorchDispatchMode

THROUGH_NUMPY = "torch.from_numpy(np.array(x))"


class PassThrough(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}))


def benchmarks() -> Iterator[Case]:
    wrapped = "x = DLPackOnly(sample(16))"
    yield Case(
        "DLPack-only object, 16 floats, shared", wrapped, "tde.as_tensor(x)", ["torch.as_tensor(x)"], 3
    )
    yield Case("DLPack-only object, 16 floats, copied", wrapped, "tde.tensor(x)", ["torch.tensor(x)"], 4)
    small = "x = sample(16)"
    yield Case("ndarray of 16 floats, from_dlpack", small, "tde.from_dlpack(x)", ["torch.from_dlpack(x)"], 2)
    yield Case("ndarray of 16 floats, as_tensor", small, "tde.as_tensor(x)", ["torch.from_numpy(x)"])
    yield Case("ndarray of 16 floats, from_numpy", small, "tde.from_numpy(x)", ["torch.from_numpy(x)"])
    yield Case("One Python float", "x = 1.5", "tde.tensor(x)", ["torch.tensor(x)"])
    yield Case("[1, 2, 3]", "x = [1, 2, 3]", "tde.tensor(x)", ["torch.tensor(x)"], 4)

    for count in (1_000_000, 999_983):
        # NumPy infers float64, and torch the default dtype.
        floats = f"x = sample({count}).tolist()"
        yield Case(f"{count:,} Python floats", floats, "tde.tensor(x)", [THROUGH_NUMPY], 10, same_dtype=False)
    yield Case(
        "1,000,000 Python floats, against the best by hand",
        "x = sample(1_000_000).tolist()",
        "tde.tensor(x)",
        [
            "torch.from_numpy(np.fromiter(x, np.float32, len(x)))",
            "torch.frombuffer(array('f', x), dtype=torch.float32)",
            "torch.frombuffer(pack(f'{len(x)}f', *x), dtype=torch.float32)",
        ],
        helpers={"array": array, "pack": pack},
    )
    yield Case(
        "1,000,000 Python floats, as float64",
        "x = sample(1_000_000).tolist()",
        "tde.tensor(x, dtype=torch.float64)",
        [THROUGH_NUMPY],
        10,
    )
    for rows, length in ((256, 512), (255, 509)):
        ids = f"x = token_ids({rows}, {length})"
        yield Case(f"{rows} lists of {length} ints", ids, "tde.tensor(x)", [THROUGH_NUMPY], 8)

    for kind, make_row, peer, target in (
        ("ndarrays", "row.copy()", THROUGH_NUMPY, 1.5),
        ("tensors", "torch.tensor(row)", "torch.stack(x)", 1.2),
    ):
        for rows, length in ((1000, 768), (997, 771)):
            yield Case(
                f"{rows:,} {kind} of {length} floats",
                f"x = [{make_row} for row in sample(({rows}, {length}))]",
                "tde.tensor(x)",
                [peer],
                target,
                bytes_read="len(x) * x[0].nbytes",
            )

    yield Case(
        "1,000,000 array.array rows of two floats",
        "x = [array('f', row) for row in sample((1_000_000, 2)).tolist()]",
        "tde.tensor(x)",
        ["torch.tensor(x)", THROUGH_NUMPY],
        helpers={"array": array},
        large=True,
    )
    yield Case(
        "2,000 scalar tensors under a dispatch mode",
        "x = list(torch.from_numpy(sample(2000)))",
        "tde.tensor(x)",
        ["torch.tensor(x)"],
        context="PassThrough()",
        helpers={"PassThrough": PassThrough},
    )

    for count in (16_000_000, 15_999_989):
        yield Case(
            f"64 MB ndarray ({count:,} floats), copied",
            f"x = sample({count})",
            "tde.tensor(x)",
            ["torch.tensor(x)"],
            3,
            bytes_read="x.nbytes",
        )
    yield Case(
        "64 MB ndarray, copied, against NumPy",
        "x = sample(16_000_000)",
        "tde.tensor(x)",
        ["torch.from_numpy(x.copy())"],
    )
