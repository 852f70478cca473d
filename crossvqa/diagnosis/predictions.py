"""Reads files of predictions, as people and other tools write them, and finds their questions.

`score` imports this, so it loads neither JAX nor TensorFlow.
"""

import functools
import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any, NamedTuple

from crossvqa.data import in_memory
from crossvqa.data.example import PARTS, Example
from crossvqa.data.readers.question_tables import COLUMNS
from crossvqa.data.splits import hash_id
from crossvqa.data.tables import cells, json_files, nested
from crossvqa.data.tables.reading import TABLE_NAME, extract_rows, open_tables, restore_cells
from crossvqa.data.tables.table import Layout, NotATableError, Table
from crossvqa.data.tables.text_files import SHARD, get_suffix
from crossvqa.errors import InputError, blame, list_some, spell_argument
from crossvqa.runtime import paths
from crossvqa.runtime.paths import Path
from crossvqa.text.answers import strip_control_codes
from crossvqa.text.questions import IMAGE_MARK

if TYPE_CHECKING:
    from crossvqa.diagnosis.question_set import Item, Predictions, QuestionSet

_COLUMN = "prediction"
_IDS = ("question_id", "custom_id", "questionid", "id", "index", "qid")
# Beside one of the first, as in VLMEvalKit's files, `answer` is the reference.
_CLEAR = ("pred", "predicted_answer", "pred_answer", "model_answer", "filtered_resps")
_VAGUE = ("response", "output", "text")
# Where a line of a batch has its reply: OpenAI's two kinds, and Anthropic's.
_BATCH_REPLIES = (
    "response.body.choices.0.message.content",
    "response.body.output.content.text",
    "result.message.content.text",
)
_FAILURES = ("errored", "canceled", "expired")
_KEYS = ("question_id", "questionId", "id")
_FAILED = "Failed to obtain answer via API"  # VLMEvalKit writes this in an answer's place.

_log = logging.getLogger(__name__)


class KnownQuestion(NamedTuple):
    """A question, with the other ids that an export or its own source gives it.

    One that is not asked may still be answered, by a file that covers all of its source.
    """

    id: str
    image_id: str
    question: str
    aliases: Sequence[str] = ()
    source: str = ""
    is_asked: bool = True


class PredictionFile(NamedTuple):
    """A file or a folder of predictions, and the one source that it answers if the user said so."""

    path: Path
    source: str | None = None


