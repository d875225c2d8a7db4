"""Turn any array into a PyTorch tensor in one call, at memory speed."""

from ._native import loading as _loader
from ._native import options as _options

__path__ = _loader.compiled_path(__path__)
_options.exit_if_given(__path__[0])
globals()["_C"] = _loader.load(__path__[0])

from . import _integration, _pickle_names
from ._built_for import VERSION as _VERSION
from ._C import (
    as_tensor,
    as_tensors,
    asarray,
    copy_into,
    export,
    from_dlpack,
    from_numpy,
    is_device_type,
    pack,
    pad,
    set_cache_limit,
    stack,
    tensor,
)
from ._dataset.dataset import Dataset
from ._describe import describe
from ._images.resized import Resized
from ._include import get_include
from ._loading.collate import collate
from ._loading.collator import Collator
from ._loading.move import move
from ._loading.prefetch import prefetch
from ._packed import Packed
from ._planning.explain import explain
from ._reroute.install import install, is_installed, uninstall
from ._subclasses.device_aware import DeviceAwareTensor
from ._subclasses.device_types import device_type_of, register_device_type
from ._subclasses.virtual_device import VirtualDeviceTensor
from ._vocabulary import Vocabulary

__version__: str = _VERSION

__all__ = [
    "Collator",
    "Dataset",
    "DeviceAwareTensor",
    "Packed",
    "Resized",
    "VirtualDeviceTensor",
    "Vocabulary",
    "as_tensor",
    "as_tensors",
    "asarray",
    "collate",
    "copy_into",
    "describe",
    "device_type_of",
    "explain",
    "export",
    "from_dlpack",
    "from_numpy",
    "get_include",
    "install",
    "is_device_type",
    "is_installed",
    "move",
    "pack",
    "pad",
    "prefetch",
    "register_device_type",
    "set_cache_limit",
    "stack",
    "tensor",
    "uninstall",
]

_pickle_names.settle(globals()[name] for name in __all__)
_integration.join_torch()
