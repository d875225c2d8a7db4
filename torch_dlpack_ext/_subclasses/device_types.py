"""The registry of device types: which `is_<type>` properties and `.<type>()` methods exist."""

import inspect
import keyword
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any

import torch
from torch.utils import backend_registration

from .. import _C

_BUILT_IN = frozenset(_C._built_in_device_types())
# These add a member to a module only if they find its name free.
_ADD_MEMBERS = ("torch.nn.modules.", "torch.nn.utils.", "torch.fx.graph_module", "torch.export.unflatten")
_registered: set[str] = set()
_type_of_function: dict[object, str] = {}
_followers: list[Callable[[str], None]] = []
TYPES_WITH_PROPERTY: set[str] = set()


def for_each_property(follow: Callable[[str], None]) -> None:
    """Calls `follow` with each type that has an `is_<type>`, now and whenever one is registered."""
    _followers.append(follow)
    for name in TYPES_WITH_PROPERTY:
        follow(name)


def _index(name: str) -> None:
    if hasattr(torch.Tensor, f"is_{name}"):
        TYPES_WITH_PROPERTY.add(name)
        _type_of_function[getattr(torch.Tensor, f"is_{name}").__get__] = name
        for follow in _followers:
            follow(name)
    if hasattr(torch.Tensor, name):
        _type_of_function[getattr(torch.Tensor, name)] = name


for _name in _BUILT_IN - {"mkldnn"}:  # is_mkldnn is about a layout.
    _index(_name)


def _is_generated_by_torch(attribute: object) -> bool:
    function = attribute.fget if isinstance(attribute, property) else attribute
    return getattr(function, "__module__", None) == backend_registration.__name__


def _let_torch_generate_around_ours(generator: str) -> None:
    """generate_methods_for_privateuse1_backend raises if a class has the attributes it would add."""
    generate = getattr(backend_registration, generator)

    def generate_unless_registered(custom_backend_name: str) -> None:
        if custom_backend_name not in _registered:
            generate(custom_backend_name)

    setattr(backend_registration, generator, generate_unless_registered)


class _ModuleMethod:
    """`Module.<name>()`. A plain method would hide a parameter, buffer or submodule of the same name."""

    def __init__(self, name: str) -> None:
        def move(module: torch.nn.Module, device: int | str | torch.device | None = None) -> Any:
            """Move all parameters and buffers to this type of device, and return the module."""
            return module._apply(lambda tensor: getattr(tensor, name)(device))

        move.__name__ = move.__qualname__ = self._name = name
        self._move = move

    def __get__(self, module: torch.nn.Module | None, owner: type | None = None) -> Any:
        if module is not None:
            try:
                member: object = module.__getattr__(self._name)
                if not isinstance(member, MethodType):  # A wrapper forwards the method of its inner module.
                    return member
            except AttributeError:
                if sys._getframe(1).f_globals.get("__name__", "").startswith(_ADD_MEMBERS):
                    raise
        return self._move.__get__(module, owner)


def register_device_type(name: str) -> None:
    """Add `Module.<name>()`, and `Tensor.is_<name>` and `Tensor.<name>()`, which subclasses can override.

    `name` is a renamed PrivateUse1 backend, or a device that only a subclass claims. Registering it again,
    or registering a built-in type, changes nothing.
    """
    if not isinstance(name, str):
        raise TypeError(f"expected the device type's name as a str, but found {type(name).__name__}")
    if not name.isidentifier() or keyword.iskeyword(name):
        raise ValueError(f"expected the device type's name to be an identifier, but found {name!r}")
    if name in _BUILT_IN or name in _registered:
        return
    attributes = (f"is_{name}", name)
    for attribute in attributes:
        if hasattr(torch.Tensor, attribute) and not _is_generated_by_torch(
            inspect.getattr_static(torch.Tensor, attribute)
        ):
            raise ValueError(f"the device type {name!r} collides with torch.Tensor.{attribute}")

    if not _registered:
        _let_torch_generate_around_ours("_generate_tensor_methods_for_privateuse1_backend")
        _let_torch_generate_around_ours("_generate_module_methods_for_privateuse1_backend")
    for attribute, value in zip(attributes, _C._make_device_type(name), strict=True):
        setattr(torch.Tensor, attribute, value)
    if not hasattr(torch.nn.Module, name):
        setattr(torch.nn.Module, name, _ModuleMethod(name))
    _registered.add(name)
    _index(name)


def device_type_of(func: object) -> str | None:
    """The device type that `func` asks about or moves to, for use inside any `__torch_function__`.

    It is "cuda" for `Tensor.is_cuda.__get__` and for `Tensor.cuda`, and None for any unrelated function.
    """
    try:
        return _type_of_function.get(func)
    except TypeError:  # Unhashable, and so none of ours.
        return None
