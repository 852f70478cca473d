"""A table's rows under standard column names."""

import logging
from collections.abc import Iterator, Mapping

from crossvqa.data.tables import cells, embedded
from crossvqa.data.tables.files import tables_in
from crossvqa.data.tables.layout import Layout
from crossvqa.data.tables.table import NotATableError, Row, Table
from crossvqa.errors import blame
from crossvqa.runtime.paths import Path

_log = logging.getLogger(__name__)


def rows_of(
    file: Path, table: Table, columns: Mapping[str, str], encoding: str | None
) -> list[Row]:
    """Those that are not empty. An `image` is a list of names, or of `embedded` locations."""
    rows = []
    for where, record in table.records(set(columns.values())):
        row = {column: record.get(header) for column, header in columns.items()}
        if "image" in row:
            with blame(where):
                row["image"] = embedded.references(row["image"], file, columns["image"], encoding)
        if any(cell not in (None, "", []) for cell in row.values()):
            rows.append((where, row))
    return rows


def as_meant(rows: list[Row], column: str) -> None:
    """Undoes what a data frame did to a column of a CSV file, and warns of what cannot be."""
    meant = cells.as_meant([row[column] or "" for _, row in rows])
    for (_, row), cell in zip(rows, meant, strict=True):
        row[column] = cell
    if doubtful := cells.maybe_respelt(meant):
        _log.warning(
            "%s: `%s` is %r, which is read as text and matches only that spelling (%d such cells). "
            "If a spreadsheet changed it, format the column as text and save it again",
            *(rows[doubtful[0]][0], column, meant[doubtful[0]], len(doubtful)),
        )


def read_rows(file: Path, layout: Layout, encoding: str | None = None) -> Iterator[Row]:
    """Those of every table in the file that fits the layout. One must."""
    misfit: NotATableError | None = NotATableError(file, "is empty")
    for number, table in enumerate(tables_in(file, layout, encoding)):
        if layout.fits(table.headers):
            misfit = None
            yield from rows_of(file, table, layout.columns_of(table), encoding)
        elif not number:
            misfit = layout.lacks(table.where, table.headers)
    if misfit:
        raise misfit
