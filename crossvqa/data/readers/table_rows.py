"""The examples in a table's rows, with an account of the rows that give none.

A row holds one question, perhaps with multiple-choice options, or several: a conversation, or
`question_1` beside `answer_1`.
"""

import dataclasses
import functools
import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from crossvqa.data.example import MAX_TEXT_LENGTH, RULES, Example, parse_part
from crossvqa.data.listing import Listing, find_folder_part, make_image_id
from crossvqa.data.tables import cells
from crossvqa.data.tables.json_files import parse_json
from crossvqa.data.tables.reading import OTHERS, get_embedded_digest
from crossvqa.data.tables.table import Row
from crossvqa.errors import InputError, blame, list_some, spell_argument
from crossvqa.runtime import storage
from crossvqa.runtime.paths import Path
from crossvqa.text.matching import comparable
from crossvqa.text.questions import LETTERS

_DIGITS_OF_AN_IMAGE = 16
_LABEL = re.compile(r"\(?([A-Z])[.):] +(?=\S)")
_ASKERS, _ANSWERERS = ("human", "user"), ("gpt", "assistant", "model")
_IMAGE_MARK = re.compile(r"<image>|<\|image\|>")

_log = logging.getLogger(__name__)


@dataclasses.dataclass
class RowReader:
    """The reader of one table's rows.

    Attributes:
        part, rule: For the rows that name none.
    """

    listing: Listing
    file: Path
    part: str | None
    rule: str | None

    def __post_init__(self) -> None:
        self._examples: dict[str, Example] = {}
        self._captions: dict[str, Example] = {}
        self._uses: Counter[object] = Counter()
        self._skipped: dict[str, list[str]] = defaultdict(list)
        self._misfits: list[str] = []
        self._joined = 0
        self._image = functools.cache(self._find_image)

    def read(self, where: str, rows: Sequence[Row]) -> list[Example]:
        """Returns the rows' examples, and warns of the rows that were skipped."""
        _share_images(rows)
        for at, row in rows:
            with blame(at):
                self._read_row(at, row)
        for reason, places in self._skipped.items():
            _log.warning("Skipped %d with %s, the first being %s", len(places), reason, places[0])
        if self._misfits:  # Such columns may have been meant for something else.
            count = len(self._misfits)
            _log.warning(
                "%s. So the options or rule of %d rows are not used", self._misfits[0], count
            )
        if self._joined:
            _log.info("%s: rows that add to an earlier row's answers: %d", where, self._joined)
        return [*self._examples.values(), *self._captions.values()]

    def _read_row(self, where: str, row: dict[str, Any]) -> None:
        if len(row.get("image", ())) > 1:
            self._skipped["several images"].append(where)
        elif not _has_turns(row):
            self._add(where, row)
        elif not (found := _split_turns(row)):
            self._skipped["no question"].append(where)
        else:
            for turn in found:
                texts = (cells.to_text(turn["question"], "question"), *_read_answers(turn))
                if max(map(len, texts)) > MAX_TEXT_LENGTH:  # Chat data has essays among its turns.
                    self._skipped[f"a turn of over {MAX_TEXT_LENGTH:,} characters"].append(where)
                else:
                    self._add(where, turn, is_turn=True)

    def _add(self, where: str, row: dict[str, Any], is_turn: bool = False) -> None:
        example = self._make_example(row)
        try:
            example = _apply_rule(example, row)
            example = _apply_options(example, row)
        except InputError as error:
            if example.rule == "choice":
                raise
            self._misfits.append(f"{where}: {error}")
        self._captions |= {caption.id: caption for caption in _make_captions(example, row)}
        key = example.id or self._make_content_id(example)
        if (earlier := self._examples.get(key)) and _get_asked(earlier) != _get_asked(example):
            if not is_turn:  # LLaVA's ids are its images', and repeat.
                raise InputError(
                    f"repeats the id {key} for another question; "
                    f"{spell_argument('columns', {'id': ''})} leaves ids unread"
                )
            self._uses[key] += 1
            key = f"{key}@{self._uses[key] + 1}"
        elif earlier:  # One row for each person's answer.
            example = dataclasses.replace(earlier, answers=earlier.answers + example.answers)
            self._joined += bool(example.question)
        self._examples[key] = dataclasses.replace(example, id=key)

    def _make_content_id(self, example: Example) -> str:
        """Sorting a table changes none. In a log, the same words twice are two questions."""
        content = (example.image_id, example.question)
        if not example.image_id:
            self._uses[content] += 1
        key = storage.fingerprint(content, self._uses[content])
        earlier = self._examples.get(key)
        if earlier and earlier.image_path != (path := example.image_path or "") and path:
            image = get_embedded_digest(path) or path.removeprefix(str(self.listing.root))
            return storage.fingerprint(content, example.choices, image)
        if earlier and earlier.choices != example.choices:
            return storage.fingerprint(content, example.choices)
        return key

    def _make_example(self, row: dict[str, Any]) -> Example:
        [name] = row.get("image") or [""]
        question, answers, split = (
            _read_text(row, "question"),
            _read_answers(row),
            _read_text(row, "split"),
        )
        if not question and (answers or not name):
            raise InputError("the question is blank; fill it in, or remove the row")
        if split and not parse_part(split):
            raise InputError(
                f"the split is {split!r}; use train, val or test, "
                f"or {spell_argument('columns', {'split': ''})} to ignore it"
            )
        image_id, location, folders_part = self._image(name)
        if get_embedded_digest(name):
            image_id = _read_text(row, "image_id") or image_id
        return Example(
            id=cells.to_text(row.get("id"), "id"),
            image_id=image_id,
            image_path=location,
            question=question,
            answers=answers,
            part=parse_part(split) or self.part or folders_part,
            category=_read_text(row, "category").lower() or None,
            rule=self.rule,
            columns=row.get(OTHERS),
        )

    def _find_image(self, name: str) -> tuple[str, str | None, str | None]:
        """Returns its id, its location, and the part that its folder or the table's names."""
        root, part = self.listing.root, find_folder_part(self.file, self.listing.root)
        if digest := get_embedded_digest(name):
            return digest[:_DIGITS_OF_AN_IMAGE], name, part
        image = self.listing.find_image(name, self.file, for_id=True)
        image_id = self.listing.id_of(image) if image else make_image_id(name.replace("\\", "/"))
        if self.listing.is_folder:  # A missing image's folder still keeps it out of `train`.
            part = find_folder_part(image or root / image_id, root) or part
        return image_id, str(image) if image else None, part


