"""Draws the chart of the performance page: a bar for each race, and the scaling curves."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
from case import Row
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import NullFormatter, StrMethodFormatter
from report import figure

OUTCOMES = {
    "yes": ("#2a7ab0", "target met"),
    "tie": ("#9a9a9a", "tie"),
    "no": ("#d9622b", "target missed"),
}
INCHES_PER_BAR = 0.17
INCHES_FOR_CURVES = 3.2


def draw_bars(axes: Axes, group: str, rows: Sequence[Row], limits: tuple[float, float]) -> None:
    for position, row in enumerate(rows):
        assert row.ratio is not None
        axes.barh(position, row.ratio - 1, left=1, color=OUTCOMES[row.met or "tie"][0])
        axes.text(max(row.ratio, 1) * 1.04, position, f"{figure(row.ratio)}x", va="center")
    axes.set_yticks(range(len(rows)), [row.work for row in rows])
    axes.set(xscale="log", xlim=limits, ylim=(len(rows) - 0.4, -0.6))
    axes.xaxis.set(major_formatter=StrMethodFormatter("{x:g}x"), minor_formatter=NullFormatter())
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_title(group.capitalize(), loc="left", fontweight="bold")


def draw_curves(axes: Axes, rows: Sequence[Row]) -> None:
    curves: dict[str, list[tuple[int, float, float]]] = defaultdict(list)
    for row in rows:
        if row.curve:
            curves[row.curve[0]].append((row.curve[1], row.ours, row.theirs))
    for index, (name, points) in enumerate(curves.items()):
        counts, ours, theirs = zip(*points, strict=True)
        axes.loglog(counts, ours, color=f"C{index}", marker=".", label=name)
        axes.loglog(counts, theirs, color=f"C{index}", linestyle="--", linewidth=0.8)
    axes.set(xlabel="elements", ylabel="seconds")
    axes.set_title("Scaling (torch dashed)", loc="left", fontweight="bold")
    axes.legend(frameon=False)


def draw(path: Path, tables: Mapping[str, Sequence[Row]]) -> None:
    races = {
        group: timed
        for group, rows in tables.items()
        if (timed := [row for row in rows if row.ratio and row.unit == "seconds" and not row.curve])
    }
    ratios = [row.ratio for rows in races.values() for row in rows if row.ratio]
    limits = (min(*ratios, 1) / 1.2, max(*ratios, 1) * 1.6)
    heights = [len(rows) * INCHES_PER_BAR for rows in races.values()] + [INCHES_FOR_CURVES]

    with matplotlib.rc_context({"font.size": 8, "svg.fonttype": "none", "svg.hashsalt": "performance"}):
        chart = Figure(figsize=(9, sum(heights) + 0.55 * len(heights)), layout="constrained")
        *bar_axes, curve_axes = chart.subplots(len(heights), 1, height_ratios=heights, squeeze=False)[:, 0]
        for axes, (group, rows) in zip(bar_axes, races.items(), strict=True):
            draw_bars(axes, group, rows, limits)
        draw_curves(curve_axes, [row for rows in tables.values() for row in rows])
        chart.legend(
            handles=[Patch(color=color, label=label) for color, label in OUTCOMES.values()],
            title="The peer's time divided by ours",
            loc="outside upper right",
            ncols=len(OUTCOMES),
            frameon=False,
        )
        chart.savefig(path, metadata={"Date": None})
