"""The table of the transforms that we know, in both their versions, and how each is described natively."""

import enum
import functools
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from PIL import Image

from ..recognising import is_from
from . import arguments as read
from .arguments import Left

Native = SimpleNamespace
Own = dict[str, Any]
"""A transform's `vars`."""


class Role(enum.Enum):
    FIXED = "from a PIL image to another, with no draw"
    RANDOM = "from a PIL image to another"
    CONTAINER = "holds other steps"
    CONVERTS = "from a PIL image to a tensor"
    MAPS = "changes each value by its channel and its level alone"
    UNWRAPS = "changes only the class"
    ERASES = "overwrites a part of a tensor"


class Row(NamedTuple):
    role: Role
    attributes: str
    """All that `describe` reads, in either version."""
    functions: str
    """Those of torchvision's that it calls."""
    describe: Callable[[Own, bool], list[Native]] = lambda own, is_v2: []
    """From the attributes, and whether it is v2's, to steps of csrc/assemble/transforms/steps.h."""
    examples: tuple[dict[str, Any], ...] = ()
    """The arguments with which it is checked against the installed libraries."""


def chance(own: Own, steps: int = 1, or_equal: bool = False) -> Native:
    return Native(kind="Chance", p=read.number(own["p"], "p"), or_equal=or_equal, steps=steps)


def _flip(axis: str, own: Own, is_v2: bool) -> list[Native]:
    return [chance(own), Native(kind="Flip", axis=axis)]


def _resize(own: Own, is_v2: bool) -> list[Native]:
    longest = 0 if own["max_size"] is None else read.integers(own["max_size"], "max_size", (1,))[0]
    sides = [0] if own["size"] is None and is_v2 and longest else read.integers(own["size"], "size", (1, 2))
    if longest and (len(sides) == 2 or longest <= sides[0]):
        raise read.refuse("max_size", longest)
    size = sides if len(sides) == 2 else None
    return [
        Native(kind="Resize", size=size, shorter=sides[0], longest=longest, filter=read.filter_of(own, is_v2))
    ]


def _padding(own: Own, widths: list[int]) -> Native:
    if (border := own["padding_mode"]) not in ("constant", "edge", "reflect", "symmetric"):
        raise read.refuse("padding_mode", border)
    return Native(kind="Pad", widths=widths, border=border, fill=read.fill_of(own))


def _random_crop(own: Own, is_v2: bool) -> list[Native]:
    first = None
    if own["padding"] is not None:
        widths = read.widths(own["padding"])
        if is_v2:  # It keeps all four, as left, right, top and bottom.
            read.integers(own["padding"], "padding", (4,), least=min(widths))
            widths = [widths[side] for side in (0, 2, 1, 3)]
        first = _padding(own, widths) if any(widths) or not is_v2 else None
    if_needed = _padding(own, [0] * 4) if own["pad_if_needed"] else None
    size = read.size(own["size"])
    return [Native(kind="RandomCrop", size=size, first=first, if_needed=if_needed, is_v2=is_v2)]


def _patch(own: Own) -> dict[str, Any]:
    aspect = read.span(own["ratio"], "ratio", least=1e-6)
    logarithms = own["_log_ratio"] if "_log_ratio" in own else torch.tensor(own["ratio"]).log()
    log_aspect = read.span((read.contents(logarithms) or (None, None))[1], "ratio")
    return {"share": read.span(own["scale"], "scale", least=0), "aspect": aspect, "log_aspect": log_aspect}


def _resized_crop(own: Own, is_v2: bool) -> list[Native]:
    size, chosen = read.size(own["size"]), read.filter_of(own, is_v2)
    return [Native(kind="RandomResizedCrop", size=size, filter=chosen, **_patch(own))]


def _rotation(own: Own, is_v2: bool) -> list[Native]:
    centre = own["center"]
    if centre is not None and (type(centre) not in (list, tuple) or len(centre) != 2):
        raise read.refuse("center", centre)
    return [
        Native(
            kind="RandomRotation",
            degrees=read.span(own["degrees"], "degrees"),
            centre=centre and [read.number(each, "center") for each in centre],
            expand=bool(own["expand"]),
            filter=read.filter_of(own, is_v2),
            fill=read.fill_of(own),
        )
    ]


def _jitter(own: Own, is_v2: bool) -> list[Native]:
    limits = {"brightness": (), "contrast": (), "saturation": (), "hue": (-0.5, 0.5)}
    amounts = [None if own[name] is None else read.span(own[name], name, *limits[name]) for name in limits]
    return [Native(kind="Jitter", amounts=amounts)]


