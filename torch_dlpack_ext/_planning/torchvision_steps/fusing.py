"""Makes one native pipeline of as many transforms as it can, from the start of a list."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from ... import _C
from ..._images import resized
from ..recognising import DISAGREES
from .arguments import Left
from .transforms import TABLE, Kind, Native, Role, chance, own_kind, steps_in

CHANNELS = {"RGB": 3, "L": 1}
SAME_OBJECT, SAME_INFO = 0, 1
"""Values of a recipe's `kinship`: what torchvision's result has of the PIL image that it was given."""

_ON_IMAGES = (Role.FIXED, Role.RANDOM, Role.CONTAINER, Role.CONVERTS)
_MOST_PIXELS = 2**28
_AS_BYTES = dict.fromkeys(CHANNELS.values(), (None, False))


class Run(NamedTuple):
    steps: int
    """How many it stands for. It may be 0."""
    fixed: int
    """How many of the first ones give a PIL image and draw nothing."""
    pipeline: _C._Pipeline
    classes: dict[int, type] | None
    """That of a result, by its channels. None if the result is a PIL image."""
    stacks: bool
    """Whether `default_collate` makes a plain and contiguous batch of its results."""
    digest: str
    """Tells it from any run that gives other pixels."""
    stop: str | None
    """Why the next step is not among them."""

    def on_image(self, image: Any, generator: torch.Generator | None = None) -> Any:
        """The result for a PIL image that is loaded. If it is None, then nothing has been drawn."""
        channels = CHANNELS.get(image.mode)
        if channels is None or (self.classes is None and "transparency" in image.info):
            return None
        width, height = image.size
        if (recipe := self.pipeline.draw(channels, height, width, generator)) is None:
            return None
        return self.result(recipe, image)

    def result(self, recipe: _C._Recipe, image: Any) -> Any:
        if self.classes is not None:
            tensor = self.pipeline.sample(recipe, image)
            wanted = self.classes[recipe.shape[0]]
            return tensor if wanted is torch.Tensor else tensor.as_subclass(wanted)
        if recipe.kinship == SAME_OBJECT:
            return image
        return image_of(self.bytes_of(recipe, image), image.info if recipe.kinship == SAME_INFO else {})

    def bytes_of(self, recipe: _C._Recipe, image: Any) -> Any:
        """An ndarray of (height, width, channel), from a run whose result is a PIL image."""
        return self.pipeline.sample(recipe, image).numpy().transpose(1, 2, 0)


def image_of(pixels: Any, info: dict[Any, Any]) -> Any:
    height, width, channels = pixels.shape
    image = Image.frombytes("RGB" if channels == 3 else "L", (width, height), pixels.tobytes())
    image.info = {key: value.copy() if type(value) is list else value for key, value in info.items()}
    return image


def noise(mode: str) -> Any:
    """A small image for a probe."""
    return Image.frombytes(mode, (23, 31), hashlib.shake_128().digest(23 * 31 * CHANNELS[mode]))


def are_same_tensors(one: Any, other: Any) -> bool:
    def described(tensor: Any) -> tuple[Any, ...]:
        values = tensor.as_subclass(torch.Tensor).flatten().view(torch.uint8).numpy().tobytes()
        return type(tensor), tensor.dtype, tensor.shape, tensor.stride(), values

    return described(one) == described(other)


def one_by_one(steps: Sequence[Any], value: Any) -> Any:
    for step in steps:
        value = step(value)
    return value


def _pipeline(steps: list[Native], endings: dict[int, Any]) -> _C._Pipeline:
    limit = _MOST_PIXELS if Image.MAX_IMAGE_PIXELS is None else min(Image.MAX_IMAGE_PIXELS, _MOST_PIXELS)
    return _C._Pipeline(steps, resized.installed_order(), int(limit), endings)


def _described(step: Any, require: Callable[[Kind], None]) -> tuple[Role, list[Native]]:
    kind = own_kind(step)
    try:
        role, native = kind.row.role, kind.row.describe(vars(step), kind.is_v2)
        if role is Role.CONTAINER:
            roles = set()
            for inner in steps_in(step):
                inner_role, inner_native = _described(inner, require)
                roles.add(inner_role)
                native += inner_native
            if kind.row is TABLE["RandomApply"]:
                roles.add(Role.RANDOM)
                native.insert(0, chance(vars(step), len(native), or_equal=not kind.is_v2))
            if not roles <= {Role.FIXED, Role.RANDOM}:
                raise Left("it holds a step that does not give a PIL image")
            role = Role.RANDOM if Role.RANDOM in roles else Role.FIXED
    except (KeyError, AttributeError, RecursionError) as error:
        raise Left("its attributes are not those that we know") from error
    except Left as reason:
        is_inner = kind.row.role is Role.CONTAINER and not str(reason).startswith("it holds")
        raise Left(f"it holds a step that is left: {reason}") if is_inner else reason from None
    if any(hasattr(each, "filter") and each.kind != "RandomRotation" for each in native) and (
        resized.installed_order() is None
    ):
        raise Left(DISAGREES)
    require(kind)
    return role, native


def _ending(steps: list[Any], mode: str, erases: bool) -> tuple[Any, tuple[Any, bool]] | None:
    """Runs the steps from a PIL image to a tensor on every level, for their table. Checks that on noise."""
    channels, side = CHANNELS[mode], 16
    ramp = np.arange(side * side, dtype=np.uint8).repeat(channels).reshape(side, side, channels)
    try:
        result = one_by_one(steps, image_of(ramp, {}))
    except Exception:  # So will an image of this mode, and torchvision is left to raise that.
        return None
    is_real = result.is_floating_point() or not (erases or result.is_complex())
    if result.shape != (channels, side, side) or not is_real:
        return None
    levels = torch.empty(result.shape, dtype=result.dtype).copy_(result.as_subclass(torch.Tensor))
    ending = levels, result.stride() == levels.stride()
    alone = Run(0, 0, _pipeline([], {channels: ending}), {channels: type(result)}, False, "", None)
    ours = alone.on_image(noise(mode), torch.Generator())
    agrees = ours is not None and are_same_tensors(ours, one_by_one(steps, noise(mode)))
    return (result, ending) if agrees else None


def _stacks_plainly(sample: Any) -> bool:
    batch = torch.stack([sample, sample])
    return type(batch) is torch.Tensor and batch.stride() == torch.empty(batch.shape).stride()


def _require_place(role: Role, earlier: list[Role]) -> None:
    if Role.CONVERTS not in earlier:
        if role not in _ON_IMAGES:
            raise Left("it is ours only when ToTensor, PILToTensor or ToImage comes before it, with no gap")
    elif role in _ON_IMAGES:
        raise Left("it gets a tensor, and it is ours only on a PIL image")
    elif role is Role.MAPS and Role.ERASES in earlier:
        raise Left("it comes after RandomErasing")


def fuse(steps: Sequence[Any], require: Callable[[Kind], None]) -> Run:
    """`require` raises Left for a kind of step that is not to be trusted."""
    roles: list[Role] = []
    native: list[Native] = []
    stop = None
    for step in steps:
        try:
            role, described = _described(step, require)
            _require_place(role, roles)
        except Left as reason:
            stop = str(reason)
            break
        roles.append(role)
        native += described
    fixed = next((at for at, role in enumerate(roles) if role is not Role.FIXED), len(roles))
    digest = hashlib.blake2b(repr(native).encode(), digest_size=16).hexdigest()
    if Role.CONVERTS not in roles:
        return Run(len(roles), fixed, _pipeline(native, _AS_BYTES), None, False, digest, stop)

    first = roles.index(Role.CONVERTS)
    last = [steps[at] for at in range(first, len(roles)) if roles[at] is not Role.ERASES]
    found = {CHANNELS[mode]: each for mode in CHANNELS if (each := _ending(last, mode, Role.ERASES in roles))}
    if not found:
        stop = "it erases integers, or with the steps before it does not turn each level into one real number"
        return fuse(steps[: len(roles) - 1], require)._replace(stop=stop)
    pipeline = _pipeline(native, {channels: ending for channels, (_, ending) in found.items()})
    classes = {channels: type(sample) for channels, (sample, _) in found.items()}
    stacks = all(_stacks_plainly(sample) for sample, _ in found.values())
    return Run(len(roles), fixed, pipeline, classes, stacks, digest, stop)
