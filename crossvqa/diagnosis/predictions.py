"""Matches predictions to their questions. Nothing here imports NumPy, JAX or TensorFlow."""

import functools
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from crossvqa.data.splits import hash_id
from crossvqa.data.tables.reading import TABLE_NAME
from crossvqa.data.tables.table import NotATableError
from crossvqa.diagnosis.prediction_files import Prediction, predictions_in
from crossvqa.errors import InputError, blame
from crossvqa.runtime import paths
from crossvqa.runtime.paths import Path

_log = logging.getLogger(__name__)


class Asked(NamedTuple):
    """A question, with the other ids that an export or its own source gives it."""

    id: str
    image_id: str
    question: str
    aliases: Sequence[str] = ()
    source: str = ""


def read_predictions(
    path: Path,
    parts: Sequence[Sequence[Asked]],
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    may_fail: bool = False,
) -> dict[str, Any]:
    """Returns the answers by question id, from a file or a folder of them.

    Args:
        parts: The questions, in the order of their files. An id that none has is kept as it is.
        may_fail: Whether the file may say that the model could not be asked.
    """
    names, answers = _Names(parts), dict[str, Any]()
    for records in _each_file(path, columns or {}, encoding):
        for record, name in zip(records, names.of_all(records), strict=True):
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


def original_id(question_id: str) -> str:
    """What its file calls a question that was renamed, since another file has the same id."""
    return re.sub(r"@\d+$", "", question_id)


def _each_file(
    path: Path, columns: Mapping[str, str], encoding: str | None
) -> Iterator[list[Prediction]]:
    if not path.is_dir():
        yield predictions_in(path, columns, encoding)
    for file in paths.list_matching(path, "[!.~]*"):
        try:
            if re.fullmatch(TABLE_NAME, file.name.lower()):
                yield predictions_in(file, columns, encoding)
        except NotATableError as error:
            _log.warning("Did not use %s", error)


class _Names:
    def __init__(self, parts: Sequence[Sequence[Asked]]) -> None:
        self._parts, self._asked = parts, {one.id: one for part in parts for one in part}

    def of_all(self, records: Sequence[Prediction]) -> list[str]:
        found = []
        for record in records:
            with blame(record.where):
                found.append(self._by_id(record.ids) or self._by_image(record))
        if records[0].place is not None and not all(found):
            return self._by_place(records)
        given = (next(iter(record.ids), record.image) for record in records)
        return [name or other for name, other in zip(found, given, strict=True)]

    def _by_id(self, ids: Iterable[str]) -> str | None:
        for name in (spelling for given in ids for spelling in _spellings(given)):
            if name in self._asked:
                return name
            if len(known := self._aliases.get(name, ())) == 1:
                return next(iter(known))
        return None

    def _by_image(self, record: Prediction) -> str | None:
        if record.ids or not record.image:
            return None
        image = PurePosixPath(record.image.replace("\\", "/"))
        asked = self._on_image.get(str(image)) or self._on_image.get(image.name, [])
        if record.question:
            same = [one for one in asked if one.question.split() == record.question.split()]
            asked = same or asked
        if len(asked) > 1:
            raise InputError(f"{record.image} has several questions; give question_id")
        # VizWiz's layout knows a question by its image's name.
        return asked[0].id if asked else self._by_id([record.image, image.stem])

    def _by_place(self, records: Sequence[Prediction]) -> list[str]:
        """lmms-eval may keep no id, and then only its prompts can show that the order is ours."""
        for part in self._parts:
            asked = [part[r.place or 0] for r in records if r.place in range(len(part))]
            pairs = zip(asked, records, strict=False)
            if len(asked) == len(records) and all(
                _bare(q.question) in _bare(r.prompt) for q, r in pairs
            ):
                return [one.id for one in asked]
        raise InputError(
            f"{records[0].where}: has no known id, and by `doc_id` the prompts are those of no "
            "part of the source; give the dataset that lmms-eval read"
        )

    @functools.cached_property
    def _aliases(self) -> dict[str, set[str]]:
        found = defaultdict(set)
        for one in self._asked.values():
            for name in (one.id, *one.aliases):
                found[name].add(one.id)
                found[original_id(name).removesuffix(".0")].add(one.id)
        return found

    @functools.cached_property
    def _on_image(self) -> dict[str, list[Asked]]:
        found = defaultdict(list)
        for one in self._asked.values():
            for name in {
                one.image_id,
                PurePosixPath(one.image_id).name,
                f"{one.source}/{one.image_id}",
            }:
                found[name].append(one)
        return found


def _spellings(name: str) -> Iterator[str]:
    yield name
    yield name.removesuffix(".0")  # Data frames turn whole numbers into 1.0.
    if name.startswith("i_"):  # A generated question, as the VQA and VizWiz layouts know it.
        yield from (str(hash_id(name)), f"{name}.jpg", f"{name}.png")


def _bare(text: str) -> str:
    return "".join(text.casefold().split())
