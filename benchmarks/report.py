"""Rows as Markdown, and the part of the performance page that holds them."""

import os
import platform
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import torch
from case import MEMCPY_TARGET, Row

import torch_dlpack_ext as tde

BEGIN = "<!-- figures: begin -->"
END = "<!-- figures: end -->"

TABLE_HEAD = (
    "| Work | Peer | Ours | Peer's | Ratio | Target | Met | Of memcpy |\n|---|---|--:|--:|--:|--:|---|--:|"
)
SCALES = {
    "seconds": ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")),
    "bytes": ((1e6, "MB"), (1e3, "kB"), (1, "B")),
}


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def quantity(value: float, unit: str) -> str:
    scale, name = next((step for step in SCALES[unit] if value >= step[0]), SCALES[unit][-1])
    return f"{figure(value / scale)} {name}"


def trails_memcpy(row: Row) -> bool:
    return row.of_memcpy is not None and row.of_memcpy < MEMCPY_TARGET


def table_line(row: Row) -> str:
    of_memcpy = "" if row.of_memcpy is None else f"{row.of_memcpy:.2f}"
    cells = (
        row.work,
        f"`{row.peer}`",
        quantity(row.ours, row.unit),
        quantity(row.theirs, row.unit),
        "" if row.ratio is None else f"{figure(row.ratio)}x",
        row.target,
        "**no**" if row.met == "no" else row.met or "",
        f"**{of_memcpy}**" if trails_memcpy(row) else of_memcpy,
    )
    return f"| {' | '.join(cells)} |"


def table_opening(group: str, caption: str) -> str:
    return f"\n### {group.capitalize()}\n\n{caption}\n\n{TABLE_HEAD}"


def summary(rows: Sequence[Row]) -> str:
    verdicts = [row.met for row in rows if row.met]
    copies = [row for row in rows if row.of_memcpy is not None]
    return (
        f"Of {len(verdicts)} targets: {verdicts.count('yes')} met, {verdicts.count('tie')} tied, "
        f"{verdicts.count('no')} missed. Of {len(copies)} copies held against memcpy: "
        f"{sum(map(trails_memcpy, copies))} below {MEMCPY_TARGET:.0%} of its speed."
    )


def _kernel_setting(path: str, prefix: str = "") -> str:
    lines = Path(path).read_text().splitlines() if Path(path).exists() else []
    return next((line.split(":")[-1].strip() for line in lines if line.startswith(prefix)), "unknown")


def environment() -> str:
    processor = _kernel_setting("/proc/cpuinfo", "model name")
    huge_pages = _kernel_setting("/sys/kernel/mm/transparent_hugepage/enabled").split("[")[-1].split("]")[0]
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    libraries = ", ".join(
        f"{name} {version(name)}" for name in ("numpy", "pandas", "pillow", "polars", "pyarrow")
    )
    forced = ", portable kernels forced" if os.environ.get("TORCH_DLPACK_EXT_PORTABLE") == "1" else ""
    return (
        f"- Hardware: {processor} ({platform.machine()}), {os.cpu_count()} logical cores, {memory:.0f} GiB.\n"
        f"- Settings: {torch.get_num_threads()} threads, transparent huge pages `{huge_pages}`{forced}.\n"
        f"- Versions: torch_dlpack_ext {tde.__version__}, torch {torch.__version__}, "
        f"Python {platform.python_version()}, {libraries}."
    )


def rewrite_page(
    page: Path, chart: Path, tables: Mapping[str, Sequence[Row]], captions: Mapping[str, str]
) -> None:
    """Replaces what lies between the two markers."""
    lines = [
        environment(),
        f"\n{summary([row for rows in tables.values() for row in rows])}",
        f"\n![The peer's time divided by ours, for each row below]({chart.name})",
    ]
    for group, rows in tables.items():
        lines += [table_opening(group, captions[group]), *map(table_line, rows)]
    before, rest = page.read_text(encoding="utf-8").split(BEGIN)
    _, after = rest.split(END)
    figures = "\n".join(lines)
    page.write_text(f"{before}{BEGIN}\n\n{figures}\n\n{END}{after}", encoding="utf-8")