class _Prediction(NamedTuple):
    """One record of a file.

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


def read_predictions(
    path: Path,
    parts: Sequence[Sequence[KnownQuestion]],
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    may_fail: bool = False,
) -> dict[str, Any]:
    """Returns the answers by question id, from a file or a folder of them.

    Args:
        parts: The questions, in the order of their files. An id that none has is kept as it is.
        may_fail: Whether the file may say that the model could not be asked.
    """
    matcher, answers = _Matcher(parts), dict[str, Any]()
    for records in _read_files(path, columns or {}, encoding):
        for record, name in zip(records, matcher.match_all(records), strict=True):
            if record.answer is None and not may_fail:
                raise InputError(
                    f"{record.where}: the model could not be asked {name}; ask it again"
                )
            if name in answers:
                raise InputError(f"{record.where}: repeats the prediction for {name}")
            answers[name] = record.answer
    if not answers:
        raise InputError(f"{path}: holds no predictions")
    if not any(answer and answer.strip() for answer in answers.values()):
        raise InputError(f"{path}: every prediction is blank; is it the right column?")
    return answers


def locate_files(given: Any, sources: Collection[str]) -> list[PredictionFile]:
    """Returns the files of `diagnose`'s `predictions`, and first saves any that are in memory.

    A dict is by source if it holds paths, or if its keys are sources. Any other is by id.
    """
    if given is None or (isinstance(given, str) and not given):
        return []
    if isinstance(given, dict) and given:
        are_paths = all(isinstance(one, os.PathLike) for one in given.values())
        if are_paths or all(key in sources for key in given):
            return [PredictionFile(in_memory.locate_predictions(given[n]), n) for n in given]
    is_list = isinstance(given, list | tuple) and given and not in_memory.is_in_memory(given)
    each = given if is_list else [given]
    return [PredictionFile(in_memory.locate_predictions(one)) for one in each]


def name_model(files: Sequence[PredictionFile]) -> str:
    """Returns what the files' names have in common, or else the name of their folder.

    >>> name_model([PredictionFile(Path(f"out/{name}_blip.json")) for name in ("home", "shop")])
    'blip'
    """
    first, *others = (re.split(r"[_-]", file.path.stem) for file in files)
    if not others:
        return files[0].path.stem
    shared = [word for word in first if word and all(word in words for words in others)]
    folders = {file.path.parent.name for file in files}
    return "_".join(shared) or (folders.pop() if len(folders) == 1 else "") or "predictions"


def read_for_diagnosis(
    files: Sequence[PredictionFile],
    whole: "QuestionSet",
    listed: Mapping[str, Sequence[Example]],
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> "Predictions":
    """Returns the answers to a set's questions, by id.

    A question goes by its id, or by what an export or its own source calls it.

    Args:
        listed: All of each source's questions, in the order of its files.
    """
    asked, parts = {item.id for items in whole.own.values() for item in items}, []
    for source, examples in listed.items():
        known = [
            KnownQuestion(key, e.image_id, e.question, [e.id], source, key in asked)
            for e in examples
            for key in [f"{source}/{e.id}"]
        ]
        # A harness may have read one part, the whole source, or an export of what is asked.
        for part in PARTS:
            parts.append([one for one, e in zip(known, examples, strict=True) if e.part == part])
        parts += [known, [one for one in known if one.is_asked]]
    generated = [*whole.kept.values(), *whole.unfiltered.values(), *whole.twins.values()]
    parts += [list(map(_name_generated, items)) for items in generated]
    answers: dict[str, str | None] = {}
    for file, name in files:
        if name is not None and name not in listed:
            raise InputError(f"{file}: {name} is none of the sources {list_some(listed, 20)}")
        own = [part for part in parts if part and name in (None, part[0].source)]
        found = read_predictions(file, own, columns, encoding, may_fail=True)
        is_asked = {one.id: one.is_asked for part in own for one in part}
        if unknown := sorted(found.keys() - is_asked.keys()):
            by_source = spell_argument("predictions", {"SOURCE": "FILE"})
            where = f" in {name}" if name else f". If sources share ids, give {by_source}"
            raise InputError(
                f"{file}: no one question is called {list_some(unknown)}{where}. If the questions' "
                f"ids have another header, give {spell_argument('columns', {'id': 'HEADER'})}"
            )
        if repeated := sorted(found.keys() & answers.keys()):
            raise InputError(f"{file}: repeats the prediction for {list_some(repeated)}")
        answers |= {key: answer for key, answer in found.items() if is_asked[key]}
    return answers


def check_coverage(
    files: Sequence[PredictionFile],
    answers: "Predictions",
    asked: "QuestionSet",
    home: str,
    needs_all: bool,
) -> bool:
    """Refuses files that have only some of a source or of the grid. Says if they have the grid.

    A model that takes one image may leave out all the questions about several.

    Args:
        needs_all: Whether no source may be left out as a whole, since the user just named each.
    """
    grid = [item for items in asked.kept.values() for item in items]
    has_grid = any(item.id in answers for item in grid)
    needed = [grid] if has_grid else []
    for source, items in asked.own.items():
        is_begun = any(item.id in answers for item in items)
        if needs_all or is_begun or (source == home and not has_grid):
            is_covered = any(i.query.more_images and i.id in answers for i in items)
            needed.append([item for item in items if is_covered or not item.query.more_images])
    if missing := [
        item.id for items in needed or [grid] for item in items if item.id not in answers
    ]:
        said = f"no prediction for {list_some(missing)}. It is blank if the model gave none"
        if needs_all:  # A run's parts are fixed.
            flag = spell_argument("split", "val")
            said += f". If it was trained on those, test the others with {flag}"
        raise InputError(f"{list_some(str(file.path) for file in files)}: {said}")
    return has_grid


def select_source_columns(columns: Mapping[str, str] | None) -> dict[str, str]:
    """Returns the user's headers, but for the one that only a file of predictions has."""
    return {name: header for name, header in (columns or {}).items() if name != _COLUMN}


def get_original_id(question_id: str) -> str:
    """Returns what its file calls a question that was renamed, as another file has the same id."""
    return re.sub(r"@\d+$", "", question_id)


def _name_generated(item: "Item") -> KnownQuestion:
    return KnownQuestion(item.id, "", item.query.question, [str(hash_id(item.id))])


def _read_files(
    path: Path, columns: Mapping[str, str], encoding: str | None
) -> Iterator[list[_Prediction]]:
    if not path.is_dir():
        yield _read_file(path, columns, encoding)
    for file in paths.list_matching(path, "[!.~]*"):
        try:
            if re.fullmatch(f"{TABLE_NAME}({SHARD})?", file.name.lower()):
                yield _read_file(file, columns, encoding)
        except NotATableError as error:
            _log.warning("Did not use %s", error)


