"""What living inside torch costs: device-type properties, a default device, and the import."""

import statistics
import subprocess
import sys
from collections.abc import Iterator

from case import Case, Probe, Row
from torch.utils.backend_registration import _generate_tensor_methods_for_privateuse1_backend

IMPORT_LIMIT_MS = 50

TIME_IMPORTS = """
from time import perf_counter
start = perf_counter()
import torch
middle = perf_counter()
import torch_dlpack_ext
print(middle - start, perf_counter() - middle)
"""


def import_time(work: str) -> Row:
    runs = [subprocess.check_output([sys.executable, "-c", TIME_IMPORTS]).split() for _ in range(3)]
    theirs, ours = (statistics.median(map(float, column)) for column in zip(*runs, strict=True))
    return Row(
        work,
        "import torch",
        ours,
        theirs,
        ratio=None,
        target=f"under {IMPORT_LIMIT_MS} ms",
        met="yes" if ours * 1000 < IMPORT_LIMIT_MS else "no",
    )


def benchmarks() -> Iterator[Case | Probe]:
    # The public generator needs a renamed backend, which cannot be undone and would reach the later rows.
    yield Case(
        "is_foo, against the property torch generates",
        "generate('bar'); tde.register_device_type('foo'); x = torch.ones(1)",
        "x.is_foo",
        ["x.is_bar"],
        4,
        helpers={"generate": _generate_tensor_methods_for_privateuse1_backend},
    )
    default_device = "torch.device('cpu')"
    yield Case(
        "1,000,000 Python floats under a default device",
        "x = sample(1_000_000).tolist()",
        "tde.tensor(x)",
        ["torch.from_numpy(np.array(x))"],
        10,
        context=default_device,
        same_dtype=False,
    )
    yield Case(
        "[1, 2, 3] under a default device",
        "x = [1, 2, 3]",
        "tde.tensor(x)",
        ["torch.tensor(x)"],
        context=default_device,
    )
    yield Probe("Importing the package after torch", import_time, large=True)
