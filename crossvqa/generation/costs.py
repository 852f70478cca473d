"""How many calls a grid can take of its chat models, before any is made."""

from collections.abc import Iterator, Sequence

from crossvqa.chat import specs
from crossvqa.chat.costs import Cost
from crossvqa.chat.interface import Spec
from crossvqa.generation import prompts
from crossvqa.generation.checking.human import MIN_QUESTIONS
from crossvqa.generation.sampling import captions_of
from crossvqa.generation.settings import Generation
from crossvqa.generation.style import Style, styles_of
from crossvqa.generation.trial import REAL_QUESTIONS
from crossvqa.generation.writers.unanswerable import BORROWING_TURNS
from crossvqa.preparation.named_sources import Source


def human_count(source: Source) -> int:
    return sum(bool(e.question and e.answers and e.image_path) for e in source.examples)


def estimate(settings: Generation, sources: Sequence[Source]) -> Iterator[str]:
    """A line for each model. It counts every candidate as passing all but the last check."""
    if not (checker := settings.checker or settings.chat_writer):
        return
    writer, count = settings.chat_writer, settings.questions_per_image
    roles = {"writer": writer, "checker": checker}
    costs = {specs.format_spec(s): Cost(settings.chat_settings(r)) for r, s in roles.items() if s}
    checking, writing = (
        costs[specs.format_spec(checker)],
        costs[specs.format_spec(writer or checker)],
    )
    styles = styles_of({s.name: own for s in sources if (own := s.style_questions())})
    turns = settings.max_turns if writer else settings.max_attempts
    for source in sources:
        images = min(len(source.held_out_images()), settings.max_images)
        captions = sorted(captions_of(source.examples).values(), key=len) or [""]
        caption = captions[len(captions) // 2]
        for style in styles:
            # Each unanswerable question that is borrowed takes a few tries to place.
            borrowed = images * count * BORROWING_TURNS * bool(writer and style.unanswerable_share)
            writing.add(borrowed * (1 + specs.can_continue(checker)), [prompts.likelihood("")])
            if writer:
                trials = min(images, 1) * (style.name != source.name) * specs.can_continue(writer)
                writing.add(trials * 2 * REAL_QUESTIONS, [prompts.likelihood("")])
                _add_writing(writing, writer, images * turns, count, style, caption)
            answers = prompts.answers(style, caption, _typical(style), True)
            suits = [prompts.suits(_typical(style))] * (1 + specs.can_continue(checker))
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
    cost: Cost, writer: Spec, turns: int, count: int, style: Style, caption: str
) -> None:
    if specs.can_continue(writer):  # It writes a question, and then answers it.
        cost.add(2 * turns * count, [prompts.question(style, caption, "", 0, 1)])
    else:
        request = prompts.pairs(style, caption, ["What is the"] * count, 0, 0)
        cost.add(turns, [request], count * prompts.TOKENS_A_PAIR)


def _typical(style: Style) -> str:
    return sorted((example.question for example in style.examples), key=len)[
        len(style.examples) // 2
    ]
