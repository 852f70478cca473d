"""A source's tables of images, questions, answers and captions, in any kind of file."""

import re
from collections.abc import Iterator, Sequence

from crossvqa.data.example import Example, part_named
from crossvqa.data.listing import Listing
from crossvqa.data.readers import columns, saved_datasets
from crossvqa.data.readers.rows import RowReader
from crossvqa.data.tables import json_files
from crossvqa.data.tables.files import TABLE_NAME, tables_in
from crossvqa.data.tables.layout import Layout
from crossvqa.data.tables.rows import as_meant, rows_of
from crossvqa.data.tables.table import NotATableError, Table
from crossvqa.data.tables.text_files import suffix_of
from crossvqa.errors import InputError
from crossvqa.runtime.paths import Path
from crossvqa.runtime.storage import OUTPUT_TAG

_PREDICTIONS = re.compile("pred|result|submi|output|repl[yi]|respons", re.I)
# More files than this that are named after images are notes on them, and are not opened.
_MOST_NOTES = 20

# By image or id, and by question: its answers, and where they stand.
_Known = dict[tuple[str, str, str], tuple[Example, str]]


def read_tables(listing: Listing, earlier: Sequence[Example]) -> Iterator[Example]:
    """`earlier` is what other readers found, which a file of predictions may repeat."""
    parts = saved_datasets.parts_of_files(listing)
    files = {f: bool(_PREDICTIONS.search(listing.id_of(f))) for f in _table_files(listing)}
    known: _Known = {}
    _remember(known, earlier if files else (), "another file")
    for file in sorted(files, key=files.__getitem__):
        listing.take(file)
        for where, examples in _read_file(listing, file, parts.get(file)):
            if _repeats(known, examples, where, files[file]):
                reason = "it repeats another file's questions, and its name suggests predictions"
                listing.pass_over(file, reason)
            else:
                _remember(known, examples, where)
                yield from examples


def _table_files(listing: Listing) -> list[Path]:
    if not listing.is_folder:
        return listing.files(rf"{TABLE_NAME}|.*\.(txt|tab)(\.gz)?")
    stems = {image.stem for image in listing.images()}
    notes = [file for file in listing.files(TABLE_NAME) if file.stem in stems]
    for file in notes if len(notes) > _MOST_NOTES else ():
        listing.pass_over(file, "each is named after an image; questions go in one table")
    return listing.files(TABLE_NAME)


def _read_file(
    listing: Listing, file: Path, part: str | None
) -> Iterator[tuple[str, list[Example]]]:
    layout = columns.layout_for(file, listing.columns)
    try:
        if listing.is_folder and suffix_of(file) in json_files.SUFFIXES:
            if (start := json_files.start_of(file)).startswith('{\n "format_version"'):
                if (file.parent / OUTPUT_TAG).exists():
                    return
                raise NotATableError(file, "one of crossvqa's manifests", has_records=False)
            _check_start(file, start, layout)
        for table in tables_in(file, layout, listing.encoding):
            try:
                yield table.where, _read_table(listing, file, table, layout, part)
            except NotATableError as error:
                listing.passed_over.append(error)
    except NotATableError as error:
        listing.passed_over.append(error)


def _check_start(file: Path, start: str, layout: Layout) -> None:
    """Downloads hold huge JSON files of other things, which are not worth parsing."""
    if not layout.fits(keys := json_files.keys_in(start)):
        if re.search(r"\[\s*\{|\}\s*\n\s*\{", start) or suffix_of(file) != ".json":
            raise layout.lacks(file, keys)
        raise NotATableError(file, "holds no list of records", has_records=False)


def _read_table(
    listing: Listing, file: Path, table: Table, layout: Layout, part: str | None
) -> list[Example]:
    matched = layout.columns_of(table)
    if matched.get("answer") == "label" and any(re.match("answer.", name) for name in matched):
        del matched["answer"]
    columns.check_unread(file, table, layout, matched)
    if not (rows := rows_of(file, table, matched, listing.encoding)):
        raise NotATableError(table.where, "has a header and no rows")
    for column in matched if table.is_text else ():
        if re.fullmatch(r"id|image_id|answers?(_\d+)?", column):
            as_meant(rows, column)
    part = part_named(table.name) or part_named(file.name.rpartition(".")[0]) or part
    part = "test" if columns.is_generated(table) else part
    return RowReader(listing, file, part, columns.rule_of(table)).read(table.where, rows)


def _remember(known: _Known, examples: Sequence[Example], where: str) -> None:
    for e in examples:
        if e.question:
            known[e.image_id, "", e.question] = known["", e.id, e.question] = e, where


def _repeats(known: _Known, examples: Sequence[Example], where: str, is_suspect: bool) -> bool:
    """Whether a table is a model's answers to the questions of another."""
    asked = [example for example in examples if example.question]
    both = []
    for e in asked:
        first, other = known.get((e.image_id, "" if e.image_id else e.id, e.question), (None, ""))
        if first and len({first.image_path, e.image_path} - {None}) < 2:
            both.append((e, first, other))
    if len(both) <= len(asked) / 2:
        return False
    for example, first, other in () if is_suspect else both:
        differs = example.answers and first.answers and {*example.answers} != {*first.answers}
        if differs and first.image_id:  # In logs, the same words may be about other images.
            raise InputError(
                f"{where}: asks the questions of {other}, with other answers, as to "
                f"{example.question!r}. If one file holds predictions or is out of date, move it "
                "away. If both hold people's answers, put their rows in one table"
            )
    return is_suspect
