"""The names that pickles hold.

A pickle refers to a function or a class by its module. New ones name the package itself, which lets the
private modules move. Those of version 0.2 name the module that defined the function then.
"""

import sys
from collections.abc import Iterable

from ._loading import collate
from ._reroute import install
from ._subclasses import device_types

_PACKAGE = "torch_dlpack_ext"
_MOVED_MODULES = {"_collate": collate, "_device_types": device_types, "_install": install}


def settle(public: Iterable[object]) -> None:
    """Gives the `public` functions and classes the package as their module, and keeps the old names alive."""
    for each in public:
        each.__module__ = _PACKAGE
    for name, module in _MOVED_MODULES.items():
        sys.modules[f"{_PACKAGE}.{name}"] = module
