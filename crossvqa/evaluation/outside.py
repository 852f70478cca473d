"""Answerers that see a picture's own pixels: a Hugging Face model, or a user's function."""

import dataclasses
import itertools
import pkgutil
from collections.abc import Callable, Sequence

from PIL import Image

from crossvqa.data.picture_files import UnreadablePictureError, read_picture
from crossvqa.data.pictures import load_picture
from crossvqa.errors import InputError
from crossvqa.evaluation.answerers import Query

_BATCH = 32


@dataclasses.dataclass(frozen=True)
class OutsideAnswerer:
    """Shows pictures and their questions to a function, a batch at a time."""

    spec: str
    answer: Callable[[list[Image.Image], list[str]], Sequence[str]]

    @classmethod
    def named(cls, spec: str) -> "OutsideAnswerer":
        """Loads `hf:NAME` or `py:MODULE:FUNCTION`."""
        kind, _, name = spec.partition(":")
        if kind == "hf" and name:
            try:
                from crossvqa.evaluation import huggingface
            except ImportError as error:
                raise InputError(f"{spec} needs crossvqa's `hf` extra ({error})") from error
            return cls(spec, huggingface.load(name))
        if kind != "py" or ":" not in name:
            raise InputError(f"{spec!r} names no model; write hf:NAME or py:MODULE:FUNCTION")
        try:
            return cls(spec, pkgutil.resolve_name(name))
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"{spec}: {error}; is it on PYTHONPATH?") from error

    def __call__(self, queries: Sequence[Query]) -> list[str]:
        batches = (queries[i : i + _BATCH] for i in range(0, len(queries), _BATCH))
        return list(itertools.chain.from_iterable(map(self._ask, batches)))

    def _ask(self, queries: Sequence[Query]) -> list[str]:
        one_each = {query.image_path: query for query in queries}
        pictures = {path: self._picture(query) for path, query in one_each.items()}
        shown = [pictures[query.image_path] for query in queries]
        answers = self.answer(shown, [query.question for query in queries])
        is_list = isinstance(answers, list | tuple) and len(answers) == len(queries)
        if not is_list or not all(isinstance(answer, str) for answer in answers):
            raise InputError(f"{self.spec} must return a list with one text for each question")
        return list(answers)

    def _picture(self, query: Query) -> Image.Image:
        where = f"{self.spec} needs picture {query.image_id} of {query.image_source}"
        if not query.image_path:
            raise InputError(f"{where}, which has features and no file")
        try:
            return load_picture(read_picture(query.image_path))
        except (OSError, UnreadablePictureError) as error:
            raise InputError(f"{where}: {query.image_path}: {error}") from error
