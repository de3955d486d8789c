"""What `explain` gives, and its text."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

Kind = Literal["graph", "break", "outside", "kernel", "library", "pytorch", "python"]

_HEADINGS = ("forward", "backward", "at peak", "calls", "what", "where", "why")
_NUMBERS = 4  # So many columns have them.
_SMALL_SHARE, _FEW_ROWS, _WIDEST_NAME = 0.01, 12, 52
_OTHERS = {"kernel": "kernels", "library": "library calls", "pytorch": "ops of PyTorch's"}


@dataclass(eq=False)
class Row:
    kind: Kind
    name: str = ""
    source: str = ""  # Such as "model.py:42".
    reason: str = ""
    calls: int = 0
    forward: float = 0  # These two are shares of the whole step.
    backward: float = 0
    peak_bytes: int = 0  # Of the step's peak, what this allocated.
    parts: list["Row"] = field(default_factory=list)

    def add_up(self, rows: Sequence["Row"]) -> "Row":
        self.forward, self.backward = sum(row.forward for row in rows), sum(row.backward for row in rows)
        self.peak_bytes = sum(row.peak_bytes for row in rows)
        return self


@dataclass(repr=False)
class Explanation:
    seconds: float
    peak_bytes: int  # Beyond what was held before the step, such as weights and inputs.
    rows: list[Row]

    def __repr__(self) -> str:
        total = Row("outside").add_up(self.rows)
        cells = [list(_HEADINGS), *(line for row in self.rows for line in _lines_of(row, self.peak_bytes))]
        cells.append([*_figures(total), "", f"the step: {_duration(self.seconds)}", "", ""])
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        pads = [str.rjust] * _NUMBERS + [str.ljust] * (len(widths) - _NUMBERS)
        lines = (zip(pads, line, widths, strict=True) for line in cells)
        return "\n".join("  ".join(pad(cell, width) for pad, cell, width in line).rstrip() for line in lines)


def in_units(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1000 or unit == "GiB":
            break
        count /= 1024
    return f"{count:.3g} {unit}" if count < 999 else f"{count:.0f} {unit}"


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.999 else f"{seconds:.2f} s"


def _figures(row: Row) -> list[str]:
    shares = [f"{share:.1%}" if share else "" for share in (row.forward, row.backward)]
    return [*shares, in_units(row.peak_bytes) if row.peak_bytes else ""]


def _lines_of(row: Row, peak_bytes: int) -> Iterator[list[str]]:
    yield _line(row, row.name)
    for part in _with_small_ones_joined(row.parts, peak_bytes):
        yield _line(part, f"  {part.name}")


def _line(row: Row, name: str) -> list[str]:
    if len(name) > _WIDEST_NAME:
        name = name[: _WIDEST_NAME - 3] + "..."
    texts = [name, row.source, row.reason]
    printable = ["".join(each if each.isprintable() else " " for each in text) for text in texts]
    return [*_figures(row), str(row.calls or ""), *printable]


def _with_small_ones_joined(rows: Sequence[Row], peak_bytes: int) -> Iterable[Row]:
    def is_small(row: Row) -> bool:
        return row.forward + row.backward < _SMALL_SHARE and row.peak_bytes <= _SMALL_SHARE * peak_bytes

    joined = []
    for kind, plural in _OTHERS.items() if len(rows) > _FEW_ROWS else ():
        if len(small := [row for row in rows if row.kind == kind and is_small(row)]) > 1:
            name, calls = f"{len(small)} other {plural}", sum(row.calls for row in small)
            joined.append(Row(small[0].kind, name, calls=calls).add_up(small))
            rows = [row for row in rows if row not in small]
    return [*rows, *joined]
