"""Copies that change layout, type or byte order, and batching with `collate`."""

from collections.abc import Iterator

import cv2
from case import Case
from torch.utils.data import default_collate

FRAMES = ((1080, 1920), (1079, 1917))
MATRICES = ((2000, 3000), (1999, 3001))


def into(work: str, source: str, dtype: str, target: float) -> Case:
    return Case(
        work,
        f"x = torch.from_numpy({source}); out = torch.empty(x.shape, dtype=torch.{dtype})",
        "tde.copy_into(out, x)",
        ["out.copy_(x)"],
        target,
        bytes_read="x.nbytes",
    )


def benchmarks() -> Iterator[Case]:
    for height, width in FRAMES:
        yield Case(
            f"{height} x {width} uint8 frame, BGR to RGB",
            f"bgr = sample(({height}, {width}, 3), 'u1'); x = bgr[..., ::-1]",
            "tde.as_tensor(x)",
            ["torch.from_numpy(x.copy())", "torch.from_numpy(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB))"],
            bytes_read="x.nbytes",
            helpers={"cv2": cv2},
        )
    for height, width in FRAMES:
        planes = f"sample(({height}, {width}, 3), 'u1').transpose(2, 0, 1)"
        yield into(f"{height} x {width} HWC uint8 into CHW float32", planes, "float32", 2)
    for rows, columns in MATRICES:
        yield into(f"{rows} x {columns} float32 transpose", f"sample(({rows}, {columns})).T", "float32", 3)
    for rows, columns in MATRICES:
        work = f"{rows} x {columns} transpose, int64 into int32, checked"
        yield into(work, f"sample(({rows}, {columns}), 'i8').T", "int32", 2)
    for count in (4_000_000, 3_999_971):
        yield Case(
            f"{count:,} big-endian float32",
            f"x = sample({count}, '>f4')",
            "tde.as_tensor(x)",
            ["x.astype('f4')"],
            bytes_read="x.nbytes",
        )
    for samples, length in ((256, 64), (251, 67)):
        rows_of_floats = f"enumerate(sample(({samples}, {length})))"
        yield Case(
            f"{samples} dict samples ({length} floats, an int, a float)",
            f"x = [dict(features=row.copy(), label=i, weight=i / 2) for i, row in {rows_of_floats}]",
            "tde.collate(x)",
            ["default_collate(x)"],
            8,
            helpers={"default_collate": default_collate},
        )
