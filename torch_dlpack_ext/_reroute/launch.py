"""The launcher's settings, which reach each interpreter that the program starts through the environment."""

import os

from . import install

_READ_ONLY = "TORCH_DLPACK_EXT_READ_ONLY"
_CHECK_FOLDER = "TORCH_DLPACK_EXT_CHECK_FOLDER"
_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")


def pass_on(read_only: str | None, check_folder: str | None = None) -> None:
    """Has later child interpreters call `activate` when they import torch. None keeps what was inherited."""
    if read_only is not None:
        os.environ[_READ_ONLY] = read_only
    if check_folder is not None:
        os.environ[_CHECK_FOLDER] = check_folder
    inherited = os.environ.get("PYTHONPATH")
    entries = inherited.split(os.pathsep) if inherited else []
    os.environ["PYTHONPATH"] = os.pathsep.join([_STARTUP, *(each for each in entries if each != _STARTUP)])


def activate() -> None:
    """Installs in this process, with the settings in the environment."""
    if folder := os.environ.get(_CHECK_FOLDER):
        from .check.observer import Observer

        install.set_observer(Observer(folder))
    install.install(read_only="share" if os.environ.get(_READ_ONLY) == "share" else "protect")
