"""Introduces our functions and operators to the parts of torch that keep lists of constructors."""

import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import torch
import torch.utils._device

from . import _C

_DYNAMO = "torch._dynamo"


def _teach_dynamo() -> None:
    from ._dynamo import registration

    registration.register()


class _AfterDynamoLoads:
    """A one-shot import hook. Importing dynamo takes about a second, so we wait until someone else does."""

    def __init__(self) -> None:
        self._finding = False

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _DYNAMO or self._finding:
            return None
        self._finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding = False
        if spec is None or spec.loader is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_then_teach(module: ModuleType) -> None:
            del loader.exec_module
            execute(module)
            if self in sys.meta_path:
                sys.meta_path.remove(self)
            _teach_dynamo()

        loader.exec_module = execute_then_teach
        return spec


def join_torch() -> None:
    """Call once, after the compiled module has registered its operators."""
    # A default device is a mode that fills in `device=` for the functions in this cached set.
    for name in ("tensor", "as_tensor", "asarray", "stack", "pad", "pad_with_mask", "pack"):
        operator = getattr(torch.ops.torch_dlpack_ext, name)
        torch.utils._device._device_constructors().update({operator, operator.default})
    torch.utils._device._device_constructors().update(
        {_C.stack, _C.pad, _C.pack, _C.as_tensors, _C._run_collator}
    )

    if _DYNAMO in sys.modules:
        _teach_dynamo()
    else:
        sys.meta_path.insert(0, _AfterDynamoLoads())
