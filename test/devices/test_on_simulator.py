"""Runs this folder's tests on the simulator, in a process of their own."""

from pathlib import Path

import isolated


def test_devices_on_the_simulator():
    """It has no marker, so that every selection of tests includes it, the sanitizers' too."""
    options = [
        "--simulator",
        "-q",
        "--tb=short",
        "--capture=sys",
        "-p",
        "no:cacheprovider",
        "-p",
        "no:logging",
    ]
    done = isolated.python("-m", "pytest", Path(__file__).parent, *options, env={"PYTEST_ADDOPTS": ""})
    assert done.returncode == 0, f"exit status {done.returncode}\n{done.stdout}{done.stderr}"
    assert "skipped" not in done.stdout
