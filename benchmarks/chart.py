"""The performance chart: a bar for each job, a dot for each other race, and curves."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
from case import Row
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import NullLocator, StrMethodFormatter
from report import figure

FASTER, TIED, SLOWER = "#2a7ab0", "#9a9a9a", "#d9622b"
INCHES_PER_JOB = 0.19
INCHES_PER_GROUP = 0.26
INCHES_FOR_CURVES = 2.2


def colour(row: Row) -> str:
    return SLOWER if row.loses else FASTER if (row.ratio or 0) >= 1 else TIED


def label_ratios(axes: Axes, title: str, labels: Sequence[str], ratios: Sequence[float]) -> None:
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xscale="log", xlim=(min(*ratios, 1) / 1.3, max(*ratios, 1) * 2), ylim=(len(labels) - 0.4, -0.6))
    axes.xaxis.set(major_formatter=StrMethodFormatter("{x:g}x"), minor_locator=NullLocator())
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_title(title, loc="left", fontweight="bold")


def draw_jobs(axes: Axes, rows: Sequence[Row]) -> None:
    ratios = [row.ratio or 1 for row in rows]
    for position, (row, ratio) in enumerate(zip(rows, ratios, strict=True)):
        axes.barh(position, ratio - 1, left=1, color=colour(row))
        axes.text(max(ratio, 1) * 1.08, position, f"{figure(ratio)}x", va="center")
    label_ratios(axes, "Jobs", [row.work for row in rows], ratios)


def draw_groups(axes: Axes, races: Mapping[str, Sequence[Row]]) -> None:
    dots = [
        (row.ratio or 1, position + (index % 5 - 2) * 0.12, colour(row))  # Staggered, so that few are hidden.
        for position, rows in enumerate(races.values())
        for index, row in enumerate(rows)
    ]
    ratios, heights, colours = zip(*dots, strict=True)
    axes.scatter(ratios, heights, s=12, c=colours, linewidths=0)
    for position in range(1, len(races)):
        axes.axhline(position - 0.5, color="#e4e4e4", linewidth=0.6)
    labels = [f"{group.capitalize()} ({len(rows)})" for group, rows in races.items()]
    label_ratios(axes, "The other groups, a dot for each row", labels, ratios)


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
    axes.minorticks_off()
    axes.set_title("Scaling (torch dashed)", loc="left", fontweight="bold")
    axes.legend(frameon=False)


def draw(path: Path, tables: Mapping[str, Sequence[Row]]) -> None:
    races = {
        group: timed
        for group, rows in tables.items()
        if (timed := [row for row in rows if row.ratio and row.unit == "seconds" and not row.curve])
    }
    jobs = races.pop("jobs")
    heights = [len(jobs) * INCHES_PER_JOB, len(races) * INCHES_PER_GROUP, INCHES_FOR_CURVES]

    with matplotlib.rc_context({"font.size": 8, "svg.fonttype": "none", "svg.hashsalt": "performance"}):
        chart = Figure(figsize=(9, sum(heights) + 2), layout="constrained")
        job_axes, group_axes, curve_axes = chart.subplots(3, 1, height_ratios=heights, squeeze=False)[:, 0]
        draw_jobs(job_axes, jobs)
        draw_groups(group_axes, races)
        draw_curves(curve_axes, [row for rows in tables.values() for row in rows])
        outcomes = {FASTER: "we are faster", TIED: "tie", SLOWER: "the peer is faster"}
        chart.legend(
            handles=[Patch(color=color, label=label) for color, label in outcomes.items()],
            title="The peer's time divided by ours",
            loc="outside upper right",
            ncols=len(outcomes),
            frameon=False,
        )
        chart.savefig(path, metadata={"Date": None})
