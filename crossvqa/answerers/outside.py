"""Puts questions to a chat model, with their images' own pixels."""

import dataclasses
import itertools
from collections.abc import Sequence

from crossvqa.answerers import chat
from crossvqa.answerers.chat import ChatModel, ChatSettings, Spec
from crossvqa.answerers.query import Query, image_pixels
from crossvqa.errors import InputError

_BATCH = 32


@dataclasses.dataclass(frozen=True)
class OutsideAnswerer:
    spec: str
    model: ChatModel
    prompt: str

    @classmethod
    def named(cls, spec: Spec, settings: ChatSettings | None = None) -> "OutsideAnswerer":
        settings = settings or ChatSettings()
        model = chat.load(spec, settings)
        usual: str = getattr(model, "answer_prompt", chat.CHAT_PROMPT)
        return cls(chat.spec_text(spec), model, settings.prompt or usual)

    @property
    def batch_size(self) -> int:
        return getattr(self.model, "batch_size", _BATCH)

    def __call__(self, queries: Sequence[Query]) -> list[str | None]:
        size = self.batch_size
        batches = (queries[start : start + size] for start in range(0, len(queries), size))
        return list(itertools.chain.from_iterable(map(self._ask, batches)))

    def _ask(self, queries: Sequence[Query]) -> list[str | None]:
        one_each = {query.image_path: query for query in queries}
        images = {path: image_pixels(query) for path, query in one_each.items()}
        prompts = [self.prompt.replace(chat.QUESTION, query.question) for query in queries]
        answers = self.model.reply([images[query.image_path] for query in queries], prompts)
        is_list = isinstance(answers, list | tuple) and len(answers) == len(queries)
        if not is_list or not all(isinstance(answer, str | None) for answer in answers):
            raise InputError(f"{self.spec} must return a list with one text for each question")
        return list(answers)
