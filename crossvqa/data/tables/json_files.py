"""JSON and JSON Lines, and the lists of records in them."""

import functools
import itertools
import json
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from crossvqa.data.tables import label_studio, text_files
from crossvqa.data.tables.table import NotATableError, Row, Table, simplified
from crossvqa.errors import InputError, blame
from crossvqa.runtime.paths import Path

SUFFIXES = (".json", ".jsonl", ".ndjson")

_VOTE_KEYS = frozenset({"answer", "answer_confidence", "answer_id", "raw_answer"})
_START_BYTES = 2**22
_LINES = object()

_Records = Iterable[tuple[str, Any]]


def parse_json(text: str) -> Any:
    """Numbers stay text, as ids and answers such as 1.50 must. But 2.0 is the number 2."""
    return _DECODER.decode(text)


def _keep_only_answer(record: dict[str, Any]) -> Any:
    # VQA v2 holds millions of these objects; as shared strings they take a tenth of the memory.
    is_vote = len(record) > 1 and record.keys() <= _VOTE_KEYS
    if is_vote and isinstance(record.get("answer"), str):
        return sys.intern(record["answer"])
    return record


_DECODER = json.JSONDecoder(
    parse_int=str, parse_float=lambda text: text.removesuffix(".0"), object_hook=_keep_only_answer
)


def read_json(file: Path, encoding: str | None = None) -> Any:
    """JSON Lines give the list of their values."""
    if (content := _document(file, encoding)) is _LINES:
        return [record for _, record in _json_lines(file, encoding)]
    return content


def json_records(file: Path) -> _Records:
    """The records of a JSON list or of JSON Lines, each with where it stands."""
    if (content := _document(file, None)) is _LINES:
        return _json_lines(file, None)
    return _numbered(str(file), content if isinstance(content, list) else [content])


def start_of(file: Path) -> str:
    """Enough of a file to tell what it holds, in whichever encoding."""
    with blame(file), text_files.open_bytes(file) as content:
        return content.read(_START_BYTES).replace(b"\0", b"").decode(errors="ignore")


def keys_in(text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r'[{,]\s*"([^"\\]{1,80})"\s*:', text)))


def json_tables(
    file: Path, encoding: str | None, fits: Callable[[Iterable[str]], bool]
) -> Iterator[Table]:
    """Its lists of records, at the top or under a key. `fits` knows the headers looked for."""
    if (content := _document(file, encoding)) is _LINES:
        yield _table(str(file), functools.partial(_json_lines, file, encoding))
        return
    if isinstance(content, list):
        yield _table(str(file), functools.partial(_numbered, str(file), content))
        return
    if not isinstance(content, dict):
        raise NotATableError(file, "holds no list of records", has_records=False)
    lists = {table.name: table for table in _under_keys(file, content)}
    if not any(fits(table.headers) for table in lists.values()) and fits(content.keys() - lists):
        yield _table(str(file), functools.partial(_by_columns, file, content))
    elif lists:
        yield from lists.values()
    elif all(isinstance(value, dict) for value in content.values()):
        by_id = [(f"{file}, record {key}", {"id": key} | value) for key, value in content.items()]
        yield _table(str(file), lambda: by_id)
    else:
        yield _table(str(file), lambda: [(str(file), content)])


def _document(file: Path, encoding: str | None) -> Any:
    """Its value, or `_LINES`. The name does not tell: `datasets` writes JSON Lines to `.json`."""
    lines, ahead = itertools.tee(text_files.lines(file, encoding))
    filled = filter(str.strip, ahead)
    first, second = next(filled, "").strip(), next(filled, "")
    if not first or (first[0] == "{" and first[-1] == "}" and second.lstrip().startswith("{")):
        return _LINES
    text = "".join(lines)
    del first, second, filled, ahead  # Each can hold the whole file again.
    with blame(file):
        return parse_json(text)


def _json_lines(file: Path, encoding: str | None) -> _Records:
    for number, line in enumerate(text_files.lines(file, encoding), 1):
        if line.strip():
            with blame(where := f"{file}, line {number}"):
                record = parse_json(line)
            yield where, record


def _numbered(where: str, records: Iterable[Any]) -> _Records:
    return ((f"{where}, record {number}", record) for number, record in enumerate(records, 1))


def _under_keys(file: Path, content: dict[str, Any]) -> Iterator[Table]:
    for key, value in content.items():
        if isinstance(value, list) and any(isinstance(record, dict) for record in value):
            where = f"{file}, key {key}"
            yield _table(where, functools.partial(_numbered, where, value), key)


def _by_columns(file: Path, content: dict[str, Any]) -> _Records:
    """A data frame's default is each column by its row labels. Anything else is one record."""
    if not all(isinstance(column, dict | list) for column in content.values()):
        return [(str(file), content)]
    columns = {k: v if isinstance(v, dict) else dict(enumerate(v)) for k, v in content.items()}
    labels = dict.fromkeys(label for column in columns.values() for label in column)
    return _numbered(str(file), ({k: v.get(at) for k, v in columns.items()} for at in labels))


def _table(where: str, read: Callable[[], _Records], name: str = "") -> Table:
    """The records are read once for their keys, and again for their values."""
    simple = functools.cache(simplified)

    def records(_: Collection[str]) -> Iterator[Row]:
        for at, record in read():
            if not isinstance(record, dict):
                raise InputError(f"{at}: not a JSON object")
            for flat in label_studio.flattened(record, at):
                yield at, {simple(key): value for key, value in flat.items()}

    objects = (label_studio.flattened(r, at) for at, r in read() if isinstance(r, dict))
    headers = dict.fromkeys(simple(key) for each in objects for flat in each for key in flat)
    return Table(where, list(headers), records, name)
