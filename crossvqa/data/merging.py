"""Joins what a source's files hold, counting the same thing once and keeping others apart."""

import dataclasses
import functools
import logging
from collections.abc import Sequence

from crossvqa.data.example import Example
from crossvqa.data.image_files import digest_at
from crossvqa.errors import list_some
from crossvqa.runtime.paths import Path

_log = logging.getLogger(__name__)


class Merged:
    """
    Attributes:
        texts: The questions, captions and queries, by id.
        images: By id, each as an example without text.
    """

    def __init__(self) -> None:
        self.texts: dict[str, Example] = {}
        self.images: dict[str, Example] = {}
        self._namesakes: dict[tuple[str, str], str] = {}
        self._digest_at = functools.cache(digest_at)
        self._repeated = 0
        self._disputed: list[str] = []

    def add(self, example: Example, path_number: int) -> None:
        if example.image_id and (example.image_path or not example.has_text):
            example = self._add_image(example, path_number)
        if example.has_text:
            self._add_text(example)

    def report(self, named: Sequence[Path]) -> None:
        where = list_some(named)
        if self._repeated:
            _log.info("%s: %d questions are in two files, and count once", where, self._repeated)
        if self._disputed:
            _log.warning(
                "%s: two files give other answers to %s. The first file's are kept",
                *(where, list_some(self._disputed)),
            )

    def _add_image(self, example: Example, path_number: int) -> Example:
        """Records the example's image, under a new id if other bytes have this one."""
        known, path = self.images.get(name := example.image_id), example.image_path
        first = known.image_path if known else None
        if first and path and first != path and self._digest_at(first) != self._digest_at(path):
            digest, free = self._digest_at(path), f"{name}@{path_number}"
            free = f"{name}@{digest[:8]}" if free in self.images else free
            new_id = self._namesakes.setdefault((name, digest), free)
            example = dataclasses.replace(example, image_id=new_id)
        known = self.images.get(image_id := example.image_id)
        is_evidence = example.caption and example.part == "test"  # It holds no question out.
        self.images[image_id] = Example(
            id=image_id,
            image_id=image_id,
            image_path=(known.image_path if known else None) or path,
            part=(None if is_evidence else example.part) or (known.part if known else None),
        )
        return example

    def _add_text(self, example: Example) -> None:
        """Counts a repeated question once, and renames a different one that has its id."""
        new_id, attempt = example.id, 1
        while known := self.texts.get(new_id):
            differs = known.answers and example.answers and {*known.answers} != {*example.answers}
            if _content(known) == _content(example) and (example.image_id or not differs):
                self._repeated += bool(example.question)
                self._disputed += [new_id] * bool(differs)
                if not known.answers:
                    self.texts[new_id] = dataclasses.replace(example, id=new_id)
                return
            attempt += 1
            new_id = f"{example.id}@{attempt}"
        self.texts[new_id] = example if attempt == 1 else dataclasses.replace(example, id=new_id)


def _content(example: Example) -> tuple[object, ...]:
    return example.image_id, example.question, example.caption, example.query, example.choices
