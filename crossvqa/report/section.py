"""A part of a report."""

import dataclasses
from collections.abc import Sequence

from crossvqa.report.charts import Chart
from crossvqa.report.table import Table


@dataclasses.dataclass(frozen=True)
class Section:
    """`name` starts the names of its files."""

    name: str
    title: str
    tables: Sequence[Table] = ()
    charts: Sequence[Chart] = ()
    findings: Sequence[str] = ()
    notes: Sequence[str] = ()

    def text(self) -> str:
        remarks = "\n".join([*self.findings, *self.notes])
        return "\n\n".join([*(table.text() for table in self.tables), remarks])