def _read_file(file: Path, columns: Mapping[str, str], encoding: str | None) -> list[_Prediction]:
    """`columns` are the user's, for a source and its predictions alike. JSON is in UTF-8."""
    of_aokvqa = "multiple_choice" if "correct_choice_idx" in columns.values() else "direct_answer"
    known = {
        "question_id": (*_IDS, *filter(None, [columns.get("id")])),
        _COLUMN: (*_CLEAR, "answer", *_VAGUE, of_aokvqa, "result"),
        "image": COLUMNS["image"],
        "question": (),
    }
    layout = Layout(known, [_COLUMN], {_COLUMN: columns[_COLUMN]} if columns.get(_COLUMN) else {})
    if is_json := get_suffix(file) in json_files.SUFFIXES:
        encoding = None
    found, misfits = [], []
    for table in open_tables(file, layout, encoding):
        if layout.fits(table.headers):
            found += list(_read_table(file, table, layout, encoding))
        elif table.headers:
            misfits.append(layout.lacks(table.where, table.headers))
    if not found and is_json and _is_map(content := json_files.read_json(file)):
        return [
            _Prediction(f"{file}, {key}", _parse_answer(one), [key]) for key, one in content.items()
        ]
    if not found:
        raise misfits[0] if misfits else NotATableError(file, "holds no predictions")
    return found


def _is_map(content: Any) -> bool:
    values = content.values() if isinstance(content, dict) else ()
    return bool(values) and not any(isinstance(value, dict | list) for value in values)


def _read_table(
    file: Path, table: Table, layout: Layout, encoding: str | None
) -> Iterator[_Prediction]:
    columns = {c: h for c, h in layout.find_columns(table).items() if c in layout.known}
    rivals = [header for header in _VAGUE if header in map(str.lower, table.headers)]
    if columns[_COLUMN] == "answer" and rivals and not layout.chosen:
        either = (spell_argument("columns", {_COLUMN: name}) for name in (rivals[0], "answer"))
        raise InputError(
            f"{table.where}: `{rivals[0]}` or `answer` may be the prediction; give "
            + " or ".join(either)
        )
    if "doc_id" in table.headers or "inputs" in table.headers:  # Their ids are a level down.
        columns |= {header: header for header in table.headers if header not in columns.values()}
    rows = extract_rows(file, table, columns, encoding)
    given = [cells.to_label(row.get("question_id")) for _, row in rows]
    if "index" in table.headers and len(set(given)) < len(given):  # The other is a group's id.
        rows = extract_rows(file, table, columns | {"question_id": "index"}, encoding)
    if "custom_id" in table.headers:
        for _, row in rows:
            row[_COLUMN] = _read_batch_reply(columns[_COLUMN], row[_COLUMN])
    if table.is_text:
        restore_cells(rows, _COLUMN)
    for where, row in rows:
        with blame(where):
            inner = (one.get(key) for one in row.values() if isinstance(one, dict) for key in _KEYS)
            ids = [cells.to_text(name, "question_id") for name in (row.get("question_id"), *inner)]
            if isinstance(asked := row.get("inputs"), dict) and "image_source" in asked:
                ids.insert(0, f"{asked['image_source']}/{asked.get('id')}")  # As `infer` wrote it.
            place = cells.to_text(row.get("doc_id")) if columns[_COLUMN] == "filtered_resps" else ""
            if not (any(ids) or row.get("image") or place):
                raise InputError("needs a `question_id` or an `image`")
            yield _Prediction(
                where,
                _parse_answer(row[_COLUMN]),
                list(filter(None, ids)),
                next(iter(row.get("image", ())), ""),
                cells.to_text(row.get("question"), "question"),
                int(place) if place else None,
                str(row.get("input", "")),
            )


def _read_batch_reply(header: str, cell: Any) -> Any:
    """A request that failed has no reply at all, and one that was refused has a blank one."""
    if not isinstance(cell, dict):
        return _FAILED if cell is None and header in ("response", "result") else cell
    if cell.get("status_code", "200") not in ("200", 200) or cell.get("type") in _FAILURES:
        return _FAILED
    said = (nested.get_cell({header: cell}, path) for path in _BATCH_REPLIES)
    return "".join(cells.to_one_or_list(list(said), _COLUMN))


def _parse_answer(value: Any) -> str | None:
    while isinstance(value, list) and len(value) == 1:
        [value] = value
    if isinstance(value, str):
        if value.startswith(_FAILED):
            return None
        return strip_control_codes(unicodedata.normalize("NFC", value))
    return "" if value is None else cells.to_text(value, _COLUMN)


