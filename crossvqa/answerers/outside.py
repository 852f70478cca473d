"""Puts questions to a chat model, with their images' own pixels."""

import dataclasses
from collections.abc import Sequence

from crossvqa.answerers import chat
from crossvqa.answerers.chat import ChatModel, ChatSettings, Spec
from crossvqa.answerers.outcomes import Outcome, explained, outcomes_of
from crossvqa.answerers.query import Query, image_pixels, read_each_image
from crossvqa.errors import InputError
from crossvqa.text.options import with_options

_BATCH = 32


@dataclasses.dataclass(frozen=True)
class OutsideAnswerer:
    """Without a `prompt` of the user's or the model's own, it gets the usual ones."""

    spec: str
    model: ChatModel
    prompt: str | None

    @classmethod
    def named(cls, spec: Spec, settings: ChatSettings | None = None) -> "OutsideAnswerer":
        settings = settings or ChatSettings()
        model = chat.load(spec, settings)
        prompt = settings.prompt or getattr(model, "answer_prompt", None)
        return cls(chat.spec_text(spec), model, prompt)

    @property
    def batch_size(self) -> int:
        return getattr(self.model, "batch_size", _BATCH)

    def __call__(self, queries: Sequence[Query]) -> list[str]:
        """For a caller that needs every answer."""
        size, answers = self.batch_size, []
        for batch in (queries[start : start + size] for start in range(0, len(queries), size)):
            for query, outcome in zip(batch, self.ask(batch), strict=True):
                if outcome.failure:
                    reason = explained(outcome.failure, outcome.text)
                    raise InputError(f"{self.spec} gave no answer to {query.question!r}: {reason}")
                answers.append(outcome.text)
        return answers

    def ask(self, batch: Sequence[Query]) -> list[Outcome]:
        images, unreadable = read_each_image(image_pixels, batch)
        shown = [query for query in batch if query.image not in unreadable]
        prompts = [prompt_for(query, self.prompt) for query in shown]
        pixels = [images[query.image] for query in shown]
        replies = iter(outcomes_of(self.spec, self.model, pixels, prompts) if shown else ())
        return [unreadable.get(query.image) or next(replies) for query in batch]


def prompt_for(query: Query, prompt: str | None) -> str:
    usual = chat.CHOICE_PROMPT if query.options else chat.CHAT_PROMPT
    return (prompt or usual).replace(chat.QUESTION, with_options(query.question, query.options))
