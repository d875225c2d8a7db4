"""Estimates how much shorter the checked run would be under `install()`."""

import bisect

from .tally import Span


def _busiest_chain(spans: list[Span]) -> list[Span]:
    """The threads, no two at work at the same time, that together spent the most in torch's calls.

    Workers and ranks save their time side by side, so their savings do not add up. Those of one epoch's
    workers and the next one's do.
    """
    ordered = sorted(spans, key=lambda span: span.end)
    ends = [span.end for span in ordered]
    best: list[tuple[float, tuple[Span, ...]]] = [(0.0, ())]  # Among the first n spans, for each n.
    for count, span in enumerate(ordered):
        seconds, chain = best[bisect.bisect_right(ends, span.start, hi=count)]
        best.append(max(best[-1], (seconds + span.torch_seconds, (*chain, span)), key=lambda each: each[0]))
    return list(best[-1][1])


def saving(spans: list[Span], checked_seconds: float) -> str:
    """One sentence, for a run that took `checked_seconds` with the check's own work."""
    chain = _busiest_chain(spans)
    saved = sum(span.torch_seconds - span.our_seconds for span in chain)
    spent = sum(span.torch_seconds for span in chain)
    run = max(checked_seconds - sum(span.checking_seconds for span in chain), spent)
    if saved <= 0:
        return f"install() would save none of the run's {run:.2f} s."
    sentence = (
        f"install() would save about {saved / run:.1%} of the run's time: {saved:.3f} s of {run:.2f} s."
    )
    if len(spans) > 1:
        sentence += " That is for the busiest of the workers or threads, and holds if the run waits for it."
    return sentence
