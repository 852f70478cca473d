"""The rows of a CSV, TSV, JSON or JSON Lines table, under standard column names."""

import csv
import dataclasses
import itertools
import re
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from crossvqa.data.listing import blame, parse_json, read_json
from crossvqa.errors import InputError, first_few
from crossvqa.runtime import paths
from crossvqa.runtime.paths import Path

# Each column, with the other headers that it is known by.
COLUMNS = {
    "id": ("question_id",),
    "image": ("image_path", "image_file", "image_name", "file_name", "filename", "image_id"),
    "question": ("questions",),
    "answer": (),
    "answers": (),
    "split": (),
    "category": (),
    "caption": (),
    "options": ("choices",),
    "rule": ("scoring_rule",),
}
_SEPARATORS = ",;\t|"
_MAX_TITLE_ROWS = 20
_MAX_HEADER_LENGTH = 10_000

Row = tuple[str, dict[str, Any]]  # Where it stands, and its cells.


@dataclasses.dataclass(frozen=True)
class Layout:
    """The columns of a kind of table, each with its other headers, and the user's own for some.

    Attributes:
        instead: Columns that together do as well as the `required` ones.
    """

    known: Mapping[str, Sequence[str]]
    required: Sequence[str]
    chosen: Mapping[str, str] = dataclasses.field(default_factory=dict)
    instead: Sequence[str] = ()

    @classmethod
    def of_questions(cls, columns: Mapping[str, str]) -> "Layout":
        return cls(COLUMNS, ["question"], columns, ["image", "caption"])


class NotATableError(InputError):
    """The file lacks a required column."""


def read_rows(file: Path, layout: Layout) -> Iterator[Row]:
    """Yields the rows that are not empty. Numbered columns arrive as `answer_N` or `option_N`."""
    is_json = file.suffix.lower() in (".json", ".jsonl", ".ndjson")
    for where, cells in _json_rows(file, layout) if is_json else _csv_rows(file, layout):
        if any(cell not in (None, "", []) for cell in cells.values()):
            yield where, cells


def json_records(file: Path) -> list[tuple[str, Any]]:
    """The records of a JSON list or of JSON Lines, each with where it stands."""
    if _is_json_list(file):
        return [(f"{file}, record {n}", record) for n, record in enumerate(read_json(file), 1)]
    with blame(file):
        text = paths.read_text(file)
    records = []
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            with blame(where := f"{file}, line {number}"):
                records.append((where, parse_json(line)))
    return records


def _is_json_list(file: Path) -> bool:
    with blame(file), paths.open_text(file) as text:
        return text.read(_MAX_HEADER_LENGTH).lstrip().startswith("[")


def _simplify(header: str) -> str:
    return re.sub(r"[\s_-]+", "_", header.strip().casefold())


def _match_headers(headers: Iterable[str], layout: Layout) -> dict[str, str]:
    """Maps each standard column that is present to its simplified header."""
    present = [_simplify(header) for header in headers]
    chosen = {column: _simplify(header) for column, header in layout.chosen.items()}
    matched = {column: header for column, header in chosen.items() if header in present}
    free = [header for header in present if header not in matched.values()]
    for column, others in layout.known.items():
        if column not in matched and (names := [n for n in (column, *others) if n in free]):
            matched[column] = names[0]
    for header in free:
        if number := re.fullmatch(r"answer_?(\d+)", header):
            matched[f"answer_{number[1]}"] = header
        elif "options" in layout.known and (label := _option_label(header, free)):
            matched[f"option_{label}"] = header
    return matched


def _option_label(header: str, headers: Sequence[str]) -> str | None:
    """A bare letter heads an option only if all the letters before it are there, and B is."""
    if named := re.fullmatch(r"(?:option|choice)(?:_([a-z])|_?(\d+))", header):
        return named[1] or named[2]
    place = string.ascii_lowercase.find(header) if len(header) == 1 else -1
    return (
        header if place >= 0 and {*string.ascii_lowercase[:place], "a", "b"} <= {*headers} else None
    )


def _check_headers(
    file: Path, headers: list[str], matched: Mapping[str, str], layout: Layout
) -> None:
    has_others = layout.instead and all(column in matched for column in layout.instead)
    required = layout.instead if has_others else layout.required
    if lacking := next((column for column in required if column not in matched), None):
        raise NotATableError(
            f"{file}: no `{layout.chosen.get(lacking, lacking)}` column among "
            f"{first_few((repr(header[:40]) for header in headers), 10) or 'its headers'}"
            + "; name it with --column question=HEADER"
            * (lacking == "question")
        )
    if absent := [header for column, header in layout.chosen.items() if column not in matched]:
        raise InputError(
            f"{file}: no column {first_few(map(repr, absent))} among {first_few(headers, 10)}"
        )
    simple = [_simplify(header) for header in headers]
    if repeated := [header for header in matched.values() if simple.count(header) > 1]:
        raise InputError(f"{file}: more than one column is called {first_few(repeated)}")


def _json_rows(file: Path, layout: Layout) -> Iterator[Row]:
    if file.suffix.lower() == ".json" and not _is_json_list(file):
        raise NotATableError(f"{file}: not in the VQA, VizWiz or COCO layout, nor a list of rows")
    records = json_records(file)
    keys = (key for _, record in records if isinstance(record, dict) for key in record)
    headers = list(dict.fromkeys(map(_simplify, keys)))
    matched = _match_headers(headers, layout)
    _check_headers(file, headers, matched, layout)
    for where, record in records:
        if not isinstance(record, dict):
            raise InputError(f"{where}: not a JSON object")
        cells = {_simplify(key): value for key, value in record.items()}
        yield where, {column: cells.get(header) for column, header in matched.items()}


def _csv_rows(file: Path, layout: Layout) -> Iterator[Row]:
    # Only the first lines are read of a file that is no table of questions, which may be huge.
    with paths.open_text(file) as lines:
        with blame(file):
            head = list(itertools.islice(lines, _MAX_TITLE_ROWS))
            separator, skip, headers = _find_header(head, layout)
        matched = _match_headers(headers, layout)
        _check_headers(file, headers, matched, layout)
        simple = [_simplify(header) for header in headers]
        body = itertools.chain(head[skip:], lines)
        reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
        while True:
            with blame(where := f"{file}, line {skip + reader.line_num + 1}"):
                if (row := next(reader, None)) is None:
                    return
                if any(cell.strip() for cell in row[len(headers) :]):
                    raise InputError(
                        f"{len(row)} cells under {len(headers)} headers; "
                        f"put quotes around text that holds {separator!r}"
                    )
            cells = dict(zip(simple, map(str.strip, row), strict=False))
            if [_simplify(cell) for cell in row] != simple:  # Joined exports repeat the header.
                yield where, {column: cells.get(name, "") for column, name in matched.items()}


def _find_header(head: list[str], layout: Layout) -> tuple[str, int, list[str]]:
    """The separator, line number and cells of the early line that names the most columns."""
    lines = [line[:_MAX_HEADER_LENGTH] for line in head]
    candidates = [
        (separator, number, next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
        for number, line in enumerate(lines, 1)
        for separator in _SEPARATORS
        if line.strip()
    ]

    def merit(candidate: tuple[str, int, list[str]]) -> tuple[bool, int, int]:
        matched = _match_headers(candidate[2], layout)
        return layout.required[0] in matched, len(matched), -candidate[1]

    separator, number, headers = max(candidates, key=merit, default=(",", 0, []))
    if len(headers) == 1:  # A bare list of questions: a comma in one separates nothing.
        separator = "\t"
    return separator, number, headers