def _share_images(rows: Sequence[Row]) -> None:
    """VLMEvalKit stores an image once, and other rows name the id of the row that has it."""
    held = {
        str(row["id"]): images
        for _, row in rows
        if "id" in row and (images := row.get("image")) and get_embedded_digest(images[0])
    }
    if not held:
        return
    for _, row in rows:
        if len(row["image"]) == 1:
            row["image"] = held.get(row["image"][0], row["image"])


def _get_asked(example: Example) -> tuple[object, ...]:
    return example.image_id, example.image_path, example.question, example.choices


def _make_captions(example: Example, row: dict[str, Any]) -> list[Example]:
    """They are evidence for a writer, and are in `test` so that nothing trains on them."""
    if not example.image_id:
        return []
    given = row.get("caption")
    listed = given if isinstance(given, list) else [given]
    texts = (_tidy(cells.to_text(one, "caption")) for one in listed)
    return [
        Example(
            id=f"caption-{storage.fingerprint(example.image_id, text)}",
            image_id=example.image_id,
            image_path=example.image_path,
            caption=text,
            part="test",
        )
        for text in filter(None, texts)
    ]


def _apply_rule(example: Example, row: dict[str, Any]) -> Example:
    if (rule := _read_text(row, "rule").lower()) and rule not in RULES:
        raise InputError(f"the rule {rule!r} is not one of {', '.join(RULES)}")
    return dataclasses.replace(example, rule=rule) if rule else example


def _read_text(row: dict[str, Any], column: str) -> str:
    return _tidy(cells.to_text(row[column], column)) if column in row else ""


