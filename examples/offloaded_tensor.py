"""A tensor that keeps its data on the CPU while it reports the device it was offloaded from.

It overrides `device` and `to`. Every `is_<type>` property and `.<type>()` method follows from those two.
"""

from typing import Any

import torch

import torch_dlpack_ext as tde

HOME = torch.device("cuda", 0)


class OffloadedTensor(tde.DeviceAwareTensor):
    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return HOME

    def to(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        """Stays offloaded when asked for the device it reports; anything else gives a plain tensor."""
        target = args[0] if args else kwargs.get("device")
        if isinstance(target, str | torch.device) and torch.device(target).type == HOME.type:
            return self
        return self.as_subclass(torch.Tensor).to(*args, **kwargs)


def main() -> None:
    weights = tde.tensor([1.0, 2.0, 3.0]).as_subclass(OffloadedTensor)
    print(f"device={weights.device} is_cuda={weights.is_cuda} is_cpu={weights.is_cpu}")
    assert weights.is_cuda and not weights.is_cpu

    doubled = weights * 2
    print(f"weights * 2 is an {type(doubled).__name__} with is_cuda={doubled.is_cuda}")
    assert doubled.is_cuda

    print(f"cuda() moves nothing: {weights.cuda() is weights}")
    assert weights.cuda() is weights

    plain = doubled.cpu()
    print(f"cpu() gives the data: {plain}")
    assert type(plain) is torch.Tensor and plain.tolist() == [2.0, 4.0, 6.0]

    tde.register_device_type("npu")
    print(f"a type registered later follows too: is_npu={weights.is_npu}")  # type: ignore[attr-defined]
    assert not tde.is_device_type(weights, "npu")


if __name__ == "__main__":
    main()
