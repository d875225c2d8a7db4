"""What was seen at one call site, and how that gets from any process to the supervisor.

Workers are killed or leave through os._exit, so nothing waits for the exit: each thread keeps one file for
each site up to date.
"""

import contextlib
import json
import os
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from time import perf_counter


@dataclass
class Tally:
    site: str
    compared: int = 0
    """Calls that both sides made. Each count below, except `skipped`, is a part of this one."""
    differed: int = 0
    served: int = 0
    """Calls that torch refused and we did not."""
    skipped: int = 0
    torch_seconds: float = 0.0
    """Both times cover only the calls in which both sides gave a result."""
    our_seconds: float = 0.0
    difference: str = ""
    """Each text describes the first case of its kind."""
    refusal: str = ""
    skip_reason: str = ""
    explanation: str = ""
    """For a loader, what `explain` says of it."""

    def add(self, other: "Tally") -> None:
        for field in fields(self):
            mine, theirs = getattr(self, field.name), getattr(other, field.name)
            setattr(self, field.name, (mine or theirs) if isinstance(mine, str) else mine + theirs)


@dataclass
class Span:
    """When one thread made its calls. On Linux, all processes read the same clock."""

    thread: str
    start: float = float("inf")
    end: float = 0.0
    checking_seconds: float = 0.0
    """What it spent on repeating, comparing and recording them."""
    torch_seconds: float = 0.0
    our_seconds: float = 0.0


class TallyFile:
    def __init__(self, folder: str, site: str) -> None:
        self.tally = Tally(site)
        self._span = Span(f"{os.getpid()} {threading.get_native_id()}")
        self._folder = folder
        self._path = ""
        self._size = 0

    def save(self, called: float, returned: float) -> None:
        """Takes the times of torch's call. No descriptor stays open, as the program may close them all."""
        span = self._span
        span.start, span.end = min(span.start, called), perf_counter()
        span.checking_seconds += span.end - returned
        # One write replaces the whole text.
        text = json.dumps([vars(self.tally), vars(span)]).encode().ljust(self._size)
        self._size = len(text)
        # The process may have outlived the supervisor, or be out of descriptors until a later call.
        with contextlib.suppress(OSError):
            if self._path:
                descriptor = os.open(self._path, os.O_WRONLY)
            else:
                descriptor, self._path = tempfile.mkstemp(dir=self._folder)
            try:
                os.write(descriptor, text)
            finally:
                os.close(descriptor)
        span.checking_seconds += perf_counter() - span.end


def _read(folder: str) -> Iterator[tuple[Tally, Span]]:
    for path in sorted(Path(folder).iterdir()):
        with contextlib.suppress(json.JSONDecodeError):  # Its process was killed before the first write.
            tally, span = json.loads(path.read_bytes())
            yield Tally(**tally), Span(**span)


def read_tallies(folder: str) -> list[Tally]:
    """One for each site, summed over the threads and processes."""
    totals: dict[str, Tally] = {}
    for tally, _ in _read(folder):
        totals.setdefault(tally.site, Tally(tally.site)).add(tally)
    return sorted(totals.values(), key=lambda tally: tally.site)


def read_spans(folder: str) -> list[Span]:
    """One for each thread, summed over the sites."""
    totals: dict[str, Span] = {}
    for tally, span in _read(folder):
        total = totals.setdefault(span.thread, Span(span.thread))
        total.start, total.end = min(total.start, span.start), max(total.end, span.end)
        total.checking_seconds += span.checking_seconds
        total.torch_seconds += tally.torch_seconds
        total.our_seconds += tally.our_seconds
    return list(totals.values())
