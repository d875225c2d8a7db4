"""Checks that the ways of each job agree, and times one epoch of each."""

import tempfile
import timeit
from pathlib import Path

from . import JOBS
from .harness import checked_epochs, running


def main() -> None:
    for job in JOBS:
        print(job.name)
        with tempfile.TemporaryDirectory() as folder, running(job):
            epochs = checked_epochs(job, job.make_data(Path(folder), job.samples))
            passes = 2 if job.image_cache else 1
            seconds = {
                way: timeit.repeat(epoch, repeat=passes, number=1)[-1] for way, epoch in epochs.items()
            }
        for way, taken in seconds.items():
            print(f"  {way:18}{taken * 1000:8.1f} ms{seconds['usual'] / taken:7.1f}x")


if __name__ == "__main__":
    main()
