"""Every way of each job in examples/jobs gives the same batches, with the real libraries.

The jobs are imported inside the tests, so that this file can be collected and deselected without them.
"""

import dataclasses
import sys
from pathlib import Path

import isolated
import pytest

pytestmark = [pytest.mark.jobs, pytest.mark.slow]

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def run_jobs():
    """With few samples, which still fill several batches and leave a short one."""
    sys.path.append(str(EXAMPLES))
    import jobs
    from jobs.__main__ import main

    jobs.JOBS[:] = [
        dataclasses.replace(job, samples=job.samples // (4 if hasattr(job.ways, "ours") else 7) + 1)
        for job in jobs.JOBS
    ]
    main()


def test_every_way_of_every_job_gives_the_same_batches():
    """In one process, which pays for the imports once and keeps them from the other tests."""
    printed = isolated.call(run_jobs, env={"HF_HUB_OFFLINE": "1"})
    ways = [line.split()[0] for line in printed.splitlines() if line.startswith(" ")]
    assert [ways.count(way) for way in ("usual", "installed", "by_hand", "ours")] == [25, 25, 11, 11]


@pytest.mark.parametrize("name", ["huggingface", "vision"])
def test_the_folders_that_import_large_libraries(name):
    folder = Path(__file__).resolve().parents[1] / name
    options = ["-q", "--tb=short", "-p", "no:cacheprovider"]
    isolated.output(
        "-m", "pytest", folder, *options, env={"PYTEST_ADDOPTS": "", "HF_HUB_OFFLINE": "1"}, timeout=900
    )
