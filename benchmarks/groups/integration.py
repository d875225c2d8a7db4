"""What living inside torch costs: device-type properties, a default device, install(), and the import."""

import statistics
import subprocess
import sys
import timeit
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from case import Case, Probe, Row
from torch.utils.backend_registration import _generate_tensor_methods_for_privateuse1_backend

import torch_dlpack_ext as tde

IMPORT_LIMIT_MS = 50

TIME_IMPORTS = """
from time import perf_counter
start = perf_counter()
import torch
middle = perf_counter()
import torch_dlpack_ext
print(middle - start, perf_counter() - middle)
"""


REPORTED = torch.device("cuda", 0)


class DeviceProperty(torch.Tensor):
    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return REPORTED


class Derived(DeviceProperty, tde.DeviceAwareTensor):
    pass


class HandWritten(DeviceProperty):
    @property
    def is_cuda(self) -> bool:  # type: ignore[override]
        return self.device.type == "cuda"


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


def rerouted(statement: str, data: str, target: float, work: str) -> Row:
    """Races one statement against itself, with install() in effect and without, in alternating rounds."""
    names: dict[str, Any] = {"torch": torch, "like": torch.ones(1), "x": eval(data)}
    names |= {"Sub": type("Sub", (torch.Tensor,), {}), "default_collate": torch.utils.data.default_collate}
    timer = timeit.Timer(statement, globals=names)
    number = max(1, timer.autorange()[0] // 20)
    rounds = []
    for _ in range(9):
        stock = timer.timeit(number)
        tde.install()
        try:
            rounds.append((timer.timeit(number), stock))
        finally:
            tde.uninstall()
    ours, theirs = (statistics.median(column) / number for column in zip(*rounds, strict=True))
    ratio = theirs / ours
    return Row(work, statement, ours, theirs, ratio, f"{target:g}x", "yes" if ratio >= target else "no")


def rerouted_rows() -> Iterator[Probe]:
    for statement in ("torch.Tensor(x)", "Sub(x)", "torch.LongTensor(x)", "like.new_tensor(x)"):
        for name, data, target in [("[1, 2, 3]", "[1, 2, 3]", 1), ("100,000 ints", "[*range(100_000)]", 10)]:
            work = f"{statement.removesuffix('(x)')} of {name}, under install()"
            yield Probe(work, partial(rerouted, statement, data, target))
    samples = "[{'x': torch.ones(16).numpy(), 'y': i} for i in range(256)]"
    yield Probe(
        "default_collate of 256 dict samples, under install()",
        partial(rerouted, "default_collate(x)", samples, 5),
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
    yield Case(
        "is_cuda of a DeviceAwareTensor, against a hand-written property",
        "x = torch.ones(1).as_subclass(Derived); by_hand = torch.ones(1).as_subclass(HandWritten)",
        "x.is_cuda",
        ["by_hand.is_cuda"],
        helpers={"Derived": Derived, "HandWritten": HandWritten},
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
    yield from rerouted_rows()
    yield Probe("Importing the package after torch", import_time, large=True)