class _Matcher:
    """Finds the question that a record answers: by its id, its image, or its place."""

    def __init__(self, parts: Sequence[Sequence[KnownQuestion]]) -> None:
        self._parts, self._asked = parts, {one.id: one for part in parts for one in part}

    def match_all(self, records: Sequence[_Prediction]) -> list[str]:
        found = []
        for record in records:
            with blame(record.where):
                found.append(self._match_id(record.ids) or self._match_image(record))
        given = (next(iter(record.ids), record.image) for record in records)
        by_id = [name or other for name, other in zip(found, given, strict=True)]
        if records[0].place is None:
            return by_id
        # A harness's own id for a question may be another's here.
        is_whole = all(found) and len(set(found)) == len(found)
        if is_whole and all(map(self._fits_prompt, records, by_id)):
            return by_id
        if by_place := self._match_places(records):
            return by_place
        if all(name in record.ids for record, name in zip(records, found, strict=True)):
            return by_id
        raise InputError(
            f"{records[0].where}: has no known id, and by `doc_id` the prompts are those of no "
            "part of the source; give the dataset that lmms-eval read"
        )

    def _fits_prompt(self, record: _Prediction, name: str) -> bool:
        """A harness may put its own instruction in the place of one that follows the question."""
        asked = (
            "".join(self._asked[name].question.rpartition("?")[:2]) or self._asked[name].question
        )
        return not record.prompt or _squash(asked) in _squash(record.prompt)

    def _match_id(self, ids: Iterable[str]) -> str | None:
        for name in (spelling for given in ids for spelling in _list_spellings(given)):
            if name in self._asked:
                return name
            known = self._aliases.get(name, ())
            if len(found := [key for key in known if self._asked[key].is_asked] or [*known]) == 1:
                return found[0]
        return None

    def _match_image(self, record: _Prediction) -> str | None:
        if record.ids or not record.image:
            return None
        image = PurePosixPath(record.image.replace("\\", "/"))
        asked = self._on_image.get(str(image)) or self._on_image.get(image.name, [])
        if not record.question:
            asked = [one for one in asked if one.is_asked] or asked
        else:
            same = [one for one in asked if one.question.split() == record.question.split()]
            asked = same or [one for one in asked if one.is_asked] or asked
        if len(asked) > 1:
            raise InputError(f"{record.image} has several questions; give question_id")
        # VizWiz's layout knows a question by its image's name.
        return asked[0].id if asked else self._match_id([record.image, image.stem])

    def _match_places(self, records: Sequence[_Prediction]) -> list[str] | None:
        """lmms-eval may keep no id, and then only its prompts can show that the order is ours.

        Its places count from the start of a part, or else of one of the source's files.
        """

        def fit(part: Sequence[KnownQuestion], start: int) -> list[str] | None:
            names = []
            for record in records:
                if (place := start + (record.place or 0)) >= len(part) or not record.prompt:
                    return None
                names.append(part[place].id)
                if not self._fits_prompt(record, names[-1]):
                    return None
            return names

        if whole := next(filter(None, (fit(part, 0) for part in self._parts)), None):
            return whole
        inside = (fit(part, start) for part in self._parts for start in range(1, len(part)))
        only, *rivals = {tuple(names) for names in inside if names} or {()}
        return None if rivals else list(only)

    @functools.cached_property
    def _aliases(self) -> dict[str, set[str]]:
        found = defaultdict(set)
        for one in self._asked.values():
            for name in (one.id, *one.aliases):
                found[name].add(one.id)
                found[get_original_id(name).removesuffix(".0")].add(one.id)
        return found

    @functools.cached_property
    def _on_image(self) -> dict[str, list[KnownQuestion]]:
        found = defaultdict(list)
        for one in self._asked.values():
            for name in {
                one.image_id,
                PurePosixPath(one.image_id).name,
                f"{one.source}/{one.image_id}",
            }:
                found[name].append(one)
        return found


def _list_spellings(name: str) -> Iterator[str]:
    yield name
    yield name.removesuffix(".0")  # Data frames turn whole numbers into 1.0.
    if name.startswith("i_"):  # A generated question, as the VQA and VizWiz layouts know it.
        yield from (str(hash_id(name)), f"{name}.jpg", f"{name}.png")


@functools.lru_cache(maxsize=2**10)
def _squash(text: str) -> str:
    return "".join(IMAGE_MARK.sub("", text).casefold().split())
