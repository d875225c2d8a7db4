"""What a conversion will do, and why."""

from typing import NamedTuple

import torch
from torch.utils._device import DeviceContext

from . import _C


class Description(NamedTuple):
    """The answer of `describe`."""

    protocol: str
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    """In bytes. None for a sequence, packed bits, or data in several pieces."""
    dtype: torch.dtype
    device: torch.device
    read_only: bool
    dlpack_version: tuple[int, int] | None
    """None unless the source gave a versioned capsule."""
    shares_memory: bool
    copy_reason: str | None


def describe(obj: object) -> Description:
    """How `as_tensor` would read `obj`, whether it would share its memory, and if not, why.

    A bare DLPack capsule stays usable. A stream that can be read only once is used up.
    """
    modes = torch.overrides._get_current_function_mode_stack()
    devices = [mode.device for mode in modes if isinstance(mode, DeviceContext)]
    return Description(*_C._describe(obj, devices[-1] if devices else None))
