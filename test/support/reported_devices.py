"""Tensor subclasses that report a device other than the one they are on."""

from types import SimpleNamespace

import torch

import torch_dlpack_ext as tde

BUILT_IN = ["cpu", "cuda", "xpu", "mps", "xla", "mtia", "ipu", "meta", "maia", "vulkan"]


def device_named(name):
    return torch.device(name) if name in BUILT_IN else SimpleNamespace(type=name, index=None)


class ByProperty(tde.DeviceAwareTensor):
    claim = "cuda"

    @property
    def device(self):
        return device_named(self.claim)


class ByTorchFunction(tde.DeviceAwareTensor):
    claim = "cuda"

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        if func == torch.Tensor.device.__get__:
            return device_named(cls.claim)
        return super().__torch_function__(func, types, args, kwargs)


class OnCuda(tde.DeviceAwareTensor):
    @property
    def device(self):
        return torch.device("cuda")


class Offloaded(tde.VirtualDeviceTensor):
    pass


def on(device):
    return torch.tensor([1.0, 2.0]).as_subclass(Offloaded).to(device)
