"""Measures torch_dlpack_ext against its peers and prints the results as Markdown."""

import argparse
import warnings
from pathlib import Path

import report
from case import Case, Row, Run
from groups import GROUPS
from race import race
from timing import FULL, QUICK

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"
SAVED_RUN = ROOT / "build" / "benchmarks.json"
CAPTIONS = {group: (module.__doc__ or "").strip() for group, module in GROUPS.items()}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)}; default all")
    parser.add_argument("-k", dest="text", default="", help="only the rows whose name contains TEXT")
    parser.add_argument("--quick", action="store_true", help="take few samples and skip the largest inputs")
    parser.add_argument("--write", action="store_true", help="update RESULTS.md, and the chart in docs/")
    parser.add_argument("--rewrite", action="store_true", help="as --write, from the last full run's rows")
    arguments = parser.parse_args()
    arguments.full = not (arguments.groups or arguments.text or arguments.quick)
    if unknown := [group for group in arguments.groups if group not in GROUPS]:
        parser.error(f"expected groups among {', '.join(GROUPS)} but found {', '.join(unknown)}")
    if (arguments.write or arguments.rewrite) and not arguments.full:
        parser.error("--write and --rewrite replace every figure, so they need a full run")
    if arguments.rewrite and not SAVED_RUN.exists():
        parser.error(f"--rewrite needs {SAVED_RUN}, which a full run leaves")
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


def measure(arguments: argparse.Namespace) -> Run:
    warnings.filterwarnings("ignore", message=".*not writable")
    environment = report.environment()
    print(environment)
    tables = {
        group: run_group(group, arguments.text, quick=arguments.quick) for group in arguments.groups or GROUPS
    }
    print(f"\n{report.summary([row for rows in tables.values() for row in rows])}")
    run = Run(environment, tables)
    if arguments.full:
        run.save(SAVED_RUN)
    return run


def main() -> None:
    arguments = parse_arguments()
    run = Run.load(SAVED_RUN) if arguments.rewrite else measure(arguments)
    if arguments.write or arguments.rewrite:
        import chart  # Only the page needs matplotlib.

        report.rewrite_page(ROOT / "benchmarks" / "RESULTS.md", run, CAPTIONS)
        chart.draw(DOCS / "performance.svg", run.tables)


if __name__ == "__main__":
    main()
