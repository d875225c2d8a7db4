"""Runs an unmodified program with `install()` in effect."""

import builtins
import os
import pkgutil
import runpy
import shutil
import signal
import sys
import sysconfig
import types
from importlib.machinery import SourceFileLoader

import torch_dlpack_ext
from torch_dlpack_ext._native import options
from torch_dlpack_ext._planning import image_cache
from torch_dlpack_ext._reroute import launch

_SETTINGS = {"--read-only": "read_only", "--image-cache": "image_cache"}


def _fail(message: str) -> int:
    print(message, file=sys.stderr)
    return 2


def _run(arguments: list[str]) -> None:
    # Unlike runpy's public functions, this leaves the program as __main__ for good, which threads, atexit
    # handlers and pickles that outlast its last line rely on.
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main).update(__builtins__=builtins)
    run_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]
    if arguments[0] == "-m":
        sys.argv = ["-m", *arguments[2:]]
        run_as_main(arguments[1])
        return
    sys.argv = arguments
    path = os.path.abspath(arguments[0])
    is_package = pkgutil.get_importer(path) is not None  # A folder or a zip file.
    own_entries = 0 if sys.flags.isolated or getattr(sys.flags, "safe_path", False) else 1
    if is_package:
        sys.path[:own_entries] = [path]
        run_as_main("__main__", alter_argv=False)
        return
    sys.path[:own_entries] = [os.path.dirname(os.path.realpath(path))] * own_entries
    loader = SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __cached__=None, __loader__=loader)
    exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(main))


def _is_other_program(path: str) -> bool:
    """Whether it is an executable file that is not Python's source."""
    if path.endswith(".py") or not os.access(path, os.X_OK | os.R_OK):
        return False
    with open(path, "rb") as file:
        line = file.readline(256)
    return line.startswith(b"\x7fELF") or (line.startswith(b"#!") and b"python" not in line)


def _find_command(name: str) -> str | None:
    """A file, or a folder that Python can run, comes before a command of the same name."""
    if os.path.isfile(name):
        return os.path.abspath(name) if _is_other_program(name) else None
    if name == "-m" or os.sep in name or os.path.isfile(f"{name}/__main__.py"):
        return None
    return shutil.which(name, path=sysconfig.get_path("scripts")) or shutil.which(name)


def _become(command: str, arguments: list[str]) -> int:
    """The command may be for another interpreter, or a shell script. Each Python in it installs by itself."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execv(command, [command, *arguments[1:]])  # Python finds its environment by this name.
    except OSError as error:
        return _fail(f"torch_dlpack_ext: can't run {command!r}: {error.strerror}")


def _main(arguments: list[str]) -> int:
    check, settings = False, {}
    while arguments and arguments[0].startswith("-") and arguments[0] != "-m":
        option, *arguments = arguments
        if option in options.QUESTIONS:
            return options.answer(option, torch_dlpack_ext.__path__[0])
        if option == "--check":
            check = True
        elif option in _SETTINGS and arguments:
            settings[_SETTINGS[option]], *arguments = arguments
        elif "=" in option and (name := option.partition("=")[0]) in _SETTINGS:
            settings[_SETTINGS[name]] = option.partition("=")[2]
        else:
            return _fail(options.USAGE)

    try:
        image_cache.bytes_in(settings.get("image_cache"))
    except ValueError as error:
        return _fail(f"torch_dlpack_ext: {error}")
    if (read_only := settings.get("read_only")) not in (None, "protect", "share"):
        return _fail(f"torch_dlpack_ext: expected --read-only protect or share, but found {read_only!r}")
    if arguments in ([], ["-m"]):
        return _fail(options.USAGE)
    command = _find_command(arguments[0])
    if command is None and arguments[0] != "-m" and not os.path.exists(arguments[0]):
        return _fail(
            f"torch_dlpack_ext: can't open file {arguments[0]!r}: no such file or directory, or command"
        )
    if check:
        from torch_dlpack_ext._reroute.check.supervisor import supervise

        return supervise(arguments, settings)
    launch.pass_on(**settings)
    if command is not None:
        return _become(command, arguments)
    launch.activate()
    _run(arguments)
    return 0


if __name__ == "__main__":
    _this_module = sys.modules["__main__"]  # Stays alive when the program takes the name.
    sys.exit(_main(sys.argv[1:]))
