"""Tells dynamo what to trace in place of each native function."""

from typing import Any

import torch

from .. import _C
from . import batches, constructors, subclasses


def register() -> None:
    """Substitutes the traced functions for the native ones, in dynamo's eyes only."""
    substitutes: dict[Any, Any] = {
        _C.tensor: constructors.tensor,
        _C.as_tensor: constructors.as_tensor,
        _C.asarray: constructors.asarray,
        _C.from_numpy: constructors.from_numpy,
        _C.stack: batches.stack,
        _C.pad: batches.pad,
        _C.pack: batches.pack,
        _C.as_tensors: batches.as_tensors,
        _C.is_device_type: subclasses.is_device_type,
        _C._move_to: subclasses.move_to,
    }
    for native, traced in substitutes.items():
        torch.compiler.substitute_in_graph(native, skip_signature_check=True)(traced)
    subclasses.compile_for_real_devices()
    torch.fx.node.has_side_effect(torch.ops.torch_dlpack_ext.copy_into)
    torch.fx.node.has_side_effect(torch.ops.torch_dlpack_ext.copy_into.default)
