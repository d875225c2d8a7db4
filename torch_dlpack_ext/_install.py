"""Routes torch's own five constructors through ours, keeping each function object's identity."""

import types
from typing import Any

import torch.utils.dlpack

from . import _C

# torch.from_dlpack is a Python function, so its code is swapped. The new code runs in torch's module, where
# it finds ours under this name.
_from_dlpack: Any = torch.utils.dlpack.from_dlpack
_torch_dlpack_ext_from_dlpack = _C.from_dlpack
_stock_code: types.CodeType | None = None


def _rerouted(ext_tensor: Any, *, device: Any = None, copy: bool | None = None) -> torch.Tensor:
    return _torch_dlpack_ext_from_dlpack(ext_tensor, device=device, copy=copy)


def install() -> None:
    """Make `torch.tensor`, `as_tensor`, `asarray`, `from_dlpack` and `from_numpy` run ours, on every thread.

    Raises RuntimeError, and changes nothing, if this torch or CPython doesn't allow it.
    """
    global _stock_code
    if _stock_code is not None:
        return
    if (
        not isinstance(_from_dlpack, types.FunctionType)
        or _from_dlpack.__closure__
        or _from_dlpack.__kwdefaults__ != _rerouted.__kwdefaults__
    ):
        raise RuntimeError("cannot reroute torch's constructors: from_dlpack is not the expected function")
    _C._set_installed(True)
    _from_dlpack.__globals__["_torch_dlpack_ext_from_dlpack"] = _torch_dlpack_ext_from_dlpack
    _stock_code, _from_dlpack.__code__ = _from_dlpack.__code__, _rerouted.__code__


def uninstall() -> None:
    """Give torch its own constructors back. Does nothing if `install` is not in effect."""
    global _stock_code
    if _stock_code is not None:
        _C._set_installed(False)
        _from_dlpack.__code__, _stock_code = _stock_code, None
