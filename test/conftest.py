import faulthandler
import importlib.util
import os
import signal
import time

import isolated
import pytest
import torch

# These import large libraries, so they run only when they are named: the first two by project/test_jobs.py,
# in processes of their own, and the last by .ci/release.
collect_ignore = ["huggingface", "vision", "frameworks"]

# The device tests must run on a machine that has no hypothesis. Those that need it fail to import it.
if importlib.util.find_spec("hypothesis"):
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# AddressSanitizer's runtime does not take its locks around a fork, so a child hangs if another thread held
# one. A thread that Python has just joined, such as the last loader's, is given time to finish.
if "libasan" in os.environ.get("LD_PRELOAD", ""):
    os.register_at_fork(before=lambda: time.sleep(0.05))


@pytest.fixture
def warn_always():
    """Otherwise a warning that an earlier test has caused is not given again, and so cannot be seen."""
    torch.set_warn_always(True)
    yield
    torch.set_warn_always(False)


def pytest_addoption(parser):
    parser.addoption(
        "--simulator", action="store_true", help="run only test/devices, on the simulated accelerator"
    )
    parser.addoption("--seconds-per-test", type=float, help="end the run if one test takes longer")


def pytest_configure(config):
    if seconds := config.getoption("seconds_per_test"):
        config.pluginmanager.register(Watchdog(seconds))


class Watchdog:
    """It needs no GIL, so it also ends a test that hangs in a driver."""

    def __init__(self, seconds):
        self.seconds, self.stderr = seconds, os.dup(2)  # A test's own is captured.

    def pytest_runtest_logstart(self):
        faulthandler.dump_traceback_later(self.seconds, exit=True, file=self.stderr)

    def pytest_runtest_logfinish(self):
        faulthandler.cancel_dump_traceback_later()


def pytest_report_header():
    return f"build under test: {isolated.BUILD}, on torch {torch.__version__}"
