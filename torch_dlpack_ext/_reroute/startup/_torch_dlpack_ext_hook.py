"""Waits in a launched program's child interpreter for torch to be imported, and then installs.

It imports nothing until then, so that a child that never uses torch does not pay for it.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_PACKAGE = "torch_dlpack_ext"


def _activate() -> None:
    try:
        __import__(_PACKAGE + "._reroute.launch", fromlist=["activate"]).activate()
    except Exception as error:
        # Another Python, without the package, is no concern of ours. Either way its torch must still work.
        if not (isinstance(error, ModuleNotFoundError) and error.name == _PACKAGE):
            print(f"{_PACKAGE} is not in effect in {sys.executable}: {error}", file=sys.stderr)


class AfterImport:
    """An import hook, which calls `action` once: when the first of `names` to be imported has loaded."""

    def __init__(self, names: "Sequence[str]", action: "Callable[[], None]") -> None:
        self._names, self._action, self._busy = names, action, False

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name not in self._names or self._busy:
            return None
        from importlib.util import find_spec

        self._busy = True
        try:
            spec = find_spec(name)
        finally:
            self._busy = False
        # A loader with no path of its own, such as a zip file's, serves other modules too.
        if spec is not None and hasattr(spec.loader, "path"):
            self._follow(spec.loader)
        return spec

    def _follow(self, loader: "Any") -> None:
        execute = loader.exec_module

        def execute_then_act(module: "ModuleType") -> None:
            del loader.exec_module
            nested, self._busy = self._busy, True
            try:
                execute(module)
            finally:
                self._busy = nested
            if not nested and self in sys.meta_path:
                sys.meta_path.remove(self)
                self._action()

        loader.exec_module = execute_then_act


def arm() -> None:
    if "torch" in sys.modules:  # A .pth file has imported it.
        _activate()
    else:
        # The package imports torch, so when it is imported first, it is the one waited for.
        sys.meta_path.insert(0, AfterImport(("torch", _PACKAGE), _activate))