def _tidy(text: str) -> str:
    """One spelling for text that looks the same, whatever typed or saved it."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def _read_answers(row: dict[str, Any]) -> tuple[str, ...]:
    """Returns the `answers` list; failing that, `answer` and the numbered answer columns."""
    single = (column for column in row if column == "answer" or column.startswith("answer_"))
    texts = cells.to_list(row.get("answers"), "answers") or [
        text for column in single for text in cells.to_one_or_list(row[column], "answer")
    ]
    return tuple(filter(None, map(_tidy, texts)))


def _apply_options(example: Example, row: dict[str, Any]) -> Example:
    """An answer that is an option's letter becomes that option's text."""
    listed = cells.to_list(row.get("options"), "options")
    texts = list(map(_tidy, listed)) or [_read_text(row, c) for c in _find_option_columns(row)]
    while texts and not texts[-1]:
        texts.pop()
    if not (texts or example.rule == "choice"):
        return example
    choices = _strip_labels(texts)
    answers = _resolve_answers(example.answers, choices, by_letter=not listed)
    return dataclasses.replace(example, choices=choices, answers=tuple(answers))


def _find_option_columns(cells: Mapping[str, Any]) -> list[str]:
    """Returns `option_a`, `option_b` and so on, or `option_1` and so on, in their order."""
    named = (column for column in cells if column.startswith("option_"))
    return sorted(named, key=lambda column: (len(column), column))


def _strip_labels(options: Sequence[str]) -> tuple[str, ...]:
    """Removes the options' letters, if they run from A in order.

    >>> _strip_labels(["A. cat", "(B) dog"]), _strip_labels(["A. Smith", "J. Doe"])
    (('cat', 'dog'), ('A. Smith', 'J. Doe'))
    """
    labels = [label for label in map(_LABEL.match, options) if label]
    if [label[1] for label in labels] != list(LETTERS[: len(options)]):
        return tuple(options)
    return tuple(label.string[label.end() :] for label in labels)


def _resolve_answers(answers: Sequence[str], options: Sequence[str], by_letter: bool) -> list[str]:
    """Returns the options that answers name. `by_letter` settles one that is letter and text.

    >>> _resolve_answers(["b"], ["B", "O"], True), _resolve_answers(["b"], ["B", "O"], False)
    (['O'], ['B'])
    """
    if not 1 < len(options) <= len(LETTERS) or not all(options):
        raise InputError(f"a question needs 2 to {len(LETTERS)} options, with no blank among them")
    letters = dict(zip(LETTERS.lower(), options, strict=False))
    texts = {comparable(option): option for option in options}
    texts |= {comparable(f"{letter} {text}"): text for letter, text in letters.items()} | texts
    known = texts | letters if by_letter else letters | texts
    if unknown := [answer for answer in answers if comparable(answer) not in known]:
        raise InputError(
            f"the answer {unknown[0]!r} is neither the letter nor the text of an option "
            f"({list_some(options)})"
        )
    return [known[comparable(answer)] for answer in answers]


def _has_turns(row: dict[str, Any]) -> bool:
    return "question" not in row and ("conversations" in row or "question_1" in row)


def _split_turns(row: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns a row for each question. If there are several, each id gets a number."""
    pairs = list(
        _read_conversation(row["conversations"]) if "conversations" in row else _read_numbered(row)
    )
    shared = {name: cell for name, cell in row.items() if not name.startswith("answer")}
    name = cells.to_text(row.get("id"), "id")
    turns = []
    for number, (question, answer) in enumerate(pairs, 1):
        turn = shared | {"question": question, "answer": answer}
        if name and len(pairs) > 1:
            turn["id"] = f"{name}-{number}"
        turns.append(turn)
    return turns


def _read_numbered(row: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
    for column, question in row.items():
        answer = row.get(column.replace("question", "answer"))
        if column.startswith("question_") and (question or answer):
            yield question, answer


def _read_conversation(messages: Any) -> list[tuple[str, list[str]]]:
    """LLaVA's have `from` and `value`, and chat templates' have `role` and `content`."""
    pairs: list[tuple[str, list[str]]] = []
    for message in parse_json(messages) if isinstance(messages, str) else messages or ():
        role, text = str(message.get("from") or message["role"]).lower(), _read_message(message)
        if role in _ASKERS:
            pairs.append((_IMAGE_MARK.sub(" ", text), []))
        elif role in _ANSWERERS and pairs:
            pairs[-1][1].append(text)
        elif role != "system":
            raise InputError(
                f"a conversation's turns go from `human` to `gpt`, and one is {role!r}"
            )
    return pairs


def _read_message(message: dict[str, Any]) -> str:
    content = message.get("value", message.get("content"))
    parts = [part.get("text") for part in content] if isinstance(content, list) else [content]
    return " ".join(cells.to_text(part, "content") for part in parts)
