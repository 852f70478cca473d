"""CSV, TSV and the like."""

import csv
import itertools
import re
from collections.abc import Collection, Iterator, Sequence

from crossvqa.data.spreadsheets import as_typed
from crossvqa.data.tables import text_files
from crossvqa.data.tables.layout import MAX_TITLE_ROWS, Layout
from crossvqa.data.tables.table import NotATableError, Row, Table, simplified
from crossvqa.errors import InputError
from crossvqa.runtime.paths import Path

_SEPARATORS = ",;\t|"
_MAX_HEADER_LENGTH = 10_000
_MAX_CELL_LENGTH = 2**28  # A cell can hold an image.
_QUOTING = 'put quotes around the whole cell, and write "" for a quote inside it'


def read_delimited(file: Path, layout: Layout, encoding: str | None) -> Table:
    """Only the first lines are read as yet, since a file that is no such table may be huge."""
    head = itertools.islice(text_files.lines(file, encoding), MAX_TITLE_ROWS)
    separator, skip, headers = _find_header([line[:_MAX_HEADER_LENGTH] for line in head], layout)
    if sum(map(len, headers)) > _MAX_HEADER_LENGTH / 2 and not layout.fits(headers):
        reason = "has no header; bottom-up features go with --features"
        raise NotATableError(file, reason, has_records=False)
    simple = list(map(simplified, headers))

    def records(_: Collection[str]) -> Iterator[Row]:
        body = itertools.islice(text_files.lines(file, encoding), skip, None)
        for where, row, spanned in _rows(file, body, separator, skip):
            if any(cell.strip() for cell in row[len(headers) :]):
                raise InputError(
                    f"{where}: {len(row)} cells under {len(headers)} headers; "
                    f"put quotes around text that holds {separator!r}"
                )
            if len(spanned) > 1 and _joins_rows(row, spanned, separator, len(headers)):
                raise InputError(
                    f"{where}: a quote that opens here joins {len(spanned)} lines into one row. If "
                    f"they are one, remove the line breaks. If not, {_QUOTING}"
                )
            if not is_header(row, simple):
                yield where, dict(zip(simple, (as_typed(c.strip()) for c in row), strict=False))

    return Table(str(file), headers, records, is_text=True)


def is_header(row: Sequence[object], headers: Sequence[str]) -> bool:
    """Joined exports repeat it."""
    cells = (simplified(str(cell or "")[:_MAX_HEADER_LENGTH]) for cell in row)
    return all(a == b for a, b in itertools.zip_longest(cells, headers, fillvalue=""))


def _rows(
    file: Path, lines: Iterator[str], separator: str, skip: int
) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each row with where it starts, and the lines that it spans."""
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_LENGTH))
    read, kept = itertools.tee(lines)
    reader = csv.reader(read, delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        where = f"{file}, line {skip + (before := reader.line_num) + 1}"
        try:
            row = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            raise InputError(f"{where}: {error}; {_QUOTING}") from error
        yield where, row, list(itertools.islice(kept, reader.line_num - before))


def _joins_rows(row: Sequence[str], lines: Sequence[str], separator: str, width: int) -> bool:
    """Whether each line would be a whole row, were a quote plain text."""
    if width < 2 or any(line.count(separator) < width - 1 for line in lines if line.strip()):
        return False
    mark = re.escape(separator)
    unlike_prose = mark if separator == "\t" else rf"(?<!\d){mark}(?! |\n)|{mark}(?![ \d\n])"
    return any("\n" in cell and re.search(unlike_prose, cell) for cell in row)


def _find_header(lines: Sequence[str], layout: Layout) -> tuple[str, int, list[str]]:
    """The separator, line number and cells of the early line that names the most columns."""
    candidates = [
        (separator, number, next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
        for number, line in enumerate(lines, 1)
        for separator in _SEPARATORS
        if line.strip()
    ]
    separator, number, headers = max(
        candidates, key=lambda c: (*layout.merit(c[2]), -c[1], len(c[2])), default=(",", 0, [])
    )
    if len(headers) == 1:  # A bare list of questions: a comma in one separates nothing.
        separator = "\t"
    return separator, number, headers
