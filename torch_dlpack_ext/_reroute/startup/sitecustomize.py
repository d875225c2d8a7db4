"""Runs as each child interpreter of a launched program starts, because this folder is on its PYTHONPATH.

The child may be any Python, so this file keeps to syntax that they all have.
"""

import os
import sys

if sys.hexversion >= 0x030A0000:
    __import__("_torch_dlpack_ext_hook").arm()

# The module that this one hides takes its place. If there is none, `site` ignores the ImportError.
_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _folder]
_this_module = sys.modules.pop("sitecustomize")  # Python 2 empties a module that nothing refers to.
__import__("sitecustomize")
