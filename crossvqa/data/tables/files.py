"""The tables in a file of any kind."""

from collections.abc import Iterator

from crossvqa.data.tables import json_files
from crossvqa.data.tables.arrow import read_arrow
from crossvqa.data.tables.delimited import read_delimited
from crossvqa.data.tables.layout import Layout
from crossvqa.data.tables.table import Table
from crossvqa.data.tables.text_files import suffix_of
from crossvqa.data.tables.workbooks import read_workbook
from crossvqa.runtime.paths import Path

# For a lower-case file name.
TABLE_NAME = r".*\.((csv|tsv|json|jsonl|ndjson)(\.gz)?|xlsx|xlsm|parquet|arrow|feather)"


def tables_in(file: Path, layout: Layout, encoding: str | None = None) -> Iterator[Table]:
    """Each is to be read before the next is asked for. The `layout` helps to find the headers."""
    if (suffix := suffix_of(file)) in json_files.SUFFIXES:
        yield from json_files.json_tables(file, encoding, layout.fits)
    elif suffix in (".xlsx", ".xlsm"):
        yield from read_workbook(file, layout)
    elif suffix in (".parquet", ".arrow", ".feather"):
        yield read_arrow(file)
    else:
        yield read_delimited(file, layout, encoding)
