"""The launcher's settings, which reach each interpreter that the program starts through the environment."""

import os

from . import install

_PREFIX = "TORCH_DLPACK_EXT_"
_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")


def _setting(name: str) -> str | None:
    return os.environ.get(_PREFIX + name.upper())


def pass_on(**settings: str) -> None:
    """Has later child interpreters call `activate` when they import torch. Other settings are inherited."""
    os.environ.update({_PREFIX + name.upper(): value for name, value in settings.items()})
    inherited = os.environ.get("PYTHONPATH")
    entries = inherited.split(os.pathsep) if inherited else []
    os.environ["PYTHONPATH"] = os.pathsep.join([_STARTUP, *(each for each in entries if each != _STARTUP)])


def activate() -> None:
    """Installs in this process, with the settings in the environment."""
    if folder := _setting("check_folder"):
        from .check.observer import Observer

        install.set_observer(Observer(folder))
    shares = _setting("read_only") == "share"
    install.install(read_only="share" if shares else "protect", image_cache=_setting("image_cache"))
