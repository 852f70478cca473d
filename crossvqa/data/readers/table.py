"""A user's own table of images, questions, answers and captions."""

import ast
import dataclasses
import logging
import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import Any

from crossvqa.data.example import RULES, Example, part_named
from crossvqa.data.listing import Listing, blame, id_of_image, parse_json
from crossvqa.data.readers import options
from crossvqa.data.readers.rows import Layout, NotATableError, read_rows
from crossvqa.data.readers.vqa import answer_texts
from crossvqa.errors import InputError
from crossvqa.runtime import storage
from crossvqa.runtime.paths import Path

_TABLES = r".*\.(csv|tsv|jsonl|ndjson)"
_JSON_TABLES = r".*(question|train|val|test|qa|data).*\.json"

_log = logging.getLogger(__name__)


def read_table(listing: Listing) -> Iterator[Example]:
    for file in listing.files(r".*\.(xlsx?|ods|numbers)"):
        listing.passed_over[file] = f"{file}: save this spreadsheet as CSV in UTF-8"
    others = _JSON_TABLES if listing.is_folder else r".*\.(json|txt)"
    for file in listing.files(f"{_TABLES}|{others}"):
        listing.take(file)
        try:
            yield from _read_file(listing, file)
        except NotATableError as error:
            # Downloads hold many JSON files that were never meant as tables.
            if file.suffix != ".json" or file == listing.path or "question" in file.name.lower():
                listing.passed_over[file] = str(error)


def _read_file(listing: Listing, file: Path) -> Iterator[Example]:
    examples: dict[str, Example] = {}
    captions: dict[str, Example] = {}
    asked: Counter[tuple[str, str]] = Counter()
    unused: list[str] = []
    for where, cells in read_rows(file, Layout.of_questions(listing.columns)):
        with blame(where):
            example = _read_row(listing, file, cells)
            try:
                example = _with_options(example := _with_rule(example, cells), cells)
            except InputError as error:
                if example.rule == "choice":
                    raise
                unused.append(f"{where}: {error}")
            if caption := _caption(example, cells):
                captions[caption.id] = caption
            if example.id in examples:
                raise InputError(f"repeats the id {example.id}")
            if not example.id:
                # The id follows the content, so that sorting the table changes nothing. In a log
                # without images, the same words twice are two questions.
                content = (example.image_id, example.question)
                asked[content] += not example.image_id
                content_id = storage.fingerprint(content, asked[content])
                if examples.get(content_id, example).choices != example.choices:
                    content_id = storage.fingerprint(content, example.choices)
                example = dataclasses.replace(example, id=content_id)
            if earlier := examples.get(example.id):  # One row for each person's answer.
                example = dataclasses.replace(earlier, answers=earlier.answers + example.answers)
            examples[example.id] = example
    if not examples:
        raise NotATableError(f"{file}: has a header and no rows")
    if unused:  # Such columns may have been meant for something else.
        _log.warning("%s. So the options or rule of %d rows are not used", unused[0], len(unused))
    yield from examples.values()
    yield from captions.values()


def _caption(row: Example, cells: dict[str, Any]) -> Example | None:
    """It is evidence for a writer, and is in `test` so that nothing trains on it."""
    if not (row.image_id and (text := _tidy(_text(cells, "caption")))):
        return None
    name = f"caption-{storage.fingerprint(row.image_id, text)}"
    return Example(name, row.image_id, row.image_path, caption=text, part="test")


def _read_row(listing: Listing, file: Path, cells: dict[str, Any]) -> Example:
    name, question, split = (_text(cells, column) for column in ("image", "question", "split"))
    question, answers = _tidy(question), _answers(cells)
    if not question and (answers or not name):
        raise InputError("the question is blank")
    if split and not part_named(split):
        raise InputError(f"the split is {split!r}; use train, val or test")
    image = listing.find_image(name, file, for_id=True)
    return Example(
        id=_text(cells, "id"),
        image_id=listing.id_of(image) if image else id_of_image(name.replace("\\", "/")),
        image_path=str(image) if image else None,
        question=question,
        answers=answers,
        part=part_named(split or file.stem),
        category=_text(cells, "category").lower() or None,
    )


def _with_rule(example: Example, cells: dict[str, Any]) -> Example:
    if (rule := _text(cells, "rule").lower()) and rule not in RULES:
        raise InputError(f"the rule {rule!r} is not one of {', '.join(RULES)}")
    return dataclasses.replace(example, rule=rule) if rule else example


def _with_options(example: Example, cells: dict[str, Any]) -> Example:
    """An answer that is an option's letter becomes that option's text."""
    columns = options.option_columns(cells)
    listed = cells.get("options")
    if not isinstance(listed, list):
        listed = _split_answers(_text(cells, "options"))
    given = [_text({"options": option}, "options") for option in listed]
    texts = list(map(_tidy, given or (_text(cells, column) for column in columns)))
    while texts and not texts[-1]:
        texts.pop()
    if not (texts or example.rule == "choice"):
        return example
    choices = options.without_labels(texts)
    answers = options.named_options(example.answers, choices, by_letter=not listed)
    return dataclasses.replace(example, choices=choices, answers=tuple(answers))


def _text(cells: dict[str, Any], column: str) -> str:
    value = cells.get(column)
    if isinstance(value, list | dict):
        raise InputError(f"`{column}` must be text")
    # pandas writes a blank as NaN, the only float that `parse_json` gives.
    return "" if value is None or isinstance(value, float) else str(value).strip()


def _tidy(text: str) -> str:
    """One spelling for text that looks the same, whatever typed or saved it."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def _answers(cells: dict[str, Any]) -> tuple[str, ...]:
    """The `answers` list; failing that, `answer` and the numbered answer columns."""
    many = cells.get("answers")
    if not isinstance(many, list):
        many = _split_answers(_text(cells, "answers"))
    for column in [] if many else [c for c in cells if c == "answer" or c.startswith("answer_")]:
        many += cells[column] if isinstance(cells[column], list) else [_text(cells, column)]
    texts = answer_texts([answer for answer in many if answer is not None])
    return tuple(filter(None, map(_tidy, texts)))


def _split_answers(cell: str) -> list[Any]:
    if not (cell.startswith("[") and cell.endswith("]")):
        return cell.split("|") if cell else []
    try:  # pandas writes a list as Python spells it.
        return list(ast.literal_eval(cell) if cell.startswith(("['", "[{'")) else parse_json(cell))
    except (ValueError, SyntaxError) as error:
        raise InputError(f'cannot read {cell!r}; write ["a", "b"] or a|b') from error
