"""A section of a report, the tables and charts that it holds, and where their text may break.

Nothing here loads Matplotlib, so a command can print a table without it.
"""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import tabulate

from crossvqa.data.tables.delimited import format_csv
from crossvqa.metrics.intervals import format_interval

_LONGEST_PIECE = 16


@dataclasses.dataclass(frozen=True)
class Table:
    """A table whose cells are text, numbers, intervals, or None for what does not exist.

    Attributes:
        name: That of its files.
        terms: By header, what it means in this table, where the page's glossary cannot say.
    """

    name: str
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[Any]]
    digits: int = 1
    terms: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def format_rows(self) -> list[list[str]]:
        """Returns the rows with each cell as text."""
        return [[self._format_cell(cell) for cell in row] for row in self.rows]

    def to_text(self) -> str:
        """Lays the table out for a terminal."""
        return f"{self.title}\n{tabulate(self.format_rows(), self.headers, disable_numparse=True)}"

    def to_csv(self) -> str:
        """Returns the table as CSV, in which an interval takes three columns."""
        columns: list[list[Any]] = []
        for header, *cells in zip(self.headers, *self.rows, strict=True):
            values = [cell["value"] if isinstance(cell, Mapping) else cell for cell in cells]
            columns.append([header, *values])
            if any(isinstance(cell, Mapping) for cell in cells):
                for end in ("low", "high"):
                    ends = [cell[end] if isinstance(cell, Mapping) else None for cell in cells]
                    columns.append([f"{header} {end}", *ends])
        headers, *rows = zip(*columns, strict=True)
        return format_csv(headers, rows)

    def _format_cell(self, cell: Any) -> str:
        if cell is None or isinstance(cell, dict):
            return format_interval(cell)
        if isinstance(cell, float):
            return f"{cell:z.{self.digits}f}"
        return f"{cell:,}" if isinstance(cell, int) else str(cell)


@dataclasses.dataclass
class Chart:
    """A drawn figure, as SVG and PDF. `name` is that of its files, and `caption` explains it."""

    name: str
    title: str
    caption: str
    svg: str = ""
    pdf: bytes = b""


@dataclasses.dataclass(frozen=True)
class Section:
    """A titled part of a report. `name` starts the names of its files."""

    name: str
    title: str
    tables: Sequence[Table] = ()
    charts: Sequence[Chart] = ()
    findings: Sequence[str] = ()
    notes: Sequence[str] = ()

    def to_text(self) -> str:
        """Lays the tables and remarks out for a terminal."""
        remarks = "\n".join([*self.findings, *self.notes])
        return "\n\n".join([*(table.to_text() for table in self.tables), remarks])


def split_at_breaks(text: str) -> list[str]:
    """Splits text into the pieces that should each stay on one line.

    >>> split_at_breaks("hf:org/my_model, -2.5")
    ['hf:', 'org/', 'my_', 'model, ', '-2.5']
    """
    return re.findall(rf"-?[^_/:\s-]{{1,{_LONGEST_PIECE}}}[_/:-]?\s*|.", text, re.DOTALL)


def wrap_text(text: str, width: int) -> list[str]:
    """Breaks text into lines of at most `width` characters, where its pieces allow.

    >>> wrap_text("photos_by_blind_users", 12)
    ['photos_by_', 'blind_users']
    """
    lines = [""]
    for piece in split_at_breaks(text):
        if lines[-1] and len(lines[-1] + piece.rstrip()) > width:
            lines.append("")
        lines[-1] += piece
    return [line.rstrip() for line in lines]
