"""Runs one Case: checks that the contenders agree, times them, and judges the result."""

from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from case import MEMCPY_THRESHOLD, NOISE, Case, Row, Verdict
from inputs import NAMES
from memcpy import memcpy_statements
from timing import Effort, median_seconds


def race(case: Case, effort: Effort) -> Row:
    names = {**NAMES, **case.helpers}
    with ExitStack() as stack:
        stack.callback(names.clear)  # timeit's functions keep `names`, and so gigabytes, in a cycle.
        exec(case.setup, names)
        stack.enter_context(eval(case.context, names))
        written = _check_agreement(case, names)

        limits: list[str] = []
        if case.bytes_read and max(read := eval(case.bytes_read, names), written) >= MEMCPY_THRESHOLD:
            limits = stack.enter_context(memcpy_statements(names, read + written, fresh="out" not in names))
        ours, *others = median_seconds([case.ours, *case.peers, *limits], names, effort)

    theirs, peer = min(zip(others[: len(case.peers)], case.peers, strict=True))
    return Row(
        work=case.work,
        peer=peer,
        ours=ours,
        theirs=theirs,
        ratio=theirs / ours,
        target=f"{case.target:g}x" if case.target else "",
        met=verdict(theirs / ours, case.target) if case.target else None,
        of_memcpy=min(others[len(case.peers) :]) / ours if limits else None,
        curve=case.curve,
    )


def verdict(ratio: float, target: float) -> Verdict:
    if ratio >= target:
        return "yes"
    return "tie" if target == 1 and ratio >= 1 - NOISE else "no"


def _check_agreement(case: Case, names: dict[str, Any]) -> int:
    """Raises unless every peer gives our result, and returns that result's size in bytes."""
    ours = _result(case.ours, names)
    for peer in case.peers:
        if not _equal(ours, _result(peer, names), case):
            raise AssertionError(f"{case.work}: `{case.ours}` and `{peer}` give different results")
    return ours.nbytes if isinstance(ours, torch.Tensor) else 0


def _result(statement: str, names: dict[str, Any]) -> Any:
    if "out" not in names:
        result = eval(statement, names)
        return torch.from_numpy(result) if isinstance(result, np.ndarray) else result
    names["out"].zero_()
    exec(statement, names)
    return names["out"].clone()


def _equal(ours: Any, theirs: Any, case: Case) -> bool:
    if isinstance(ours, torch.Tensor):
        if (ours.dtype != theirs.dtype and case.same_dtype) or ours.shape != theirs.shape:
            return False
        ours = ours.to(theirs.dtype)
        return (
            torch.allclose(ours, theirs, 0, case.tolerance) if case.tolerance else torch.equal(ours, theirs)
        )
    if isinstance(ours, dict):
        return ours.keys() == theirs.keys() and all(_equal(ours[k], theirs[k], case) for k in ours)
    return bool(ours == theirs)
