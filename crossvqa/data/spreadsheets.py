"""CSV that a spreadsheet opens without running any of it."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

_FORMULA = re.compile(r"'* *[=+@\t\r-]")
_IN_QUOTES = re.compile(r"'[^']+'(?!\w)")


def csv_text(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Text that would be a formula gets an apostrophe before it. The mark tells Excel of UTF-8.

    >>> csv_text(["question", "drop"], [["=1+1", -2.5]])
    "\\ufeffquestion,drop\\r\\n'=1+1,-2.5\\r\\n"
    """
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in (headers, *rows))
    return f"\N{BYTE ORDER MARK}{text.getvalue()}"


def as_typed(cell: str) -> str:
    """Without the apostrophe that `csv_text`, like other programs, puts before a formula.

    >>> as_typed("'-5"), as_typed("'+' and '-'"), as_typed("'tis")
    ('-5', "'+' and '-'", "'tis")
    """
    is_marked = cell.startswith("'") and _FORMULA.match(cell) and not _IN_QUOTES.match(cell)
    return cell[1:] if is_marked else cell


def _inert(cell: object) -> object:
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _IN_QUOTES.match(cell)
    return f"'{cell}" if is_formula else cell