def _grey(own: Own, is_v2: bool) -> list[Native]:
    if (channels := own["num_output_channels"]) not in (1, 3):
        raise read.refuse("num_output_channels", channels)
    return [Native(kind="Grey", channels=int(channels))]


def _erasing(own: Own, is_v2: bool) -> list[Native]:
    value = own["value"]
    if is_v2 and value is not None and type(value) is not list:
        raise read.refuse("value", value)
    is_noise = value is None if is_v2 else type(value) is str
    listed = [] if is_noise else value if type(value) in (list, tuple) and value else [value]
    return [
        chance(own),
        Native(kind="Erase", values=[read.number(x, "value") for x in listed], **_patch(own)),
    ]


def _normalising(own: Own, is_v2: bool) -> list[Native]:
    for name in ("mean", "std"):
        read.require_few_numbers(own[name], name)
    return []


def _to_dtype(own: Own, is_v2: bool) -> list[Native]:
    given = own["dtype"]
    chosen = given.values() if type(given) is dict else [given]
    if not all(isinstance(each, torch.dtype) or (each is None and not own["scale"]) for each in chosen):
        raise read.refuse("dtype", given)
    return []


_FILTERS = tuple({"interpolation": number} for number in (0, 2, 3))
_BORDERS: tuple[Own, ...] = (
    {"fill": 7},
    *({"padding_mode": name} for name in ("edge", "reflect", "symmetric")),
)
_CROP = "crop _crop_image_pil pad _pad_image_pil"
_RESIZE = "resize _resize_image_pil _compute_resized_output_size"
_GREY = "rgb_to_grayscale to_grayscale"

TABLE = {
    "Compose": Row(Role.CONTAINER, "transforms", "", examples=({},)),
    "RandomApply": Row(Role.CONTAINER, "transforms _modules p", "", examples=({}, {}, {"p": 1})),
    "Resize": Row(
        Role.FIXED,
        "size max_size interpolation antialias",
        _RESIZE,
        _resize,
        ({"size": 11}, {"size": 40, "max_size": 45}, *({"size": (9, 28), **each} for each in _FILTERS)),
    ),
    "CenterCrop": Row(
        Role.FIXED,
        "size",
        f"center_crop {_CROP}",
        lambda own, is_v2: [Native(kind="CentreCrop", size=read.size(own["size"]))],
        ({"size": (8, 10)}, {"size": (34, 12)}),
    ),
    "Pad": Row(
        Role.FIXED,
        "padding padding_mode fill _fill",
        _CROP,
        lambda own, is_v2: [_padding(own, read.widths(own["padding"]))],
        tuple({"padding": (1, -2, 3, 4), **each} for each in _BORDERS),
    ),
    "Grayscale": Row(Role.FIXED, "num_output_channels", _GREY, _grey, ({}, {"num_output_channels": 3})),
    "RandomCrop": Row(
        Role.RANDOM,
        "size padding pad_if_needed padding_mode fill _fill",
        _CROP,
        _random_crop,
        (
            {"size": (31, 23)},
            {"size": (31, 9)},
            *({"size": (12, 30), "padding": (1, 2, 3, 4), "pad_if_needed": True, **x} for x in _BORDERS),
        ),
    ),
    "RandomResizedCrop": Row(
        Role.RANDOM,
        "size scale ratio _log_ratio interpolation antialias",
        f"resized_crop {_CROP} {_RESIZE}",
        _resized_crop,
        ({"size": 9, "scale": (2, 3)}, *({"size": (12, 17), **each} for each in _FILTERS)),
    ),
    "RandomHorizontalFlip": Row(
        Role.RANDOM,
        "p",
        "hflip horizontal_flip",
        functools.partial(_flip, "across"),
        ({"p": 0}, {"p": 1}, {}),
    ),
    "RandomVerticalFlip": Row(
        Role.RANDOM, "p", "vflip vertical_flip", functools.partial(_flip, "down"), ({"p": 0}, {"p": 1}, {})
    ),
    "RandomRotation": Row(
        Role.RANDOM,
        "degrees center expand interpolation fill _fill",
        "rotate",
        _rotation,
        (
            {"degrees": (90, 90), "expand": True},
            {"degrees": 180, "expand": True, "center": (3, 20.5), "fill": 9},
            *({"degrees": 40, **each} for each in _FILTERS),
        ),
    ),
    "ColorJitter": Row(
        Role.RANDOM,
        "brightness contrast saturation hue",
        "adjust_brightness adjust_contrast adjust_saturation adjust_hue",
        _jitter,
        (
            {"brightness": 0.9, "contrast": 0.9, "saturation": 0.9, "hue": 0.5},
            # With these factors, a fused multiply-add would give other levels.
            {"contrast": (0.7, 0.7)},
            {"saturation": (1.1, 1.1)},
            {"brightness": (0.3, 0.3)},
            {"hue": (-0.3, -0.2)},
        ),
    ),
    "RandomGrayscale": Row(
        Role.RANDOM,
        "p",
        _GREY,
        lambda own, is_v2: [chance(own), Native(kind="Grey", channels=0)],
        ({"p": 0}, {"p": 1}),
    ),
    "ToTensor": Row(Role.CONVERTS, "", "to_tensor"),
    "PILToTensor": Row(Role.CONVERTS, "", "pil_to_tensor"),
    "ToImage": Row(Role.CONVERTS, "", "to_image pil_to_tensor"),
    "Normalize": Row(Role.MAPS, "mean std inplace", "normalize", _normalising),
    "ToDtype": Row(Role.MAPS, "dtype scale", "to_dtype", _to_dtype),
    "ToPureTensor": Row(Role.UNWRAPS, "", ""),
    "RandomErasing": Row(
        Role.ERASES,
        "p scale ratio _log_ratio value",
        "erase",
        _erasing,
        ({}, {"p": 1, "value": 0.5}, {"p": 1, "value": "random"}, {"p": 1, "scale": (1, 1)}),
    ),
}

