"""The text that --check prints once the program has ended."""

from .tally import Tally

_COSTLIEST = 10
_COLUMNS = "     torch, ms     here, ms     calls  site"


def _section(title: str, rows: list[str]) -> list[str]:
    return ["", title, *(f"  {row}" for row in rows)] if rows else []


def report(tallies: list[Tally]) -> str:
    total = Tally("")
    for tally in tallies:
        total.add(tally)
    timed = [tally for tally in tallies if tally.torch_seconds > 0]
    timed.sort(key=lambda tally: max(tally.torch_seconds, tally.our_seconds), reverse=True)
    lines = [
        f"torch_dlpack_ext --check: {total.compared} calls compared, {total.differed} differed, "
        f"{total.served} refused by torch alone; {total.skipped} not compared"
    ]
    lines += _section(
        "Differences:",
        [f"{t.site}, {t.differed} of {t.compared} calls: {t.difference}" for t in tallies if t.differed],
    )
    lines += _section(
        "Refused by torch, and served under install():",
        [f"{t.site}, {t.served} of {t.compared} calls: {t.refusal}" for t in tallies if t.served],
    )
    lines += _section(
        "Not compared:", [f"{t.site}, {t.skipped} calls: {t.skip_reason}" for t in tallies if t.skipped]
    )
    loaders = [t for t in tallies if t.explanation]
    lines += _section(
        "Loaders:",
        [line for t in loaders for line in [t.site, *(f"  {each}" for each in t.explanation.split("\n"))]],
    )
    lines += _section(
        f"Costliest sites, of {total.torch_seconds * 1e3:.3f} ms in torch "
        f"and {total.our_seconds * 1e3:.3f} ms here:\n{_COLUMNS}",
        [
            f"{t.torch_seconds * 1e3:12.3f} {t.our_seconds * 1e3:12.3f} {t.compared:9}  {t.site}"
            for t in timed[:_COSTLIEST]
        ],
    )
    return "\n".join(lines)
