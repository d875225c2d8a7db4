"""Checks that the ways of each job agree, and times one epoch of each."""

import tempfile
import timeit
from pathlib import Path

from . import JOBS
from .harness import checked_epochs


def main() -> None:
    for job in JOBS:
        print(job.name)
        with tempfile.TemporaryDirectory() as folder:
            epochs = checked_epochs(job, job.make_data(Path(folder), job.samples))
            seconds = {way: timeit.timeit(epoch, number=1) for way, epoch in epochs.items()}
        for way, taken in seconds.items():
            print(f"  {way:18}{taken * 1000:8.1f} ms{seconds['usual'] / taken:7.1f}x")


if __name__ == "__main__":
    main()
