"""What a benchmark is, and what measuring one yields."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

Verdict = Literal["yes", "tie", "no"]

# Copies of this many bytes or more are also held against memcpy, and should reach this share of its speed.
MEMCPY_THRESHOLD = 1_000_000
MEMCPY_TARGET = 0.5
# A shortfall from parity within this share counts as a tie.
NOISE = 0.05


@dataclass(frozen=True)
class Row:
    """One line of the report. `ours` and `theirs` are in `unit`, and lower is better."""

    work: str
    peer: str
    ours: float
    theirs: float
    ratio: float | None
    target: str = ""
    met: Verdict | None = None
    of_memcpy: float | None = None
    unit: Literal["seconds", "bytes"] = "seconds"
    curve: tuple[str, int] | None = None

    @property
    def loses(self) -> bool:
        return self.ratio is not None and self.ratio < 1 - NOISE


@dataclass(frozen=True)
class Run:
    """The rows of each group, and a description of where they were measured."""

    environment: str
    tables: Mapping[str, Sequence[Row]]

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(self), indent=1, default=float), encoding="utf-8")

    @classmethod
    def load(cls, path: Path) -> "Run":
        saved = json.loads(path.read_text(encoding="utf-8"))
        tables = {
            group: [Row(**row | {"curve": row["curve"] and tuple(row["curve"])}) for row in rows]
            for group, rows in saved["tables"].items()
        }
        return cls(saved["environment"], tables)


@dataclass(frozen=True)
class Case:
    """A race between our statement and the fastest of its peers.

    Statements are source text, as for timeit, so that a 100 ns call is not timed through a lambda. They
    see the names in `inputs`, those in `helpers`, and whatever `setup` binds. If `setup` binds `out`, each
    statement writes its result there; otherwise each is an expression.
    """

    work: str
    setup: str
    ours: str
    peers: Sequence[str]
    target: float | None = 1
    """The least acceptable ratio of the peer's time to ours."""
    bytes_read: str | None = None
    """For a copy, an expression for the size of its source. It earns the row a comparison with memcpy."""
    context: str = "nullcontext()"
    same_dtype: bool = True
    tolerance: float = 0
    """How far the contenders' values may differ, where they do the same arithmetic in another order."""
    helpers: Mapping[str, Any] = field(default_factory=dict)
    curve: tuple[str, int] | None = None
    """The curve of the scaling chart that this row belongs to, and its element count."""
    large: bool = False


@dataclass(frozen=True)
class Probe:
    """A measurement that is not a race in this process, such as peak memory."""

    work: str
    measure: Callable[[str], Row]
    """Called with `work`."""
    large: bool = False
