"""The helpers that run code in another process test the right build, and pass on what goes wrong there."""

import os

import isolated
import pytest


def print_build_and_fail():
    print(f"<{isolated.BUILD}>")
    raise KeyError("lost")


@pytest.mark.slow
def test_a_child_loads_the_same_build_and_its_failure_is_seen():
    with pytest.raises(AssertionError, match="KeyError: 'lost'") as caught:
        isolated.call(print_build_and_fail)
    assert f"<{isolated.BUILD}>" in str(caught.value)


def fork_with_every_outcome():
    outcomes = [lambda: True, lambda: False, lambda: os.kill(os.getpid(), 9)]
    print([isolated.in_fork(outcome) for outcome in outcomes], isolated.in_fork(lambda: 1 / 0))


@pytest.mark.slow
def test_a_fork_succeeds_only_by_returning_true():
    assert isolated.call(fork_with_every_outcome) == "[0, 1, -9] 1\n"
