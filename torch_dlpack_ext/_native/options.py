"""The options of `python -m torch_dlpack_ext` that must work under a torch that has no module.

Python imports the package before it runs `__main__`, so the package itself must notice them.
"""

import sys

from .loading import PACKAGE, RUNNING_TORCH, load

USAGE = """\
usage: python -m torch_dlpack_ext [OPTIONS] SCRIPT [ARGS ...]
       python -m torch_dlpack_ext [OPTIONS] -m MODULE [ARGS ...]
       python -m torch_dlpack_ext [OPTIONS] COMMAND [ARGS ...]
       python -m torch_dlpack_ext --build

Run a program, and the interpreters that it starts, with torch's constructors and its DataLoaders routed
through torch_dlpack_ext. A COMMAND, such as torchrun, is looked for among this Python's console scripts, and
then on the PATH.

options:
  --check             give the program torch's results, and report where ours differ and what they would save
  --image-cache SIZE  keep up to SIZE, such as 8G, of an ImageFolder's decoded images for later epochs
  --read-only MODE    "protect" read-only sources from writes (the default), or "share" them as torch does
  --build             compile the package for this torch, if it has no module for it; takes no other option
  -h, --help          show this message
  --version           show the version, and the torch it was built for"""
QUESTIONS = ("-h", "--help", "--version")


def answer(question: str, package: str) -> int:
    from .._built_for import VERSION

    if question != "--version":
        print(USAGE)
        return 0
    try:
        load(package)
    except ImportError as error:
        print(f"{PACKAGE} {VERSION}, with no module for torch {RUNNING_TORCH}\n{error}")
    else:
        print(f"{PACKAGE} {VERSION}, built for torch {RUNNING_TORCH}")
    return 0


def exit_if_given(package: str) -> None:
    """`package` is the folder that has `_built_for.py`."""
    if sys.argv[:1] != ["-m"] or sys.orig_argv[-len(sys.argv) :][:1] not in ([PACKAGE], [f"-m{PACKAGE}"]):
        return
    if sys.argv[1:] == ["--build"]:
        from . import building

        sys.exit(building.main(package))
    if sys.argv[1:] and sys.argv[1] in QUESTIONS:
        sys.exit(answer(sys.argv[1], package))
