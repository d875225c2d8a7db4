"""Where the C++ header is."""

import os

from . import _C


def get_include() -> str:
    """The folder to add to a compiler's include path for `torch_dlpack_ext/managed_tensor.h`."""
    return os.path.join(os.path.dirname(_C.__file__), "include")
