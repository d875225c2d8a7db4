"""Rows as Markdown, and the page that holds them."""

import os
import platform
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import torch
from case import MEMCPY_TARGET, Row, Run

import torch_dlpack_ext as tde

TABLE_HEAD = (
    "| Work | Peer | Ours | Peer's | Ratio | Target | Met | Of memcpy |\n|---|---|--:|--:|--:|--:|---|--:|"
)
SHORTFALL_HEAD = "| Group | Rows |\n|---|---|"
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


def ratio_cell(row: Row) -> str:
    return "" if row.ratio is None else f"{figure(row.ratio)}x"


def table_line(row: Row) -> str:
    of_memcpy = "" if row.of_memcpy is None else f"{row.of_memcpy:.2f}"
    cells = (
        row.work,
        f"`{row.peer}`",
        quantity(row.ours, row.unit),
        quantity(row.theirs, row.unit),
        ratio_cell(row),
        row.target,
        "**no**" if row.met == "no" else row.met or "",
        f"**{of_memcpy}**" if trails_memcpy(row) else of_memcpy,
    )
    return f"| {' | '.join(cells)} |"


def table_opening(group: str, caption: str) -> str:
    return f"\n## {group.capitalize()}\n\n{caption}\n\n{TABLE_HEAD}"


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


def shortfall_table(title: str, rows: Iterable[tuple[str, Row]]) -> str:
    """It names the rows, whose figures stand in their own tables."""
    works: dict[str, list[str]] = {}
    for group, row in rows:
        works.setdefault(group, []).append(row.work)
    lines = [f"| [{group}](#{group}) | {'<br>'.join(names)} |" for group, names in works.items()]
    return "\n".join([f"{title}:\n", SHORTFALL_HEAD, *lines]) if lines else f"{title}: none."


def losses(run: Run) -> str:
    rows = [(group, row) for group, table in run.tables.items() for row in table]
    # A row whose target is below 1x holds our time against our own, or against an ideal.
    slower = [(group, row) for group, row in rows if row.loses and not row.target.startswith("0.")]
    missed = [(group, row) for group, row in rows if row.met == "no" and (group, row) not in slower]
    return "\n\n".join(
        [
            summary([row for _, row in rows]),
            shortfall_table("Rows that the peer wins", slower),
            shortfall_table("Other rows that miss their target", missed),
        ]
    )


def replace_between_markers(page: Path, parts: Mapping[str, str]) -> None:
    text = page.read_text(encoding="utf-8")
    for name, part in parts.items():
        begin, end = f"<!-- {name}: begin -->", f"<!-- {name}: end -->"
        before, rest = text.split(begin)
        _, after = rest.split(end)
        text = f"{before}{begin}\n\n{part.strip()}\n\n{end}{after}"
    page.write_text(text, encoding="utf-8")


def rewrite_page(page: Path, run: Run, captions: Mapping[str, str]) -> None:
    figures = "\n".join(
        line
        for group, rows in sorted(run.tables.items(), key=lambda each: each[0] not in ("jobs", "planning"))
        for line in (table_opening(group, captions[group]), *map(table_line, rows))
    )
    replace_between_markers(page, {"environment": run.environment, "losses": losses(run), "figures": figures})
