"""Measures torch_dlpack_ext against its peers and prints the results as Markdown."""

import argparse
import warnings
from pathlib import Path

import report
from case import Case, Row
from groups import GROUPS
from race import race
from timing import FULL, QUICK

DOCS = Path(__file__).resolve().parent.parent / "docs"
CAPTIONS = {group: (module.__doc__ or "").strip() for group, module in GROUPS.items()}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)}; default all")
    parser.add_argument("-k", dest="text", default="", help="only the rows whose name contains TEXT")
    parser.add_argument("--quick", action="store_true", help="take few samples and skip the largest inputs")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md and its chart")
    arguments = parser.parse_args()
    if unknown := [group for group in arguments.groups if group not in GROUPS]:
        parser.error(f"expected groups among {', '.join(GROUPS)} but found {', '.join(unknown)}")
    if arguments.write and (arguments.groups or arguments.text or arguments.quick):
        parser.error("--write replaces every figure, so it needs a full run")
    return arguments


def run_group(group: str, text: str, *, quick: bool) -> list[Row]:
    rows: list[Row] = []
    for benchmark in GROUPS[group].benchmarks():
        if text.lower() not in benchmark.work.lower() or (quick and benchmark.large):
            continue
        if not rows:
            print(report.table_opening(group, CAPTIONS[group]))
        if isinstance(benchmark, Case):
            rows.append(race(benchmark, QUICK if quick else FULL))
        else:
            rows.append(benchmark.measure(benchmark.work))
        print(report.table_line(rows[-1]), flush=True)
    return rows


def main() -> None:
    arguments = parse_arguments()
    warnings.filterwarnings("ignore", message=".*not writable")
    print(report.environment())
    tables = {
        group: run_group(group, arguments.text, quick=arguments.quick) for group in arguments.groups or GROUPS
    }
    print(f"\n{report.summary([row for rows in tables.values() for row in rows])}")
    if arguments.write:
        import chart  # Only --write needs matplotlib.

        chart.draw(DOCS / "performance.svg", tables)
        report.rewrite_page(DOCS / "performance.md", DOCS / "performance.svg", tables, CAPTIONS)


if __name__ == "__main__":
    main()
