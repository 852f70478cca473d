"""How many calls a grid can take of its chat models, before any is made."""

import dataclasses
from collections.abc import Iterator, Sequence

from crossvqa.answerers import chat
from crossvqa.answerers.chat import Request, Spec
from crossvqa.answerers.estimate import CHARACTERS_A_TOKEN, image_tokens
from crossvqa.generation import prompts
from crossvqa.generation.checking.human import MIN_QUESTIONS
from crossvqa.generation.sampling import captions_of
from crossvqa.generation.settings import Generation
from crossvqa.generation.style import Style, styles_of
from crossvqa.generation.trial import REAL_QUESTIONS
from crossvqa.generation.writers.unanswerable import BORROWING_TURNS
from crossvqa.preparation.inputs import Source

# A rough figure: it depends on the model and on the image's size.
_IMAGE_TOKENS = image_tokens(1024, 1024)
_TOKENS_A_PAIR, _TOKENS_AN_ANSWER = 30, 4


@dataclasses.dataclass
class _Cost:
    calls: int = 0
    read: int = 0
    written: int = 0

    def add(self, calls: int, requests: Sequence[Request], reply: int = _TOKENS_AN_ANSWER) -> None:
        for request in requests:
            self.calls += calls
            self.read += calls * (_IMAGE_TOKENS + len(request.prompt) // CHARACTERS_A_TOKEN)
            self.written += calls * reply


def human_count(source: Source) -> int:
    return sum(bool(e.question and e.answers and e.image_path) for e in source.examples)


def estimate(settings: Generation, sources: Sequence[Source]) -> Iterator[str]:
    """A line for each model. It counts every candidate as passing all but the last check."""
    if not (checker := settings.checker or settings.chat_writer):
        return
    writer, count = settings.chat_writer, settings.questions_per_image
    costs = {chat.spec_text(spec): _Cost() for spec in (writer, checker) if spec}
    checking, writing = costs[chat.spec_text(checker)], costs[chat.spec_text(writer or checker)]
    styles = styles_of({s.name: own for s in sources if (own := s.style_questions())})
    turns = settings.max_turns if writer else settings.max_attempts
    for source in sources:
        images = min(len(source.held_out_images()), settings.max_images)
        captions = sorted(captions_of(source.examples).values(), key=len) or [""]
        caption = captions[len(captions) // 2]
        for style in styles:
            # Each unanswerable question that is borrowed takes a few tries to place.
            borrowed = images * count * BORROWING_TURNS * bool(writer and style.unanswerable_share)
            writing.add(borrowed * (1 + chat.can_continue(checker)), [prompts.likelihood("")])
            if writer:
                trials = min(images, 1) * (style.name != source.name) * chat.can_continue(writer)
                writing.add(trials * 2 * REAL_QUESTIONS, [prompts.likelihood("")])
                _add_writing(writing, writer, images * turns, count, style, caption)
            answers = prompts.answers(style, caption, _typical(style), True)
            suits = [prompts.suits(_typical(style))] * (1 + chat.can_continue(checker))
            checking.add(images * turns * count, [*suits, *answers])
            checking.add(images * min(turns, 2) * count, answers[:1])  # With a blank image.
        human = min(human_count(source), settings.calibration_questions)
        if human >= MIN_QUESTIONS:
            answers = prompts.answers(styles[0], caption, _typical(styles[0]), True)
            checking.add(human, answers)
            writing.add(human * (writing is not checking), answers[:1])
    for name, cost in costs.items():
        tokens = f", which read about {cost.read:,} tokens and write about {cost.written:,}"
        yield f"{name}: at most {cost.calls:,} calls{tokens * name.startswith('openai:')}."


def _add_writing(
    cost: _Cost, writer: Spec, turns: int, count: int, style: Style, caption: str
) -> None:
    if chat.can_continue(writer):  # It writes a question, and then answers it.
        cost.add(2 * turns * count, [prompts.question(style, caption, "", 0, 1)])
    else:
        request = prompts.pairs(style, caption, ["What is the"] * count, 0, 0)
        cost.add(turns, [request], count * _TOKENS_A_PAIR)


def _typical(style: Style) -> str:
    return sorted((example.question for example in style.examples), key=len)[
        len(style.examples) // 2
    ]
