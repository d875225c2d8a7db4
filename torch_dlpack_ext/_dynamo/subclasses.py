"""How dynamo sees a tensor whose class reports a device other than its real one."""

import dataclasses
from typing import Any

import torch
from torch._subclasses.meta_utils import MetaTensorDescriber

from .._subclasses.device_aware import GET_DEVICE, DeviceAwareTensor
from .._subclasses.device_types import TYPES_WITH_PROPERTY
from .values import require


def is_device_type(tensor: torch.Tensor, name: str) -> bool:
    if type(tensor) is not torch.Tensor and name in TYPES_WITH_PROPERTY:
        return bool(getattr(tensor, "is_" + name))
    return tensor.device.type == name


def move_to(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    options = dict(zip(("device", "non_blocking"), args[1:], strict=False), **kwargs)
    given = options.pop("device", None)
    device = torch.device(name, given) if isinstance(given, int) else torch.device(given or name)
    require(device.type == name and len(args) <= 3)
    tensor = args[0]
    if type(tensor).to is not torch.Tensor.to:
        return tensor.to(device, **options)
    return tensor.__torch_function__(torch.Tensor.to, (type(tensor),), (tensor, device), options)


def compile_for_real_devices() -> None:
    """torch makes a fake tensor on the `device` that Python reports, and would generate kernels for that."""
    describe = MetaTensorDescriber.describe_tensor

    def describe_with_real_device(self: Any, t: torch.Tensor, **options: Any) -> Any:
        if not isinstance(t, DeviceAwareTensor) or t._is_wrapper():
            return describe(self, t, **options)
        with torch._C.DisableTorchFunctionSubclass():
            return dataclasses.replace(describe(self, t, **options), device=GET_DEVICE(t))

    MetaTensorDescriber.describe_tensor = describe_with_real_device  # type: ignore[method-assign]
