"""What the README shows, in the same order. It needs only torch and NumPy."""

import time
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset, random_split

import torch_dlpack_ext as tde


class Foreign:
    """Another library's array, which offers only DLPack, and so cannot be iterated."""

    def __init__(self, values: Any) -> None:
        self.values = values

    def __dlpack__(self, **options: Any) -> Any:
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.values.__dlpack_device__()


class OnFoo(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (device_type := tde.device_type_of(func)) and func.__name__ == "__get__":
            return device_type == "foo"
        return super().__torch_function__(func, types, args, kwargs)  # type: ignore[no-untyped-call]


def core() -> None:
    array = Foreign(np.arange(3))
    print("A DLPack object:   ", tde.as_tensor(array))
    print("Inside a list:     ", tde.tensor([array, array]).tolist())
    print("Through torch.ops: ", torch.ops.torch_dlpack_ext.tensor([array]))
    tde.register_device_type("foo")
    tensor: Any = torch.ones(2).as_subclass(OnFoo)
    print(f"A subclass:         is_foo={tensor.is_foo}, is_cuda={tensor.is_cuda}")


def epoch(loader: DataLoader[Any]) -> tuple[list[Any], float]:
    torch.manual_seed(0)
    start = time.perf_counter()
    return list(loader), time.perf_counter() - start


def no_edits() -> None:
    data = TensorDataset(torch.rand(65_536, 32), torch.randint(2, (65_536,)))
    loader = DataLoader(random_split(data, [0.8, 0.2])[0], 1024, shuffle=True)
    print(f"\nAn unchanged DataLoader. {tde.explain(loader)}")
    expected, before = epoch(loader)
    tde.install()  # As `python -m torch_dlpack_ext train.py` does.
    epoch(loader)
    found, after = epoch(loader)
    tde.uninstall()
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    print(f"The same batches, in {after * 1e3:.1f} ms in place of {before * 1e3:.1f} ms.")


def batch_calls() -> None:
    samples: Any = [{"ids": [5, 6, 7], "label": 1}, {"ids": [8], "label": 0}]
    loader = DataLoader(tde.Dataset(samples), 2, collate_fn=tde.Collator({"ids": tde.pad}))
    print("\nA loader of your own:", {key: value.tolist() for key, value in next(iter(loader)).items()})


if __name__ == "__main__":
    print(f"torch_dlpack_ext {tde.__version__} on torch {torch.__version__}\n")
    core()
    no_edits()
    batch_calls()
