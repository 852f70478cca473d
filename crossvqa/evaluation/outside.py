"""Answerers that see a picture's own pixels: a Hugging Face model, an endpoint, or a function."""

import dataclasses
import itertools
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from PIL import Image

from crossvqa.data.picture_files import UnreadablePictureError, read_picture
from crossvqa.data.pictures import load_picture
from crossvqa.errors import InputError
from crossvqa.evaluation.answerers import Query

KINDS = ("hf", "openai", "py")
CHAT_PROMPT = "{question}\nAnswer the question using a single word or phrase."
BATCH = 32

_QUESTION = "{question}"


@dataclasses.dataclass(frozen=True)
class Asking:
    """How an outside model is asked. The fields that compare can change its answers.

    Attributes:
        prompt: By default `CHAT_PROMPT` for a chat model, and the bare question for any other.
        processor: Arguments for a Hugging Face model's processor.
    """

    prompt: str | None = None
    base_url: str | None = None
    processor: Mapping[str, Any] | None = None
    concurrency: int = dataclasses.field(default=8, compare=False)
    timeout: float = dataclasses.field(default=60, compare=False)
    retries: int = dataclasses.field(default=4, compare=False)

    def __post_init__(self) -> None:
        if self.prompt is not None and _QUESTION not in self.prompt:
            raise InputError(f"the prompt must hold {_QUESTION}, where each question goes")
        if self.concurrency < 1 or self.timeout <= 0 or self.retries < 0:
            raise InputError("concurrency and timeout must be above 0, and retries not below")


@dataclasses.dataclass(frozen=True)
class OutsideAnswerer:
    """Shows pictures and their questions to a function, a batch at a time."""

    spec: str
    answer: Callable[[list[Image.Image], list[str]], Sequence[str | None]]
    prompt: str = _QUESTION
    batch_size: int = BATCH

    @classmethod
    def named(cls, spec: str, asking: Asking | None = None) -> "OutsideAnswerer":
        """Loads `hf:NAME`, `openai:NAME` or `py:MODULE:FUNCTION`."""
        (kind, _, name), how = spec.partition(":"), asking or Asking()
        if kind == "hf" and name:
            try:
                from crossvqa.evaluation import huggingface
            except ImportError as error:
                raise InputError(f"{spec} needs crossvqa's `hf` extra ({error})") from error
            answer, is_chat = huggingface.load(name, how.processor or {})
            return cls(spec, answer, how.prompt or (CHAT_PROMPT if is_chat else _QUESTION))
        if kind == "openai" and name:
            from crossvqa.evaluation.endpoint import Endpoint

            endpoint = Endpoint(name, how.base_url, how.concurrency, how.timeout, how.retries)
            return cls(spec, endpoint, how.prompt or CHAT_PROMPT, max(BATCH, 4 * how.concurrency))
        if kind != "py" or ":" not in name:
            raise InputError(
                f"{spec!r} names no model; write hf:NAME, openai:NAME or py:MODULE:FUNCTION"
            )
        try:
            return cls(spec, pkgutil.resolve_name(name), how.prompt or _QUESTION)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"{spec}: {error}; is it on PYTHONPATH?") from error

    def __call__(self, queries: Sequence[Query]) -> list[str | None]:
        size = self.batch_size
        batches = (queries[start : start + size] for start in range(0, len(queries), size))
        return list(itertools.chain.from_iterable(map(self._ask, batches)))

    def _ask(self, queries: Sequence[Query]) -> list[str | None]:
        one_each = {query.image_path: query for query in queries}
        pictures = {path: self._picture(query) for path, query in one_each.items()}
        shown = [pictures[query.image_path] for query in queries]
        answers = self.answer(shown, [self.prompt.replace(_QUESTION, q.question) for q in queries])
        is_list = isinstance(answers, list | tuple) and len(answers) == len(queries)
        if not is_list or not all(isinstance(answer, str | None) for answer in answers):
            raise InputError(f"{self.spec} must return a list with one text for each question")
        return list(answers)

    def _picture(self, query: Query) -> Image.Image:
        try:
            return load_picture(picture_bytes(query))
        except UnreadablePictureError as error:
            raise InputError(f"{query.image_path}: {error}") from error


def picture_bytes(query: Query) -> bytes:
    which = f"picture {query.image_id} of {query.image_source}"
    if not query.image_path:
        raise InputError(f"cannot show {which}, which has features and no file")
    try:
        return read_picture(query.image_path)
    except OSError as error:
        raise InputError(f"cannot show {which}: {error}") from error
