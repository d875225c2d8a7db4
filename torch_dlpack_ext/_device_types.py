"""The registry of device types: which `is_<type>` properties and `.<type>()` methods exist."""

import inspect
import keyword

import torch
from torch.utils import backend_registration

from . import _C

_BUILT_IN = frozenset(_C._built_in_device_types())
_registered: set[str] = set()
_type_of_function: dict[object, str] = {}
TYPES_WITH_PROPERTY: set[str] = set()


def _index(name: str) -> None:
    if hasattr(torch.Tensor, f"is_{name}"):
        TYPES_WITH_PROPERTY.add(name)
        _type_of_function[getattr(torch.Tensor, f"is_{name}").__get__] = name
    if hasattr(torch.Tensor, name):
        _type_of_function[getattr(torch.Tensor, name)] = name


for _name in _BUILT_IN - {"mkldnn"}:  # is_mkldnn is about a layout.
    _index(_name)


def _is_generated_by_torch(attribute: object) -> bool:
    function = attribute.fget if isinstance(attribute, property) else attribute
    return getattr(function, "__module__", None) == backend_registration.__name__


def _let_torch_generate_around_ours() -> None:
    """generate_methods_for_privateuse1_backend raises if Tensor has the attributes it would add."""
    generate = backend_registration._generate_tensor_methods_for_privateuse1_backend

    def generate_unless_registered(custom_backend_name: str) -> None:
        if custom_backend_name not in _registered:
            generate(custom_backend_name)

    backend_registration._generate_tensor_methods_for_privateuse1_backend = generate_unless_registered


def register_device_type(name: str) -> None:
    """Add `Tensor.is_<name>` and `Tensor.<name>()`, both overridable through `__torch_function__`.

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
        _let_torch_generate_around_ours()
    for attribute, value in zip(attributes, _C._make_device_type(name), strict=True):
        setattr(torch.Tensor, attribute, value)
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
