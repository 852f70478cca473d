"""The examples in a table's rows, with an account of those that give none."""

import dataclasses
import functools
import logging
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from crossvqa.data.example import MAX_TEXT_LENGTH, RULES, Example, part_named
from crossvqa.data.image_names import id_of_image
from crossvqa.data.listing import Listing, part_of_folder
from crossvqa.data.readers import options, turns
from crossvqa.data.tables import cells, embedded
from crossvqa.data.tables.table import Row
from crossvqa.errors import InputError, blame
from crossvqa.runtime import storage
from crossvqa.runtime.paths import Path

_DIGITS_OF_AN_IMAGE = 16

_log = logging.getLogger(__name__)


@dataclasses.dataclass
class RowReader:
    """Reads one table.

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
        elif not turns.has_turns(row):
            self._add(where, row)
        elif not (found := turns.turns(row)):
            self._skipped["no question"].append(where)
        else:
            for turn in found:
                texts = (cells.text(turn["question"], "question"), *_answers(turn))
                if max(map(len, texts)) > MAX_TEXT_LENGTH:  # Chat data has essays among its turns.
                    self._skipped[f"a turn of over {MAX_TEXT_LENGTH:,} characters"].append(where)
                else:
                    self._add(where, turn, is_turn=True)

    def _add(self, where: str, row: dict[str, Any], is_turn: bool = False) -> None:
        example = self._example(row)
        try:
            example = _with_options(example := _with_rule(example, row), row)
        except InputError as error:
            if example.rule == "choice":
                raise
            self._misfits.append(f"{where}: {error}")
        self._captions |= {caption.id: caption for caption in _captions(example, row)}
        key = example.id or self._content_id(example)
        if (earlier := self._examples.get(key)) and _asked(earlier) != _asked(example):
            if not is_turn:  # LLaVA's ids are its images', and repeat.
                raise InputError(
                    f"repeats the id {key} for another question; --column id= leaves ids unread"
                )
            self._uses[key] += 1
            key = f"{key}@{self._uses[key] + 1}"
        elif earlier:  # One row for each person's answer.
            example = dataclasses.replace(earlier, answers=earlier.answers + example.answers)
            self._joined += bool(example.question)
        self._examples[key] = dataclasses.replace(example, id=key)

    def _content_id(self, example: Example) -> str:
        """Sorting a table changes none. In a log, the same words twice are two questions."""
        content = (example.image_id, example.question)
        self._uses[content] += not example.image_id
        earlier = self._examples.get(key := storage.fingerprint(content, self._uses[content]))
        if earlier and earlier.image_path != (path := example.image_path or "") and path:
            image = embedded.digest_in(path) or path.removeprefix(str(self.listing.root))
            return storage.fingerprint(content, example.choices, image)
        if earlier and earlier.choices != example.choices:
            return storage.fingerprint(content, example.choices)
        return key

    def _example(self, row: dict[str, Any]) -> Example:
        [name] = row.get("image") or [""]
        question, answers, split = _text(row, "question"), _answers(row), _text(row, "split")
        if not question and (answers or not name):
            raise InputError("the question is blank; fill it in, or remove the row")
        if split and not part_named(split):
            raise InputError(
                f"the split is {split!r}; use train, val or test, or --column split= to ignore it"
            )
        image_id, location, folders_part = self._image(name)
        if embedded.digest_in(name):
            image_id = _text(row, "image_id") or image_id
        return Example(
            id=cells.text(row.get("id"), "id"),
            image_id=image_id,
            image_path=location,
            question=question,
            answers=answers,
            part=part_named(split) or self.part or folders_part,
            category=_text(row, "category").lower() or None,
            rule=self.rule,
        )

    def _find_image(self, name: str) -> tuple[str, str | None, str | None]:
        """Its id, its location, and the part that its folder or else the table's names."""
        root, part = self.listing.root, part_of_folder(self.file, self.listing.root)
        if digest := embedded.digest_in(name):
            return digest[:_DIGITS_OF_AN_IMAGE], name, part
        image = self.listing.find_image(name, self.file, for_id=True)
        image_id = self.listing.id_of(image) if image else id_of_image(name.replace("\\", "/"))
        if self.listing.is_folder:  # A missing image's folder still keeps it out of `train`.
            part = part_of_folder(image or root / image_id, root) or part
        return image_id, str(image) if image else None, part


def _share_images(rows: Sequence[Row]) -> None:
    """VLMEvalKit stores an image once, and other rows name the id of the row that has it."""
    held = {
        str(row["id"]): images
        for _, row in rows
        if "id" in row and (images := row.get("image")) and embedded.digest_in(images[0])
    }
    for _, row in rows if held else ():
        if len(row["image"]) == 1:
            row["image"] = held.get(row["image"][0], row["image"])


def _asked(example: Example) -> tuple[object, ...]:
    return example.image_id, example.image_path, example.question, example.choices


def _captions(example: Example, row: dict[str, Any]) -> list[Example]:
    """They are evidence for a writer, and are in `test` so that nothing trains on them."""
    given = row.get("caption") if example.image_id else None
    texts = (
        _tidy(cells.text(one, "caption")) for one in (given if isinstance(given, list) else [given])
    )
    image = example.image_id, example.image_path
    return [
        Example(f"caption-{storage.fingerprint(image[0], text)}", *image, caption=text, part="test")
        for text in filter(None, texts)
    ]


def _with_rule(example: Example, row: dict[str, Any]) -> Example:
    if (rule := _text(row, "rule").lower()) and rule not in RULES:
        raise InputError(f"the rule {rule!r} is not one of {', '.join(RULES)}")
    return dataclasses.replace(example, rule=rule) if rule else example


def _with_options(example: Example, row: dict[str, Any]) -> Example:
    """An answer that is an option's letter becomes that option's text."""
    listed = cells.listed(row.get("options"), "options")
    texts = list(map(_tidy, listed)) or [_text(row, c) for c in options.option_columns(row)]
    while texts and not texts[-1]:
        texts.pop()
    if not (texts or example.rule == "choice"):
        return example
    choices = options.without_labels(texts)
    answers = options.named_options(example.answers, choices, by_letter=not listed)
    return dataclasses.replace(example, choices=choices, answers=tuple(answers))


def _text(row: dict[str, Any], column: str) -> str:
    return _tidy(cells.text(row[column], column)) if column in row else ""


def _tidy(text: str) -> str:
    """One spelling for text that looks the same, whatever typed or saved it."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def _answers(row: dict[str, Any]) -> tuple[str, ...]:
    """The `answers` list; failing that, `answer` and the numbered answer columns."""
    single = (column for column in row if column == "answer" or column.startswith("answer_"))
    texts = cells.listed(row.get("answers"), "answers") or [
        text for column in single for text in cells.one_or_listed(row[column], "answer")
    ]
    return tuple(filter(None, map(_tidy, texts)))
