"""Runs the checked program as a child, so that the report and the exit status survive any way it can end."""

import signal
import subprocess
import sys
import tempfile
from time import perf_counter

from .. import launch
from .report import report
from .saving import saving
from .tally import read_spans, read_tallies

_FORWARDED = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def supervise(program: list[str], settings: dict[str, str]) -> int:
    """Returns the program's exit status if that is not zero, and else 1 if any call differed."""
    launcher = [sys.executable, *sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]]
    with tempfile.TemporaryDirectory(prefix="torch_dlpack_ext-", ignore_cleanup_errors=True) as folder:
        launch.pass_on(**settings, check_folder=folder)
        start = perf_counter()
        child = subprocess.Popen([*launcher, *program], close_fds=False)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The terminal sends Ctrl-C to the child as well.
        for number in _FORWARDED:
            signal.signal(number, lambda received, _: child.send_signal(received))
        status = child.wait()
        seconds = perf_counter() - start
        tallies, spans = read_tallies(folder), read_spans(folder)
    print(report(tallies), saving(spans, seconds), sep="\n\n", file=sys.stderr)
    if status < 0:
        return 128 - status  # As a shell reports a death by a signal.
    return status or int(any(tally.differed for tally in tallies))