_V1, _V2 = "torchvision.transforms", "torchvision.transforms.v2"
_FUNCTIONS_OF_V1 = ("functional", "_functional_pil", "_functional_tensor")
_FUNCTIONS_OF_V2 = ("v2.functional", "v2.functional._geometry", "_functional_pil")
_METHODS = (
    *("__call__", "__getattribute__", "_call_impl", "_compiled_call_impl", "forward", "get_params"),
    *("check_inputs", "make_params", "transform", "_call_kernel", "_needs_transform_list"),
    *("_transformed_types", "_generate_value"),
)
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class Kind(NamedTuple):
    """A class of torchvision's that has a row in the table."""

    base: type
    row: Row
    is_v2: bool
    methods: tuple[str, ...]
    functions: tuple[tuple[dict[Any, Any], Any], ...]
    """Each as a dict and a key: a module's `vars` and a name, or v2's kernels and PIL's class."""

    @property
    def package(self) -> Any:
        return sys.modules[_V2 if self.is_v2 else _V1]


@functools.lru_cache(1024)
def kind_of(own_class: type) -> Kind | None:
    base = next((each for each in own_class.__mro__ if each.__module__.startswith(f"{_V1}.")), None)
    if base is None or base.__name__ not in TABLE:
        return None
    row, is_v2 = TABLE[base.__name__], base.__module__.startswith(_V2)
    names = _FUNCTIONS_OF_V2 + ("functional",) * (row.role is Role.CONVERTS) if is_v2 else _FUNCTIONS_OF_V1
    modules = [vars(sys.modules[f"{_V1}.{name}"]) for name in names if f"{_V1}.{name}" in sys.modules]
    functions: Any = tuple((each, name) for each in modules for name in row.functions.split() if name in each)
    if is_v2:
        registry = getattr(sys.modules.get(f"{_V2}.functional._utils"), "_KERNEL_REGISTRY", {})
        kernels = (each for function, each in registry.items() if function.__name__ in row.functions.split())
        functions += tuple((each, Image.Image) for each in kernels if Image.Image in each)
    return Kind(base, row, is_v2, tuple(name for name in _METHODS if hasattr(base, name)), functions)


def own_kind(step: Any) -> Kind:
    """Raises Left unless all the code that a call would run is torchvision's own."""
    if (kind := kind_of(type(step))) is None:  # type: ignore[arg-type]
        raise Left("it is not a transform that we know")
    for name in kind.methods:
        stock = getattr(kind.base, name)
        is_stock = not hasattr(stock, "__code__") or is_from(stock, "torch", "torchvision")
        if name in vars(step) or getattr(type(step), name) is not stock or not is_stock:
            raise Left(f"its {name} is not that of torchvision's {kind.base.__name__}")
    for name in kind.row.attributes.split():
        if hasattr(type(step), name):
            raise Left(f"its class computes its {name}")
    if any(vars(step).get(name) for name in HOOKS):
        raise Left("it has a hook")
    for module, name in kind.functions:
        if not is_from(module.get(name), "torchvision"):
            raise Left(f"torchvision's {name if type(name) is str else 'kernel'} has been replaced")
    return kind


def steps_in(container: Any) -> list[Any]:
    steps = container.transforms
    if type(steps) not in (list, tuple, torch.nn.ModuleList) or not steps:
        raise read.refuse("transforms", steps)
    return list(steps)
