"""CSV that a spreadsheet opens without running any of it."""

import csv
import io
from collections.abc import Iterable, Sequence

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def csv_text(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Text that would be a formula gets an apostrophe before it. The mark tells Excel of UTF-8.

    >>> csv_text(["question", "drop"], [["=1+1", -2.5]])
    "\\ufeffquestion,drop\\r\\n'=1+1,-2.5\\r\\n"
    """
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in (headers, *rows))
    return f"\N{BYTE ORDER MARK}{text.getvalue()}"


def _inert(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell
