"""The records of a file of predictions, as people and other tools write them."""

import logging
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from crossvqa.data.readers.question_tables import COLUMNS
from crossvqa.data.tables import cells, json_files
from crossvqa.data.tables.reading import extract_rows, open_tables, restore_cells
from crossvqa.data.tables.table import Layout, NotATableError, Table
from crossvqa.data.tables.text_files import get_suffix
from crossvqa.errors import InputError, blame
from crossvqa.runtime.paths import Path

COLUMN = "prediction"

_IDS = ("question_id", "questionid", "id", "index", "qid")
# Beside one of the first, as in VLMEvalKit's files, `answer` is the reference.
_CLEAR = ("pred", "predicted_answer", "pred_answer", "model_answer", "filtered_resps")
_VAGUE = ("response", "output", "text")
_KEYS = ("question_id", "questionId", "id")
_FAILED = "Failed to obtain answer via API"  # VLMEvalKit writes this in an answer's place.

_log = logging.getLogger(__name__)


class Prediction(NamedTuple):
    """
    Attributes:
        answer: None if the model could not be asked, and blank if it gave no answer.
        ids: What its question may be called, the likeliest first.
        place, prompt: lmms-eval's: the question's place in its split, and what was asked.
    """

    where: str
    answer: str | None
    ids: Sequence[str]
    image: str = ""
    question: str = ""
    place: int | None = None
    prompt: str = ""


def of_source(columns: Mapping[str, str] | None) -> dict[str, str]:
    """The user's headers, but for the one that only a file of predictions has."""
    return {name: header for name, header in (columns or {}).items() if name != COLUMN}


def predictions_in(
    file: Path, columns: Mapping[str, str], encoding: str | None
) -> list[Prediction]:
    """`columns` are the user's, for a source and its predictions alike. JSON is in UTF-8."""
    known = {
        "question_id": (*_IDS, *filter(None, [columns.get("id")])),
        COLUMN: (*_CLEAR, "answer", *_VAGUE),
        "image": COLUMNS["image"],
        "question": (),
    }
    layout = Layout(known, [COLUMN], {COLUMN: columns[COLUMN]} if columns.get(COLUMN) else {})
    is_json = get_suffix(file) in json_files.SUFFIXES
    found, misfits = [], []
    for table in open_tables(file, layout, encoding := None if is_json else encoding):
        if layout.fits(table.headers):
            found += list(_read_table(file, table, layout, encoding))
        elif table.headers:
            misfits.append(layout.lacks(table.where, table.headers))
    if not found and is_json and _is_map(content := json_files.read_json(file)):
        return [Prediction(f"{file}, {key}", _answer(one), [key]) for key, one in content.items()]
    if not found:
        raise misfits[0] if misfits else NotATableError(file, "holds no predictions")
    return found


def _is_map(content: Any) -> bool:
    values = content.values() if isinstance(content, dict) else ()
    return bool(values) and not any(isinstance(value, dict | list) for value in values)


def _read_table(
    file: Path, table: Table, layout: Layout, encoding: str | None
) -> Iterator[Prediction]:
    columns = {c: h for c, h in layout.columns_of(table).items() if c in layout.known}
    rivals = [header for header in _VAGUE if header in map(str.lower, table.headers)]
    if columns[COLUMN] == "answer" and rivals and not layout.chosen:
        _log.warning(
            "%s: took `answer` as the prediction. If that is the reference, give --column %s=%s",
            *(table.where, COLUMN, rivals[0]),
        )
    if "doc_id" in table.headers or "inputs" in table.headers:  # Their ids are a level down.
        columns |= {header: header for header in table.headers if header not in columns.values()}
    rows = extract_rows(file, table, columns, encoding)
    if table.is_text:
        restore_cells(rows, COLUMN)
    for where, row in rows:
        with blame(where):
            nested = (
                one.get(key) for one in row.values() if isinstance(one, dict) for key in _KEYS
            )
            ids = [cells.to_text(name, "question_id") for name in (row.get("question_id"), *nested)]
            place = cells.to_text(row.get("doc_id")) if columns[COLUMN] == "filtered_resps" else ""
            if not (any(ids) or row.get("image") or place):
                raise InputError("needs a `question_id` or an `image`")
            yield Prediction(
                where,
                _answer(row[COLUMN]),
                list(filter(None, ids)),
                next(iter(row.get("image", ())), ""),
                cells.to_text(row.get("question"), "question"),
                int(place) if place else None,
                str(row.get("input", "")),
            )


def _answer(value: Any) -> str | None:
    while isinstance(value, list) and len(value) == 1:
        [value] = value
    if isinstance(value, str):
        return None if value.startswith(_FAILED) else unicodedata.normalize("NFC", value)
    return "" if value is None else cells.to_text(value, COLUMN)
