"""Checks each kind of transform once against the installed torchvision and Pillow."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torchvision.transforms import ToTensor

from ..recognising import DISAGREES, verdicts
from .arguments import Left
from .fusing import CHANNELS, are_same_tensors, fuse, noise, one_by_one
from .transforms import Kind, Role

_DRAWING = (torch.rand, torch.randint, torch.randperm, torch.Tensor.uniform_, torch.Tensor.normal_)
_INFO = {"dpi": (72, 72), "icc_profile": b"profile", "exif": b"Exif"}


class _DrawsFrom(TorchFunctionMode):
    """Keeps this thread's draws from the global generator, which other threads may be using."""

    def __init__(self, generator: torch.Generator) -> None:
        self._generator = generator

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        own = {"generator": self._generator} if func in _DRAWING else {}
        return func(*args, **((kwargs or {}) | own))


def _are_same(ours: Any, theirs: Any, given: Any) -> bool:
    if isinstance(theirs, torch.Tensor):
        return are_same_tensors(ours, theirs)
    one, other = ((x is given, x.mode, x.size, x.info, x.tobytes()) for x in (ours, theirs))
    return one == other


def _agrees(kind: Kind) -> bool | None:
    """None if the steps that the probe needs beside this one are left."""
    our_draws, their_draws = (torch.Generator().manual_seed(0) for _ in range(2))
    for arguments in kind.row.examples:
        if kind.row.role is Role.CONTAINER:
            flips = (kind.package.RandomHorizontalFlip(1), kind.package.RandomVerticalFlip())
            if not (inner := [each for each in flips if fuse([each], require_agreement).steps]):
                return None
            arguments = {"transforms": inner, **arguments}
        steps = [*[ToTensor()] * (kind.row.role is Role.ERASES), kind.base(**arguments)]
        run = fuse(steps, lambda kind: None)
        if run.steps < len(steps):
            return None
        for mode in CHANNELS:
            image = noise(mode)
            image.info.update(_INFO)
            with _DrawsFrom(their_draws):
                theirs = one_by_one(steps, image)
            ours = run.on_image(image, our_draws)
            if ours is None or not _are_same(ours, theirs, image):
                return False
    return torch.equal(our_draws.get_state(), their_draws.get_state())


def require_agreement(kind: Kind) -> None:
    if verdicts.get(kind.base) is None:
        try:
            verdicts[kind.base] = _agrees(kind)
        except Exception:  # This version takes other arguments.
            verdicts[kind.base] = False
    if not verdicts[kind.base]:
        raise Left(DISAGREES)
