"""A table, as text and CSV."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import tabulate

from crossvqa.data.tables.delimited import format_csv
from crossvqa.metrics.intervals import format_interval


@dataclasses.dataclass(frozen=True)
class Table:
    """A cell is text, a number, an interval, or None for what does not exist.

    Attributes:
        name: That of its files.
    """

    name: str
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[Any]]
    digits: int = 1

    def spelled(self) -> list[list[str]]:
        return [[self._spell(cell) for cell in row] for row in self.rows]

    def text(self) -> str:
        return f"{self.title}\n{tabulate(self.spelled(), self.headers, disable_numparse=True)}"

    def csv(self) -> str:
        """An interval takes three columns."""
        columns: list[list[Any]] = []
        for header, *cells in zip(self.headers, *self.rows, strict=True):
            columns.append([header, *(c["value"] if isinstance(c, Mapping) else c for c in cells)])
            if any(isinstance(cell, Mapping) for cell in cells):
                columns += [
                    [
                        f"{header} {end}",
                        *(c[end] if isinstance(c, Mapping) else None for c in cells),
                    ]
                    for end in ("low", "high")
                ]
        headers, *rows = zip(*columns, strict=True)
        return format_csv(headers, rows)

    def _spell(self, cell: Any) -> str:
        if cell is None or isinstance(cell, dict):
            return format_interval(cell)
        if isinstance(cell, float):
            return f"{cell:z.{self.digits}f}"
        return f"{cell:,}" if isinstance(cell, int) else str(cell)
